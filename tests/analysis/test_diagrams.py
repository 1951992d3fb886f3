import io

import numpy as np
import pytest
import torch
from matplotlib.colors import same_color
from matplotlib.patches import FancyArrowPatch
from torch import nn

from hcore_init import network_graph, neural_graph
from hcore_init.analysis import diagrams
from hcore_init.analysis.diagrams.layout import LIGHT_GRAY, ORANGE
from hcore_init.errors import UserError
from hcore_init.models.networks import mlp

INCIDENCE = [[3, 1, 0], [2, 0.5, 0], [0, 1, 9]]


def test_each_outline_contains_only_its_members():
    positions = np.array([(0, 0), (2, 0), (1, 2)])
    hypergraph_axes, incidence_axes = diagrams.draw_hypergraph(INCIDENCE, positions).axes
    is_inside = [outline.get_path().contains_points(positions) for outline in hypergraph_axes.patches]
    np.testing.assert_array_equal(np.transpose(is_inside), np.array(INCIDENCE) > 0)
    assert len(incidence_axes.lines) == 6


def test_each_core_has_a_panel_with_its_edges():
    panels = diagrams.draw_cores(INCIDENCE).axes
    edge_counts = {axes.get_title(): sum(line.get_color() != LIGHT_GRAY for line in axes.lines) for axes in panels}
    assert edge_counts == {"(1, 2)-core": 5, "(2.5, 2)-core": 4}


def test_network_is_drawn_with_every_edge_and_core():
    graph = network_graph(mlp((4,), 2, hidden=[3]), torch.ones(1, 4))
    *edge_collections, markers = diagrams.draw_network(graph).axes[0].collections
    assert [len(lines.get_segments()) for lines in edge_collections] == [12, 6]
    np.testing.assert_array_equal(markers.get_array(), graph.to_dataframe().positive_core)
    panels = diagrams.plot_cores_against_degree(graph).axes
    assert [axes.get_title() for axes in panels] == ["fc1", "fc2"]
    assert set(panels[0].collections[1].get_offsets()[:, 1]) == set(graph.blocks["fc1"].negative_cores)


def test_neural_graph_marks_its_circle_and_does_not_parse_names_as_math():
    model, shared_layer = nn.Sequential(), nn.Linear(2, 2, bias=False)
    model.add_module("$a^$", shared_layer)
    model.extend([nn.Tanh(), shared_layer])
    figure = diagrams.draw_neural_graph(neural_graph(model, torch.ones(1, 2)))
    figure.savefig(io.BytesIO())
    arrows = [patch for patch in figure.axes[0].patches if isinstance(patch, FancyArrowPatch)]
    assert len(arrows) == 6
    assert sum(same_color(arrow.get_edgecolor(), ORANGE) for arrow in arrows) == 4
    assert "$a^$.weight: circle" in [text.get_text() for text in figure.axes[0].texts]


def test_graph_over_the_size_limit_raises_an_error():
    with pytest.raises(UserError, match="up to 50,000 edges"):
        diagrams.draw_network(network_graph(nn.Linear(300, 300), torch.ones(1, 300)))
