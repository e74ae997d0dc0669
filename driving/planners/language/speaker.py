"""What all planners that answer in words share: they are asked at a rate, and keep what they said."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driving.geometry.poses import DT, to_local, to_world
from driving.language.answers import Answer
from driving.language.decisions import plans_for, poses_through
from driving.language.situation import Situation
from driving.scene.actions import NAVSIM_TIMES, Control, Plan
from driving.scene.observation import Observation
from driving.support.arrays import Array
from driving.support.errors import InputError

_MOST_KEPT = 4000  # characters of one answer, from its end


@dataclass
class Exchange:
    """All that a planner said at one step."""

    step: int
    asked: list[str] = field(default_factory=list)  # the keys that its answers were to have
    said: list[tuple[str, str]] = field(default_factory=list)  # each question's name, and the text as it came
    answer: Answer = field(default_factory=dict)  # what could be read in those
    unread: int = 0  # texts that were cut short, or lacked what was asked for
    views: list[str] = field(default_factory=list)  # that it asked for
    truth: Answer | None = None  # a benchmark adds the commentator's answers
    decisions: tuple[str, str] = ("decelerate", "follow")  # by which the car drives, unless it has `poses`
    poses: Array | None = None  # (8, 3) world frame, at NAVSIM_TIMES from `step`

    def note(self, question: str, said: str | Exception, is_read: bool) -> None:
        text = said if isinstance(said, str) else f"({said})"
        self.said.append((question, text if len(text) <= _MOST_KEPT else f"…{text[-_MOST_KEPT:]}"))
        self.unread += not is_read

    def drive_by(self, now: Situation, before: Exchange | None) -> bool:
        """Sets how the car drives. If the answer does not say, the car slows down on its path, and this gives False."""
        answer, by_waypoints = self.answer, "waypoints" in self.asked
        self.decisions = answer.get("speed", "decelerate"), answer.get("path", (before or self).decisions[1])
        if by_waypoints and "waypoints" in answer:
            self.poses = to_world(poses_through(answer["waypoints"], now.speed), now.ego)
        elif by_waypoints or not {"speed", "path"} <= set(answer):
            self.decisions = "stop" if self.decisions[0] == "stop" else "decelerate", self.decisions[1]
            return False
        return True


class Speaker:
    """`transcripts` has its exchanges since the last reset, by scene id."""

    def __init__(self, hz: float) -> None:
        self._steps = 1 / (DT * positive("hz", hz))
        self.transcripts: dict[str, list[Exchange]] = {}

    def reset(self) -> None:
        self.transcripts = {}

    def last(self, scene_id: str) -> Exchange | None:
        return self.transcripts[scene_id][-1] if scene_id in self.transcripts else None

    def _is_due(self, scene_id: str, step: int) -> bool:
        last = self.last(scene_id)
        return last is None or not last.step < step < last.step + self._steps - 1e-6

    def _keep(self, scene_id: str, exchange: Exchange) -> None:
        self.transcripts.setdefault(scene_id, []).append(exchange)


class BatchedSpeaker(Speaker):
    def plan_batch(self, observations: Sequence[Observation]) -> list[Any]:
        """An InputError in place of an action fails that one scene."""
        raise NotImplementedError

    def plan(self, observation: Observation) -> Plan | Control:
        (action,) = self.plan_batch([observation])
        if isinstance(action, InputError):
            raise action
        return action


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def held_plans(exchanges: Sequence[Exchange], situations: Sequence[Situation], steps: Sequence[int]) -> list[Plan]:
    """Between two answers, decisions are laid again from where the ego is, and waypoints stay where they were."""
    plans = [*map(Plan, plans_for(situations, *zip(*(one.decisions for one in exchanges))))]
    for n, (exchange, now, step) in enumerate(zip(exchanges, situations, steps)):
        times = NAVSIM_TIMES - DT * (step - exchange.step)
        if exchange.poses is not None and (ahead := np.flatnonzero(times > DT / 2)).size:
            plans[n] = Plan(to_local(exchange.poses[ahead], now.ego), times[ahead])
    return plans
