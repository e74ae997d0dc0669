"""What a closed-loop metric returns."""

from __future__ import annotations

from typing import Any, NamedTuple


class Event(NamedTuple):
    """Something that cost points."""

    cause: str
    step: int | None = None  # when it first happened, if it has a moment
    agent: str | None = None  # the other party's track id
    percent: float | None = None  # of the route outside the lanes, or of the traffic's speed


class Outcome(NamedTuple):
    scores: dict[str, float]
    events: list[Event]
    details: dict[str, Any] = {}  # noqa: RUF012 - never changed. JSON that joins the scene's entry in the results.
