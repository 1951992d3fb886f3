import networkx as nx
import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

from hcore_init import core_numbers, network_graph
from hcore_init.errors import UserError
from hcore_init.graph import edges
from hcore_init.models.networks import cnn, mlp


class FunctionalModel(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def compute_path_jacobian(graph):
    """The sum over all paths of the product of their weights, from the input to the last block."""
    first, *other_blocks = graph.blocks.values()
    path_weights = np.eye(graph.num_neurons, len(first.neurons))
    for block in other_blocks:
        path_weights[block.neurons] = block.weights @ path_weights[block.inputs]
    return path_weights[other_blocks[-1].neurons]


def apply_with_in_place_writes(x, first, last):
    hidden = first(x)
    hidden[:, :2] += x[:, 2:]
    hidden[:, 3] = 0
    return last(hidden)


def randomize_scale(norm):
    nn.init.normal_(norm.weight)
    return norm


torch.manual_seed(0)
AFFINE_MODELS = {
    "mlp": (nn.Sequential(nn.Linear(4, 3), nn.Dropout(), nn.Linear(3, 2, bias=False)), (4,)),
    "linear on tokens": (nn.Linear(4, 2), (3, 4)),
    "weight as left factor": (
        FunctionalModel(lambda x, a, b: b(a.weight @ x[0]), nn.Linear(3, 2), nn.Linear(4, 2)),
        (3, 4),
    ),
    "vector product": (FunctionalModel(lambda x, a: x @ a.weight[0], nn.Linear(4, 1)), (4,)),
    "conv1d": (nn.Conv1d(2, 4, 3, stride=2, padding=2, dilation=2, groups=2), (2, 9)),
    "conv2d reflect": (nn.Conv2d(2, 3, (3, 2), padding=1, padding_mode="reflect"), (2, 5, 4)),
    "conv2d circular": (nn.Conv2d(1, 2, 3, padding=1, padding_mode="circular"), (1, 4, 4)),
    "conv3d": (nn.Conv3d(1, 2, 2), (1, 3, 3, 3)),
    "transposed": (nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1, groups=2), (4, 3, 2)),
    "weight norm": (nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 2, 2)), (2, 4)),
    "average": (nn.AvgPool2d(3, 2, 1, ceil_mode=True), (2, 6, 5)),
    "average without padding": (nn.AvgPool1d(3, 2, 1, count_include_pad=False), (2, 7)),
    "average 3d": (nn.AvgPool3d(2), (1, 4, 4, 5)),
    "adaptive": (nn.AdaptiveAvgPool2d((3, 2)), (2, 7, 5)),
    "global average": (nn.AdaptiveAvgPool2d(1), (2, 3, 3)),
    "bilinear": (nn.Upsample(scale_factor=2, mode="bilinear"), (2, 3, 4)),
    "align_corners": (nn.Upsample(size=7, mode="linear", align_corners=True), (2, 3)),
    "batch norm": (randomize_scale(nn.BatchNorm2d(3, eps=1e-12)), (3, 2, 2)),
    "learned scale": (FunctionalModel(lambda x, a: x * a.bias, nn.Linear(1, 4)), (3, 4)),
    "residual": (FunctionalModel(lambda x, a, b: b(x - a(x)) + x, nn.Linear(4, 4), nn.Linear(4, 4)), (4,)),
    "in place": (FunctionalModel(apply_with_in_place_writes, nn.Linear(4, 4), nn.Linear(4, 2)), (4,)),
    "flip, pad and index": (
        FunctionalModel(
            lambda x, a: a(F.pad(x.mT.flip(1), (1, 0), value=5.0)[:, [0, 2, 2]].flatten(1)), nn.Linear(9, 2)
        ),
        (2, 3),
    ),
    "u-net": (
        FunctionalModel(
            lambda x, down, out: out(torch.cat([F.interpolate(down(F.avg_pool2d(x, 2)), scale_factor=2), x], 1)),
            nn.Conv2d(1, 2, 3, padding=1),
            nn.Conv2d(3, 1, 3),
        ),
        (1, 4, 4),
    ),
}


