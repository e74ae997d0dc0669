"""What a closed-loop metric returns."""

from __future__ import annotations

from typing import NamedTuple


class Event(NamedTuple):
    """Something that cost points."""

    cause: str
    step: int | None = None  # when it first happened, if it has a moment
    agent: str | None = None  # the other party's track id


class Outcome(NamedTuple):
    scores: dict[str, float]
    events: list[Event]
