"""Whole sweeps on CUDA agree with the CPU, for each feature that moves tensors between the two."""

import pytest

from tests.training.helpers import SimulatedKill, read_rows

pytestmark = pytest.mark.gpu

USER_CODE = """
import torch
from torch import nn

def normal_(model, example_input, *, generator):
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.1, generator=generator)

class Mirror:
    def __call__(self, sample):
        return torch.from_numpy(sample.numpy()[..., ::-1].copy())
"""
SMALL_MLP = "model=mlp model.hidden=[8] optimizer.lr=0.01 epochs=3 pretrain_epochs=1"
CUSTOM_INIT = "init=custom init._target_=user_code.normal_"


@pytest.mark.parametrize(
    "overrides",
    [
        "init=gradinit,dash,redo diagnostics_every=2",
        "init=kaiming,hcore optimizer=custom optimizer._target_=torch.optim.NAdam optimizer.lr=0.001",
        "init=kaiming,fire warm_start.fraction=0.5 warm_start.epochs=1 label_noise=0.1",
        "init=kaiming,hcore,dash max_gradient_norm=1000 diagnostics_every=2",
        f"{CUSTOM_INIT} init.pretrained=true,false augmentation=custom augmentation._target_=user_code.Mirror",
    ],
    ids=["batches", "generic optimizer", "warm start", "sequential", "user code"],
)
def test_a_resumed_cuda_sweep_agrees_with_the_cpu(overrides, train_sweep, interrupt_after, write_user_code, capsys):
    write_user_code(USER_CODE)
    expected_specs = train_sweep(f"{SMALL_MLP} {overrides}", "cpu")
    interrupt_after(2)
    with pytest.raises(SimulatedKill):
        train_sweep(f"{SMALL_MLP} {overrides} device=cuda")
    for spec, expected in zip(train_sweep(f"{SMALL_MLP} {overrides} device=cuda"), expected_specs, strict=True):
        losses, expected_losses = ([row["test_loss"] for row in read_rows(run)] for run in (spec, expected))
        assert losses == pytest.approx(expected_losses, rel=0.01)
    assert "Triton" not in capsys.readouterr().err
