"""Errors that the user can fix. The commands print them in a line or two, with no traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UserError(ValueError):
    """Invalid input or an unusable environment. The message names the cause and the corrective action."""


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` from writing `path` into a `UserError`."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE_ERRNOS:
            hint = "Free some space"
        elif error.errno == errno.EMFILE:  # each run of a cohort holds a lock file open
            hint = "Raise `ulimit -n`"
        else:
            hint = "Make its directory writable or choose another"
        raise UserError(f"Cannot write {path}: {error.strerror}. {hint}, then run the same command again.") from error
