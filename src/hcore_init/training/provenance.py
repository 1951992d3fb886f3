"""The entries of `run.json` that say which software, hardware and data trained a run."""

import json
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from hcore_init.data.tensors import Data


def collect_provenance(data: Data, device: torch.device) -> dict[str, Any]:
    versions = {name: metadata.version(name) for name in ("hcore-init", "torch", "numba")}
    return {
        "versions": versions | {"python": platform.python_version()},
        "commit": _find_commit(),
        "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else get_processor_name(),
        "device": device.type,
        "data": data.describe(),
    }


def get_processor_name() -> str:
    """The processor's model and the instruction set that torch uses on it."""
    name = platform.machine()
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            name = match[1]
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


@cache
def _find_commit() -> str | None:
    """The commit of a checkout, or of an installation from a git URL."""
    checkout = Path(__file__).parents[3]
    if (checkout / ".git").exists() and (checkout / "src" / "hcore_init").is_dir():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
    origin = json.loads(metadata.distribution("hcore-init").read_text("direct_url.json") or "{}")
    commit: str | None = origin.get("vcs_info", {}).get("commit_id")
    return commit
