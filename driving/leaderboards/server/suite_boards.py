"""Boards of built-in suites, which a server makes when a client first asks for them."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from concurrent.futures import Future, wait
from typing import Any

from driving.leaderboards.board_factory import BoardFactory
from driving.leaderboards.board_options import settings_digest
from driving.leaderboards.http_errors import Forbidden
from driving.leaderboards.server.limits import Limits
from driving.leaderboards.store.boards import Board, every_board, find_board
from driving.leaderboards.store.database import Database

_REQUEST_WAIT = 2.0  # s that a request waits, before its client must ask again


class SuiteBoardBuilder:
    """Makes one at a time, in a thread of its own, since baselines can take minutes."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self._database, self._limits, self._factory = database, limits, BoardFactory(database)
        self._lock = threading.Lock()
        self._jobs: dict[str, Future[Board]] = {}  # by the settings' digest, until a client has been told how it went

    def board_for(self, settings: Mapping[str, Any]) -> Board | None:
        """None while it is being made."""
        digest = settings_digest(settings)
        with self._lock:
            if digest not in self._jobs:
                with self._database.reading() as connection:
                    board = find_board(connection, recipe=digest, private=False)
                    made = sum(other.facts["requested"] for other in every_board(connection))
                if board is not None and not self._factory.missing_baselines(board):
                    return board
                if board is None:
                    self._require_allowed(settings, made)
                if not all(job.done() for job in self._jobs.values()):
                    return None
                self._jobs[digest] = Future()
                threading.Thread(target=self._make, args=(settings, self._jobs[digest]), daemon=True).start()
            job = self._jobs[digest]
        if not wait([job], _REQUEST_WAIT).done:
            return None
        with self._lock:
            if self._jobs.get(digest) is job:
                del self._jobs[digest]
        return job.result()

    def _require_allowed(self, settings: Mapping[str, Any], made: int) -> None:
        if made >= self._limits.requested_boards:
            raise Forbidden("this server makes no more boards on request. Name one of its own with --board.")
        if (settings["limit"] or 0) > self._limits.requested_scenes:
            raise Forbidden(f"a board on request has at most {self._limits.requested_scenes} scenes. Lower --limit.")

    def _make(self, settings: Mapping[str, Any], job: Future[Board]) -> None:
        try:
            job.set_result(self._factory.find_or_make(settings, requested=True))
        except Exception as error:
            job.set_exception(error)
