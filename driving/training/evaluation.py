"""The periodic evaluation: the benchmark's simulator and scorers, without its files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from driving.envs.observations import ObservationBuilder
from driving.eval.modes.tokens.scoring import prepare_any
from driving.eval.rollout_scores import judge
from driving.metrics.pdm.scoring import HUMAN_FILTER, METRICS, TOTAL, score
from driving.models.devices import torch_threads
from driving.models.policy import Policy
from driving.scenarios.stream import SceneStream
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.errors import UnscorableError
from driving.training.run import Run

MOST_SCENES, MOST_MOMENTS = 256, 2048
_BATCH = 64


def drive(policy: Policy, scenes: Sequence[Scene], traffic: str, threads: int) -> list[Rollout]:
    """Each scene to its end, whatever happens, as in a benchmark."""
    simulator, observe = VectorSimulator(scenes, traffic=traffic, threads=threads), ObservationBuilder(policy, threads)
    while len(rows := np.flatnonzero(~simulator.done)):
        simulator.follow(rows, policy.act_repeatably(observe(simulator, rows)))
    return [simulator.rollout(row, copy=False) for row in range(len(scenes))]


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
        keys = dict.fromkeys(key for row in rows for key in row)
        return {key: float(np.mean([row[key] for row in rows if key in row])) for key in keys}

    def _in_closed_loop(self, policy: Policy, scenes: Sequence[Scene]) -> Iterator[dict[str, float]]:
        rollouts = drive(policy, scenes, self._config.selection.traffic, self._config.resources.threads)
        for scene, rollout in zip(scenes, rollouts):
            scores = judge(scene, rollout).scores
            found = {
                key.removeprefix("ds_"): scores[key]
                for key in ("driving_score", "cls", "ds_completion")
                if key in scores
            }
            hits = [value for key, value in scores.items() if key.startswith("ds_collisions")]
            yield {**found, "collision_rate": float(any(hits))} if hits else found

    def _in_one_shot(self, policy: Policy, scenes: Sequence[Scene]) -> Iterator[dict[str, float]]:
        metric, observation = (
            self._config.reward.preset,
            ObservationBuilder(policy)(VectorSimulator(scenes, record=False)),
        )
        for scene, plan in zip(scenes, policy.act_repeatably(observation)):
            with contextlib.suppress(UnscorableError):  # a benchmark skips it too
                rows = score([prepare_any(scene)], plan[None, None], NAVSIM_TIMES, METRICS[metric], HUMAN_FILTER)
                yield {metric: rows[TOTAL, 0, 0]}
