"""Core numbers of a weighted hypergraph (Definition 2 of the Hcore-Init paper)."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hcore_init.errors import UserError
from hcore_init.graph.peel import Float64Array, Int64Array, TiledIncidence, check_vertex_count, peel_hypergraph


def core_numbers(incidence: Any, min_size: int = 2) -> Float64Array:
    """Compute the core number of each vertex of a weighted hypergraph.

    The (k, l)-core is the largest sub-hypergraph in which every vertex has weighted degree at least k and
    every hyperedge has at least l members. A vertex's core number is the largest real k whose core contains it.

    Args:
        incidence: Non-negative weights, `[vertices, hyperedges]`, as an array, a tensor or a `scipy.sparse`
            matrix. A zero means no edge, and duplicate sparse entries are summed. It is not modified.
        min_size: The l of the definition. With 1, the core numbers are the weighted degrees.

    Returns:
        A float64 array with one number for each vertex.

    Example:
        >>> from hcore_init import core_numbers
        >>> core_numbers([[3, 1, 0], [2, 0.5, 0], [0, 1, 9]])
        array([2.5, 2.5, 1. ])
    """
    if not isinstance(min_size, Integral) or min_size < 1:
        raise UserError(f"min_size must be an integer of at least 1, not {min_size!r}.")
    matrix = _convert_to_matrix(incidence)
    tiled_incidence = _tile_sparse_matrix(matrix) if sparse.issparse(matrix) else _tile_dense_matrix(matrix)
    return peel_hypergraph(tiled_incidence, int(min_size)).ravel()


def _convert_to_matrix(incidence: Any) -> Any:
    """A 2-D NumPy or SciPy sparse array of real numbers."""
    if hasattr(incidence, "detach"):  # identifies a tensor without importing torch
        incidence = _convert_tensor(incidence)
    try:
        matrix = incidence if sparse.issparse(incidence) else np.asarray(incidence)
    except ValueError as error:
        raise UserError("incidence must have shape [vertices, hyperedges], with rows of equal length.") from error
    except RuntimeError as error:
        raise UserError("incidence is a list of tensors that NumPy cannot read. Join them with torch.stack.") from error
    if matrix.ndim != 2:
        raise UserError(f"incidence must have the 2-D shape [vertices, hyperedges], not {matrix.shape}.")
    if matrix.dtype.kind not in "biuf":
        raise UserError(f"incidence must contain real numbers, not {matrix.dtype}.")
    check_vertex_count(matrix.shape[0])
    return matrix


def _convert_tensor(tensor: Any) -> Any:
    if tensor.is_meta:
        raise UserError("incidence is on the meta device, and has no values. Load the weights first.")
    tensor = tensor.detach().cpu()
    tensor = tensor.to_sparse_coo().coalesce() if tensor.sparse_dim() else tensor.to_dense()
    if tensor.is_floating_point():
        tensor = tensor.double()  # NumPy has no bfloat16
    if not tensor.is_sparse:
        return tensor.numpy(force=True)
    if tensor.dense_dim():  # a hybrid sparse tensor, which stores whole rows
        return tensor.to_dense().numpy()
    return sparse.coo_array((tensor.values().numpy(), tuple(tensor.indices().numpy())), tuple(tensor.shape))


def _tile_dense_matrix(matrix: NDArray[Any]) -> TiledIncidence:
    """The whole matrix as a single tile."""
    return TiledIncidence(
        row_starts=np.arange(2),
        input_positions=np.zeros(1, np.int64),
        tile_indices=np.zeros(1, np.int64),
        tiles=_convert_weights(matrix)[None],
        input_position_count=1,
    )


def _tile_sparse_matrix(matrix: Any) -> TiledIncidence:
    """Each stored entry as a 1×1 tile."""
    csr_matrix = sparse.csr_array(matrix)
    if not csr_matrix.has_canonical_format:
        csr_matrix = csr_matrix.copy()
        csr_matrix.sum_duplicates()
    columns = _convert_indices(csr_matrix.indices)
    column_count = csr_matrix.shape[1]
    if column_count > csr_matrix.nnz:  # renumber the columns, so that empty hyperedges take no memory
        _, columns = np.unique(columns, return_inverse=True)
        column_count = csr_matrix.nnz
    return TiledIncidence(
        row_starts=_convert_indices(csr_matrix.indptr),
        input_positions=columns,
        tile_indices=np.empty(0, np.int64),
        tiles=_convert_weights(csr_matrix.data).reshape(-1, 1, 1),
        input_position_count=int(column_count),
    )


def _convert_indices(values: NDArray[Any]) -> Int64Array:
    """A contiguous, writable int64 array, so that Numba compiles one specialization for all inputs."""
    return np.require(values, np.int64, ["C", "W"])


def _convert_weights(values: NDArray[Any]) -> Float64Array:
    """A contiguous, writable float64 array. Raises `UserError` unless all values are finite and non-negative."""
    weights: Float64Array = np.require(values, np.float64, ["C", "W"])
    minimum, maximum = weights.min(initial=0), weights.max(initial=0)
    if np.isnan(minimum):
        raise UserError("incidence contains a NaN weight. Weights must be finite and non-negative.")
    if np.isinf([minimum, maximum]).any():
        raise UserError("incidence contains an infinite weight. Weights must be finite and non-negative.")
    if minimum < 0:
        raise UserError("incidence contains a negative weight. Pass max(W, 0) and max(-W, 0) separately.")
    return weights
