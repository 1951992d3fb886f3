import copy
import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from hcore_init import convexify, diagnostics
from hcore_init.diagnostics import compute_diagnostics, compute_effective_rank
from hcore_init.models.networks import cnn
from hcore_init.models.resnet import build_cifar_resnet
from hcore_init.models.siamese import SiameseLSTM


class QuickGELU(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(1.702 * x)


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def compute_expected_metrics(name, layer, activations):
    """The three definitions in NumPy, for activations with their units on axis 1."""
    features = activations.detach().double().movedim(1, -1).flatten(0, -2).numpy()
    means = np.abs(features).mean(0)
    return {
        f"weight_norm/{name}": np.linalg.norm(layer.weight.detach().numpy().ravel()),
        f"dormant_fraction/{name}": np.mean(means / means.mean() <= 0.1),
        f"effective_rank/{name}": np.exp(stats.entropy(np.linalg.svd(features, compute_uv=False))),
    }


@pytest.mark.parametrize("activation", [nn.ReLU(inplace=True), nn.GELU(), QuickGELU()], ids=str)
def test_metrics_match_definitions(activation, monkeypatch):
    monkeypatch.setattr(diagnostics, "CHUNK_ELEMENT_COUNT", 100)
    conv, hidden, head = nn.Conv2d(2, 6, 3), nn.Linear(6 * 4, 40), nn.Linear(40, 3)
    model = nn.Sequential(conv, nn.BatchNorm2d(6), activation, nn.MaxPool2d(2), nn.Flatten(), hidden, activation, head)
    conv.bias.data[:2] = -5
    inputs = torch.randn(32, 2, 6, 6)
    metrics = compute_diagnostics(model, inputs)
    model.eval()
    expected = compute_expected_metrics("0", conv, model[:3](inputs))
    expected |= compute_expected_metrics("5", hidden, model[:7](inputs))
    expected |= compute_expected_metrics("7", head, model(inputs))
    assert metrics == pytest.approx(expected, rel=1e-5)
    assert metrics["dormant_fraction/0"] == pytest.approx(2 / 6)


def test_activation_after_flattening_is_grouped_by_channel():
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Flatten(), nn.ReLU(), nn.Linear(12, 2))
    inputs = torch.randn(8, 2, 5)
    expected = compute_expected_metrics("0", model[0], model[0](inputs).relu())
    metrics = compute_diagnostics(model, inputs)
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-5)


def test_last_convolution_of_residual_block_is_measured_after_addition():
    model, inputs = build_cifar_resnet((3, 8, 8), 2, [4], 2).eval(), torch.randn(8, 3, 8, 8)
    block = model.layer1[0]
    block_output = block(model.relu(model.bn1(model.conv1(inputs))))
    expected = compute_expected_metrics("layer1.0.conv2", block.conv2, block_output)
    metrics = compute_diagnostics(model, inputs)
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("features", "expected"),
    [(torch.eye(7), 7), (torch.ones(9, 4), 1), (torch.zeros(3, 5), 0), (torch.tensor([[1e-30, 0], [0, 1e-30]]), 2)],
)
def test_effective_rank_of_known_matrices(features, expected):
    assert compute_effective_rank(features) == pytest.approx(expected, abs=1e-5)


def test_model_and_random_state_are_not_modified():
    model = nn.Sequential(spectral_norm(nn.Linear(4, 5)), nn.BatchNorm1d(5), nn.Dropout(), nn.ReLU(), nn.Linear(5, 2))
    inputs = torch.randn(16, 4)
    model[4].requires_grad_(False)
    original_state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    metrics = compute_diagnostics(nn.DataParallel(model), inputs)
    assert len(metrics) == 6 and "effective_rank/0" in metrics
    torch.testing.assert_close(model.state_dict(), original_state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state) and model.training


def test_diverged_model_has_same_keys_with_nan_values():
    model, inputs = cnn((1, 8, 8), 2, [3], [5], kernel_size=3), torch.randn(4, 1, 8, 8)
    expected_keys = list(compute_diagnostics(model, inputs))
    model.fc1.weight.data.fill_(math.nan)
    metrics = compute_diagnostics(model, inputs)
    assert list(metrics) == expected_keys
    assert math.isnan(metrics["dormant_fraction/fc1"]) and math.isnan(metrics["effective_rank/fc2"])
    assert math.isfinite(metrics["effective_rank/conv1"])


@pytest.mark.parametrize("delta", [1, 0.5])
def test_recurrent_layer_has_only_weight_norms(delta):
    model = convexify(SiameseLSTM(torch.randn(9, 2), 3), delta)
    metrics = compute_diagnostics(model, torch.randint(1, 9, (2, 2, 5)))
    assert list(metrics) == ["weight_norm/lstm.weight_ih_l0", "weight_norm/lstm.weight_hh_l0"]
