"""Sizes a plan's jobs for the configured Hydra launcher, and launches them."""

import copy
import os
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, env_override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from hcore_init.errors import UserError, wrap_write_errors
from hcore_init.sweep import hydra_internals, worker
from hcore_init.sweep.jobs import MAX_CPU_JOB_SIZE, MAX_GPU_JOB_SIZE, Capacity, Job
from hcore_init.sweep.overrides import list_command_line_overrides, quote_value
from hcore_init.sweep.plan import PlannedRun
from hcore_init.sweep.signals import raise_on_signals

DEFAULT_REQUEUE_COUNT = 100
_DEFAULT_ARRAY_PARALLELISM = 256
# A cluster has many cores, so its jobs are the smallest whose stacks are still efficient.
_CLUSTER_RUNS_PER_CORE = 20
# Hydra's default `hydra.sweep.dir`. Resolving it caches the date and time, which all jobs of a multirun then share.
_HYDRA_DEFAULT_SWEEP_DIRECTORY = "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}"


def prepare_sweep_config(sweep_config: DictConfig) -> None:
    """Resolve `hydra.sweep.dir` to an absolute path, once for all jobs."""
    sweep_node = sweep_config.hydra.sweep
    with hydra_internals.use_hydra_config(sweep_config):
        sweep_directory = Path(sweep_node.dir).expanduser().absolute()
    sweep_node.dir = _HYDRA_DEFAULT_SWEEP_DIRECTORY
    OmegaConf.select(sweep_node, "dir")
    sweep_node.dir = str(sweep_directory)


def is_local_launcher(sweep_config: DictConfig) -> bool:
    return _get_launcher_class_name(sweep_config) in ("JoblibLauncher", "BasicLauncher")


