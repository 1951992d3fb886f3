import random

import networkx as nx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hcore_init import convexify, neural_graph
from hcore_init.convexity.neural_graph import Circle
from hcore_init.errors import UserError
from hcore_init.models.networks import cnn, mlp

INPUTS = torch.linspace(-1, 1, 6).view(2, 3)


class ThreeLayerModel(nn.Module):
    """The linear layers a, b and c, composed by `forward_function`."""

    def __init__(self, forward_function):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(3, 3, bias=False) for _ in range(3))
        self.forward_function = forward_function

    def forward(self, x):
        return self.forward_function(x, self.a, self.b, self.c)


def get_weight_verdicts(graph):
    return {name: (row.verdict, row.in_the_way) for name, row in graph.variables.items() if "weight" in name}


def test_sequential_cnn_has_expected_classes_and_verdicts():
    graph = neural_graph(cnn((1, 6, 6), 2, channels=[2], hidden=[3], kernel_size=3), torch.ones(2, 1, 6, 6))
    assert [(name, kind) for name, kind in graph.kinds.items() if kind != "variable"] == [
        ("input", "input"),
        ("conv1", "operator"),
        ("pool1", "algorithm"),
        ("conv1_act", "function"),
        ("fc1", "operator"),
        ("fc1_act", "function"),
        ("fc2", "operator"),
        ("loss", "loss"),
    ]
    assert not graph.circles
    assert get_weight_verdicts(graph) == {
        "conv1.weight": ("needs the inequality", "conv1_act"),
        "fc1.weight": ("covered but for kinks", "fc1_act"),
        "fc2.weight": ("covered", ""),
    }
    table = graph.to_dataframe().set_index("variable")
    assert table.covered.tolist() == [False, False, True, True, True, True]
    assert table.functions["conv1.bias"] == 2
    assert "operators: 3, functions: 2, algorithms: 1, circles: 0" in str(graph)


def test_residual_block_is_circle_only_for_upstream_variables():
    def apply_residual_block(x, a, b, c):
        hidden = a(x)
        out = b(hidden)
        out += hidden
        return c(out)

    graph = neural_graph(ThreeLayerModel(apply_residual_block), INPUTS)
    assert graph.circles == (Circle("a", "add"),)
    assert get_weight_verdicts(graph) == {
        "a.weight": ("circle", "a → add"),
        "b.weight": ("covered", ""),
        "c.weight": ("covered", ""),
    }


def test_shared_weight_is_circle():
    model = ThreeLayerModel(lambda x, a, b, c: b(a(x)))
    model.b.weight = model.a.weight
    graph = neural_graph(model, INPUTS)
    assert get_weight_verdicts(graph) == {"a.weight": ("circle", "a.weight → b"), "c.weight": ("unused", "")}


def test_square_is_circle_and_mask_is_not():
    def compute_output(x, a, b, c):
        squared_values, masked_values = a(x), b(x)
        return squared_values * squared_values + torch.where(masked_values > 0, masked_values, 0)

    graph = neural_graph(ThreeLayerModel(compute_output), INPUTS)
    assert graph.variables["a.weight"].circles == (Circle("a", "mul"),)
    assert graph.variables["b.weight"].verdict == "covered"
    assert graph.kinds["gt"] == graph.kinds["where"] == "algorithm"


@pytest.mark.parametrize("delta", [None, 0.5])
def test_all_lstm_variables_have_circles(delta):
    lstm = nn.LSTM(3, 4)
    graph = neural_graph(convexify(lstm, delta) if delta else lstm, torch.ones(3, 2, 3))
    functions = [graph.graph.nodes[name]["operation"] for name, kind in graph.kinds.items() if kind == "function"]
    assert sorted(functions) == ["sigmoid"] * 9 + ["tanh"] * 6
    assert {row.verdict for row in graph.variables.values()} == {"circle"}
    # After the first step, both factors of the recurrent product depend on weight_hh_l0.
    joins = [circle.join for circle in graph.variables["weight_hh_l0"].circles if circle.fork == "weight_hh_l0"]
    assert [graph.graph.nodes[join]["operation"] for join in joins].count("addmm") == 2


