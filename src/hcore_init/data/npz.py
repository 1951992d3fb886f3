"""The user's own arrays: images or a table of features, with their labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hcore_init.data.checks import check_choice_option
from hcore_init.data.normalization import compute_normalization
from hcore_init.data.npz_file import inspect_npz, read_array
from hcore_init.data.npz_labels import encode_labels
from hcore_init.data.preprocessing import convert_channels
from hcore_init.data.splitting import create_permutation
from hcore_init.data.tensors import Data, Split, iterate_chunk_slices
from hcore_init.errors import UserError

_MAX_INFERRED_CHANNEL_COUNT = 4


@dataclass(frozen=True)
class _InputArray:
    """The inputs of one split, with the dtype and sample order of the file."""

    samples: NDArray[Any]  # [samples, features] or [samples, channels, height, width]
    description: str
    channels: int | None  # the number to convert images to
    is_source_channels_last: bool

    @property
    def is_uint8(self) -> bool:
        return bool(self.samples.dtype == np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape after the conversion of channels."""
        sample_count, channel_count, *image_size = self.samples.shape
        return (sample_count, self.channels or channel_count, *image_size)

    def iterate_chunks(self, permutation: Tensor) -> Iterator[Tensor]:
        """The samples in the order of `permutation`, as uint8 or float64."""
        for chunk_slice in iterate_chunk_slices(self.shape):
            indices = permutation[chunk_slice].numpy()
            chunk = self.samples[indices]
            if not self.is_uint8:
                chunk = chunk.astype(np.float64, copy=False)
                is_finite = np.abs(chunk) <= np.finfo(np.float32).max
                if not is_finite.all():
                    raise UserError(
                        f"Sample {indices[np.argwhere(~is_finite)[0, 0]]} of {self.description} has a value that is "
                        "NaN, or infinite in float32. Replace such values, or remove their samples."
                    )
            yield convert_channels(torch.from_numpy(chunk), self.channels)

    def to_tensor(self, permutation: Tensor, offset: Tensor | None) -> Tensor:
        """The samples in the order of `permutation` and minus `offset`, as uint8 or float32."""
        dtype = torch.uint8 if self.is_uint8 and offset is None else torch.float32
        inputs = torch.empty(self.shape, dtype=dtype)
        for chunk_slice, chunk in zip(iterate_chunk_slices(self.shape), self.iterate_chunks(permutation), strict=True):
            inputs[chunk_slice] = chunk if offset is None else chunk - offset
        return inputs


def npz(data_dir: Path, path: str, layout: str | None, channels: int | None, split_seed: int) -> Data:
    """The target of `dataset=npz`. `configs/dataset/npz.yaml` describes the options."""
    check_choice_option("layout", layout, (None, "channels_first", "channels_last"))
    check_choice_option("channels", channels, (None, 1, 3))
    file_path = Path(path)
    array_names = inspect_npz(file_path, channels)
    label_arrays = {names.labels: read_array(file_path, names.labels) for names in array_names.values()}
    classes, targets = encode_labels(label_arrays, file_path)

    splits: dict[str, Split] = {}
    for split_name, names in array_names.items():  # the training split comes first
        array = _read_input_array(file_path, names.inputs, layout, channels)
        label_count = len(targets[names.labels])
        if len(array.samples) != label_count:
            raise UserError(
                f"{array.description} has {len(array.samples):,} samples, but {names.labels} has {label_count:,} "
                "labels. Save one label for each sample, with the samples along the first axis."
            )
        permutation = create_permutation(label_count, split_seed)
        if split_name == "train":
            normalization = compute_normalization(array.iterate_chunks(permutation), allow_offset=not array.is_uint8)
            sample_shape, is_channels_last = array.shape[1:], array.is_source_channels_last
        # `check_data` reports a split of another shape.
        offset = normalization.source_offset if array.shape[1:] == sample_shape else None
        split_targets = torch.from_numpy(targets[names.labels]).long()[permutation]
        splits[split_name] = Split(array.to_tensor(permutation, offset), split_targets)
        del array  # before the next one is read
    return normalization.create_data(splits, classes, is_source_channels_last=is_channels_last)


def _read_input_array(path: Path, name: str, layout: str | None, channels: int | None) -> _InputArray:
    samples, description = read_array(path, name), f"{name} in {path}"
    if samples.dtype.kind not in "biuf" or not 1 <= samples.ndim <= 4 or samples.size == 0:
        raise UserError(
            f"{description} has dtype {samples.dtype} and shape {samples.shape}. "
            "Save numbers, as a table (2 axes), grayscale images (3) or images with channels (4)."
        )
    is_channels_last = samples.ndim == 4 and (layout or _infer_layout(samples.shape, description)) == "channels_last"
    if is_channels_last:
        samples = samples.transpose(0, 3, 1, 2)
    elif samples.ndim in (1, 3):  # a single feature or a single channel
        samples = samples[:, None]
    if channels is not None and (samples.ndim != 4 or samples.shape[1] not in (1, 3)):
        raise UserError(
            f"dataset.channels={channels} converts between grayscale and RGB images, but a sample of {description} "
            f"has shape {samples.shape[1:]}. Give dataset.channels=null."
        )
    return _InputArray(samples, description, channels, is_channels_last)


def _infer_layout(shape: tuple[int, ...], description: str) -> str:
    can_be_first, can_be_last = (shape[axis] <= _MAX_INFERRED_CHANNEL_COUNT for axis in (1, 3))
    if can_be_first == can_be_last:
        raise UserError(
            f"{description} has shape {shape}, so its channels could come first or last. "
            "Give dataset.layout=channels_first or dataset.layout=channels_last."
        )
    return "channels_first" if can_be_first else "channels_last"
