"""Reading other people's SQLite files, with errors that name the file."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import shapely

from driving.support.errors import InputError, UnscorableError, one_line

SQLITE_MAGIC = b"SQLite format 3\0"


@contextlib.contextmanager
def open_database(path: Path, what: str) -> Iterator[sqlite3.Connection]:
    """Read-only and without locks, so nothing is written beside the file. `what` is such as "a nuPlan log"."""
    try:
        _require_whole(path)
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as opened:
            yield opened
    except UnscorableError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}). Restore the file.") from error
    # Any column can hold a value of any type, so damage also shows as a wrong type or a missing key.
    except (sqlite3.Error, shapely.errors.ShapelyError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not {what} ({one_line(error, 160)}). Download it again."
        ) from error


def _require_whole(path: Path) -> None:
    """SQLite itself reads a last page that was cut short as if it ended in zeros."""
    with path.open("rb") as file:
        header = file.read(100)
    if not header.startswith(SQLITE_MAGIC):
        raise InputError("it is no SQLite file")
    page_size, pages = int.from_bytes(header[16:18], "big"), int.from_bytes(header[28:32], "big")
    expected = pages * (65536 if page_size == 1 else page_size)
    if path.stat().st_size < expected:
        raise InputError(f"it has {path.stat().st_size} of its {expected} bytes")
