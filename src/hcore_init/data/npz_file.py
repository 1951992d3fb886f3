"""Opens an .npz file, and inspects its headers before any array is read. Does not import torch."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from hcore_init.data.checks import wrap_read_errors
from hcore_init.data.memory import check_memory_limit
from hcore_init.data.split_names import SPLIT_ALIASES, assign_test_split
from hcore_init.errors import UserError

_SAVE_COMMAND = "np.savez(FILE, x_train=..., y_train=..., x_test=..., y_test=...)"
_ZIP_MAGIC = b"PK"
# Array names in lower case, where {} is an alias of a split. MedMNIST uses the last form.
_INPUT_NAME_PATTERNS = ("x_{}", "{}_x", "{}_images")
_LABEL_NAME_PATTERNS = ("y_{}", "{}_y", "{}_labels")


class ArrayNames(NamedTuple):
    """The arrays of one split."""

    inputs: str
    labels: str


def inspect_npz(path: Path, channels: int | None) -> dict[str, ArrayNames]:
    """The arrays of each split. Raises `UserError` unless they are complete and fit in memory."""
    with _open_npz(path) as archive:
        array_names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        splits = _match_array_names(array_names, path)
        loaded_bytes, largest_array_bytes = 0, 0
        for names in splits.values():
            for name in names:
                shape, dtype = _read_header(archive, name)
                if dtype.hasobject:
                    raise UserError(
                        f"{name} in {path} has Python objects, which are never loaded because they can run code. "
                        "Save samples of one shape as numbers, and labels as numbers or with .astype(str)."
                    )
                loaded_bytes += _estimate_loaded_bytes(shape, dtype, channels)
                largest_array_bytes = max(largest_array_bytes, math.prod(shape) * dtype.itemsize)
    # One array at a time is also in memory with its stored dtype.
    hint = "Save fewer or smaller samples, as uint8 if they are images"
    check_memory_limit(loaded_bytes + largest_array_bytes, str(path), hint)
    return splits


def read_checksums(path: Path, splits: dict[str, ArrayNames]) -> list[tuple[int, int]]:
    """The CRC-32 and size of each array, from the archive's directory."""
    with _open_npz(path) as archive:
        entries = [archive.getinfo(f"{name}.npy") for names in splits.values() for name in names]
    return [(entry.CRC, entry.file_size) for entry in entries]


def read_array(path: Path, name: str) -> NDArray[Any]:
    with _open_npz(path) as archive, archive.open(f"{name}.npy") as file:
        return npy_format.read_array(file, allow_pickle=False)


def _match_array_names(array_names: list[str], path: Path) -> dict[str, ArrayNames]:
    def find_array(patterns: tuple[str, ...], split_name: str) -> str | None:
        candidates = {pattern.format(alias) for pattern in patterns for alias in SPLIT_ALIASES[split_name]}
        matches = [name for name in array_names if name.lower() in candidates]
        if len(matches) > 1:
            raise UserError(f"{path} has both {matches[0]} and {matches[1]}. Remove one of them.")
        return matches[0] if matches else None

    matches = {
        name: (find_array(_INPUT_NAME_PATTERNS, name), find_array(_LABEL_NAME_PATTERNS, name)) for name in SPLIT_ALIASES
    }
    # One of the test and validation splits may be absent.
    for optional_name in ("validation", "test"):
        if not any(matches[optional_name]):
            del matches[optional_name]
            break
    missing_names = [
        f"{prefix}_{SPLIT_ALIASES[split_name][0]}"
        for split_name, names in matches.items()
        for prefix, name in zip("xy", names, strict=True)
        if name is None
    ]
    if missing_names:
        raise UserError(
            f"{path} lacks {', '.join(missing_names)}; it has {', '.join(array_names) or 'no arrays'}. "
            f"Save it with {_SAVE_COMMAND}."
        )
    return assign_test_split({name: ArrayNames(str(inputs), str(labels)) for name, (inputs, labels) in matches.items()})


def _estimate_loaded_bytes(shape: tuple[int, ...], dtype: np.dtype[Any], channels: int | None) -> int:
    is_grayscale = len(shape) == 3 or (len(shape) == 4 and 1 in (shape[1], shape[3]))
    repeat_count = 3 if is_grayscale and channels == 3 else 1
    bytes_per_value = 1 if dtype == np.uint8 else 4
    return math.prod(shape) * repeat_count * bytes_per_value


def _read_header(archive: ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    with archive.open(f"{name}.npy") as file:
        if npy_format.read_magic(file) == (1, 0):
            shape, _, dtype = npy_format.read_array_header_1_0(file)
        else:
            shape, _, dtype = npy_format.read_array_header_2_0(file)
    return shape, dtype


@contextmanager
def _open_npz(path: Path) -> Iterator[ZipFile]:
    if path.is_dir():
        raise UserError(f"{path} is a directory. Give an .npz file, or use dataset=folder for images.")
    try:
        with wrap_read_errors(path), path.open("rb") as file:
            _check_magic(path, file.read(len(npy_format.MAGIC_PREFIX)))
            with ZipFile(file) as archive:
                yield archive
    except UserError:
        raise
    except (BadZipFile, EOFError, ValueError, zlib.error) as error:
        raise UserError(
            f"{path} is truncated or corrupt ({error}). Copy it again, or save it with {_SAVE_COMMAND}."
        ) from error


def _check_magic(path: Path, first_bytes: bytes) -> None:
    if not first_bytes or first_bytes.startswith(_ZIP_MAGIC):
        return
    if first_bytes == npy_format.MAGIC_PREFIX:
        actual_format = "a single array in .npy format"
    elif path.suffix.lower() in ("", ".npz"):
        actual_format = "in another format"
    else:
        actual_format = f"in {path.suffix[1:].upper()} format"
    raise UserError(
        f"{path} is {actual_format}, and dataset=npz reads NumPy's .npz format. "
        f"Load it in Python, and save its splits with {_SAVE_COMMAND}."
    )
