"""The simulator's side of the semantic terms: it draws a sample of the transitions, and sends them to be scored."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from driving.geometry.vehicle import AX, STEERING
from driving.models.scorer_names import view_of
from driving.rewards.semantic import alignment
from driving.rewards.semantic.frames import painter
from driving.rewards.semantic.options import Semantics
from driving.rewards.semantic.probe import NEAR_CHANCE
from driving.rewards.semantic.staging import Moments
from driving.scene.camera import Camera
from driving.simulators.vector.sensing import COMMAND_COLUMN
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.telemetry import Telemetry
from driving.simulators.views import Views
from driving.support.arrays import Array
from driving.support.plugins import require_extra
from driving.support.service import Pace, Service

_FRONT = Camera("front", 256, 144)  # what DriveVLM-RL's VLM sees
_RECENT, _GATE_REACH = 2, 30.0  # frames 0.5 s apart; m
_WINDOW = 15  # steps: the time constant of the offset's mean and variance, for a window of 30


def _shapers(*arguments: Any) -> Any:
    from driving.rewards.semantic.shapers import Shapers

    return Shapers(*arguments)


def lane_factors(step: Telemetry, memory: Array) -> Array:
    """(B,) VLM-RL's centring, heading and stability, multiplied. `memory` (B, 2) is zero at an episode's start."""
    offset, (mean, variance) = np.abs(step.offset), memory.T
    surprise = np.where(mean > 0, offset - mean, 0.0)
    mean[:] = np.maximum(offset - surprise * (1 - 1 / _WINDOW), 1e-9)
    variance += (surprise**2 - variance) / _WINDOW
    factors = [1 - offset / 3.0, 1 - np.abs(step.heading_error) / (math.pi / 2), 1 - np.sqrt(variance) / 0.4]
    return np.prod(np.maximum(factors, 0.0), axis=0)


class AsyncRewardClient:
    """A RewardModel whose scorer runs in another process. Row b of the last step has the id `first_id` + b.

    With `own_frames` the caller draws `view`, for every row.
    """

    def __init__(
        self,
        options: Semantics,
        weights: Mapping[str, float],
        threads: int,
        seed: int,
        own_frames: bool = False,
        splat: Any = None,
    ) -> None:
        require_extra("train", "a semantic term", "torch", "safetensors")
        self.terms, self.weights = list(weights), np.array(list(weights.values()))
        self.view = view = view_of(options.scorer, options.view)
        self._painter, self._front = painter(view, threads, splat), painter(_FRONT, threads, splat)
        frame = np.uint8, (view.height, view.width, 3)
        self._fields: dict[str, Any] = {}
        if set(weights) - {"found_rl"}:
            self._fields.update(frame=frame, motion=(float, (2,)))
        if "drivevlm_rl" in weights:
            self._fields.update(gate=(bool, ()))
            if not own_frames:
                self._fields.update(recent=(np.uint8, (_RECENT, _FRONT.height, _FRONT.width, 3)))
        if "found_rl" in weights:
            self._fields.update(frame_before=frame, action=(np.int64, (2,)))
        pace, rng = Pace(options.synchronous, options.batch_size, lag=options.lag), np.random.default_rng(seed)
        self.service = Service(_shapers, (options, self.terms), self._fields, len(weights), pace, rng)
        if (auc := self.service.about.get("auc", 1.0)) < NEAR_CHANCE and "frame" in self._fields:
            warnings.warn(
                f"the scorer {options.scorer} is near chance with these goals: its AUC on matched pairs is {auc:.2f}. "
                "Its reward will carry little signal. Tune one with `driving train clip`.",
                stacklevel=2,
            )
        self._views: Views | None = None
        self.first_id = self._next = 0
        self._values: list[Array] = []

    def before(self, simulator: VectorSimulator, rows: Array | None = None, frames: Array | None = None) -> None:
        """Of all rows, or of some (n,)."""
        if self._views is None or self._views.simulator is not simulator:
            self._views = Views(simulator, self._painter)
        among = np.arange(len(simulator)) if rows is None else rows
        self._rows, self._questions = among[self.service.admit(len(among))], {}
        self.first_id, self._next = self._next, self._next + len(simulator)
        if "action" in self._fields:
            ego = simulator.features.ego[self._rows]
            self._conditions = alignment.conditions(ego[:, COMMAND_COLUMN], ego[:, 0])
            self._questions["frame_before"] = self._drawn(frames)

    def after(self, step: Telemetry, memory: Array, controls: Array | None = None, frames: Array | None = None) -> None:
        """`memory` is the reward's. Without `controls` (B, 2), the action is what the car did."""
        assert self._views is not None
        simulator, rows, questions = self._views.simulator, self._rows, self._questions
        keeping = lane_factors(step, memory[:, -1])
        if not len(rows):
            return
        if "frame" in self._fields:
            questions.update(frame=self._drawn(frames), motion=np.column_stack([step.speed, keeping])[rows])
        if "gate" in self._fields:
            moments = Moments(Views(simulator, self._front), rows)
            questions["gate"] = moments.has_someone_vulnerable(_GATE_REACH, _FRONT.fov)
            if "recent" in self._fields:
                now = moments.draw()
                moments.rewind(0.5)
                questions["recent"] = np.stack([moments.draw(), now], axis=1)
        if "action" in self._fields:
            controls = simulator.state.ego[:, [AX, STEERING]] if controls is None else controls
            questions["action"] = np.column_stack([self._conditions, alignment.choices(controls[rows])])
        self.service.submit(self.first_id + rows, questions)

    def collect(self) -> tuple[Array, Array]:
        """The ids (m,) that have been scored since the last call, and their terms (m, K) before the weights."""
        ids, values = self.service.collect()
        if len(ids):
            self._values = [*self._values[-999:], values]
        return ids, values

    def metrics(self) -> dict[str, float]:
        metrics = {f"semantic/{key}": value for key, value in self.service.figures().items()}
        means, self._values = np.concatenate(self._values).mean(0) if self._values else (), []
        for name, weight, mean in zip(self.terms, self.weights, means):
            metrics.update({f"reward/{name}": float(mean), f"weighted/{name}": float(weight * mean)})
        return metrics

    def _drawn(self, frames: Array | None) -> Array:
        assert self._views is not None
        if frames is None:
            return self._views.draw(self._rows)[self.view.name]
        return frames if len(self._rows) == len(frames) else frames[self._rows]
