"""Splits the runs of a sweep into jobs that fit the available processors. This module does no I/O."""

import json
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from hcore_init.sweep.plan import PlannedRun

# A stack on one core is near its top speed from about 14 runs, which an even split of more than 40 exceeds.
MAX_CPU_JOB_SIZE = 40
# Each run of a job holds a lock file open, and so does each trunk. The usual limit is 1,024 files.
MAX_GPU_JOB_SIZE = 320
# Jobs end at seed boundaries if the largest job is then at most this many times as large.
_SEED_IMBALANCE_TOLERANCE = 1.25

type Job = list[PlannedRun]


@dataclass(frozen=True)
class Capacity:
    """What a launcher can run."""

    process_count: int  # the number of jobs to keep running at once
    max_job_size: int  # in runs; the runs of one trunk stay in one job even if they exceed it


def split_into_jobs(runs: Sequence[PlannedRun], capacity: Capacity) -> list[Job]:
    """Jobs of one cohort each, in order of seed. The runs of a trunk are in one job, so that it trains once.

    There are as few jobs as `capacity.max_job_size` allows, rounded up to a multiple of `capacity.process_count`.
    """
    cohorts = _group_runs(sorted(runs, key=_get_seed), _get_job_key)
    splitters = [_CohortSplitter(cohort, capacity.max_job_size) for cohort in cohorts]
    while sum(len(splitter.jobs) for splitter in splitters) % capacity.process_count:
        divisible_splitters = [splitter for splitter in splitters if splitter.is_divisible]
        if not divisible_splitters:
            break
        max(divisible_splitters, key=lambda splitter: _get_max_size(splitter.jobs)).add_job()
    jobs = [job for splitter in splitters for job in splitter.jobs]
    return sorted(jobs, key=lambda job: (_get_seed(job[0]), -len(job)))


class _CohortSplitter:
    """The jobs of one cohort, starting from the fewest that are within `max_job_size`."""

    def __init__(self, runs: Sequence[PlannedRun], max_job_size: int) -> None:
        self._trunk_groups = _group_runs(runs, lambda run: run.spec.trunk_directory)
        self._seed_groups = _group_runs(runs, _get_seed)
        self._size_limit = max(max_job_size, _get_max_size(self._trunk_groups))
        self.jobs = self._split_runs(min(math.ceil(len(runs) / self._size_limit), len(self._trunk_groups)))
        while _get_max_size(self.jobs) > self._size_limit:
            self.add_job()

    @property
    def is_divisible(self) -> bool:
        return len(self.jobs) < len(self._trunk_groups)

    def add_job(self) -> None:
        self.jobs = self._split_runs(len(self.jobs) + 1)

    def _split_runs(self, job_count: int) -> list[Job]:
        jobs = _partition_evenly(self._trunk_groups, job_count)
        if job_count <= len(self._seed_groups):
            whole_seed_jobs = _partition_evenly(self._seed_groups, job_count)
            if _get_max_size(whole_seed_jobs) <= min(self._size_limit, _SEED_IMBALANCE_TOLERANCE * _get_max_size(jobs)):
                return whole_seed_jobs
        return jobs


def _partition_evenly(groups: Sequence[list[PlannedRun]], job_count: int) -> list[Job]:
    """Concatenate consecutive `groups` into `job_count` nonempty jobs of nearly equal size."""
    jobs: list[Job] = [[]]
    unfinished_run_count = sum(map(len, groups))  # in the last job and in the groups after it
    for index, group in enumerate(groups):
        later_job_count = job_count - len(jobs)
        target_size = unfinished_run_count / (later_job_count + 1)
        is_full = len(jobs[-1]) + len(group) / 2 > target_size
        if jobs[-1] and later_job_count and (is_full or len(groups) - index == later_job_count):
            unfinished_run_count -= len(jobs[-1])
            jobs.append([])
        jobs[-1].extend(group)
    return jobs


def _group_runs(runs: Sequence[PlannedRun], get_key: Callable[[PlannedRun], Hashable]) -> list[list[PlannedRun]]:
    groups: dict[Hashable, list[PlannedRun]] = {}
    for run in runs:
        groups.setdefault(get_key(run), []).append(run)
    return list(groups.values())


def _get_job_key(run: PlannedRun) -> Hashable:
    """The key that the runs of a job share: their cohort, and where they train and log."""
    config = run.spec.config
    environment = json.dumps(run.environment, sort_keys=True)
    return run.spec.cohort_key, config.device, config.data_dir, config.runs_dir, config.wandb, environment


def _get_seed(run: PlannedRun) -> int:
    return run.spec.config.seed


def _get_max_size(groups: Sequence[list[PlannedRun]]) -> int:
    return max(map(len, groups))
