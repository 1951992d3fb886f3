"""The engine's time outside its training and evaluation steps, early and late in a long sweep on a tiny data set."""

import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
from tabulate import tabulate

from sweep_benchmark.engine import StepTimer, format_initialization_sweep, run_command
from sweep_benchmark.timing import pin_threads_to_one_core
from sweep_benchmark.workload import CLASS_COUNT, ProcessConfig, Workload, write_dataset

RUN_COUNT = 32
WORKLOAD = Workload("cifar_cnn", train_size=CLASS_COUNT)
FIRST_EPOCH = 10


def measure_overhead(device: str, wandb_mode: str, epoch_count: int) -> np.ndarray:
    """The cumulative wall and CPU time outside the steps at the start of each epoch, as `[epochs, 2]` seconds.

    The CPU time is that of all threads, so it includes the checkpoints that are written in the background.
    """
    step_timer, readings = StepTimer(), []

    def read_clocks(train_epoch: Callable[[], None]) -> None:
        readings.append((time.perf_counter() - step_timer.wall_seconds, time.process_time() - step_timer.cpu_seconds))
        train_epoch()

    if device == "cpu":
        pin_threads_to_one_core()
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        process_config = ProcessConfig(
            WORKLOAD, RUN_COUNT, device, wandb_mode, Path(directory, "dataset.npz"), Path(directory, "runs")
        )
        write_dataset(WORKLOAD, process_config.dataset_path)
        run_command(
            process_config, [*format_initialization_sweep(RUN_COUNT).split(), f"epochs={epoch_count + 1}"], read_clocks
        )
    return np.array(readings)


def print_overhead(device: str, wandb_mode: str, epoch_count: int) -> None:
    """Print the mean overhead over all epochs, and over a tenth of them at the start and at the end."""
    readings, window_size = measure_overhead(device, wandb_mode, epoch_count), epoch_count // 10
    ranges = (
        (FIRST_EPOCH, FIRST_EPOCH + window_size - 1),
        (epoch_count - window_size + 1, epoch_count),
        (FIRST_EPOCH, epoch_count),
    )
    rows = []
    for first_epoch, last_epoch in ranges:
        milliseconds = np.diff(readings[first_epoch - 1 : last_epoch + 1], axis=0) / RUN_COUNT * 1e3
        rows.append([f"{first_epoch} to {last_epoch}", np.median(milliseconds[:, 0]), *milliseconds.mean(axis=0)])
    print(f"Time outside the steps, in ms for each run and epoch, in a cohort of {RUN_COUNT}:\n")
    print(tabulate(rows, ["Epochs", "Wall, median", "Wall, mean", "CPU, mean"], "github", floatfmt=".3f"), flush=True)
