import copy
import gc
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

# No test may access the network, or log to the W&B account of the user who runs it.
os.environ.pop("WANDB_API_KEY", None)
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HF_HUB_OFFLINE="1", MPLBACKEND="Agg")
os.environ["OMP_NUM_THREADS"] = "1"
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # Triton's interpreter runs the CUDA kernels with NumPy

# At the default of 2,000 allocations, collections often traverse all of torch, transformers and the collected tests.
gc.set_threshold(100_000)

_compositions = {}


@pytest.fixture
def triton_interpreter(monkeypatch):
    language = pytest.importorskip("triton.language")
    if not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("Triton compiles for this machine's GPU")
    from triton.runtime.interpreter import interpreter_builder

    # The interpreter has no libdevice. It computes its overflow checks, but asserts them only in debug mode.
    monkeypatch.setattr("triton.language.extra.libdevice.tanh", lambda x: 2 * language.sigmoid(2 * x) - 1)
    monkeypatch.setattr(interpreter_builder, "options", replace(interpreter_builder.options, sanitize_overflow=False))


@pytest.fixture
def cache_compositions(monkeypatch):
    """Reuse the configs that Hydra has composed from the shipped files, with the same overrides, in earlier tests."""
    from hydra._internal.config_loader_impl import ConfigLoaderImpl

    def wrap_with_cache(method):
        def call_cached(loader, *args, **kwargs):
            cache_key = repr([method.__name__, str(loader.get_search_path()), args, kwargs])
            if re.search(r"file://|command-line|searchpath|env_copy|oc\.env", cache_key):  # the test's own inputs
                return method(loader, *args, **kwargs)
            if cache_key not in _compositions:
                _compositions[cache_key] = method(loader, *args, **kwargs)
            result = copy.deepcopy(_compositions[cache_key])  # Hydra reloads its plugins, which breaks `pickle`
            if method.__name__ == "load_configuration":
                result.hydra.runtime.cwd = str(Path.cwd())
            return result

        return call_cached

    for name in ("load_configuration", "compute_defaults_list"):
        monkeypatch.setattr(ConfigLoaderImpl, name, wrap_with_cache(getattr(ConfigLoaderImpl, name)))
