"""Drives by a world model's actor, as the records that the model learns from."""

from __future__ import annotations

import numpy as np
import torch

from driving.envs.batch import BatchEnv, Transition
from driving.envs.observations import Arrays
from driving.geometry.poses import to_local
from driving.models.policy import finite
from driving.models.world_model import ACTIONS, MOTION_UNITS, STATE, WorldModel
from driving.support.arrays import Array
from driving.training.rollout.holding import Held, summed_steps


class Drives:
    """A record has the observation `flat` and what led to it: the `action`, or -1 at an episode's start, its `reward`,
    the car's `motion` (3,) in MOTION_UNITS, and whether the episode `goes_on`."""

    def __init__(self, env: BatchEnv, model: WorldModel, rng: np.random.Generator) -> None:
        self._env, self._model, self._rng = env, model, rng
        self._states = torch.zeros(len(env), STATE, device=model.device)
        self.records = _first_records(env.observe()["flat"])  # each row's last

    @torch.no_grad()
    def step(self, random_share: float = 0.0) -> Held:
        """One action in each row, which is drawn from the actor, or by chance."""
        env, model, rng, network = self._env, self._model, self._rng, self._model.network
        seen, before = self.records["flat"].copy(), env.simulator.ego[:, :3].copy()
        embedded = network.embed(model.tensor(seen))
        self._states = network.observe(self._states, model.tensor(self.records["action"]), embedded)[0]
        actions = (finite(network.log_probs(self._states)) + rng.gumbel(size=(len(env), ACTIONS))).argmax(1)
        actions = np.where(rng.random(len(env)) < random_share, rng.integers(ACTIONS, size=len(env)), actions)

        def step(_: int, rows: Array) -> Transition:
            transition = env.step(model.controls(actions[rows], seen[rows]), rows)
            seen[rows] = transition.observation["flat"]
            return transition

        held = summed_steps(env, len(env), model.hold, step)
        motion = np.array([to_local(now[:3], then) for now, then in zip(env.simulator.ego, before)]) / MOTION_UNITS
        led = {"reward": held.rewards, "motion": motion, "goes_on": ~held.transition.terminated}
        self.records = {"flat": seen, "action": actions, **{key: one.astype(np.float32) for key, one in led.items()}}
        return held

    def reset(self, rows: Array) -> None:
        self._env.reset(rows)
        if len(rows):
            self.records = {key: part.copy() for key, part in self.records.items()}
            for key, part in _first_records(self._env.observe(rows)["flat"]).items():
                self.records[key][rows] = part


def _first_records(seen: Array) -> Arrays:
    zeros = np.zeros((len(seen), 4), np.float32)
    led = {"reward": zeros[:, 0], "motion": zeros[:, 1:], "goes_on": zeros[:, 0] + 1}
    return {"flat": seen, "action": np.full(len(seen), -1), **led}
