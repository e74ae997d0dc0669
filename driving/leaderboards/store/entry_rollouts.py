"""Each attempt's compact rollouts, within a fixed size."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from driving.leaderboards.store.tables import entry_rollouts

MOST_BYTES = 16 << 20  # for one attempt


class StoredRollout(NamedTuple):
    scene: str
    position: int  # in the order that all entries of the board share
    content: bytes


def add_rollouts(connection: Connection, attempt: int, rollouts: Sequence[StoredRollout]) -> None:
    """Beyond MOST_BYTES the last positions are dropped, so entries keep the same scenes."""
    if not rollouts:
        return
    column = entry_rollouts.c
    connection.execute(entry_rollouts.insert(), [{"attempt_id": attempt, **one._asdict()} for one in rollouts])
    its_own = column.attempt_id == attempt
    sizes = select(column.position, func.length(column.content)).where(its_own).order_by(column.position)
    positions, lengths = zip(*connection.execute(sizes))
    if beyond := [position for position, total in zip(positions, accumulate(lengths)) if total > MOST_BYTES]:
        connection.execute(entry_rollouts.delete().where(its_own, column.position >= beyond[0]))


def scenes_with_rollouts(connection: Connection, attempt: int) -> set[str]:
    return set(connection.execute(select(entry_rollouts.c.scene).filter_by(attempt_id=attempt)).scalars())


def stored_rollout(connection: Connection, attempt: int, scene: str) -> bytes | None:
    content = connection.execute(select(entry_rollouts.c.content).filter_by(attempt_id=attempt, scene=scene)).scalar()
    return None if content is None else bytes(content)
