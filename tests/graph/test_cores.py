import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

from hcore_init import core_numbers
from hcore_init.errors import UserError


def compute_degrees(matrix, vertices, min_size):
    restricted_matrix = matrix * vertices[:, None]
    return restricted_matrix[:, (restricted_matrix > 0).sum(0) >= min_size].sum(1)


def compute_cores_by_definition(matrix, min_size):
    """For each vertex, the maximum over all subsets that contain it of the subset's minimum degree."""
    cores = np.zeros(len(matrix))
    for bits in range(1, 2 ** len(matrix)):
        vertices = (bits >> np.arange(len(matrix))) % 2 == 1
        cores[vertices] = np.maximum(cores[vertices], compute_degrees(matrix, vertices, min_size)[vertices].min())
    return cores


def compute_cores_by_algorithm_1(matrix):
    cores, vertices, k = np.zeros(len(matrix)), np.ones(len(matrix), bool), 0
    while vertices.any():
        while (below_threshold := vertices & (compute_degrees(matrix, vertices, 2) <= k)).any():
            cores[below_threshold] = k
            vertices &= ~below_threshold
        k += 1
    return cores


def generate_hypergraphs(count, max_vertex_count):
    """Real weights, tied weights, and weights that span 60 orders of magnitude, with zeros and empty rows."""
    rng = np.random.default_rng(0)
    for index in range(count):
        shape = rng.integers(1, max_vertex_count + 1), rng.integers(1, 2 * max_vertex_count)
        weights = [3 * rng.random(shape), rng.integers(0, 4, shape) / 2, 10 ** rng.uniform(-30, 30, shape)]
        entry_mask = rng.random(shape) < rng.uniform(0.2, 1)
        row_mask = rng.random((shape[0], 1)) < 0.9
        yield weights[index % 3] * entry_mask * row_mask


def test_worked_example():
    assert core_numbers([[3, 1, 0], [2, 0.5, 0], [0, 1, 9]]).tolist() == [2.5, 2.5, 1]


@pytest.mark.parametrize("min_size", [1, 2, 3, 4])
def test_cores_match_definition_2(min_size):
    for matrix in generate_hypergraphs(120, 7):
        expected = compute_cores_by_definition(matrix, min_size)
        for representation in (matrix, sparse.csr_array(matrix)):
            np.testing.assert_allclose(core_numbers(representation, min_size), expected, rtol=1e-10)


def test_rounded_up_cores_match_algorithm_1():
    for matrix in generate_hypergraphs(90, 30):
        if matrix.max() <= 3:
            np.testing.assert_array_equal(np.ceil(core_numbers(matrix)), compute_cores_by_algorithm_1(matrix))


@pytest.mark.parametrize("seed", range(5))
def test_plain_graphs_match_networkx(seed):
    graph = nx.gnm_random_graph(300, 200 + 500 * seed, seed)
    expected = nx.core_number(graph)
    assert core_numbers(nx.incidence_matrix(graph)).tolist() == [expected[node] for node in graph]


def test_sparse_duplicates_and_zeros_match_dense_and_are_not_modified():
    rng = np.random.default_rng(0)
    values, columns = rng.integers(0, 3, 60).astype(float), rng.integers(0, 8, 60)
    matrix = sparse.csr_array((values.copy(), columns.copy(), np.arange(0, 61, 6)), (10, 8))
    for representation in (matrix, matrix.tocoo(), matrix.tocsc(), sparse.lil_matrix(matrix.toarray())):
        np.testing.assert_array_equal(core_numbers(representation), core_numbers(matrix.toarray()))
    assert (matrix.data == values).all() and (matrix.indices == columns).all()


def test_tensors_and_other_dtypes_are_accepted():
    matrix = np.random.default_rng(0).integers(0, 2, (6, 9))
    tensor = torch.tensor(matrix, dtype=torch.bfloat16, requires_grad=True)
    for representation in (tensor, tensor.to_sparse(), matrix.astype(bool), np.asfortranarray(matrix, np.float16)):
        np.testing.assert_array_equal(core_numbers(representation), compute_cores_by_definition(matrix, 2))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 3)])
def test_graph_without_edges_has_zero_cores(shape):
    for representation in (np.zeros(shape), sparse.csr_array(shape)):
        assert core_numbers(representation).tolist() == [0] * shape[0]


def test_empty_hyperedges_allocate_no_memory():
    matrix = sparse.coo_array(([1.0, 2.0], ([0, 1], [10**11, 10**11])), (2, 10**12))
    assert core_numbers(matrix).tolist() == [1, 1]


@pytest.mark.parametrize("convert", [np.array, sparse.coo_array])
@pytest.mark.parametrize(
    ("value", "message"), [(-1, "negative"), (np.nan, "NaN"), (np.inf, "infinite"), (1e308, "large"), (1j, "real")]
)
def test_invalid_weights_raise(convert, value, message):
    with pytest.raises(UserError, match=message):
        core_numbers(convert(np.array([[value, value], [1, 1]])))


@pytest.mark.parametrize("incidence", [3, [1, 2], np.ones((2, 2, 2)), [[1, 2], [3]]])
def test_invalid_shape_raises(incidence):
    with pytest.raises(UserError, match="shape"):
        core_numbers(incidence)


@pytest.mark.parametrize("min_size", [0, -1, 1.5, None])
def test_invalid_min_size_raises(min_size):
    with pytest.raises(UserError, match="min_size"):
        core_numbers(np.ones((2, 2)), min_size)


def test_vertex_count_over_limit_raises():
    with pytest.raises(UserError, match="limit"):
        core_numbers(sparse.coo_array((2**31, 2)))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "options",
    [
        {"layout": torch.sparse_csc},
        {"layout": torch.sparse_bsr, "blocksize": (3, 1)},
        {"layout": torch.sparse_bsc, "blocksize": (1, 3)},
        {"layout": torch.sparse_coo, "dense_dim": 1},
    ],
)
def test_torch_sparse_layouts_are_accepted(options):
    matrix = torch.tensor([[3, 1, 0], [2, 0.5, 0], [0, 1, 9]])
    assert core_numbers(matrix.to_sparse(**options)).tolist() == [2.5, 2.5, 1]


def test_unreadable_tensors_raise():
    with pytest.raises(UserError, match="meta device"):
        core_numbers(torch.ones(2, 2, device="meta"))
    with pytest.raises(UserError, match=r"torch\.stack"):
        core_numbers(list(torch.ones(2, 2, requires_grad=True)))


@pytest.mark.parametrize("min_size", [2, 3, 4])
@pytest.mark.parametrize("degree", [3, 5, 10])
def test_sparse_and_dense_removal_orders_give_equal_cores(degree, min_size):
    rng = np.random.default_rng(degree)
    matrix = (rng.random((600, 600)) < degree / 600) * rng.integers(1, 4, (600, 600))
    np.testing.assert_array_equal(core_numbers(sparse.csr_array(matrix), min_size), core_numbers(matrix, min_size))
