"""Winograd's minimal filtering algorithm F(2, r): two outputs of an r-tap filter from r + 1 multiplications.

    outputs = output_transform @ ((filter_transform @ taps) * (input_transform @ inputs))

The transforms evaluate polynomials at r + 1 points and interpolate their product (the Toom-Cook construction).
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval
from numpy.typing import ArrayLike

Matrix = tuple[tuple[float, ...], ...]  # as tuples, its elements are compile-time constants of a kernel

# The finite interpolation points. More of them would amplify rounding errors, so longer filters are split.
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)


class WinogradTransforms(NamedTuple):
    input_transform: Matrix  # [points, r + 1]
    filter_transform: Matrix  # [points, r]
    output_transform: Matrix  # [2, points]


def compute_transforms(tap_count: int) -> WinogradTransforms:
    """The transforms for any `tap_count`. Each segment of up to five taps needs one more point than it has taps."""
    input_rows, filter_rows, output_columns = [], [], []
    for start in range(0, tap_count, len(_POINTS)):
        points = np.array(_POINTS[: tap_count - start])
        padding = start, tap_count - start - len(points)
        for index, point in enumerate(points):
            basis = polyfromroots(np.delete(points, index))  # of Lagrange interpolation, up to a factor
            input_rows.append(np.pad(np.append(basis, 0), padding))
            filter_rows.append(np.pad(point ** np.arange(len(points)) / polyval(point, basis), padding))
            output_columns.append((1, point))
        # The point at infinity.
        input_rows.append(np.pad(polyfromroots(points), padding))
        filter_rows.append(np.pad(np.eye(len(points))[-1], padding))
        output_columns.append((0, 1))
    output_rows = np.transpose(output_columns)
    return WinogradTransforms(
        _convert_to_matrix(input_rows), _convert_to_matrix(filter_rows), _convert_to_matrix(output_rows)
    )


def _convert_to_matrix(rows: ArrayLike) -> Matrix:
    return tuple(map(tuple, np.array(rows, float).tolist()))
