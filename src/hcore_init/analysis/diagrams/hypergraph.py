"""A small hypergraph and its cores, as in Figures 1 and 3 of the Hcore-Init paper."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import ConvexHull

from hcore_init.analysis.diagrams.layout import (
    DARK_GRAY,
    LIGHT_GRAY,
    Points,
    check_size,
    compute_column_points,
    compute_ring_points,
)
from hcore_init.errors import UserError
from hcore_init.graph.cores import core_numbers

_MAX_VERTICES = 30


def draw_hypergraph(incidence: ArrayLike, positions: ArrayLike | None = None) -> Figure:
    """Draw a hypergraph beside its incidence graph.

    Args:
        incidence: A dense matrix of shape [vertices, hyperedges].
        positions: The coordinates of the vertices, of shape [vertices, 2]. By default they lie on a circle.
    """
    matrix = _parse_incidence(incidence)
    vertex_count, hyperedge_count = matrix.shape
    points = compute_ring_points(vertex_count) if positions is None else np.asarray(positions, float)
    figure = Figure((8, 3.8), layout="constrained")
    hypergraph_axes, incidence_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    for hyperedge, is_member in enumerate(matrix.T > 0):
        if is_member.any():
            margin = 0.24 + 0.04 * (hyperedge % 3)  # different margins separate the outlines
            margin_points = (points[is_member, None] + margin * compute_ring_points(48)).reshape(-1, 2)
            outline = margin_points[ConvexHull(margin_points).vertices]
            hypergraph_axes.add_patch(Polygon(outline, facecolor=(f"C{hyperedge}", 0.15), edgecolor=f"C{hyperedge}"))
    _draw_nodes(hypergraph_axes, points, "v", ["white"], [DARK_GRAY])
    hypergraph_axes.set(title="Hypergraph", aspect="equal")
    hypergraph_axes.set_axis_off()
    _draw_incidence_graph(incidence_axes, matrix, np.ones(vertex_count, bool), np.ones(hyperedge_count, bool))
    incidence_axes.set_title("Incidence graph")
    return figure


def draw_cores(incidence: ArrayLike, min_size: int = 2) -> Figure:
    """Draw the nested cores of a hypergraph, with a panel for each core number. What a core lacks is gray.

    Args:
        incidence: A dense matrix of shape [vertices, hyperedges].
        min_size: The fewest members that a hyperedge of a core can have.
    """
    matrix = _parse_incidence(incidence)
    cores = core_numbers(matrix, min_size)
    core_levels = np.unique(cores)
    figure = Figure((2.7 * len(core_levels), 3.8), layout="constrained")
    for axes, core_number in zip(figure.subplots(1, len(core_levels), squeeze=False)[0], core_levels, strict=True):
        vertex_mask = cores >= core_number
        hyperedge_mask = (matrix[vertex_mask] > 0).sum(axis=0) >= min_size
        _draw_incidence_graph(axes, matrix, vertex_mask, hyperedge_mask)
        axes.set_title(f"({core_number:g}, {min_size})-core")
    return figure


def _parse_incidence(incidence: ArrayLike) -> NDArray[np.float64]:
    matrix = np.asarray(incidence, float)
    if matrix.ndim != 2 or not matrix.size:
        raise UserError(f"incidence must have the 2-D shape [vertices, hyperedges], not {matrix.shape}.")
    check_size(max(matrix.shape), _MAX_VERTICES, "vertices or hyperedges")
    return matrix


def _draw_incidence_graph(
    axes: Axes, matrix: NDArray[np.float64], vertex_mask: NDArray[np.bool_], hyperedge_mask: NDArray[np.bool_]
) -> None:
    """Hyperedges on the left and vertices on the right, as in a layer. Those outside the masks are gray."""
    hyperedge_points = compute_column_points(0, len(hyperedge_mask))
    vertex_points = compute_column_points(1, len(vertex_mask))
    for vertex, hyperedge in zip(*matrix.nonzero(), strict=True):
        is_in_core = vertex_mask[vertex] and hyperedge_mask[hyperedge]
        xs, ys = np.column_stack([hyperedge_points[hyperedge], vertex_points[vertex]])
        width = 0.3 + 1.2 * matrix[vertex, hyperedge] / matrix.max()
        axes.plot(xs, ys, color=f"C{hyperedge}" if is_in_core else LIGHT_GRAY, linewidth=width, zorder=int(is_in_core))
    hyperedge_colors = [f"C{index}" if is_in_core else LIGHT_GRAY for index, is_in_core in enumerate(hyperedge_mask)]
    _draw_nodes(axes, hyperedge_points, "e", ["white"], hyperedge_colors, marker="s")
    fill_colors = np.where(vertex_mask, "white", LIGHT_GRAY).tolist()
    edge_colors = np.where(vertex_mask, DARK_GRAY, LIGHT_GRAY).tolist()
    _draw_nodes(axes, vertex_points, "v", fill_colors, edge_colors)
    axes.set(xlim=(-0.25, 1.25), ylim=(0, 1))
    axes.set_axis_off()


def _draw_nodes(
    axes: Axes,
    points: Points,
    label_prefix: str,
    fill_colors: Sequence[str],
    edge_colors: Sequence[str],
    marker: str = "o",
) -> None:
    axes.scatter(
        points[:, 0], points[:, 1], s=380, marker=marker, facecolors=fill_colors, edgecolors=edge_colors, zorder=2
    )
    for index, (x, y) in enumerate(points):
        axes.text(x, y, f"{label_prefix}{index}", ha="center", va="center", fontsize=9)
