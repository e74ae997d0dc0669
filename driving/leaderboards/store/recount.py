"""Correct the entries of an older database or export, whose mean sub-scores left failed scenes out."""

from __future__ import annotations

from sqlalchemy import select
from sqlalchemy.engine import Connection

from driving.leaderboards.store.tables import attempts, packed, results, scores, unpacked
from driving.runs.statistics import sub_scores


def recount_sub_scores(connection: Connection) -> None:
    """From each entry's own scenes, so repeating it changes nothing."""
    finished = select(attempts.c.id, attempts.c.figures).where(attempts.c.status == "finished")
    for number, figures in connection.execute(finished).all():
        if not figures["counts"]["failed"]:
            continue
        is_its = results.c.attempt_id == number
        kept = unpacked(connection.execute(select(results.c.content).where(is_its)).scalar_one())
        means = sub_scores(kept["scenes"], kept["summary"])
        if means == kept["sub_scores"]:
            continue
        connection.execute(results.update().where(is_its).values(content=packed({**kept, "sub_scores": means})))
        connection.execute(attempts.update().filter_by(id=number).values(figures={**figures, "sub_scores": means}))
        for name, value in means.items():
            connection.execute(scores.update().filter_by(attempt_id=number, name=name).values(value=value))
