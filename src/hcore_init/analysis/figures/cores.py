"""Histograms of the core numbers that Hcore-Init recorded."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hcore_init.analysis import paper
from hcore_init.analysis.metrics import get_reinitialized_layers
from hcore_init.analysis.render.axes import LineStyle, add_legend, add_panels, select_evenly
from hcore_init.analysis.render.plot import Plot
from hcore_init.analysis.settings import Method, Setting
from hcore_init.analysis.text import format_count, shorten_text

_MAX_LAYERS = 12
_MAX_COLUMNS = 6
_STYLES_BY_KEY = {
    "positive_cores": LineStyle("positive weights", "#c4554d", is_emphasized=True),
    "negative_cores": LineStyle("negative weights", "#4d7fb0", is_emphasized=True),
}


def cores_figure(setting: Setting, pretrain_epochs: int = paper.MAIN_TEST_PRETRAIN_EPOCHS) -> Plot | None:
    """The core numbers after `pretrain_epochs` epochs, or after the nearest N that `setting` has.

    Returns None if no run of Hcore-Init recorded any.
    """
    methods = [method for method in setting.get_methods(paper.HCORE) if _list_layers_with_cores(method)]
    if not methods:
        return None
    method = min(
        methods,
        key=lambda method: (-len(_list_layers_with_cores(method)), abs(method.pretrain_epochs - pretrain_epochs)),
    )
    layers = select_evenly(_list_layers_with_cores(method), _MAX_LAYERS)

    def draw_figure(figure: Figure) -> None:
        figure.set_figheight(0.4 + 2 * math.ceil(len(layers) / _MAX_COLUMNS))
        panels = add_panels(figure, len(layers), _MAX_COLUMNS)
        for axes, layer in zip(panels, layers, strict=True):
            for key, style in _STYLES_BY_KEY.items():
                if histogram := layer.get(key):
                    percentages = 100 * np.array(histogram["counts"]) / max(1, sum(histogram["counts"]))
                    axes.stairs(percentages, histogram["edges"], fill=True, color=style.color, alpha=0.6)
            axes.set(title=shorten_text(layer["name"], 22), xlabel="Core number")
            axes.locator_params(nbins=4)
        panels[0].set_ylabel("Neurons (%)")
        add_legend(figure, list(_STYLES_BY_KEY.values()))

    epochs_text = format_count(method.pretrain_epochs, "epoch")
    title = f"{setting.name}: core numbers after {epochs_text}, seed {method.config.seed}"
    caption = "Each layer's neurons, by their core number in the graph of its positive and of its negative weights."
    return Plot(f"cores-{setting.slug}", title, caption, draw_figure)


def _list_layers_with_cores(method: Method) -> list[dict[str, Any]]:
    record = method.runs[method.config.seed]
    return [layer for layer in get_reinitialized_layers(record) if layer.get("positive_cores")]
