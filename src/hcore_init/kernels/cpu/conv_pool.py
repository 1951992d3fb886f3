"""Convolution, bias, 2×2 max pooling and activation in one pass.

Activations are `[runs, blocks, channels, height, width, LANES]`, with one sample in each lane. Every lane is therefore
used at any channel count, and no run's arithmetic depends on another run. Run r reads the input `x[input_indices[r]]`.
`argmax_corners` has the shape of the output, and holds the position of each pooling window's maximum: 0 to 3, in
row-major order. z is the pooled value before the activation, and y after it.

The two rows of a pooling window come from Winograd's F(2, kernel height) along the height. For a 5×5 kernel, that
takes six one-dimensional convolutions along the width, one for each interpolation point, instead of ten.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hcore_init.kernels.cpu.activation import apply_activation_
from hcore_init.kernels.cpu.simd import (
    LANES,
    REGISTER_COUNT,
    broadcast_scalars,
    compute_weighted_sum,
    fma,
    load_tile,
    multiply_matrix,
    store_int8_tile,
    store_tile,
    store_vector,
    where,
    zeros_like,
)
from hcore_init.kernels.cpu.specialize import (
    FloatArray,
    IndexArray,
    Int8Array,
    allocate_aligned_zeros,
    ceil_div,
    compute_tile_offsets,
    list_tile_starts,
    register_helper,
    specialize_kernel,
)
from hcore_init.kernels.cpu.winograd import Matrix, compute_transforms

_FMA_PIPELINE_DEPTH = 8  # two units with a latency of four cycles


class ConvShape(NamedTuple):
    in_channels: int
    height: int
    width: int
    out_channels: int
    kernel_height: int
    kernel_width: int

    @property
    def pooled_size(self) -> tuple[int, int]:
        return (self.height - self.kernel_height + 1) // 2, (self.width - self.kernel_width + 1) // 2


def _choose_tile_shape(out_channels: int, pooled_width: int) -> tuple[int, int]:
    """The numbers of output channels and of pooling windows in the register tile with the lowest estimated time."""
    times = {}
    for channel_count in range(1, min(out_channels, REGISTER_COUNT) + 1):
        for window_count in range(1, min(pooled_width, REGISTER_COUNT) + 1):
            column_count = 2 * window_count
            fma_count, load_count = channel_count * column_count, channel_count + column_count
            if fma_count + min(channel_count, column_count) < REGISTER_COUNT:
                tile_count = ceil_div(out_channels, channel_count) * ceil_div(pooled_width, window_count)
                step_time = max(fma_count, load_count, _FMA_PIPELINE_DEPTH) + 1  # the loop itself takes one unit
                times[channel_count, window_count] = tile_count * step_time
    return min(times, key=times.__getitem__)


@register_helper
def _transform_filters(weight: FloatArray, filter_transform: Matrix) -> FloatArray:
    """The filters at each interpolation point, as `[runs, points, in_channels, kernel_width, out_channels]`."""
    run_count, out_channels, in_channels, _, kernel_width = weight.shape
    filters = np.empty((run_count, len(filter_transform), in_channels, kernel_width, out_channels), np.float32)
    for run, out_channel, in_channel in np.ndindex(run_count, out_channels, in_channels):
        for column in range(kernel_width):
            for point, coefficients in enumerate(filter_transform):
                total = 0.0
                for row, coefficient in enumerate(coefficients):
                    total += coefficient * weight[run, out_channel, in_channel, row, column]
                filters[run, point, in_channel, column, out_channel] = total
    return filters


@register_helper
def _find_maximum(top_left: Any, top_right: Any, bottom_left: Any, bottom_right: Any) -> tuple[Any, Any]:
    """The maximum of a pooling window, and its corner. As in torch, a tie selects the first corner."""
    is_top_right, is_bottom_right = top_right > top_left, bottom_right > bottom_left
    top, bottom = where(is_top_right, top_right, top_left), where(is_bottom_right, bottom_right, bottom_left)
    is_bottom = bottom > top
    return where(is_bottom, bottom, top), where(is_bottom, where(is_bottom_right, 3, 2), where(is_top_right, 1, 0))


@cache
def build_forward_kernel(shape: ConvShape) -> Callable[..., None]:
    """A register tile holds one interpolation point for several output channels and pooling windows of one row."""
    in_channels, height, width, out_channels, kernel_height, kernel_width = shape
    pooled_height, pooled_width = shape.pooled_size
    input_transform, filter_transform, (top_weights, bottom_weights) = compute_transforms(kernel_height)
    point_count = len(filter_transform)
    tile_channels, tile_windows = _choose_tile_shape(out_channels, pooled_width)
    channel_starts = list_tile_starts(out_channels, tile_channels)
    window_starts = list_tile_starts(pooled_width, tile_windows)
    # `rows` is the transformed input of one pooled row: [points, in_channels, width, LANES].
    row_stride, point_stride = width * LANES, in_channels * width * LANES
    pixel_offsets, point_offsets = (
        compute_tile_offsets(kernel_height + 1, row_stride),
        compute_tile_offsets(point_count, point_stride),
    )
    # The taps are one flat loop over a table. LLVM would unroll nested loops until it spills registers.
    tap_offsets = np.add.outer(
        compute_tile_offsets(in_channels, row_stride), compute_tile_offsets(kernel_width, LANES)
    ).flatten()
    tap_count = len(tap_offsets)
    # `products` is one tile at every point: [channels, columns, points, LANES].
    column_size, tile_elements = point_count * LANES, list(np.ndindex(2 * tile_windows, tile_channels))
    product_offsets = tuple((channel * 2 * tile_windows + column) * column_size for column, channel in tile_elements)
    weight_offsets = tuple(channel for _, channel in tile_elements)
    column_offsets = tuple(column * LANES for column, _ in tile_elements)
    vector_offsets = compute_tile_offsets(point_count, LANES)

    @specialize_kernel(shape)
    def compute_forward(
        x: FloatArray,
        input_indices: IndexArray,
        weight: FloatArray,
        bias: FloatArray,
        activation: int,
        deltas: FloatArray,
        y: FloatArray,
        argmax_corners: Int8Array,
    ) -> None:
        run_count, block_count = y.shape[:2]
        filters = _transform_filters(weight, filter_transform)
        rows = allocate_aligned_zeros(point_count * point_stride)
        products = allocate_aligned_zeros(len(product_offsets) * column_size)

        def transform_rows(image: FloatArray, pooled_row: int) -> None:
            for channel in range(in_channels):
                for offset in range(0, row_stride, LANES):
                    pixels = load_tile(image, (channel * height + 2 * pooled_row) * row_stride + offset, pixel_offsets)
                    points = multiply_matrix(input_transform, pixels)
                    store_tile(rows, channel * row_stride + offset, point_offsets, points)

        def convolve_tile(run: int, first_channel: int, first_window: int) -> None:
            for point in range(point_count):
                filter_start = (run * point_count + point) * tap_count * out_channels + first_channel
                row_start = point * point_stride + 2 * first_window * LANES
                total = zeros_like(product_offsets)
                for tap in range(tap_count):
                    weights = broadcast_scalars(filters, filter_start + tap * out_channels, weight_offsets)
                    total = fma(weights, load_tile(rows, row_start + tap_offsets[tap], column_offsets), total)
                store_tile(products, point * LANES, product_offsets, total)

        def pool_tile(run: int, block: int, pooled_row: int, first_channel: int, first_window: int) -> None:
            for channel in range(tile_channels):
                channel_bias = broadcast_scalars(bias, run * out_channels + first_channel + channel, (0,))
                output_channel = (run * block_count + block) * out_channels + first_channel + channel
                for window in range(tile_windows):
                    left_start = 2 * (channel * tile_windows + window) * column_size
                    left = load_tile(products, left_start, vector_offsets)
                    right = load_tile(products, left_start + column_size, vector_offsets)
                    maximum, corner = _find_maximum(
                        compute_weighted_sum(top_weights, left),
                        compute_weighted_sum(top_weights, right),
                        compute_weighted_sum(bottom_weights, left),
                        compute_weighted_sum(bottom_weights, right),
                    )
                    position = (output_channel * pooled_height + pooled_row) * pooled_width + first_window + window
                    store_vector(y, position * LANES, maximum + channel_bias)
                    store_int8_tile(argmax_corners, position * LANES, (0,), corner)

        for block in range(block_count):
            for pooled_row, run in np.ndindex(pooled_height, run_count):
                if run == 0 or input_indices[run] != input_indices[run - 1]:
                    transform_rows(x[input_indices[run], block], pooled_row)
                for first_channel in channel_starts:
                    for first_window in window_starts:
                        convolve_tile(run, first_channel, first_window)
                        pool_tile(run, block, pooled_row, first_channel, first_window)
            for run, delta in enumerate(deltas):
                apply_activation_(y[run, block], activation, delta)

    return compute_forward
