"""The library's functions give the same results on a GPU as on the CPU."""

import copy

import pytest
import torch
from torch import nn

import hcore_init
from hcore_init.init.starts import xavier_normal_
from tests.init.helpers import ALL_METHODS, build_small_cnn, create_generator, parametrize_methods

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def disable_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee")
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")
    torch.manual_seed(0)


@parametrize_methods(ALL_METHODS)
def test_initializer_gives_the_same_state(initialize):
    model, images = build_small_cnn(), torch.randn(8, 3, 8, 8)
    model.conv1.bias = None  # before a BatchNorm, its gradient is only rounding error
    cuda_model = copy.deepcopy(model).cuda()
    initialize(model, images, generator=create_generator())
    initialize(cuda_model, images.cuda(), generator=create_generator())
    assert all(parameter.is_cuda for parameter in cuda_model.parameters())
    torch.testing.assert_close(cuda_model.state_dict(), model.state_dict(), check_device=False, atol=1e-4, rtol=1e-3)


def test_shrinking_preserves_the_output_of_batch_normalization():
    model, images = build_small_cnn().cuda(), torch.randn(8, 3, 8, 8, device="cuda")
    xavier_normal_(model)
    model(images)
    expected = model.eval()(images)
    hcore_init.shrink_perturb_(model, layers="conv1", noise=0)
    torch.testing.assert_close(model(images), expected)


@pytest.mark.parametrize("initialize", [hcore_init.dash_, hcore_init.gradinit_])
def test_gradient_method_runs_an_lstm_on_batches_from_the_cpu(initialize):
    model = nn.LSTM(5, 7, batch_first=True).cuda()
    batches = [(torch.randn(4, 6, 5), torch.randn(4, 6, 7))]
    report = initialize(model, batches=batches, loss_fn=lambda output, targets: (output[0] - targets).square().mean())
    assert report.changed == ["weight_ih_l0", "weight_hh_l0"]


@pytest.mark.parametrize("layer_class", [nn.LSTM, nn.GRU])
def test_convexified_recurrent_layer_gives_the_same_gradients(layer_class):
    model, inputs = nn.ModuleList([layer_class(5, 7, 2, bidirectional=True)]), torch.randn(6, 3, 5)
    results = []
    for device in ("cpu", "cuda"):
        (layer,) = hcore_init.convexify(copy.deepcopy(model).to(device), delta=0.5)
        outputs = layer(inputs.to(device))[0]
        results.append([outputs, *torch.autograd.grad(outputs.square().sum(), list(layer.parameters()))])
    torch.testing.assert_close(*results, check_device=False, atol=1e-4, rtol=1e-4)
