"""The Hydra plugins of `hcore-train`. Every Hydra program imports this module, so it imports `hcore_init` lazily."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class CohortSweeperConfig:
    _target_: str = f"{__name__}.CohortSweeper"
    params: dict[str, str] = field(default_factory=dict)  # as in Hydra's basic sweeper
    grids: list[Any] = field(default_factory=list)  # each extends `params`, and the sweep is their union


ConfigStore.instance().store("cohorts", CohortSweeperConfig, group="hydra/sweeper", provider="hcore-init")


class CohortSweeper(Sweeper):
    """Plans all runs of a sweep, and launches them in jobs of many runs."""

    def __init__(self, **_options: Any) -> None:
        """The planner reads `params` and `grids` from the sweep's config."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context = hydra_context
        self._sweep_config = config

    def sweep(self, arguments: list[str]) -> None:
        from hcore_init.sweep.launcher import prepare_sweep_config
        from hcore_init.sweep.plan import Planner
        from hcore_init.sweep.runner import execute_plan, print_results

        prepare_sweep_config(self._sweep_config)
        plan = Planner(self._context.config_loader, self._sweep_config).plan_grids()
        execute_plan(plan, self._context)
        if not plan.is_dry_run:
            print_results(plan.specs)


class PlanningLauncher(Launcher):
    """Wraps the configured launcher for another sweeper. See `hcore_init.sweep.other_sweepers`."""

    def __init__(self, **_options: Any) -> None:
        """`BatchRunner` reads the wrapped launcher from the sweep's config."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from hcore_init.sweep.other_sweepers import BatchRunner

        self._batch_runner = BatchRunner(hydra_context, config)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self._batch_runner.run_batch(job_overrides)
