"""Checks of file access and of `dataset` options, shared by the loaders. Does not import torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hcore_init.errors import UserError


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` from reading `path`, or a file under it, into a `UserError`."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. "
            "Check the path and its permissions, then run the same command again."
        ) from error


def check_integer_options(minimum: int, **options: object) -> None:
    """Raise `UserError` unless each of `options` is an integer of at least `minimum`."""
    for key, value in options.items():
        if type(value) is not int or value < minimum:
            raise UserError(f"dataset.{key}={value} is not valid. Give an integer of at least {minimum}.")


def check_choice_option(key: str, value: object, choices: Sequence[object]) -> None:
    """Raise `UserError` unless `value` equals one of `choices` and has its type."""
    if not any(value == choice and type(value) is type(choice) for choice in choices):
        choice_names = ", ".join("null" if choice is None else str(choice) for choice in choices)
        raise UserError(f"dataset.{key}={value} is not valid. Choose from: {choice_names}.")
