import re

import pytest

from hcore_init.records import read_record
from hcore_init.tracking.metadata import build_init_arguments, compute_wandb_id, redact_paths

SGD = {"_target_": "torch.optim.SGD", "lr": 0.001}


def get_group(record):
    return build_init_arguments(record)["group"]


@pytest.mark.parametrize(
    ("first_overrides", "second_overrides"),
    [
        ({"seed": 0}, {"seed": 1}),
        ({}, {"runs_dir": "elsewhere", "device": "cuda"}),
        ({"optimizer": SGD | {"dampening": 0}}, {"optimizer": SGD | {"dampening": 0.0}}),
        ({"delta": 2}, {"delta": 2.0}),
        ({}, {"label_noise": None}),
    ],
)
def test_equivalent_configs_share_a_group(make_record, first_overrides, second_overrides):
    assert get_group(make_record(**first_overrides)) == get_group(make_record(**second_overrides))


def test_each_setting_has_its_own_group(make_record):
    variants = [
        {},
        {"optimizer": SGD | {"dampening": 0.1}},
        {"label_noise": 0.4},
        {"batch_size": 32},
        {"model": {"name": "cifar_cnn", "_target_": "net.Net", "weights": "/a/weights.pt"}},
        {"model": {"name": "cifar_cnn", "_target_": "net.Net", "weights": "/b/weights.pt"}},
    ]
    groups = [get_group(make_record(**overrides)) for overrides in variants]
    assert len(set(groups)) == len(variants)
    assert re.fullmatch(r"cifar10 hcore N=2 all [0-9a-f]{8}", groups[0])
    assert groups[2].startswith("cifar10 hcore N=2 all noise=0.4 ")


def test_runs_that_a_revision_affects_are_in_separate_groups(make_record):
    old_record, new_record = make_record(), make_record()
    new_record.info["revision"] = 1
    assert get_group(old_record) != get_group(new_record)


def test_config_names_the_method(make_record):
    base_init = {"name": "orthogonal", "_target_": "example.orthogonal_"}
    config = build_init_arguments(make_record(layers=["fc1", "fc2"], repeat_every=5, base_init=base_init))["config"]
    assert config["method"] == "hcore N=2 fc1+fc2 every=5 base=orthogonal"
    assert config["method_name"] == "Hcore-Init"


def test_ids_are_distinct_and_valid_for_any_directory_name(make_record):
    names = ["a,b", "a;b", "a_b", "=<script>%'", "x" * 200 + "1", "x" * 200 + "2"]
    wandb_ids = {compute_wandb_id(make_record(name=name)) for name in names}
    assert len(wandb_ids) == len(names)
    assert all(re.fullmatch(r"[\w.-]{1,64}", wandb_id, re.ASCII) for wandb_id in wandb_ids)


def test_id_without_training_id_is_stable_and_depends_on_the_training(make_record):
    def make_old_record(epoch_count, first_loss):
        return make_record(epoch_count, "running", training_id=None, extra_columns={"train_loss": first_loss})

    record = make_old_record(2, first_loss=1 / 3)
    expected_id = compute_wandb_id(record)
    assert compute_wandb_id(read_record(record.directory)) == expected_id  # the file has fewer digits
    assert compute_wandb_id(make_old_record(5, first_loss=1 / 3)) == expected_id
    assert compute_wandb_id(make_old_record(2, first_loss=0.3334)) != expected_id
    assert compute_wandb_id(make_record(2, extra_columns={"train_loss": 1 / 3})) != expected_id


@pytest.mark.parametrize(
    "path", ["/home/me/a.pt", "~/a.pt", "../a.pt", "private/a.pt", r"C:\Users\me\a.pt", "file:///home/me/a.pt"]
)
def test_paths_are_redacted_at_any_depth(path):
    redacted = redact_paths({"width": 3, "activation": "relu", "stages": [{"weights": path}], path: 1})
    placeholder = redacted["stages"][0]["weights"]
    assert re.fullmatch(r"<path [0-9a-f]{8}>", placeholder)
    assert redacted == {"width": 3, "activation": "relu", "stages": [{"weights": placeholder}], placeholder: 1}
