import numpy as np
import pytest
import torch
from torch import nn

from hcore_init import fire_
from tests.init.helpers import StateSnapshot, assert_close, copy_state, initialize_copy


def compute_reference_matrix(matrix, iterations=10):
    x = matrix.astype(np.float64) / np.sqrt((matrix.astype(np.float64) ** 2).sum())
    for _ in range(iterations):
        x = 1.5 * x - 0.5 * x @ x.T @ x
    return x * np.sqrt(matrix.shape[0] / matrix.shape[1])


@pytest.mark.parametrize("iterations", [1, 10])
@pytest.mark.parametrize(("input_count", "output_count"), [(12, 5), (5, 12), (7, 7), (6, 1)])
def test_linear_formula(input_count, output_count, iterations):
    layer = nn.Linear(input_count, output_count).double()
    old_state, new_state = copy_state(layer), initialize_copy(fire_, layer, iterations=iterations)
    assert_close(new_state["weight"], compute_reference_matrix(old_state["weight"], iterations))
    assert (new_state["bias"] == old_state["bias"]).all()


@pytest.mark.parametrize("groups", [1, 2])
def test_each_tap_of_a_convolution_is_a_matrix(groups):
    conv = nn.Conv2d(8, 6, (3, 2), groups=groups).double()
    old_weight, new_weight = copy_state(conv)["weight"], initialize_copy(fire_, conv)["weight"]
    for row, column in np.ndindex(3, 2):
        assert_close(new_weight[:, :, row, column], compute_reference_matrix(old_weight[:, :, row, column]) / 6)


def test_iteration_converges_to_the_polar_factor():
    layer = nn.Linear(9, 4).double()
    left, _, right = np.linalg.svd(copy_state(layer)["weight"], full_matrices=False)
    assert_close(initialize_copy(fire_, layer, iterations=30)["weight"], left @ right * np.sqrt(4 / 9))


def test_zero_matrix_stays_zero():
    layer = nn.Linear(4, 4)
    nn.init.zeros_(layer.weight)
    assert not initialize_copy(fire_, layer)["weight"].any()


@pytest.mark.parametrize("query_key_only", [False, True])
def test_packed_projections_are_separate_matrices(query_key_only):
    modules = {"attention": nn.MultiheadAttention(8, 2), "qkv": nn.Linear(8, 24), "query": nn.Linear(8, 8)}
    model = nn.ModuleDict(modules).double()
    old_state, snapshot = copy_state(model), StateSnapshot(model)
    fire_(model, query_key_only=query_key_only)
    for name in ("attention.in_proj_weight", "qkv.weight"):
        query, key, value = np.split(old_state[name], 3)
        expected_value = value if query_key_only else compute_reference_matrix(value)
        expected = np.vstack([compute_reference_matrix(query), compute_reference_matrix(key), expected_value])
        assert_close(copy_state(model)[name], expected)
    assert "query.weight" in snapshot.find_changed_tensors()
    assert ("attention.out_proj.weight" in snapshot.find_changed_tensors()) is not query_key_only


def test_autocast_does_not_lower_the_precision():
    layer = nn.Linear(12, 5)
    expected = initialize_copy(fire_, layer)["weight"]
    with torch.autocast("cpu", torch.bfloat16):
        assert (initialize_copy(fire_, layer)["weight"] == expected).all()
