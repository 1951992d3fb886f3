"""The result of `network_graph`: one block of neurons and edges for each layer."""

from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from tabulate import tabulate

from hcore_init.errors import UserError
from hcore_init.graph.cores import core_numbers
from hcore_init.graph.peel import Float64Array, Int64Array

MAX_NETWORKX_EDGES = 2_000_000


@dataclass(frozen=True, eq=False)
class Block:
    """One layer of neurons and their incoming edges: the incidence graph of a hypergraph.

    Attributes:
        name: The module's name (`fc1`), or the module and operation (`layer1.0.add`). A second call is `fc1#2`.
        kind: `input`, `linear`, `convolution`, `pooling`, `normalisation`, `interpolation`, `sum` or `interaction`.
        shape: The shape of the layer's output for one sample.
        neurons: The ids of this layer's neurons, in row-major order of `shape`. They are the rows of `weights`.
        inputs: The ids of the neurons that it reads, in ascending order. They are the columns of `weights`.
        sources: The names of the blocks that contain `inputs`.
        weights: The signed edge weights, as a sparse `[neurons, inputs]` matrix.
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    neurons: range
    inputs: Int64Array
    sources: tuple[str, ...]
    weights: sparse.csr_array

    @property
    def positive(self) -> sparse.csr_array:
        """G+, the positive weights."""
        return self.weights.maximum(0)

    @property
    def negative(self) -> sparse.csr_array:
        """G−, the absolute values of the negative weights."""
        return -self.weights.minimum(0)

    @cached_property
    def positive_cores(self) -> Float64Array:
        """Each neuron's core number in G+."""
        return core_numbers(self.positive)

    @cached_property
    def negative_cores(self) -> Float64Array:
        """Each neuron's core number in G−."""
        return core_numbers(self.negative)

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each neuron, with its weighted degrees and core numbers."""
        columns = {
            "layer": self.name,
            "kind": self.kind,
            "unit": range(len(self.neurons)),
            "positive_degree": self.positive.sum(axis=1, dtype=np.float64),
            "negative_degree": self.negative.sum(axis=1, dtype=np.float64),
            "positive_core": self.positive_cores,
            "negative_core": self.negative_cores,
        }
        return pd.DataFrame(columns, index=pd.Index(self.neurons, name="neuron"))


@dataclass(frozen=True, repr=False)
class NetworkGraph:
    """A network as a weighted multipartite graph of neurons. It prints as a table with one row for each block.

    Attributes:
        blocks: The `Block` of each layer by name, in execution order.
    """

    blocks: dict[str, Block]

    @property
    def num_neurons(self) -> int:
        """The number of neurons in all blocks, including the inputs."""
        return sum(len(block.neurons) for block in self.blocks.values())

    @property
    def num_edges(self) -> int:
        """The number of edges with a nonzero weight."""
        return sum(block.weights.nnz for block in self.blocks.values())

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each neuron, with its weighted degrees and core numbers."""
        return pd.concat(block.to_dataframe() for block in self.blocks.values())

    def to_networkx(self, max_edges: int = MAX_NETWORKX_EDGES) -> nx.DiGraph:
        """A graph whose nodes are neuron ids with the columns of `to_dataframe`. Each edge has a signed `weight`."""
        if self.num_edges > max_edges:
            raise UserError(
                f"The graph has {self.num_edges:,} edges, which exceeds max_edges={max_edges:,}. NetworkX needs "
                "about 350 bytes for each edge. Use the sparse matrices in `blocks`, or raise max_edges."
            )
        graph = nx.DiGraph()
        graph.add_nodes_from(self.to_dataframe().to_dict("index").items())
        for block in self.blocks.values():
            edges = block.weights.tocoo()
            source_ids = block.inputs[edges.col].tolist()
            target_ids = (edges.row + block.neurons.start).tolist()
            graph.add_weighted_edges_from(zip(source_ids, target_ids, edges.data.tolist(), strict=True))
        return graph

    def __repr__(self) -> str:
        rows = [
            (
                block.name,
                block.kind,
                "×".join(map(str, block.shape)),
                f"{block.weights.nnz:,}",
                ", ".join(block.sources),
            )
            for block in self.blocks.values()
        ]
        table = tabulate(
            rows,
            headers=["block", "kind", "shape", "edges", "from"],
            colalign=["left", "left", "left", "right", "left"],
            disable_numparse=True,
        )
        return f"{table}\n\n{self.num_neurons:,} neurons, {self.num_edges:,} edges"
