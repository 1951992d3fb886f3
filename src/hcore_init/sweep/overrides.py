"""Expands grids and sweep overrides into the single-valued overrides of each run."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from hcore_init.errors import UserError
from hcore_init.sweep.hydra_internals import expand_sweep_overrides

MAX_RUN_COUNT = 100_000

type Grid = Mapping[str, Any]  # the value of each key is in the syntax of the command line, such as "0,1,2"
type RunOverrides = Sequence[str]


def expand_grid(loader: ConfigLoader, grid: Grid, arguments: Sequence[str]) -> Sequence[RunOverrides]:
    """The runs of Hydra's basic sweeper for `grid`, whose keys the command line's `arguments` override."""
    lines = [f"{key}={'null' if value is None else value}" for key, value in grid.items()]
    overrides = OverridesParser.create(config_loader=loader).parse_overrides([*lines, *arguments])
    # As in Hydra, a repeated key keeps its first position and its last value.
    overrides = list({override.get_key_element(): override for override in overrides}.values())
    for override in overrides:
        if override.is_hydra_override():
            raise UserError(f"{override.input_line} cannot be in a grid, as the runs of a job share Hydra's settings.")
    if math.prod(map(_count_values, overrides)) > MAX_RUN_COUNT:
        raise UserError(f"This sweep has more than {MAX_RUN_COUNT:,} settings. Split it into several.")
    return expand_sweep_overrides(overrides)


def list_command_line_overrides(hydra_node: DictConfig, kind: Literal["task", "hydra"]) -> list[str]:
    """The overrides of the task's keys or of Hydra's own, with their interpolations unresolved."""
    return cast(list[str], OmegaConf.to_container(hydra_node.overrides[kind], resolve=False))


@cache
def parse_override(line: str) -> Override:
    """Parse one override. The runs of a sweep repeat a few distinct lines."""
    return OverridesParser.create().parse_override(line)


def quote_value(value: object) -> str:
    """`str(value)` as the value of an override."""
    return QuotedString(str(value), Quote.single).with_quotes()


def _count_values(override: Override) -> int:
    """The number of values of `override`, up to `MAX_RUN_COUNT + 1`."""
    if not override.is_sweep_override():
        return 1
    if not override.is_discrete_sweep():
        raise UserError(f"{override.input_line} is not a list of values. Use commas, range() or hydra/sweeper=optuna.")
    return sum(1 for _ in itertools.islice(override.sweep_iterator(), MAX_RUN_COUNT + 1))
