"""The conversion from a data set's stored values to a model's inputs."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from hcore_init.data.image_decoding import LUMA_WEIGHTS
from hcore_init.errors import UserError


@dataclass(frozen=True)
class Preprocessing:
    """Everything that the conversion depends on. `Data` describes the fields, and `run.json` stores them."""

    input_shape: tuple[int, ...]
    input_dtype: torch.dtype
    mean: Tensor | None
    std: Tensor | None
    source_offset: Tensor | None
    is_source_channels_last: bool

    def to_dict(self) -> dict[str, Any]:
        tensors = {"mean": self.mean, "std": self.std, "source_offset": self.source_offset}
        return {
            "input_shape": list(self.input_shape),
            "input_dtype": str(self.input_dtype).removeprefix("torch."),
            "is_source_channels_last": self.is_source_channels_last,
        } | {name: None if tensor is None else tensor.tolist() for name, tensor in tensors.items()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        def parse_tensor(name: str, dtype: torch.dtype) -> Tensor | None:
            return None if values[name] is None else torch.tensor(values[name], dtype=dtype)

        return cls(
            input_shape=tuple(values["input_shape"]),
            input_dtype=getattr(torch, values["input_dtype"]),
            mean=parse_tensor("mean", torch.float32),
            std=parse_tensor("std", torch.float32),
            source_offset=parse_tensor("source_offset", torch.float64),
            is_source_channels_last=values["is_source_channels_last"],
        )

    def convert_batch(self, inputs: Tensor) -> Tensor:
        """Convert a batch in the source's layout and units to the model's input."""
        if self.mean is None or self.std is None:  # the length of a sequence of token ids may vary
            return inputs.to(self.input_dtype)
        self._check_pixel_range(inputs)
        inputs = self._convert_layout(inputs)
        if self.source_offset is not None:
            inputs = inputs.double() - self.source_offset.to(inputs.device)
        return normalize_inputs(inputs, self.mean.to(inputs.device), self.std.to(inputs.device)).contiguous()

    def _check_pixel_range(self, inputs: Tensor) -> None:
        """Reject the output of torchvision's `ToTensor`, which would give wrong predictions without an error."""
        is_converted_from_uint8 = self.input_dtype == torch.uint8 and inputs.is_floating_point()
        if is_converted_from_uint8 and inputs.frac().any() and inputs.abs().max() <= 1:
            raise UserError(
                "This model takes values as its data set stores them, such as pixels from 0 to 255, and the batch "
                "has fractions of at most 1. Do not scale or normalize the inputs."
            )

    def _convert_layout(self, inputs: Tensor) -> Tensor:
        original_shape = tuple(inputs.shape)
        if inputs.ndim in (1, 2) and math.prod(inputs.shape[1:]) == math.prod(self.input_shape):
            return inputs.reshape(len(inputs), *self.input_shape)
        if len(self.input_shape) == 3 and inputs.ndim in (3, 4):
            inputs = self._convert_image_layout(inputs)
        if inputs.shape[1:] != self.input_shape:
            raise UserError(
                f"This model takes a batch of samples of shape {self.input_shape}, and got shape {original_shape}."
            )
        return inputs

    def _convert_image_layout(self, images: Tensor) -> Tensor:
        channel_count, image_size = self.input_shape[0], self.input_shape[1:]
        if images.ndim == 3:
            images = images.unsqueeze(1)
        elif images.shape[1:3] == image_size and (self.is_source_channels_last or images.shape[2:] != image_size):
            images = images.permute(0, 3, 1, 2)
        return convert_channels(images, channel_count)


def normalize_inputs(inputs: Tensor, mean: Tensor | None, std: Tensor | None) -> Tensor:
    """`(float32(inputs) - mean) / std`, or `inputs` itself if there are no statistics."""
    if mean is None or std is None:
        return inputs
    return inputs.to(torch.float32, copy=True).sub_(mean).div_(std)


def convert_channels(images: Tensor, channel_count: int | None) -> Tensor:
    """Convert channels-first images between grayscale and RGB. Other channel counts are left unchanged."""
    if (images.shape[1], channel_count) == (1, 3):
        return images.expand(-1, 3, -1, -1)
    if (images.shape[1], channel_count) == (3, 1):
        weights = torch.tensor(LUMA_WEIGHTS, dtype=torch.float64, device=images.device)
        luma = torch.einsum("nchw,c->nhw", images.double(), weights).unsqueeze(1)
        return luma.round().to(torch.uint8) if images.dtype == torch.uint8 else luma
    return images
