"""Triton kernels for the updates of SGD, Adam, AdamW and Adadelta on a stacked tensor, with each run's hyperparameters.

A kernel takes the optimizer's state tensors in the order of `UpdateRule`. `step` has already been incremented.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

HYPERPARAMETER_COUNT = 8  # the width of the table with a row for each run
_BLOCK_SIZE = 1024


@dataclass(frozen=True)
class UpdateKernel:
    kernel: Any
    read_hyperparameters: Callable[[dict[str, Any]], list[float]]  # a row of the table, from a parameter group

    def launch(self, values: Tensor, gradients: Tensor, hyperparameters: Tensor, states: Sequence[Tensor]) -> None:
        """Update `values` and `states` in place. `gradients` may have any stride between runs."""
        gradients = gradients.flatten(1)
        run_count, size = gradients.shape
        self.kernel[triton.cdiv(size, _BLOCK_SIZE), run_count](
            *(values, gradients, hyperparameters, *states),
            *(size, gradients.stride(0), HYPERPARAMETER_COUNT, _BLOCK_SIZE),
            enable_fp_fusion=False,
        )


@triton.jit
def _load_block(
    values: tl.tensor, gradients: tl.tensor, size: tl.tensor, gradient_stride: tl.tensor, block_size: tl.constexpr
) -> tl.tensor:
    """This program's offsets in a stacked tensor, their mask, and the values and gradients there."""
    run, index = tl.program_id(1).to(tl.int64), tl.program_id(0) * block_size + tl.arange(0, block_size)
    offset, mask = run * size + index, index < size
    return offset, mask, tl.load(values + offset, mask, 0), tl.load(gradients + run * gradient_stride + index, mask, 0)


def _read_sgd_hyperparameters(group: dict[str, Any]) -> list[float]:
    return [float(group[key]) for key in ("lr", "momentum", "weight_decay", "nesterov")]


@triton.jit(do_not_specialize=["size", "gradient_stride"])
def _update_sgd(
    values: tl.tensor,
    gradients: tl.tensor,
    hyperparameters: tl.tensor,
    momentum_buffer: tl.tensor,
    size: tl.tensor,
    gradient_stride: tl.tensor,
    row_size: tl.constexpr,
    block_size: tl.constexpr,
) -> None:
    offset, mask, value, gradient = _load_block(values, gradients, size, gradient_stride, block_size)
    row = hyperparameters + tl.program_id(1) * row_size
    lr, momentum, weight_decay, nesterov = tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)
    gradient += weight_decay * value
    velocity = momentum * tl.load(momentum_buffer + offset, mask, 0) + gradient
    direction = tl.where(nesterov != 0, gradient + momentum * velocity, velocity)
    tl.store(momentum_buffer + offset, velocity, mask)
    tl.store(values + offset, value - lr * direction, mask)


def _read_adam_hyperparameters(group: dict[str, Any]) -> list[float]:
    lr, weight_decay, betas = float(group["lr"]), group["weight_decay"], [float(beta) for beta in group["betas"]]
    l2_penalty, decay_factor = (0.0, 1 - lr * weight_decay) if group["decoupled_weight_decay"] else (weight_decay, 1.0)
    log_betas = [math.log(beta) if beta else -math.inf for beta in betas]
    return [lr, group["eps"], l2_penalty, decay_factor, *(1 - beta for beta in betas), *log_betas]


@triton.jit
def _compute_bias_correction(log_beta: tl.tensor, step: tl.tensor) -> tl.tensor:
    """1 - β^step. Near 0, the subtraction would cancel most digits, so a Taylor series replaces it."""
    exponent = step * log_beta
    series = -exponent * (1 + exponent / 2 * (1 + exponent / 3 * (1 + exponent / 4)))
    return tl.where(exponent > -0.05, series, 1 - tl.exp(exponent))


@triton.jit(do_not_specialize=["size", "gradient_stride"], do_not_specialize_on_alignment=["steps"])
def _update_adam(
    values: tl.tensor,
    gradients: tl.tensor,
    hyperparameters: tl.tensor,
    steps: tl.tensor,
    exp_avg: tl.tensor,
    exp_avg_sq: tl.tensor,
    size: tl.tensor,
    gradient_stride: tl.tensor,
    row_size: tl.constexpr,
    block_size: tl.constexpr,
) -> None:
    offset, mask, value, gradient = _load_block(values, gradients, size, gradient_stride, block_size)
    row, step = hyperparameters + tl.program_id(1) * row_size, tl.load(steps + tl.program_id(1))
    lr, eps, l2_penalty, decay_factor = tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)
    mean_rate, square_rate = tl.load(row + 4), tl.load(row + 5)
    gradient += l2_penalty * value
    mean, square = tl.load(exp_avg + offset, mask, 0), tl.load(exp_avg_sq + offset, mask, 0)
    mean += mean_rate * (gradient - mean)
    square += square_rate * (gradient * gradient - square)
    corrected_mean = mean / _compute_bias_correction(tl.load(row + 6), step)
    corrected_square = square / _compute_bias_correction(tl.load(row + 7), step)
    tl.store(exp_avg + offset, mean, mask)
    tl.store(exp_avg_sq + offset, square, mask)
    tl.store(values + offset, decay_factor * value - lr * corrected_mean / (tl.sqrt(corrected_square) + eps), mask)


def _read_adadelta_hyperparameters(group: dict[str, Any]) -> list[float]:
    return [float(group["lr"]), group["eps"], 1 - group["rho"]]


@triton.jit(do_not_specialize=["size", "gradient_stride"], do_not_specialize_on_alignment=["steps"])
def _update_adadelta(
    values: tl.tensor,
    gradients: tl.tensor,
    hyperparameters: tl.tensor,
    steps: tl.tensor,
    square_avg: tl.tensor,
    acc_delta: tl.tensor,
    size: tl.tensor,
    gradient_stride: tl.tensor,
    row_size: tl.constexpr,
    block_size: tl.constexpr,
) -> None:
    offset, mask, value, gradient = _load_block(values, gradients, size, gradient_stride, block_size)
    row = hyperparameters + tl.program_id(1) * row_size
    lr, eps, rate = tl.load(row), tl.load(row + 1), tl.load(row + 2)
    gradient_square, delta_square = tl.load(square_avg + offset, mask, 0), tl.load(acc_delta + offset, mask, 0)
    gradient_square += rate * (gradient * gradient - gradient_square)
    delta = tl.sqrt((delta_square + eps) / (gradient_square + eps)) * gradient
    tl.store(square_avg + offset, gradient_square, mask)
    tl.store(acc_delta + offset, delta_square + rate * (delta * delta - delta_square), mask)
    tl.store(values + offset, value - lr * delta, mask)


SGD_KERNEL = UpdateKernel(_update_sgd, _read_sgd_hyperparameters)
ADAM_KERNEL = UpdateKernel(_update_adam, _read_adam_hyperparameters)
ADADELTA_KERNEL = UpdateKernel(_update_adadelta, _read_adadelta_hyperparameters)
