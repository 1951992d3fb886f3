"""A network's graph, and its core numbers against its weighted degrees."""

import math

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hcore_init.analysis.diagrams.layout import BLUE, DARK_GRAY, ORANGE, check_size, compute_column_points
from hcore_init.errors import UserError
from hcore_init.graph.network import NetworkGraph

_MAX_EDGES = 50_000
_MAX_PANELS = 60
_MAX_COLUMNS = 5
_COLORS_BY_SIGN = {"positive": BLUE, "negative": ORANGE}


def draw_network(graph: NetworkGraph) -> Figure:
    """Draw a small network's graph: a column of neurons for each block, colored by positive core number."""
    check_size(graph.num_edges, _MAX_EDGES, "edges")
    blocks = list(graph.blocks.values())
    points = np.concatenate([compute_column_points(index, len(block.neurons)) for index, block in enumerate(blocks)])
    figure = Figure((1.5 * len(blocks) + 1.5, 5), layout="constrained")
    axes = figure.subplots()
    for block in blocks:
        if block.weights.nnz:
            edges = block.weights.tocoo()
            segments = points[np.column_stack([block.inputs[edges.col], edges.row + block.neurons.start])]
            widths = 0.15 + 0.6 * np.abs(edges.data) / np.abs(edges.data).max()
            colors = np.where(edges.data > 0, _COLORS_BY_SIGN["positive"], _COLORS_BY_SIGN["negative"]).tolist()
            axes.add_collection(LineCollection(list(segments), colors=colors, linewidths=widths, alpha=0.5))
    cores = np.concatenate([block.positive_cores for block in blocks])
    markers = axes.scatter(points[:, 0], points[:, 1], c=cores, s=36, edgecolors=DARK_GRAY, linewidths=0.4, zorder=2)
    figure.colorbar(markers, label="positive core number", shrink=0.7)
    labels = [f"{block.name}\n{'×'.join(map(str, block.shape))}" for block in blocks]
    axes.set_xticks(range(len(blocks)), labels, parse_math=False)
    axes.set(yticks=[], frame_on=False)
    handles = [Line2D([], [], color=color, label=f"{sign} weight") for sign, color in _COLORS_BY_SIGN.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=2, frameon=False)
    return figure


def plot_cores_against_degree(graph: NetworkGraph) -> Figure:
    """Plot a panel for each linear or convolution block, with a point for each neuron in G+ and in G−."""
    blocks = [block for block in graph.blocks.values() if block.kind in ("linear", "convolution")]
    if not blocks:
        raise UserError("graph has no linear or convolution block, so there are no cores to plot.")
    check_size(len(blocks), _MAX_PANELS, "blocks")
    column_count = min(len(blocks), _MAX_COLUMNS)
    row_count = math.ceil(len(blocks) / column_count)
    figure = Figure((2.3 * column_count + 0.6, 2.3 * row_count + 0.7), layout="constrained")
    for panel_number, block in enumerate(blocks, 1):
        axes = figure.add_subplot(row_count, column_count, panel_number)
        neurons = block.to_dataframe()
        for sign, color in _COLORS_BY_SIGN.items():
            degrees, cores = neurons[[f"{sign}_degree", f"{sign}_core"]].drop_duplicates().to_numpy().T
            axes.scatter(degrees, cores, s=9, color=color, alpha=0.7, linewidths=0, label=sign)
        min_degree = neurons[["positive_degree", "negative_degree"]].min(axis=None)
        axes.axline(
            (min_degree, min_degree), slope=1, color=DARK_GRAY, linewidth=0.6, linestyle=":", label="core = degree"
        )
        axes.set_title(block.name, parse_math=False)
    figure.supxlabel("weighted degree", fontsize="medium")
    figure.supylabel("core number", fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
