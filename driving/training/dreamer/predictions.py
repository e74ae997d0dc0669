"""What a world model imagines of the next 15 actions, beside what really followed them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from driving.envs.batch import BatchEnv
from driving.envs.observations import ObservationBuilder
from driving.geometry.poses import DT
from driving.models.policy import finite
from driving.models.world_model import MOTION_UNITS, STATE, WorldModel
from driving.rewards.reward import Reward
from driving.scene.scene import Scene
from driving.scene.segment_kinds import ROAD_EDGE
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.training.dreamer.drives import Drives

CONTEXT, HORIZON = 4, 15  # actions that it has seen the results of, and that it imagines
_RANDOM_SHARE, _DRAWS, _SHOWN = 0.25, 4, 4
_SIDE, _LEAST_SPAN = 200.0, 30.0  # of a picture; and m


class Predictions(NamedTuple):
    """Of the n scenes whose episodes lasted. A path (n, HORIZON, 2) is in m, in the ego frame where imagining began."""

    ids: list[str]
    real: Array
    imagined: Array  # the mean of some draws
    shuffled: Array  # the same, with the actions of another scene
    constant_velocity: Array
    rewards: Array  # (n, 2, HORIZON) real and imagined
    segments: Array  # (n, 128, 8) of the features then
    seconds: float  # of an action

    def errors(self) -> dict[str, Array]:
        """(n,) the mean distances from the real path."""
        paths = {"prediction": self.imagined, "constant_velocity": self.constant_velocity, "shuffled": self.shuffled}
        return {f"{name}_error": np.linalg.norm(path - self.real, axis=2).mean(1) for name, path in paths.items()}


@torch.no_grad()
def predict(model: WorldModel, scenes: Sequence[Scene], reward: Reward, traffic: str, seed: int = 0) -> Predictions:
    """The actor drives, with some random actions so that the actions matter."""
    torch.manual_seed(seed)
    env = BatchEnv(VectorSimulator(scenes, traffic=traffic, threads=1, record=False), reward, ObservationBuilder(model))
    drives, lasted, network = Drives(env, model, np.random.default_rng(seed)), np.ones(len(scenes), bool), model.network
    records, states = [drives.records], torch.zeros(len(scenes), STATE, device=model.device)
    for number in range(CONTEXT + HORIZON):
        if number == CONTEXT:
            speeds, segments = env.simulator.features.ego[:, 0].copy(), env.simulator.features.segments.copy()
        lasted &= ~drives.step(_RANDOM_SHARE).transition.ended
        records.append(drives.records)
    for record in records[: CONTEXT + 1]:
        states = network.observe(states, model.tensor(record["action"]), network.embed(model.tensor(record["flat"])))[0]
    later = {key: np.stack([one[key][lasted] for one in records[CONTEXT + 1 :]], axis=1) for key in records[0]}
    states, seconds = states[model.tensor(lasted)], DT * model.hold
    imagined, rewards = _imagined(model, states, later["action"])
    ahead = speeds[lasted, None, None] * seconds * np.arange(1, HORIZON + 1)[:, None] * [1.0, 0.0]
    return Predictions(
        [scene.id for scene, flag in zip(scenes, lasted) if flag],
        _paths(later["motion"]),
        imagined,
        _imagined(model, states, np.roll(later["action"], 1, axis=0))[0],
        ahead,
        np.stack([later["reward"], rewards], axis=1),
        segments[lasted],
        seconds,
    )


def _imagined(model: WorldModel, states: Tensor, actions: Array) -> tuple[Array, Array]:
    """The paths, and the rewards (n, HORIZON)."""
    if not len(states):
        return np.zeros((0, HORIZON, 2)), np.zeros((0, HORIZON))
    network, later = model.network, [states.repeat(_DRAWS, 1)]
    for taken in model.tensor(actions).repeat(_DRAWS, 1).unbind(1):
        later.append(network.imagine(later[-1], taken)[0])
    stacked = torch.stack(later[1:], dim=1).unflatten(0, (_DRAWS, -1))
    rewards = network.two_hot.decode(network.reward(stacked))
    return _paths(finite(network.motion(stacked))).mean(0), finite(rewards).mean(0)


def _paths(motion: Array) -> Array:
    """(..., T, 2) from each action's motion (..., T, 3)."""
    ahead, left, turns = np.moveaxis(motion * MOTION_UNITS, -1, 0)
    places = ((ahead + 1j * left) * np.exp(1j * (turns.cumsum(-1) - turns))).cumsum(-1)
    return np.stack([places.real, places.imag], axis=-1)


def pictures(found: Predictions) -> list[dict[str, Any]]:
    """For the page: evenly spaced scenes, from the best prediction to the worst."""
    errors = found.errors()["prediction_error"]
    order = np.argsort(errors)[np.linspace(0, len(errors) - 1, min(len(errors), _SHOWN)).astype(int)]
    return [{"id": found.ids[row], "error": errors[row], **_picture(found, row)} for row in order.tolist()]


def _picture(found: Predictions, row: int) -> dict[str, Any]:
    paths = np.insert(np.stack([found.real[row], found.imagined[row]]), 0, 0.0, axis=1)
    low, high = paths.min((0, 1)), paths.max((0, 1))
    span = max(1.2 * (high - low).max(), _LEAST_SPAN)

    def drawn(points: Array) -> Any:
        """Ahead is up."""
        return (_SIDE * (0.5 - (points - (low + high) / 2)[..., ::-1] / span)).round(1).tolist()

    def charted(values: Array) -> dict[str, Any]:
        least, most = min(values.min(), 0.0), max(values.max(), 1.0)
        heights = 0.35 * _SIDE * (most - values) / (most - least)
        lines = np.stack(np.broadcast_arrays(np.linspace(0, _SIDE, HORIZON), heights), axis=2)
        return {"lines": lines.round(1).tolist(), "least": least, "most": most}

    edges = found.segments[row][found.segments[row][:, 4] == ROAD_EDGE]
    speeds = np.linalg.norm(np.diff(paths, axis=1), axis=2) / found.seconds
    return {
        "paths": drawn(paths),
        "edges": drawn(np.stack([edges[:, :2], edges[:, :2] + edges[:, 2:4]], axis=1)),
        "span": span,
        "seconds": HORIZON * found.seconds,
        "charts": {"Speed, m/s": charted(speeds), "Reward": charted(found.rewards[row])},
    }
