import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from hcore_init import convexify
from hcore_init.convexity.curvature import extreme_eigenvalues
from hcore_init.convexity.lanczos import estimate_eigenvalue_ranges
from hcore_init.errors import UserError
from hcore_init.models.networks import cnn, mlp
from hcore_init.models.siamese import SiameseLSTM


class FinalStateLSTM(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[1][0][0]


def compute_dense_eigenvalue_range(model, inputs, targets, name):
    def compute_loss(value):
        return F.cross_entropy(torch.func.functional_call(model, {name: value}, (inputs,)), targets)

    value = model.get_parameter(name).detach()
    # PyTorch's recurrent kernels and packed sequences do not run under torch.func.
    is_recurrent = any(isinstance(module, nn.LSTM) for module in model.modules())
    hessian = (
        torch.autograd.functional.hessian(compute_loss, value)
        if is_recurrent
        else torch.func.hessian(compute_loss)(value)
    )
    return torch.linalg.eigvalsh(hessian.reshape(value.numel(), -1))[[0, -1]].tolist()


def create_question_pairs():
    return torch.randint(1, 9, (8, 2, 4)) * (torch.arange(4) < torch.randint(1, 5, (8, 2, 1)))


MODEL_BUILDERS = {
    "mlp": lambda: (convexify(mlp((12,), 3, (20, 6), "sigmoid"), 0.5), 3 * torch.randn(8, 12)),
    "cnn": lambda: (cnn((1, 6, 6), 3, (2,), (5,), kernel_size=3), torch.randn(8, 1, 6, 6)),
    "lstm": lambda: (FinalStateLSTM(2, 2, batch_first=True), torch.randn(8, 3, 2)),
    "siamese": lambda: (SiameseLSTM(torch.randn(9, 2), 2), create_question_pairs()),
    "scaled siamese": lambda: (convexify(SiameseLSTM(torch.randn(9, 2), 2), 0.5), create_question_pairs()),
    "attention": lambda: (nn.Sequential(nn.TransformerEncoderLayer(4, 2, 4), nn.Flatten()), torch.randn(8, 2, 4)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", MODEL_BUILDERS)
def test_eigenvalues_match_dense_hessian(case):
    torch.manual_seed(0)
    (model, inputs), targets = MODEL_BUILDERS[case](), torch.arange(8) % 2
    ranges = extreme_eigenvalues(model, F.cross_entropy, inputs, targets, tolerance=1e-4)
    assert list(ranges) == [name for name, _ in model.named_parameters()]
    for name, eigenvalue_range in ranges.items():
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            expected = compute_dense_eigenvalue_range(model.eval(), inputs, targets, name)
        assert eigenvalue_range == pytest.approx(expected, abs=1e-3 * max(map(abs, expected)) + 1e-8), name


@pytest.mark.parametrize("scale", [1.0, 1e-25])
def test_lanczos_finds_extreme_eigenvalues_of_each_block(scale):
    spectra = torch.zeros(5, 20_000)  # the expected block stays zero
    spectra[1] = torch.linspace(2, 3, 20_000)
    spectra[2, :2] = torch.tensor([1, -0.03])  # one negative eigenvalue and a large null space
    spectra[3, :200] = torch.cat([torch.logspace(0, -3, 199), torch.tensor([-0.03])])
    spectra[4] = 5
    eigenvalue_range = estimate_eigenvalue_ranges(lambda vector: scale * spectra * vector, spectra, 0.01) / scale
    torch.testing.assert_close(eigenvalue_range.float(), torch.stack(spectra.aminmax(dim=1), 1), atol=0.01, rtol=0)


def test_measurement_is_deterministic_and_has_no_side_effects():
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Tanh().eval(), nn.Linear(5, 2))
    batch = torch.randn(6, 4), torch.arange(6) % 2
    model[0].weight.grad = torch.ones(5, 4)
    state, random_state = {key: value.clone() for key, value in model.state_dict().items()}, torch.get_rng_state()
    expected = extreme_eigenvalues(model, F.cross_entropy, *batch)
    with torch.inference_mode():
        assert extreme_eigenvalues(model, F.cross_entropy, *batch, ["0.weight"]) == {"0.weight": expected["0.weight"]}
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [module.training for module in model] == [True, True, True, False, True]
    assert model[0].weight.grad.eq(1).all() and model[0].bias.grad is None


def test_linear_loss_gives_zero_and_nan_loss_gives_nan():
    model, x = nn.Linear(2, 2), torch.ones(3, 2)
    model.unused = nn.Parameter(torch.ones(3))
    assert set(extreme_eigenvalues(model, lambda y, _: y.sum(), x, None).values()) == {(0, 0)}
    ranges = extreme_eigenvalues(model, F.cross_entropy, x * math.nan, torch.zeros(3).long())
    assert all(map(math.isnan, ranges["weight"]))


def test_invalid_arguments_raise():
    model, x = nn.Linear(2, 2), torch.ones(3, 2)
    with pytest.raises(UserError, match=r"named wieght\. Choose from: weight, bias"):
        extreme_eigenvalues(model, F.mse_loss, x, x, ["wieght"])
    with pytest.raises(UserError, match=r"returned shape \(3, 2\)"):
        extreme_eigenvalues(model, nn.MSELoss(reduction="none"), x, x)
    with pytest.raises(UserError, match="lazy layers"):
        extreme_eigenvalues(nn.LazyLinear(2), F.mse_loss, x, x)
    assert model.training
