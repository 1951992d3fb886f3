"""A neural graph: the second paper's graph of a model's operations. All x coordinates are in inches."""

from functools import partial

import networkx as nx
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch, Rectangle

from hcore_init.analysis.diagrams.layout import BLUE, DARK_GRAY, ORANGE, check_size
from hcore_init.convexity.neural_graph import NeuralGraph

_MAX_NODES = 400
_BOX_HEIGHT = 0.9
_COLORS_BY_KIND = {
    "operator": "#cfe6f5",
    "function": "#fbd9a5",
    "algorithm": "#c5ead9",
    "input": "#eeeeee",
    "loss": "#eeeeee",
}


def draw_neural_graph(neural_graph: NeuralGraph) -> Figure:
    """Draw the nodes from top to bottom, colored by kind, with each variable and its verdict on their left."""
    graph = neural_graph.graph
    check_size(len(graph), _MAX_NODES, "nodes")
    y_positions, height = _compute_y_positions(neural_graph)
    half_width = 0.25 + 0.04 * max(len(node) for node in graph if node not in neural_graph.variables)
    labels = {name: f"{name}: {variable.verdict}" for name, variable in neural_graph.variables.items() if name in graph}
    x_min = -half_width - 0.8 - 0.075 * max(map(len, labels.values()), default=0)
    x_max = half_width + 1.3
    figure = Figure((max(x_max - x_min, 5), 0.24 * height + 0.7), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(x_min, x_max), ylim=(height, -1))
    axes.set_axis_off()
    draw_text = partial(axes.text, va="center", fontsize=9, parse_math=False)
    for node, kind in neural_graph.kinds.items():
        y = y_positions[node]
        if node in labels:
            color = BLUE if neural_graph.variables[node].covered else DARK_GRAY
            draw_text(-half_width - 0.65, y, labels[node], ha="right", color=color)
        else:
            corner = (-half_width, y - _BOX_HEIGHT / 2)
            axes.add_patch(Rectangle(corner, 2 * half_width, _BOX_HEIGHT, color=_COLORS_BY_KIND[kind]))
            draw_text(0, y, node, ha="center")
    _draw_edges(axes, neural_graph, y_positions, half_width)
    kind_handles = [Patch(color=_COLORS_BY_KIND[kind], label=kind) for kind in ("operator", "function", "algorithm")]
    circle_handle = Line2D([], [], color=ORANGE, label="circle")
    figure.legend(
        handles=[*kind_handles, circle_handle], loc="outside upper center", ncols=4, frameon=False, fontsize=9
    )
    return figure


def _compute_y_positions(neural_graph: NeuralGraph) -> tuple[dict[str, float], float]:
    """The y coordinate of each node, and the total height. A variable is beside the first node that reads it."""
    y_positions: dict[str, float] = {}
    next_y = 0.0
    for node in neural_graph.graph:
        if node in neural_graph.variables:
            continue
        predecessors = neural_graph.graph.predecessors(node)
        new_variables = [name for name in predecessors if name in neural_graph.variables and name not in y_positions]
        y_positions |= {name: next_y + index for index, name in enumerate(new_variables)}
        row_count = max(len(new_variables), 1)
        y_positions[node] = next_y + (row_count - 1) / 2
        next_y += row_count + 0.4
    return dict.fromkeys(neural_graph.variables, 0.0) | y_positions, next_y


def _draw_edges(axes: Axes, neural_graph: NeuralGraph, y_positions: dict[str, float], half_width: float) -> None:
    """Straight arrows from variables and between consecutive nodes, and arcs on the right for all other edges."""
    graph = neural_graph.graph
    operations = [node for node in graph if node not in neural_graph.variables]
    operation_indices = {node: index for index, node in enumerate(operations)}
    circle_edges = {
        edge for circle in neural_graph.circles for edge in _list_path_edges(graph, circle.fork, circle.join)
    }
    for source, target in dict.fromkeys(graph.edges()):
        source_y, target_y, curvature = y_positions[source], y_positions[target], 0.0
        if source in neural_graph.variables:
            start, end = (-half_width - 0.6, source_y), (-half_width, target_y)
        elif operation_indices[target] == operation_indices[source] + 1:
            start, end = (0, source_y + _BOX_HEIGHT / 2), (0, target_y - _BOX_HEIGHT / 2)
        else:
            start, end = (half_width, source_y), (half_width, target_y)
            curvature = -min(0.7, 9 / (target_y - source_y + 4))
        arrow = FancyArrowPatch(
            start,
            end,
            connectionstyle=f"arc3,rad={curvature}",
            color=ORANGE if (source, target) in circle_edges else DARK_GRAY,
            arrowstyle="-|>",
            mutation_scale=7,
            shrinkA=0,
            shrinkB=0,
            linewidth=0.8,
        )
        axes.add_patch(arrow)


def _list_path_edges(graph: nx.MultiDiGraph, source: str, target: str) -> list[tuple[str, str]]:
    """The edges of every path from `source` to `target`."""
    inner_nodes = nx.descendants(graph, source) & nx.ancestors(graph, target)
    return list(graph.subgraph(inner_nodes | {source, target}).edges())
