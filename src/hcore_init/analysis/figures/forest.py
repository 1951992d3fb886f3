"""Forest plots: each method's paired gain over the baseline, with its interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hcore_init.analysis.intervals import Estimate, compute_differences, estimate_gain
from hcore_init.analysis.render.plot import AXIS_COLOR, TEXT_COLOR, Plot
from hcore_init.analysis.scoring import score_baseline, score_by_seed, score_cross_fitted
from hcore_init.analysis.settings import Method, Setting, count_diverged_runs
from hcore_init.analysis.text import format_count, shorten_text

_MAX_ROWS = 40


@dataclass(frozen=True)
class ForestRow:
    label: str
    color: str
    gain: Estimate
    differences: Sequence[float]  # from the baseline, for each seed
    diverged_count: int = 0

    def describe_gain(self) -> str:
        counts = format_count(len(self.differences), "seed")
        if self.diverged_count:
            counts += f", {self.diverged_count} diverged"
        return f"{self.gain}  ({counts})".replace("-", "−")


def build_forest_plot(name: str, title: str, axis_label: str, rows: Sequence[ForestRow]) -> Plot:
    """A plot of `rows`, from top to bottom. There must be at least one."""
    lower_limit = _compute_lower_limit([row.gain.value for row in rows])

    def draw_figure(figure: Figure) -> None:
        figure.set_figheight(0.9 + 0.29 * len(rows))
        axes = figure.subplots()
        axes.axvline(0, color=TEXT_COLOR, linewidth=0.9)
        for y, row in enumerate(rows):
            _draw_row(axes, y, row, lower_limit)
        axes.set_yticks(range(len(rows)), [shorten_text(row.label) for row in rows])
        axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=shorten_text(axis_label, 90))
        value_axis = axes.secondary_yaxis("right")
        value_axis.set_ticks(range(len(rows)), [row.describe_gain() for row in rows])
        for labeled_axes, side in ((axes, "left"), (value_axis, "right")):
            labeled_axes.spines[side].set_visible(False)
            labeled_axes.tick_params(axis="y", length=0)

    caption = "Dots are mean paired gains, bars are 95% intervals, and ticks are single seeds."
    if any(len(row.differences) == 1 for row in rows):
        caption += " A hollow dot has one seed."
    if any(row.gain.value < lower_limit for row in rows):
        caption += " An arrow is off the scale."
    return Plot(name, title, caption, draw_figure, is_main=any(row.gain.low is not None for row in rows))


def list_gain_rows(setting: Setting, methods: Sequence[Method]) -> list[ForestRow]:
    """The cross-fitted gains of the methods that share a seed with the baseline: largest first, single seeds last."""
    baseline_scores = score_baseline(score_cross_fitted, setting)
    rows = []
    for method in methods:
        scores = score_by_seed(score_cross_fitted, [method])
        gain = estimate_gain(scores, baseline_scores)
        if gain and method is not setting.baseline:
            differences = compute_differences(scores, baseline_scores)
            diverged_count = count_diverged_runs([method], set(differences))
            rows.append(ForestRow(method.display_name, method.color, gain, list(differences.values()), diverged_count))
    return sorted(rows, key=lambda row: (len(row.differences) == 1, -row.gain.value))


def build_gains_plot(setting: Setting, methods: Sequence[Method]) -> Plot | None:
    rows = list_gain_rows(setting, methods)
    if not rows or not setting.baseline:
        return None
    title = f"{setting.title}: paired gains"
    if len(rows) > _MAX_ROWS:
        title += f" of the best {_MAX_ROWS} methods"
    baseline_name = setting.baseline.display_name
    if setting.baseline.diverged_count:
        baseline_name += f", {setting.baseline.diverged_count} diverged"
    axis_label = f"Cross-fitted gain in test accuracy over {baseline_name} (points)"
    return build_forest_plot(f"forest-{setting.slug}", title, axis_label, rows[:_MAX_ROWS])


def _draw_row(axes: Axes, y: int, row: ForestRow, lower_limit: float) -> None:
    gain = row.gain
    if gain.value < lower_limit:
        axes.plot(0.012, y, "<", color=row.color, markersize=7.5, transform=axes.get_yaxis_transform())
    elif gain.low is None or gain.high is None:
        axes.plot(gain.value, y, "o", color=row.color, markerfacecolor="white", markersize=6.5)
    else:
        seed_positions = np.full(len(row.differences), y)
        axes.plot(row.differences, seed_positions, "|", color=AXIS_COLOR, markersize=8, markeredgewidth=0.7)
        axes.plot([gain.low, gain.high], [y, y], color=row.color, linewidth=2.2)
        axes.plot(gain.value, y, "o", color=row.color, markeredgecolor="white", markersize=7.5)


def _compute_lower_limit(gains: list[float]) -> float:
    """The gain below which a row is an outlier, and would compress the scale of all other rows."""
    lower_quartile, upper_quartile = np.percentile(gains, [25, 75])
    return float(min(lower_quartile - 5 * (upper_quartile - lower_quartile), -5))
