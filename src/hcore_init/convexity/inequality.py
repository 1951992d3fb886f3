"""The convexification inequality at one function node y = f(x), and the exact Hessian at that node."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hcore_init.convexity.curvature import compute_gradients, create_hessian_product
from hcore_init.convexity.lanczos import MatrixVectorProduct, create_probe_vectors, estimate_eigenvalue_ranges
from hcore_init.convexity.recurrent import ElementwiseFunction

LANCZOS_TOLERANCE = 1e-3  # as a fraction of the spectrum's width
# A block-diagonal Hessian is computed as dense blocks if it is within both limits, and otherwise by Lanczos.
MAX_DENSE_BLOCK_SIZE = 512
MAX_DENSE_ENTRY_COUNT = 2**26


@dataclass(frozen=True)
class FunctionNode:
    """One call y = function(x) in the autograd graph of the loss."""

    function: ElementwiseFunction
    x: Tensor
    y: Tensor


@dataclass(frozen=True)
class NodeCurvature:
    satisfied_fraction: float
    """The fraction of the node's elements that satisfy the inequality."""
    min_eigenvalue: float
    """Of the loss's Hessian with respect to x, as is `max_eigenvalue`."""
    max_eigenvalue: float
    is_per_sample: bool
    """False if samples interact after the node, so that λ_min(H) is that of the whole batch."""


def evaluate_inequality(
    min_eigenvalue: Tensor, gradient: Tensor, first_derivative: Tensor, second_derivative: Tensor
) -> Tensor:
    """λ_min(H) f'² + g f'' >= 0, where g and H are the loss's gradient and Hessian with respect to y."""
    return min_eigenvalue * first_derivative**2 + gradient * second_derivative >= 0


def measure_node(loss: Tensor, node: FunctionNode) -> NodeCurvature:
    x_gradient, y_gradient = compute_gradients(loss, [node.x, node.y])
    x_hessian_product = create_hessian_product(x_gradient, node.x)
    y_hessian_product = create_hessian_product(y_gradient, node.y)
    sample_axis = _find_sample_axis(y_hessian_product, node.y)
    min_eigenvalues = _compute_min_eigenvalues(y_hessian_product, node.y, sample_axis)
    gradient, first_derivative, second_derivative = (
        _flatten_samples(term.detach(), sample_axis).cpu().double()
        for term in (y_gradient, *_compute_derivatives(node))
    )
    is_satisfied = evaluate_inequality(min_eigenvalues, gradient, first_derivative, second_derivative)
    x_ranges, _ = _compute_eigenvalue_ranges(x_hessian_product, node.x, sample_axis)
    return NodeCurvature(
        satisfied_fraction=math.nan if min_eigenvalues.isnan().any() else float(is_satisfied.double().mean()),
        min_eigenvalue=float(x_ranges.min()),
        max_eigenvalue=float(x_ranges.max()),
        is_per_sample=sample_axis is not None,
    )


def _compute_derivatives(node: FunctionNode) -> tuple[Tensor, Tensor]:
    """f'(x) and f''(x)."""
    x = node.x.detach().requires_grad_()
    (first_derivative,) = compute_gradients(node.function(x).sum(), [x])
    return first_derivative, create_hessian_product(first_derivative, x)(torch.ones_like(x))


def _find_sample_axis(multiply: MatrixVectorProduct, variable: Tensor) -> int | None:
    """The first leading axis along which the Hessian is block-diagonal. In a time-major sequence it is axis 1."""
    candidate_count = 2 if variable.ndim > 2 else min(variable.ndim, 1)
    return next((axis for axis in range(candidate_count) if _is_block_diagonal(multiply, variable, axis)), None)


def _is_block_diagonal(multiply: MatrixVectorProduct, variable: Tensor, axis: int) -> bool:
    """Any two sample indices differ in some bit, so one product for each bit tests all pairs of samples."""
    multiply_rows = _create_row_product(multiply, variable, axis)
    rows = _flatten_samples(variable, axis)
    probe = create_probe_vectors(rows.shape).to(rows)
    sample_indices = torch.arange(len(rows), device=rows.device)
    for bit in range((len(rows) - 1).bit_length()):
        has_bit = (sample_indices & (1 << bit)) != 0
        if multiply_rows(probe * has_bit[:, None])[~has_bit].any():
            return False
    return True


def _compute_min_eigenvalues(multiply: MatrixVectorProduct, variable: Tensor, sample_axis: int | None) -> Tensor:
    """Each block's smallest eigenvalue. It is often exactly 0, so a value within its error of 0 is set to 0."""
    ranges, tolerance = _compute_eigenvalue_ranges(multiply, variable, sample_axis)
    error_bounds = tolerance * ranges.diff() + 8 * torch.finfo(variable.dtype).eps * ranges.abs().max()
    min_eigenvalues = ranges[:, :1]
    return min_eigenvalues.masked_fill(min_eigenvalues.abs() <= error_bounds, 0)


def _compute_eigenvalue_ranges(
    multiply: MatrixVectorProduct, variable: Tensor, sample_axis: int | None
) -> tuple[Tensor, float]:
    """Each block's extreme eigenvalues, [blocks, 2], and their relative tolerance."""
    multiply_rows = _create_row_product(multiply, variable, sample_axis)
    rows = _flatten_samples(variable.detach(), sample_axis)
    block_count, block_size = rows.shape
    if block_size > MAX_DENSE_BLOCK_SIZE or block_count * block_size**2 > MAX_DENSE_ENTRY_COUNT:
        return estimate_eigenvalue_ranges(multiply_rows, rows, LANCZOS_TOLERANCE), LANCZOS_TOLERANCE
    blocks = rows.new_empty(block_count, block_size, block_size)
    for column, basis_vector in enumerate(torch.eye(block_size, dtype=rows.dtype, device=rows.device)):
        blocks[:, column] = multiply_rows(basis_vector.expand_as(rows))
    if not blocks.isfinite().all():
        return torch.full((block_count, 2), math.nan, device="cpu"), 0.0
    return torch.stack([torch.linalg.eigvalsh(block.cpu().double())[[0, -1]] for block in blocks]), 0.0


def _flatten_samples(tensor: Tensor, sample_axis: int | None) -> Tensor:
    """One row for each sample, or a single row if `sample_axis` is None."""
    if sample_axis is None:
        return tensor.reshape(1, -1)
    return tensor.movedim(sample_axis, 0).reshape(tensor.shape[sample_axis], -1)


def _create_row_product(
    multiply: MatrixVectorProduct, variable: Tensor, sample_axis: int | None
) -> MatrixVectorProduct:
    """Adapt `multiply` to take and return the layout of `_flatten_samples`."""
    if sample_axis is None:
        return multiply
    sample_major_shape = variable.movedim(sample_axis, 0).shape

    def multiply_rows(rows: Tensor) -> Tensor:
        return _flatten_samples(multiply(rows.reshape(sample_major_shape).movedim(0, sample_axis)), sample_axis)

    return multiply_rows
