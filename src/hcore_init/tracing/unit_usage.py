"""What `trace_units` records about each layer: where its units are read, and how active they are there."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

# The unit at each input position of a consumer, or `NO_UNIT`.
type UnitPositions = tuple[int, ...]


@dataclass
class UnitUsage:
    """The downstream use of one layer's units. A consumer is a linear or convolution layer that reads them."""

    unit_count: int = 0  # 0 if the layer was not called
    # The mean absolute activation of each unit, for each path to a consumer. A unit that is not on the path has NaN.
    mean_magnitudes: list[Tensor] = field(default_factory=list)
    consumer_positions: dict[str, set[UnitPositions]] = field(default_factory=dict)  # by the consumer's name
    # By parameter or buffer of a normalization on a path: its initial value, and the unit of each element.
    norm_tensors: dict[Tensor, tuple[float, set[UnitPositions]]] = field(default_factory=dict)
    # Why `consumer_positions` does not include every use of the units.
    unsupported_reason: str | None = None
    # Why replacing a unit whose activations are all zero, and disconnecting it, would change the model's outputs.
    coupling_reason: str | None = None
    is_finite: bool = True  # False if a measured activation is NaN or infinite


def compute_dormancy_scores(mean_magnitudes: Tensor) -> Tensor:
    """Each unit's mean absolute activation over its layer's mean of that (Sokar et al., 2023, Definition 3.1).

    If all activations are zero, all scores are 0. NaN entries are excluded from the mean.
    """
    return torch.where(mean_magnitudes == 0, 0, mean_magnitudes / mean_magnitudes.nanmean())
