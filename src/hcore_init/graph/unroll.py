"""A convolution as a matrix, with a row for each output element and a column for each input element."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hcore_init.errors import UserError
from hcore_init.graph.peel import Int64Array, TiledIncidence, check_vertex_count

NUMPY_PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@dataclass(frozen=True)
class ConvGeometry:
    """The input size and options of a convolution. As in PyTorch, an option is one number, or one for each axis."""

    input_shape: tuple[int, ...]  # spatial axes only
    stride: int | tuple[int, ...] = 1
    padding: int | tuple[int, ...] | str = 0
    padding_mode: str = "zeros"
    dilation: int | tuple[int, ...] = 1
    groups: int = 1
    transposed: bool = False
    output_padding: int | tuple[int, ...] = 0
    margins: tuple[tuple[int, int], ...] = ()  # additional padding before and after each axis

    @classmethod
    def from_module(
        cls, conv: Any, input_shape: Sequence[int], output_shape: Sequence[int] | None = None
    ) -> "ConvGeometry":
        """The geometry of one call of the module `conv`. The shapes may include the batch and channel axes."""
        axis_count = len(conv.kernel_size)
        geometry = cls(
            input_shape=tuple(input_shape[-axis_count:]),
            stride=conv.stride,
            padding=conv.padding,
            padding_mode=conv.padding_mode,
            dilation=conv.dilation,
            groups=conv.groups,
            transposed=conv.transposed,
            output_padding=conv.output_padding,
        )
        if conv.transposed and output_shape is not None:  # the call may have passed `output_size`
            extra_padding = np.subtract(output_shape[-axis_count:], geometry.compute_output_shape(conv.kernel_size))
            return replace(geometry, output_padding=tuple((extra_padding + conv.output_padding).tolist()))
        return geometry

    def compute_output_shape(self, kernel_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(len(self.compute_input_indices(axis, size)) for axis, size in enumerate(kernel_shape))

    def compute_input_indices(self, axis: int, kernel_size: int) -> Int64Array:
        """The input index along `axis` that each [output index, kernel tap] reads, or -1 if it reads none."""
        input_size = self.input_shape[axis]
        stride = self._get_axis_option(self.stride, axis)
        tap_offsets = self._get_axis_option(self.dilation, axis) * np.arange(kernel_size)
        max_offset = int(tap_offsets[-1])
        padding_before, padding_after = self._compute_padding(axis, max_offset)
        if self.transposed:
            output_padding = self._get_axis_option(self.output_padding, axis)
            output_size = (input_size - 1) * stride + max_offset + 1 - padding_before - padding_after + output_padding
            indices, remainders = np.divmod(np.arange(output_size)[:, None] + padding_before - tap_offsets, stride)
            return np.where((remainders == 0) & (indices >= 0) & (indices < input_size), indices, -1)
        mode: Any = NUMPY_PADDING_MODES[self.padding_mode]
        padded_indices: Int64Array = np.pad(np.arange(1, input_size + 1), (padding_before, padding_after), mode) - 1
        window_starts = np.arange(0, len(padded_indices) - max_offset, stride)
        return padded_indices.take(window_starts[:, None] + tap_offsets)

    def _compute_padding(self, axis: int, max_offset: int) -> tuple[int, int]:
        """The total padding before and after `axis`. `max_offset` is the offset of the last kernel tap."""
        if self.padding == "same":
            padding_before, padding_after = max_offset // 2, max_offset - max_offset // 2
        elif isinstance(self.padding, str):  # "valid"
            padding_before = padding_after = 0
        else:
            padding_before = padding_after = self._get_axis_option(self.padding, axis)
        margin_before, margin_after = self.margins[axis] if self.margins else (0, 0)
        return padding_before + margin_before, padding_after + margin_after

    def _get_axis_option(self, option: int | tuple[int, ...], axis: int) -> int:
        return int(np.broadcast_to(option, len(self.input_shape))[axis])


def swap_channel_axes(weight: NDArray[Any], groups: int) -> NDArray[Any]:
    """Convert a transposed layer's [in, out / groups, ...] to [out, in / groups, ...]. This is its own inverse."""
    grouped_weight = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return grouped_weight.reshape(-1, *grouped_weight.shape[2:])


