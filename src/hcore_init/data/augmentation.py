"""Random crops and horizontal flips of a batch of images, on any device."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from hcore_init.errors import UserError


@dataclass(frozen=True)
class CropFlip:
    """torchvision's `RandomCrop(size, padding, padding_mode="reflect")`, then `RandomHorizontalFlip()`.

    A crop is a pair of indices into the tables of `build_index_tables`, so sampling is separate from applying.
    """

    padding: int = 4

    def __post_init__(self) -> None:
        if type(self.padding) is not int or self.padding < 0:
            raise UserError(f"augmentation.padding={self.padding} must be a whole number of pixels, 0 or more.")

    def check_input_shape(self, input_shape: tuple[int, ...]) -> None:
        if len(input_shape) != 3:
            raise UserError(
                f"Crops and flips need images, and a sample has shape {input_shape}. Use augmentation=none."
            )
        if self.padding >= min(input_shape[1:]):
            raise UserError(
                f"augmentation.padding={self.padding} must be less than each side of the images, {input_shape[1:]}."
            )

    def sample_crops(self, count: int, generator: torch.Generator) -> Tensor:
        """`[count, 2]`: each crop's index in the row table and in the column table."""
        offset_count = 2 * self.padding + 1
        row_indices = torch.randint(offset_count, (count,), generator=generator)
        column_indices = torch.randint(2 * offset_count, (count,), generator=generator)
        return torch.stack([row_indices, column_indices], dim=1)

    def apply_crops(self, images: Tensor, crops: Tensor) -> Tensor:
        """Crop each of `images`, `[count, channels, height, width]`, by its row of `crops`."""
        count, channels, height, width = images.shape
        row_table, column_table = build_index_tables(self.padding, height, width, images.device)
        rows, columns = row_table.index_select(0, crops[:, 0]), column_table.index_select(0, crops[:, 1])
        pixels = (rows[:, :, None] * width + columns[:, None, :]).view(count, 1, -1)
        return images.flatten(2).gather(2, pixels.expand(-1, channels, -1)).view_as(images)


@cache
def build_index_tables(padding: int, height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The source row of each output row, for each vertical offset; and the same for columns, then again flipped."""
    rows, columns = _compute_reflected_indices(height, padding), _compute_reflected_indices(width, padding)
    return rows.to(device), torch.cat([columns, columns.flip(1)]).to(device)


def _compute_reflected_indices(size: int, padding: int) -> Tensor:
    """`[2 * padding + 1, size]`: the indices of an axis, shifted by each offset and reflected at both ends."""
    shifted_indices = torch.arange(-padding, padding + 1)[:, None] + torch.arange(size)
    last_index = size - 1
    return last_index - (last_index - shifted_indices.abs()).abs()
