"""Rejects a data set that would not fit in memory, before it is read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from hcore_init.errors import UserError

LIMIT_ENVIRONMENT_VARIABLE = "HCORE_DATA_LIMIT_GB"
# By the controller field of /proc/self/cgroup, which is empty in cgroup v2.
_CGROUP_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def check_memory_limit(required_bytes: int, description: str, hint: str) -> None:
    limit_bytes = _get_memory_limit()
    if required_bytes > limit_bytes:
        raise UserError(
            f"{description} needs {required_bytes / 1e9:,.2f} GB of memory, and the limit is "
            f"{limit_bytes / 1e9:,.2f} GB. {hint}, or raise the limit with the environment variable "
            f"{LIMIT_ENVIRONMENT_VARIABLE}."
        )


def read_cgroup_limits(root: Path) -> Iterator[int]:
    """The limits, in bytes, that Slurm or a container sets on this process's control group and its ancestors."""
    membership_path = root / "proc/self/cgroup"
    if not membership_path.exists():
        return
    for line in membership_path.read_text().splitlines():
        _, controller, group_name = line.split(":", 2)
        if controller not in _CGROUP_LIMIT_FILES:
            continue
        group_path = Path(group_name.lstrip("/"))
        for directory in (group_path, *group_path.parents):
            limit_path = root / "sys/fs/cgroup" / controller / directory / _CGROUP_LIMIT_FILES[controller]
            with suppress(OSError, ValueError):  # without a limit, the file is missing or contains "max"
                yield int(limit_path.read_text())


def _get_memory_limit() -> float:
    """The limit in bytes. The default is half of what this job may use, which leaves the rest for training."""
    gigabytes = os.environ.get(LIMIT_ENVIRONMENT_VARIABLE)
    if gigabytes is None:
        return min([int(psutil.virtual_memory().total), *read_cgroup_limits(Path("/"))]) / 2
    try:
        return float(gigabytes) * 1e9
    except ValueError as error:
        raise UserError(f"{LIMIT_ENVIRONMENT_VARIABLE}={gigabytes} is not a number of gigabytes.") from error