def tile_convolution(weight: NDArray[Any], geometry: ConvGeometry) -> TiledIncidence:
    """The unrolled matrix as signed tiles. Its memory does not grow with channels × positions."""
    if weight.ndim != 2 + len(geometry.input_shape):
        raise UserError(f"A weight of shape {weight.shape} cannot convolve an input of {geometry.input_shape}.")
    if geometry.transposed:
        weight = swap_channel_axes(weight, geometry.groups)
    kernel_shape = weight.shape[2:]
    output_shape = geometry.compute_output_shape(kernel_shape)
    if 0 in output_shape:
        raise UserError(f"An input of {geometry.input_shape} is too small for a kernel of {kernel_shape}.")
    check_vertex_count(len(weight) * math.prod(output_shape))

    tiles = np.moveaxis(weight, (0, 1), (-2, -1)).astype(np.float64, order="C")
    # Entry [output position, input position] of `pattern` is 1 + the index of the tile that connects them.
    pattern = sparse.csr_array(np.ones((1, 1), np.int64))
    for axis, kernel_size in enumerate(kernel_shape):
        input_indices = geometry.compute_input_indices(axis, kernel_size)
        axis_pattern, tap_masks = _build_axis_pattern(input_indices, geometry.input_shape[axis])
        if not np.array_equal(tap_masks, np.eye(kernel_size)):
            tiles = np.stack([tiles.compress(tap_mask, axis).sum(axis) for tap_mask in tap_masks], axis)
        # A tile index is a mixed-radix number, to which each axis appends one digit.
        leading_digits = sparse.kron((pattern - pattern.sign()) * len(tap_masks), axis_pattern.sign(), "csr")
        pattern = leading_digits + sparse.kron(pattern.sign(), axis_pattern, "csr")
    pattern.sort_indices()
    return TiledIncidence(
        row_starts=pattern.indptr.astype(np.int64),
        input_positions=pattern.indices.astype(np.int64),
        tile_indices=pattern.data.astype(np.int64) - 1,
        tiles=tiles.reshape(-1, *weight.shape[:2]),
        input_position_count=int(pattern.shape[1]),
        group_count=geometry.groups,
    )


def _build_axis_pattern(input_indices: Int64Array, input_size: int) -> tuple[sparse.csr_array, NDArray[np.bool_]]:
    """The [output, input] matrix of one axis, and the [mask, tap] masks of the taps that connect such a pair.

    An entry of the matrix is 1 + the index of its mask. A mask has several taps where padding repeats an
    input element. The weights of those taps are summed into one edge.
    """
    output_size, kernel_size = input_indices.shape
    outputs, taps = np.nonzero(input_indices >= 0)
    pair_keys, pair_indices = np.unique(outputs * input_size + input_indices[outputs, taps], return_inverse=True)
    tap_masks = np.eye(kernel_size, dtype=bool)
    mask_indices = np.empty(len(pair_keys), np.int64)
    mask_indices[pair_indices] = taps
    has_several_taps = np.bincount(pair_indices) > 1
    if has_several_taps.any():
        pair_masks = sparse.csr_array((np.ones(len(taps), bool), (pair_indices, taps)), (len(pair_keys), kernel_size))
        merged_masks, merged_indices = np.unique(pair_masks[has_several_taps].toarray(), axis=0, return_inverse=True)
        tap_masks = np.vstack([tap_masks, merged_masks])
        mask_indices[has_several_taps] = kernel_size + merged_indices.ravel()
    pattern = sparse.csr_array((mask_indices + 1, np.divmod(pair_keys, input_size)), (output_size, input_size))
    return pattern, tap_masks


def unroll_convolution(weight: NDArray[Any], geometry: ConvGeometry) -> sparse.csr_array:
    """The signed [outputs, inputs] matrix whose product with a flattened sample is the convolution.

    `weight` is in PyTorch's layout for the layer. The matrix stores every edge, which
    `compute_conv_core_numbers` avoids.
    """
    row_starts, input_positions, tile_indices, tiles, input_position_count, group_count = tile_convolution(
        weight, geometry
    )
    _, channel_count, tile_width = tiles.shape
    position_count = len(row_starts) - 1
    channels = np.arange(channel_count)[:, None, None]
    input_channels = channels // (channel_count // group_count) * tile_width + np.arange(tile_width)[:, None]
    values = tiles.transpose(1, 2, 0)[:, :, tile_indices]
    rows = channels * position_count + np.repeat(np.arange(position_count), np.diff(row_starts))
    columns = input_channels * input_position_count + input_positions
    is_edge = values != 0
    coordinates = tuple(np.broadcast_to(indices, values.shape)[is_edge] for indices in (rows, columns))
    shape = channel_count * position_count, group_count * tile_width * input_position_count
    return sparse.csr_array((values[is_edge], coordinates), shape)
