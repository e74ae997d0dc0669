"""The CARLA leaderboard's infractions, found in a rollout. Causes are named as in its result files."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.polylines import arc_lengths
from driving.geometry.poses import LEVEL_GAP, cos_sin, to_local, wrap_angles
from driving.geometry.vehicle import VX
from driving.metrics.contacts import REVERSING, STANDING, TOUCHING, ego_speeds
from driving.metrics.lane_lines import nearest_lanes, widths_at
from driving.metrics.outcome import Event
from driving.metrics.rollout_geometry import RolloutGeometry
from driving.metrics.rules import Rules
from driving.scene.road_map import Lanes
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind, SignalState
from driving.support.arrays import Array, for_kernel

_SAME_ACTOR_STEPS = 50
_SPOT_FORGOTTEN = 5.0  # m
_NEARBY = 15.0  # m from a line, in x and in y
_STOP_ZONE = 4.0  # m
# CARLA's bicycles are vehicles.
_COLLISION_CAUSES = {
    AgentKind.VEHICLE: "collisions_vehicle",
    AgentKind.BICYCLE: "collisions_vehicle",
    AgentKind.PEDESTRIAN: "collisions_pedestrian",
}


def collisions(geometry: RolloutGeometry, rules: Rules) -> list[Event]:
    """The contacts that count; but not the same actor within 5 s, and not again on the same spot."""
    if not (geometry.contacts & TOUCHING).any():
        return []
    centres, agents, touching = geometry.centres[:, :2], geometry.rollout.agents, _counted_contacts(geometry, rules)
    events: list[Event] = []
    spots: list[tuple[Array, int]] = []  # each with the step at which it is forgotten
    last_step = last_agent = -1
    for k, agent in np.argwhere(touching.T).tolist():
        # A track that was absent in between has become another actor.
        if agent == last_agent and k - last_step <= _SAME_ACTOR_STEPS and agents.valid[agent, last_step:k].all():
            continue
        spots = [(spot, until) for spot, until in spots if k < until]
        if any(math.dist(spot, centres[k]) <= rules.same_spot for spot, _ in spots):
            continue
        events.append(Event(_COLLISION_CAUSES.get(agents.kind[agent], "collisions_layout"), k, str(agents.ids[agent])))
        away = np.append(np.hypot(*(centres[k:] - centres[k]).T) > _SPOT_FORGOTTEN, True)
        spots.append((centres[k], k + int(np.argmax(away))))
        last_step, last_agent = k, agent
    return events


def _counted_contacts(geometry: RolloutGeometry, rules: Rules) -> Array:
    """(A, K + 1). Officially all, whoever is at fault, but mostly not while the ego stands."""
    scene, rollout, flags = geometry.scene, geometry.rollout, geometry.contacts
    touching = flags & TOUCHING != 0
    counted = touching & ((geometry.speeds >= STANDING) | rules.counts_hits_when_standing)
    logged = np.isin(np.arange(len(flags)), np.flatnonzero(scene.tracks.valid.any(1)))  # a script's actors are not
    if not (rules.logged_agents_need_fault and (logged.any() or scene.has_human)):
        return np.asarray(counted)
    blamed = geometry.at_fault | (rollout.ego[:, VX] < -REVERSING)
    # A contact is judged where it begins: a replayed car goes on through the ego, and comes out at its front.
    begins = touching & np.diff(touching, axis=1, prepend=False)
    began_at = np.maximum.accumulate(begins * np.arange(flags.shape[1]), axis=1)
    caused = np.take_along_axis(blamed, began_at, axis=1)
    return np.asarray((begins & caused) | (counted & (caused | ~logged[:, None])))


def _near(centres: Array, z: Array, points: Array) -> Array:
    """(n, K + 1) whether the ego is near each of some points (n, 3)."""
    x, y, height = points.T[..., None]
    return np.asarray(
        (np.abs(centres[:, 0] - x) <= _NEARBY)
        & (np.abs(centres[:, 1] - y) <= _NEARBY)
        & (np.abs(z - height) <= LEVEL_GAP)
    )


def red_lights(scene: Scene, rollout: Rollout) -> list[Event]:
    """The ego's tail crosses the start of a red lane, heading its way.

    Where lanes that start together have different signals, the route's lane decides.
    """
    lanes, centres, half = scene.road_map.lanes, scene.vehicle.centres(rollout.ego), scene.vehicle.length / 2
    firsts = lanes.centre.offsets[rollout.signals.lane]
    signals = np.flatnonzero(lanes.centre.offsets[rollout.signals.lane + 1] > firsts)
    signalled, starts = rollout.signals.lane[signals].tolist(), lanes.centre.points[firsts[signals]]
    red = (rollout.signals.states[signals] == SignalState.RED) & _near(centres, rollout.ego_z, starts)
    route_lanes = set(scene.route.lanes.tolist())
    on_route = starts[[n for n, lane in enumerate(signalled) if lane in route_lanes]]
    crossings = []
    for n in np.flatnonzero(red.any(1)).tolist():
        lane, start, steps = signalled[n], starts[n], np.flatnonzero(red[n])
        ahead = lanes.centre.points[firsts[signals[n]] + 1] - start
        if (np.cos(centres[steps, 2] - math.atan2(ahead[1], ahead[0])) < -1e-9).all():  # another approach's light
            continue
        if lane not in route_lanes and (np.linalg.norm(on_route - start, axis=1) < 1.0).any():
            continue
        line = np.array([start[0], start[1], np.arctan2(ahead[1], ahead[0])])
        local = to_local(centres[np.array([steps, np.maximum(steps - 1, 0)])], line)
        cos, sin = np.cos(local[..., 2]), np.sin(local[0, :, 2])
        # The tail segment is short enough to jump the line between two steps, so its sweep counts too.
        near, far = local[0, :, 0] - 0.8 * half * cos[0], (local[..., 0] - (half + 1.0) * cos).min(0)
        crossing = (near >= 0) & (far <= 0) & (cos[0] > 0)
        if crossing.any():
            crossing &= (
                np.abs(local[0, :, 1] - (half + 1.0) * sin) <= widths_at(lanes, np.array([lane]), start[None]) / 2
            )
            crossings += [(k, start) for k in steps[crossing].tolist()]
    events, last = [], None
    for k, start in sorted(crossings, key=lambda crossing: crossing[0]):
        # Lines this close belong to one light, which is not counted twice in a row.
        if last is None or math.dist(start, last) > 10.0:
            events.append(Event("red_light", k))
            last = start
    return events


def stop_signs(scene: Scene, rollout: Rollout, rules: Rules) -> list[Event]:
    """The ego's centre comes within 4 m of a stop sign's line, and leaves beyond it without having stood."""
    if not scene.road_map.stop_sign.any():
        return []
    centres, speed = scene.vehicle.centres(rollout.ego), ego_speeds(rollout)
    driven, run = arc_lengths(centres), set()
    for left, right in scene.road_map.stop_lines[scene.road_map.stop_sign]:
        middle, across = (left + right) / 2, left - right
        if not _near(centres, rollout.ego_z, middle[None]).any():
            continue
        local = to_local(centres, np.array([*middle[:2], math.atan2(-across[0], across[1])]))
        inside = (np.abs(local[:, 0]) <= _STOP_ZONE) & (np.abs(local[:, 1]) <= 0.6 * math.hypot(*across[:2]))
        inside &= (np.cos(local[:, 2]) > 0) & (np.abs(rollout.ego_z - middle[2]) <= LEVEL_GAP)
        edges = np.flatnonzero(np.diff(inside, prepend=False, append=False)).tolist()
        for first, end in zip(edges[0::2], edges[1::2]):
            watched = np.searchsorted(driven, driven[first] - (rules.stop_reach - _STOP_ZONE))
            if end < len(speed) and local[first, 0] < 0 < local[end, 0] and speed[watched:end].min() >= STANDING:
                run.add(end)
    # Neighbouring lanes have a line each, and an ego between them runs one sign.
    steps = sorted(run)
    return [
        Event("stop_infraction", k)
        for before, k in zip([None, *steps], steps)
        if before is None or driven[k] - driven[before] > _STOP_ZONE
    ]


def outside_lanes(geometry: RolloutGeometry, asked: Array, two_way: Array, rules: Rules) -> Array:
    """Which of the steps `asked` (K,) have the ego's centre beyond the nearest lane's margin, or in an oncoming lane.

    At the steps `two_way` (K,) it may use the oncoming lane.
    """
    scene, lanes, centres = geometry.scene, geometry.scene.road_map.lanes, geometry.centres[: len(asked)]
    # The oncoming flag has a memory, so it is also followed wherever the ego moves without getting further.
    steps = np.flatnonzero(asked | (np.diff(np.floor(arc_lengths(centres)), prepend=-1) > 0))
    nearest = nearest_lanes(lanes, np.column_stack([centres[steps, :2], geometry.rollout.ego_z[steps]]), 8.0)
    steps, lane, distance, heading = (column[nearest.lane >= 0] for column in (steps, *nearest))
    astray, outside = distance > rules.lane_margin, asked.copy()
    astray[astray] = distance[astray] > widths_at(lanes, lane[astray], centres[steps[astray]]) / 2 + rules.lane_margin
    oncoming = _oncoming(lanes, lane, heading, centres[steps, 2])
    outside[steps] &= astray | (oncoming & ~two_way[steps])
    if rules.logged_path_is_lane and outside.any():
        outside[outside] = ~_on_logged_path(scene, centres[outside])
    return outside


def _on_logged_path(scene: Scene, centres: Array) -> Array:
    """(n,) which poses (n, 3) are on ground that the logged vehicle covered, heading its way.

    Real maps leave gaps between lanes, and real drivers go round what is parked.
    """
    logged = scene.vehicle.centres(scene.human)
    found = np.zeros(len(centres), bool)
    _find_covered(logged, scene.vehicle.length / 2, scene.vehicle.width / 2, for_kernel(centres), found)
    return found


@kernel
def _find_covered(boxes: Array, half_length: float, half_width: float, poses: Array, found: Array) -> None:
    for k in range(len(boxes)):
        cos, sin = cos_sin(boxes[k, 2])
        for i in range(len(poses)):
            dx, dy = poses[i, 0] - boxes[k, 0], poses[i, 1] - boxes[k, 1]
            if abs(dx * cos + dy * sin) < half_length and abs(dy * cos - dx * sin) < half_width:
                found[i] |= math.cos(poses[i, 2] - boxes[k, 2]) > 0


def _oncoming(lanes: Lanes, nearest: Array, lane_heading: Array, ego_heading: Array) -> Array:
    """Never in a junction; set by the ego's heading on leaving one; flipped where the lanes' direction jumps."""
    junction = lanes.in_junction[nearest].tolist()
    against = (np.abs(wrap_angles(lane_heading - ego_heading)) > math.radians(120)).tolist()
    jump = np.abs(wrap_angles(np.diff(lane_heading))) > math.radians(150)
    flips = (jump & (np.diff(nearest) != 0)).tolist()
    flags = np.zeros(len(nearest), bool)
    for i in range(len(nearest)):
        if not junction[i]:
            flags[i] = against[i] if i == 0 or junction[i - 1] else flags[i - 1] != flips[i - 1]
    return flags
