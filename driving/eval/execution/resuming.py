"""Which of a journal's scenes a run may reuse."""

from __future__ import annotations

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable

from driving.eval.execution.messages import BatchDriven, Job, Task
from driving.eval.execution.runner import source_of
from driving.scenarios.refs import SceneRef
from driving.scene.moments import moment_id
from driving.support.dependencies import answers_differ
from driving.support.errors import InputError
from driving.support.pool import Message

Line = Mapping[str, Any]  # of the journal
Start = Callable[["deque[Task]"], Iterator[Message]]


def earlier_moments(refs: Sequence[SceneRef]) -> dict[str, str]:
    """The id of the one-shot moment before each, where the run has it."""
    ids = {ref.id for ref in refs}
    pairs = ((ref.id, moment_id(ref.key, ref.moment - 1)) for ref in refs if ref.moment)
    return {scene: earlier for scene, earlier in pairs if earlier in ids}


def reusable(lines: Sequence[Line], refs: Sequence[SceneRef], timeout: float) -> dict[str, Line]:
    """By scene id, in the journal's order. A moment is scored against the one before, so it must be the newer."""
    sources, earlier = {ref.id: source_of(ref) for ref in refs}, earlier_moments(refs)
    last = {line["entry"]["id"]: number for number, line in enumerate(lines)}
    kept: dict[str, Line] = {}
    for number in sorted(last.values()):
        line, scene = lines[number], lines[number]["entry"]["id"]
        follows = scene not in earlier or earlier[scene] in kept
        if follows and line["entry"]["source"] == sources.get(scene) and _still_holds(line, timeout):
            kept[scene] = line
    return kept


def _still_holds(line: Line, timeout: float) -> bool:
    """Nothing records why a planner raised or crashed: it may have lacked memory, a module or its server."""
    if line["entry"]["status"] == "failed":
        return bool(line.get("timed_out") and timeout <= line["plan_timeout"])
    return bool(timeout >= min(line["plan_timeout"], line.get("slowest", 0.0)))


def planner_has_changed(kept: Mapping[str, Line], refs: Sequence[SceneRef], start: Start) -> bool:
    """Drives the first batch that is whole again, in a new worker. That shows what no file does."""
    batches: dict[str, list[Line]] = defaultdict(list)
    for line in kept.values():
        if "batch" in line:
            batches[line["batch"]].append(line)
    lines = next((lines for lines in batches.values() if len(lines) == lines[0]["batch_size"]), None)
    if lines is None:
        return False
    by_id = {ref.id: ref for ref in refs}
    task = Task(tuple(Job(by_id[line["entry"]["id"]]) for line in lines), len(lines))

    def drive_again() -> Sequence[float]:
        with contextlib.closing(start(deque([task]))) as messages:  # type: ignore[type-var]
            for _, kind, content in messages:
                if isinstance(content, BatchDriven):
                    return content.answers
                if kind == "lost":
                    raise InputError(
                        f"the planner {content} when it drove {task.jobs[0].ref.id} again, which shows whether "
                        "finished scenes can be reused. Mend it, or use a new --out."
                    )
        return [-1.0]

    return answers_differ(lines[0]["answers"], drive_again)
