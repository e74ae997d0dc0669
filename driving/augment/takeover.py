"""Takeover rows: a planner drives until it fails, time is turned back, and the expert drives on instead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from driving.augment.checks import CLEAR, Judge, scored_fault
from driving.augment.drives import EXPERT, Drive, as_logged, go_on, step_of
from driving.augment.samples import Failure, Sample, sample_at
from driving.augment.settings import Settings
from driving.geometry.poses import DT
from driving.metrics.driving_score import rules_of
from driving.metrics.infractions import red_lights, stop_signs
from driving.planners.expert.planner import Expert
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator, scene_seed

_REWINDS = (15, 20, 25, 30, 35)  # steps before a failure; each that the expert mends gives a row
_AFTERMATH = 10  # steps past the failure's moment for which the expert must still be clear


class _Attempt(NamedTuple):
    """A planner's drive from where it got the wheel."""

    actions: list[Any]
    drive: Drive
    step: int  # of its first failure
    cause: str


def takeover_rows(
    scene: Scene, planner: GuardedPlanner, settings: Settings, count: int, rejected: Counter[str]
) -> Iterator[Sample]:
    """Up to `count` rows. After the latest correction that works, the planner is reset and gets the wheel back."""
    base: VectorSimulator | None = VectorSimulator([scene], traffic=settings.traffic, seed=settings.seed, threads=1)
    expert = Expert()
    while base is not None and count and (attempt := _attempt(base.fork(), planner, settings)):
        failed, branches, base = Judge(attempt.drive, settings.stride), _rewound(base, attempt), None
        for branch in branches:
            step = step_of(branch)
            end = max(step + settings.span, attempt.step + _AFTERMATH)
            while step_of(branch) < end and go_on(branch):
                branch.step([expert.plan_privileged(scene, branch.rollout(copy=False))])
            if min(step_of(branch), attempt.drive.scene.steps) < step + settings.span:
                rejected["scene_ends"] += 1
                continue
            drive = Drive(as_logged(scene, branch.rollout()), step + 1, EXPERT)
            judge, now = Judge(drive, settings.stride), scene.start + step
            if judge.faults(np.array([now]), drive.scene.ego[None, now:])[0] != CLEAR or _infractions(branch, step):
                rejected["expert_fails_too"] += 1
                continue
            base, sample = base or branch, sample_at(drive, judge, now, settings.span)
            if fault := scored_fault(sample.scores):  # tracking the expert's drive brakes later than the expert did
                rejected[fault] += 1
                continue
            own = sample_at(attempt.drive, failed, now, settings.span)
            yield sample._replace(failure=Failure(attempt.cause, DT * (attempt.step - step), own.future, own.scores))
            count -= 1
            if not count:
                return


def _attempt(simulator: VectorSimulator, planner: GuardedPlanner, settings: Settings) -> _Attempt | None:
    """None if the planner reaches the scene's end without a failure."""
    scene, first, actions = simulator.scenes[0], step_of(simulator), []
    planner.reset(scene_seed(settings.seed, scene.id))

    def advance() -> None:
        try:
            (action,) = planner.act(simulator, [0])
            if isinstance(action, PlannerError):
                raise action
        except PlannerError as error:
            raise PlannerError(f"{error}, at {DT * step_of(simulator):g} s") from error
        actions.append(action)
        simulator.step([action])

    failures: list[tuple[int, str]] = []
    while not simulator.done[0] and not failures:
        before = _faults(simulator)
        advance()
        failures = [(step_of(simulator), cause) for cause in _faults(simulator) - before]
    if not (failures := failures + _infractions(simulator, first)):
        return None
    step, cause = min(failures)
    # A collision stops nothing, so the planner's side of each pair can be driven to its end.
    while step_of(simulator) < max(step - _REWINDS[0], first) + settings.span and go_on(simulator):
        advance()
    return _Attempt(actions, Drive(as_logged(scene, simulator.rollout()), 0, "planner"), step, cause)


def _faults(simulator: VectorSimulator) -> set[str]:
    return {cause for cause in ("collision", "offroad") if getattr(simulator, cause)[0]}


def _infractions(simulator: VectorSimulator, after: int) -> list[tuple[int, str]]:
    """The steps at which red lights and stop signs were run."""
    scene, rollout = simulator.scenes[0], simulator.rollout(copy=False)
    events = {"red_light": red_lights(scene, rollout), "stop_sign": stop_signs(scene, rollout, rules_of(scene))}
    return [(e.step, cause) for cause, found in events.items() for e in found if e.step is not None and e.step > after]


def _rewound(base: VectorSimulator, attempt: _Attempt) -> list[VectorSimulator]:
    """The simulator as it was before the failure, latest first. The same actions lead to the same states."""
    first, branches = step_of(base), []
    for step in sorted({max(attempt.step - rewind, first) for rewind in _REWINDS}):
        while step_of(base) < step and go_on(base):
            base.step([attempt.actions[step_of(base) - first]])
        branches.append(base.fork())
    return branches[::-1]
