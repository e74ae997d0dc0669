"""nuPlan's closed-loop score, as nuplan-devkit 1.2.2 computes it."""

from __future__ import annotations

import math
import weakref

import numpy as np

from driving.compiled.jit import helper, kernel
from driving.geometry.boxes import corner
from driving.geometry.grid import DRIVABLE, JUNCTION, LANE, PolygonGrid, is_paved, roles_at
from driving.metrics.comfort import first_discomfort
from driving.metrics.contacts import AHEAD, BEHIND, SOON, TOUCHING
from driving.metrics.driven_lanes import driven_lanes, has, members
from driving.metrics.lane_lines import LaneLines, arc_on, lane_lines, links_of, outline_distance
from driving.metrics.outcome import Event, Outcome
from driving.metrics.rollout_geometry import RolloutGeometry
from driving.metrics.route_progress import progress_along, reference_lanes
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import FIRST_STATIC_KIND
from driving.support.arrays import Array, for_kernel

VERSION = "nuplan-devkit 1.2.2"

_TTC_SPEED = 0.005  # m/s
_OFFROAD_TOLERANCE = 0.3  # m
_LEAST_PROGRESS = 2.0  # m
_OVERSPEED_SCALE = 2.23  # m/s
_LAST_SECOND = np.ones(11)

# The lanes that a scene's human drove, and its metres along them.
_references: weakref.WeakKeyDictionary[Scene, tuple[Array, float]] = weakref.WeakKeyDictionary()


def closed_loop_score(scene: Scene, rollout: Rollout, geometry: RolloutGeometry | None = None) -> Outcome:
    geometry = geometry or RolloutGeometry(scene, rollout)
    driven = driven_lanes(scene.road_map, geometry.centres)
    events: list[Event] = []
    collisions, ttc = _collisions(geometry, events)
    progress = _progress(scene, geometry.centres)
    if progress < 0.2:
        events.append(Event("no progress"))
    drivable, direction, speed_limit = _against_the_map(geometry, driven, events)
    if (discomfort := first_discomfort(rollout.ego, scene.vehicle)) is not None:
        events.append(Event("discomfort", discomfort))
    parts = {
        "collisions": collisions,
        "drivable": drivable,
        "direction": direction,
        "making_progress": float(progress >= 0.2),
        "progress": progress,
        "ttc": ttc,
        "speed_limit": speed_limit,
        "comfort": float(discomfort is None),
    }
    multiplier = parts["collisions"] * parts["drivable"] * parts["direction"] * parts["making_progress"]
    total = (
        multiplier * (5 * parts["progress"] + 5 * parts["ttc"] + 4 * parts["speed_limit"] + 2 * parts["comfort"]) / 16
    )
    return Outcome({"cls": total, **{f"cls_{name}": value for name, value in parts.items()}}, events)


def _collisions(geometry: RolloutGeometry, events: list[Event]) -> tuple[float, float]:
    """The collision and TTC sub-scores. Only a track's first contact is judged, and TTC ignores it from then on."""
    agents, flags = geometry.rollout.agents, geometry.contacts
    if not (flags & (TOUCHING | SOON)).any():
        return 1.0, 1.0
    touch, threat = firsts = np.empty((2, len(flags)), np.int64)
    ego = for_kernel(geometry.rollout.ego), geometry.speeds, geometry.astray
    _first_contacts(geometry.scene.road_map.grid, flags, *ego, firsts)
    hit = [agent for agent, k in enumerate(touch.tolist()) if k < flags.shape[1] and geometry.at_fault(agent, k)]
    events += [Event("at-fault collision", int(touch[agent]), str(agents.ids[agent])) for agent in hit]
    close = threat.min() < flags.shape[1]
    if close and not hit:
        events.append(Event("time to collision", int(threat.min()), str(agents.ids[threat.argmin()])))
    score = 0.0 if any(agents.kind[agent] < FIRST_STATIC_KIND for agent in hit) else max(0.0, 1.0 - len(hit) / 2)
    return score, float(not hit and not close)


@kernel
def _first_contacts(grid: PolygonGrid, flags: Array, ego: Array, speeds: Array, astray: Array, firsts: Array) -> None:
    """(2, A) each agent's first step of contact, and its first before that with too little time. K + 1 is never."""
    for agent in range(len(flags)):
        firsts[0, agent] = firsts[1, agent] = len(ego)
        for k in range(len(ego)):
            its = flags[agent, k]
            if its & TOUCHING:
                firsts[0, agent] = k
                break
            if its & SOON and speeds[k] > _TTC_SPEED:
                exposed = astray[k] or roles_at(grid, grid.roles, JUNCTION, ego[k, 0], ego[k, 1]) > 0
                if its & AHEAD or (exposed and not its & BEHIND):
                    firsts[1, agent] = min(firsts[1, agent], k)


