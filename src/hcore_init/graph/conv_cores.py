"""Exact core numbers of a convolution, computed without unrolling it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hcore_init.graph.peel import Float64Array, peel_hypergraph
from hcore_init.graph.unroll import ConvGeometry, tile_convolution


def compute_conv_core_numbers(weight: NDArray[Any], geometry: ConvGeometry, min_size: int = 2) -> Float64Array:
    """`core_numbers` of `max(unroll_convolution(weight, geometry), 0)`, for each output channel and position.

    Pass W for G+ and -W for G-. Kernel taps that padding maps to the same input are summed before the sign is taken.
    """
    incidence = tile_convolution(weight, geometry)
    np.maximum(incidence.tiles, 0, out=incidence.tiles)
    return peel_hypergraph(incidence, min_size).ravel()
