"""Maps the elements of a tensor to the units (output features or channels) of the layer that produced them.

A unit index tensor is an int64 CPU tensor with the shape of the data tensor, and `NO_UNIT` at elements that belong
to no unit. It has stride 0 along the axes on which it is constant, so its memory does not grow with the batch.
"""

import math
import re

import torch
from torch import Tensor
from torch.nn.functional import pad

from hcore_init.tracing.example import list_tensors
from hcore_init.tracing.operations import AVERAGE_POOLS, MAX_POOLS, OperatorCall, split_names

NO_UNIT = -1
IDENTITIES = split_names("_to_copy alias clone detach")
RESHAPES = split_names("_reshape_alias _unsafe_view view")
AXIS_VIEWS = split_names("""
    expand permute select slice split split_with_sizes squeeze t transpose unbind unsafe_split unsqueeze
""")
# Each of these maps an all-zero input to zeros.
AGGREGATIONS = split_names("amax amin max mean min sum")
RESAMPLING_PREFIXES = ("upsample_", "_upsample_", "reflection_pad", "replication_pad")


def create_unit_indices(shape: torch.Size, unit_axis: int) -> Tensor:
    """The unit indices of a layer's output, which has one unit at each position of `unit_axis`."""
    compact_shape = [1] * len(shape)
    compact_shape[unit_axis] = shape[unit_axis]
    return torch.arange(shape[unit_axis], device="cpu").view(compact_shape).expand(shape)


def compact_indices(indices: Tensor) -> Tensor:
    """`indices` with size 1 along each axis on which it is constant."""
    for axis in range(indices.ndim):
        if indices.stride(axis) == 0:
            indices = indices.narrow(axis, 0, 1)
    for axis in range(indices.ndim):
        first_slice = indices.narrow(axis, 0, 1)
        if indices.shape[axis] > 1 and torch.equal(indices, first_slice.expand_as(indices)):
            indices = first_slice
    return indices


def find_unit_axes(indices: Tensor) -> list[int]:
    """The axes along which the unit index varies."""
    return [axis for axis, size in enumerate(compact_indices(indices).shape) if size > 1]


def get_axis_indices(indices: Tensor, axis: int) -> tuple[int, ...] | None:
    """The unit at each position of `axis`, or None if the unit index also varies along another axis."""
    values = compact_indices(indices)
    if values.numel() != values.shape[axis]:
        return None
    return tuple(values.flatten().expand(indices.shape[axis]).tolist())


def transform_indices(call: OperatorCall, indices: Tensor) -> list[Tensor] | None:
    """The unit indices of the results of an operation that copies, pads or aggregates elements within each unit.

    It returns None for any other operation, and for one that would combine different units.
    """
    operation, result = call.operation, call.results[0]
    if operation in IDENTITIES or _changes_only_memory_format(call, indices):
        return [indices]
    if operation in RESHAPES and "size" in call.arguments:
        return [_reshape_indices(indices, result.shape)]
    if operation in AXIS_VIEWS:
        return call.rerun_with_arguments(self=indices.detach())  # an alias, because `squeeze_` modifies its argument
    if operation == "constant_pad_nd" and call.arguments["value"] == 0:
        return [_pad_indices(indices, call.arguments["pad"], result.shape)]

    aggregated_axes = _get_aggregated_axes(call)
    if aggregated_axes is None or set(aggregated_axes) & set(find_unit_axes(indices)):
        return None
    values = compact_indices(indices)
    if result.ndim < values.ndim:
        values = values.squeeze(aggregated_axes)
    return [values.expand(result.shape)]


def concatenate_indices(call: OperatorCall, position: int, indices: Tensor) -> Tensor:
    """The unit indices of the result of `cat`, given those of its input number `position`."""
    result = call.results[0]
    axis = call.arguments["dim"] % result.ndim
    preceding_inputs = [tensor for tensor in list_tensors(call.arguments["tensors"])[:position] if tensor.numel()]
    padding_before = sum(tensor.shape[axis] for tensor in preceding_inputs)
    padding_after = result.shape[axis] - padding_before - indices.shape[axis]
    return _pad_indices(indices, [0, 0] * (result.ndim - axis - 1) + [padding_before, padding_after], result.shape)


