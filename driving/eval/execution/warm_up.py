"""Small calls of the kernels that a run needs, so that on a first run each worker compiles other ones."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, Callable

import numpy as np

from driving.eval.check_scene import check_scene
from driving.eval.rollout_scores import judge
from driving.metrics.pdm.frame import STATES, V1, V2
from driving.metrics.pdm.pdm_closed import DENSE_TIMES, FALLBACK_SPEED
from driving.metrics.pdm.prepare import forecast
from driving.metrics.pdm.scoring import score
from driving.runs.rollouts import DRIVEN_MODES
from driving.scene.rollout import Rollout
from driving.scene.scene import replayed_tracks
from driving.scene.tracks import Signals


def kernels_needed(config: Mapping[str, Any]) -> list[Callable[[], object]]:
    """The slowest to compile first. The worker that does not wait compiles the simulator's."""
    if config["mode"] not in DRIVEN_MODES:
        return [partial(_scorer, V1), partial(_scorer, V2), _proposals]
    return [partial(_scorer, V1), _proposals, _scores] if config.get("planner") == "pdm-closed" else [_scores]


def _scorer(version: int) -> object:
    return score([], np.zeros((0, 1, STATES, 3)), DENSE_TIMES, version)


def _proposals() -> object:
    return forecast(check_scene()).best(V1, FALLBACK_SPEED)


def _scores() -> object:
    scene = check_scene()
    ego = scene.human.copy()
    ego[:, 1] += np.linspace(0.0, 20.0, len(ego))  # it leaves the road, which the scores then measure
    signals = Signals(scene.signals.lane, scene.signals.during(scene.start, len(ego)))
    return judge(scene, Rollout(ego, np.zeros(len(ego)), replayed_tracks(scene, len(ego)), signals))
