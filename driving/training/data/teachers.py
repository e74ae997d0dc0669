"""Who labels SAC's states with a control: any planner at once, or a VLM in its own process."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np

from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.planners.expert.planner import Expert
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.planners.loading import load_planner
from driving.planners.vlm import CAMERA, VlmDriver, situation
from driving.planners.wrappers.corrections import intents
from driving.rasterizer.rasterizer import Rasterizer
from driving.scene.actions import Control, Plan
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.views import Views
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.service import Pace, Service
from driving.support.worker import Link
from driving.training.run import Run

_VLM_PACE = Pace(batch_size=8, wait=1.0, lag=20.0)


class PlannerTeacher:
    """It is reset before each call, since it is asked about one scene after another."""

    def __init__(self, spec: Any, arguments: Mapping[str, Any]) -> None:
        self._planner = load_planner(spec, arguments)
        self._guarded = GuardedPlanner(self._planner, Link(print), 0.0)
        if self._guarded.is_agent or self._guarded.saved:
            raise InputError("a leaderboard agent or a file of plans cannot label any state. Give another --teacher.")
        self.needs_the_past = type(self._planner) is not Expert
        self.faults: Counter[str] = Counter()
        self._answers = np.zeros(0, np.int64), np.zeros((0, 2))

    def ask(self, simulator: VectorSimulator, rows: Array, first: int) -> int:
        """About the state before a step, whose transitions are numbered from `first`. Gives how many were asked."""
        if self.needs_the_past:
            pieces = [rows] if self._guarded.batched else rows[:, None]
            controls = np.concatenate([self._controls(simulator, piece.tolist()) for piece in pieces])
        else:
            controls = simulator.as_controls(rows, self._planner.plan_rows(simulator, rows), DENSE_TIMES)
        good = np.isfinite(controls).all(1)
        self._answers = first + rows[good], controls[good]
        return len(rows)

    def collect(self) -> tuple[Array, Array]:
        answers, self._answers = self._answers, (np.zeros(0, np.int64), np.zeros((0, 2)))
        return answers

    def _controls(self, simulator: VectorSimulator, rows: list[int]) -> Array:
        try:
            self._guarded.reset(None)
            answers = self._guarded.act(simulator, rows)
        except PlannerError as error:
            answers = [error] * len(rows)
        for answer in answers:
            if isinstance(answer, PlannerError):
                count_fault(self.faults, "teacher", answer)
        return controls_of(simulator, np.array(rows), answers)


def count_fault(faults: Counter[str], role: str, error: PlannerError) -> None:
    faults[f"the {role}'s {error}"[:200] if len(faults) < 20 else f"the {role} failed"] += 1


def controls_of(simulator: VectorSimulator, rows: Array, answers: Sequence[Any]) -> Array:
    """(n, 2) what a planner's answers in these rows (n,) come to, and NaN where one is no action."""
    controls, alike = np.full((len(rows), 2), np.nan), defaultdict(list)
    for n, answer in enumerate(answers):
        if isinstance(answer, Plan):
            alike[answer.times.tobytes()].append(n)
        elif isinstance(answer, Control):
            controls[n] = answer.acceleration, answer.steering
    for its in alike.values():
        controls[its] = simulator.as_controls(
            rows[its], np.array([answers[n].poses for n in its]), answers[its[0]].times
        )
    return controls


def expert_intents(expert: Expert, simulator: VectorSimulator, rows: Array) -> Array:
    """The `intents` of its courses in these rows (n,)."""
    courses, features = expert.plans_and_courses(simulator, rows)[:, 1, 5::5], simulator.features
    return intents(courses, features.ego[rows], features.route[rows])


class _Labeller:
    about = None

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._driver = load_planner("vlm", arguments)
        if not isinstance(self._driver, VlmDriver):
            raise InputError("as a teacher, vlm gives controls. Drop its other settings, such as answer and input.")

    def __call__(self, questions: Mapping[str, Array], fault: Callable[[str], None]) -> Array:
        return self._driver.controls(questions, fault)


class VlmTeacher:
    needs_the_past = False

    def __init__(self, arguments: Mapping[str, Any], synchronous: bool, rng: np.random.Generator) -> None:
        fields = {"frame": (np.uint8, (CAMERA.height, CAMERA.width, 3)), "situation": (float, (4,))}
        service = Service(_Labeller, (arguments,), fields, 2, _VLM_PACE._replace(synchronous=synchronous), rng)
        self._service, self._rasterizer = service, Rasterizer(CAMERA, palette=VlmDriver.palette, threads=1)
        self.faults, self.collect, self.close = service.faults, service.collect, service.close

    def ask(self, simulator: VectorSimulator, rows: Array, first: int) -> int:
        if len(rows := rows[self._service.admit(len(rows))]):
            frames = Views(simulator, self._rasterizer).draw(rows)[CAMERA.name]
            self._service.submit(first + rows, {"frame": frames, "situation": situation(simulator.features)[rows]})
        return len(rows)


def make_teacher(run: Run) -> PlannerTeacher | VlmTeacher | None:
    """The one that --teacher names. It is closed with the run."""
    config, model = run.config, run.config.model
    if model.teacher is None:
        return None
    if model.teacher == "vlm":
        vlm = VlmTeacher(model.teacher_args, config.reward.semantics.synchronous, np.random.default_rng(config.seed))
        run.stack.callback(vlm.close)
        run.faults.append(vlm.faults)
        return vlm
    planner = PlannerTeacher(model.teacher, model.teacher_args)
    run.faults.append(planner.faults)
    return planner
