"""nuPlan's closed-loop score, as nuplan-devkit 1.2.2 computes it."""

from __future__ import annotations

import weakref
from itertools import groupby

import numpy as np

from driving.geometry.grid import DRIVABLE, JUNCTION, LANE
from driving.geometry.savgol import smooth
from driving.geometry.vehicle import AX, AY, HEADING, YAW_ACCELERATION, YAW_RATE, Vehicle
from driving.metrics import comfort_bounds as bounds
from driving.metrics.contacts import AHEAD, BEHIND, SOON, TOUCHING
from driving.metrics.driven_lanes import Places, driven_lanes
from driving.metrics.lane_lines import arcs_on, outline_distances
from driving.metrics.outcome import Event, Outcome
from driving.metrics.rollout_geometry import RolloutGeometry
from driving.metrics.route_progress import progress_along, reference_lanes
from driving.scene.road_map import Lanes, RoadMap
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import FIRST_STATIC_KIND
from driving.support.arrays import Array

VERSION = "nuplan-devkit 1.2.2"

_TTC_SPEED = 0.005  # m/s
_OFFROAD_TOLERANCE = 0.3  # m
_LEAST_PROGRESS = 2.0  # m
_OVERSPEED_SCALE = 2.23  # m/s

# The lanes that a scene's human drove, and its metres along them.
_references: weakref.WeakKeyDictionary[Scene, tuple[list[int], float]] = weakref.WeakKeyDictionary()


def closed_loop_score(scene: Scene, rollout: Rollout, geometry: RolloutGeometry | None = None) -> Outcome:
    road_map, vehicle, geometry = scene.road_map, scene.vehicle, geometry or RolloutGeometry(scene, rollout)
    centres, at_centre = geometry.centres, Places(road_map, geometry.centres)
    driven = driven_lanes(road_map, at_centre)

    events: list[Event] = []
    collisions, ttc = _collisions(geometry, events)
    progress = _progress(scene, at_centre)
    if progress < 0.2:
        events.append(Event("no progress"))
    parts = {
        "collisions": collisions,
        "drivable": _drivable(road_map, geometry.corners, driven, events),
        "direction": _direction(road_map.lanes, centres, driven, events),
        "making_progress": float(progress >= 0.2),
        "progress": progress,
        "ttc": ttc,
        "speed_limit": _speed_limit(road_map.lanes, geometry.speeds, driven, events),
        "comfort": _comfort(rollout.ego, vehicle, events),
    }
    multiplier = parts["collisions"] * parts["drivable"] * parts["direction"] * parts["making_progress"]
    total = (
        multiplier * (5 * parts["progress"] + 5 * parts["ttc"] + 4 * parts["speed_limit"] + 2 * parts["comfort"]) / 16
    )
    return Outcome({"cls": total, **{f"cls_{name}": value for name, value in parts.items()}}, events)


def _collisions(geometry: RolloutGeometry, events: list[Event]) -> tuple[float, float]:
    """The collision and TTC sub-scores. Only a track's first contact is judged, and TTC ignores it from then on."""
    agents, speed, flags = geometry.rollout.agents, geometry.speeds, geometry.contacts
    if not (flags & (TOUCHING | SOON)).any():
        return 1.0, 1.0
    astray, in_junction = (
        geometry.astray,
        Places(geometry.scene.road_map, geometry.rollout.ego[:, :3]).roles & JUNCTION != 0,
    )
    touched = np.maximum.accumulate(flags & TOUCHING != 0, axis=1)
    kinds_hit = []
    for agent in np.flatnonzero(touched[:, -1]):
        k = int(np.argmax(touched[agent]))
        if geometry.at_fault[agent, k]:
            kinds_hit.append(agents.kind[agent])
            events.append(Event("at-fault collision", k, str(agents.ids[agent])))
    watched = (flags & AHEAD != 0) | ((astray | in_junction) & (flags & BEHIND == 0))
    close = (flags & SOON != 0) & watched & ~touched & (speed > _TTC_SPEED)
    if close.any() and not kinds_hit:
        k, agent = np.argwhere(close.T)[0]
        events.append(Event("time to collision", int(k), str(agents.ids[agent])))
    score = 0.0 if any(kind < FIRST_STATIC_KIND for kind in kinds_hit) else max(0.0, 1.0 - len(kinds_hit) / 2)
    return score, float(not kinds_hit and not close.any())


