"""Time the fused CPU kernels against the processor's peak rate of float32 multiply-adds."""

import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numba
import numpy as np
import torch
from tabulate import tabulate

from hcore_init.kernels.cpu.layers import ConvPoolLayer, CpuLayer, DenseLayer, pack_batch
from hcore_init.kernels.cpu.simd import LANES, fma, load_tile, load_vector, store_tile
from hcore_init.kernels.cpu.specialize import FloatArray, compute_tile_offsets

BATCH_SIZE = 64
ACCUMULATOR_COUNT = 12  # enough to hide the latency of two FMA units, and few enough for AVX2's registers
ACCUMULATOR_OFFSETS = compute_tile_offsets(ACCUMULATOR_COUNT, LANES)
ITERATION_COUNT = 1_000_000


@dataclass(frozen=True)
class LayerCase:
    layer: CpuLayer
    sample_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    position_count: int  # of the output, before pooling
    needs_input_grad: bool = True


CIFAR_LAYERS = {
    "conv1": LayerCase(ConvPoolLayer("tanh", [1.0]), (3, 32, 32), (6, 3, 5, 5), 28 * 28, needs_input_grad=False),
    "conv2": LayerCase(ConvPoolLayer("tanh", [1.0]), (6, 14, 14), (16, 6, 5, 5), 10 * 10),
    "fc1": LayerCase(DenseLayer("relu", [1.0]), (400,), (120, 400), 1),
}


@numba.njit
def run_fma_loop(values: FloatArray) -> None:
    """Multiply-adds on registers alone, with no memory access in the loop."""
    total, factor = load_tile(values, 0, ACCUMULATOR_OFFSETS), load_vector(values, 0)
    for _ in range(ITERATION_COUNT):
        total = fma(total, factor, factor)
    store_tile(values, 0, ACCUMULATOR_OFFSETS, total)


def measure_seconds(function: Callable[[], object]) -> float:
    """The CPU time of one call: the minimum of 20 measurements of five calls."""
    return min(timeit.repeat(function, timer=time.process_time, number=5, repeat=20)) / 5


def measure_peak_fma_rate() -> float:
    values = np.zeros(ACCUMULATOR_COUNT * LANES, np.float32)
    return ITERATION_COUNT * values.size / measure_seconds(partial(run_fma_loop, values))


def benchmark_layer(case: LayerCase, peak_fma_rate: float) -> list[str]:
    """The time for each sample and the fraction of the peak rate, for the forward and then the backward pass."""
    x = pack_batch(torch.randn(BATCH_SIZE, *case.sample_shape)).numpy()
    weight = torch.randn(1, *case.weight_shape).numpy() / 10
    bias = torch.zeros(1, case.weight_shape[0]).numpy()
    y = case.layer.forward(x, weight, bias)
    forward_seconds = measure_seconds(partial(case.layer.forward, x, weight, bias))
    backward_seconds = measure_seconds(partial(case.layer.backward, x, weight, y, y, case.needs_input_grad))
    forward_fma_count = weight.size * case.position_count * BATCH_SIZE
    backward_fma_count = 2 * forward_fma_count if case.needs_input_grad else forward_fma_count
    cells = []
    for seconds, fma_count in ((forward_seconds, forward_fma_count), (backward_seconds, backward_fma_count)):
        cells += [f"{seconds / BATCH_SIZE * 1e6:.2f}", f"{fma_count / seconds / peak_fma_rate:.0%}"]
    return cells


def main() -> None:
    torch.set_num_threads(1)
    peak_fma_rate = measure_peak_fma_rate()
    rows = [[name, *benchmark_layer(case, peak_fma_rate)] for name, case in CIFAR_LAYERS.items()]
    print(f"Peak: {2 * peak_fma_rate / 1e9:.0f} GFLOP/s on {LANES} lanes.")
    print("Fractions of the peak count the multiply-adds of the dense algorithm.\n")
    headers = "Layer", "Forward, µs per sample", "Of peak", "Backward, µs per sample", "Of peak"
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
