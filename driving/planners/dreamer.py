"""The actor of `train dreamer` as a planner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from driving.geometry.poses import DT
from driving.models.policy import finite
from driving.models.world_model import STATE, WorldModel
from driving.scene.actions import Control
from driving.scene.observation import Observation, stacked
from driving.support.arrays import Array


class _Decision(NamedTuple):
    state: Tensor  # (1, STATE)
    action: int
    step: int


class DreamerPlanner:
    """It remembers each scene's last decision, and holds that as in training. It takes the likeliest of everything."""

    def __init__(self, model: WorldModel) -> None:
        self.model, self.network = model, model.network
        self._last: dict[str, _Decision] = {}

    def reset(self) -> None:
        self._last.clear()

    def plan(self, observation: Observation) -> Control:
        return self.plan_batch([observation])[0]

    def plan_batch(self, observations: Sequence[Observation]) -> list[Control]:
        seen = self.model.prepare(*stacked(observations))["flat"]
        actions = np.array([self._action(one, its) for one, its in zip(observations, seen)])
        return [Control(*control) for control in self.model.controls(actions, seen)]

    @torch.no_grad()
    def _action(self, observation: Observation, seen: Array) -> int:
        """Of one scene at a time, since a matrix product's bits depend on its size."""
        model, step, last = self.model, round(observation.time / DT), self._last.get(observation.scene_id)
        if last is None or not step or step < last.step:
            last = _Decision(torch.zeros(1, STATE, device=model.device), -1, -model.hold)
        if step - last.step >= model.hold:
            embedded = self.network.embed(model.tensor(seen[None]))
            state = self.network.observe(last.state, model.tensor(np.array([last.action])), embedded, draws=False)[0]
            last = _Decision(state, int(finite(self.network.actor(state)).argmax()), step)
        self._last[observation.scene_id] = last
        return last.action
