"""A submitter's worker: it fetches a batch's observations, calls the planner, and posts its answers."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from driving.eval.execution.runner import guarded, report_compiling
from driving.leaderboards.client.connection import Connection
from driving.leaderboards.names import printable
from driving.leaderboards.provenance import LONGEST_TEXT
from driving.leaderboards.wire import Question, QuestionReader, packed_plan
from driving.planners.builtin import STATELESS
from driving.planners.guard import PlannerError
from driving.planners.remote import RunnerLostError
from driving.planners.tracked import can_change
from driving.scene.actions import Control, Plan
from driving.scene.camera import view_as_json
from driving.scene.observation import Observation
from driving.support.errors import InputError
from driving.support.worker import Link

_LOCAL = "Submit it without --server, where the database is."


class BatchTask(NamedTuple):
    """One batch. It is always taken from its first step, which rebuilds the state of a planner that was lost."""

    submission: int
    key: str
    batch: int
    scenes: int
    alone: bool = False  # the planner gets one observation at a time, so that a failure shows its scene
    lost: tuple[tuple[int, str, str], ...] = ()  # the step, scene and cause of each call that cost a worker


class Repeat(NamedTuple):
    """A batch's first question, to answer again without the server."""

    question: bytes


class SubmissionWorker:
    """Sends "planner" once; "sample" with its first question and the sums of its answers; and "done" after each task.

    Before each call it sends "asking", with the step and the scenes that fail if the worker is lost.
    """

    def __init__(
        self,
        link: Link,
        connection: Connection,
        config: Mapping[str, Any],
        planner: Any,
        arguments: Mapping[str, Any],
        timeout: float,
    ) -> None:
        self._link, self._connection = link, connection
        self._is_fresh, self._can_change = True, can_change(planner, arguments)
        report_compiling(link)
        self._planner = loaded = guarded(link, config, planner, arguments, timeout)
        if loaded.privileged:
            raise InputError(f"the planner is privileged, and a server never shows a scene's future. {_LOCAL}")
        if loaded.is_agent or loaded.logged_sensors:
            raise InputError(f"the agent needs sensors that a server does not send. {_LOCAL}")
        if loaded.saved is not None and config["mode"] != "one-shot":
            raise InputError(f"{loaded.saved.path.name} holds one plan for each scene. Choose a one-shot board.")
        capabilities = {
            # Ours keep nothing between calls, so their scenes may be interleaved.
            "batched": loaded.batched or (isinstance(planner, str) and planner in STATELESS),
            "cameras": [view_as_json(view) for view in loaded.cameras],
            "palette": loaded.palette,
        }
        link.send("planner", capabilities)

    def __call__(self, task: BatchTask | Repeat) -> None:
        self._task, self._seed = BatchTask(0, "", 0, 0) if isinstance(task, Repeat) else task, 0
        planner, reader = self._planner, QuestionReader()
        planner.seconds, planner.plans = 0.0, 0
        planner.restart_counts()
        if isinstance(task, Repeat):
            if (question := self._read(reader, task.question)) is not None:
                self._answers(question)
            return self._link.send("sample", (None, planner.sums))
        path = f"/submissions/{task.submission}/batches/{task.batch}"
        response = self._connection.send("POST", path, key=task.key)
        is_first, self._is_fresh = self._is_fresh and not task.alone and not task.lost, False
        while (question := self._read(reader, response.content)) is not None:
            answers = [_as_json(answer) for answer in self._answers(question)]
            if is_first and self._can_change:
                self._link.send("sample", (response.content, planner.sums))
            is_first, plan_ms = False, 1e3 * planner.seconds / max(planner.plans, 1)
            body = {"answers": answers, "plan_ms": plan_ms}
            response = self._connection.send("POST", f"{path}/steps/{question.step}", body, task.key)
        self._link.send("done")

    def _read(self, reader: QuestionReader, message: bytes) -> Question | None:
        try:
            return reader.read(message)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._connection.url} sent no observations ({error}). Check --server.") from error

    def _answers(self, question: Question) -> list[Plan | Control | PlannerError]:
        observations, step = question.observations, question.step
        lost = {scene: PlannerError(cause) for at, scene, cause in self._task.lost if at == step}
        if question.reset is not None and len(lost) < len(observations):
            self._seed = question.reset
            self._link.send("asking", (step, [observation.scene_id for observation in observations]))
            try:
                self._planner.reset(self._seed)
            except PlannerError as error:
                return [error] * len(observations)
        if len(observations) > 1 and not self._task.alone and not lost:
            self._link.send("asking", None)
            try:
                return self._planner.answer(observations)
            except PlannerError as error:
                self._restart_if_lost(error)
        return [lost.get(observation.scene_id) or self._answer(step, observation) for observation in observations]

    def _answer(self, step: int, observation: Observation) -> Plan | Control | PlannerError:
        self._link.send("asking", (step, [observation.scene_id]))
        try:
            return self._planner.answer([observation])[0]
        except PlannerError as error:
            self._restart_if_lost(error)
            return error

    def _restart_if_lost(self, error: PlannerError) -> None:
        """The batch's other scenes need the planner's own interpreter, and a reset starts it again."""
        if isinstance(error.__cause__, RunnerLostError):
            with contextlib.suppress(PlannerError):
                self._planner.reset(self._seed)


def _as_json(answer: Plan | Control | PlannerError) -> dict[str, Any]:
    if isinstance(answer, Plan):
        return {"packed": packed_plan(answer)}
    return vars(answer) if isinstance(answer, Control) else {"error": printable(str(answer), LONGEST_TEXT)}
