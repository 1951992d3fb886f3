import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from hcore_init.data.sources import has_validation_split, resolve_dataset
from hcore_init.errors import UserError


def write_datasets(directory, value):
    """One of each kind of data. Another `value` changes the contents and no file's size."""
    for name in ("train/a", "train/b", "test/a"):
        (directory / "images" / name).mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), value).save(directory / "images" / name / "1.bmp")
    np.savez(directory / "own.npz", x_train=[0, 1], y_train=[0, 1], x_test=[0, 1], y_test=[0, value])
    (directory / "quora.tsv").write_text(f"question1\tquestion2\tis_duplicate\nA\tB\t{value}\n")
    (directory / "glove.txt").write_text(f"a 0 {value}\n")


@pytest.mark.parametrize(
    ("name", "key", "file_name"),
    [
        ("npz", "path", "own.npz"),
        ("folder", "path", "images"),
        ("quora", "path", "quora.tsv"),
        ("quora", "vectors", "glove.txt"),
    ],
)
def test_fingerprint_depends_on_contents_and_not_on_path(resolve_section, tmp_path, monkeypatch, name, key, file_name):
    write_datasets(tmp_path / "data", 0)
    original_fingerprint = resolve_section(name, **{key: tmp_path / "data" / file_name})["fingerprint"]
    shutil.copytree(tmp_path / "data", tmp_path / "moved")
    os.utime(tmp_path / "moved" / file_name, (1, 1))
    monkeypatch.chdir(tmp_path)
    moved_section = resolve_section(name, **{key: f"moved/{file_name}"})
    assert (moved_section["fingerprint"], moved_section[key]) == (
        original_fingerprint,
        str(tmp_path / "moved" / file_name),
    )
    write_datasets(tmp_path / "moved", 1)
    assert resolve_section(name, **{key: f"moved/{file_name}"})["fingerprint"] != original_fingerprint


def test_fingerprint_depends_on_labels_and_not_on_hidden_files(resolve_section, tmp_path):
    write_datasets(tmp_path, 0)
    original_fingerprint = resolve_section("folder", path=tmp_path / "images")
    (tmp_path / "images/train/a/.DS_Store").write_text("view options")
    assert resolve_section("folder", path=tmp_path / "images") == original_fingerprint
    (tmp_path / "images/test/a").rename(tmp_path / "images/test/b")
    assert resolve_section("folder", path=tmp_path / "images") != original_fingerprint


@pytest.mark.parametrize("file_name", ["own.npz", "images"])
def test_path_of_custom_loader_is_fingerprinted(tmp_path, file_name):
    config, fingerprints = {"name": "mine", "_target_": "mine.load", "path": tmp_path / file_name}, set()
    for value in (0, 1, 0):
        write_datasets(tmp_path, value)
        fingerprints.add(resolve_dataset(config, tmp_path)["fingerprint"])
    assert len(fingerprints) == 2


def test_fingerprint_covers_validation_arrays(resolve_section, tmp_path):
    arrays = dict.fromkeys(("x_train", "y_train", "x_test", "y_test", "y_val"), np.arange(2))
    fingerprints = set()
    for value in (0, 1):
        np.savez(tmp_path / "own.npz", x_val=[2, value], **arrays)
        fingerprints.add(resolve_section("npz", path=tmp_path / "own.npz")["fingerprint"])
    assert len(fingerprints) == 2


def test_validation_split_is_detected_without_loading(create_config, tmp_path):
    def detect_validation_splits():
        configs = [create_config("npz", path=tmp_path / "own.npz"), create_config("folder", path=tmp_path / "images")]
        return [has_validation_split(config.dataset) for config in configs]

    write_datasets(tmp_path, 0)
    assert detect_validation_splits() == [False, False]
    shutil.copytree(tmp_path / "images/test", tmp_path / "images/val")
    np.savez(tmp_path / "own.npz", **{f"{prefix}_{name}": [0] for prefix in "xy" for name in ("train", "test", "val")})
    assert detect_validation_splits() == [True, True]


def test_section_without_path_is_unchanged(resolve_section):
    expected = {"name": "cifar10", "_target_": "hcore_init.data.vision.cifar10", "mean": 0.5, "std": 0.5}
    assert resolve_section("cifar10") == expected


def test_quora_files_are_found_in_order_of_preference(resolve_section, tmp_path):
    def create_file(name):
        path = tmp_path / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return str(path)

    with pytest.raises(UserError, match=r"quora_duplicate_questions\.tsv.*Put it in .*data, or give dataset\.path"):
        resolve_section("quora")
    pairs_path = create_file("QQP/train.tsv")
    with pytest.raises(UserError, match=r"glove\.840B\.300d\.txt.*Put it in .*data, or give dataset\.vectors"):
        resolve_section("quora")
    vectors_path = create_file("glove.6B/glove.6B.50d.txt")
    assert (resolve_section("quora")["path"], resolve_section("quora")["vectors"]) == (pairs_path, vectors_path)
    create_file("glove.6B/glove.6B.100d.txt")
    with pytest.raises(UserError, match=r"Choose one.*100d.*50d"):
        resolve_section("quora")
    for preferred_name in ("glove.6B/glove.6B.300d.txt", "glove.840B.300d.txt"):
        assert create_file(preferred_name) == resolve_section("quora")["vectors"]


@pytest.mark.parametrize(("path", "message"), [(None, "needs dataset.path="), ("typo", "typo does not exist")])
def test_missing_path_is_named(resolve_section, path, message):
    with pytest.raises(UserError, match=message):
        resolve_section("npz", path=path)


def test_resolving_imports_neither_torch_nor_pandas(resolve_section, tmp_path):
    data_directory = tmp_path / "data"
    write_datasets(data_directory, 0)
    configs = [
        resolve_section("quora"),
        resolve_section("npz", path=data_directory / "own.npz"),
        resolve_section("folder", path=data_directory / "images"),
    ]
    script = f"""
import pathlib, sys
from hcore_init.data.sources import resolve_dataset
assert all(resolve_dataset(config, pathlib.Path()) == config for config in {configs!a})
assert not {{"torch", "pandas"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
