"""The sizes of jobs, and the capacity of each launcher."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from hcore_init.sweep import launcher
from hcore_init.sweep.jobs import Capacity, split_into_jobs
from hcore_init.sweep.plan import PlannedRun


def create_runs(seed_count, trunk_sizes, cohort_key="cohort", environment=None):
    """For each seed, one trunk of each size in `trunk_sizes`."""
    runs = []
    for seed in range(seed_count):
        config = SimpleNamespace(seed=seed, device="cpu", data_dir="data", runs_dir="runs", wandb=None)
        for trunk_index, trunk_size in enumerate(trunk_sizes):
            spec_fields = {"cohort_key": cohort_key, "trunk_directory": (cohort_key, seed, trunk_index)}
            for _ in range(trunk_size):
                runs.append(PlannedRun(SimpleNamespace(config=config, **spec_fields), (), environment or {}))
    return runs


def list_seeds(job):
    return sorted({run.spec.config.seed for run in job})


@pytest.mark.parametrize(
    ("seed_count", "trunk_sizes", "capacity", "expected_sizes"),
    [
        (16, [1], Capacity(1, 40), [16]),
        (16, [1], Capacity(2, 40), [8, 8]),
        (3, [1], Capacity(8, 40), [1, 1, 1]),
        (100, [1], Capacity(2, 40), [25, 25, 25, 25]),
        (1, [61], Capacity(4, 40), [61]),
        (1, [1] * 96, Capacity(2, 40), [24, 24, 24, 24]),
        (4, [30], Capacity(1, 40), [30, 30, 30, 30]),
        (3, [1] * 20, Capacity(2, 40), [30, 30]),
        (16, [19], Capacity(1, 320), [304]),
        (32, [19], Capacity(4, 320), [152, 152, 152, 152]),
    ],
)
def test_job_sizes(seed_count, trunk_sizes, capacity, expected_sizes):
    assert [len(job) for job in split_into_jobs(create_runs(seed_count, trunk_sizes), capacity)] == expected_sizes


def test_jobs_end_at_seed_boundaries_when_that_is_nearly_balanced():
    jobs = split_into_jobs(create_runs(5, [1] * 12), Capacity(2, 40))
    assert sorted(len(list_seeds(job)) for job in jobs) == [2, 3]


def test_runs_with_different_environments_are_in_different_jobs():
    runs = create_runs(1, [2], environment={"A": "1"}) + create_runs(1, [3], environment={"A": "2"})
    assert [len(job) for job in split_into_jobs(runs, Capacity(1, 40))] == [3, 2]


@pytest.mark.parametrize("seed", range(50))
def test_random_sweeps_keep_the_invariants(seed):
    generator = random.Random(seed)
    runs = []
    for cohort_index in range(generator.randint(1, 3)):
        trunk_sizes = [generator.choice([1, 1, 3, 19, 50]) for _ in range(generator.randint(1, 6))]
        runs += create_runs(generator.randint(1, 12), trunk_sizes, cohort_key=cohort_index)
    capacity = Capacity(generator.randint(1, 9), generator.choice([40, 320]))
    trunk_run_counts = Counter(run.spec.trunk_directory for run in runs)

    jobs = split_into_jobs(runs, capacity)

    assert sorted(id(run) for job in jobs for run in job) == sorted(map(id, runs))
    assert all(len({run.spec.cohort_key for run in job}) == 1 for job in jobs)
    trunks_by_job = [{run.spec.trunk_directory for run in job} for job in jobs]
    assert sum(map(len, trunks_by_job)) == len(trunk_run_counts)
    assert all(len(job) <= max(capacity.max_job_size, *trunk_run_counts.values()) for job in jobs)
    assert len(jobs) % capacity.process_count == 0 or len(jobs) == len(trunk_run_counts)
    first_seeds = [list_seeds(job)[0] for job in jobs]
    assert first_seeds == sorted(first_seeds)


@pytest.mark.parametrize(
    ("overrides", "gpu_count", "expected_capacity"),
    [
        ("workers=6", 0, Capacity(6, 40)),
        ("workers=6 threads=2", 0, Capacity(3, 40)),
        ("workers=6 hydra.launcher.n_jobs=-2", 0, Capacity(5, 40)),
        ("workers=6 hydra/launcher=basic", 0, Capacity(1, 40)),
        ("workers=6 device=auto", 2, Capacity(2, 320)),
        ("device=auto hydra.launcher.n_jobs=4", 1, Capacity(4, 320)),
        ("hydra/launcher=slurm", 0, Capacity(1, 20)),
        ("hydra/launcher=slurm hydra.launcher.cpus_per_task=4", 0, Capacity(1, 80)),
        ("hydra/launcher=slurm hydra.launcher.array_parallelism=8", 0, Capacity(8, 20)),
        ("hydra/launcher=slurm hydra.launcher.gres=gpu:1 device=auto", 0, Capacity(1, 320)),
        ("hydra/launcher=submitit_slurm hydra.launcher.gpus_per_node=1 device=auto", 0, Capacity(1, 320)),
    ],
)
def test_capacity_follows_the_launcher(plan_sweep, monkeypatch, overrides, gpu_count, expected_capacity):
    monkeypatch.setattr("hcore_init.training.devices.list_cuda_devices", lambda device: list(range(gpu_count)))
    plan = plan_sweep(f"seed=0,1 {overrides}")
    assert launcher.compute_capacity(plan.sweep_config, plan.runs) == expected_capacity