def compute_capacity(sweep_config: DictConfig, runs: Sequence[PlannedRun]) -> Capacity:
    """The process count and maximum job size of the configured launcher for `runs`."""
    launcher_config, run_config = sweep_config.hydra.launcher, runs[0].spec.config
    if not is_local_launcher(sweep_config):
        return _compute_cluster_capacity(launcher_config, run_config.device, run_config.threads or 1)
    if len({(run.spec.cohort_key, run.spec.trunk_directory) for run in runs}) == 1:
        # This is one job on any device, so torch need not be imported.
        return Capacity(process_count=1, max_job_size=MAX_CPU_JOB_SIZE)
    gpu_count = _count_gpus(runs[0])
    process_count = launcher_config.get("n_jobs", 1)
    if process_count < 0:  # in joblib, -1 is as many as fit, and -2 is one fewer
        process_count += 1 + (gpu_count or worker.count_cores(run_config) // (run_config.threads or 1))
    return Capacity(max(process_count, 1), MAX_GPU_JOB_SIZE if gpu_count else MAX_CPU_JOB_SIZE)


def launch_jobs(jobs: Sequence[Job], capacity: Capacity, context: HydraContext, sweep_config: DictConfig) -> list[str]:
    """Run `jobs` with the configured launcher, and return the error messages of those that failed."""
    capacity = replace(capacity, process_count=min(capacity.process_count, len(jobs)))
    pool = worker.LocalPool(os.getpid(), capacity.process_count) if is_local_launcher(sweep_config) else None
    sweep_directory = Path(sweep_config.hydra.sweep.dir)
    with wrap_write_errors(sweep_directory):
        sweep_directory.mkdir(parents=True, exist_ok=True)
        job_directory = Path(tempfile.mkdtemp(prefix="jobs-", dir=sweep_directory))
    job_overrides = []
    for index, job in enumerate(jobs):
        job_file = job_directory / f"{index}.json"
        worker.write_job_file(job_file, [run.spec for run in job], pool)
        job_overrides.append(
            [
                *job[0].overrides,  # they select the sweep's experiment, with its `hydra.job` settings
                f"++{worker.JOB_FILE_KEY}={quote_value(job_file)}",
                f"hydra.sweep.dir={quote_value(sweep_directory)}",
                "hydra.job.chdir=false",  # the user's options may hold relative paths
            ]
        )
    # On KeyboardInterrupt joblib kills its workers, so they must save their checkpoints before it is raised.
    with raise_on_signals(before_raise=partial(worker.stop_local_workers, job_directory)) if pool else nullcontext():
        job_returns = _call_launcher(job_overrides, capacity, context, sweep_config)
    # Not in a `finally` clause: a cluster's queued jobs continue after an interrupted command, and need their files.
    shutil.rmtree(job_directory, ignore_errors=True)
    return [str(error) for job_return in job_returns if (error := hydra_internals.get_job_error(job_return))]


def _call_launcher(
    job_overrides: Sequence[Sequence[str]], capacity: Capacity, context: HydraContext, sweep_config: DictConfig
) -> Sequence[JobReturn]:
    launcher_config = _configure_launcher(sweep_config, capacity)
    with hydra_internals.use_hydra_config(launcher_config):
        launcher = Plugins.instance().instantiate_launcher(context, worker.run_job, launcher_config)
    try:
        return launcher.launch(job_overrides, initial_job_idx=0)
    except BrokenExecutor as error:
        raise UserError(
            "A worker process was killed, possibly for lack of memory. Run the same command with a lower workers=."
        ) from error
    except RuntimeError as error:  # submitit raises it for a job that was rejected, cancelled or killed
        raise UserError(
            f"The launcher failed: {' '.join(str(error).splitlines()[:2])}\nLogs are under "
            f"{sweep_config.hydra.sweep.dir}. Any job that started continues, and the same command trains the rest."
        ) from error


def _configure_launcher(sweep_config: DictConfig, capacity: Capacity) -> DictConfig:
    """A copy of `sweep_config` with joblib's process count set, and with submitit's requeuing on by default."""
    config = copy.deepcopy(sweep_config)
    launcher_config = config.hydra.launcher
    if _get_launcher_class_name(config) == "JoblibLauncher":
        launcher_config.n_jobs = capacity.process_count
        launcher_config.batch_size = "1"  # a batch of jobs would run on one core while others are idle
    is_requeue_count_given = any(
        "max_num_timeout" in line for line in list_command_line_overrides(config.hydra, "hydra")
    )
    if launcher_config.get("max_num_timeout") == 0 and not is_requeue_count_given:
        launcher_config.max_num_timeout = DEFAULT_REQUEUE_COUNT
    return config


def _compute_cluster_capacity(launcher_config: DictConfig, device: str, thread_count: int) -> Capacity:
    # The size of a cluster is unknown, unless the user has set how many jobs run at a time.
    array_parallelism = launcher_config.get("array_parallelism", _DEFAULT_ARRAY_PARALLELISM)
    process_count = 1 if array_parallelism == _DEFAULT_ARRAY_PARALLELISM else array_parallelism
    gpu_keys = ("gpus_per_node", "gpus_per_task")
    requests_gpu = "gpu" in str(launcher_config.get("gres")) or any(launcher_config.get(key) for key in gpu_keys)
    if device.startswith("cuda") or (requests_gpu and device != "cpu"):
        return Capacity(process_count, MAX_GPU_JOB_SIZE)
    worker_count = max((launcher_config.get("cpus_per_task") or 1) // thread_count, 1)
    return Capacity(process_count, min(_CLUSTER_RUNS_PER_CORE * worker_count, MAX_GPU_JOB_SIZE))


def _count_gpus(run: PlannedRun) -> int:
    if run.spec.config.device == "cpu":
        return 0
    from hcore_init.training.devices import list_cuda_devices

    # It may set CUDA_VISIBLE_DEVICES. An interpolation, such as the job's number, has no value until the job starts.
    environment = {name: value for name, value in run.environment.items() if "${" not in value}
    with env_override(environment):
        return len(list_cuda_devices(run.spec.config.device))


def _get_launcher_class_name(sweep_config: DictConfig) -> str:
    return str(sweep_config.hydra.launcher._target_).rpartition(".")[2]