def compute_mean_magnitudes(tensor: Tensor, indices: Tensor, unit_count: int) -> Tensor:
    """The mean absolute value of each unit's elements, on the CPU: NaN if it has none, infinite if one is NaN."""
    units = compact_indices(indices)
    constant_axes = [axis for axis, size in enumerate(units.shape) if size == 1]
    magnitudes = tensor.abs().to(torch.promote_types(tensor.dtype, torch.float32))
    if constant_axes:
        magnitudes = magnitudes.mean(constant_axes, keepdim=True)
    magnitudes = magnitudes.cpu().double().nan_to_num(nan=math.inf, posinf=math.inf)
    is_unit = units != NO_UNIT
    means = torch.full((unit_count,), math.nan, dtype=torch.float64, device="cpu")
    return means.scatter_reduce_(0, units[is_unit], magnitudes[is_unit], "mean", include_self=False)


def gather_unit_features(tensor: Tensor, indices: Tensor, unit_count: int) -> Tensor | None:
    """A copy of `tensor` as [samples × positions, units], or None unless all units have equally many elements."""
    units = compact_indices(indices).flatten()
    element_counts = torch.bincount(units[units != NO_UNIT], minlength=unit_count)
    if element_counts.min() == 0 or element_counts.min() != element_counts.max():
        return None
    absent_count = len(units) - int(element_counts.sum())
    columns = units.argsort(stable=True)[absent_count:].view(unit_count, -1).T.flatten()
    unit_axes = find_unit_axes(indices)
    rows = tensor.movedim(unit_axes, list(range(-len(unit_axes), 0))).reshape(-1, len(units))
    return rows.index_select(1, columns.to(tensor.device)).view(-1, unit_count)


def _changes_only_memory_format(call: OperatorCall, indices: Tensor) -> bool:
    """Global average pooling calls `as_strided_` to mark its [batch, channels, 1, 1] result as channels-last."""
    result = call.results[0]
    return call.operation == "as_strided" and result.shape == indices.shape and result.is_contiguous()


def _get_aggregated_axes(call: OperatorCall) -> list[int] | None:
    if call.operation in AGGREGATIONS:
        return call.reduced_axes
    if call.operation in AVERAGE_POOLS | MAX_POOLS or call.operation.startswith(RESAMPLING_PREFIXES):
        spatial_axis_count = int(re.findall(r"(\d)d", call.operation)[0])
        return list(range(call.results[0].ndim))[-spatial_axis_count:]
    return None


def _reshape_indices(indices: Tensor, shape: torch.Size) -> Tensor:
    """`indices.reshape(shape)`, without materializing the leading and trailing axes on which it is constant."""
    unit_axes = find_unit_axes(indices)
    if not unit_axes:
        return compact_indices(indices).reshape(()).expand(shape)
    start, stop = unit_axes[0], unit_axes[-1] + 1
    outer_size, inner_size = math.prod(indices.shape[:start]), math.prod(indices.shape[stop:])
    # The axes of `shape` before `new_start` subdivide the outer block, and those from `new_stop` the inner block.
    new_start = max(axis for axis in range(len(shape) + 1) if outer_size % math.prod(shape[:axis]) == 0)
    new_stop = min(axis for axis in range(new_start, len(shape) + 1) if inner_size % math.prod(shape[axis:]) == 0)

    varying_block = indices[(0,) * start + (...,) + (0,) * (indices.ndim - stop)].reshape(1, -1, 1)
    repeated_block = varying_block.expand(
        outer_size // math.prod(shape[:new_start]), -1, inner_size // math.prod(shape[new_stop:])
    )
    compact_shape = [size if new_start <= axis < new_stop else 1 for axis, size in enumerate(shape)]
    return repeated_block.reshape(compact_shape).expand(shape)


def _pad_indices(indices: Tensor, padding: list[int], shape: torch.Size) -> Tensor:
    """Pad with `NO_UNIT` along the unit axes. Along the other axes, the padding belongs to the same unit."""
    unit_axes = find_unit_axes(indices)
    # As in `torch.nn.functional.pad`, `padding` has two values for each axis, starting from the last axis.
    unit_padding = [size if indices.ndim - 1 - entry // 2 in unit_axes else 0 for entry, size in enumerate(padding)]
    return pad(compact_indices(indices), unit_padding, value=NO_UNIT).expand(shape)
