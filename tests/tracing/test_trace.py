import copy

import pytest
import torch
from torch import nn

from hcore_init.errors import UserError
from hcore_init.tracing.labels import ElementLabels
from hcore_init.tracing.trace import assign_step_names, trace_model


def test_steps_exclude_views_and_record_their_module():
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 2), nn.ReLU(inplace=True), nn.Dropout())
    with torch.inference_mode():
        steps = trace_model(model, torch.ones(3, 2, 2)).steps
    assert [(step.module_name, step.operation) for step in steps] == [("1", "addmm"), ("2", "relu")]


def test_model_input_and_random_state_are_not_modified():
    class StatefulModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.eval_norm = nn.BatchNorm1d(3), nn.BatchNorm1d(3).eval()
            self.register_buffer("call_count", torch.zeros(()))

        def forward(self, x):
            self.call_count += 1
            return self.eval_norm(self.norm(x.add_(torch.randn(3))))

    model, example = StatefulModel(), torch.ones(4, 3)
    original_state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    trace_model(model, example)
    torch.testing.assert_close(model.state_dict(), original_state, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == [True, True, False]
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(example, torch.ones(4, 3))


def test_invalid_input_raises_and_restores_backend_flags():
    model = nn.Linear(3, 2)
    with pytest.raises(UserError, match="example_input"):
        trace_model(model, torch.ones(1, 5))
    with pytest.raises(UserError, match="no tensor"):
        trace_model(model, None)
    with pytest.raises(UserError, match="lazy"):
        trace_model(nn.LazyLinear(2), torch.ones(1, 5))
    assert model.training and torch.backends.mkldnn.enabled and torch.backends.mha.get_fastpath_enabled()


def test_tuples_and_dicts_are_unpacked_into_arguments():
    model, x = nn.Bilinear(2, 2, 1), torch.ones(1, 2)
    for example in (x, x), {"input1": x, "input2": x}:
        trace = trace_model(model, example)
        assert list(trace.inputs) == ["input1", "input2"]
        torch.testing.assert_close(trace.outputs, [model(x, x)])


def test_wrappers_are_removed_and_repeated_calls_are_numbered():
    layer = nn.Linear(2, 2)
    trace = trace_model(nn.DataParallel(nn.Sequential(layer, nn.Tanh(), layer)), torch.ones(1, 2))
    assert list(trace.parameters) == ["0.weight", "0.bias"]
    assert assign_step_names(trace.steps, []) == ["0", "1", "0#2"]


def test_labels_follow_views_and_partial_writes():
    labels, tensor = ElementLabels(), torch.zeros(2, 3)
    labels[tensor] = 7
    labels[tensor.T[1]] = torch.tensor([1, 2])
    assert labels[tensor].tolist() == [[7, 1, 7], [7, 2, 7]]
    assert labels.list_labels(tensor[1]) == [2, 7]
    assert not labels.has_labels(tensor.clone())
