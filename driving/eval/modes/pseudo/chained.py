"""Chained pseudo-simulation: each stage starts from the state in which the plan before left the ego and the traffic."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from driving.eval.modes.one_shot import at_every_step
from driving.geometry.poses import to_local, to_world
from driving.metrics import cls
from driving.metrics.outcome import Outcome
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.planners.builtin import LogReplay
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.runs.rollouts import save_rollout
from driving.scene.actions import Control, Plan
from driving.scene.moments import as_a_log
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array, unchecked
from driving.support.errors import UnscorableError
from driving.support.worker import Link

SCORE = "chained_cls"
HORIZON, STAGE_STEPS = 80, 8  # steps that are scored, and for which one plan is followed
_LEAST_STEPS = 10


def scored_part(scene: Scene) -> Scene:
    """The scene's first 8 s, with the logged drive of those as the reference for progress."""
    if (scene := as_a_log(scene)).script is not None:
        raise UnscorableError("no future: hazards play only in closed loop")
    steps = min(scene.steps, len(scene.human) - 1, HORIZON)
    if steps < _LEAST_STEPS:
        raise UnscorableError("no future: chained pseudo-simulation needs at least 1 s of logged drive after the start")
    return replace(scene, steps=steps)


def drive_in_stages(
    simulator: VectorSimulator, planner: GuardedPlanner, stage_steps: int = STAGE_STEPS
) -> list[Rollout | PlannerError]:
    """Run every row to its end, with one answer for each stage. A rollout has no plan at the steps in between."""
    errors: dict[int, PlannerError] = {}
    answers: list[list[Plan | None]] = [[] for _ in simulator.scenes]
    step = 0
    while rows := [row for row, done in enumerate(simulator.done.tolist()) if not done and row not in errors]:
        try:
            if step:
                planner.reset(None)  # a planner's own state would take the last call for 0.1 s ago
            given = planner.act(simulator, rows)
        except PlannerError as error:
            raise PlannerError(f"{error}, at {step / 10:g} s") from error
        paths, egos = {}, simulator.ego
        for row, answer in zip(rows, given):
            if isinstance(answer, Control):
                errors[row] = PlannerError("the planner returned a Control, and pseudo-simulation needs a Plan")
            elif isinstance(answer, PlannerError):
                errors[row] = PlannerError(f"{answer}, at {step / 10:g} s")
            else:
                answers[row] += [answer, *[None] * (stage_steps - 1)]
                paths[row] = to_world(at_every_step(answer).poses, egos[row])
        _follow(simulator, paths, stage_steps)
        step += stage_steps

    def rollout(row: int) -> Rollout:
        driven = simulator.rollout(row)
        return replace(driven, plans=tuple(answers[row][: driven.step]))

    return [errors[row] if row in errors else rollout(row) for row in range(len(simulator))]


def _follow(simulator: VectorSimulator, paths: dict[int, Array], steps: int) -> None:
    """Track each row's world poses (STATES, 3), which are at DENSE_TIMES. The other rows stay."""
    for step in range(steps):
        times, egos = DENSE_TIMES[: len(DENSE_TIMES) - step], simulator.ego
        actions: list[Plan | None] = [None] * len(simulator)
        for row, path in paths.items():
            actions[row] = unchecked(Plan, poses=to_local(path[step:], egos[row]), times=times)
        simulator.advance(actions)


def judge(scene: Scene, rollout: Rollout) -> Outcome:
    outcome = cls.closed_loop_score(scene, rollout)
    return Outcome({f"chained_{key}": value for key, value in outcome.scores.items()}, outcome.events)


class Chained:
    HEADLINE = (SCORE,)
    VERSIONS = (f"{cls.VERSION}, {HORIZON // STAGE_STEPS} stages",)

    def __init__(self, folder: Path, traffic: str, seed: int) -> None:
        self._folder, self._traffic, self._seed = folder, traffic, seed
        self._human = GuardedPlanner(LogReplay(), Link(print), 0.0)
        self._parts: weakref.WeakKeyDictionary[Scene, Scene] = weakref.WeakKeyDictionary()

    def human(self, scene: Scene, previous: str | None) -> Outcome:
        part = self._parts[scene] = scored_part(scene)
        (rollout,) = self.act([scene], self._human)
        if isinstance(rollout, PlannerError):
            raise rollout
        return judge(part, rollout)

    def failure_details(self, scene: Scene) -> dict[str, Any]:
        return {}

    def act(self, scenes: Sequence[Scene], planner: GuardedPlanner) -> list[Rollout | PlannerError]:
        parts = [self._parts[scene] for scene in scenes]
        return drive_in_stages(VectorSimulator(parts, traffic=self._traffic, seed=self._seed, threads=1), planner)

    def finish(self, scene: Scene, previous: str | None, origin: dict[str, Any], rollout: Rollout) -> Outcome:
        save_rollout(self._folder, self._parts[scene], origin, rollout)
        return judge(self._parts[scene], rollout)
