"""The Python interface to all that `driving leaderboard` does."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from driving.leaderboards.client.connection import Connection
from driving.leaderboards.spreadsheet import as_csv
from driving.leaderboards.store import archive, attempts, boards, standings, tokens
from driving.leaderboards.store.database import Database
from driving.support.errors import InputError
from driving.support.files import PathLike
from driving.support.imports import importing
from driving.support.plugins import require_extra

if TYPE_CHECKING:
    from driving.scenarios.names import Sources


class Leaderboard:
    """A database, by default the one under DRIVING_HOME. Whoever can open it is an administrator.

    With `server` it is that server's, and only `show`, `csv` and `remove` work. See docs/leaderboard.md.
    """

    def __init__(
        self,
        database: PathLike | None = None,
        *,
        server: str | None = None,
        token: str | None = None,
        token_file: PathLike | None = None,
    ) -> None:
        if database is not None and server is not None:
            raise InputError("--database and --server each name a leaderboard. Drop one.")
        self._location, self._server, self._token = database, server, (token, token_file)

    def show(self, board: str | None = None, *, top: int | None = None) -> dict[str, Any]:
        """`boards`, each with its first `top` entries."""
        if top is not None and not 0 <= top <= attempts.LARGEST_ID:
            raise InputError(f"--top must be from 0 to {attempts.LARGEST_ID}, not {top}")
        if self._server is not None:
            query = {key: value for key, value in (("board", board), ("top", top)) if value is not None}
            return self._ask("GET", f"/boards?{urlencode(query, errors='replace')}")
        with self._database() as database, database.reading() as connection:
            return standings.shown_boards(connection, board, top)

    def csv(self, board: str | None = None, *, top: int | None = None) -> str:
        return as_csv(self.show(board, top=top)["boards"])

    def create_board(
        self,
        name: str,
        suite: Sources = "suite:demo",
        *,
        private: bool = False,
        replays: bool = True,
        quota: int | None = None,
        quota_days: float | None = None,
        baselines: bool = True,
        workers: int | None = None,
        ray: str | None = None,
        progress: bool = True,
        **settings: Any,
    ) -> dict[str, Any]:
        """`settings` are those of `submit`, from `mode` to `openscene`, and `bench`'s `rules`.

        Without `seed`, a private board draws one.
        """
        from driving.leaderboards.board_factory import BoardFactory  # loads the simulator, which `show` does without
        from driving.leaderboards.board_options import board_settings

        rules: dict[str, Any] = {"replays": replays, "quota": quota, "quota_days": quota_days, "baselines": baselines}
        chosen, draw_seed = board_settings(suite, **settings), private and settings.get("seed") is None
        with self._database() as database:
            factory = BoardFactory(database, workers, ray, progress)
            factory.create(name, chosen, draw_seed=draw_seed, private=private, **rules)
        return dict(self.show(name)["boards"][0])

    def remove_board(self, name: str) -> None:
        """With all its attempts."""
        with self._database() as database, database.writing() as connection:
            boards.remove_board(connection, boards.board_named(connection, name))

    def remove(self, entry: int) -> str:
        """Gives its new status: "removed", or "abandoned" if it had not finished. It still counts as an attempt."""
        if self._server is not None:
            return str(self._ask("DELETE", f"/entries/{entry:d}")["status"])
        with self._database() as database, database.writing() as connection:
            return attempts.withdraw(connection, entry)

    def issue_token(self, name: str, *, admin: bool = False, replace: bool = False) -> str:
        """The token itself, which is not kept."""
        with self._database() as database, database.writing() as connection:
            return tokens.issue(connection, name, admin, replace)

    def revoke_token(self, name: str) -> None:
        with self._database() as database, database.writing() as connection:
            tokens.revoke(connection, name)

    def tokens(self) -> list[dict[str, Any]]:
        with self._database() as database, database.reading() as connection:
            return tokens.listed(connection)

    def export(self, file: PathLike, *, overwrite: bool = False) -> dict[str, int]:
        """Counts the `boards`, `attempts` and `tokens` that it wrote."""
        with self._database() as database:
            return archive.export(database, Path(file).expanduser(), overwrite)

    def restore(self, file: PathLike) -> dict[str, int]:
        """Import an export into this database, which must be empty."""
        with self._database() as database:
            return archive.restore(database, Path(file).expanduser())

    def serve(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        allowed_hosts: Sequence[str] = (),
        require_token: bool = False,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        """Until it is interrupted."""
        require_extra("server", "serving a leaderboard", "fastapi", "uvicorn")
        with importing():
            from driving.leaderboards.server.app import serve

        with self._database() as database:
            serve(database, host, port, allowed_hosts, require_token, limits or {})

    @contextlib.contextmanager
    def _database(self) -> Iterator[Database]:
        if self._server is not None:
            raise InputError("a server's boards and tokens are managed where its database is. Use --database.")
        with contextlib.closing(Database(self._location)) as database:
            yield database

    def _ask(self, method: str, path: str) -> dict[str, Any]:
        with Connection.to(str(self._server), *self._token, wait=0.0) as connection:
            return dict(connection.ask(method, path))
