"""Time the convexified LSTM against `nn.LSTM`, and `convexity_report` on the MNIST network."""

import copy
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from hcore_init import convexify, convexity_report
from hcore_init.models.networks import mlp

DELTA = 0.5
REPEAT_COUNT = 30


class LSTMShape(NamedTuple):
    sequence_length: int
    batch_size: int
    input_size: int
    hidden_size: int
    layer_count: int


# The first two are a batch of 64 Quora pairs, with GloVe vectors of 50 and 300 dimensions.
LSTM_SHAPES = [
    LSTMShape(32, 128, 50, 100, 1),
    LSTMShape(32, 128, 300, 100, 1),
    LSTMShape(100, 16, 32, 32, 1),
    LSTMShape(35, 20, 200, 200, 2),
]


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def create_training_step(lstm: nn.LSTM, batch: Tensor) -> Callable[[], None]:
    optimizer = torch.optim.Adadelta(lstm.parameters(), rho=0.6)

    def run_step() -> None:
        optimizer.zero_grad()
        outputs, _ = lstm(batch)
        outputs[-1].square().mean().backward()
        optimizer.step()

    run_step()  # excludes Numba's compilation from the measurements
    return run_step


def benchmark_lstm(shape: LSTMShape) -> list[str]:
    builtin_lstm = nn.LSTM(shape.input_size, shape.hidden_size, shape.layer_count)
    scaled_lstm = convexify(copy.deepcopy(builtin_lstm), DELTA)
    batch = torch.randn(shape.sequence_length, shape.batch_size, shape.input_size)
    steps = [create_training_step(lstm, batch) for lstm in (scaled_lstm, builtin_lstm)]
    timings = [[measure_cpu_seconds(step) for step in steps] for _ in range(REPEAT_COUNT)]
    scaled_seconds, builtin_seconds = map(statistics.median, zip(*timings, strict=True))
    return [
        f"LSTM({shape.input_size}, {shape.hidden_size}, {shape.layer_count}) training step, "
        f"{shape.batch_size} × {shape.sequence_length} tokens",
        f"{1e3 * scaled_seconds:.1f} ms",
        f"{1e3 * builtin_seconds:.1f} ms",
        f"{scaled_seconds / builtin_seconds:.2f}x",
    ]


def benchmark_report() -> list[str]:
    model = convexify(mlp((1, 28, 28), 10, activation="sigmoid"), DELTA)
    inputs, targets = torch.randn(256, 1, 28, 28), torch.randint(10, (256,))
    seconds = measure_cpu_seconds(partial(convexity_report, model, cross_entropy, inputs, targets))
    return ["convexity_report, 784-300-100-10, 256 samples", f"{seconds:.1f} s", "", ""]


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = [*map(benchmark_lstm, LSTM_SHAPES), benchmark_report()]
    print(tabulate(rows, ["Task", f"δ = {DELTA}", "Built-in nn.LSTM", "Ratio"], tablefmt="github"))


if __name__ == "__main__":
    main()
