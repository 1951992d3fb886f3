"""The tables of a leaderboard: each method at its chosen setting, and the contrasts between named rows."""

from collections.abc import Sequence

from hcore_init.analysis.comparison import EQUIVALENCE_MARGIN, MAX_PROJECTED_SEED_COUNT, SIGNIFICANCE_LEVEL, Verdict
from hcore_init.analysis.intervals import Estimate, estimate_mean
from hcore_init.analysis.labels import normalize_number
from hcore_init.analysis.leaderboard import Leaderboard, LeaderboardRow
from hcore_init.analysis.leaderboard_entry import LeaderboardEntry
from hcore_init.analysis.render.table import Label, Table, TableRow
from hcore_init.analysis.report_options import ReportOptions
from hcore_init.analysis.selection import Tuning
from hcore_init.analysis.tables import notes
from hcore_init.analysis.tables.cells import build_p_value_cell

_ALWAYS_SHOWN_KEYS = ("optimizer.lr", "optimizer.weight_decay")
_SHORT_KEY_NAMES = {"pretrain_epochs": "N", "repeat_every": "every"}
_LATEX_PANELS = (
    ("Method", "Test accuracy", "Last epoch", "Gain", "p", "Verdict", "Seeds", "Paired", "Diverged"),
    ("Method", "Seeds needed", "Settings", "Chosen values", "Source"),
)

_SELECTION_NOTE = (
    "Each row's setting has the top mean validation accuracy among the settings with the most seeds, and Settings "
    "counts those that were tried. Test accuracy is taken at each run's epoch with the top validation accuracy."
)
_VERDICT_NOTE = (
    f"p is the paired t test's, with Holm's correction over the rows of its table. Under {SIGNIFICANCE_LEVEL} the "
    f"verdict is better or worse. Otherwise it is equivalent if the 90% interval lies within {EQUIVALENCE_MARGIN:g} "
    "point of zero, and else undecided."
)
_SEEDS_NEEDED_NOTE = (
    "Seeds needed is the total that would give a verdict, if the mean and the standard deviation of the differences "
    "did not change."
)
_EDGE_NOTE = "(edge) marks the smallest or the largest value that was tried. A value beyond it may be better."
_CONFIRMED_NOTE = "Settings were chosen on seeds from 100, and test accuracies come from fresh seeds."
_LABEL_NOISE_NOTE = (
    "The validation labels are clean, which is privileged information under label noise. Last epoch is the test "
    "accuracy without a choice of epoch."
)
_PUBLISHED_NOTE = (
    "A published row comes from this project's results, and is paired with the published runs of the same baseline "
    "setting. The other rows are paired with the baseline's runs in this directory."
)


def build_entry_label(entry: LeaderboardEntry, options: ReportOptions) -> Label:
    default_text = entry.row_name or ", ".join([options.get_display_name(entry.method_name), *entry.qualifiers])
    return Label(entry.label, options.display_names.get(entry.label, default_text))


def estimate_row_gain(row: LeaderboardRow) -> Estimate | None:
    return estimate_mean(row.differences, "+z.2f")


def build_leaderboard_table(leaderboard: Leaderboard, slug: str, title: str, options: ReportOptions) -> Table:
    has_label_noise = leaderboard.setting.config.label_noise is not None
    rows: list[TableRow] = []
    for rank, row in enumerate(leaderboard.rows, 1):
        entry, seed_count = row.entry, len(row.entry.test_accuracies)
        comparison_cells = _build_comparison_cells(row)
        if entry is leaderboard.baseline:
            comparison_cells["Verdict"] = "baseline"
        rows.append(
            {
                "Rank": rank,
                "Method": build_entry_label(entry, options),
                "Test accuracy": estimate_mean(entry.test_accuracies, with_interval=False),
                "Last epoch": estimate_mean(entry.last_test_accuracies, with_interval=False)
                if has_label_noise
                else None,
                **comparison_cells,
                "Seeds": seed_count,
                "Paired": len(row.differences) if row.reference and len(row.differences) < seed_count else None,
                "Diverged": entry.diverged_count or None,
                "Settings": entry.tuning.candidate_count,
                "Chosen values": _format_chosen_values(entry.tuning),
                "Source": "published" if row.is_published else None,
            }
        )
    table_notes = _list_leaderboard_notes(leaderboard, options)
    title = f"{title}: test accuracy (%) after tuning"
    return Table(f"leaderboard-{slug}", title, rows, table_notes, is_printed=True, latex_panels=_LATEX_PANELS)