def _drivable(road_map: RoadMap, corners: Places, driven: list[list[int]], events: list[Event]) -> float:
    areas = np.flatnonzero(road_map.grid.roles & DRIVABLE).tolist()
    for i in np.flatnonzero(corners.roles & (DRIVABLE | LANE) == 0).tolist():
        if not (outline_distances(road_map.grid, driven[i // 4] + areas, corners.poses[i]) < _OFFROAD_TOLERANCE).any():
            events.append(Event("off road", i // 4))
            return 0.0
    return 1.0


def _direction(lanes: Lanes, centres: Array, driven: list[list[int]], events: list[Event]) -> float:
    lane = np.array([here[0] if here else -1 for here in driven])
    steps = np.flatnonzero(lane >= 0)
    arcs = arcs_on(lanes, lane[steps], centres[steps])
    arcs[np.isnan(arcs)] = 0.0
    # The step that enters a lane is not measured, and so neither is the next. An arc length of 0 counts as missing.
    stays = lane[steps] == np.append(lane[0], lane[steps[:-1]])
    counted = np.flatnonzero(stays[1:] & stays[:-1] & (arcs[1:] != 0)) + 1
    moved = np.zeros(len(driven))
    moved[steps[counted]] = arcs[counted] - arcs[counted - 1]
    window = np.convolve(moved, np.ones(11))[: len(moved)]
    worst = abs(window.min())
    if worst >= 2.0:
        events.append(Event("wrong way", int(np.argmax(window <= -2.0))))
    return 1.0 if worst < 2.0 else 0.5 if worst < 6.0 else 0.0


def _progress(scene: Scene, places: Places) -> float:
    lanes = scene.road_map.lanes
    if scene not in _references:
        human = Places(scene.road_map, scene.vehicle.centres(scene.human))
        chain = reference_lanes(lanes, driven_lanes(scene.road_map, human))
        _references[scene] = chain, progress_along(lanes, chain, human) if chain else 0.0
    chain, theirs = _references[scene]
    if not chain:
        return 1.0
    ours = progress_along(lanes, chain, places)
    return 0.0 if ours < -_LEAST_PROGRESS else min(1.0, max(ours, _LEAST_PROGRESS) / max(theirs, _LEAST_PROGRESS))


def _speed_limit(lanes: Lanes, speed: Array, driven: list[list[int]], events: list[Event]) -> float:
    limits: list[float] = []
    for here, steps in groupby(driven):
        if here and lanes.in_junction[here[0]]:
            here = [other for lane in here for other in lanes.successors[lane] + lanes.predecessors[lane]] or here
        else:
            here = here[:1]
        limits += [float(lanes.speed_limit[here].max()) if here else np.nan] * len(list(steps))
    excess = np.fmax(speed - limits, 0.0)  # 0 where there is no limit
    score = float(max(0.0, 1.0 - excess.sum() / (_OVERSPEED_SCALE * max(len(speed) - 1, 1))))
    if score < 0.95:
        events.append(Event("speeding", int(np.argmax(excess > 0))))
    return score


def _comfort(ego: Array, vehicle: Vehicle, events: list[Event]) -> float:
    def filtered(values: Array, window: int, degree: int, derivative: int = 0) -> Array:
        return np.round(smooth(values, window, degree, derivative), 8)

    # nuPlan's shift to the box's centre adds both terms along x.
    ahead = filtered(ego[:, AX] + vehicle.centre_offset * (ego[:, YAW_RATE] ** 2 + ego[:, YAW_ACCELERATION]), 8, 2)
    heading = np.unwrap(ego[:, HEADING])
    signals = (
        (ahead, bounds.LONGITUDINAL_ACCELERATION),
        (filtered(ego[:, AY], 8, 2), bounds.LATERAL_ACCELERATION),
        (filtered(filtered(np.hypot(ego[:, AX], ego[:, AY]), 8, 2), 15, 2, 1), bounds.JERK),
        (filtered(ahead, 15, 2, 1), bounds.LONGITUDINAL_JERK),
        (filtered(heading, 5, 3, 2), bounds.YAW_ACCELERATION),
        (filtered(heading, 5, 2, 1), bounds.YAW_RATE),
    )
    inside = np.all([(values > low) & (values < high) for values, (low, high) in signals], axis=0)
    if not inside.all():
        events.append(Event("discomfort", int(np.argmin(inside))))
    return float(inside.all())
