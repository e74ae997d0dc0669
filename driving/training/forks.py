"""Groups in closed loop: find states, fork the simulator at each, and let every member drive on."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from driving.models.policy import Policy, finite
from driving.rewards.reward import Reward
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.telemetry import measure
from driving.support.arrays import Array
from driving.training.episodes import Episodes
from driving.training.groups import Groups, choose_members, nudged
from driving.training.settings import Grpo
from driving.training.sight import Sight

_EVERY = 5  # steps between the states that are kept
_REWIND = 8  # of those states before a failure
_HARD_SHARE = 0.6  # at most, of an iteration's groups
_LONGEST_WAIT = 25.0  # s


class _Moment(NamedTuple):
    simulator: VectorSimulator
    memory: Array  # the reward's
    episodes: Array  # (B,) numbers them


class Forks:
    """The policy drives. Groups start shortly before its failures, and at states drawn evenly from its drives."""

    def __init__(self, episodes: Episodes, policy: Policy, reward: Reward, settings: Grpo) -> None:
        self._episodes, self._policy, self._reward, self._settings = episodes, policy, reward, settings
        self._sight, self._numbers = Sight(episodes.simulator, policy), np.arange(len(episodes.simulator))
        self._past: list[_Moment] = []

    @torch.no_grad()
    def __call__(self, count: int, rng: np.random.Generator) -> tuple[Groups, dict[str, float]]:
        self._policy.network.eval()
        rows = len(self._numbers)
        steps = _EVERY * math.ceil(count * self._settings.scouting / rows / _EVERY)
        self._past = self._past[-_REWIND:]
        first, hard = len(self._past), list(self._scout(steps))
        hard = [hard[i] for i in rng.permutation(len(hard))[: int(_HARD_SHARE * count)]]
        even = count - len(hard)
        chosen = np.array([*hard, *zip(rng.integers(first, len(self._past), size=even), rng.integers(rows, size=even))])
        parts = [(self._past[i], chosen[chosen[:, 0] == i, 1]) for i in np.unique(chosen[:, 0])]
        states = VectorSimulator._joined([(moment.simulator, its) for moment, its in parts])
        groups = self._roll_out(states, np.concatenate([moment.memory[its] for moment, its in parts]))
        figures = {**self._episodes.figures(), "hard_share": len(hard) / count}
        return groups._replace(steps=groups.steps + steps * rows), figures

    def _scout(self, steps: int) -> Iterator[tuple[int, int]]:
        """Drive on, and yield the moment and row of each state that led to a failure."""
        episodes, policy, simulator = self._episodes, self._policy, self._episodes.simulator
        everyone = np.arange(len(simulator))
        for step in range(steps):
            if step % _EVERY == 0:
                self._past.append(_Moment(simulator.fork(), episodes.memory.copy(), self._numbers.copy()))
            answer = policy(policy.tensors(self._sight()), "plans")
            if step % _EVERY == 0:  # a good policy seldom fails by itself
                members = choose_members(answer["scores"], self._settings)
                daring = torch.rand(len(everyone), device=policy.device) < self._settings.daring
                picks = torch.randint(members.modes.shape[1], daring.shape, device=policy.device)
                modes, nudges = members.modes[everyone, picks], members.nudges[everyone, picks] * daring[:, None]
            plans = answer["plans"][everyone, torch.where(daring, modes, answer["scores"].argmax(1))]
            simulator._follow(everyone, finite(nudged(plans, nudges)))
            failed, now = episodes.earn().failed, episodes.telemetry
            for row in np.flatnonzero(failed | (now.red_light + now.stop_sign > 0)).tolist():
                recent = range(max(len(self._past) - _REWIND, 0), len(self._past))
                yield from ((i, row) for i in recent if self._past[i].episodes[row] == self._numbers[row])
            ended = np.flatnonzero(failed | simulator.done | (now.standing > _LONGEST_WAIT))
            self._numbers[ended] += len(everyone)
            episodes.restart(ended)

    def _roll_out(self, states: VectorSimulator, memory: Array) -> Groups:
        """A member keeps its proposal and its nudge for `commit` steps. After that the policy drives as it would."""
        policy, settings = self._policy, self._settings
        inputs = policy.tensors(Sight(states, policy)())
        answer = policy(inputs, "plans")
        members = choose_members(answer["scores"], settings)
        origins = np.repeat(np.arange(len(states)), members.modes.shape[1])
        simulator, memory = states.fork(origins), memory[origins]
        sight, modes, nudges = Sight(simulator, policy), members.modes.flatten(), members.nudges.flatten(0, 1)
        sums: dict[str, Array] = {}
        alive, cut, steps = np.ones(len(origins), bool), np.zeros(len(states), bool), 0
        for step in range(settings.horizon):
            if not len(rows := np.flatnonzero(alive)):
                break
            seen = policy.tensors(sight(rows))
            if step < settings.commit:
                plans = policy(seen, "plans")["plans"][torch.arange(len(rows)), modes[rows]]
                simulator._follow(rows, finite(nudged(plans, nudges[rows])))
            else:
                simulator._follow(rows, policy.act(seen, "plan"))
            earned, weight = self._reward.earn(measure(simulator), memory), alive * settings.discount**step
            for name, values in {"": earned.total, **earned.terms}.items():
                sums[name] = sums.get(name, 0.0) + weight * values
            # When one member reaches the scene's end its group stops, or arriving first would earn less.
            cut[origins[simulator.done & alive & ~earned.failed]] = True
            alive &= ~earned.failed & ~cut[origins]
            steps += len(rows)
        returns = {name: values.reshape(members.modes.shape) for name, values in sums.items()}
        return Groups(inputs, answer, members, returns.pop(""), returns, steps)
