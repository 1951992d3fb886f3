"""The 8×8 handwritten digits that scikit-learn includes, which need no download."""

from pathlib import Path

import torch
from sklearn.datasets import load_digits

from hcore_init.data.checks import check_integer_options
from hcore_init.data.normalization import scale_pixel_statistics
from hcore_init.data.splitting import create_permutation
from hcore_init.data.tensors import Data, Split
from hcore_init.errors import UserError


def digits(data_dir: Path, mean: float, std: float, test_size: int, split_seed: int) -> Data:
    """The target of `dataset=digits`. `configs/dataset/digits.yaml` describes the options."""
    check_integer_options(2, test_size=test_size)
    images, labels = map(torch.from_numpy, load_digits(return_X_y=True))
    samples = Split(images.to(torch.uint8).reshape(-1, 1, 8, 8), labels.long())
    if test_size >= len(samples):
        raise UserError(f"dataset.test_size={test_size} leaves no training samples. Give less than {len(samples)}.")
    permutation = create_permutation(len(samples), split_seed)
    train, test = samples.take(permutation[test_size:]), samples.take(permutation[:test_size])
    return Data(train, test, tuple("0123456789"), *scale_pixel_statistics(mean, std, max_value=16))
