"""Submit a planner, to the database or through a server."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy.engine import Connection as Transaction

from driving.eval.bench import bench
from driving.leaderboards import board_options
from driving.leaderboards.board_factory import BoardFactory, StoredEntry, entry_of_run
from driving.leaderboards.client.connection import Connection
from driving.leaderboards.client.submission import submit_to_server
from driving.leaderboards.http_errors import Conflict
from driving.leaderboards.names import LONGEST_NAME, checked_name
from driving.leaderboards.provenance import describe_planner
from driving.leaderboards.store import attempts, boards
from driving.leaderboards.store.boards import Board
from driving.leaderboards.store.database import Database
from driving.leaderboards.store.standings import shown_attempt
from driving.scenarios.names import Sources, as_stored, check_limit, source_names
from driving.support.errors import InputError
from driving.support.files import PathLike


def submit(
    planner: Any,
    *,
    name: str | None = None,
    suite: Sources | None = None,
    board: str | None = None,
    mode: str | None = None,
    traffic: str | None = None,
    images: str | None = None,
    seed: int | None = None,
    limit: int | None = None,
    only: str | None = None,
    other_egos: bool = False,
    maps: PathLike | None = None,
    rules: str | None = None,
    split: PathLike | None = None,
    openscene: PathLike | None = None,
    planner_args: Mapping[str, Any] | None = None,
    planner_python: PathLike | None = None,
    checkpoint: PathLike | None = None,
    gpus: Sequence[int | str] = (),
    workers: int | None = None,
    ray: str | None = None,
    ray_gpus: float = 0.0,
    batch_size: int = 64,
    plan_timeout: float = 30.0,
    out: PathLike | None = None,
    overwrite: bool = False,
    database: PathLike | None = None,
    server: str | None = None,
    token: str | None = None,
    token_file: PathLike | None = None,
    wait: float | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Benchmark a planner and enter it on a board. Returns the entry, with its run `folder` or its page's `url`.

    The board is named, or else is the one of `suite` and the settings after it, which is made if it is new.
    With `server` the planner runs here, and the server simulates and scores. See docs/leaderboard.md.
    """
    planner, arguments = os.fspath(planner) if isinstance(planner, os.PathLike) else planner, dict(planner_args or {})
    check_limit(source_names(suite or "suite:demo"), limit)
    about = describe_planner(planner, arguments, checkpoint)
    name = checked_name(about["planner"][:LONGEST_NAME] if name is None else name, "--name")
    choice = {"suite": suite, "mode": mode, "traffic": traffic, "images": images, "seed": seed, "limit": limit}
    choice.update(only=only, other_egos=other_egos or None, maps=maps, rules=rules, split=split, openscene=openscene)
    options = {key: value for key, value in choice.items() if value is not None}
    running: dict[str, Any] = {"planner": planner, "planner_args": arguments, "planner_python": planner_python}
    running.update(gpus=gpus, workers=workers, batch_size=batch_size, plan_timeout=plan_timeout)
    running.update(overwrite=overwrite, progress=progress, extra_files=[] if checkpoint is None else [checkpoint])
    if server is not None:
        if out is not None or database is not None:
            raise InputError("with --server, the server keeps the results. Drop --out and --database.")
        if ray is not None or ray_gpus:
            raise InputError("with --server, the planner runs on this machine. Drop --ray and --ray-gpus.")
        with Connection.to(server, token, token_file, wait) as connection:
            return submit_to_server(connection, name, about, board, options, **running)
    with contextlib.closing(Database(database)) as store:
        return _submit_here(
            store, name, about, board, options, {**running, "out": out, "ray": ray, "ray_gpus": ray_gpus}
        )


def _submit_here(
    database: Database,
    name: str,
    about: Mapping[str, Any],
    board_name: str | None,
    options: Mapping[str, Any],
    running: Mapping[str, Any],
) -> dict[str, Any]:
    factory = BoardFactory(database, running["workers"], running["ray"], running["progress"])
    with database.reading() as connection:
        board, settings = _likely_board(connection, board_name, options)
    attempt = _LocalAttempt(database, name, about)
    try:
        scenes = as_stored(settings["scenes"])
        results = bench(**{**settings, "scenes": scenes}, **running, on_begin=functools.partial(attempt.begin, board))
        kept = None
        # Unless the board was named, other scenes belong on another.
        with contextlib.suppress(*[Conflict] * (board_name is None)):
            kept = None if board is None else entry_of_run(database, board, results)
    except BaseException as error:
        attempt.end(counts=not isinstance(error, InputError))
        raise
    if board is None or kept is None:
        attempt.end(counts=False)
        board = factory.find_or_make(settings)
        kept = entry_of_run(database, board, results)
        attempt.begin(board, attempt.run)
    number = attempt.finish(board, kept)
    factory.add_baselines(board)
    with database.reading() as connection:
        return {**shown_attempt(connection, number), "folder": results["folder"]}


class _LocalAttempt:
    """A run is one attempt on a board under a name, however often it is resumed or submitted."""

    def __init__(self, database: Database, name: str, about: Mapping[str, Any]) -> None:
        self._database, self._name, self._about = database, name, about
        self._number: int | None = None
        self._is_new, self.run = True, ""
        self._finished: list[int] = []  # the run's entries; a scene that runs again can give it another

    def begin(self, board: Board | None, run: str) -> None:
        self.run, self._finished = run, []
        if board is None:
            return
        with self._database.writing() as connection:
            for count in itertools.count():
                key = f"{board.secret} {run} {count} {self._name}"
                found = attempts.attempt_with_key(connection, key)
                if found is None or found.status in ("open", "abandoned"):
                    break
                self._finished += [found.id] * (found.status == "finished")
            self._is_new = found is None
            if found is None:
                self._number = attempts.open_attempt(connection, board, key, self._name, "local", self._about)
            else:
                self._number = found.id
                attempts.reopen(connection, found.id)

    def end(self, counts: bool) -> None:
        """Without a result. One that was begun earlier counts in any case."""
        if self._number is not None:
            with self._database.writing() as connection:
                (attempts.forget if self._is_new and not counts else attempts.withdraw)(connection, self._number)
        self._number = None

    def finish(self, board: Board, entry: StoredEntry) -> int:
        assert self._number is not None
        with self._database.writing() as connection:
            for number in self._finished:
                if attempts.attempt_numbered(connection, number).figures.get("scores") == entry.results["summary"]:
                    attempts.forget(connection, self._number)
                    return number
            attempts.finish_attempt(connection, board, self._number, *entry)
        return self._number


def _likely_board(
    connection: Transaction, name: str | None, options: Mapping[str, Any]
) -> tuple[Board | None, dict[str, Any]]:
    if name is None:
        settings = board_options.board_settings(**options)
        return boards.find_board(connection, recipe=board_options.settings_digest(settings), private=False), settings
    board = boards.board_named(connection, name)
    board_options.require_agreement(board.described(), options)
    return board, board.settings
