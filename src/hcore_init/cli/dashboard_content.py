"""Extract what the W&B workspace shows of the report's leaderboards: their tables, and each method's search."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hcore_init.analysis.grouping import group_settings
from hcore_init.analysis.leaderboard_section import build_leaderboard_sections
from hcore_init.analysis.render.table import Cell, Label, Table
from hcore_init.analysis.report_options import find_report_options
from hcore_init.analysis.run_collection import read_run_collection
from hcore_init.analysis.selection import group_candidates, tune_method
from hcore_init.analysis.settings import SettingKind
from hcore_init.tracking.history import format_search_label
from hcore_init.tracking.metadata import redact_paths


def read_leaderboards(directories: Sequence[Path]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The Markdown of each leaderboard by its name, and the tuned config keys of each search by its label."""
    markdown_by_name: dict[str, str] = {}
    tuned_keys_by_search: dict[str, list[str]] = {}
    for directory_number, directory in enumerate(directories, 1):
        options = find_report_options(directory)
        settings = group_settings(read_run_collection(directory).completed, options)
        items = [item for section in build_leaderboard_sections(settings, options) for item in section.items]
        for table in (item for item in items if isinstance(item, Table)):
            name = f"{table.name} ({directory_number})" if table.name in markdown_by_name else table.name
            markdown_by_name[name] = _redact_table(table).to_markdown()
        searches = [setting for setting in settings if setting.kind == SettingKind.VALIDATION]
        for candidates in (group for setting in searches for group in group_candidates(setting)):
            if tuned_keys := tune_method(candidates, is_confirmed=False).tuning.tuned_keys:
                record = next(iter(candidates[0].runs.values()))
                tuned_keys_by_search.setdefault(format_search_label(record), tuned_keys)
    return markdown_by_name, tuned_keys_by_search


def _redact_table(table: Table) -> Table:
    """`table` without local paths. Its title can name the user's data file, so its name replaces the title."""

    def redact_cell(cell: Cell) -> Cell:
        redacted_cell: Cell = redact_paths(cell.text if isinstance(cell, Label) else cell)
        return redacted_cell

    rows = [{column: redact_cell(cell) for column, cell in row.items()} for row in table.rows]
    notes = [note for note in table.notes if redact_paths(note) == note]
    return replace(table, title=table.name, rows=rows, notes=notes)
