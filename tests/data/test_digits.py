import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from hcore_init.errors import UserError


def test_splits_partition_the_samples(load_dataset, tmp_path):
    data = load_dataset("digits")
    rows = [torch.cat([split.inputs.flatten(1), split.targets[:, None]], 1) for split in (data.train, data.test)]
    assert sorted(torch.cat(rows).tolist()) == sorted(np.column_stack(load_digits(return_X_y=True)).tolist())
    assert (len(data.train), len(data.test)) == (1297, 500)
    std, mean = torch.std_mean(data.normalize(data.train.inputs))
    assert abs(mean) < 0.05 and abs(std - 1) < 0.05
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(("validation", "sample_count"), [(0.1, 130), (200, 200)])
def test_builtin_data_validates_on_last_training_samples(load_dataset, validation, sample_count):
    train, data = load_dataset("digits").train, load_dataset("digits", validation=validation)
    assert torch.equal(data.train.inputs, train.inputs[:-sample_count])
    assert torch.equal(data.validation.inputs, train.inputs[-sample_count:])


@pytest.mark.parametrize("option", [{"test_size": 1797}, {"test_size": 0.2}, {"std": 0}, {"split_seed": "x"}])
def test_invalid_option_is_named(load_dataset, option):
    with pytest.raises(UserError, match=f"dataset.{next(iter(option))}="):
        load_dataset("digits", **option)
