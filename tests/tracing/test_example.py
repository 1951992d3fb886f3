"""Behavior that is shared by all functions that run a model on an example input."""

from collections import UserDict

import pytest
import torch
from torch import nn

from hcore_init import convexity_report, hcore_normal_, network_graph, neural_graph
from hcore_init.errors import UserError


def run_convexity_report(model, example):
    return convexity_report(model, lambda output, _: output.square().mean(), example, None)


def run_hcore_normal(model, example):
    return hcore_normal_(model, example, generator=torch.Generator().manual_seed(0))


def build_model(first_layer=None):
    torch.manual_seed(0)
    return nn.Sequential(first_layer or nn.ReLU(inplace=True), nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2), nn.Tanh())


def create_input():
    return torch.linspace(-1, 1, 20, device="cpu").reshape(2, 2, 5)


parametrize_graph_functions = pytest.mark.parametrize("function", [network_graph, neural_graph])
parametrize_all_functions = pytest.mark.parametrize(
    "function", [network_graph, neural_graph, run_convexity_report, run_hcore_normal]
)


@parametrize_all_functions
def test_mapping_gives_keyword_arguments_and_is_not_modified(function):
    example = create_input()
    assert str(function(build_model(), UserDict(input=example))) == str(function(build_model(), create_input()))
    assert torch.equal(example, create_input())


@parametrize_all_functions
def test_inference_tensor_is_accepted(function):
    assert str(function(build_model(), torch.inference_mode()(create_input)())) == str(
        function(build_model(), create_input())
    )


@parametrize_all_functions
def test_embedding_with_max_norm_is_not_modified(function):
    model = build_model(nn.Embedding(4, 5, max_norm=0.1))
    original_weight = model[0].weight.clone()
    function(model, torch.tensor([[0, 1], [2, 3]]))
    assert torch.equal(model[0].weight, original_weight)


@parametrize_all_functions
def test_meta_model_and_non_module_raise(function):
    with pytest.raises(UserError, match="meta device"):
        function(build_model().to("meta"), create_input())
    with pytest.raises(UserError, match=r"must be an nn\.Module"):
        function(torch.tanh, create_input())


@parametrize_graph_functions
def test_result_is_independent_of_default_device(function):
    model = build_model()
    with torch.device("meta"):
        graph = function(model, create_input())
    assert str(graph) == str(function(model, create_input()))


@pytest.mark.parametrize(("sample_count", "batch_dim"), [(0, "auto"), (2, "first"), (2, 3)])
def test_invalid_batch_dim_raises(sample_count, batch_dim):
    with pytest.raises(UserError, match="batch_dim="):
        network_graph(build_model(), create_input()[:sample_count], batch_dim=batch_dim)
