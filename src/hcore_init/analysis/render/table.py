"""A table, as text, Markdown, CSV, LaTeX or a DataFrame."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import pandas as pd
from tabulate import tabulate

from hcore_init.analysis.intervals import Estimate
from hcore_init.analysis.render.escaping import escape_csv, escape_latex, escape_markdown
from hcore_init.analysis.text import remove_control_characters

_TEXT_WIDTH = 110


@dataclass(frozen=True)
class Label:
    """A cell that names a method. CSV files and DataFrames hold `key`, and every other format shows `text`."""

    key: str  # as in the config
    text: str  # the display name


type Cell = str | int | Estimate | Label | None
type TableRow = dict[str, Cell]
type PlainValue = str | int | float | None


@dataclass(frozen=True)
class Table:
    name: str  # of its files, of its LaTeX label, and of its block in the docs
    title: str
    rows: list[TableRow]  # every row lists its keys in the same order
    notes: Sequence[str] = ()
    is_printed: bool = False  # whether `hcore-report` also prints it in the terminal
    is_grouped: bool = False  # whether a first cell that repeats the one above is left blank
    latex_panels: Sequence[Sequence[str]] = ()  # for a wide table, the columns of each tabular; they are stacked

    @property
    def columns(self) -> list[str]:
        """The columns that have a value in any row."""
        return _list_nonempty_columns(self.rows)

    @property
    def alignments(self) -> list[str]:
        numeric_columns = {
            column for row in self.rows for column, cell in row.items() if isinstance(cell, int | Estimate)
        }
        return ["right" if column in numeric_columns else "left" for column in self.columns]

    def format_cells(self, escape: Callable[[str], str] = remove_control_characters) -> list[list[str]]:
        """The header and then each row, as display text."""
        columns = self.columns
        lines = [[escape(column) for column in columns]]
        previous_first_cell = None
        for row in self.rows:
            line = [_format_cell(row.get(column), escape) for column in columns]
            if self.is_grouped and row.get(columns[0]) == previous_first_cell:
                line[0] = ""
            previous_first_cell = row.get(columns[0])
            lines.append(line)
        return lines

    def to_dataframe(self) -> pd.DataFrame:
        """The columns of the CSV file, unrounded. An interval's bounds are the columns `NAME low` and `NAME high`."""
        rows = self._list_plain_rows()
        return pd.DataFrame(rows, columns=_list_nonempty_columns(rows))

    def text(self) -> str:
        """The title, the table and its notes, for a terminal."""
        notes = [
            textwrap.fill(
                remove_control_characters(note),
                _TEXT_WIDTH,
                initial_indent="- ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
            for note in self.notes
        ]
        body = self._format_grid("simple", remove_control_characters)
        return _join_paragraphs(remove_control_characters(self.title), body, "\n".join(notes))

    def to_markdown(self) -> str:
        notes = "\n".join(f"- {escape_markdown(note)}" for note in self.notes)
        return _join_paragraphs(f"**{escape_markdown(self.title)}**", self._format_grid("pipe", escape_markdown), notes)

    def to_csv(self) -> str:
        rows = self._list_plain_rows()
        columns = _list_nonempty_columns(rows)
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(escape_csv, columns))
        writer.writerows([_format_csv_value(row.get(column)) for column in columns] for row in rows)
        return text.getvalue()

    def to_latex(self) -> str:
        """A float for the packages booktabs and graphicx, labeled `tab:NAME`. Its notes follow as comments.

        A table that is wider than the line is scaled down to fit.
        """
        panels = [
            replace(self, rows=[{column: row.get(column) for column in columns} for row in self.rows])
            for columns in self.latex_panels or [self.columns]
        ]
        lines = [
            r"\begin{table*}\centering\small",
            rf"\caption{{{escape_latex(self.title)}.}}\label{{tab:{self.name}}}\smallskip",
            "\n\\par\\medskip\n".join(panel._format_latex_tabular() for panel in panels),
            r"\end{table*}",
            *(f"% {escape_latex(note)}" for note in self.notes),
        ]
        return "\n".join(lines) + "\n"

    def _format_latex_tabular(self) -> str:
        header, *body = (" & ".join(map(_format_latex_cell, line)) + r" \\" for line in self.format_cells())
        column_types = "".join(alignment[0] for alignment in self.alignments)
        lines = [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{column_types}}}",
            r"\toprule",
            header,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
        ]
        return "\n".join(lines)

    def _format_grid(self, style: str, escape: Callable[[str], str]) -> str:
        header, *body = self.format_cells(escape)
        return str(tabulate(body, header, style, colalign=self.alignments, disable_numparse=True))

    def _list_plain_rows(self) -> list[dict[str, PlainValue]]:
        plain_rows = []
        for row in self.rows:
            plain_row: dict[str, PlainValue] = {}
            for column, cell in row.items():
                if isinstance(cell, Estimate):
                    plain_row |= {column: float(cell.value), f"{column} low": cell.low, f"{column} high": cell.high}
                else:
                    value = cell.key if isinstance(cell, Label) else cell
                    plain_row |= {column: value, f"{column} low": None, f"{column} high": None}
            plain_rows.append(plain_row)
        return plain_rows


def drop_repeated_notes(tables: Iterable[Table]) -> list[Table]:
    """`tables` for one document, in which each note appears only under the first table that has it."""
    shown_notes: set[str] = set()
    results = []
    for table in tables:
        results.append(replace(table, notes=[note for note in table.notes if note not in shown_notes]))
        shown_notes.update(table.notes)
    return results


def _list_nonempty_columns[T](rows: list[dict[str, T | None]]) -> list[str]:
    columns = dict.fromkeys(column for row in rows for column in row)
    return [column for column in columns if any(row.get(column) is not None for row in rows)]


def _format_cell(cell: Cell, escape: Callable[[str], str]) -> str:
    if isinstance(cell, Label):
        return escape(cell.text)
    if isinstance(cell, str):
        return escape(cell)
    return "" if cell is None else str(cell)


def _format_csv_value(value: PlainValue) -> str:
    if isinstance(value, float):
        return f"{value:z.6g}"
    return _format_cell(value, escape_csv)


def _format_latex_cell(text: str) -> str:
    """The hyphen of a negative number becomes a minus sign."""
    return escape_latex(re.sub(r"(?<![^\s\[])-(?=\d)", "−", text))


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs)) + "\n"
