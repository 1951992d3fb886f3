import json
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.datasets import load_digits

from hcore_init import load_model, load_runs, records
from hcore_init.data.loader import load_data
from hcore_init.errors import UserError
from hcore_init.sweep.api import create_plan, run_plan

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"
RNG = np.random.default_rng(0)
LABELS = np.arange(60) % 3
IMAGES = (RNG.integers(0, 200, (60, 8, 6, 3)) + 20 * LABELS[:, None, None, None]).astype(np.uint8)
TABLE = RNG.normal(size=(60, 3)) * [1, 100, 20] + 10 * LABELS[:, None] + [0, 0, 1.7e9]
# It has BatchNorm statistics to restore, and does not stack, so no kernel is compiled.
SMALL_RESNET = ("model=cifar_resnet20", "model.channels=[4]", "model.blocks_per_stage=1")
MODEL_SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.projection = torch.randn(3, 5)  # not in the state_dict
        self.head = torch.nn.LazyLinear(num_classes)

    def forward(self, inputs):
        return {"logits": self.head(torch.relu(inputs @ self.projection))}
"""


@pytest.fixture
def train_run(tmp_path, monkeypatch, cache_compositions):
    """Train one epoch in `tmp_path`, and return the run's record."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def train_one_epoch(*overrides):
        run_plan(create_plan(["epochs=1", "workers=1", "device=cpu", "wandb.mode=disabled", *overrides]))
        (record,) = records.read_records("runs")
        return record

    return train_one_epoch


def save_npz(inputs):
    np.savez("own.npz", x_train=inputs[:40], y_train=LABELS[:40], x_test=inputs[40:], y_test=LABELS[40:])
    return "dataset=npz", "dataset.path=own.npz"


def remove_preprocessing(record):
    """Rewrite `run.json` as it was before it stored `preprocessing`."""
    info = json.loads((record.directory / records.INFO_FILE).read_text())
    info.pop("revision", None)
    info["data"] = {key: info["data"][key] for key in info["data"].keys() - {"preprocessing", "model_arguments"}}
    records.write_info(record.directory, info)


def assert_reproduces_metrics(record, inputs, targets, **options):
    model = load_model(str(record.directory), **options)
    assert not any(module.training for module in model.modules())
    logits, targets = model(inputs).detach(), torch.as_tensor(targets)
    assert 100 * (logits.argmax(1) == targets).double().mean() == pytest.approx(record.rows[-1]["test_accuracy"], 1e-5)
    assert F.cross_entropy(logits, targets) == pytest.approx(record.rows[-1]["test_loss"], rel=1e-4)


def test_load_runs_matches_stored_files():
    runs = load_runs(str(RESULTS_DIRECTORY))
    assert set(runs["run"]) == {path.name for path in (RESULTS_DIRECTORY / "runs").iterdir()}
    assert runs.columns.is_unique and not runs.duplicated(["setting", "seed", "epoch"]).any()
    for directory in runs["directory"].unique()[::50]:
        rows, config = runs[runs["directory"] == directory], records.read_record(directory).run_config
        expected = pd.read_csv(Path(directory, "metrics.csv"))
        pd.testing.assert_frame_equal(rows[expected.columns].reset_index(drop=True), expected, check_dtype=False)
        assert set(rows["optimizer.lr"]) == {config.optimizer.options["lr"]}
        assert set(rows["init.name"]) == {config.init.name}
    assert (120, 84) in runs.groupby("model.hidden", sort=False).groups
    assert runs.groupby("setting")["seed"].nunique().max() > 1


def test_load_runs_counts_a_copied_run_once_and_prefers_the_completed_copy(tmp_path, caplog):
    first_run, second_run = sorted((RESULTS_DIRECTORY / "runs").iterdir())[:2]
    for source, name in ((first_run, "a_unfinished"), (first_run, "b"), (first_run, "backup/b"), (second_run, "c")):
        shutil.copytree(source, tmp_path / name)
    records.write_info(tmp_path / "a_unfinished", records.read_info(first_run) | {"status": "running"})
    runs = load_runs(tmp_path)
    assert list(runs["directory"].unique()) == [str(tmp_path / "b"), str(tmp_path / "c")]
    assert "2 duplicate run(s)" in caplog.text


def test_directory_without_runs_is_an_error(tmp_path):
    with pytest.raises(UserError, match="has no runs"):
        load_runs(tmp_path)


def test_builtin_model_takes_each_stored_layout(train_run):
    record = train_run("dataset=digits", *SMALL_RESNET)
    digits, test_indices = load_digits(), np.random.RandomState(0).permutation(1797)[:500]
    for inputs in (digits.data, digits.images, torch.tensor(digits.images[:, None], dtype=torch.uint8)):
        assert_reproduces_metrics(record, inputs[test_indices], digits.target[test_indices])
    with pytest.raises(UserError, match="Do not scale or normalize"):
        load_model(record.directory)(digits.images / 16)
    with pytest.raises(UserError, match=r"samples of shape \(1, 8, 8\), and got shape \(2, 7, 7\)"):
        load_model(record.directory)(torch.zeros(2, 7, 7))
    remove_preprocessing(record)
    assert_reproduces_metrics(record, digits.data[test_indices], digits.target[test_indices])


