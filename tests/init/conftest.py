import pytest
import torch

from tests.init.helpers import build_small_cnn


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def model():
    return build_small_cnn()


@pytest.fixture
def images():
    return torch.randn(4, 3, 8, 8)
