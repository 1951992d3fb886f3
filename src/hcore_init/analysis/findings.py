"""The sentences of the summary that opens the report page. Each restates numbers from a table."""

from collections.abc import Sequence

from hcore_init.analysis.figures.forest import list_gain_rows
from hcore_init.analysis.hcore_grid import HcoreGrid
from hcore_init.analysis.intervals import Estimate, estimate_mean
from hcore_init.analysis.metrics import get_majority_rate, is_diverged
from hcore_init.analysis.scoring import (
    SelectionRule,
    rank_methods,
    score_at_convergence,
    score_by_seed,
    score_cross_fitted,
    score_top_validation,
)
from hcore_init.analysis.settings import Method, Setting, SettingKind
from hcore_init.analysis.tables.convexity import build_delta_label
from hcore_init.analysis.tables.table1 import build_restart_grid_table, summarize_grid
from hcore_init.analysis.text import format_count

_BETTER_VERB, _WORSE_VERB = "beats", "trails"


def describe_grid(grid: HcoreGrid) -> list[str]:
    """The gain of Hcore*, and its difference from Restart* if that control has run."""
    summary = summarize_grid(grid)
    gain = summary["Gain, cross-fitted"]
    if not isinstance(gain, Estimate) or len(grid.hcore) < 2:
        return []
    finding = (
        f"Table I, {grid.setting.name}: The best of {len(grid.hcore)} runs of Hcore-Init {_choose_verb(gain)} Kaiming "
        f"({gain} points of cross-fitted test accuracy; {summary['Sweep']})."
    )
    if restart_table := build_restart_grid_table(grid):
        (difference,) = (row["Hcore* − Restart*"] for row in restart_table.rows if row["Rule"] == "cross-fitted")
        if isinstance(difference, Estimate):
            finding += f" It {_choose_verb(difference)} the best of as many restarts ({difference})."
    return [finding]


def describe_setting(setting: Setting, methods: Sequence[Method]) -> list[str]:
    """Which of `methods` is best, and how many runs diverged. Empty for a superseded setting."""
    methods = [method for method in methods if not method.is_superseded]
    if setting.is_superseded or not methods:
        return []
    if setting.kind == SettingKind.VALIDATION:
        sentences = [_describe_best_method(setting, methods, score_top_validation, "validation accuracy")]
    elif setting.kind == SettingKind.CONVEXITY:
        sentences = [_describe_best_method(setting, methods, score_at_convergence, "test accuracy")]
        sentences += _compare_with_majority_rate(setting, methods, score_at_convergence)
    else:
        sentences = _describe_gains(setting, methods) or [
            _describe_best_method(setting, methods, score_cross_fitted, "cross-fitted test accuracy")
        ]
        sentences += _compare_with_majority_rate(setting, methods, score_cross_fitted)
    if diverged_count := sum(map(is_diverged, setting.records)):
        sentences.append(f"{diverged_count} of {format_count(len(setting.records), 'run')} diverged.")
    return [f"{setting.title}: {' '.join(sentences)}"]


def _describe_best_method(setting: Setting, methods: Sequence[Method], rule: SelectionRule, measure: str) -> str:
    best_method = rank_methods(rule, setting, methods)[0]
    name = build_delta_label(best_method).text if setting.kind == SettingKind.CONVEXITY else best_method.display_name
    accuracy = estimate_mean(score_by_seed(rule, [best_method]))
    result = f"a {measure} of {accuracy}% ({format_count(len(best_method.runs), 'seed')})"
    if len(methods) == 1:
        return f"{name} has {result}."
    return f"{name} ranks first of {len(methods)} configurations, with {result}."


def _describe_gains(setting: Setting, methods: Sequence[Method]) -> list[str]:
    rows = list_gain_rows(setting, methods)
    if not rows or not setting.baseline:
        return []
    best_row = rows[0]
    subject = best_row.label if len(rows) == 1 else f"The best of {len(rows)} methods is {best_row.label}. It"
    sentences = [
        f"{subject} {_choose_verb(best_row.gain)} {setting.baseline.display_name} ({best_row.gain} points of "
        f"cross-fitted test accuracy; {format_count(len(best_row.differences), 'seed')})."
    ]
    if len(rows) > 1 and best_row.gain.low is not None:
        verbs = [_choose_verb(row.gain) for row in rows]
        sentences.append(
            f"Uncorrected 95% intervals show a gain for {verbs.count(_BETTER_VERB) or 'none'} of the {len(rows)}, "
            f"and a loss for {verbs.count(_WORSE_VERB) or 'none'}."
        )
    return sentences


def _choose_verb(gain: Estimate) -> str:
    """How a method compares with another, by whether the interval of its `gain` excludes zero."""
    if gain.low is not None and gain.low > 0:
        return _BETTER_VERB
    if gain.high is not None and gain.high < 0:
        return _WORSE_VERB
    return "is not shown to differ from"


def _compare_with_majority_rate(setting: Setting, methods: Sequence[Method], rule: SelectionRule) -> list[str]:
    majority_rate = get_majority_rate(setting.records[0])
    accuracies = [estimate_mean(score_by_seed(rule, [method])) for method in methods]
    if majority_rate is None or any(accuracy and accuracy.value > majority_rate for accuracy in accuracies):
        return []
    return [f"No method beats always predicting the majority class ({majority_rate:.2f}%)."]
