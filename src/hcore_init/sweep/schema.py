"""The types of the keys in `configs/train.yaml`, which documents each of them."""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, DictConfig, OmegaConf

CONFIG_MODULE = "hcore_init.configs"
CONFIG_NAME = "train"
HYDRA_VERSION_BASE = "1.3"

# A section has a `_target_`, and that target's options.
REQUIRED_SECTIONS = ("dataset", "model", "init", "optimizer")
SECTIONS = (*REQUIRED_SECTIONS, "base_init", "schedule", "augmentation")


@dataclass
class WarmStartSchema:
    fraction: float | None = None
    epochs: int | None = None


@dataclass
class WandbSchema:
    mode: str = "auto"
    project: str = "hcore-init"
    entity: str | None = None


@dataclass
class TrainSchema:
    dataset: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    init: dict[str, Any] = field(default_factory=dict)
    base_init: dict[str, Any] | None = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)
    schedule: dict[str, Any] | None = field(default_factory=dict)
    augmentation: dict[str, Any] | None = field(default_factory=dict)
    label_noise: float | None = None
    warm_start: WarmStartSchema | None = field(default_factory=WarmStartSchema)
    pretrain_epochs: int | None = None
    layers: Any = None
    repeat_every: int | None = None
    delta: float | None = None
    epochs: int = MISSING
    batch_size: int = MISSING
    seed: int = MISSING
    validation: float | None = None
    patience: int | None = None
    max_gradient_norm: float | None = None
    curvature_every: int | None = None
    diagnostics_every: int | None = None
    threads: int | None = None
    tf32: bool | None = None
    precision: str | None = None
    compile: bool | None = None
    overwrite_pretrained: bool | None = None
    dry_run: bool = False
    device: str = "auto"
    workers: int | None = None
    data_dir: str = "data"
    runs_dir: str = "runs"
    wandb: WandbSchema = field(default_factory=WandbSchema)


def create_schema() -> DictConfig:
    """The schema, with sections that accept any option.

    Hydra applies the command line to the default choices before it starts a sweep, and would reject an option that
    only a swept choice has. The planner checks each option against the swept choices instead.
    """
    schema: DictConfig = OmegaConf.structured(TrainSchema)
    for key in SECTIONS:
        OmegaConf.set_struct(schema[key], False)
    return schema


def register_schema() -> None:
    """Make the `schema` entry of the defaults list in `train.yaml` available."""
    ConfigStore.instance().store("schema", create_schema())
