"""Converts the label arrays of an .npz file to class names and indices."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hcore_init.errors import UserError


def encode_labels(arrays: dict[str, NDArray[Any]], path: Path) -> tuple[tuple[str, ...], dict[str, NDArray[np.intp]]]:
    """The sorted classes of all `arrays` together, and each array's class indices. `arrays` is keyed by name."""
    labels = {name: _parse_labels(array, f"{name} in {path}") for name, array in arrays.items()}
    text_names = [name for name, values in labels.items() if values.dtype.kind == "U"]
    if numeric_names := text_names and [name for name in labels if name not in text_names]:
        raise UserError(
            f"In {path}, {text_names[0]} has text and {numeric_names[0]} has numbers. Save them with the same type."
        )
    column_counts = {name: array.shape[1] for name, array in arrays.items() if not _is_vector(array)}
    if column_counts:
        _check_one_hot_columns(column_counts, labels, path)
    classes = np.unique(np.concatenate(list(labels.values())))
    return tuple(map(str, classes)), {name: np.searchsorted(classes, values) for name, values in labels.items()}


def _parse_labels(array: NDArray[Any], description: str) -> NDArray[Any]:
    """One integer or string for each sample."""
    if array.size == 0 or array.ndim == 0:
        raise UserError(f"{description} is empty. Save one label for each sample.")
    if not _is_vector(array):
        if array.ndim != 2 or not np.isin(array, (0, 1)).all() or (array.sum(axis=1) != 1).any():
            raise UserError(
                f"{description} has shape {array.shape} and is not one-hot. Save one label for each sample."
            )
        return np.asarray(array.argmax(axis=1))
    labels = array.ravel()
    if labels.dtype.kind == "U":
        return labels
    if labels.dtype.kind == "S":
        return np.strings.decode(labels, errors="replace")
    is_integral_float = labels.dtype.kind == "f" and np.isfinite(labels).all() and (labels == np.trunc(labels)).all()
    if labels.dtype.kind not in "biu" and not is_integral_float:
        raise UserError(f"{description} must have classes, as integers or text, with no fractions or NaN.")
    return labels.astype(np.int64)


def _is_vector(array: NDArray[Any]) -> bool:
    """Whether `array` is one-dimensional, a single column or a single row."""
    return bool(array.size == max(array.shape))


def _check_one_hot_columns(column_counts: dict[str, int], labels: dict[str, NDArray[Any]], path: Path) -> None:
    """A column index identifies a class only if all splits were encoded together."""
    (reference_name, reference_count), *_ = column_counts.items()
    for name, values in labels.items():
        if column_counts.get(name, reference_count) != reference_count:
            mismatch = f"has {column_counts[name]}"
        elif values.min() < 0 or values.max() >= reference_count:
            mismatch = f"has labels from {values.min()} to {values.max()}"
        else:
            continue
        raise UserError(
            f"In {path}, {reference_name} is one-hot with {reference_count} columns, and {name} {mismatch}, so their "
            "classes do not correspond. Encode all splits with the same columns, or save the labels themselves."
        )
