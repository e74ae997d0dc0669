"""Where GRPO's groups start: the policy drives, and states count by the trouble that follows them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from driving.models.policy import Policy
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.training.episodes import Episodes
from driving.training.groups import Dice
from driving.training.settings import Grpo
from driving.training.sight import Sight

DECISION = 5  # steps between rolls of the dice
_EVERY = 10  # steps between the states that are kept
_CANDIDATES = 6  # of those in a row, to choose among
_ORDINARY, _RUINOUS = 0.05, 25.0  # penalties: of a step that is no trouble, and in all for as much as a failure
_TOO_LATE = 0.15  # what a state counts in which the ego already stands and pays for it


class _Moment(NamedTuple):
    simulator: VectorSimulator
    memory: Array  # the reward's
    episodes: Array  # (B,) numbers them
    trouble: Array  # (B,) within a member's horizon; 1 for a failure
    worth: Array  # (B,)


class Scouts:
    """They range from driving as the planner would to driving as a member does."""

    def __init__(self, episodes: Episodes, policy: Policy, settings: Grpo, rng: np.random.Generator) -> None:
        self._episodes, self._policy, self._settings, self._rng = episodes, policy, settings, rng
        rows = len(episodes.simulator)
        self._sight, self._dice = Sight(episodes.simulator, policy), Dice(rows, policy, settings, rng)
        self._numbers, self._boldness = np.arange(rows), np.linspace(0, 1, rows, dtype=np.float32)[:, None, None]
        self._unripe = math.ceil(settings.horizon / _EVERY)  # the latest moments, whose trouble is still to come
        self._past: list[_Moment] = []
        self._clock = 0

    def find(self, count: int) -> tuple[VectorSimulator, Array, int]:
        """A simulator with so many states, the reward's memory in each, and the steps that it took."""
        rows, began = len(self._numbers), self._clock
        steps = math.ceil(count * self._settings.scouting / rows)
        while self._clock < began + steps or len(self._past) <= self._unripe:
            self._step()
        self._past = self._past[-self._unripe - max(_CANDIDATES, steps // _EVERY) :]
        ripe = self._past[: -self._unripe]
        odds = np.concatenate([(np.minimum(one.trouble, 1.0) + self._settings.evenness) * one.worth for one in ripe])
        moments, picks = np.divmod(self._rng.choice(len(odds), count, count > len(odds), odds / odds.sum()), rows)
        parts = [(ripe[index], picks[moments == index]) for index in np.unique(moments)]
        for moment, its in parts:
            moment.trouble[its] /= 2
        states = VectorSimulator.joined([(moment.simulator, its) for moment, its in parts])
        return states, np.concatenate([moment.memory[its] for moment, its in parts]), (self._clock - began) * rows

    def _step(self) -> None:
        episodes, policy, simulator = self._episodes, self._policy, self._episodes.simulator
        everyone = np.arange(len(simulator))
        if self._clock % _EVERY == 0:
            blank = np.zeros(len(everyone)), np.ones(len(everyone))
            self._past.append(_Moment(simulator.fork(), episodes.memory.copy(), self._numbers.copy(), *blank))
        if self._clock % DECISION == 0:
            self._dice.roll()
        choices = self._dice.choose(policy(policy.tensors(self._sight()), "plans"), everyone[:, None], self._boldness)
        simulator.follow(everyone, choices.driven()[:, 0])
        earned = episodes.earn()
        penalty = np.maximum(-earned.total - _ORDINARY, 0.0)
        for moment in self._past[-self._unripe :]:
            moment.trouble[:] += (penalty / _RUINOUS + earned.failed) * (moment.episodes == self._numbers)
        if self._clock % _EVERY == 0:
            self._past[-1].worth[(penalty > _ORDINARY) & (episodes.telemetry.standing > 1.0)] = _TOO_LATE
        self._numbers[episodes.ended] += len(everyone)
        episodes.restart()
        self._clock += 1