@pytest.mark.parametrize(("model", "shape"), AFFINE_MODELS.values(), ids=AFFINE_MODELS)
def test_graph_of_affine_model_matches_jacobian(model, shape):
    batch = torch.randn(2, *shape)
    graph = network_graph(model, batch)
    expected = torch.autograd.functional.jacobian(model.eval(), batch[:1]).reshape(-1, batch[0].numel())
    np.testing.assert_allclose(compute_path_jacobian(graph), expected, atol=1e-5)


def test_cifar_network_has_expected_blocks():
    model = cnn((3, 32, 32), 10)
    graph = network_graph(model, torch.randn(4, 3, 32, 32))
    assert [(name, len(block.neurons), block.weights.nnz) for name, block in graph.blocks.items()] == [
        ("input", 3072, 0),
        ("conv1", 4704, 4704 * 75),
        ("pool1", 1176, 4704),
        ("conv2", 1600, 1600 * 150),
        ("pool2", 400, 1600),
        ("fc1", 120, 48000),
        ("fc2", 84, 10080),
        ("fc3", 10, 840),
    ]
    weight, block = model.fc1.weight.detach(), graph.blocks["fc1"]
    np.testing.assert_array_equal(block.weights.toarray(), weight)
    np.testing.assert_allclose(block.positive_cores, core_numbers(weight.relu()))
    np.testing.assert_allclose(block.negative_cores, core_numbers((-weight).relu()))
    assert block.sources == ("pool2",)
    assert "658,024 edges" in repr(graph)


@pytest.mark.parametrize(
    "pool",
    [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.MaxPool2d(2, 1, dilation=2), nn.AdaptiveMaxPool2d(3)],
)
def test_max_pooling_has_uniform_edges_from_each_window(pool):
    windows = pool(torch.eye(35).view(35, 1, 7, 5)).flatten(1).T
    block = network_graph(nn.Sequential(pool), torch.randn(1, 1, 7, 5)).blocks["0"]
    np.testing.assert_allclose(block.weights.toarray(), windows / windows.sum(1, keepdim=True), rtol=1e-6)


@pytest.mark.parametrize(("norm", "repeat"), [(nn.LayerNorm(4), np.tile), (nn.GroupNorm(2, 4), np.repeat)])
def test_normalization_is_diagonal_with_learned_scales(norm, repeat):
    block = network_graph(nn.Sequential(randomize_scale(norm)), torch.randn(1, 4, 4)).blocks["0"]
    np.testing.assert_array_equal(block.weights.toarray(), np.diag(repeat(norm.weight.detach().numpy(), 4)))


@pytest.mark.parametrize(
    "activation",
    [
        nn.ReLU(True),
        nn.GELU(),
        nn.SiLU(True),
        nn.Hardswish(),
        nn.Hardsigmoid(),
        nn.PReLU(),
        nn.ELU(),
        nn.LogSigmoid(),
        nn.ReLU6(True),
        nn.LeakyReLU(),
        nn.Softplus(),
        nn.Mish(),
        nn.RReLU(),
        nn.LogSoftmax(1),
        FunctionalModel(lambda x: 0.5 * x * x.sigmoid()),
    ],
    ids=str,
)
def test_activations_create_no_block(activation):
    graph = network_graph(nn.Sequential(nn.Linear(3, 4), activation, nn.Linear(4, 2)), torch.randn(1, 3))
    assert [block.sources for block in graph.blocks.values()] == [(), ("input",), ("0",)]


def test_networkx_export_has_all_neurons_and_signed_weights():
    model = mlp((4,), 2, hidden=[3]).to(torch.bfloat16)
    graph = network_graph(model, torch.randn(5, 4).bfloat16())
    networkx_graph, hidden = graph.to_networkx(), graph.blocks["fc1"]
    adjacency = nx.to_numpy_array(networkx_graph, range(9)).T
    expected = torch.block_diag(model.fc1.weight, model.fc2.weight).detach().float()
    np.testing.assert_array_equal(adjacency, np.pad(expected, ((4, 0), (0, 2))))
    node = networkx_graph.nodes[5]
    assert (node["layer"], node["unit"]) == ("fc1", 1)
    assert (node["positive_core"], node["negative_core"]) == (hidden.positive_cores[1], hidden.negative_cores[1])
    assert node["positive_degree"] - node["negative_degree"] == pytest.approx(expected[1].sum())


