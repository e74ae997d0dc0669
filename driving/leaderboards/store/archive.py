"""A whole leaderboard as one file: gzipped JSON lines, with a header and then a line for each row."""

from __future__ import annotations

import base64
import contextlib
import gzip
import json
import os
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import LargeBinary, select
from sqlalchemy.exc import NoResultFound, StatementError

from driving.leaderboards.store.database import Database
from driving.leaderboards.store.recount import recount_sub_scores
from driving.leaderboards.store.tables import boards, metadata, tokens
from driving.support.errors import InputError, one_line
from driving.support.files import require_format

FORMAT = 1
_KIND = "leaderboard"
_LONGEST_LINE = 1 << 30


def _blobs(table: Any) -> list[str]:
    return [column.name for column in table.c if isinstance(column.type, LargeBinary)]


def _counted(rows: Counter[str]) -> dict[str, int]:
    return {name: rows[name] for name in ("boards", "attempts", "tokens")}


def _lines(database: Database) -> Iterator[dict[str, Any]]:
    yield {"kind": _KIND, "format": FORMAT}
    with database.reading() as connection:
        for table in metadata.sorted_tables:
            every = select(table).order_by(*table.primary_key).execution_options(stream_results=True, max_row_buffer=50)
            for row in connection.execute(every).mappings():
                blobs = {name: base64.b64encode(row[name]).decode() for name in _blobs(table)}
                yield {"table": table.name, "row": {**row, **blobs}}


def export(database: Database, path: Path, overwrite: bool) -> dict[str, int]:
    """Only the file's owner may read it, since it holds secret seeds."""
    if path.is_dir() or (path.exists() and not (overwrite and _is_export(path))):
        raise InputError(f"{path} exists. Name a new file, or add --overwrite to replace an earlier export.")
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(".tmp", ".", path.parent)
    rows: Counter[str] = Counter()
    try:
        with os.fdopen(handle, "wb") as file:
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
                for line in _lines(database):
                    stream.write(json.dumps(line).encode() + b"\n")
                    rows[line.get("table", "")] += 1
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    return _counted(rows)


def _is_export(path: Path) -> bool:
    with contextlib.suppress(Exception), gzip.open(path) as stream:
        return bool(json.loads(stream.readline(1000))["kind"] == _KIND)
    return False


def restore(database: Database, path: Path) -> dict[str, int]:
    """All of it or nothing. gzip's checksum finds a file that is damaged or cut short."""
    if not _is_export(path):
        raise InputError(f"{path} is not a leaderboard's export. Give a file from `driving leaderboard export`.")
    rows: Counter[str] = Counter()
    with gzip.open(path) as stream, database.writing() as connection:
        require_format(path, json.loads(stream.readline()).get("format"), FORMAT)
        if any(connection.execute(select(table).limit(1)).first() for table in (boards, tokens)):
            raise InputError(f"the database {database.label} has boards or tokens. Import into an empty --database.")
        try:
            while text := stream.readline(_LONGEST_LINE):
                line = json.loads(text)
                table, row = metadata.tables[line["table"]], line["row"]
                blobs = {name: base64.b64decode(row[name], validate=True) for name in _blobs(table)}
                connection.execute(table.insert(), {column.name: row[column.name] for column in table.c} | blobs)
                rows[table.name] += 1
            recount_sub_scores(connection)
        except (
            OSError,
            EOFError,
            zlib.error,
            ValueError,
            KeyError,
            TypeError,
            RecursionError,
            StatementError,
            NoResultFound,
        ) as error:
            cause = one_line(getattr(error, "orig", error), 200)
            raise InputError(f"{path} is damaged ({cause}), and nothing was imported. Export it again.") from error
    return _counted(rows)
