import copy
import pickle
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from hcore_init import convexify
from hcore_init.convexity.scale import Scaled
from hcore_init.errors import UserError
from hcore_init.models.networks import mlp

INPUTS = torch.linspace(-3, 3, 12).reshape(3, 4)


def apply_tanh(x):
    return x.tanh()


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class MixedActivations(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act, self.inner = nn.Linear(4, 4), nn.Tanh(), FunctionModule(torch.sigmoid)

    def decode(self, x):
        return F.tanh(x)

    def forward(self, x):
        return self.decode(self.inner(self.act(self.fc(x))))


def compute_expected_output(model, delta):
    return torch.tanh(delta * torch.sigmoid(delta * torch.tanh(delta * model.fc(INPUTS))))


def test_builtin_containers_and_layers_keep_their_class():
    model = mlp((4,), 2, (5, 3), "sigmoid")
    keys = list(model.state_dict())
    assert convexify(model, 0.5) is model
    assert type(model) is nn.Sequential and type(model.fc1) is nn.Linear
    assert (type(model.fc1_act), model.fc1_act.function, model.fc1_act.delta) == (Scaled, "sigmoid", 0.5)
    assert list(model.state_dict()) == keys
    expected = model.fc3(torch.sigmoid(0.5 * model.fc2(torch.sigmoid(0.5 * model.fc1(INPUTS)))))
    assert torch.equal(model(INPUTS), expected)


@pytest.mark.parametrize(
    "function",
    [
        torch.tanh,
        torch.sigmoid,
        torch.special.expit,
        F.tanh,
        F.sigmoid,
        torch.Tensor.tanh,
        apply_tanh,
        lambda x: apply_tanh(x),
        lambda x: torch.sigmoid(input=x),
        lambda x: (y := x.clone(), y.tanh_())[0],
        lambda x: torch.ops.aten.tanh.default(x),
    ],
)
def test_every_call_variant_is_scaled(function):
    x = INPUTS.clone().requires_grad_()
    actual, expected = convexify(FunctionModule(function), 0.3)(x), function(0.3 * x)
    assert torch.equal(actual, expected)
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (actual, expected)))


def test_nested_functions_are_scaled_once_from_any_entry_point():
    model = convexify(MixedActivations(), 0.5)
    assert torch.equal(model(INPUTS), compute_expected_output(model, 0.5))
    assert torch.equal(model.forward(INPUTS), compute_expected_output(model, 0.5))
    assert torch.equal(model.decode(INPUTS), torch.tanh(0.5 * INPUTS))
    assert torch.equal(model.inner(INPUTS), torch.sigmoid(0.5 * INPUTS))
    assert torch.equal(MixedActivations().decode(INPUTS), torch.tanh(INPUTS))
    assert isinstance(model, MixedActivations) and "delta=0.5" in repr(model)


def test_functional_activation_of_builtin_layer_is_scaled():
    layer = nn.TransformerEncoderLayer(4, 2, 8, 0.0, activation=torch.tanh, batch_first=True).eval()
    model_copy = copy.deepcopy(layer)
    model_copy.activation = lambda x: torch.tanh(0.5 * x)
    torch.testing.assert_close(convexify(layer, 0.5)(INPUTS[None]), model_copy(INPUTS[None]))


def test_second_call_replaces_delta():
    model = MixedActivations()
    original_output = model(INPUTS)
    assert torch.equal(convexify(convexify(model, 0.5), 0.2)(INPUTS), compute_expected_output(model, 0.2))
    assert torch.equal(convexify(model, 1)(INPUTS), original_output)


@pytest.mark.parametrize("copy_model", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_convexified_and_independent(copy_model):
    model = convexify(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.LSTM(4, 3)), 0.5)
    expected, model_copy = model(INPUTS)[0], copy_model(model)
    convexify(model, 0.1)[2].weight_hh_l0.data.zero_()
    assert torch.equal(model_copy(INPUTS)[0], expected)
    torch.testing.assert_close(model_copy.to(torch.float64)(INPUTS.double())[0].float(), expected)


def test_exception_in_forward_restores_unscaled_functions():
    expected, model = torch.tanh(INPUTS), convexify(MixedActivations(), 0.5)
    with pytest.raises(RuntimeError):
        model(INPUTS.T)
    assert torch.equal(torch.tanh(INPUTS), expected)
    assert torch.equal(model(INPUTS), compute_expected_output(model, 0.5))


def test_checkpointed_module_is_recomputed_with_scaling():
    model = convexify(MixedActivations(), 0.5)
    outputs = checkpoint(model, INPUTS, use_reentrant=False), compute_expected_output(model, 0.5)
    assert torch.equal(*(torch.autograd.grad(y.sum(), model.fc.weight)[0] for y in outputs))


