"""Finding a database, bringing its tables up to date, and transactions. Works with SQLAlchemy 1.4 and 2."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import Table, func, select
from sqlalchemy.engine import URL, Connection, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError
from sqlalchemy.pool import QueuePool

from driving.leaderboards.http_errors import Unavailable
from driving.leaderboards.keys import read_secret
from driving.leaderboards.store.tables import REVISION, VERSION_TABLE
from driving.support.errors import InputError
from driving.support.files import PathLike, data_folder
from driving.support.plugins import require_extra

MIGRATIONS = Path(__file__).with_name("migrations")
_FILE = "leaderboard.db"
_LOCK_TIMEOUT = 60  # s to wait for another writer
_LOCK = 0x64726976696E67  # the number of our advisory lock in PostgreSQL
_FORMS = "Give a file for SQLite, or postgresql://USER@HOST/NAME."


def database_url(location: PathLike | None) -> URL:
    given = os.fspath(location or os.environ.get("DRIVING_DATABASE", ""))
    if not given:
        given = str(data_folder() / _FILE)
    try:
        url = make_url(given) if "://" in given else URL.create("sqlite", database=given)
    except (ArgumentError, ValueError):
        raise InputError(f"--database is no URL that can be read. {_FORMS}") from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return URL.create("sqlite", database=os.path.abspath(os.path.expanduser(str(url.database))))
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise InputError(f"--database names neither a file nor PostgreSQL. {_FORMS}")
    if file := os.environ.get("DRIVING_DATABASE_PASSWORD_FILE"):
        url = url.set(password=read_secret(file, "DRIVING_DATABASE_PASSWORD_FILE"))
    return url.set(drivername="postgresql+psycopg")


def next_id(connection: Connection, table: Table) -> int:
    """Good only while the transaction is `exclusive`."""
    return int(connection.execute(select(func.max(table.c.id))).scalar() or 0) + 1


def _set_up_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # we say when a transaction begins, and of which kind
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # SQLite does not wait for this lock itself
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA cache_size = -32000")  # kB, so that a large board stays in memory
    connection.execute("PRAGMA foreign_keys = ON")


class Database:
    """Threads may share one. What a transaction wrote is on disk when it ends."""

    def __init__(self, location: PathLike | None = None) -> None:
        url = database_url(location)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        options: dict[str, Any] = {"future": True, "poolclass": QueuePool, "pool_size": 8, "max_overflow": 16}
        self._write_lock: Any = contextlib.nullcontext()
        if self._is_sqlite:
            self.label = str(url.database)
            _make_file(Path(self.label))
            options["connect_args"] = {"timeout": _LOCK_TIMEOUT, "check_same_thread": False}
            self._write_lock = threading.Lock()  # SQLite's own wait is by polling, which starves some threads
        else:
            require_extra("server", "PostgreSQL", "psycopg")
            self.label = f"{url.database} on {url.host or 'this machine'}"
            options.update(pool_pre_ping=True, pool_timeout=_LOCK_TIMEOUT, connect_args={"connect_timeout": 10})
        self._engine = sqlalchemy.create_engine(url, **options)
        if self._is_sqlite:
            sqlalchemy.event.listen(self._engine, "connect", _set_up_sqlite)
        self._upgrade()

    def close(self) -> None:
        self._engine.dispose()

    def reading(self) -> contextlib.AbstractContextManager[Connection]:
        """All that is read inside is of one moment."""
        return self._transaction("BEGIN" if self._is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    @contextlib.contextmanager
    def writing(self, *, exclusive: bool = True) -> Iterator[Connection]:
        """Exclusive writers run one at a time. Others must begin by updating the attempt whose work they change."""
        lock = f"SELECT pg_advisory_xact_lock({_LOCK})" if exclusive else None
        with self._write_lock, self._transaction("BEGIN IMMEDIATE" if self._is_sqlite else lock) as connection:
            yield connection

    @contextlib.contextmanager
    def _transaction(self, opening: str | None) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                if opening:
                    connection.exec_driver_sql(opening)
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise Unavailable(f"cannot use the database {self.label}: {cause}. Check it, and --database.") from error

    def _upgrade(self) -> None:
        with self.reading() as connection:
            found = None
            if sqlalchemy.inspect(connection).has_table(VERSION_TABLE):
                found = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
        if found == REVISION:
            return
        if found is not None and not (found.isdecimal() and int(found) < int(REVISION)):
            raise InputError(f"the database {self.label} is of a newer version ({found}). Upgrade driving.")
        from alembic import command, config  # slow to import, and seldom needed

        with self.writing() as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, "head")


def _make_file(path: Path) -> None:
    """Only its owner may read it, since it can hold secret seeds."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Closing a file drops every lock that this process has on it, so one that exists is left alone.
        with contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
    except OSError as error:
        raise InputError(f"cannot make the database {path} ({error.strerror}). Give another --database.") from error
