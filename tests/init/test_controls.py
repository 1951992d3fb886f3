import numpy as np
import pytest
from torch import nn

from hcore_init import core_numbers, hcore_normal_
from hcore_init.init.controls import CONTROLS, control_normal_
from tests.init.helpers import (
    FAN_INS,
    assert_close,
    compute_reference_conv_magnitudes,
    compute_reference_linear_mean,
    create_generator,
    initialize_copy,
)


def compute_row_sums(matrix):
    return matrix.sum(1)


def compute_uniform_cores(matrix):
    return np.full(len(matrix), core_numbers(matrix).mean())


def list_row_extremes(matrix):
    return sorted(zip(matrix.max(1), matrix.min(1), strict=True))


@pytest.mark.parametrize("control", CONTROLS)
def test_controls_differ_from_hcore_init_only_in_the_mean(model, images, control):
    hcore_state = initialize_copy(hcore_normal_, model, images, noise=0.5)
    hcore_means = initialize_copy(hcore_normal_, model, images, noise=0)
    state = initialize_copy(control_normal_, model, images, control=control, noise=0.5)
    means = initialize_copy(control_normal_, model, images, control=control, noise=0)
    report = control_normal_(model, images, control=control, noise=0.5, generator=create_generator())
    for name in state:
        assert_close(state[name] - means[name], hcore_state[name] - hcore_means[name])
    for name, fan_in in FAN_INS.items():
        mean, hcore_mean = means[f"{name}.weight"], hcore_means[f"{name}.weight"]
        assert (np.sign(mean) == (0 if control == "restart" else np.sign(hcore_mean))).all()
        distance = np.sqrt(np.mean((mean - hcore_mean) ** 2)) / (0.5 * np.sqrt(2 / fan_in))
        assert distance > 0
        assert report[name].mean_distance == pytest.approx(distance, rel=1e-3)


@pytest.mark.parametrize(
    ("control", "compute_scores"), [("degree", compute_row_sums), ("uniform", compute_uniform_cores)]
)
def test_control_means(model, images, control, compute_scores):
    means = initialize_copy(control_normal_, model, images, control=control, noise=0)
    expected = compute_reference_linear_mean(model.head[0].weight.detach().numpy(), compute_scores)
    assert_close(means["head.0.weight"], expected)
    hcore_positive, hcore_negative = compute_reference_conv_magnitudes(model.conv1, images[:1])
    positive, negative = compute_reference_conv_magnitudes(model.conv1, images[:1], compute_scores)
    assert_close(means["conv1.weight"], np.where(hcore_positive > hcore_negative, positive, -negative))


def test_shuffled_permutes_the_neurons():
    layer = nn.Linear(50, 20)
    hcore_mean = initialize_copy(hcore_normal_, layer, noise=0)["weight"]
    shuffled_mean = initialize_copy(control_normal_, layer, control="shuffled", noise=0)["weight"]
    assert (hcore_mean != shuffled_mean).any()
    assert list_row_extremes(hcore_mean) == list_row_extremes(shuffled_mean)
