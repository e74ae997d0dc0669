"""An open attempt's work. Answers are kept before their consequences are shown, so no step can be tried twice."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, func, select
from sqlalchemy.engine import Connection

from driving.leaderboards.http_errors import Conflict
from driving.leaderboards.store.database import Database
from driving.leaderboards.store.entry_rollouts import StoredRollout, add_rollouts
from driving.leaderboards.store.tables import attempts, batches, packed, rollouts, steps, unpacked

# Made once, since building a statement takes longer than running it.
_TOUCH = attempts.update().where(attempts.c.id == bindparam("number"), attempts.c.status == "open")
_OF_BATCH = steps.c.attempt_id == bindparam("attempt_id"), steps.c.batch == bindparam("batch")
_STEP = select(steps.c.content).where(*_OF_BATCH, steps.c.step == bindparam("step"))
_DONE = select(batches.c.batch).where(
    batches.c.attempt_id == bindparam("attempt_id"), batches.c.batch == bindparam("batch")
)


class BatchJournal:
    def __init__(self, database: Database, attempt: int, batch: int) -> None:
        self._database, self._attempt, self._key = database, attempt, {"attempt_id": attempt, "batch": batch}

    def length(self) -> int | None:
        """How many steps have answers. None if the batch is done."""
        with self._database.reading() as connection:
            if connection.execute(_DONE, self._key).first():
                return None
            return int(connection.execute(select(func.count()).where(*_OF_BATCH), self._key).scalar_one())

    def answers(self, step: int) -> bytes:
        with self._database.reading() as connection:
            content = connection.execute(_STEP, {**self._key, "step": step}).scalar()
        if content is None:
            raise Conflict("the submission has ended, or another client is driving it. Repeat the command.")
        return bytes(content)

    def record(self, step: int, answers: bytes) -> bytes:
        """Gives the answers that stand, which are the first."""
        key = {**self._key, "step": step}
        with self._database.writing(exclusive=False) as connection:
            self._lock_attempt(connection)
            first = connection.execute(_STEP, key).scalar()
            if first is None:
                connection.execute(steps.insert(), {**key, "content": answers})
        return answers if first is None else bytes(first)

    def close(self, outcome: Mapping[str, Any], files: Mapping[str, bytes], compact: Sequence[StoredRollout]) -> None:
        """Replace the steps by their results, the rollout `files` of the worst scenes, and the `compact` rollouts."""
        with self._database.writing(exclusive=False) as connection:
            self._lock_attempt(connection)
            connection.execute(steps.delete().filter_by(**self._key))
            if not connection.execute(_DONE, self._key).first():
                connection.execute(batches.insert(), {**self._key, "content": packed(outcome)})
                add_rollouts(connection, self._attempt, compact)
                for scene, content in files.items():
                    connection.execute(rollouts.insert().values(attempt_id=self._attempt, scene=scene, content=content))

    def _lock_attempt(self, connection: Connection) -> None:
        if not connection.execute(_TOUCH, {"number": self._attempt, "touched": time.time()}).rowcount:
            raise Conflict(f"submission {self._attempt} is no longer open. Repeat the command to begin another.")


def done_batches(connection: Connection, attempt: int) -> set[int]:
    return set(connection.execute(select(batches.c.batch).where(batches.c.attempt_id == attempt)).scalars())


def outcomes(connection: Connection, attempt: int) -> list[dict[str, Any]]:
    found = connection.execute(select(batches.c.content).where(batches.c.attempt_id == attempt))
    return [unpacked(content) for content in found.scalars()]


def kept_rollout(connection: Connection, attempt: int, scene: str) -> bytes | None:
    content = connection.execute(select(rollouts.c.content).filter_by(attempt_id=attempt, scene=scene)).scalar()
    return None if content is None else bytes(content)
