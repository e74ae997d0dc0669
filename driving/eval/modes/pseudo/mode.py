"""Pseudo-simulation as a mode of the benchmark."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from driving.eval.modes.one_shot import at_every_step, causes_of
from driving.eval.modes.pseudo import starts
from driving.eval.modes.pseudo.stages import Stages
from driving.metrics.outcome import Event, Outcome
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.metrics.pdm.two_stage import COLUMNS
from driving.planners.builtin import HumanPlan
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.runs.rollouts import save_plan
from driving.scene.actions import Control, Plan
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.support.worker import Link

SCORE = "pseudo_epdms"
_NOTABLE = 0.75  # a sub-score of the second stage is a weighted mean, and hardly ever 1


def ask(frames: VectorSimulator, planner: GuardedPlanner, batch_size: int) -> Array:
    """Plans (2, 1 + n, STATES, 3) for a simulator of `Stages.scenes`. No frame follows from the planner's last."""
    plans = []
    size = batch_size if planner.batched else 1
    for first in range(0, len(frames), size):
        rows = range(first, min(first + size, len(frames)))
        try:
            planner.reset(int(frames.seeds[first]))
            answers = planner.act(frames, rows)
        except PlannerError as error:
            raise PlannerError(f"{error}, in {frames.scenes[first].id}" if size == 1 else str(error)) from error
        for row, answer in zip(rows, answers):
            if isinstance(answer, Control):
                raise PlannerError("the planner returned a Control, and pseudo-simulation needs a Plan")
            if isinstance(answer, PlannerError):
                raise PlannerError(f"{answer}, in {frames.scenes[row].id}")
            plans.append(at_every_step(answer).poses)
    return np.reshape(plans, (2, -1, *plans[0].shape))


def judge(stages: Stages, plans: Array) -> Outcome:
    group = stages.judge(plans)
    *parts, total = group.combined.tolist()
    scores = {
        SCORE: total,
        f"{SCORE}_stage_one": float(group.stage_one[:, -1].mean()),
        f"{SCORE}_stage_two": float(group.stage_two[:, -1].mean()),
        **{f"{SCORE}_{name}": value for name, value in zip(COLUMNS, parts)},
    }
    first, second = (dict(zip(COLUMNS, stage.min(0))) for stage in (group.stage_one, group.stage_two))
    causes = [*causes_of(first), *(f"{cause.replace('_', ' ')} in stage 2" for cause in causes_of(second, _NOTABLE))]
    described = [
        {"ahead": ahead, "left": left, "weight": weights.tolist(), "epdms": totals.tolist()}
        for (ahead, left), weights, totals in zip(
            stages.starts.points.tolist(), group.weights.T, group.frames[:, 1:, -1].T
        )
    ]
    details = {"stage_one": group.stage_one[:, -1].tolist(), "starts": described}
    return Outcome(scores, [Event(cause) for cause in causes], details)


class Pseudo:
    HEADLINE = (SCORE,)
    VERSIONS = (f"NAVSIM 2.2, our start states v{starts.VERSION}",)

    def __init__(self, folder: Path, traffic: str, seed: int, batch_size: int) -> None:
        self._folder, self._traffic, self._seed, self._batch_size = folder, traffic, seed, batch_size
        self._human = GuardedPlanner(HumanPlan(), Link(print), 0.0)
        self._ready: weakref.WeakKeyDictionary[Scene, tuple[Stages, VectorSimulator]] = weakref.WeakKeyDictionary()

    def human(self, scene: Scene, previous: str | None) -> Outcome:
        stages = Stages(scene, self._traffic)
        frames = VectorSimulator(stages.scenes, seed=self._seed, threads=1)
        self._ready[scene] = stages, frames
        return judge(stages, ask(frames, self._human, 1))

    def failure_details(self, scene: Scene) -> dict[str, Any]:
        return {}

    def act(self, scenes: Sequence[Scene], planner: GuardedPlanner) -> list[Array]:
        return [ask(self._ready[scene][1], planner, self._batch_size) for scene in scenes]

    def finish(self, scene: Scene, previous: str | None, origin: dict[str, Any], plans: Array) -> Outcome:
        save_plan(self._folder, scene.id, origin, Plan(plans[0, 0], DENSE_TIMES), plans=plans)
        return judge(self._ready[scene][0], plans)
