"""The backward pass of `conv_pool`, which visits only the argmax of each pooling window.

That is a quarter of the dense algorithm's multiply-adds. The argmax differs between samples, so these kernels take
one sample at a time, with the values of its patch in the lanes, and transpose from or to the packed layout.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from hcore_init.kernels.cpu.activation import compute_activation_gradient
from hcore_init.kernels.cpu.conv_pool import ConvShape
from hcore_init.kernels.cpu.simd import (
    LANES,
    REGISTER_COUNT,
    accumulate_tile,
    broadcast_scalars,
    fma,
    load_tile,
    store_tile,
    transpose,
    zeros_like,
)
from hcore_init.kernels.cpu.specialize import (
    FloatArray,
    IndexArray,
    Int8Array,
    allocate_aligned_zeros,
    ceil_div,
    choose_tile_size,
    compute_tile_offsets,
    specialize_kernel,
)

CORNER_COUNT = 4
MAX_ACCUMULATORS = REGISTER_COUNT - 2


def _compute_pixel_offsets(shape: ConvShape) -> IndexArray:
    """The offset of each pixel's vector in a block of the input, as `[channels, height, width]`."""
    pixel_count = shape.in_channels * shape.height * shape.width
    return np.arange(0, pixel_count * LANES, LANES).reshape(shape.in_channels, shape.height, shape.width)


def _pad_to_multiple(offsets: IndexArray, multiple: int) -> IndexArray:
    """Flatten `offsets`, and append zeros until its length is a multiple of `multiple`."""
    return np.pad(offsets.flatten(), (0, ceil_div(offsets.size, multiple) * multiple - offsets.size))


