"""The check after loading, on `Data` objects such as any loader can return."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import datasets
from sklearn.model_selection import train_test_split

from hcore_init.data.consistency import check_data
from hcore_init.data.tensors import Data, Split
from hcore_init.errors import UserError

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (120, 48)) * (RNG.random((120, 48)) < 0.3)
FEATURES = RNG.normal(size=(120, 4))


def create_split(inputs, targets=None):
    targets = np.arange(len(inputs)) % 2 if targets is None else targets
    return Split(torch.tensor(inputs, dtype=torch.float32), torch.tensor(targets))


def create_data(train_inputs, test_inputs):
    return Data(create_split(train_inputs), create_split(test_inputs), ("a", "b"))


RESCALINGS = {
    "unit_interval": lambda pixels: pixels / 255,
    "16_bit": lambda pixels: pixels * 257,
    "symmetric_interval": lambda pixels: pixels / 127.5 - 1,
    "centered": lambda pixels: pixels - pixels.mean(),
}


@pytest.mark.parametrize("sample_shape", [(48,), (6, 8), (3, 4, 4)])
@pytest.mark.parametrize("split_name", ["train", "test", "validation"])
@pytest.mark.parametrize("rescaling", RESCALINGS)
def test_rescaled_split_is_rejected(sample_shape, split_name, rescaling):
    arrays = dict(zip(("train", "test", "validation"), np.split(PIXELS.reshape(-1, *sample_shape), 3), strict=True))
    arrays[split_name] = RESCALINGS[rescaling](arrays[split_name])
    data = Data(classes=("a", "b"), **{name: create_split(inputs) for name, inputs in arrays.items()})
    with pytest.raises(UserError, match=r"source: .* different scales"):
        check_data(data, "source")


def test_unit_and_symmetric_intervals_are_distinguished():
    with pytest.raises(UserError, match="from 0 to 1 in train, and from -1 to"):
        check_data(create_data(PIXELS[:80] / 255, PIXELS[80:] / 127.5 - 1), "source")


@pytest.mark.parametrize("factor", [1e-3, 100])
def test_one_feature_in_another_unit_is_named(factor):
    with pytest.raises(UserError, match="different scales: feature 2 "):
        check_data(create_data(FEATURES[:80], FEATURES[80:] * [1, 1, factor, 1]), "source")


DISTRIBUTIONS = {
    "heavy_tails": lambda rng, shape: rng.standard_cauchy(shape),
    "log_normal": lambda rng, shape: rng.lognormal(0, 4, shape),
    "sparse": lambda rng, shape: rng.lognormal(0, 3, shape) * (rng.random(shape) < 0.02),
    "bimodal": lambda rng, shape: rng.choice([1e-3, 1e3], shape),
    "counter": lambda rng, shape: np.arange(shape[0])[:, None] + rng.random(shape),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("test_size", "feature_count"), [(4, 1), (10, 30), (100, 200)])
def test_splits_of_one_distribution_are_accepted(distribution, test_size, feature_count):
    for seed in range(5):
        inputs = DISTRIBUTIONS[distribution](np.random.default_rng(seed), (300, feature_count))
        data = create_data(inputs[:-test_size], inputs[-test_size:])
        if len(data.test.inputs.unique(dim=0)) > 1:
            check_data(data, "source")


def test_later_dates_in_test_split_are_accepted():
    train_inputs, test_inputs = FEATURES[:80].copy(), FEATURES[80:].copy()
    train_inputs[:, 0], test_inputs[:, 0] = np.arange(80), np.arange(1000, 1040)
    check_data(create_data(train_inputs, test_inputs), "source")


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_real_data_is_accepted_unless_one_split_is_standardized(name):
    inputs = getattr(datasets, f"load_{name}")().data
    for seed in range(5):
        train_inputs, test_inputs = train_test_split(inputs, test_size=0.15, random_state=seed)
        check_data(create_data(train_inputs, test_inputs), name)
    standardized_inputs = (train_inputs - train_inputs.mean(0)) / (train_inputs.std(0) + 1e-9)
    with pytest.raises(UserError, match="different scales"):
        check_data(create_data(standardized_inputs, test_inputs), name)


@pytest.mark.parametrize(
    ("classes", "train_targets", "test_targets", "message"),
    [
        ("abcd", [0, 1], [2, 3], "shares no class with the train split: it has 'c', 'd', and train has 'a', 'b'"),
        ("0123", [1, 2, 3], [0, 1, 2], "shifted or renamed: only it has the class.* '0', and only train has '3'"),
        (("Cat", "cat", "dog"), [1, 2], [0, 1, 2], "'Cat' of the test split is spelled 'cat' in train"),
        ("abc", [0, 1], [0, 1, 1, 2], "10 of the 40 test samples have the label 'c', which no training sample has"),
        (("-1", "0", "1"), [1, 2], [0] + [1, 2] * 20, "label -1 .* marks unlabeled samples"),
        (("-1", "0", "1", "2"), [0, 1, 2, 3], [0, 1, 2, 3], "label -1 .* marks unlabeled samples"),
        (("-100", "0", "1"), [0, 1, 2], [1, 2], "label -100 .* marks unlabeled samples"),
        ("ab", [0], [0, 1], "1 training class"),
        ("ab", [0, 1], [1, 2], "test split has targets from 1 to 2"),
    ],
)
def test_mismatched_classes_are_rejected(classes, train_targets, test_targets, message):
    train = create_split(FEATURES[:80], np.resize(train_targets, 80))
    test = create_split(FEATURES[80:], np.resize(test_targets, 40))
    with pytest.raises(UserError, match=message):
        check_data(Data(train, test, tuple(classes)), "source")


@pytest.mark.parametrize("labels", [(-1, 1), (-1, 0), (-1, 0, 1), (-2, -1, 0, 1, 2)])
def test_signed_classes_are_accepted(labels):
    split = create_split(FEATURES, np.arange(120) % len(labels))
    check_data(Data(split, split, tuple(map(str, labels))), "source")


def test_integer_regression_targets_are_rejected():
    inputs, measurements = datasets.load_diabetes(return_X_y=True)
    values, targets = np.unique(measurements, return_inverse=True)
    train, test = create_split(inputs[:350], targets[:350]), create_split(inputs[350:], targets[350:])
    with pytest.raises(UserError, match=r"350 training samples have \d+ distinct labels.* Only classification"):
        check_data(Data(train, test, tuple(map(str, values))), "source")


def test_one_training_sample_for_each_class_is_accepted():
    train, test = create_split(FEATURES[:40], np.arange(40)), create_split(FEATURES[40:], np.arange(80) % 40)
    check_data(Data(train, test, tuple(map(str, range(40)))), "source")


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (create_split(np.ones((40, 4))), "is constant: all 40 samples"),
        (create_split(np.tile(FEATURES[0], (40, 1))), "is constant"),
        (create_split(np.where(FEATURES > 2, np.inf, FEATURES)), "NaN or infinite"),
        (create_split(FEATURES, np.zeros(7, np.int64)), "one int64 target for each"),
        (create_split(FEATURES[:, :3]), r"shape \(3,\)"),
    ],
)
@pytest.mark.parametrize("split_name", ["train", "test"])
def test_invalid_split_is_rejected(split_name, split, message):
    with pytest.raises(UserError, match=message):
        check_data(replace(create_data(FEATURES[:80], FEATURES[80:]), **{split_name: split}), "source")
