"""Reads question pairs from Quora's TSV, Kaggle's CSV or GLUE's QQP."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hcore_init.data.checks import wrap_read_errors
from hcore_init.errors import UserError

logger = logging.getLogger(__name__)

_REQUIRED_COLUMNS = ("question1", "question2", "is_duplicate")
_LABEL_VALUES = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "false": 0, "true": 1}
_MAX_HEADER_LINE_NUMBER = 100


class QuestionPair(NamedTuple):
    first: str
    second: str
    label: int


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    column_names: list[str]  # normalized


class _CsvRow(NamedTuple):
    line_number: int  # of its first line
    fields: list[str]


def read_pairs(path: Path) -> tuple[list[QuestionPair], int]:
    """The valid pairs, and the number of skipped rows."""
    try:
        with wrap_read_errors(path), path.open(encoding="utf-8-sig") as file:
            lines = file.readlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text, or is truncated. Decompress it, or save it as UTF-8.") from error
    header = _find_header(lines, path)
    column_indices = [header.column_names.index(_normalize_column_name(name)) for name in _REQUIRED_COLUMNS]
    rows = _parse_rows(lines, header, path)
    pairs, skipped_line_numbers = [], []
    for row in rows:
        first, second, label = _select_fields(row.fields, column_indices, len(header.column_names))
        if first and second and label.lower() in _LABEL_VALUES:
            pairs.append(QuestionPair(first, second, _LABEL_VALUES[label.lower()]))
        elif not label and row is rows[-1] and not lines[-1].endswith("\n"):
            raise UserError(f"{path} is truncated in line {row.line_number}. Download it again, or remove that line.")
        else:
            skipped_line_numbers.append(row.line_number)
    if skipped_line_numbers:
        logger.warning(
            f"{path.name}: skipped {len(skipped_line_numbers):,} of {len(rows):,} rows, first at line "
            f"{skipped_line_numbers[0]}, for an empty question, a wrong number of fields or a label that is not 0 or 1."
        )
    return pairs, len(skipped_line_numbers)


def _select_fields(fields: list[str], column_indices: list[int], column_count: int) -> list[str]:
    """The fields at `column_indices`, or empty strings if the row has too few or too many."""
    has_extra_fields = any(field.strip() for field in fields[column_count:])
    if has_extra_fields or len(fields) <= max(column_indices):
        return ["" for _ in column_indices]
    return [fields[index].strip() for index in column_indices]


def _find_header(lines: Sequence[str], path: Path) -> _Header:
    for line_number, line in enumerate(lines[:_MAX_HEADER_LINE_NUMBER], 1):
        for delimiter in "\t,;":
            column_names = [_normalize_column_name(name) for name in line.split(delimiter)]
            if all(_normalize_column_name(name) in column_names for name in _REQUIRED_COLUMNS):
                return _Header(line_number, delimiter, column_names)
    raise UserError(
        f"{path} has no header with the columns {', '.join(_REQUIRED_COLUMNS)}, separated by tabs or commas. "
        "The test files of Kaggle and GLUE have no labels: use their train file."
    )


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _parse_rows(lines: Sequence[str], header: _Header, path: Path) -> list[_CsvRow]:
    """The non-empty rows. Quora quotes its fields and GLUE does not, and their headers are the same."""
    try:
        rows = list(_iterate_quoted_rows(lines, header))
    except csv.Error as error:
        if header.delimiter != "\t" or lines[header.line_number - 1].startswith('"'):
            raise UserError(f"{path}, {error}. Correct the quotes there, or download the file again.") from error
        logger.warning(f"{path.name}, {error}. Reading quotes as plain text, as GLUE's files need.")
        numbered_lines = enumerate(lines[header.line_number :], header.line_number + 1)
        rows = [_CsvRow(line_number, line.split("\t")) for line_number, line in numbered_lines]
    return [row for row in rows if any(field.strip() for field in row.fields)]


def _iterate_quoted_rows(lines: Sequence[str], header: _Header) -> Iterator[_CsvRow]:
    reader = csv.reader(lines[header.line_number :], delimiter=header.delimiter, strict=True)
    line_number = header.line_number + 1
    try:
        for fields in reader:
            if header.delimiter == "\t" and _has_merged_fields(fields, len(header.column_names)):
                raise csv.Error("merged fields")
            yield _CsvRow(line_number, fields)
            line_number = header.line_number + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line_number}: a quote is unescaped or never closed") from error


def _has_merged_fields(fields: list[str], column_count: int) -> bool:
    """An unescaped quote that spans tabs changes the number of fields, unless it spans as many as a row has."""
    tab_count = "".join(fields).count("\t")
    return tab_count > 0 and (len(fields) != column_count or tab_count >= column_count - 1)
