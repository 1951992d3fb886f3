import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from hcore_init import gradinit_
from hcore_init.errors import UserError
from hcore_init.init.kaiming import kaiming_normal_
from tests.init.helpers import StateSnapshot, assert_close, initialize_copy, list_parameter_names


def create_batches(batch_count, dtype=torch.float32):
    return [(torch.randn(8, 6, dtype=dtype), torch.randint(3, (8,))) for _ in range(batch_count)]


def build_mlp():
    return nn.Sequential(nn.Linear(6, 5), nn.LayerNorm(5), nn.Tanh(), nn.Linear(5, 3))


def compute_gradients(model, batch):
    return torch.autograd.grad(cross_entropy(model(batch[0]), batch[1]), list(model.parameters()))


def compute_gradient_norm(model, batch, order=2):
    return torch.cat([gradient.flatten() for gradient in compute_gradients(model, batch)]).norm(order).item()


def transform_parameters(model, scales, updates=None):
    """A copy of `model` with scale × parameter - update."""
    model = copy.deepcopy(model)
    for index, parameter in enumerate(model.parameters()):
        parameter.data = scales[index] * parameter.data - (updates[index] if updates else 0)
    return model


def differentiate_numerically(function, point):
    return np.array([(function(point + step) - function(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))])


def compute_reference_gradient(model, scales, batch, next_batch, algorithm, step_size, bound):
    """The name of the objective in this iteration, and its gradient in the scales by central differences."""
    order = 1 if algorithm == "adam" else 2

    def compute_norm(point):
        return compute_gradient_norm(transform_parameters(model, point), batch, order)

    norm = compute_norm(scales)
    if norm > bound:
        return "norm", differentiate_numerically(compute_norm, scales)
    gradients = compute_gradients(transform_parameters(model, scales), batch)
    updates = [step_size * (g.sign() if algorithm == "adam" else bound * g / norm) for g in gradients]
    inputs, targets = (torch.cat([first[:4], second[4:]]) for first, second in zip(batch, next_batch, strict=True))

    def compute_updated_loss(point):
        return cross_entropy(transform_parameters(model, point, updates)(inputs), targets).item() / step_size

    return "loss", differentiate_numerically(compute_updated_loss, scales)


def learn_reference_scales(model, batches, scale_lr, **first_step):
    """The scales after one pass, with Adam written out, and the objectives that were used."""
    scales, moments = np.ones(len(list(model.parameters()))), {}
    for batch, next_batch in zip(batches, batches[1:] + batches[:1], strict=True):
        objective, gradient = compute_reference_gradient(model, scales, batch, next_batch, **first_step)
        gradient = gradient.clip(-1, 1)
        step, first, second = moments.get(objective, (0, 0, 0))
        step, first, second = step + 1, 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        moments[objective] = step, first, second
        direction = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        scales = np.maximum(scales - scale_lr * direction, 0.01)
    return scales, set(moments)


@pytest.mark.parametrize(("algorithm", "step_size", "order"), [("sgd", 0.1, 2), ("adam", 0.01, 1)])
def test_scales_match_a_reference_with_numerical_derivatives(algorithm, step_size, order):
    model, batches = build_mlp().double(), create_batches(6, torch.float64)
    nn.init.normal_(model[1].bias, std=0.1)
    bound = 0.9 * compute_gradient_norm(model, batches[0], order)
    first_step = {"algorithm": algorithm, "step_size": step_size}
    scales, objectives = learn_reference_scales(model, batches, scale_lr=0.1, bound=bound, **first_step)
    assert objectives == {"norm", "loss"}
    expected = transform_parameters(model, scales)
    gradinit_(model, batches=batches, scale_lr=0.1, max_gradient_norm=bound, **first_step)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=1e-4, atol=0)


def test_exploding_gradient_is_reduced_to_the_bound():
    hidden_layers = [module for _ in range(6) for module in (nn.Linear(6, 6), nn.LeakyReLU())]
    model, batches = nn.Sequential(*hidden_layers, nn.Linear(6, 3)), create_batches(4)
    kaiming_normal_(model, noise=2)
    assert min(compute_gradient_norm(model, batch) for batch in batches) > 10
    gradinit_(model, batches=batches, iterations=100, scale_lr=0.03)
    assert np.median([compute_gradient_norm(model, batch) for batch in batches]) < 1.2


def test_scales_are_at_least_min_scale():
    model = nn.Linear(6, 3, bias=False)
    old_weight = model.weight.detach().clone()
    gradinit_(model, batches=create_batches(1), max_gradient_norm=1e-6, scale_lr=0.3, min_scale=0.5, iterations=5)
    assert_close(model.weight.detach(), 0.5 * old_weight)


def test_defaults_come_from_the_optimizer():
    model, batches = build_mlp(), create_batches(5)
    expected = initialize_copy(
        gradinit_, model, batches=batches, algorithm="adam", step_size=0.002, max_gradient_norm=50
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.002)
    torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.001)
    gradinit_(model, batches=batches, optimizer=optimizer)
    assert_close(model[0].weight.detach(), expected["0.weight"])


@pytest.mark.parametrize(("layers", "expected"), [("0", ["0", "1"]), ("3", ["3"])])
def test_normalization_layer_is_scaled_with_the_layer_before_it(layers, expected):
    model = build_mlp()
    nn.init.normal_(model[1].bias)
    snapshot = StateSnapshot(model)
    assert gradinit_(model, batches=create_batches(2), layers=layers).changed == expected
    assert snapshot.find_changed_tensors() == list_parameter_names(*expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "lion"}, "algorithm.*sgd, adam"),
        ({"step_size": 0}, "step_size must be"),
        ({"max_gradient_norm": -1}, "max_gradient_norm must be"),
        ({"scale_lr": 0}, "scale_lr must be"),
        ({"iterations": 0}, "iterations must be"),
        ({"batches": [(torch.full((2, 6), torch.nan), torch.arange(2))]}, "loss or gradient is NaN"),
    ],
)
def test_invalid_input_changes_nothing(options, message):
    model = build_mlp()
    snapshot = StateSnapshot(model)
    with pytest.raises(UserError, match=message):
        gradinit_(model, **{"batches": create_batches(1)} | options)
    assert not snapshot.find_changed_tensors()
