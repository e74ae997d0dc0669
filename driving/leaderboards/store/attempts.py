"""An attempt is opened, and then finished, abandoned or removed. Its row stays, so it is always counted."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, case, func, select
from sqlalchemy.engine import Connection

from driving.leaderboards.http_errors import Conflict, NotFound
from driving.leaderboards.keys import digest_of
from driving.leaderboards.store import tables
from driving.leaderboards.store.boards import Board
from driving.leaderboards.store.database import next_id
from driving.leaderboards.store.entry_rollouts import StoredRollout, add_rollouts
from driving.leaderboards.store.tables import attempts, packed, unpacked

STATUSES = ("finished", "open", "abandoned", "removed")
DAY = 86_400.0  # s; an open attempt that is silent for longer is abandoned
LARGEST_ID = 2**31 - 1
_WORK = tables.steps, tables.batches, tables.rollouts

Attempt = Any  # a row of WHOLE_ROWS

# Made once, since building a statement takes longer than running it.
_IS_STALE = (attempts.c.status == "open") & (
    attempts.c.touched < bindparam("a_day_ago", callable_=lambda: time.time() - DAY, type_=attempts.c.touched.type)
)
STATUS_NOW = case((_IS_STALE, "abandoned"), else_=attempts.c.status).label("status")  # as after the next sweep
WHOLE_ROWS = select(*(STATUS_NOW if column.name == "status" else column for column in attempts.c))
_NUMBERED = WHOLE_ROWS.where(attempts.c.id == bindparam("number"))


def iso_time(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def attempt_numbered(connection: Connection, number: int) -> Attempt:
    row = connection.execute(_NUMBERED, {"number": number}).first() if 0 < number <= LARGEST_ID else None
    if row is None:
        raise NotFound(f"there is no entry {number}. `driving leaderboard show` gives their ids.")
    return row


def attempt_with_key(connection: Connection, key: str) -> Attempt | None:
    return connection.execute(WHOLE_ROWS.where(attempts.c.digest == digest_of(key))).first()


def count_attempts(connection: Connection, since: float = 0.0, **wanted: Any) -> int:
    counting = select(func.count()).select_from(attempts).filter_by(**wanted).where(attempts.c.opened >= since)
    return int(connection.execute(counting).scalar_one())


def open_attempt(
    connection: Connection,
    board: Board,
    key: str,
    name: str,
    origin: str,
    planner: Mapping[str, Any],
    owner: str | None = None,
    setup: Mapping[str, Any] | None = None,
) -> int:
    number, now = next_id(connection, attempts), time.time()
    who = {"name": name, "owner": owner, "origin": origin, "planner": planner, "setup": setup or {}}
    start = {"status": "open", "opened": now, "touched": now, "privileged": False, "figures": {}}
    connection.execute(attempts.insert().values(id=number, board_id=board.id, digest=digest_of(key), **who, **start))
    return number


def finish_attempt(
    connection: Connection,
    board: Board,
    number: int,
    results: Mapping[str, Any],
    replays: Sequence[Any],
    rollouts: Sequence[StoredRollout] = (),
) -> None:
    """The entry appears whole, with this transaction. One that has finished already stays as it is."""
    low, high = results["intervals"][board.metric] or (None, None)
    figures = {"scores": results["summary"], **{key: results[key] for key in ("intervals", "sub_scores", "counts")}}
    unfinished = attempts.update().where(attempts.c.id == number, attempts.c.status.in_(("open", "abandoned")))
    values = {"score": results["summary"][board.metric], "low": low, "high": high, "figures": figures}
    values.update(plan_ms=results["timing"]["plan_ms"], privileged=results["privileged"])
    if connection.execute(unfinished.values(status="finished", touched=time.time(), **values)).rowcount:
        every = {**results["summary"], **results["sub_scores"]}.items()
        connection.execute(tables.scores.insert(), [{"attempt_id": number, "name": k, "value": v} for k, v in every])
        connection.execute(tables.results.insert().values(attempt_id=number, content=packed(results)))
        connection.execute(tables.replays.insert().values(attempt_id=number, content=packed(replays)))
        add_rollouts(connection, number, rollouts)
        _clear(connection, number, *_WORK)
    elif attempt_numbered(connection, number).status != "finished":
        raise Conflict(f"attempt {number} was removed while it ran. Submit again.")


def withdraw(connection: Connection, number: int) -> str:
    """Gives its new status."""
    status = "removed" if attempt_numbered(connection, number).status in ("finished", "removed") else "abandoned"
    blank = dict.fromkeys(("score", "low", "high", "plan_ms"))
    connection.execute(attempts.update().where(attempts.c.id == number).values(status=status, figures={}, **blank))
    _clear(connection, number, *_WORK, tables.scores, tables.results, tables.replays, tables.entry_rollouts)
    return status


def reopen(connection: Connection, number: int) -> None:
    """For a local attempt whose run is resumed."""
    connection.execute(attempts.update().where(attempts.c.id == number).values(status="open", touched=time.time()))


def sweep(connection: Connection) -> None:
    for number in connection.execute(select(attempts.c.id).where(_IS_STALE)).scalars().all():
        withdraw(connection, number)


def forget(connection: Connection, number: int) -> None:
    """For a local attempt that never ran on its board's scenes."""
    connection.execute(attempts.delete().where(attempts.c.id == number))


def stored(connection: Connection, table: Any, number: int) -> Any:
    """An entry's `tables.results` or `tables.replays`."""
    content = connection.execute(select(table.c.content).where(table.c.attempt_id == number)).scalar()
    if content is None:
        raise NotFound(f"attempt {number} has no results: it is {attempt_numbered(connection, number).status}.")
    return unpacked(content)


def _clear(connection: Connection, number: int, *kept_in: Any) -> None:
    for table in kept_in:
        connection.execute(table.delete().where(table.c.attempt_id == number))
