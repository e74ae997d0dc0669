"""A board's ranking, and its attempts as they are shown."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, func, select
from sqlalchemy.engine import Connection

from driving.leaderboards.store.attempts import (
    LARGEST_ID,
    STATUS_NOW,
    STATUSES,
    WHOLE_ROWS,
    Attempt,
    attempt_numbered,
    iso_time,
)
from driving.leaderboards.store.boards import Board, board_named, every_board
from driving.leaderboards.store.tables import attempts, boards, scores
from driving.runs.labels import LABELS
from driving.support.errors import InputError

_COLUMNS = {
    "rank": attempts.c.score,
    "name": func.lower(attempts.c.name),
    "plan_ms": attempts.c.plan_ms,
    "submitted": attempts.c.opened,
}
SORT_KEYS = (*_COLUMNS, *LABELS)
_IS_UNRANKED = attempts.c.status.in_(STATUSES[1:])
_BOARD = select(boards).where(boards.c.id == bindparam("number"))
_HUGE = 1e300
_MOST_LISTED = 500  # values in one statement


class Standings:
    """Reads three numbers of every entry, and the rest only of those that are shown."""

    def __init__(self, connection: Connection, board: Board) -> None:
        self._connection, self._board, column = connection, board, attempts.c
        self._is_here = column.board_id == board.id
        self._is_ranked = self._is_here & (column.status == "finished")
        ends = (func.coalesce(end, column.score) for end in (column.low, column.high))
        ranked = connection.execute(select(column.score, *ends).where(self._is_ranked)).all()
        self._scores, self._lows, self._highs = map(sorted, zip(*ranked)) if ranked else ([], [], [])
        others = Counter(connection.execute(select(STATUS_NOW).where(self._is_here, _IS_UNRANKED)).scalars())
        self.counts = {**dict.fromkeys(STATUSES, 0), **others, "finished": len(ranked)}

    def entries(
        self, sort: str = "rank", descending: bool = False, first: int = 0, count: int | None = None, named: str = ""
    ) -> list[dict[str, Any]]:
        if sort not in SORT_KEYS:
            raise InputError(f"cannot sort by {sort[:80]!r}. Use {', '.join(_COLUMNS)}, or a score's key.")
        chosen = select(attempts.c.id).where(self._is_ranked)
        if sort in _COLUMNS:
            value = _COLUMNS[sort]
        else:
            chosen = chosen.outerjoin(scores, (scores.c.attempt_id == attempts.c.id) & (scores.c.name == sort))
            value = scores.c.value
        if sort not in ("rank", "name"):  # those without the value come last
            value = func.coalesce(value, -_HUGE if descending else _HUGE)
        if named:
            chosen = chosen.where(func.lower(attempts.c.name).contains(func.lower(_escaped(named)), escape="/"))
        order = value.desc() if descending != (sort == "rank") else value, attempts.c.score.desc(), attempts.c.id
        chosen = chosen.order_by(*order).offset(first).limit(count)
        numbers = self._connection.execute(chosen).scalars().all()
        wanted = attempts.c.id.in_(numbers) if len(numbers) <= _MOST_LISTED else self._is_ranked
        rows = {row.id: row for row in self._connection.execute(WHOLE_ROWS.where(wanted))}
        return self.shown([rows[number] for number in numbers])

    def numbered(self, numbers: Sequence[int]) -> list[dict[str, Any]]:
        """Those of these attempts that are entries of this board."""
        valid = [number for number in numbers if 0 < number <= LARGEST_ID]
        chosen = WHOLE_ROWS.where(self._is_ranked, attempts.c.id.in_(valid)).order_by(attempts.c.id)
        return self.shown(self._connection.execute(chosen).all()) if valid else []

    def attempts(self, first: int = 0, count: int | None = None, *, unranked: bool = False) -> list[dict[str, Any]]:
        """Newest first."""
        chosen = WHOLE_ROWS.where(self._is_here, *[_IS_UNRANKED] * unranked).order_by(attempts.c.id.desc())
        return self.shown(self._connection.execute(chosen.offset(first).limit(count)).all())

    def shown(self, rows: Sequence[Attempt]) -> list[dict[str, Any]]:
        """Without a token, attempts are told apart only by their names."""
        column = attempts.c
        who = column.owner.is_(None), func.coalesce(column.owner, column.name)
        counting = select(*who, func.count()).where(self._is_here, column.origin != "baseline").group_by(*who)
        if len(rows) <= _MOST_LISTED:
            counting = counting.where(who[1].in_({row.owner or row.name for row in rows}))
        tries = {(bool(nameless), name): count for nameless, name, count in self._connection.execute(counting)}
        return [
            self._shown(row, 1 if row.origin == "baseline" else tries[row.owner is None, row.owner or row.name])
            for row in rows
        ]

    def _shown(self, row: Attempt, tries: int) -> dict[str, Any]:
        """Equal scores share a `rank`. `rank_range` spans the entries whose intervals overlap this one's."""
        values = {"id": row.id, "name": row.name, "board": self._board.name, "status": row.status}
        values.update(owner=row.owner, origin=row.origin, submitted=iso_time(row.opened))
        values.update(attempts=tries, **row.planner)
        if row.status != "finished":
            return values
        low, high, total = *((row.score,) * 2 if row.low is None else (row.low, row.high)), len(self._scores)
        not_better = bisect_right(self._scores, row.score)
        values["metric"] = self._board.metric
        values.update(rank=total - not_better + 1, tied=not_better - bisect_left(self._scores, row.score) > 1)
        values["rank_range"] = [total - bisect_right(self._lows, high) + 1, total - bisect_left(self._highs, low)]
        return {**values, **row.figures, "plan_ms": row.plan_ms, "privileged": row.privileged}


def _escaped(text: str) -> str:
    return text.replace("/", "//").replace("%", "/%").replace("_", "/_")


def board_of(connection: Connection, attempt: Attempt) -> Board:
    return Board(**connection.execute(_BOARD, {"number": attempt.board_id}).mappings().one())


def shown_attempt(connection: Connection, number: int) -> dict[str, Any]:
    attempt = attempt_numbered(connection, number)
    return Standings(connection, board_of(connection, attempt)).shown([attempt])[0]


def shown_boards(connection: Connection, name: str | None = None, top: int | None = None) -> dict[str, Any]:
    """What `driving leaderboard show --json` prints."""
    shown = []
    for board in every_board(connection) if name is None else [board_named(connection, name)]:
        standings = Standings(connection, board)
        lists = {"entries": standings.entries(count=top), "unranked": standings.attempts(count=top, unranked=True)}
        shown.append({**board.described(), "attempts": standings.counts, **lists})
    return {"boards": shown}
