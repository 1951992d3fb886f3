"""Replacements for PyTorch's recurrent operators that apply the scale mechanism, with the same signatures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout, linear

from hcore_init.convexity.fused_lstm import FusedLSTM, can_use_fused_lstm

ElementwiseFunction = Callable[[Tensor], Tensor]
# Called as hook(name, f, x) in place of f(x), and returns the node's output.
ActivationHook = Callable[[str, ElementwiseFunction, Tensor], Tensor]
HiddenState = Sequence[Tensor]  # (h,), or (h, c) for an LSTM


def apply_scaled_function(
    delta: float, hook: ActivationHook | None, name: str, function: ElementwiseFunction, x: Tensor
) -> Tensor:
    """The scale mechanism: f(δx)."""
    if hook:
        return hook(name, lambda x: function(delta * x), x)
    return function(x if delta == 1 else delta * x)


# Each cell function maps the projections of the input and of h, and the previous state, to the next state.
def _update_lstm(activate: ActivationHook, x_gates: Tensor, h_gates: Tensor, state: HiddenState) -> HiddenState:
    i, f, g, o = (x_gates + h_gates).chunk(4, 1)
    i = activate("input_gate", torch.sigmoid, i)
    f = activate("forget_gate", torch.sigmoid, f)
    c = f * state[1] + i * activate("candidate", torch.tanh, g)
    h = activate("output_gate", torch.sigmoid, o) * activate("cell", torch.tanh, c)
    return h, c


def _update_gru(activate: ActivationHook, x_gates: Tensor, h_gates: Tensor, state: HiddenState) -> HiddenState:
    x_r, x_z, x_n = x_gates.chunk(3, 1)
    h_r, h_z, h_n = h_gates.chunk(3, 1)
    r = activate("reset_gate", torch.sigmoid, x_r + h_r)
    z = activate("update_gate", torch.sigmoid, x_z + h_z)
    return ((1 - z) * activate("candidate", torch.tanh, x_n + r * h_n) + z * state[0],)


def _update_tanh_rnn(activate: ActivationHook, x_gates: Tensor, h_gates: Tensor, state: HiddenState) -> HiddenState:
    return (activate("tanh", torch.tanh, x_gates + h_gates),)


def _update_relu_rnn(activate: ActivationHook, x_gates: Tensor, h_gates: Tensor, state: HiddenState) -> HiddenState:
    return (activate("relu", torch.relu, x_gates + h_gates),)


# By the name of PyTorch's operator.
CELL_FUNCTIONS = {"lstm": _update_lstm, "gru": _update_gru, "rnn_tanh": _update_tanh_rnn, "rnn_relu": _update_relu_rnn}


def run_scaled_cell(
    cell_type: str, delta: float, hook: ActivationHook | None,
    x: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None,
) -> Any:  # fmt: skip
    """Replaces `torch.lstm_cell`, `gru_cell`, `rnn_tanh_cell` and `rnn_relu_cell`."""
    if cell_type == "rnn_relu":  # it has no sigmoid or tanh, so the recurrent input h becomes δh
        w_hh = delta * w_hh
        delta = 1
    state = hx if cell_type == "lstm" else (hx,)
    activate = partial(apply_scaled_function, delta, hook)
    state = CELL_FUNCTIONS[cell_type](activate, linear(x, w_ih, b_ih), linear(state[0], w_hh, b_hh), state)
    return state if cell_type == "lstm" else state[0]


def run_scaled_layers(cell_type: str, delta: float, hook: ActivationHook | None, *args: Any) -> tuple[Tensor, ...]:
    """Replaces `torch.lstm`, `gru`, `rnn_tanh` and `rnn_relu`, for a packed or a padded batch."""
    is_packed = not isinstance(args[3], bool)
    if is_packed:
        x, batch_sizes, hx, weights, has_biases, layer_count, dropout_rate, training, bidirectional = args
        step_sizes = batch_sizes.tolist()
    else:
        x, hx, weights, has_biases, layer_count, dropout_rate, training, bidirectional, batch_first = args
    direction_count = 2 if bidirectional else 1
    # Each direction of each layer has w_ih and w_hh, then optionally b_ih and b_hh, then optionally a projection.
    weight_count = len(weights) // (layer_count * direction_count)
    if cell_type == "rnn_relu":
        weights = [delta * weight if index % weight_count == 1 else weight for index, weight in enumerate(weights)]
        delta = 1
    if cell_type != "lstm" and not hook:
        # Every function input is linear in the weights, so the built-in kernel can run on scaled weights.
        weights_index = 3 if is_packed else 2
        scaled_args = *args[:weights_index], [delta * weight for weight in weights], *args[weights_index + 1 :]
        return tuple(getattr(torch, cell_type)(*scaled_args))

    if not is_packed:
        x = x.transpose(0, 1) if batch_first else x
        step_count, batch_size = x.shape[:2]
        step_sizes = [batch_size] * step_count
        x = x.flatten(0, 1)
    reversed_order = _compute_reversed_order(step_sizes).to(x.device) if bidirectional else None
    final_states = []
    for layer_index in range(layer_count):
        if layer_index > 0 and dropout_rate:
            x = dropout(x, dropout_rate, training)
        outputs = []
        for direction_index in range(direction_count):
            is_reversed = direction_index == 1
            index = layer_index * direction_count + direction_index
            state = [tensor[index] for tensor in (hx if cell_type == "lstm" else (hx,))]
            w_ih, w_hh, *other_weights = weights[index * weight_count : (index + 1) * weight_count]
            if not has_biases:
                zero_bias = x.new_zeros(len(w_ih))
                other_weights = [zero_bias, zero_bias, *other_weights]
            name = f"l{layer_index}_reverse" if is_reversed else f"l{layer_index}"
            direction = _LayerDirection(cell_type, delta, hook, name, step_sizes)
            inputs = x[reversed_order] if is_reversed else x
            output, *final_state = direction.run_steps(inputs, state, w_ih, w_hh, *other_weights)
            outputs.append(output[reversed_order] if is_reversed else output)
            final_states.append(final_state)
        x = torch.cat(outputs, 1) if bidirectional else outputs[0]
    if not is_packed:
        x = x.unflatten(0, (step_count, batch_size))
        x = x.transpose(0, 1) if batch_first else x
    return x, *map(torch.stack, zip(*final_states, strict=True))


@dataclass(frozen=True)
class _LayerDirection:
    """One direction of one layer. Its input is packed: time step t is the next `step_sizes[t]` rows."""

    cell_type: str
    delta: float
    hook: ActivationHook | None
    name: str
    step_sizes: list[int]

    def run_steps(
        self, x: Tensor, state: HiddenState,
        w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor, projection: Tensor | None = None,
    ) -> Sequence[Tensor]:  # fmt: skip
        """The packed outputs, followed by the tensors of each sequence's final state."""
        if not self.hook and projection is None and can_use_fused_lstm([x, *state, w_ih, w_hh]):
            tensors = x, *state, w_ih, w_hh, b_ih + b_hh
            return tuple(FusedLSTM.apply(self._run_unfused_lstm, self.step_sizes, self.delta, *tensors))
        return self._run_unfused(x, state, w_ih, w_hh, b_ih, b_hh, projection)

    def _run_unfused_lstm(
        self, x: Tensor, h: Tensor, c: Tensor, w_ih: Tensor, w_hh: Tensor, bias: Tensor
    ) -> list[Tensor]:
        return self._run_unfused(x, (h, c), w_ih, w_hh, bias, None, None)

    def _run_unfused(
        self, x: Tensor, state: HiddenState,
        w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor | None, projection: Tensor | None,
    ) -> list[Tensor]:  # fmt: skip
        outputs, finished_states = [], []
        for step_index, x_gates in enumerate(linear(x, w_ih, b_ih).split(self.step_sizes)):
            finished_count = len(state[0]) - len(x_gates)
            if finished_count:
                split_tensors = [tensor.split([len(x_gates), finished_count]) for tensor in state]
                state, finished_state = zip(*split_tensors, strict=True)
                finished_states.append(finished_state)
            activate = partial(self._apply_activation, step_index)
            state = CELL_FUNCTIONS[self.cell_type](activate, x_gates, linear(state[0], w_hh, b_hh), state)
            if projection is not None:
                state = linear(state[0], projection), state[1]
            outputs.append(state[0])
        packed_output = torch.cat(outputs)
        final_state = [torch.cat(list(tensors)) for tensors in zip(state, *reversed(finished_states), strict=True)]
        return [packed_output, *final_state]

    def _apply_activation(self, step_index: int, gate_name: str, function: ElementwiseFunction, x: Tensor) -> Tensor:
        return apply_scaled_function(self.delta, self.hook, f"{self.name}.{gate_name}@{step_index}", function, x)


def _compute_reversed_order(step_sizes: list[int]) -> Tensor:
    """The permutation of a packed batch's rows that reverses each sequence. It is its own inverse."""
    sizes = torch.tensor(step_sizes, device="cpu")
    is_present = torch.arange(step_sizes[0], device="cpu") < sizes[:, None]  # [time step, sequence]
    step_indices, sequence_indices = is_present.nonzero(as_tuple=True)
    step_starts = sizes.cumsum(0) - sizes
    sequence_lengths = is_present.sum(0)
    return step_starts[sequence_lengths[sequence_indices] - 1 - step_indices] + sequence_indices
