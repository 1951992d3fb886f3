import numpy as np
import pytest
import torch

from hcore_init.data.splitting import hold_out_validation
from hcore_init.data.tensors import Data, Split
from hcore_init.errors import UserError


def create_data(class_sizes, seed=0):
    """Each input is its own index."""
    targets = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    split = Split(torch.arange(len(targets))[:, None], torch.from_numpy(targets))
    return Data(split, split, tuple(map(str, range(len(class_sizes)))))


@pytest.mark.parametrize(
    ("class_sizes", "size", "expected_counts"),
    [
        ([1292, 8], 0.1, [129, 1]),
        ([1298, 2], 0.1, [129, 1]),
        ([600, 300, 100], 50, [30, 15, 5]),
        ([50, 0, 1, 49], 10, [5, 0, 0, 5]),
        ([3, 40, 20], 2, [0, 1, 1]),
    ],
)
def test_stratified_split_has_expected_class_counts(class_sizes, size, expected_counts):
    validation = hold_out_validation(create_data(class_sizes), size, stratify=True).validation
    assert validation.targets.bincount(minlength=len(class_sizes)).tolist() == expected_counts


@pytest.mark.parametrize("seed", range(10))
def test_stratified_split_is_proportional_partition(seed):
    class_sizes = np.random.default_rng(seed).integers(10, 200, 6)
    original_data = create_data(class_sizes, seed)
    data = hold_out_validation(original_data, 0.2, stratify=True)
    indices = torch.cat([data.train.inputs, data.validation.inputs]).flatten()
    assert sorted(indices.tolist()) == list(range(class_sizes.sum()))
    assert torch.equal(original_data.train.targets[indices], torch.cat([data.train.targets, data.validation.targets]))
    np.testing.assert_allclose(data.validation.targets.bincount(), 0.2 * class_sizes, atol=1)


@pytest.mark.parametrize("size", [0.001, 19, 20])
def test_empty_or_oversized_split_is_rejected(size):
    with pytest.raises(UserError, match=f"validation={size} holds out .* between 1 and 18"):
        hold_out_validation(create_data([10, 10]), size, stratify=True)