def build_contrasts_table(leaderboard: Leaderboard, slug: str, title: str, options: ReportOptions) -> Table:
    rows: list[TableRow] = [
        {
            "Method": build_entry_label(row.entry, options),
            "Minus": build_entry_label(row.reference, options),
            **_build_comparison_cells(row),
            "Seeds": len(row.differences),
        }
        for row in leaderboard.contrasts
        if row.reference and row.differences
    ]
    title = f"{title}: paired differences in test accuracy (points)"
    return Table(f"row-contrasts-{slug}", title, rows, _list_comparison_notes(leaderboard.contrasts), is_printed=True)


def _build_comparison_cells(row: LeaderboardRow) -> TableRow:
    p_value = build_p_value_cell(row.comparison)
    cells: TableRow = {"Gain": estimate_row_gain(row), "p": p_value, "Verdict": None, "Seeds needed": None}
    if comparison := row.comparison:
        cells["Verdict"] = str(comparison.verdict)
        if p_value and comparison.verdict == Verdict.UNDECIDED:
            cells["Seeds needed"] = comparison.required_seed_count or f"over {MAX_PROJECTED_SEED_COUNT}"
    return cells


def _format_chosen_values(tuning: Tuning) -> str:
    parts = []
    for key, value in tuning.hyperparameters.items():
        if value is not None and key in (*_ALWAYS_SHOWN_KEYS, *tuning.tuned_keys):
            text = f"[{', '.join(map(str, value))}]" if isinstance(value, list) else normalize_number(value)
            assignment = f"{_SHORT_KEY_NAMES.get(key, key.rpartition('.')[2])}={text}"
            parts.append(f"{assignment} (edge)" if key in tuning.edge_keys else assignment)
    return ", ".join(parts)


def _list_comparison_notes(rows: Sequence[LeaderboardRow]) -> list[str]:
    comparisons = [row.comparison for row in rows if row.comparison]
    tested_comparisons = [comparison for comparison in comparisons if comparison.corrected_p_value is not None]
    conditional_notes = {
        notes.INTERVALS: bool(comparisons),
        _VERDICT_NOTE: bool(tested_comparisons),
        _SEEDS_NEEDED_NOTE: any(comparison.verdict == Verdict.UNDECIDED for comparison in tested_comparisons),
    }
    return [note for note, is_applicable in conditional_notes.items() if is_applicable]


def _list_leaderboard_notes(leaderboard: Leaderboard, options: ReportOptions) -> list[str]:
    def join_names(entries: Sequence[LeaderboardEntry]) -> str:
        return "; ".join(build_entry_label(entry, options).text for entry in entries)

    entries = [row.entry for row in leaderboard.rows]
    reused_seed_entries = [entry for entry in entries if entry.is_evaluated_on_tuning_seeds]
    reused_seeds_note = (
        "With no separate confirmation, these rows are reported on the seeds that chose their settings, which can be "
        f"optimistically biased: {join_names(reused_seed_entries)}."
    )
    unconfirmed_names = join_names(leaderboard.unconfirmed_entries)
    unconfirmed_note = f"Left out, as the chosen setting has no run on a seed below 100: {unconfirmed_names}."
    conditional_notes = {
        reused_seeds_note: bool(reused_seed_entries),
        _CONFIRMED_NOTE: not reused_seed_entries and any(entry.tuning.candidate_count > 1 for entry in entries),
        unconfirmed_note: bool(leaderboard.unconfirmed_entries),
        _EDGE_NOTE: any(entry.tuning.edge_keys for entry in entries),
        _LABEL_NOISE_NOTE: leaderboard.setting.config.label_noise is not None,
        notes.DIVERGED: any(entry.diverged_count for entry in entries),
        _PUBLISHED_NOTE: any(row.is_published for row in leaderboard.rows),
    }
    return [
        _SELECTION_NOTE,
        *_list_comparison_notes(leaderboard.rows),
        *(note for note, is_applicable in conditional_notes.items() if is_applicable),
        *notes.describe_majority_rate(leaderboard.setting.records[0]),
    ]
