"""The colors, point layouts and size check that the diagrams share."""

import numpy as np
from numpy.typing import NDArray

from hcore_init.errors import UserError

BLUE, ORANGE, DARK_GRAY, LIGHT_GRAY = "#0072b2", "#d55e00", "#333333", "#dddddd"

type Points = NDArray[np.float64]  # of shape [points, 2]


def compute_column_points(x: float, point_count: int) -> Points:
    """Evenly spaced points on the vertical line at `x`, from y = 1 down to y = 0."""
    return np.column_stack([np.full(point_count, float(x)), 1 - (np.arange(point_count) + 0.5) / point_count])


def compute_ring_points(point_count: int) -> Points:
    """Evenly spaced points on the unit circle, clockwise from the top."""
    angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def check_size(count: int, max_count: int, plural_noun: str) -> None:
    if count > max_count:
        raise UserError(f"A diagram takes up to {max_count:,} {plural_noun}, and this has {count:,}. Draw a subgraph.")