@cache
def build_parameter_gradient_kernel(shape: ConvShape) -> Callable[..., None]:
    """In a channels-last image, each row of a patch is contiguous. A register tile holds a segment of every row.

    The last vector of a row may extend beyond the patch. Those lanes are summed too, and never read.
    """
    in_channels, height, width, out_channels, kernel_height, kernel_width = shape
    pooled_height, pooled_width = shape.pooled_size
    row_vector_count = ceil_div(kernel_width * in_channels, LANES)
    tile_width = choose_tile_size(row_vector_count, max(MAX_ACCUMULATORS // kernel_height, 1))
    tile_count = ceil_div(row_vector_count, tile_width)
    sum_row_size = tile_count * tile_width * LANES
    sum_size = kernel_height * sum_row_size
    # `images` is [height, samples, width × channels], so the rows that one pooled row reads are contiguous.
    source_offsets = _pad_to_multiple(_compute_pixel_offsets(shape)[:, 0].T, LANES)  # of the first row
    sample_row_size = len(source_offsets)
    image_row_size, image_offsets = LANES * sample_row_size, compute_tile_offsets(LANES, sample_row_size)
    tile_vectors = list(np.ndindex(kernel_height, tile_width))
    patch_offsets = tuple(row * image_row_size + vector * LANES for row, vector in tile_vectors)
    sum_offsets = tuple(row * sum_row_size + vector * LANES for row, vector in tile_vectors)
    corner_offsets = np.array([0, in_channels, image_row_size, image_row_size + in_channels])
    # The start of each window's patch in `images`, in the order of one row of the output: by column, then by lane.
    window_offsets = np.add.outer(np.arange(pooled_width) * 2 * in_channels, image_offsets).flatten()
    window_count = len(window_offsets)

    @specialize_kernel(shape)
    def compute_parameter_gradient(
        x: FloatArray,
        input_indices: IndexArray,
        y: FloatArray,
        argmax_corners: Int8Array,
        grad_y: FloatArray,
        activation: int,
        deltas: FloatArray,
        grad_z: FloatArray,
        grad_weight: FloatArray,
        grad_bias: FloatArray,
    ) -> None:
        run_count, block_count = y.shape[:2]
        images = allocate_aligned_zeros(height * image_row_size + sum_row_size)
        sums = allocate_aligned_zeros(run_count * out_channels * sum_size)
        grad_bias.fill(0)
        for index in range(block_count * run_count):
            block, run = divmod(index, run_count)
            if run == 0 or input_indices[run] != input_indices[run - 1]:
                packed_images = x[input_indices[run], block]
                for row in range(height):
                    for start in range(0, sample_row_size, LANES):
                        offsets = to_fixed_tuple(source_offsets[start:], LANES)
                        tile = load_tile(packed_images, row * width * LANES, offsets)
                        store_tile(images, row * image_row_size + start, image_offsets, transpose(tile))
            gradients, corners = grad_z[run, block], argmax_corners[run, block].reshape(-1)
            compute_activation_gradient(
                grad_y[run, block], y[run, block], activation, deltas[run], gradients, grad_bias[run]
            )
            for row, out_channel, tile_index in np.ndindex(pooled_height, out_channels, tile_count):
                row_start = (out_channel * pooled_height + row) * window_count
                tile_start = tile_index * tile_width * LANES
                total = zeros_like(patch_offsets)
                for window in range(window_count):
                    corner = np.uint8(corners[np.uintp(row_start + window)])  # Numba checks signed indices for < 0
                    patch_start = 2 * row * image_row_size + window_offsets[window] + corner_offsets[corner]
                    gradient = broadcast_scalars(gradients, row_start + window, (0,))
                    total = fma(gradient, load_tile(images, patch_start + tile_start, patch_offsets), total)
                accumulate_tile(sums, (run * out_channels + out_channel) * sum_size + tile_start, sum_offsets, total)
        for run, out_channel, in_channel, row, column in np.ndindex(grad_weight.shape):
            row_start = (run * out_channels + out_channel) * sum_size + row * sum_row_size
            grad_weight[run, out_channel, in_channel, row, column] = sums[row_start + column * in_channels + in_channel]

    return compute_parameter_gradient


@cache
def build_input_gradient_kernel(shape: ConvShape) -> Callable[..., None]:
    """A window's gradient covers the union of its four corners' patches, one pixel taller and wider than the kernel.

    Each filter is therefore copied into that union once for each corner, padded with zeros. A register tile holds a
    segment of the flattened union, summed over the output channels.
    """
    _, _, width, out_channels, kernel_height, kernel_width = shape
    pooled_height, pooled_width = shape.pooled_size
    union_offsets = _compute_pixel_offsets(shape)[:, : kernel_height + 1, : kernel_width + 1]
    # The features that pad the last tile are zero, and are added to the window's first pixel.
    tile_vector_count = choose_tile_size(ceil_div(union_offsets.size, LANES), MAX_ACCUMULATORS)
    tile_size = tile_vector_count * LANES
    target_offsets = _pad_to_multiple(union_offsets, tile_size)
    tile_count = len(target_offsets) // tile_size
    vector_offsets, sample_offsets = (
        compute_tile_offsets(tile_vector_count, LANES),
        compute_tile_offsets(LANES, tile_size),
    )
    channel_stride = pooled_height * pooled_width * LANES
    # `filters` is [tiles, out_channels, corners, tile_size]. These are the offsets of a filter's taps for each corner.
    filter_stride = CORNER_COUNT * tile_size
    tile_indices, tile_offsets = np.divmod(np.arange(union_offsets.size).reshape(union_offsets.shape), tile_size)
    filter_offsets = tile_indices * out_channels * filter_stride + tile_offsets
    tap_offsets = np.stack(
        [
            filter_offsets[:, row : row + kernel_height, column : column + kernel_width].flatten() + corner * tile_size
            for corner, (row, column) in enumerate(np.ndindex(2, 2))
        ]
    ).astype(np.uintp)

    @specialize_kernel(shape)
    def compute_input_gradient(
        weight: FloatArray, argmax_corners: Int8Array, grad_z: FloatArray, grad_x: FloatArray
    ) -> None:
        filters = allocate_aligned_zeros(tile_count * out_channels * filter_stride)
        sample_gradients = allocate_aligned_zeros(LANES * tile_size)
        for run in range(len(grad_x)):
            for out_channel in range(out_channels):
                taps, shifted_filters = weight[run, out_channel].reshape(-1), filters[out_channel * filter_stride :]
                for corner in range(CORNER_COUNT):
                    for tap in range(len(taps)):
                        shifted_filters[tap_offsets[corner, tap]] = taps[tap]
            for block in range(grad_x.shape[1]):
                gradients, corners = grad_z[run, block], argmax_corners[run, block].reshape(-1)
                block_grad_x = grad_x[run, block]
                block_grad_x.fill(0)
                for tile_index, row, column in np.ndindex(tile_count, pooled_height, pooled_width):
                    for lane in range(LANES):
                        total = zeros_like(vector_offsets)
                        for out_channel in range(grad_z.shape[2]):  # LLVM would unroll a constant count
                            offset = out_channel * channel_stride + (row * pooled_width + column) * LANES + lane
                            filter_start = (tile_index * out_channels + out_channel) * filter_stride
                            filter_start += corners[np.uintp(offset)] * tile_size
                            gradient = broadcast_scalars(gradients, offset, (0,))
                            total = fma(gradient, load_tile(filters, filter_start, vector_offsets), total)
                        store_tile(sample_gradients, lane * tile_size, vector_offsets, total)
                    window_start = 2 * (row * width + column) * LANES
                    for start in range(0, tile_size, LANES):
                        offsets = to_fixed_tuple(target_offsets[tile_index * tile_size + start :], LANES)
                        tile = transpose(load_tile(sample_gradients, start, sample_offsets))
                        accumulate_tile(block_grad_x, window_start, offsets, tile)

    return compute_input_gradient
