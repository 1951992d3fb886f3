"""Recognizes the ATen calls that apply the weight of a linear or convolution layer."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from hcore_init.tracing.operations import OperatorCall, split_names

LINEAR_OPERATIONS = split_names("addmm baddbmm bmm mm")


class LayerCall(NamedTuple):
    layer_name: str
    layer_input: Tensor
    unit_axis: int  # the axis of the features or channels, in both the input and the output


class LayerMatcher:
    """Matches calls to layers by the address of the weight, so functional calls are recognized too.

    `matrices` has, by layer name, a convolution's weight or a view of a linear layer's weight as [outputs, inputs].
    A tied weight belongs to its first name.
    """

    def __init__(self, matrices: Mapping[str, Tensor]) -> None:
        self._layers = {matrix.data_ptr(): (name, matrix) for name, matrix in reversed(list(matrices.items()))}
        # By layer name, an operation that reads the layer's weight in any other way.
        self.other_uses: dict[str, str] = {}

    def match_call(self, call: OperatorCall) -> LayerCall | None:
        """The layer that `call` applies, or None. Every call of the forward pass must be passed, in order."""
        if call.operator.is_view:
            return None
        for operand in call.operands:
            address = operand.data_ptr() if operand.layout == torch.strided and not operand.is_nested else 0
            if not address or address not in self._layers:
                continue
            name, matrix = self._layers[address]
            if call.operation == "convolution" and operand is call.arguments["weight"]:
                if operand.shape == matrix.shape:
                    return LayerCall(name, call.arguments["input"], unit_axis=1)
            elif call.operation in LINEAR_OPERATIONS and operand is call.operands[-1]:
                if _has_same_layout(operand.mT, matrix):
                    return LayerCall(name, call.operands[-2], unit_axis=-1)
            elif call.operation == "_to_copy" and operand.numel() == matrix.numel():  # a cast, as under autocast
                cast_matrix = _get_matching_view(call.results[0], operand, matrix)
                self._layers[cast_matrix.data_ptr()] = name, cast_matrix
                continue
            self.other_uses.setdefault(name, call.operation)
        return None


def _has_same_layout(operand: Tensor, matrix: Tensor) -> bool:
    """Whether `operand` is `matrix`, possibly broadcast over leading batch axes."""
    return operand.shape[-2:] == matrix.shape and operand.stride()[-2:] == matrix.stride()


def _get_matching_view(cast_weight: Tensor, weight: Tensor, matrix: Tensor) -> Tensor:
    """The view of `cast_weight` that corresponds to `matrix`, which is `weight` or its transpose."""
    is_transposed = weight.ndim == 2 and not _has_same_layout(weight, matrix)
    return cast_weight.T if is_transposed else cast_weight