def test_convexify_preserves_verdicts():
    model = mlp((3,), 2, hidden=[4, 4], activation="sigmoid")
    original_graph, convexified_graph = neural_graph(model, INPUTS), neural_graph(convexify(model, 0.5), INPUTS)
    assert [row.verdict for row in convexified_graph.variables.values()] == [
        row.verdict for row in original_graph.variables.values()
    ]
    assert convexified_graph.variables["fc1.weight"].functions == ("fc1_act.sigmoid", "fc2_act.sigmoid")


@pytest.mark.parametrize(
    ("layer", "verdict"),
    [
        (nn.LayerNorm(3), "not element-wise"),
        (nn.Softmax(1), "not element-wise"),
        (nn.BatchNorm1d(3, track_running_stats=False), "not element-wise"),
        (nn.BatchNorm1d(3), "covered"),
        (nn.LogSoftmax(1), "covered"),
        (nn.GELU(), "needs the inequality"),
        (nn.PReLU(), "covered but for kinks"),
    ],
    ids=str,
)
def test_last_layer_determines_verdict_of_previous_layer(layer, verdict):
    graph = neural_graph(nn.Sequential(nn.Linear(3, 3), layer), INPUTS)
    first_verdict, _, *other_verdicts = (row.verdict for row in graph.variables.values())
    assert first_verdict == verdict
    assert set(other_verdicts) <= {"covered"}


def test_division_is_linear_only_in_numerator():
    graph = neural_graph(ThreeLayerModel(lambda x, a, b, c: F.cross_entropy(a(x) / b(x), torch.tensor([0, 1]))), INPUTS)
    assert [row.verdict for row in graph.variables.values()] == ["covered", "needs the inequality", "unused"]


def test_attention_is_circle_only_for_input_projections():
    graph = neural_graph(
        nn.MultiheadAttention(3, 1), {"query": INPUTS, "key": INPUTS, "value": INPUTS, "need_weights": False}
    )
    assert graph.variables["in_proj_weight"].verdict == "circle"
    assert graph.variables["out_proj.weight"].verdict == "covered"


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_agree_with_path_counting_and_the_hessian(seed):
    rng = random.Random(seed)
    program = [
        (rng.choice(["a", "b", "c", "add", "mul", "tanh"]), max(0, n - rng.randrange(2)), rng.randint(0, n))
        for n in range(6)
    ]
    expected_graph = nx.MultiDiGraph()
    for node, (name, first, second) in enumerate(program, 1):
        parents = [first]
        if name in ("add", "mul"):
            parents.append(second)
        elif name != "tanh":
            parents.append(name)
        expected_graph.add_edges_from((parent, node) for parent in parents)

    def compute_output(x, *layers):
        values, unary_functions = [x], dict(zip("abc", layers, strict=True), tanh=torch.tanh)
        for name, first, second in program:
            values.append(
                unary_functions[name](values[first])
                if name in unary_functions
                else getattr(torch, name)(values[first], values[second])
            )
        return values[-1]

    model = ThreeLayerModel(compute_output).double()
    for name, row in neural_graph(model, INPUTS.double()).variables.items():
        paths = list(nx.all_simple_edge_paths(expected_graph, name[0], 6)) if name[0] in expected_graph else []
        assert bool(row.circles) == (len(paths) > 1)
        assert (row.verdict == "unused") == (not paths)
        if row.verdict == "covered":

            def compute_loss(weight, name=name):
                return (torch.func.functional_call(model, {name: weight}, INPUTS.double()) - 5).square().sum()

            hessian = torch.autograd.functional.hessian(compute_loss, model.get_parameter(name)).view(9, 9)
            assert torch.linalg.eigvalsh(hessian)[0] > -1e-9


def test_models_without_parameters_or_float_outputs_raise():
    with pytest.raises(UserError, match="no parameters"):
        neural_graph(nn.Tanh(), INPUTS)
    with pytest.raises(UserError, match="No floating-point output"):
        neural_graph(ThreeLayerModel(lambda x, a, b, c: a(x).argmax(1)), INPUTS)
