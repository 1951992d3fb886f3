"""Hcore-Init's formulas, against a direct implementation of docs/method.md."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from hcore_init import core_numbers, hcore_normal_
from hcore_init.init.controls import control_normal_
from hcore_init.init.kaiming import kaiming_normal_
from hcore_init.models.networks import cnn
from tests.init.helpers import (
    FAN_INS,
    StateSnapshot,
    assert_close,
    compute_reference_conv_magnitudes,
    compute_reference_linear_mean,
    initialize_copy,
    list_parameter_names,
)

compute_means = partial(initialize_copy, hcore_normal_, noise=0)


class BranchedModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared_conv = nn.Conv1d(4, 4, 3)
        self.unused_conv = nn.Conv1d(4, 4, 3)
        self.unused_linear = nn.Linear(4, 4)

    def forward(self, first, second):
        return self.shared_conv(input=first).sum() + self.shared_conv(second).sum()


@pytest.mark.parametrize("cores", ["real", "ceiling"])
def test_linear_mean(cores):
    layer = nn.Linear(40, 12)
    layer.weight.data[0, :3] = 0
    compute_scores = core_numbers if cores == "real" else lambda matrix: np.ceil(core_numbers(matrix))
    means = compute_means(layer, cores=cores)
    assert_close(means["weight"], compute_reference_linear_mean(layer.weight.detach().numpy(), compute_scores))
    assert not means["bias"].any()


def test_layer_with_one_output_has_mean_zero():
    assert not compute_means(nn.Linear(9, 1))["weight"].any()


@pytest.mark.parametrize("conv_rule", ["split", "literal"])
@pytest.mark.parametrize("options", [{}, {"stride": 2, "groups": 2}, {"padding": 2, "padding_mode": "reflect"}])
def test_convolution_mean(conv_rule, options):
    conv, sample = nn.Conv2d(4, 6, 3, **options), torch.randn(1, 4, 7, 6)
    positive, negative = compute_reference_conv_magnitudes(conv, sample, is_literal=conv_rule == "literal")
    means = compute_means(conv, sample, conv_rule=conv_rule)
    assert_close(means["weight"], np.where(positive > negative, positive, -negative))


def test_transposed_convolution_matches_the_equivalent_convolution():
    transposed, conv = nn.ConvTranspose2d(4, 6, 3, padding=1), nn.Conv2d(4, 6, 3, padding=1)
    conv.weight.data = transposed.weight.data.transpose(0, 1).flip(2, 3)
    sample = torch.randn(1, 4, 5, 5)
    assert_close(compute_means(transposed, sample)["weight"].swapaxes(0, 1), compute_means(conv, sample)["weight"])


@pytest.mark.parametrize("groups", [1, 2])
def test_1x1_convolution_uses_the_linear_rule(groups):
    conv = nn.Conv2d(20, 12, 1, groups=groups)
    blocks = conv.weight.detach()[..., 0, 0].chunk(groups)
    is_connected = torch.block_diag(*map(torch.ones_like, blocks)).bool().numpy()
    expected = compute_reference_linear_mean(torch.block_diag(*blocks).numpy())[is_connected]
    assert_close(compute_means(conv)["weight"].ravel(), expected)


@pytest.mark.parametrize(
    ("build_layer", "weight_name", "block_count"),
    [
        (lambda: nn.MultiheadAttention(16, 2), "in_proj_weight", 3),
        (lambda: nn.MultiheadAttention(16, 2, kdim=9, vdim=7), "k_proj_weight", 1),
        (lambda: nn.LSTM(9, 12, 2, bidirectional=True), "weight_hh_l1_reverse", 4),
        (lambda: nn.LSTM(9, 12, proj_size=8), "weight_hr_l0", 1),
        (lambda: nn.GRU(9, 12, bias=False), "weight_ih_l0", 3),
        (lambda: nn.RNN(9, 12), "weight_ih_l0", 1),
        (lambda: nn.LSTMCell(9, 12), "weight_hh", 4),
        (lambda: nn.GRUCell(9, 12), "weight_ih", 3),
    ],
)
def test_each_gate_and_projection_is_a_separate_graph(build_layer, weight_name, block_count):
    layer = build_layer()
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    means = compute_means(layer)
    blocks = layer.state_dict()[weight_name].chunk(block_count)
    assert_close(means[weight_name], np.vstack([compute_reference_linear_mean(block.numpy()) for block in blocks]))
    assert not any(value.any() for name, value in means.items() if "bias" in name)


@pytest.mark.parametrize("noise", [1, 0.3])
def test_weights_are_normal_with_mean_m_and_kaiming_variance(noise):
    layer = nn.Linear(400, 120)
    mean = compute_reference_linear_mean(layer.weight.detach().numpy())
    weight = initialize_copy(hcore_normal_, layer, noise=noise)["weight"]
    z_scores = ((weight - mean) / (noise * np.sqrt(2 / 400))).ravel()
    assert stats.kstest(z_scores, "norm").pvalue > 0.01
    assert abs(z_scores.std() - 1) < 0.01
    assert abs(np.corrcoef(z_scores, mean.ravel())[0, 1]) < 0.02


def test_proposition_1(model, images):
    """M is an odd function of the weights, so its mean is zero under any symmetric distribution."""
    negated_model = copy.deepcopy(model)
    for parameter in negated_model.parameters():
        parameter.data.neg_()
    means, negated_means = compute_means(model, images), compute_means(negated_model, images)
    for name in FAN_INS:
        assert_close(means[f"{name}.weight"], -negated_means[f"{name}.weight"])
    for build_layer in (lambda: nn.Conv2d(3, 4, 3), lambda: nn.Linear(20, 8)):
        samples = [compute_means(build_layer(), images)["weight"].mean() for _ in range(60)]
        assert stats.ttest_1samp(samples, 0).pvalue > 0.01


def test_noise_depends_only_on_the_seed_and_the_layer_name(model, images):
    expected = initialize_copy(hcore_normal_, model, images)
    for layers, name in [("linear", "head.3.weight"), ("conv", "conv2.weight"), (["head.0"], "head.0.weight")]:
        assert (initialize_copy(hcore_normal_, model, images, layers=layers)[name] == expected[name]).all()
    assert (initialize_copy(hcore_normal_, model, images, seed=1)["conv1.weight"] != expected["conv1.weight"]).all()
    state = initialize_copy(kaiming_normal_, nn.Sequential(nn.Linear(9, 9), nn.Linear(9, 9)))
    assert (state["0.weight"] != state["1.weight"]).all()


@pytest.mark.parametrize("control", [None, "uniform", "shuffled", "degree"])
def test_mean_is_scaled_down_to_the_kaiming_standard_deviation(control):
    initialize = partial(control_normal_, control=control) if control else hcore_normal_
    layer, kaiming_std = nn.Linear(256, 2), np.sqrt(2 / 256)
    unbounded_weight = initialize_copy(initialize, layer, noise=0, bound_mean=False)["weight"]
    unbounded_rms = np.sqrt(np.mean(unbounded_weight**2))
    assert unbounded_rms > 5 * kaiming_std
    assert_close(initialize_copy(initialize, layer, noise=0)["weight"], unbounded_weight * kaiming_std / unbounded_rms)


def test_literal_rule_is_unbounded():
    layer = nn.Linear(256, 2)
    expected = compute_reference_linear_mean(layer.weight.detach().numpy())
    assert_close(compute_means(layer, conv_rule="literal")["weight"], expected)


def test_bound_changes_no_byte_of_the_papers_network():
    model, sample = cnn((3, 32, 32), 10), torch.randn(1, 3, 32, 32)
    kaiming_normal_(model)
    unbounded_weight = initialize_copy(hcore_normal_, model, sample, bound_mean=False)
    for name, value in initialize_copy(hcore_normal_, model, sample).items():
        assert value.tobytes() == unbounded_weight[name].tobytes()


def train_two_output_regression(seed, **options):
    """The loss at each of 60 steps, with Hcore-Init before step 20."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2))
    inputs = torch.randn(32, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    losses = []
    for step in range(60):
        if step == 20:
            hcore_normal_(model, inputs[:1], optimizer=optimizer, **options)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), inputs[:, :2])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_network_with_two_outputs_converges_only_with_the_bound():
    for seed in range(3):
        assert train_two_output_regression(seed)[-1] < 0.01
        assert max(train_two_output_regression(seed, bound_mean=False)) > 1000


