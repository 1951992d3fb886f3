"""Learning curves: accuracy and training loss against the epoch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure

from hcore_init.analysis import paper
from hcore_init.analysis.hcore_grid import HcoreGrid
from hcore_init.analysis.method_grouping import group_by
from hcore_init.analysis.metrics import MetricArray, get_learning_curve
from hcore_init.analysis.render.axes import (
    BAND_CAPTION,
    LineStyle,
    add_legend,
    add_panels,
    draw_band,
    use_log_scale_if_wide,
)
from hcore_init.analysis.render.plot import Plot
from hcore_init.analysis.scoring import rank_methods, score_cross_fitted, score_top_validation
from hcore_init.analysis.settings import Method, Setting, SettingKind, find_common_seeds
from hcore_init.analysis.text import format_count, slugify

_LAYER_DESCRIPTIONS = {"all": "all layers", "linear": "the linear layers", "conv": "the convolutions"}
_DASH_PATTERNS = ("-", "--", ":", "-.")
_MAX_COMPARED_METHODS = 8  # besides the baseline
_MIN_EPOCHS_TO_ZOOM = 60


@dataclass(frozen=True)
class MethodLine:
    method: Method
    style: LineStyle


def build_line(method: Method, style: LineStyle) -> MethodLine:
    """The line of `method`. Its label gains the number of diverged runs, if there are any."""
    if method.diverged_count:
        style = replace(style, label=f"{style.label} ({method.diverged_count} of {len(method.runs)} diverged)")
    return MethodLine(method, style)


def select_lines(setting: Setting, methods: Sequence[Method]) -> list[MethodLine]:
    """The baseline and the best of `methods`, on the seeds that they have in common if there are any.

    Of a search, only each initializer's best configuration is selected. Lines of one color differ in their dashes.
    """
    other_methods = [method for method in methods if method is not setting.baseline]
    if setting.kind == SettingKind.VALIDATION:
        other_methods = rank_methods(score_top_validation, setting, other_methods)
        if len(other_methods) > _MAX_COMPARED_METHODS:
            other_methods = [
                ranked_methods[0] for ranked_methods in group_by(other_methods, lambda method: method.name)
            ]
    else:
        other_methods = rank_methods(score_cross_fitted, setting, other_methods)
    selected_methods = [setting.baseline] if setting.baseline else []
    selected_methods += other_methods[:_MAX_COMPARED_METHODS]
    common_seeds = find_common_seeds(selected_methods)  # seeds can differ by more than methods do
    color_counts: Counter[str] = Counter()
    lines = []
    for method in selected_methods:
        dash_pattern = _DASH_PATTERNS[color_counts[method.color] % len(_DASH_PATTERNS)]
        color_counts[method.color] += 1
        style = LineStyle(method.display_name, method.color, dash_pattern, is_emphasized=method is setting.baseline)
        lines.append(build_line(method.select_seeds(common_seeds or method.seeds), style))
    return lines


def draw_learning_curves(figure: Figure, lines: Sequence[MethodLine], split: str = "test") -> None:
    """Draw the accuracy on `split` beside the training loss. A branch's line starts at its epoch N."""
    accuracy_axes, loss_axes = add_panels(figure, 2)
    mean_accuracies: list[MetricArray] = []
    mean_losses: list[MetricArray] = []
    for line in lines:
        records, first_epoch = line.method.runs.values(), line.method.pretrain_epochs
        accuracies = [get_learning_curve(record, f"{split}_accuracy") for record in records]
        losses = [get_learning_curve(record, "train_loss") for record in records]
        mean_accuracies.append(draw_band(accuracy_axes, accuracies, line.style, first_epoch))
        mean_losses.append(draw_band(loss_axes, losses, line.style, first_epoch))
    accuracy_axes.set_ylabel(f"{split.capitalize()} accuracy (%)")
    loss_axes.set_ylabel("Training loss")
    use_log_scale_if_wide(loss_axes, mean_losses)
    # The y range excludes the first epochs, so that later differences are visible.
    if min(map(len, mean_accuracies)) > _MIN_EPOCHS_TO_ZOOM:
        bottom = min(np.percentile(curve, 7) for curve in mean_accuracies)
        top = max(curve.max() for curve in mean_accuracies)
        accuracy_axes.set_ylim(bottom - 0.1 * (top - bottom) - 0.01, top + 0.2 * (top - bottom) + 0.01)
    add_legend(figure, [line.style for line in lines])


def build_curves_plot(setting: Setting, methods: Sequence[Method]) -> Plot:
    lines = select_lines(setting, methods)
    split = "validation" if setting.kind == SettingKind.VALIDATION else "test"
    subject = "learning curves of the best methods" if len(lines) < len(methods) else "learning curves"
    common_seeds = find_common_seeds(line.method for line in lines)
    seeds_text = format_count(len(common_seeds), "shared seed") if common_seeds else "different seeds"
    title = f"{setting.title}: {subject}, {seeds_text}"
    return Plot(
        f"curves-{setting.slug}", title, BAND_CAPTION, lambda figure: draw_learning_curves(figure, lines, split)
    )


def build_grid_plots(grid: HcoreGrid) -> list[Plot]:
    """The paper's Figures 4, 5 and 6: one for each layer selection, with a line for each N."""
    return [_build_grid_plot(grid, layers) for layers in dict.fromkeys(method.layers for method in grid.hcore)]


def _build_grid_plot(grid: HcoreGrid, layers: str) -> Plot:
    setting = grid.setting
    lines = [
        build_line(method.select_seeds(grid.seeds), LineStyle(method.display_name, method.color, is_emphasized=True))
        for method in grid.kaiming
        if method.seeds & grid.seeds
    ]
    colors = _compute_shades(grid.hcore[0].color, sorted({method.pretrain_epochs for method in grid.hcore}))
    for method in grid.hcore:
        if method.layers == layers:
            style = LineStyle(f"N={method.pretrain_epochs}", colors[method.pretrain_epochs])
            lines.append(build_line(method.select_seeds(grid.seeds), style))
    method_name = grid.hcore[0].variant_display_name
    title = f"{grid.label}: {method_name} on {_LAYER_DESCRIPTIONS.get(layers, layers)}, {grid.size_description}"
    name = f"curves-{setting.slug}-{slugify(layers)}"
    if number := paper.FIGURE_NUMBERS.get(layers):
        name = f"figure{number}-{setting.slug}"
        title = f"Figure {number}. {title}" if setting.dataset == "cifar10" else f"As Figure {number}. {title}"
    caption = f"{method_name} re-initialises after N epochs of Kaiming. {BAND_CAPTION}"
    return Plot(name, title, caption, lambda figure: draw_learning_curves(figure, lines))


def _compute_shades(color: str, keys: Sequence[int]) -> dict[int, str]:
    """Shades of `color` for `keys`, from light to dark. A single key gets `color` itself."""
    if len(keys) == 1:
        return {keys[0]: color}
    colormap = LinearSegmentedColormap.from_list("shades", ["#ffd24d", color, "#6b0f1a"])
    return {key: to_hex(colormap(index / (len(keys) - 1))) for index, key in enumerate(keys)}
