"""A rollout's scores: Driving Score, and CLS where the scene has a logged human."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from driving.geometry.poses import LEVEL_GAP
from driving.metrics.cls import closed_loop_score
from driving.metrics.driving_score import driving_score, rules_of
from driving.metrics.outcome import Event, Outcome
from driving.metrics.record import crashed_record
from driving.metrics.rollout_geometry import RolloutGeometry
from driving.metrics.route_walk import route_points
from driving.runs.abilities import ABILITIES, TRAFFIC_SIGNS
from driving.scene.lane_index import lane_index
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.versions import SUITE_VERSION, require_suite_version

_POINTS_INTO_JUNCTION = 8


def judge(scene: Scene, rollout: Rollout, suite_version: int = SUITE_VERSION) -> Outcome:
    geometry = RolloutGeometry(scene, rollout)
    first = closed_loop_score(scene, rollout, geometry) if scene.has_human else Outcome({}, [])
    second = driving_score(scene, rollout, suite_version, geometry)
    events = sorted(first.events + second.events, key=_when)
    return Outcome({**first.scores, **second.scores}, events, {**failure_details(scene), **second.details})


def score_rollout(scene: Scene, rollout: Rollout, *, suite_version: int = SUITE_VERSION) -> dict[str, float]:
    """Driving Score, and CLS if the scene has a human, with their sub-scores, under the keys of `results.json`."""
    require_suite_version(suite_version)
    return judge(scene, rollout, suite_version).scores


def failure_details(scene: Scene) -> dict[str, Any]:
    """What a scene's entry holds if its planner fails. `judge` gives the same keys, with the drive's own record."""
    details: dict[str, Any] = {}
    if scene.script is not None:
        hazards = details["hazards"] = list(dict.fromkeys(scene.script.hazards.tolist()))
        if len(hazards) == 1 and hazards[0] in ABILITIES[TRAFFIC_SIGNS]:
            details["junction_completion"] = _junction_completion(scene)
    if scene.carla is not None:
        rules, points = rules_of(scene), route_points(scene)
        record = crashed_record(scene, rules, 0.0 if points is None else float(points.metres[-1]))
        details.update(rules=rules.name, record=record, route_xml=scene.carla.xml)
    return details


def _when(event: Event) -> float:
    return math.inf if event.step is None else event.step


def _junction_completion(scene: Scene) -> float:
    """The completion beyond which Bench2Drive takes the first junction's sign as cleared. 100 if there is none."""
    if scene.carla is not None:
        points = scene.carla.points
    elif (found := route_points(scene)) is not None:
        points = found.poses
    else:
        return 100.0
    lanes = scene.road_map.lanes
    matches = lane_index(lanes).near(points, 2.0)
    if scene.carla is not None:
        matches = matches.where(np.abs(matches.z - points[matches.point, 2]) <= LEVEL_GAP)
    nearest = matches.best(matches.distance)
    inside = nearest.point[lanes.in_junction[nearest.lane]]
    return round(100 * (int(inside[0]) + 1 + _POINTS_INTO_JUNCTION) / len(points), 4) if len(inside) else 100.0
