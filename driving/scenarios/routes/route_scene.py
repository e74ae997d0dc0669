"""A scene from one route of a leaderboard or Bench2Drive file."""

from __future__ import annotations

import difflib
import math
import zlib
from pathlib import Path

import numpy as np

from driving.geometry.poses import to_local
from driving.geometry.vehicle import Vehicle
from driving.logs.route_files import Parameter, RouteSpec, ScenarioSpec
from driving.scenarios.hazards.catalogue import CATALOGUE
from driving.scenarios.hazards.compose import compose
from driving.scenarios.hazards.hazard import RANGES, Hazard
from driving.scenarios.hazards.site import Site
from driving.scenarios.routes.planning import plan_route
from driving.scene.scene import MAX_STEPS, Scene
from driving.scene.versions import SUITE_VERSION
from driving.support.arrays import Array

LINCOLN_MKZ = Vehicle(width=1.837, front=3.876, rear=1.016, wheelbase=2.86, height=1.49)
# The leaderboard wants a trigger within 2 m of the route. Some of Bench2Drive's own are on the lane beside it.
_TRIGGER_DISTANCE, _TRIGGER_ANGLE = 6.0, math.radians(30)
_PARKED = 1.5  # m from the centerline


def route_scene_id(spec: RouteSpec, file: Path) -> str:
    kind = spec.scenarios[0].type if len(spec.scenarios) == 1 else ""
    return "-".join(filter(None, [file.stem, spec.id, kind]))


def _trigger_arc(site: Site, trigger: Array, start: float) -> float | None:
    """Where the route first passes the trigger, if it does."""
    line, (x, y, z, heading) = site.route.centerline, trigger
    gaps = np.hypot(line[:, 0] - x, line[:, 1] - y)
    usable = (site.route.arcs >= start - 5.0) & (np.abs(site.route.z - z) < 5.0)
    gaps[~usable | (np.cos(line[:, 2] - heading) < math.cos(_TRIGGER_ANGLE))] = np.inf
    if gaps.min() > _TRIGGER_DISTANCE:
        return None
    first = int(np.argmax(gaps < gaps.min() + 1.0))
    return float(site.route.arcs[first + np.argmin(gaps[first : first + 30])])


def _hazard(site: Site, scenario: ScenarioSpec, start: float) -> tuple[Hazard | None, list[str]]:
    """With warnings. As in the leaderboard, a scenario that cannot be set up is left out, and its route still runs."""
    kind = next((known for known in CATALOGUE if known.lower() == scenario.type.lower()), None)
    if kind is None:
        close = difflib.get_close_matches(scenario.type, CATALOGUE, 1, 0.8)
        reason = f"there is no hazard of the type {scenario.type!r}" + (f" (did you mean {close[0]}?)" if close else "")
    elif scenario.trigger is None:
        reason = "it has no <trigger_point>"
    elif (arc := _trigger_arc(site, scenario.trigger, start)) is None:
        reason = "its trigger is not on the route"
    else:
        parameters, warnings = dict(scenario.parameters), []
        for name, given in scenario.parameters.items():
            if name in RANGES and (usable := _in_range(name, given)) is None:
                del parameters[name]
                warnings.append(f"{scenario.name} has a <{name}> that cannot be read, and takes the default")
            elif name in RANGES and usable != given:
                parameters[name] = usable
                warnings.append(f"{scenario.name} takes {name} {usable}, the nearest allowed to {given}")
        return Hazard(kind, arc, parameters), warnings
    return None, [f"{scenario.name} was left out: {reason}"]


def _in_range(name: str, value: Parameter) -> Parameter:
    """None if it is of the wrong kind."""
    allowed = RANGES[name]
    if allowed == "text":
        return value
    if allowed == "point":
        return value if isinstance(value, tuple) and len(value) == 3 else None
    if isinstance(value, float):
        return float(np.clip(value, *allowed))
    return tuple(np.clip(value, *allowed).tolist()) if isinstance(value, tuple) and len(value) == 2 else None


def _steps(rules: str, length: float) -> int:
    """Just past the rule set's timeout. Leaderboard 2's is longer still, which only a crawling planner notices."""
    seconds = {"bench2drive": 200.0, "lb1": 0.8 * length + 6.0}.get(rules, 300.0 + 0.4 * length)
    return min(int(10 * seconds) + 1, MAX_STEPS)


def route_scene(spec: RouteSpec, file: Path, maps: Path, seed: int, version: int = SUITE_VERSION) -> Scene:
    planned = plan_route(spec, maps, version)
    site, hazards, warnings = Site(planned.road_map, planned.route), [], list(planned.warnings)
    for scenario in spec.scenarios:
        hazard, notes = _hazard(site, scenario, planned.start)
        hazards += [] if hazard is None else [hazard]
        warnings += notes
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
