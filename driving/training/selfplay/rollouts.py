"""Rollouts in which the policy drives every agent, each by reward weights of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from driving.models.selfplay_files import EVERY, INPUTS, LARGEST_WEIGHT, LEAST_PROGRESS, PUSHES, TERMS, style_of
from driving.scenarios.stream import PREPARING, SceneStream
from driving.simulators.vector.multi_agent.simulator import MultiAgentSimulator
from driving.simulators.vector.multi_agent.stepping import COLLISION, DRIVING, OFFROAD, AgentStatus
from driving.simulators.vector.multi_agent.world import WORLD_STEPS, World
from driving.support.arrays import Array
from driving.traffic.steered.features import OFFSETS, SIZE
from driving.training.selfplay.network import SelfPlayModel
from driving.training.selfplay.passing import detour_regret

IS_PENALTY = np.isin(TERMS, ("collision", "offroad", "red_light"))
_WORLDS_A_SCENE = 4
_RENEWED = 0.25  # the share of worlds that are replaced when their time is up; the others start again
_ODD = 0.3  # see World. As traffic, the policy takes a logged vehicle's top speed as its limit.
_DETOUR = 0.1  # the weight of `detour_regret`
_NEUTRAL = 0.25  # the share of weights that are 1


class Rollout(NamedTuple):
    """Each is (T, n, ...), by decision and agent."""

    inputs: Tensor
    actions: Tensor  # indices of an acceleration and an offset
    log_probs: Tensor
    values: Tensor  # (T + 1, n)
    rewards: Tensor
    driving: Tensor  # the agent took this decision
    failed: Tensor
    ended: Tensor  # it failed, arrived, or ran out of time
    metrics: dict[str, float]


def draw_weights(rng: np.random.Generator, count: int) -> Array:
    """(count, len(TERMS)) over all that a user may ask for, and mostly near 1."""
    weights = LARGEST_WEIGHT * rng.beta(1.5, 1.5, (count, len(TERMS))) ** 3
    weights[rng.random(weights.shape) < _NEUTRAL] = 1.0
    weights[:, 0] = np.maximum(weights[:, 0], LEAST_PROGRESS)
    return weights


class Shard:
    """Some worlds, which go on from one rollout to the next. One thread drives them."""

    def __init__(
        self, sources: Sequence[Any], rng: np.random.Generator, worlds: int, agents: int, stalled: int
    ) -> None:
        self._stream, self._rng, self._agents, self._stalled = SceneStream(sources, rng, kept=1), rng, agents, stalled
        self._made = 0
        first: Any = [self._new_world() for _ in range(worlds)]
        self._simulator = MultiAgentSimulator(first, agents, action="offset", respawn=True, threads=1)
        self._lifetimes = rng.uniform(0.1, 1.0, worlds) * WORLD_STEPS  # so that they do not all end together
        self._weights = draw_weights(rng, worlds * agents)

    def _new_world(self) -> World:
        rng = self._rng
        with PREPARING:
            if self._made % _WORLDS_A_SCENE == 0:
                self._scene = self._stream.draw(fresh=True)
            self._made += 1
            agents = self._agents if rng.random() < 0.7 else int(rng.integers(self._agents // 2, self._agents) + 1)
            return World(self._scene, agents, rng, int(rng.integers(self._stalled + 1)), _ODD)

    @torch.no_grad()
    def collect(self, model: SelfPlayModel, horizon: int, strictness: float) -> Rollout:
        """`strictness` multiplies the terms of collisions, leaving the road and red lights."""
        simulator, rng, count = self._simulator, self._rng, len(self._weights)
        for row in np.flatnonzero(simulator.state.step + EVERY * horizon > self._lifetimes).tolist():
            self._lifetimes[row] = WORLD_STEPS
            simulator.replace(row, self._new_world() if rng.random() < _RENEWED else simulator.worlds[row])
        inputs, styles = np.empty((horizon + 1, count, INPUTS), np.float32), style_of(self._weights)
        actions, log_probs = np.empty((horizon, count, 2), np.int64), np.zeros((horizon, count), np.float32)
        values, rewards = torch.empty(horizon + 1, count), np.empty((horizon, count), np.float32)
        driving, endings = np.empty((horizon, count), bool), np.empty((horizon, count), np.uint8)
        stalled = np.full((len(simulator), self._stalled + 1, 2), np.inf)
        for places, world in zip(stalled, simulator.worlds):
            places[: len(world.stalled)] = world.stalled
        commands, sums = np.empty((count, 2)), np.zeros(len(TERMS))
        for t in range(horizon + 1):
            inputs[t, :, :SIZE], inputs[t, :, SIZE:] = simulator.features.reshape(count, SIZE), styles
            *heads, values[t] = model(torch.from_numpy(inputs[t]))
            if t == horizon:
                break
            for column, (head, choices) in enumerate(zip(heads, (PUSHES, OFFSETS))):
                below = head.exp().cumsum(1).numpy()[:, :-1] < rng.random((count, 1), np.float32)
                chosen = actions[t, :, column] = below.sum(1)
                commands[:, column] = np.take(choices, chosen)
                log_probs[t] += head.numpy()[np.arange(count), chosen]
            driving[t] = simulator.state.status.reshape(-1) == DRIVING
            to_stalled = np.linalg.norm(simulator.state.agents[:, : self._agents, None, :2] - stalled[:, None], axis=-1)
            regret = detour_regret(inputs[t], actions[t, :, 1], to_stalled.min(-1).reshape(-1))
            simulator.step(commands.reshape(len(simulator), -1, 2), EVERY)
            terms, endings[t] = simulator.reward_terms.reshape(count, -1), simulator.ended.reshape(-1)
            weighted, (progress, collision) = terms * self._weights, self._weights[:, :2].T
            weighted[:, 0] -= _DETOUR * progress * regret
            # Scaling all of an agent's weights changes nothing that it should do, and keeps all values alike in size.
            rewards[t] = weighted @ np.where(IS_PENALTY, strictness, 1.0) * 3 / (1 + progress + collision)
            sums += driving[t] @ terms
            over = np.flatnonzero(endings[t])
            self._weights[over] = draw_weights(rng, len(over))
            styles[over] = style_of(self._weights[over])
        metrics = {f"reward/{name}": total / max(EVERY * driving.sum(), 1) for name, total in zip(TERMS, sums)}
        if endings.any():
            for status in list(AgentStatus)[2:]:
                metrics[f"{status.name.lower()}_rate"] = float((endings == status).sum() / np.count_nonzero(endings))
        failed = (endings == COLLISION) | (endings == OFFROAD)
        first, chosen, chances, *rest = map(
            torch.from_numpy, (inputs[:-1], actions, log_probs, rewards, driving, failed, endings > 0)
        )
        return Rollout(first, chosen, chances, values, *rest, metrics)  # type: ignore[call-arg,arg-type]