def test_sgd_on_scaled_mlp_equals_sgd_from_scaled_initialization():
    torch.manual_seed(0)
    delta, unscaled_model = 0.3, mlp((4,), 3, (6, 5), "sigmoid").double()
    scaled_model = convexify(copy.deepcopy(unscaled_model), delta)
    hidden = [*unscaled_model.fc1.parameters(), *unscaled_model.fc2.parameters()]
    for parameter in hidden:
        parameter.data *= delta
    groups = [{"params": hidden, "lr": delta**2}, {"params": unscaled_model.fc3.parameters()}]
    initial_output = scaled_model(INPUTS.double())
    for model, parameters in ((scaled_model, scaled_model.parameters()), (unscaled_model, groups)):
        optimizer = torch.optim.SGD(parameters, lr=1.0, momentum=0.5)
        for _ in range(30):
            optimizer.zero_grad()
            F.cross_entropy(model(INPUTS.double()), torch.arange(3)).backward()
            optimizer.step()
    assert not torch.allclose(scaled_model(INPUTS.double()), initial_output, atol=0.01)
    torch.testing.assert_close(scaled_model(INPUTS.double()), unscaled_model(INPUTS.double()))
    torch.testing.assert_close(delta * scaled_model.fc1.weight, unscaled_model.fc1.weight)


@pytest.mark.parametrize("model", [mlp((4,), 2), FunctionModule(torch.relu), nn.Linear(2, 2)])
def test_model_without_scalable_function_raises(model):
    with pytest.raises(UserError, match=f"{type(model).__name__} has nothing for delta to scale"):
        convexify(model, 0.5)


def test_referenced_but_uncalled_function_warns_once():
    model = convexify(nn.Sequential(FunctionModule(lambda x: x.tanh() if x.ndim == 5 else x)), 0.5)
    with pytest.warns(UserWarning, match="no effect: Sequential"):
        model(INPUTS)
    with warnings.catch_warnings(action="error"):
        model(INPUTS)


def test_fused_activation_warns():
    with pytest.warns(UserWarning, match=r"leaves 1 \(SiLU\) unscaled"):
        convexify(nn.Sequential(nn.Tanh(), nn.SiLU()), 0.5)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointed_plain_function_raises_only_with_gradients(use_reentrant):
    model = convexify(FunctionModule(lambda x: checkpoint(torch.tanh, x, use_reentrant=use_reentrant)), 0.5)
    inputs = INPUTS.clone().requires_grad_()
    with pytest.raises(UserError, match="would recompute tanh without delta"):
        model(inputs)
    with torch.no_grad():
        assert torch.equal(model(inputs), torch.tanh(0.5 * INPUTS))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointed_method_and_submodule_have_scaled_gradients(use_reentrant):
    class CheckpointedModel(MixedActivations):
        def forward(self, x):
            hidden = checkpoint(lambda x: self.inner(self.act(x)), self.fc(x), use_reentrant=use_reentrant)
            return checkpoint(self.decode, hidden, use_reentrant=use_reentrant)

    model = convexify(CheckpointedModel(), 0.5)
    model(INPUTS).sum().backward()
    (expected,) = torch.autograd.grad(compute_expected_output(model, 0.5).sum(), model.fc.weight)
    assert torch.equal(model.fc.weight.grad, expected)


@pytest.mark.parametrize("function", [F.tanh, F.sigmoid, torch.special.expit, apply_tanh, nn.Tanh()])
def test_compiled_model_is_scaled(function):
    torch.compiler.reset()
    expected = function(0.5 * INPUTS)
    model = convexify(FunctionModule(copy.deepcopy(function)), 0.5)
    assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(INPUTS), expected)


def test_pickle_refers_to_stable_names():
    data = pickle.dumps(convexify(nn.Sequential(nn.Tanh(), nn.GRU(2, 2)), 0.5))
    for name in b"hcore_init.convexity.scale", b"Scaled", b"_blank", b"function", b"convexity_delta":
        assert name in data


class CustomTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.tanh()


def create_patched_module():
    module = FunctionModule(None)
    module.forward = apply_tanh
    return module


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("build_module", "message"),
    [
        (lambda: torch.fx.symbolic_trace(nn.Tanh()), "traced"),
        (lambda: FunctionModule(lambda x: CustomTanh.apply(x)), "CustomTanh has a custom backward pass"),
        (create_patched_module, "replaced on the instance"),
    ],
)
def test_unsupported_module_raises_before_any_change(build_module, message):
    model = nn.Sequential(nn.Tanh(), build_module())
    with pytest.raises(UserError, match=f"Cannot convexify 1 .*{message}"):
        convexify(model, 0.5)
    assert type(model[0]) is nn.Tanh


@pytest.mark.parametrize("delta", [0, -1, float("nan"), float("inf"), "0.5", None, True])
def test_invalid_delta_raises(delta):
    with pytest.raises(UserError, match="delta="):
        convexify(nn.Tanh(), delta)


def test_symbolic_tracing_raises():
    with pytest.raises(UserError, match=r"torch\.fx would lose"):
        torch.fx.symbolic_trace(convexify(FunctionModule(apply_tanh), 0.5))
