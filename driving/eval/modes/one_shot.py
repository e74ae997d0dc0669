"""One shot: the planner answers once, and its plan gets PDMS and EPDMS."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from driving.geometry.polylines import interpolate
from driving.geometry.poses import to_local
from driving.metrics.outcome import Event, Outcome
from driving.metrics.pdm import scoring
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.metrics.pdm.prepare import human_plan, prepare
from driving.metrics.pdm.scoring import HUMAN_FILTER, METRICS, SUB_SCORES, TOTAL, Prepared, score
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.runs.rollouts import load_plan, save_plan
from driving.scene.actions import NAVSIM_TIMES, Control, Plan
from driving.scene.moments import STRIDE
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator

_CAUSES = {
    "nc": "at-fault collision",
    "dac": "off road",
    "ddc": "wrong way",
    "tlc": "red_light",
    "ttc": "time to collision",
    "lk": "lane keeping",
    "comfort": "discomfort",
    "hc": "discomfort",
    "ec": "plan changed between frames",
}
_LITTLE_PROGRESS = 0.5


def causes_of(parts: Mapping[str, float], enough: float = 1.0) -> list[str]:
    """What the sub-scores that fall short stand for."""
    causes = [cause for name, cause in _CAUSES.items() if parts.get(name, 1.0) < enough]
    return causes + ["little progress"] * bool(parts["ep"] < _LITTLE_PROGRESS)


def judge(prepared: Prepared, plan: Plan, previous: Plan | None) -> Outcome:
    if previous is not None and not np.array_equal(plan.times, previous.times):
        plan, previous = at_every_step(plan), at_every_step(previous)
    earlier = None if previous is None else previous.poses[None, None]
    scores, causes = {}, []
    for metric, version in METRICS.items():
        rows = score([prepared], plan.poses[None, None], plan.times, version, HUMAN_FILTER, earlier)[:, 0, 0].tolist()
        parts = {name: rows[row] for name, row in SUB_SCORES[metric].items() if not math.isnan(rows[row])}
        scores.update({metric: rows[TOTAL], **{f"{metric}_{name}": value for name, value in parts.items()}})
        causes += causes_of(parts if metric == "epdms" else {**parts, "ep": 1.0})  # PDMS's is 0 after any crash
    return Outcome(scores, [Event(cause) for cause in dict.fromkeys(causes)])


def at_every_step(plan: Plan) -> Plan:
    times, poses = plan.times, plan.poses.copy()
    if times[0] > 0:
        times, poses = np.append(0.0, times), np.vstack([np.zeros(3), poses])
    poses[:, 2] = np.unwrap(poses[:, 2])
    return Plan(interpolate(DENSE_TIMES, times, poses), DENSE_TIMES)


class OneShot:
    """`previous` is the id of the moment 0.5 s earlier, if the run has it: extended comfort needs its plan."""

    HEADLINE = tuple(METRICS)
    VERSIONS = tuple(scoring.VERSIONS.values())

    def __init__(self, folder: Path, traffic: str, seed: int) -> None:
        self._folder, self._seed = folder, seed
        self._prepared: weakref.WeakKeyDictionary[Scene, Prepared] = weakref.WeakKeyDictionary()

    def human(self, scene: Scene, previous: str | None) -> Outcome:
        self._prepared[scene] = prepare(scene)
        earlier = None
        if previous is not None:
            future = scene.ego[scene.start :: STRIDE][: len(NAVSIM_TIMES), :3]
            earlier = Plan(to_local(future, scene.ego[scene.start - STRIDE]))
        return judge(self._prepared[scene], Plan(human_plan(scene)), earlier)

    def failure_details(self, scene: Scene) -> dict[str, Any]:
        return {}

    def act(self, scenes: Sequence[Scene], planner: GuardedPlanner) -> list[Plan | PlannerError]:
        if planner.saved is not None:
            plans = [planner.saved.plan_or_error(scene.id) for scene in scenes]
            for scene, plan in zip(scenes, plans):
                if planner.conventions is not None and isinstance(plan, Plan):
                    planner.conventions.add(scene.id, plan, scene.ego[scene.start], scene.route)
            return [plan if isinstance(plan, Plan) else PlannerError(str(plan)) for plan in plans]
        answers = planner.act(VectorSimulator(scenes, seed=self._seed, threads=1), range(len(scenes)))
        refusal = PlannerError("the planner returned a Control, and one-shot scoring needs a Plan")
        return [refusal if isinstance(answer, Control) else answer for answer in answers]

    def finish(self, scene: Scene, previous: str | None, origin: dict[str, Any], plan: Plan) -> Outcome:
        save_plan(self._folder, scene.id, origin, plan)
        return judge(self._prepared[scene], plan, None if previous is None else load_plan(self._folder, previous))
