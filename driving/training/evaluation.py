"""The periodic evaluation: the benchmark's simulator and scorers, without its files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from driving.envs.observations import ObservationBuilder
from driving.eval.modes.closed_loop import drive as drive_planner
from driving.eval.modes.tokens.scoring import prepare_any
from driving.eval.rollout_scores import judge
from driving.metrics.pdm.scoring import HUMAN_FILTER, METRICS, TOTAL, score
from driving.models.devices import torch_threads
from driving.models.policy import Policy
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.scenarios.stream import SceneStream
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.errors import UnscorableError
from driving.support.worker import Link
from driving.training.run import Run

MOST_SCENES, MOST_MOMENTS = 256, 2048
_BATCH = 64


def drive(policy: Policy, scenes: Sequence[Scene], traffic: str, threads: int) -> list[Rollout]:
    """Each scene to its end, whatever happens, as in a benchmark."""
    simulator, observe = VectorSimulator(scenes, traffic=traffic, threads=threads), ObservationBuilder(policy, threads)
    while len(rows := np.flatnonzero(~simulator.done)):
        simulator.follow(rows, policy.act_repeatably(observe(simulator, rows)))
    return [simulator.rollout(row, copy=False) for row in range(len(scenes))]


def _scores(scene: Scene, rollout: Rollout) -> dict[str, float]:
    scores = judge(scene, rollout).scores
    found = {key.removeprefix("ds_"): scores[key] for key in ("driving_score", "cls", "ds_completion") if key in scores}
    hits = [value for key, value in scores.items() if key.startswith("ds_collisions")]
    return {**found, "collision_rate": float(any(hits))} if hits else found


def _means(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: float(np.mean([row[key] for row in rows if key in row])) for key in keys}


class Evaluation:
    """Called with a policy, it gives the mean of each score."""

    def __init__(self, run: Run) -> None:
        self._config, self._one_shot = run.config, run.scenes.one_shot
        sources, most = run.scenes.evaluation, MOST_MOMENTS if self._one_shot else MOST_SCENES
        self._sources = [sources[n] for n in np.linspace(0, len(sources) - 1, min(len(sources), most)).astype(int)]

    @functools.cached_property
    def scenes(self) -> list[Scene]:
        stream = SceneStream(self._sources, np.random.default_rng(0))
        return list({scene.id: scene for scene in (stream.draw(fresh=True) for _ in self._sources)}.values())

    def __call__(self, policy: Policy) -> dict[str, float]:
        scored = self._in_one_shot if self._one_shot else self._in_closed_loop
        batches = [self.scenes[first : first + _BATCH] for first in range(0, len(self.scenes), _BATCH)]
        with torch_threads(1):  # as in a benchmark's workers, since threads change a sum's last bits
            rows = [row for batch in batches for row in scored(policy, batch)]
        return _means(rows)

    def of_planner(self, planner: Any) -> dict[str, float]:
        """In closed loop, with the share of plans in which a wrapper `acted`. A scene in which it fails scores 0."""
        guarded, rows = GuardedPlanner(planner, Link(print), 0.0), []
        wrapper = guarded.wrapper
        size = _BATCH if wrapper is None or wrapper.batched else 1
        for first in range(0, len(self.scenes), size):
            scenes = self.scenes[first : first + size]
            simulator = VectorSimulator(scenes, traffic=self._config.selection.traffic, threads=1)
            try:
                guarded.reset(int(simulator.seeds[0]))
                with torch_threads(1):
                    rollouts = drive_planner(simulator, guarded)
            except PlannerError as error:
                rollouts = [error] * len(scenes)
            for scene, rollout in zip(scenes, rollouts):
                scores = {"driving_score": 0.0} if isinstance(rollout, PlannerError) else _scores(scene, rollout)
                acted = {} if wrapper is None else {"acted": wrapper.acted[scene.id] / max(wrapper.plans[scene.id], 1)}
                rows.append({**scores, **acted})
        with contextlib.suppress(PlannerError):
            guarded.reset(None)  # the base now goes on with a drive of the training's
        return _means(rows)

    def _in_closed_loop(self, policy: Policy, scenes: Sequence[Scene]) -> Iterator[dict[str, float]]:
        rollouts = drive(policy, scenes, self._config.selection.traffic, self._config.resources.threads)
        return map(_scores, scenes, rollouts)

    def _in_one_shot(self, policy: Policy, scenes: Sequence[Scene]) -> Iterator[dict[str, float]]:
        metric, observation = (
            self._config.reward.metric,
            ObservationBuilder(policy)(VectorSimulator(scenes, record=False)),
        )
        for scene, plan in zip(scenes, policy.act_repeatably(observation)):
            with contextlib.suppress(UnscorableError):  # a benchmark skips it too
                rows = score([prepare_any(scene)], plan[None, None], NAVSIM_TIMES, METRICS[metric], HUMAN_FILTER)
                yield {metric: rows[TOTAL, 0, 0]}
