"""Detects splits that were saved in different units, such as pixels from 0 to 1 and from 0 to 255.

A change of units multiplies every quantile of the nonzero magnitudes by one factor. Outliers, sparsity and a
moderate distribution shift do not.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

type ValueMatrix = NDArray[np.float64]  # [samples, features]

_MAX_SAMPLE_COUNT = 1000
_MAX_FEATURE_COUNT = 2048
_MAX_POOLED_VALUE_COUNT = 2**17
_QUANTILES = (0.1, 0.5, 0.9)
_MIN_SCALE_FACTOR = 5.0
_SIGNIFICANCE_LEVEL = 1e-6
# A split is centered if this fraction of its values is negative, and more than half of its samples have one.
_MIN_NEGATIVE_FRACTION = 0.1
_MIN_SIGN_SAMPLE_COUNT = 10
_ERROR_HINT = "Apply the same scaling to all splits, or none: the inputs are normalized during training."


def describe_scale_mismatch(train_inputs: Tensor, inputs: Tensor, offset: Tensor | None, split_name: str) -> str | None:
    """A message if `inputs` and `train_inputs` are on different scales. `offset` was subtracted from both."""
    feature_indices = _select_indices(train_inputs[0].numel(), _MAX_FEATURE_COUNT)
    train_values, values = (_sample_values(split, feature_indices, offset) for split in (train_inputs, inputs))

    def format_message(description: str, columns: slice | int) -> str:
        train_range, split_range = (_format_range(matrix[:, columns]) for matrix in (train_values, values))
        return (
            f"the train and {split_name} splits are on different scales: {description} {train_range} in train, "
            f"and {split_range} in {split_name}. {_ERROR_HINT}"
        )

    pooled_train_values, pooled_values = _pool_values(train_values), _pool_values(values)
    for first_values, second_values in ((train_values, values), (values, train_values)):
        if _is_centered(first_values) and len(second_values) >= _MIN_SIGN_SAMPLE_COUNT and second_values.min() >= 0:
            return format_message("their values range", slice(None))
    if _find_rescaled_column(pooled_train_values, pooled_values, require_larger_range=False) is not None:
        return format_message("their values range", slice(None))
    if (
        inputs.ndim == 2
        and (column := _find_rescaled_column(train_values, values, require_larger_range=True)) is not None
    ):
        return format_message(f"feature {feature_indices[column]} ranges", column)
    return None


def _is_centered(values: ValueMatrix) -> bool:
    is_negative = values < 0
    return bool(is_negative.mean() > _MIN_NEGATIVE_FRACTION and is_negative.any(axis=1).mean() > 0.5)


def _find_rescaled_column(
    first_values: ValueMatrix, second_values: ValueMatrix, require_larger_range: bool
) -> int | None:
    """A column whose magnitudes are larger in one matrix by `_MIN_SCALE_FACTOR`, at `_SIGNIFICANCE_LEVEL`.

    With `require_larger_range`, their range must grow too, which excludes a counter or date that spans splits.
    """
    first_quantiles, second_quantiles = (
        _compute_magnitude_quantiles(first_values),
        _compute_magnitude_quantiles(second_values),
    )
    is_candidate = np.zeros(first_values.shape[1], dtype=bool)
    for smaller_quantiles, larger_quantiles in (
        (first_quantiles, second_quantiles),
        (second_quantiles, first_quantiles),
    ):
        is_larger = (smaller_quantiles[0] > 0) & (larger_quantiles >= _MIN_SCALE_FACTOR * smaller_quantiles).all(axis=0)
        if require_larger_range:
            is_larger &= np.ptp(larger_quantiles, axis=0) >= _MIN_SCALE_FACTOR / 2 * np.ptp(smaller_quantiles, axis=0)
            is_larger &= np.ptp(first_values, axis=0) > 0
        is_candidate |= is_larger
    for column in np.flatnonzero(is_candidate):
        if _compute_p_value(first_values[:, column], second_values[:, column]) < _SIGNIFICANCE_LEVEL:
            return int(column)
    return None


def _compute_magnitude_quantiles(values: ValueMatrix) -> NDArray[np.float64]:
    """`_QUANTILES` of each column's nonzero absolute values, as [quantiles, columns]. They are 0 if it has none."""
    magnitudes = np.sort(np.abs(values), axis=0)
    last_row = len(values) - 1
    first_nonzero_rows = np.minimum((magnitudes == 0).sum(axis=0), last_row)
    rows = first_nonzero_rows + np.outer(_QUANTILES, last_row - first_nonzero_rows).round().astype(np.int64)
    return np.take_along_axis(magnitudes, rows, axis=0)


def _compute_p_value(first_values: NDArray[np.float64], second_values: NDArray[np.float64]) -> float:
    """The p-value of the Kolmogorov–Smirnov test that the nonzero magnitudes have one distribution."""
    from scipy.stats import ks_2samp  # slow to import, and consistent data rarely needs it

    return float(ks_2samp(np.abs(first_values[first_values != 0]), np.abs(second_values[second_values != 0])).pvalue)


def _sample_values(inputs: Tensor, feature_indices: NDArray[np.int64], offset: Tensor | None) -> ValueMatrix:
    sample_indices = _select_indices(len(inputs), _MAX_SAMPLE_COUNT)
    values = inputs.reshape(len(inputs), -1)[sample_indices[:, None], feature_indices].cpu().double()
    if offset is not None:
        values += offset.expand(inputs.shape[1:]).flatten()[feature_indices]
    return values.numpy()


def _pool_values(values: ValueMatrix) -> ValueMatrix:
    """The values of all features as one column."""
    sample_count = max(1, _MAX_POOLED_VALUE_COUNT // values.shape[1])
    return values[_select_indices(len(values), sample_count)].reshape(-1, 1)


def _select_indices(item_count: int, max_count: int) -> NDArray[np.int64]:
    """A fixed random subset of `range(item_count)`, sorted."""
    return np.sort(np.random.default_rng(0).choice(item_count, min(item_count, max_count), replace=False))


def _format_range(values: NDArray[np.float64]) -> str:
    return f"from {values.min():.4g} to {values.max():.4g}"
