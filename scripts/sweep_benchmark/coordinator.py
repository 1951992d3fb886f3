"""Runs a case: its implementations start in parallel, each in its own processes, and are then timed one at a time."""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sweep_benchmark.cases import BenchmarkCase, Implementation
from sweep_benchmark.timing import EpochMeasurement, EpochTimer
from sweep_benchmark.workload import ProcessConfig, write_dataset

# Each process is a fork of a server that has imported torch, and has not initialized CUDA.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(["torch"])


@dataclass(frozen=True)
class TimingOptions:
    device: str
    wandb_mode: str
    round_count: int
    use_cpu_time: bool
    verbose: bool
    timeout_seconds: float | None  # for one implementation's start, warm-up or epoch


@dataclass
class TimingResult:
    """One implementation's measurements, with an entry for each round in the lists."""

    implementation: Implementation
    microseconds: list[float] = field(default_factory=list)  # for each training sample and run
    overhead_milliseconds: list[float] = field(default_factory=list)  # outside the steps, for each run and epoch
    peak_memory_bytes: int = 0
    has_failed: bool = False


def run_implementation(
    implementation: Implementation, process_config: ProcessConfig, connection: Connection, log_path: Path
) -> None:
    """Run `implementation` with this process's output appended to `log_path`."""
    with log_path.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    implementation.run(process_config, EpochTimer(connection, pin_to_core=process_config.device == "cpu"))


class ProcessGroup:
    """The processes of one implementation."""

    def __init__(self, implementation: Implementation, process_config: ProcessConfig, options: TimingOptions) -> None:
        self.process_config, self.options, self.result = process_config, options, TimingResult(implementation)
        self.log_path = process_config.output_directory / "output.log"
        self.connections, self.processes = [], []
        for _ in range(implementation.process_count):
            connection, child_connection = PROCESS_CONTEXT.Pipe()
            process = PROCESS_CONTEXT.Process(
                target=run_implementation,
                args=(implementation, process_config, child_connection, self.log_path),
                daemon=True,
            )
            process.start()
            child_connection.close()
            self.connections.append(connection)
            self.processes.append(process)

    def wait_until_idle(self, start_time: float) -> None:
        self._receive_messages(start_time)

    def warm_up(self) -> None:
        self._receive_messages(self._send_start_signal())

    def measure_epoch(self) -> None:
        start_time = self._send_start_signal()
        measurements: list[EpochMeasurement] = self._receive_messages(start_time)
        self.wait_until_idle(start_time)
        wall_seconds = max(entry.end_time for entry in measurements) - min(entry.start_time for entry in measurements)
        seconds = sum(entry.cpu_seconds for entry in measurements) if self.options.use_cpu_time else wall_seconds
        run_count = self.process_config.run_count * len(self.processes)
        self.result.microseconds.append(seconds / run_count / self.process_config.workload.train_size * 1e6)
        self.result.peak_memory_bytes = sum(entry.peak_memory_bytes for entry in measurements)
        if (step_seconds := measurements[0].step_seconds) is not None:
            self.result.overhead_milliseconds.append((wall_seconds - step_seconds) / run_count * 1e3)
        print(f"{self.result.implementation.label}: {self.result.microseconds[-1]:.4g} µs", flush=True)

    def print_log(self) -> None:
        if self.log_path.exists() and (text := self.log_path.read_text().strip()):
            print(f"Output of {self.result.implementation.label}:\n{text}", flush=True)

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.join()

    @contextmanager
    def handle_failure(self) -> Iterator[None]:
        """If a process exits or times out, report it and stop this group, so that the other groups continue."""
        try:
            yield
        except (EOFError, OSError) as error:
            self.result.has_failed = True
            print(f"{self.result.implementation.label} failed: {str(error) or 'a process exited'}", flush=True)
            self.stop()
            self.print_log()

    def _send_start_signal(self) -> float:
        for connection in self.connections:
            connection.send(None)
        return time.monotonic()

    def _receive_messages(self, start_time: float) -> list[Any]:
        messages, timeout_seconds = [], self.options.timeout_seconds
        for connection in self.connections:
            if timeout_seconds and not connection.poll(max(start_time + timeout_seconds - time.monotonic(), 0)):
                raise TimeoutError(f"no response within {timeout_seconds:g} s")
            messages.append(connection.recv())
        return messages


def run_case(case: BenchmarkCase, options: TimingOptions) -> list[TimingResult]:
    """Each round times one epoch of every implementation, so that a drift in processor speed affects all of them."""
    groups: list[ProcessGroup] = []

    def apply_to_groups(action: Callable[[ProcessGroup], None]) -> None:
        for group in groups:
            if not group.result.has_failed:
                with group.handle_failure():
                    action(group)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        dataset_path, start_time = Path(directory, "dataset.npz"), time.monotonic()
        write_dataset(case.workload, dataset_path)
        try:
            for implementation in case.implementations:
                output_directory = Path(tempfile.mkdtemp(dir=directory))
                process_config = ProcessConfig(
                    case.workload,
                    implementation.run_count,
                    options.device,
                    options.wandb_mode,
                    dataset_path,
                    output_directory,
                )
                groups.append(ProcessGroup(implementation, process_config, options))
            apply_to_groups(lambda group: group.wait_until_idle(start_time))
            print(f"Started after {time.monotonic() - start_time:.0f} s.", flush=True)
            for round_index in range(options.round_count):
                apply_to_groups(ProcessGroup.measure_epoch if round_index else _warm_up_and_measure)
            if options.verbose:
                apply_to_groups(ProcessGroup.print_log)
        finally:
            for group in groups:
                group.stop()
    return [group.result for group in groups]


def _warm_up_and_measure(group: ProcessGroup) -> None:
    group.warm_up()
    group.measure_epoch()
