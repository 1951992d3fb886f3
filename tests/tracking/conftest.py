import os
import threading

import pytest

from hcore_init import records
from hcore_init.tracking import client, sender, tracker
from tests.tracking.mock_server import MockServer

REINITIALIZATION_EPOCH = 2


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A mock server, which is the only one that the client knows. There is no API key and no user setting."""
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HOME", "NETRC", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
            monkeypatch.setenv(name, str(tmp_path / name.lower()))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sender, "_printed_notices", set())
        monkeypatch.setattr(tracker, "POLL_INTERVAL_SECONDS", 0.01)
        client.stop_session()  # a session from an earlier test would keep its own server URL
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def isolate_from_network(server):
    """Give every test in this directory the mock server."""


@pytest.fixture
def api_key(server, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)


@pytest.fixture
def make_record(tmp_path):
    """Write a branch to disk. Its test accuracy peaks at 60 in epoch 3."""

    def write_record(
        epoch_count=4,
        status="finished",
        name=None,
        runs_directory=tmp_path / "runs",
        training_id="a1",
        extra_columns=None,
        **config_overrides,
    ):
        config = {
            "dataset": {"name": "cifar10", "_target_": "hcore_init.data.vision.cifar10"},
            "model": {"name": "cifar_cnn", "_target_": "hcore_init.models.networks.cnn"},
            "init": {"name": "hcore", "_target_": "hcore_init.hcore_normal_", "pretrained": True, "noise": 1.0},
            "optimizer": {"_target_": "torch.optim.SGD", "lr": 0.001},
            "pretrain_epochs": REINITIALIZATION_EPOCH,
            "layers": "all",
            "epochs": 4,
            "batch_size": 64,
            "seed": 0,
            "runs_dir": str(runs_directory),
        } | config_overrides
        info = {"status": status, "seconds": 1.5, "data": {"classes": list("abcde")}, "reinitialisations": []}
        if training_id:
            info["training_id"] = training_id
        if epoch_count > REINITIALIZATION_EPOCH:
            histogram = {"counts": [3, 5], "edges": [0.0, 0.5, 1.0]}
            layer = {"name": "features.0", "rms_ratio": 1.5, "positive_cores": histogram, "negative_cores": histogram}
            info["reinitialisations"].append({"epoch": REINITIALIZATION_EPOCH, "layers": [layer]})
        rows = []
        for epoch in range(1, epoch_count + 1):
            metrics = {"train_loss": 1 / 2**epoch, "test_loss": 2 / 2**epoch, "test_accuracy": 60.0 - abs(epoch - 3)}
            rows.append({"epoch": epoch} | metrics | (extra_columns or {}))
        directory = runs_directory / (name or f"cifar10-hcore-seed{config['seed']}-0a1b2c3d")
        records.write_config(directory, config)
        records.write_rows(directory, rows)
        records.write_info(directory, info)
        return records.Record(directory, config, info, rows)

    return write_record
