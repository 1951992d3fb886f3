"""The test accuracy of each method, with only the epoch selected: gains over the baseline, and pairwise contrasts."""

from collections.abc import Iterable, Sequence

import numpy as np

from hcore_init.analysis import paper
from hcore_init.analysis.comparison import Comparison, compare_paired_samples
from hcore_init.analysis.intervals import Estimate, compute_differences, estimate_gain, estimate_mean
from hcore_init.analysis.metrics import get_reinitialized_layers
from hcore_init.analysis.render.table import Table, TableRow
from hcore_init.analysis.scoring import (
    TEST_RULES,
    count_paired_seeds,
    score_baseline,
    score_by_seed,
    score_cross_fitted,
)
from hcore_init.analysis.settings import Method, Setting, count_diverged_runs
from hcore_init.analysis.tables import notes
from hcore_init.analysis.tables.cells import (
    build_count_cells,
    build_label,
    build_method_cells,
    build_p_value_cell,
    build_variant_label,
)

_GRID_VARIANTS = (paper.HCORE, paper.RESTART)
_MAX_ROWS_WITH_WHOLE_GRID = 13
_COLUMN_NOTES = {
    "Baseline": "Baseline is the baseline's accuracy on the seeds of that row. Where it differs, compare the gains.",
    "Paired": "Paired is the number of seeds behind a gain, where the baseline lacks some of the method's seeds.",
    "p": "p is the paired t test's for the cross-fitted gain, with Holm's correction over the rows of its table.",
    "Distance of M": (
        "Distance of M is the distance of the new weights' mean from Hcore-Init's, in standard deviations of the "
        "noise: the mean over layers, then the minimum and maximum. Near 0, the two draw the same weights."
    ),
}


def select_main_methods(setting: Setting) -> list[Method]:
    """All methods, but of a large grid only the main test's N and each N that another method has."""
    if len(setting.methods) <= _MAX_ROWS_WITH_WHOLE_GRID:
        return setting.methods
    main_pretrain_epochs = {paper.MAIN_TEST_PRETRAIN_EPOCHS}
    main_pretrain_epochs |= {
        method.pretrain_epochs for method in setting.methods if method.variant not in _GRID_VARIANTS
    }
    main_methods = [
        method
        for method in setting.methods
        if method is setting.baseline
        or method.variant not in _GRID_VARIANTS
        or method.pretrain_epochs in main_pretrain_epochs
    ]
    return main_methods if any(method.pretrain_epochs for method in main_methods) else setting.methods


def build_gains_table(setting: Setting, methods: list[Method], is_printed: bool) -> Table:
    title = f"{setting.title}: test accuracy (%) of each method"
    return _build_method_table(f"gains-{setting.slug}", title, setting, methods, is_printed)


def build_grid_table(setting: Setting) -> Table:
    methods = [method for method in setting.methods if method is setting.baseline or method.variant in _GRID_VARIANTS]
    title = f"{setting.title}: test accuracy (%) of each layer selection and N"
    return _build_method_table(f"grid-{setting.slug}", title, setting, methods, is_printed=False)


def build_recipes_table(settings: Sequence[Setting]) -> Table:
    """The recipes that `experiment=recipe_search` selected, on every data set."""
    rows, shown_settings, shown_methods = [], [], []
    for setting in settings:
        for method in (method for name in paper.RECIPES for method in setting.methods if method.name == name):
            baselines = [setting.baseline] if setting.baseline else []
            row: TableRow = {"Data set": setting.title, "Recipe": build_label(method), **build_count_cells(method)}
            row["Baseline diverged"] = count_diverged_runs(baselines, method.seeds) or None
            rows.append(row | _build_gain_cells(setting, method, ("cross-fitted", "final")))
            shown_settings.append(setting)
            shown_methods += [method, *baselines]
    table_notes = [
        *notes.list_applicable_notes(shown_settings, shown_methods),
        notes.EPOCH_SELECTION,
        *_describe_gains(shown_settings),
        *_describe_columns(rows),
    ]
    title = "Test accuracy (%) of the tuned recipes"
    return Table("recipes", title, rows, table_notes, is_printed=True, is_grouped=True)


def build_contrasts_table(setting: Setting, methods: list[Method]) -> Table:
    """Paired differences between methods. They can exclude zero although the intervals of the two gains overlap."""
    rows, shown_methods = [], []
    for method in methods:
        for other in methods:
            seeds = method.seeds & other.seeds
            if not seeds or not _is_contrasted(method, other):
                continue
            row: TableRow = {
                "Method": build_label(method),
                "Minus": build_variant_label(other),
                "Seeds": len(seeds),
                "Diverged": count_diverged_runs([method, other], seeds) or None,
            }
            for rule_name, rule in TEST_RULES.items():
                row[rule_name] = estimate_gain(score_by_seed(rule, [method]), score_by_seed(rule, [other]))
            rows.append(row)
            shown_methods += [method, other]
    title = f"{setting.title}: paired differences in test accuracy (points)"
    table_notes = [
        "Above zero, the first method is better.",
        *notes.list_applicable_notes([], shown_methods),
        notes.INTERVALS,
    ]
    return Table(f"contrasts-{setting.slug}", title, rows, table_notes, is_grouped=True)


