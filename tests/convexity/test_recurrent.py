import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from hcore_init import convexify
from hcore_init.convexity.scope import scale_activations

DELTA = 0.6
LAYER_TYPES = {
    "lstm": (nn.LSTM, {}),
    "projected": (nn.LSTM, {"proj_size": 2}),
    "gru": (nn.GRU, {}),
    "tanh": (nn.RNN, {}),
    "relu": (nn.RNN, {"nonlinearity": "relu"}),
}


def run_reference_step(cell_type, module, suffix, x, h, c):
    """The equations in PyTorch's documentation, with the factor δ inserted."""
    weight = {name.removesuffix(suffix): value for name, value in module.named_parameters()}
    x_gates = weight["weight_ih"] @ x + weight.get("bias_ih", 0)
    h_gates = weight["weight_hh"] @ (DELTA * h if cell_type == "relu" else h) + weight.get("bias_hh", 0)
    if cell_type in ("relu", "tanh"):
        return torch.relu(x_gates + h_gates) if cell_type == "relu" else torch.tanh(DELTA * (x_gates + h_gates)), c
    if cell_type == "gru":
        r, z, _ = torch.sigmoid(DELTA * (x_gates + h_gates)).chunk(3)
        return (1 - z) * torch.tanh(DELTA * (x_gates.chunk(3)[2] + r * h_gates.chunk(3)[2])) + z * h, c
    i, f, g, o = (DELTA * (x_gates + h_gates)).chunk(4)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    h = o.sigmoid() * torch.tanh(DELTA * c)
    return weight["weight_hr"] @ h if cell_type == "projected" else h, c


def run_reference_sequence(cell_type, module, sequence, h0, c0):
    final_states = []
    for layer in range(module.num_layers):
        outputs = []
        for suffix in ("", "_reverse") if module.bidirectional else ("",):
            h, c, states = h0[len(final_states)], c0[len(final_states)], []
            for x in sequence.flip(0) if suffix else sequence:
                h, c = run_reference_step(cell_type, module, f"_l{layer}{suffix}", x, h, c)
                states.append(h)
            outputs.append(torch.stack(states[::-1] if suffix else states))
            final_states.append(torch.cat([h, c]) if isinstance(module, nn.LSTM) else h)
        sequence = torch.cat(outputs, 1)
    return sequence, torch.stack(final_states)


def build_layer(cell_type, **options):
    torch.manual_seed(0)
    cls, type_options = LAYER_TYPES[cell_type]
    return cls(3, 5, **type_options, **options)


def compute_gradients(outputs, variables, **options):
    return torch.autograd.grad(sum(part.sin().sum() for part in outputs), variables, **options)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("layout", ["packed", "time_first", "batch_first"])
@pytest.mark.parametrize("options", [{"bias": False}, {"num_layers": 2, "bidirectional": True}])
@pytest.mark.parametrize("cell_type", LAYER_TYPES)
def test_outputs_states_and_gradients_match_equations(cell_type, options, layout):
    module = convexify(build_layer(cell_type, batch_first=layout == "batch_first", **options), DELTA)
    lengths = (2, 4, 1, 4) if layout == "packed" else (3, 3)
    sequences = [(3 * torch.randn(length, 3)).requires_grad_() for length in lengths]
    state_count = module.num_layers * (2 if module.bidirectional else 1)
    h0, c0 = (torch.randn(state_count, len(lengths), size, requires_grad=True) for size in (module.proj_size or 5, 5))
    state = (h0, c0) if isinstance(module, nn.LSTM) else h0
    if layout == "packed":
        output, final_state = module(pack_sequence(sequences, enforce_sorted=False), state)
        outputs = unpack_sequence(output)
    else:
        axis = 1 if layout == "time_first" else 0
        output, final_state = module(torch.stack(sequences, axis), state)
        outputs = output.unbind(axis)
    final_state = torch.cat(final_state, 2) if isinstance(module, nn.LSTM) else final_state
    actual = [part for index, output in enumerate(outputs) for part in (output, final_state[:, index])]
    expected = [
        part
        for sample_index, x in enumerate(sequences)
        for part in run_reference_sequence(cell_type, module, x, h0[:, sample_index], c0[:, sample_index])
    ]
    torch.testing.assert_close(actual, expected)
    variables = [*module.parameters(), *sequences, h0, c0]
    torch.testing.assert_close(*(compute_gradients(y, variables, materialize_grads=True) for y in (actual, expected)))


@pytest.mark.parametrize("cell_type", ["lstm", "gru", "tanh", "relu"])
def test_cells_match_equations(cell_type):
    cls, options = LAYER_TYPES[cell_type]
    cell = convexify(getattr(nn, f"{cls.__name__}Cell")(3, 5, **options), DELTA)
    x, h, c = torch.randn(3), torch.randn(5), torch.randn(5)
    expected = run_reference_step(cell_type, cell, "", x, h, c)
    torch.testing.assert_close(cell(x, (h, c)) if cell_type == "lstm" else (cell(x, h), c), expected)


@pytest.mark.parametrize("cell_type", ["lstm", "gru", "tanh", "relu"])
def test_delta_one_gives_original_outputs(cell_type):
    module, x = build_layer(cell_type, num_layers=2), torch.randn(4, 2, 3)
    convexified_module = convexify(copy.deepcopy(module), 1)
    assert list(convexified_module.state_dict()) == list(module.state_dict())
    assert torch.equal(convexified_module(x)[0], module(x)[0])


def test_kernel_matches_builtin_lstm_with_saturation_and_nan():
    torch.manual_seed(0)
    lstm, x = nn.LSTM(7, 37), torch.randn(9, 6, 7) * torch.logspace(-3, 3, 6)[:, None]
    x[4, 2, 0] = torch.nan
    with scale_activations(1.0):
        actual = lstm(x)
    torch.testing.assert_close(actual, lstm(x), equal_nan=True)


def test_dropout_applies_between_layers_in_training_only():
    lstm, x = convexify(build_layer("lstm", num_layers=2, dropout=0.5), DELTA), torch.randn(4, 2, 3)
    (first, (h_first, _)), (second, (h_second, _)) = lstm(x), lstm(x)
    assert torch.equal(h_first[0], h_second[0]) and not torch.equal(first, second) and first.all()
    assert torch.equal(lstm.eval()(x)[0], lstm(x)[0])


def test_kernel_supports_second_derivatives_and_transforms():
    lstm, x = convexify(build_layer("lstm"), DELTA), torch.randn(3, 3)
    zeros = torch.zeros(2, 5)

    def compute_loss(x):  # the second call starts from the first one's state
        return lstm(x[1:], lstm(x[:1])[1])[0].square().sum()

    def compute_reference_loss(x):
        return run_reference_sequence("lstm", lstm, x, zeros, zeros)[0][1:].square().sum()

    functional = torch.autograd.functional
    torch.testing.assert_close(functional.hessian(compute_loss, x), functional.hessian(compute_reference_loss, x))
    torch.testing.assert_close(torch.func.grad(compute_loss)(x), functional.jacobian(compute_reference_loss, x))
    torch.testing.assert_close(
        functional.jacobian(compute_loss, x, vectorize=True), functional.jacobian(compute_reference_loss, x)
    )
    mixed_derivatives = []
    for function in (compute_loss, compute_reference_loss):
        (gradient,) = torch.autograd.grad(function(x), lstm.weight_hh_l0, create_graph=True)
        mixed_derivatives.append(compute_gradients([gradient], list(lstm.parameters())))
    torch.testing.assert_close(*mixed_derivatives)