@pytest.mark.parametrize(
    ("inputs", "overrides"),
    [
        (IMAGES, []),
        (IMAGES, ["dataset.channels=1"]),
        (IMAGES, ["precision=bf16"]),
        (IMAGES[..., 0] / 255, ["dataset.channels=3", "validation=0.2"]),
        (IMAGES[:, :3, :3], ["dataset.layout=channels_last"]),
    ],
)
def test_npz_model_takes_arrays_as_saved_and_needs_no_data(train_run, inputs, overrides):
    record = train_run(*save_npz(inputs), *SMALL_RESNET, *overrides)
    Path("own.npz").unlink()
    assert_reproduces_metrics(record, inputs[40:], LABELS[40:])


@pytest.mark.parametrize("images", [IMAGES, IMAGES[..., 0].astype(np.uint16)])
def test_folder_model_takes_decoded_pixels(train_run, images):
    for index, (pixels, label) in enumerate(zip(images, LABELS, strict=True)):
        directory = Path("images", "train" if index < 40 else "test", "abc"[label])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / f"{index}.png")
    record = train_run("dataset=folder", "dataset.path=images", *SMALL_RESNET)
    shutil.rmtree("images")
    assert_reproduces_metrics(record, images[40:], LABELS[40:])
    assert load_model(record.directory).classes == ("a", "b", "c")


def test_quora_model_reads_word_vectors_again(train_run):
    rows = [f"is {index % 7}\tis it {index % 5}\t{index % 2}\n" for index in range(30)]
    Path("pairs.tsv").write_text("question1\tquestion2\tis_duplicate\n" + "".join(rows))
    Path("vectors.txt").write_text("is 1 2\nit 2 -1\n")
    sizes = [f"dataset.{name}_size=10" for name in ("train", "validation", "test")]
    record = train_run("dataset=quora", "dataset.path=pairs.tsv", "dataset.vectors=vectors.txt", "delta=0.5", *sizes)
    test = load_data(record.run_config).test
    Path("vectors.txt").rename("moved.txt")
    with pytest.raises(UserError, match=r"lacks the model's embeddings.*vectors\.txt: No such file"):
        load_model(record.directory)
    assert_reproduces_metrics(record, test.inputs, test.targets, vectors_path="moved.txt")


def test_older_record_recomputes_normalization_or_names_it(train_run):
    record = train_run(*save_npz(IMAGES), *SMALL_RESNET)
    remove_preprocessing(record)
    assert_reproduces_metrics(record, IMAGES[40:], LABELS[40:])
    save_npz(IMAGES // 2)
    with pytest.raises(UserError, match=r"run\.json lacks the shape and normalization.*own\.npz has changed"):
        load_model(record.directory)


def test_custom_model_is_rebuilt_from_seed_and_unchanged_source(train_run, request):
    request.addfinalizer(lambda: sys.modules.pop("projected_model", None))
    Path("projected_model.py").write_text(MODEL_SOURCE)
    record = train_run(*save_npz(TABLE), "model=custom", "model._target_=projected_model.Net")
    torch_state, python_state = torch.manual_seed(123).get_state(), random.getstate()
    assert_reproduces_metrics(record, TABLE[40:], LABELS[40:])
    assert torch.equal(torch.get_rng_state(), torch_state) and random.getstate() == python_state

    Path("projected_model.py").write_text(MODEL_SOURCE + "UNUSED = 1\n")
    with pytest.raises(UserError, match=r"source of projected_model\.Net.*has changed"):
        load_model(record.directory)
    assert_reproduces_metrics(record, TABLE[40:], LABELS[40:], check_source=False)


def test_attributes_that_training_changed_are_restored(train_run, request):
    request.addfinalizer(lambda: sys.modules.pop("projected_model", None))
    Path("projected_model.py").write_text(MODEL_SOURCE)
    record = train_run(*save_npz(TABLE), "model=custom", "model._target_=projected_model.Net")
    torch.save({"projection": torch.ones(3, 5)}, record.directory / records.ATTRIBUTES_FILE)
    assert torch.equal(load_model(record.directory).network.projection, torch.ones(3, 5))


def test_record_without_model_is_an_error(tmp_path):
    run_directory = shutil.copytree(min((RESULTS_DIRECTORY / "runs").iterdir()), tmp_path / "run")
    with pytest.raises(UserError, match=r"lacks weights\.pt"):
        load_model(run_directory)
    (run_directory / "weights.pt").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"Cannot read .*weights\.pt"):
        load_model(run_directory)
    records.write_info(run_directory, {"status": "diverged"})
    with pytest.raises(UserError, match="its status is diverged"):
        load_model(run_directory)
    shutil.copytree(run_directory, tmp_path / "other")
    with pytest.raises(UserError, match="has 2 runs"):
        load_model(tmp_path)
