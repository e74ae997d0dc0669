"""A fleet's rewards and endings, step by step."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from driving.rewards.reward import Earned, Reward, short_name
from driving.rewards.terms import caused_collision
from driving.simulators.vector.fleet import Fleet
from driving.simulators.vector.telemetry import measure

_LONGEST_WAIT = 30.0  # s; a deadlock has nothing more to teach


class Episodes:
    def __init__(self, fleet: Fleet, reward: Reward) -> None:
        self.fleet, self.simulator, self._reward = fleet, fleet.simulator, reward
        self.memory = reward.memory(len(self.simulator))
        self._returns = np.zeros(len(self.simulator))
        self._seen: dict[str, list[Any]] = defaultdict(list)

    def earn(self) -> Earned:
        """Call it once after each step."""
        self.telemetry = step = measure(self.simulator)
        earned = self._reward.earn(step, self.memory)
        self._returns += earned.total
        self._lost = earned.failed | (step.standing > _LONGEST_WAIT)
        self.ended = self._lost | self.simulator.done
        self._seen["steps"].append([earned.total, *earned.terms.values(), step.speed, np.abs(step.jerk)])
        self._names = ["reward/total", *(f"reward/{short_name(name)}" for name in earned.terms), "speed", "jerk"]
        return earned

    def restart(self, counted: Any = True, renewed: Any = True) -> None:
        """Of the rows that have `ended`, the `counted` (B,) enter the figures, and the `renewed` get new scenes."""
        if len(rows := np.flatnonzero(self.ended & counted)):
            for row in rows.tolist():
                self.fleet.stream.note(self.simulator.scenes[row], bool(self._lost[row]))
            self._seen["episode/return"].append(self._returns[rows])
            self._seen["episode/steps"].append(self.simulator.state.step[rows])
            self._seen["episode/collision_rate"].append(caused_collision(self.telemetry)[rows])
        self.memory[self.ended], self._returns[self.ended] = 0.0, 0.0
        self.fleet.restart(np.flatnonzero(self.ended & renewed))

    def figures(self) -> dict[str, float]:
        """Means since the last call: of each term a step, before its weight, and of the episodes that ended."""
        seen, self._seen = self._seen, defaultdict(list)
        by_step = dict(zip(self._names, np.mean(seen.pop("steps"), axis=(0, 2)).tolist()))
        return {**by_step, **{key: float(np.concatenate(parts).mean()) for key, parts in seen.items()}}
