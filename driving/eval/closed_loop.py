"""Closed loop: the planner drives each scene to its end, and the rollout gets CLS and Driving Score."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from driving.metrics import cls, driving_score
from driving.metrics.outcome import Event, Outcome
from driving.planners.builtin import LogReplay
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.runs.rollouts import save_rollout
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators.protocol import Simulator
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.errors import UnscorableError
from driving.support.worker import Link

_LEAST_STEPS = 10


def drive(simulator: Simulator, planner: GuardedPlanner) -> list[Rollout | PlannerError]:
    """Run every row to its end, or until its planner answers with something that is no action."""
    count = len(simulator.scenes)
    errors: dict[int, PlannerError] = {}
    step = 0
    while rows := [row for row in np.flatnonzero(~simulator.done).tolist() if row not in errors]:
        actions: list[Any] = [None] * count
        try:
            answers = planner.act(simulator, rows)
        except PlannerError as error:
            raise PlannerError(f"{error}, at {step / 10:g} s") from error
        for row, answer in zip(rows, answers):
            if isinstance(answer, PlannerError):
                errors[row] = PlannerError(f"{answer}, at {step / 10:g} s")
            else:
                actions[row] = answer
        simulator.step(actions)
        step += 1
    return [errors[row] if row in errors else simulator.rollout(row) for row in range(count)]


def _when(event: Event) -> float:
    return math.inf if event.step is None else event.step


def judge(scene: Scene, rollout: Rollout) -> Outcome:
    first, second = cls.closed_loop_score(scene, rollout), driving_score.driving_score(scene, rollout)
    return Outcome({**first.scores, **second.scores}, sorted(first.events + second.events, key=_when))


def score_rollout(scene: Scene, rollout: Rollout) -> dict[str, float]:
    """CLS and Driving Score with their sub-scores, under the keys of `results.json`."""
    return judge(scene, rollout).scores


class ClosedLoop:
    HEADLINE = ("cls", "driving_score")
    VERSIONS = (cls.VERSION, driving_score.VERSION)

    def __init__(self, folder: Path, traffic: str, seed: int) -> None:
        self._folder, self._traffic, self._seed = folder, traffic, seed
        self._human = GuardedPlanner(LogReplay(), Link(print), 0.0)

    def human(self, scene: Scene, previous: str | None) -> Outcome:
        if not scene._has_human:
            if scene.route.goal is None:
                raise UnscorableError("no future: the log ends before the scene does, and the route has no goal")
            return Outcome({}, [])
        if len(scene.human) <= _LEAST_STEPS:
            raise UnscorableError("no future: a closed-loop scene needs at least 1 s of logged drive after its start")
        (rollout,) = self.act([scene], self._human)
        if isinstance(rollout, PlannerError):
            raise UnscorableError(f"the logged drive cannot be followed: {rollout}")
        return judge(scene, rollout)

    def act(self, scenes: Sequence[Scene], planner: GuardedPlanner) -> list[Rollout | PlannerError]:
        return drive(VectorSimulator(scenes, traffic=self._traffic, seed=self._seed, threads=1), planner)

    def finish(self, scene: Scene, previous: str | None, origin: dict[str, Any], rollout: Rollout) -> Outcome:
        save_rollout(self._folder, scene, origin, rollout)
        return judge(scene, rollout)
