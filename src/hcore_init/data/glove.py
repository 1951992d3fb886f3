"""Reads word vectors in the text format of GloVe, word2vec and fastText: a token and its numbers on each line."""

import re
import statistics
from collections.abc import Container, Iterator
from itertools import chain, islice, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hcore_init.data.checks import wrap_read_errors
from hcore_init.errors import UserError

type WordVector = NDArray[np.float32]

_NUMBER_PATTERN = re.compile(r"[-+]?\.?\d[-+.\deE]*")
_WORD2VEC_HEADER_PATTERN = re.compile(r"\s*\d+\s+(?P<vector_size>\d+)\s*")  # the number of vectors, and their size
_SIZE_SAMPLE_LINE_COUNT = 100


def read_vectors(path: Path, words: Container[str]) -> dict[str, WordVector]:
    """The vectors of those `words` that the file has. Only their lines, and an unterminated last line, are parsed."""
    try:
        with wrap_read_errors(path), path.open(encoding="utf-8-sig") as file:
            numbered_lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
            return _parse_vectors(numbered_lines, words, path)
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} is not UTF-8 text. Give one of the .txt files in GloVe's zip file, "
            "or word2vec vectors in the text format and not the binary one."
        ) from error


def _parse_vectors(
    numbered_lines: Iterator[tuple[int, str]], words: Container[str], path: Path
) -> dict[str, WordVector]:
    first_lines = list(islice(numbered_lines, _SIZE_SAMPLE_LINE_COUNT))
    if _has_word2vec_header([line for _, line in first_lines]):
        del first_lines[0]
    vector_size = _infer_vector_size([line for _, line in first_lines])
    if not vector_size:
        raise UserError(f"{path} is empty or not in GloVe's format: a token, then its numbers, separated by spaces.")
    vectors: dict[str, WordVector] = {}
    for line_number, line in chain(first_lines, numbered_lines):
        if line[: line.find(" ")] in words or not line.endswith("\n"):
            token, vector = _parse_line(line, vector_size, f"{path}, line {line_number},")
            if token in words:
                vectors.setdefault(token, vector)
    return vectors


def _has_word2vec_header(lines: list[str]) -> bool:
    header = _WORD2VEC_HEADER_PATTERN.fullmatch(lines[0]) if lines else None
    return header is not None and int(header["vector_size"]) == _infer_vector_size(lines[1:])


def _infer_vector_size(lines: list[str]) -> int:
    """The most common count of trailing numbers, as a token can end in a number too."""
    return statistics.mode(map(_count_trailing_numbers, lines)) if lines else 0


def _count_trailing_numbers(line: str) -> int:
    fields_after_token = line.rstrip().split(" ")[1:]
    return len(list(takewhile(_NUMBER_PATTERN.fullmatch, reversed(fields_after_token))))


def _parse_line(line: str, vector_size: int, location: str) -> tuple[str, WordVector]:
    token, *numbers = line.rstrip().rsplit(" ", vector_size)  # from the right, as some 840B tokens contain spaces
    message = f"{location} does not end in {vector_size} numbers. The file is truncated or corrupt: download it again."
    try:
        vector = np.array(numbers, dtype=np.float32)
    except ValueError as error:
        raise UserError(message) from error
    if len(vector) != vector_size or not np.isfinite(vector).all():
        raise UserError(message)
    return token, vector
