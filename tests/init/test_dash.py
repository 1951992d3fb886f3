import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy, mse_loss

from hcore_init import dash_
from hcore_init.errors import UserError
from tests.init.helpers import StateSnapshot, assert_close, initialize_copy


def create_batches(*batch_sizes):
    return [(torch.randn(size, 3, 8, 8), torch.randint(10, (size,))) for size in batch_sizes]


def compute_reference_state(model, chunks, alpha, min_scale, loss_fn=cross_entropy):
    """DASH with one backward pass for each chunk, and one cosine for each row, kernel and bias."""
    model = copy.deepcopy(model)
    parameters = {name: parameter for name, parameter in model.named_parameters() if not name.startswith("norm")}
    averages = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}
    for inputs, targets in chunks:
        model.zero_grad()
        loss_fn(model(inputs), targets).backward()
        averages = {name: (1 - alpha) * averages[name] + alpha * parameters[name].grad for name in parameters}
    state = {name: parameter.detach().clone() for name, parameter in parameters.items()}
    for name, values in state.items():
        vector_shape = {1: (), 2: values.shape[:1], 4: values.shape[:2]}[values.ndim]
        for index in np.ndindex(*vector_shape):
            cosine = cosine_similarity(values[index].flatten(), -averages[name][index].flatten(), dim=0, eps=1e-30)
            values[index] *= max(min_scale, cosine)
    return state


@pytest.mark.parametrize(("alpha", "min_scale"), [(0.3, 0.3), (0.8, 0.05)])
def test_formula(model, alpha, min_scale):
    model.conv1.bias = None  # before a BatchNorm, its gradient is only rounding error
    batches = create_batches(8, 8, 5)
    state = initialize_copy(dash_, model, batches=batches, alpha=alpha, min_scale=min_scale)
    model.head[2].eval()
    for name, expected in compute_reference_state(model, batches, alpha, min_scale).items():
        assert_close(state[name], expected)


def test_chunk_gradient_is_the_mean_over_its_samples():
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 10))
    batches = create_batches(8, 3, 6, 2)
    chunks = [[torch.cat(tensors) for tensors in zip(*pair, strict=True)] for pair in (batches[:2], batches[2:])]
    state = initialize_copy(dash_, model, batches=batches, chunk_count=2, min_scale=0)
    for name, expected in compute_reference_state(model, chunks, 0.3, 0).items():
        assert_close(state[name], expected)


def test_row_along_the_negative_gradient_is_kept_and_the_opposite_one_shrinks():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[1.0, 2.0], [-1.0, -2.0]])
    with torch.no_grad():
        dash_(layer, batches=[(torch.tensor([[1.0, 2.0]]), torch.tensor([[100.0, 100.0]]))], loss_fn=mse_loss)
    assert_close(layer.weight.detach(), [[1, 2], [-0.3, -0.6]])


def test_layer_without_a_gradient_is_skipped():
    model = nn.Linear(4, 3)
    model.unused = nn.Linear(4, 4)
    report = dash_(model, batches=[(torch.randn(5, 4), torch.randint(3, (5,)))])
    assert report.changed == ["weight"]
    assert report["unused"].action == "skipped: not reached by the batches"


def test_generator_determines_the_order_of_a_shuffled_loader(model):
    dataset = torch.utils.data.TensorDataset(*create_batches(32)[0])
    loader = torch.utils.data.DataLoader(dataset, batch_size=8, shuffle=True)
    weights = [initialize_copy(dash_, model, seed=seed, batches=loader)["conv2.weight"] for seed in (0, 0, 1)]
    assert (weights[0] == weights[1]).all()
    assert (weights[0] != weights[2]).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batches": []}, "batches is empty"),
        ({"batches": iter([])}, "batches must have a length"),
        ({"batches": (torch.zeros(2, 3, 8, 8), torch.zeros(2))}, r"pass batches=\[\(inputs, targets\)\]"),
        ({"batches": [(torch.zeros(2, 5), torch.zeros(2))]}, "loss of a batch failed"),
        ({"batches": [(torch.full((2, 3, 8, 8), torch.nan), torch.arange(2))]}, "would get NaN"),
        ({"loss_fn": lambda output, targets: output}, "loss_fn must return a scalar"),
        ({"alpha": 0}, "alpha must be"),
        ({"min_scale": 2}, "min_scale must be"),
        ({"chunk_count": 0}, "chunk_count must be"),
    ],
)
def test_invalid_input_changes_nothing(model, options, message):
    snapshot = StateSnapshot(model)
    with pytest.raises(UserError, match=message):
        dash_(model, **{"batches": create_batches(4)} | options)
    assert not snapshot.find_changed_tensors()
