"""Driving Score: route completion, times a penalty for infractions."""

from __future__ import annotations

import numpy as np

from driving.geometry.polylines import arc_lengths
from driving.metrics import infractions, script_infractions
from driving.metrics.comfort import smoothness
from driving.metrics.outcome import Event, Outcome
from driving.metrics.outside_lanes import outside_lanes
from driving.metrics.record import driven_record
from driving.metrics.rollout_geometry import RolloutGeometry
from driving.metrics.route_walk import Walk, route_points, walk
from driving.metrics.rules import (
    EMERGENCY,
    ENDINGS,
    FELL_BEHIND,
    MIN_SPEED,
    OUTSIDE,
    RULES,
    SCENARIO_TIMEOUT,
    SUITE_RULES,
    TICK_LIMIT,
    Rules,
    efficiency,
    is_success,
    penalty,
    rules_named,
)
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.script import NO_SCRIPT
from driving.scene.versions import SUITE_VERSION

VERSION = f"{RULES['bench2drive'].title} rules"


def rules_of(scene: Scene, suite_version: int = SUITE_VERSION) -> Rules:
    if scene.carla is not None:
        return rules_named(scene.carla.rules)
    ours = SUITE_RULES[suite_version]
    return ours.logged if scene.has_human else ours.generated


def driving_score(
    scene: Scene, rollout: Rollout, suite_version: int = SUITE_VERSION, geometry: RolloutGeometry | None = None
) -> Outcome:
    """No scores where the route is too short. A CARLA route's details hold its leaderboard `record`."""
    points, rules = route_points(scene), rules_of(scene, suite_version)
    if points is None:
        return Outcome({}, [])
    geometry = geometry or RolloutGeometry(scene, rollout)
    walked = walk(geometry, points, rules)
    events, steps = _infractions(geometry, rules, walked), _steps_judged(rollout, rules, walked)
    factor, speed = penalty(rules, events), efficiency(events) if rules.logs_every_part else None
    counted = [cause for cause in rules.costs if scene.script or cause not in (EMERGENCY, SCENARIO_TIMEOUT)]
    scores = {
        "driving_score": walked.completion * factor,
        "ds_completion": walked.completion,
        "ds_penalty": factor,
        "ds_outside_lanes": next((event.percent or 0.0 for event in events if event.cause == OUTSIDE), 0.0),
        **{f"ds_{cause}": float(sum(event.cause == cause for event in events)) for cause in counted},
        "ds_success": float(is_success(walked.completion == 100, events)),
        "ds_comfort": 100 * smoothness(rollout.ego[:steps]),
        **({} if speed is None else {"ds_efficiency": speed}),
    }
    details = {} if scene.carla is None else {"record": driven_record(scene, rollout, rules, walked, events)}
    costly = [event for event in events if event.cause != MIN_SPEED or rules.min_speed_cost]
    if walked.ending in (TICK_LIMIT, FELL_BEHIND):  # no infractions, but why the route was not completed
        costly.append(Event(walked.ending, len(walked.metres) - 1))
    return Outcome(scores, costly, details)


def _steps_judged(rollout: Rollout, rules: Rules, walked: Walk) -> int:
    return len(rollout.ego) if rules.whole_drive else len(walked.metres)


def _infractions(geometry: RolloutGeometry, rules: Rules, walked: Walk) -> list[Event]:
    """All that the rules log."""
    scene, rollout = geometry.scene, geometry.rollout
    script, steps = scene.script or NO_SCRIPT, _steps_judged(rollout, rules, walked)
    events = [
        *infractions.collisions(geometry, rules),
        *infractions.red_lights(scene, rollout, geometry.centres),
        *infractions.stop_signs(scene, rollout, rules),
    ]
    if scene.script is not None:
        events += script_infractions.scenario_timeouts(script.blocking, walked)
        events += script_infractions.emergency_vehicles(scene, rollout, script.emergencies, walked)
    if scene.carla is not None or len(script.background):
        events += script_infractions.min_speeds(rollout, script.background, walked, rules)
    metres, progress = walked.metres, walked.progress
    if rules.whole_drive:  # beyond the route's end no metres of it are gained, so those driven count
        beyond = arc_lengths(geometry.centres[len(metres) - 1 :])[1:]
        metres, progress = np.concatenate([metres, metres[-1] + beyond]), geometry.progress
    gained = metres - np.concatenate([[0.0], metres[:-1]])
    two_way = np.asarray(script_infractions.within(script.two_way, progress).any(0))
    outside = outside_lanes(geometry, gained > 0, two_way, rules)
    if outside.any():
        percent = round(float(100 * gained[outside].sum() / metres[-1]), 2)
        events.append(Event(OUTSIDE, int(np.argmax(outside)), percent=percent))
    if walked.ending in ENDINGS:
        events.append(Event(walked.ending, len(walked.metres) - 1))
    return [event for event in events if (event.step or 0) < steps and event.cause in rules.causes]
