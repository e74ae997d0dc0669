"""Driving Score's four official rule sets, ours for other scenes, and what follows from a route's infractions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from driving.metrics.outcome import Event
from driving.scene.scene import MAX_STEPS
from driving.support.errors import InputError

OUTSIDE, MIN_SPEED = "outside_route_lanes", "min_speed_infractions"
EMERGENCY, SCENARIO_TIMEOUT = "yield_emergency_vehicle_infractions", "scenario_timeouts"
ENDINGS = ("route_dev", "vehicle_blocked", "route_timeout")  # they end the route, and add no factor
TICK_LIMIT = "tick_limit"  # Bench2Drive's own ending, which is no infraction
FELL_BEHIND = "fell_behind"  # ours: the log ended with the ego too far behind the logged drive

_HIGHEST_EFFICIENCY = 1000.0  # %; above it the traffic was all but standing


@dataclass(frozen=True)
class Rules:
    name: str
    title: str
    costs: Mapping[str, float]  # of one event: a factor, or a weight if `additive`
    additive: bool = False
    min_speed_cost: float = 0.0  # of a part of the route driven at 0 % of the traffic's speed
    speed_parts: int = 4  # into which the route is cut to compare speeds
    logs_every_part: bool = False
    blocked_steps: int = 1800
    last_step: int | None = None
    lane_margin: float = 0.5  # m
    counts_hits_when_standing: bool = False
    same_spot: float = 5.0  # m within which a second collision is not counted
    stop_reach: float = 4.0  # m before a stop sign's line within which standing counts
    # The rest is ours, and is off in the official rule sets.
    logged_agents_need_fault: bool = False  # a contact with an agent of the log counts only if the ego caused it
    whole_drive: bool = False  # infractions count after the route has ended too
    logged_path_is_lane: bool = False  # ground that the logged vehicle covered is never outside the lanes
    # How far behind the logged drive's end the ego may finish: the larger of a share of the route, and metres.
    shortfall: tuple[float, float] | None = None

    @property
    def causes(self) -> tuple[str, ...]:
        """The infraction lists of a record."""
        return (*self.costs, OUTSIDE, *[MIN_SPEED] * bool(self.speed_parts), *ENDINGS)


_FACTORS_1 = {
    "collisions_pedestrian": 0.50,
    "collisions_vehicle": 0.60,
    "collisions_layout": 0.65,
    "red_light": 0.70,
    "stop_infraction": 0.80,
}
_FACTORS_2 = {**_FACTORS_1, SCENARIO_TIMEOUT: 0.70, EMERGENCY: 0.70}
_WEIGHTS = dict(zip(_FACTORS_2, (1.00, 0.70, 0.60, 0.40, 0.25, 0.40, 0.40)))

RULES = {
    rules.name: rules
    for rules in (
        Rules(
            "lb1",
            "Leaderboard 1.0",
            _FACTORS_1,
            speed_parts=0,
            lane_margin=1.3,
            counts_hits_when_standing=True,
            same_spot=3.0,
            stop_reach=20.0,
        ),
        Rules("lb2.0", "Leaderboard 2.0", _FACTORS_2, min_speed_cost=0.3),
        Rules("lb2.1", "Leaderboard 2.1", _WEIGHTS, additive=True, min_speed_cost=0.4),
        Rules(
            "bench2drive",
            "Bench2Drive 0.0.3",
            _FACTORS_2,
            speed_parts=20,
            logs_every_part=True,
            blocked_steps=600,
            last_step=2000,
        ),
    )
}


_BENCH2DRIVE = RULES["bench2drive"]
_GENERATED = replace(_BENCH2DRIVE, logged_agents_need_fault=True)
# A log sets its own length, and its driver may wait for as long as it lasts.
_LOGGED = replace(
    _GENERATED,
    whole_drive=True,
    logged_path_is_lane=True,
    shortfall=(0.1, 2.0),
    blocked_steps=MAX_STEPS + 1,
    last_step=None,
)


class SuiteRules(NamedTuple):
    """How Driving Score applies to scenes that are not of route files."""

    suffix: str  # of the score's version in results
    logged: Rules  # for a scene with a logged drive
    generated: Rules  # for one that has only a goal


SUITE_RULES = {
    1: SuiteRules("", _BENCH2DRIVE, _BENCH2DRIVE),
    2: SuiteRules(", suite version 2", _LOGGED, _GENERATED),
}


def rules_named(name: str, stop_factor: float | None = None) -> Rules:
    if name not in RULES:
        raise InputError(f"unknown --rules {name!r}. Use one of: {', '.join(RULES)}.")
    rules = RULES[name]
    if stop_factor is None:
        return rules
    if not 0 <= stop_factor <= 1:
        raise InputError(f"--stop-factor must be from 0 to 1, not {stop_factor}")
    if rules.additive:
        raise InputError(
            f"{rules.title} adds weights, so it has no stop factor. Drop --stop-factor, or change --rules."
        )
    return replace(rules, costs={**rules.costs, "stop_infraction": stop_factor})


def penalty(rules: Rules, events: Iterable[Event]) -> float:
    """From 0 to 1. An event that the rules do not price is free."""
    inside, costs = 1.0, []
    for event in events:
        share = min(max((event.percent or 0.0) / 100, 0.0), 1.0)
        if event.cause == OUTSIDE:
            inside *= 1 - share
        elif event.cause == MIN_SPEED:
            loss = rules.min_speed_cost * (1 - share)
            costs.append(loss if rules.additive else 1 - loss)
        elif event.cause in rules.costs:
            costs.append(rules.costs[event.cause])
    return inside / (1 + math.fsum(costs)) if rules.additive else inside * math.prod(sorted(costs))


def is_success(completed: bool, events: Iterable[Event]) -> bool:
    return completed and all(event.cause == MIN_SPEED for event in events)


def efficiency(events: Sequence[Event]) -> float | None:
    """The ego's speed in percent of the traffic's, over the route's logged parts."""
    parts = [event.percent for event in events if event.cause == MIN_SPEED and event.percent is not None]
    parts = [percent for percent in parts if percent <= _HIGHEST_EFFICIENCY]
    return math.fsum(parts) / len(parts) if parts else None