@pytest.mark.parametrize("use_keywords", [False, True])
def test_geometry_comes_from_the_first_call_and_unreached_convolutions_are_skipped(use_keywords):
    model, first, second = BranchedModel(), torch.randn(1, 4, 3), torch.randn(1, 4, 20)
    expected = compute_means(model.shared_conv, first)["weight"]
    snapshot = StateSnapshot(model)
    report = hcore_normal_(model, {"second": second, "first": first} if use_keywords else (first, second), noise=0)
    assert (model.shared_conv.weight.detach().numpy() == expected).all()
    assert snapshot.find_changed_tensors() == list_parameter_names("shared_conv", "unused_linear")
    assert report["unused_conv"].action == "skipped: not reached by the example"


@pytest.mark.parametrize(
    ("mode", "sizes"),
    [
        ("constant", (2, 0)),
        ("reflect", (2, 0, 0, 0)),
        ("circular", (2, 0, 0, 0)),
        *[(mode, (0, 1, 2, 1)) for mode in ("constant", "reflect", "circular")],
    ],
)
def test_subclass_that_pads_its_input(mode, sizes):
    class PaddedConv(nn.Conv2d):
        def forward(self, inputs):
            return super().forward(nn.functional.pad(inputs, sizes, mode))

    layer, image = PaddedConv(2, 3, 3, stride=(1, 2)).double(), torch.randn(1, 2, 4, 5).double()
    matrix = torch.func.jacrev(layer)(image).reshape(-1, image.numel())
    expected = core_numbers(matrix.relu()).reshape(3, -1).mean(1)
    assert hcore_normal_(layer, image)["weight"].positive_cores.of_neurons == pytest.approx(expected)
