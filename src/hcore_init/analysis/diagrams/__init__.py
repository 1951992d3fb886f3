"""Diagrams of hypergraphs, of a network's graph and of a neural graph. Each function returns a Matplotlib figure."""

from hcore_init.analysis.diagrams.hypergraph import draw_cores, draw_hypergraph
from hcore_init.analysis.diagrams.network import draw_network, plot_cores_against_degree
from hcore_init.analysis.diagrams.neural_graph import draw_neural_graph

__all__ = ["draw_cores", "draw_hypergraph", "draw_network", "draw_neural_graph", "plot_cores_against_degree"]
