"""Boards, and the scenes that they pin."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.engine import Connection

from driving.leaderboards.http_errors import NotFound
from driving.leaderboards.keys import new_key
from driving.leaderboards.names import is_board_name
from driving.leaderboards.store.database import next_id
from driving.leaderboards.store.tables import boards, packed, pins, unpacked

_MOST_NAMED = 20


@dataclass(frozen=True)
class Board:
    """A row of `tables.boards`."""

    id: int
    name: str
    identity: str
    recipe: str
    suite: str
    settings: dict[str, Any]
    facts: dict[str, Any]
    private: bool
    replays: bool
    quota: int | None
    quota_days: float | None
    secret: str
    created: float
    revised: float

    def __post_init__(self) -> None:
        # A board that was stored without one is of the first, and `bench` would take the newest.
        self.__dict__["settings"] = {"suite_version": 1, **self.settings}

    @property
    def mode(self) -> str:
        return str(self.settings["mode"])

    @property
    def metric(self) -> str:
        return str(self.facts["metric"])

    def described(self) -> dict[str, Any]:
        """What anyone may know."""
        return {
            "name": self.name,
            "suite": self.suite,
            **{key: self.settings[key] for key in ("mode", "traffic", "images", "limit", "suite_version")},
            "seed": None if self.private else self.settings["seed"],
            "hash": None if self.private else self.identity,
            **{key: self.facts[key] for key in ("scenes", "metric", "versions")},
            **{key: getattr(self, key) for key in ("private", "replays", "quota", "quota_days")},
        }


def every_board(connection: Connection) -> list[Board]:
    return [Board(**row) for row in connection.execute(select(boards).order_by(boards.c.id)).mappings()]


def find_board(connection: Connection, **wanted: Any) -> Board | None:
    """The newest with these values."""
    row = connection.execute(select(boards).filter_by(**wanted).order_by(boards.c.id.desc())).mappings().first()
    return None if row is None else Board(**row)


def board_named(connection: Connection, name: str) -> Board:
    board = find_board(connection, name=name) if is_board_name(name) else None
    if board is None:
        known = ", ".join(board.name for board in every_board(connection)[:_MOST_NAMED])
        raise NotFound(
            f"there is no board {name[:80]!r}. " + (f"Use one of: {known}." if known else "None exists yet.")
        )
    return board


def free_name(connection: Connection, wanted: str) -> str:
    wanted = re.sub(r"[^A-Za-z0-9_.-]+", "_", wanted).lstrip("_.-")[:58] or "board"
    taken = set(connection.execute(select(boards.c.name)).scalars())
    return next(name for name in (wanted, *(f"{wanted}-{n}" for n in range(2, len(taken) + 2))) if name not in taken)


def add_board(connection: Connection, scenes: list[dict[str, Any]], **values: Any) -> int:
    number, now = next_id(connection, boards), time.time()
    connection.execute(boards.insert().values(id=number, secret=new_key(), created=now, revised=now, **values))
    connection.execute(pins.insert().values(board_id=number, content=packed(scenes)))
    return number


def revise_board(connection: Connection, board: Board, scenes: list[dict[str, Any]] | None, **values: Any) -> None:
    connection.execute(boards.update().where(boards.c.id == board.id).values(revised=time.time(), **values))
    if scenes is not None:
        connection.execute(pins.update().where(pins.c.board_id == board.id).values(content=packed(scenes)))


def remove_board(connection: Connection, board: Board) -> None:
    connection.execute(boards.delete().where(boards.c.id == board.id))


def pins_of(connection: Connection, board: Board) -> list[dict[str, Any]]:
    """In a run's order. A scene that can be run has `id`, `source` and `hash`; any other is its whole entry."""
    return list(unpacked(connection.execute(select(pins.c.content).where(pins.c.board_id == board.id)).scalar_one()))
