"""A scene from one route of a leaderboard or Bench2Drive file."""

from __future__ import annotations

import math
import zlib
from pathlib import Path

import numpy as np

from driving.geometry.poses import to_local
from driving.geometry.vehicle import Vehicle
from driving.logs.route_files import RouteSpec, ScenarioSpec
from driving.scenarios.hazards.catalogue import known_type
from driving.scenarios.hazards.compose import compose
from driving.scenarios.hazards.hazard import Hazard
from driving.scenarios.hazards.site import Site
from driving.scenarios.route_planning import plan_route
from driving.scene.scene import MAX_STEPS, Scene
from driving.scene.versions import SUITE_VERSION

LINCOLN_MKZ = Vehicle(width=1.837, front=3.876, rear=1.016, wheelbase=2.86, height=1.49)
# The leaderboard wants a trigger within 2 m of the route. Some of Bench2Drive's own are on the lane beside it.
_TRIGGER_DISTANCE, _TRIGGER_ANGLE = 6.0, math.radians(30)
_PARKED = 1.5  # m from the centerline


def hazard_types(spec: RouteSpec, file: Path) -> list[str]:
    return [known_type(scenario.type, f"{file}, route {spec.id},") for scenario in spec.scenarios]


def route_scene_id(spec: RouteSpec, file: Path) -> str:
    return "-".join([file.stem, spec.id, *([spec.scenarios[0].type] if len(spec.scenarios) == 1 else [])])


def _trigger_arc(site: Site, scenario: ScenarioSpec, start: float) -> float | None:
    """Where the route first passes the trigger, if it does."""
    line, (x, y, z, heading) = site.route.centerline, scenario.trigger
    gaps = np.hypot(line[:, 0] - x, line[:, 1] - y)
    usable = (site.route._arcs >= start - 5.0) & (np.abs(site.route.z - z) < 5.0)
    gaps[~usable | (np.cos(line[:, 2] - heading) < math.cos(_TRIGGER_ANGLE))] = np.inf
    if gaps.min() > _TRIGGER_DISTANCE:
        return None
    first = int(np.argmax(gaps < gaps.min() + 1.0))
    return float(site.route._arcs[first + np.argmin(gaps[first : first + 30])])


def _steps(rules: str, length: float) -> int:
    """Just past the rule set's timeout. Leaderboard 2's is longer still, which only a crawling planner notices."""
    seconds = {"bench2drive": 200.0, "lb1": 0.8 * length + 6.0}.get(rules, 300.0 + 0.4 * length)
    return min(int(10 * seconds) + 1, MAX_STEPS)


def route_scene(spec: RouteSpec, file: Path, maps: Path, seed: int, version: int = SUITE_VERSION) -> Scene:
    planned = plan_route(spec, maps)
    site, hazards, warnings = Site(planned.road_map, planned.route), [], []
    for kind, scenario in zip(hazard_types(spec, file), spec.scenarios):
        arc = _trigger_arc(site, scenario, planned.start)
        if arc is None:
            warnings.append(f"{scenario.name} was left out: its trigger is not on the route")
        else:
            hazards.append(Hazard(kind, arc, scenario.parameters))
    left = float(to_local(planned.start_pose[:2], site.pose(planned.start))[1])
    return compose(
        route_scene_id(spec, file),
        site,
        hazards,
        np.random.default_rng([seed, zlib.crc32(spec.id.encode())]),
        vehicle=LINCOLN_MKZ,
        start=planned.start,
        signalled=planned.signalled,
        steps=_steps(spec.rules, (planned.route.goal or site.length) - planned.start),
        patience=600 if spec.rules == "bench2drive" else 1800,
        parked=left if abs(left) > _PARKED else None,
        warnings=warnings,
        carla=planned.carla,
        version=version,
    )