def _progress(scene: Scene, centres: Array) -> float:
    road_map = scene.road_map
    if scene not in _references:
        # The devkit's expert has a scenario's last frame too, which its simulation never records.
        human = scene.vehicle.centres(scene.ego[scene.start :][: scene.steps + 1 + (scene.nuplan is not None)])
        chain = reference_lanes(road_map.lanes, driven_lanes(road_map, human))
        _references[scene] = chain, progress_along(road_map, chain, human) if len(chain) else 0.0
    chain, theirs = _references[scene]
    if not len(chain):
        return 1.0
    ours = progress_along(road_map, chain, centres)
    return 0.0 if ours < -_LEAST_PROGRESS else min(1.0, max(ours, _LEAST_PROGRESS) / max(theirs, _LEAST_PROGRESS))


def _against_the_map(geometry: RolloutGeometry, driven: Array, events: list[Event]) -> tuple[float, float, float]:
    """The sub-scores for the drivable area, the direction and the speed limit."""
    road_map, vehicle, centres = geometry.scene.road_map, geometry.scene.vehicle, geometry.centres
    off_road = _first_off_road(road_map.grid, centres, vehicle.length / 2, vehicle.width / 2, driven)
    if off_road < len(centres):
        events.append(Event("off road", off_road))
    moved, excess = np.zeros((2, len(centres)))
    _measure_along_lanes(lane_lines(road_map.lanes), centres, geometry.speeds, driven, moved, excess)
    window = np.convolve(moved, _LAST_SECOND)[: len(moved)]
    worst = abs(window.min())
    if worst >= 2.0:
        events.append(Event("wrong way", int(np.argmax(window <= -2.0))))
    speed_limit = float(max(0.0, 1.0 - excess.sum() / (_OVERSPEED_SCALE * max(len(excess) - 1, 1))))
    if speed_limit < 0.95:
        events.append(Event("speeding", int(np.argmax(excess > 0))))
    return float(off_road == len(centres)), 1.0 if worst < 2.0 else 0.5 if worst < 6.0 else 0.0, speed_limit


@kernel
def _first_off_road(grid: PolygonGrid, centres: Array, half_length: float, half_width: float, driven: Array) -> int:
    """The first step with a corner too far from the drivable areas and from the driven lane, or their number."""
    for k in range(len(centres)):
        box = centres[k, 0], centres[k, 1], math.cos(centres[k, 2]), math.sin(centres[k, 2]), half_length, half_width
        for index in range(4):
            x, y = corner(box, index)
            near = is_paved(grid, x, y) or roles_at(grid, grid.roles, DRIVABLE | LANE, x, y) > 0
            for polygon in range(0 if near else len(grid.roles)):
                if not near and (grid.roles[polygon] & DRIVABLE or has(members(driven[k]), polygon)):
                    near = outline_distance(grid, polygon, x, y) < _OFFROAD_TOLERANCE
            if not near:
                return k
    return len(centres)


@helper
def _speed_limit(lines: LaneLines, here: Array) -> float:
    """In a junction, the highest of the lanes that it joins. Infinite if one is unknown."""
    limit = 0.0
    for lane in here if lines.in_junction[here[0]] else here[:0]:
        for way in range(2):
            for other in links_of(lines, way, lane):
                limit = max(limit, lines.speed_limit[other] if lines.speed_limit[other] > 0 else math.inf)
    for lane in here[: 0 if limit else len(here) if lines.in_junction[here[0]] else 1]:
        limit = max(limit, lines.speed_limit[lane] if lines.speed_limit[lane] > 0 else math.inf)
    return limit


@kernel
def _measure_along_lanes(
    lines: LaneLines, centres: Array, speeds: Array, driven: Array, moved: Array, excess: Array
) -> None:
    """Each step's metres along its lane, and its m/s over the limit."""
    current, last_arc = driven[0, 1] if driven[0, 0] else -1, math.nan
    for k in range(len(centres)):
        if not driven[k, 0]:
            continue
        excess[k] = max(speeds[k] - _speed_limit(lines, members(driven[k])), 0.0)
        if driven[k, 1] != current:
            current, last_arc = driven[k, 1], math.nan
            continue
        arc = arc_on(lines, current, centres[k, 0], centres[k, 1])
        # The devkit takes an arc length of exactly 0 as missing.
        moved[k] = arc - last_arc if arc > 0.0 and last_arc >= 0.0 else 0.0
        last_arc = arc if arc > 0.0 else 0.0