def test_resnet_block_has_residual_sum():
    graph = network_graph(torchvision.models.resnet.BasicBlock(4, 4), torch.randn(2, 4, 5, 5))
    assert list(graph.blocks) == ["input", "conv1", "bn1", "conv2", "bn2", "add"]
    assert graph.blocks["add"].sources == ("input", "bn2")


@pytest.mark.parametrize("batch_first", [True, False])
def test_transformer_layer_has_expected_blocks(batch_first):
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
    graph = network_graph(model, torch.randn((3, 5, 8) if batch_first else (5, 3, 8)))
    assert [(block.kind, block.weights.nnz) for block in graph.blocks.values()][1:] == [
        ("linear", 5 * 8 * 24),
        ("interaction", 2 * 5 * 5 * 2 * 4),  # each score reads a query and a key
        ("interaction", 5 * 8 * 2 * 5),
        ("linear", 5 * 8 * 8),
        *[("sum", 80), ("normalisation", 40), ("linear", 640), ("linear", 640), ("sum", 80), ("normalisation", 40)],
    ]


def test_lstm_on_tokens_is_unrolled_in_time():
    model = FunctionalModel(
        lambda x, embed, lstm: lstm(embed(x))[0], nn.Embedding(9, 2), nn.LSTM(2, 3, batch_first=True)
    )
    graph = network_graph(model, torch.randint(9, (2, 4)))
    first, *_, last = graph.blocks.values()
    assert (first.kind, first.shape) == ("input", (1, 4, 2))
    recurrent = [block for block in graph.blocks.values() if block.kind == "linear"][1:]
    assert len(recurrent) == 3  # the first state is a constant
    for block in recurrent:
        np.testing.assert_array_equal(block.weights.toarray(), model.layers[1].weight_hh_l0.detach())
    assert set(first.neurons) <= nx.ancestors(graph.to_networkx(), last.neurons[0])


def test_batch_dim_selects_sample_axis():
    model, example = nn.Linear(2, 1), torch.ones(3, 5, 2)
    edge_counts = [network_graph(model, example, batch_dim=axis).num_edges for axis in (0, 1, None)]
    assert edge_counts == [10, 6, 30]
    assert network_graph(model, torch.ones(2)).num_edges == 2
    with pytest.raises(UserError, match="batch_dim=None"):
        network_graph(nn.Conv2d(3, 1, 1), torch.ones(3, 2, 2))


def test_edge_limit_raises_before_edges_are_built(monkeypatch):
    monkeypatch.setattr(edges, "unroll_convolution", None)
    with pytest.raises(UserError, match=r"150,994,944 edges, which exceeds max_edges=50,000,000"):
        network_graph(nn.Conv2d(64, 64, 3, padding=1), torch.ones(1, 64, 64, 64))
    with pytest.raises(UserError, match="6 edges, which exceeds max_edges=5"):
        network_graph(nn.Linear(3, 2), torch.ones(1, 3)).to_networkx(max_edges=5)


def test_unsupported_models_raise():
    with pytest.raises(UserError, match="1 runs the operation cumsum"):
        network_graph(nn.Sequential(nn.Linear(2, 2), FunctionalModel(lambda x: x.cumsum(1))), torch.ones(1, 2))
    with pytest.raises(UserError, match="no edges"):
        network_graph(nn.ReLU(), torch.ones(1, 2))
    diverged = nn.Linear(2, 2)
    nn.init.constant_(diverged.weight, torch.nan)
    with pytest.raises(UserError, match="weight contains NaN"):
        network_graph(diverged, torch.ones(1, 2))
