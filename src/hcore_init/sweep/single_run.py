"""Trains the config of a Hydra job that did not go through the planner, such as a stored run's `config.yaml`."""

from contextlib import chdir
from typing import cast

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_original_cwd
from omegaconf import DictConfig, OmegaConf

from hcore_init.sweep.config_files import check_no_shadowed_files
from hcore_init.sweep.hydra_internals import list_overridden_groups
from hcore_init.sweep.overrides import list_command_line_overrides
from hcore_init.sweep.runner import execute_in_process, print_results
from hcore_init.sweep.schema import create_schema
from hcore_init.sweep.spec_builder import RunSpecBuilder


def train_single_run(job_config: DictConfig) -> None:
    check_no_shadowed_files(HydraConfig.get())
    with chdir(get_original_cwd()):  # relative paths start from the user's directory, whatever `hydra.job.chdir` is
        config = cast(DictConfig, OmegaConf.merge(create_schema(), job_config))
        spec = RunSpecBuilder().build_spec(config, _is_key_explicit)
        execute_in_process(spec, config.dry_run)
        if not config.dry_run:
            print_results([spec])


def _is_key_explicit(key: str) -> bool:
    hydra_node = cast(DictConfig, HydraConfig.get())
    if key not in hydra_node.runtime.choices:  # a stored config has no groups, and sets every key itself
        return True
    overrides = [*list_command_line_overrides(hydra_node, "hydra"), *list_command_line_overrides(hydra_node, "task")]
    loader = GlobalHydra.instance().config_loader()
    return key in list_overridden_groups(loader, hydra_node.job.config_name, overrides)