def _is_contrasted(method: Method, other: Method) -> bool:
    if method.variant == paper.HCORE:
        return other is not method and other.grid_point == method.grid_point
    return method.name == paper.RECIPES[0] and other.name in paper.RECIPES[1:]


def _build_method_table(name: str, title: str, setting: Setting, methods: list[Method], is_printed: bool) -> Table:
    has_gains = any(method is not setting.baseline and count_paired_seeds(method, setting) for method in methods)
    rows = []
    for method, comparison in zip(methods, _compare_with_baseline(setting, methods), strict=True):
        row = build_method_cells(method) | build_count_cells(method)
        if has_gains:
            row |= _build_gain_cells(setting, method, TEST_RULES) | {"p": build_p_value_cell(comparison)}
        else:
            for rule_name, rule in TEST_RULES.items():
                row[f"Accuracy, {rule_name}"] = estimate_mean(score_by_seed(rule, [method]))
        row["Distance of M"] = _estimate_mean_distance(method) if setting.get_methods(paper.HCORE) else None
        rows.append(row)
    if len({row.get("Baseline") for row in rows}) == 1:  # the column would only repeat the baseline's own row
        rows = [row | {"Baseline": None} for row in rows]
    table_notes = [*notes.list_applicable_notes([setting], methods), notes.EPOCH_SELECTION, notes.RULES]
    table_notes += _describe_gains([setting]) if has_gains else [notes.INTERVALS]
    table_notes += [*_describe_columns(rows), *notes.describe_majority_rate(setting.records[0])]
    return Table(name, title, rows, table_notes, is_printed)


def _compare_with_baseline(setting: Setting, methods: Sequence[Method]) -> list[Comparison | None]:
    """The test of each method's cross-fitted gain. It is None for the baseline."""
    baseline_scores = score_baseline(score_cross_fitted, setting)
    samples = [
        compute_differences(score_by_seed(score_cross_fitted, [method]), baseline_scores)
        if method is not setting.baseline
        else {}
        for method in methods
    ]
    return compare_paired_samples([list(differences.values()) for differences in samples])


def _build_gain_cells(setting: Setting, method: Method, rule_names: Iterable[str]) -> TableRow:
    paired_count = count_paired_seeds(method, setting)
    cells: TableRow = {
        "Paired": paired_count if paired_count < len(method.runs) else None,
        "Accuracy": estimate_mean(score_by_seed(score_cross_fitted, [method]), with_interval=False),
        "Baseline": estimate_mean(score_baseline(score_cross_fitted, setting, method.runs), with_interval=False),
    }
    for rule_name in rule_names:
        rule = TEST_RULES[rule_name]
        gain = estimate_gain(score_by_seed(rule, [method]), score_baseline(rule, setting))
        cells[f"Gain, {rule_name}"] = None if method is setting.baseline else gain
    return cells


def _estimate_mean_distance(method: Method) -> Estimate | None:
    """The distance of M from Hcore-Init's, in standard deviations of the noise: its mean and range over layers."""
    distances_by_layer: dict[str, list[float]] = {}
    for record in method.runs.values():
        for layer in get_reinitialized_layers(record):
            if layer.get("mean_distance") is not None:
                distances_by_layer.setdefault(layer["name"], []).append(layer["mean_distance"])
    layer_means = [float(np.mean(distances)) for distances in distances_by_layer.values()]
    if not any(layer_means):
        return None
    if len(layer_means) <= 2:  # the range of two values is symmetric, and would be printed like an interval
        return Estimate(float(np.mean(layer_means)), spec=".3f")
    return Estimate(float(np.mean(layer_means)), min(layer_means), max(layer_means), ".3f")


def _describe_gains(settings: Sequence[Setting]) -> list[str]:
    baseline_names = sorted({setting.baseline.display_name for setting in settings if setting.baseline})
    baseline_text = " or ".join(baseline_names) or "the baseline"
    return [f"Accuracy is cross-fitted, and gains are over {baseline_text}.", notes.INTERVALS]


def _describe_columns(rows: list[TableRow]) -> list[str]:
    return [note for column, note in _COLUMN_NOTES.items() if any(row.get(column) is not None for row in rows)]
