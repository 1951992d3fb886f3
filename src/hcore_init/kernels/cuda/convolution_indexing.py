"""Triton device functions for a convolution's indices and offsets. `convolution_kernels` defines the terms."""

import triton
import triton.language as tl

from hcore_init.kernels.cuda.layout import BLOCK_SIZE


@triton.jit
def get_first_channel(tile_size: tl.constexpr, channel_count: tl.constexpr) -> tl.tensor:
    """The last tile overlaps its predecessor, and stores equal values there. That needs no masks."""
    return tl.minimum(tl.program_id(1) * tile_size, channel_count - tile_size)


@triton.jit
def compute_first_step(split: tl.tensor, split_count: tl.tensor, step_count: tl.tensor) -> tl.tensor:
    """The product exceeds 32 bits for an image of about 700×700 pixels."""
    return (split.to(tl.int64) * step_count // split_count).to(tl.int32)


@triton.jit
def compute_input_offset(block: tl.tensor, channel: tl.tensor, config: tl.constexpr) -> tl.tensor:
    return (block * config.in_channels + channel) * config.height * config.width * BLOCK_SIZE


@triton.jit
def compute_output_offset(block: tl.tensor, channel: tl.tensor, config: tl.constexpr) -> tl.tensor:
    return (block * config.out_channels + channel) * config.position_count * BLOCK_SIZE


@triton.jit
def compute_patch_offset(position: tl.tensor, config: tl.constexpr) -> tl.tensor:
    """The offset in an input channel of the top left pixel that `position` depends on."""
    return 2 * (position // config.pooled_width * config.width + position % config.pooled_width) * BLOCK_SIZE
