"""The periodic evaluation: the benchmark's simulator and scorer, without its files."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from driving.eval.judging import judge
from driving.models.policy import Policy
from driving.scenarios.refs import SceneRef
from driving.scenarios.stream import SceneStream
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.training.sight import Sight

MOST_SCENES = 256
_BATCH = 64


def drive(policy: Policy, scenes: Sequence[Scene], traffic: str, threads: int) -> list[Rollout]:
    simulator = VectorSimulator(scenes, traffic=traffic, threads=threads)
    sight, controls = Sight(simulator, policy), np.zeros((len(scenes), 2))
    while len(rows := np.flatnonzero(~simulator.done)):
        actions = policy.act(policy.tensors(sight(rows)), policy.head)
        if policy.head == "plan":
            simulator.follow(rows, actions)
        else:
            controls[rows] = actions
            simulator.step(controls)
    return [simulator.rollout(row, copy=False) for row in range(len(scenes))]


class Evaluation:
    def __init__(self, sources: Sequence[Scene | SceneRef], traffic: str, threads: int) -> None:
        self._sources, self._traffic, self._threads = sources[:MOST_SCENES], traffic, threads
        self._scenes: list[Scene] = []

    def scenes(self) -> list[Scene]:
        if not self._scenes:
            stream = SceneStream(self._sources, np.random.default_rng(0))
            self._scenes = list(dict.fromkeys(stream.draw(fresh=True) for _ in self._sources))
        return self._scenes

    def __call__(self, policy: Policy) -> dict[str, float]:
        policy.network.eval()
        rows: list[dict[str, float]] = []
        for first in range(0, len(self.scenes()), _BATCH):
            scenes = self._scenes[first : first + _BATCH]
            rows += map(_figures, scenes, drive(policy, scenes, self._traffic, self._threads))
        keys = dict.fromkeys(key for row in rows for key in row)
        return {key: float(np.mean([row[key] for row in rows if key in row])) for key in keys}


def _figures(scene: Scene, rollout: Rollout) -> dict[str, float]:
    scores = judge(scene, rollout).scores
    figures = {
        key.removeprefix("ds_"): scores[key] for key in ("driving_score", "cls", "ds_completion") if key in scores
    }
    hits = [value for key, value in scores.items() if key.startswith("ds_collisions")]
    return {**figures, "collision_rate": float(any(hits))} if hits else figures
