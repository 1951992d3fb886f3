"""The implementation's side of the benchmark: wait for the coordinator, time an epoch, and send the measurement."""

import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection

import psutil

_MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class EpochMeasurement:
    start_time: float  # of time.perf_counter, which all processes share
    end_time: float
    cpu_seconds: float
    peak_memory_bytes: int
    step_seconds: float | None = None  # in training and evaluation steps; only the engine reports it


class EpochTimer:
    def __init__(self, connection: Connection, pin_to_core: bool) -> None:
        self.connection, self.pin_to_core = connection, pin_to_core

    def wait_for_start(self) -> None:
        """Report that this process is idle, and block until the coordinator starts its next epoch."""
        self.connection.send(None)
        self.connection.recv()
        if self.pin_to_core:
            pin_threads_to_one_core()

    def time_epoch(self, train_epoch: Callable[[], float | None]) -> None:
        """`train_epoch` must wait for the device. It returns `EpochMeasurement.step_seconds`."""
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        step_seconds = train_epoch()
        end_time, cpu_seconds = time.perf_counter(), time.process_time() - start_cpu_time
        peak_memory_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAX_RSS_UNIT_BYTES
        self.connection.send(EpochMeasurement(start_time, end_time, cpu_seconds, peak_memory_bytes, step_seconds))

    def serve_epochs(self, train_epoch: Callable[[], None], warm_up: Callable[[], None] | None = None) -> None:
        """Time an epoch on each request, until the coordinator terminates this process.

        `warm_up` runs while the other processes are idle, so that they do not affect cuDNN's choice of algorithms.
        """
        self.wait_for_start()
        if warm_up is not None:
            warm_up()
        while True:
            self.wait_for_start()
            self.time_epoch(train_epoch)


def pin_threads_to_one_core() -> None:
    """Every implementation gets the same core. Only Linux supports this."""
    if sys.platform == "linux":
        core = min(os.sched_getaffinity(0))
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, {core})
