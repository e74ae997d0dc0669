"""What a benchmark's workers are given, and what they send back."""

from __future__ import annotations

from typing import Any, NamedTuple

from driving.scenarios.refs import SceneRef

Entry = dict[str, Any]  # one of the `scenes` of results.json


class Job(NamedTuple):
    ref: SceneRef
    previous: str | None = None  # the id of the one-shot moment before, if the run has it


class Task(NamedTuple):
    jobs: tuple[Job, ...]
    batch_size: int


class PlannerLoaded(NamedTuple):
    """A worker's first message."""

    privileged: bool
    batched: bool


class BatchBegun(NamedTuple):
    """The entries that the planner is about to fill. A worker that is lost now is charged to them."""

    entries: list[Entry]


class EgoOnServer(NamedTuple):
    """The ego stands in its CARLA town."""


class ServerFailed(NamedTuple):
    """In place of a route's entry, when its CARLA server is to blame."""

    reason: str


class BatchDriven(NamedTuple):
    """Comes before the batch's entries. A later run reads `answers` and `slowest` to tell whether it may reuse them."""

    ids: list[str]
    plan_ms: float
    answers: list[float]  # sums of the planner's
    slowest: float  # s of its longest call


class ScenesFinished(NamedTuple):
    entries: list[Entry]


class RolloutFile(NamedTuple):
    """From a Ray node, before the scene's entry. It has no content if the scene has no rollout."""

    scene_id: str
    content: bytes | None


class SourceFound(NamedTuple):
    """From a Ray node, so that the driver can check that it has the same file. A missing one has no size."""

    node: str
    path: str
    size: int | None


class SourceUnreadable(NamedTuple):
    node: str
    ref: SceneRef
    reason: str
