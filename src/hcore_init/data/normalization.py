"""The `mean` and `std` of a data set."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from hcore_init.data.tensors import Data, Split
from hcore_init.errors import UserError

# A standard deviation below this fraction of the mean is the rounding error of a constant in float64.
_MIN_RELATIVE_STD = 1e-14
# A mean of this many standard deviations takes 10 of float32's 24 significant bits.
_MAX_UNCENTERED_MEAN_RATIO = 2**10


@dataclass(frozen=True)
class Normalization:
    """One value for each channel or feature. `Data` describes the fields."""

    mean: Tensor
    std: Tensor
    source_offset: Tensor | None

    def create_data(self, splits: dict[str, Split], classes: tuple[str, ...], **fields: Any) -> Data:
        """A `Data` with this normalization. `splits` is keyed like `Data.splits`, and `fields` are passed on."""
        fields |= splits
        return Data(classes=classes, mean=self.mean, std=self.std, source_offset=self.source_offset, **fields)


def compute_normalization(chunks: Iterable[Tensor], allow_offset: bool) -> Normalization:
    """Standardize each channel or feature of the training inputs in `chunks`. A constant one is only centered.

    If `allow_offset`, a feature whose mean is too large for float32, such as a timestamp, gets a `source_offset`.
    """
    mean, std = _compute_mean_and_std(chunks)
    is_varying = (std > _MIN_RELATIVE_STD * mean.abs()) & (std.float() > 0)
    needs_offset = is_varying & (mean.abs() > _MAX_UNCENTERED_MEAN_RATIO * std)
    std = std.where(is_varying, 1.0).float()
    if not (allow_offset and needs_offset.any()):
        return Normalization(mean.float(), std, None)
    offset = mean.where(needs_offset, 0.0)
    return Normalization((mean - offset).float(), std, offset)


def scale_pixel_statistics(mean: float, std: float, max_value: int) -> tuple[Tensor, Tensor]:
    """Convert `mean` and `std` from pixels between 0 and 1 to pixels between 0 and `max_value`."""
    if not (isinstance(mean, int | float) and isinstance(std, int | float) and std > 0):
        raise UserError(f"dataset.mean={mean} and dataset.std={std} must be numbers, and std must be positive.")
    return torch.tensor(float(mean * max_value)), torch.tensor(float(std * max_value))


def _compute_mean_and_std(chunks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Compute the statistics in float64 and in one pass, over all axes but the second."""
    remaining_chunks = iter(chunks)
    first_chunk = next(remaining_chunks)
    axes = [0, *range(2, first_chunk.ndim)]
    # Sums relative to a value of the data avoid catastrophic cancellation in the variance.
    origin = first_chunk[:1].double().amax(axes, keepdim=True)
    value_sum, square_sum, value_count = torch.zeros_like(origin), torch.zeros_like(origin), 0
    for chunk in chain([first_chunk], remaining_chunks):
        deviations = chunk.double() - origin
        value_sum += deviations.sum(axes, keepdim=True)
        square_sum += deviations.square_().sum(axes, keepdim=True)
        value_count += chunk[:, 0].numel()
    mean_deviation = value_sum / value_count
    variance = (square_sum / value_count - mean_deviation**2).clamp_min(0)
    return (origin + mean_deviation)[0], variance.sqrt()[0]
