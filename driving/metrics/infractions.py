"""The CARLA leaderboard's infractions, found in a rollout. Causes are named as in its result files."""

from __future__ import annotations

import math

import numpy as np
import shapely

from driving.geometry.boxes import corners
from driving.geometry.polylines import arc_lengths, line_poses
from driving.geometry.poses import LEVEL_GAP, to_local, wrap_angles
from driving.geometry.vehicle import VX
from driving.metrics.contacts import REVERSING, STANDING, TOUCHING, contacts, ego_speeds
from driving.metrics.driven_lanes import corner_lanes
from driving.metrics.fault import astray_steps, at_fault, corner_places
from driving.metrics.outcome import Event
from driving.metrics.rules import Rules
from driving.scene.lane_index import lane_index
from driving.scene.road_map import DEFAULT_LANE_WIDTH, LaneKind, Lanes
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind, SignalState
from driving.support.arrays import Array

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


def collisions(scene: Scene, rollout: Rollout, rules: Rules) -> list[Event]:
    """The contacts that count; but not the same actor within 5 s, and not again on the same spot."""
    centres, agents = scene.vehicle.centres(rollout.ego)[:, :2], rollout.agents
    touching = _counted_contacts(scene, rollout, rules)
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


def _counted_contacts(scene: Scene, rollout: Rollout, rules: Rules) -> Array:
    """(A, K + 1). Officially all, whoever is at fault, but mostly not while the ego stands."""
    flags = contacts(rollout, scene.vehicle)
    touching = flags & TOUCHING != 0
    counted = touching & ((ego_speeds(rollout) >= STANDING) | rules.counts_hits_when_standing)
    logged = np.isin(np.arange(len(flags)), np.flatnonzero(scene.tracks.valid.any(1)))  # a script's actors are not
    if not (rules.logged_agents_need_fault and touching.any() and (logged.any() or scene.has_human)):
        return np.asarray(counted)
    astray = astray_steps(scene.road_map, corner_lanes(corner_places(scene, rollout)))
    blamed = at_fault(rollout, flags, astray) | (rollout.ego[:, VX] < -REVERSING)
    # A contact is judged where it begins: a replayed car goes on through the ego, and comes out at its front.
    begins = touching & np.diff(touching, axis=1, prepend=False)
    began_at = np.maximum.accumulate(begins * np.arange(flags.shape[1]), axis=1)
    caused = np.take_along_axis(blamed, began_at, axis=1)
    return np.asarray((begins & caused) | (counted & (caused | ~logged[:, None])))


def _steps_near(centres: Array, z: Array, point: Array) -> Array:
    steps = np.flatnonzero(np.abs(centres[:, 0] - point[0]) <= _NEARBY)
    return steps[(np.abs(centres[steps, 1] - point[1]) <= _NEARBY) & (np.abs(z[steps] - point[2]) <= LEVEL_GAP)]


def red_lights(scene: Scene, rollout: Rollout) -> list[Event]:
    """The ego's tail crosses the start of a red lane, heading its way.

    Where lanes that start together have different signals, the route's lane decides.
    """
    lanes, centres, half = scene.road_map.lanes, scene.vehicle.centres(rollout.ego), scene.vehicle.length / 2
    signalled = [(s, lane) for s, lane in enumerate(rollout.signals.lane.tolist()) if len(lanes.centre[lane])]
    route_lanes = set(scene.route.lanes.tolist())
    on_route = np.reshape([lanes.centre[lane][0] for _, lane in signalled if lane in route_lanes], (-1, 3))
    crossings = []
    for signal, lane in signalled:
        start = lanes.centre[lane][0]
        steps = _steps_near(centres, rollout.ego_z, start)
        steps = steps[rollout.signals.states[signal, steps] == SignalState.RED]
        if not len(steps) or (lane not in route_lanes and (np.linalg.norm(on_route - start, axis=1) < 1.0).any()):
            continue
        line = line_poses(lanes.centre[lane][:2])[0]
        local = to_local(centres[np.array([steps, np.maximum(steps - 1, 0)])], line)
        cos, sin = np.cos(local[..., 2]), np.sin(local[0, :, 2])
        # The tail segment is short enough to jump the line between two steps, so its sweep counts too.
        near, far = local[0, :, 0] - 0.8 * half * cos[0], (local[..., 0] - (half + 1.0) * cos).min(0)
        crossing = (near >= 0) & (far <= 0) & (cos[0] > 0)
        if crossing.any():
            crossing &= np.abs(local[0, :, 1] - (half + 1.0) * sin) <= _widths(lanes, lane, start[None]) / 2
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
    centres, speed = scene.vehicle.centres(rollout.ego), ego_speeds(rollout)
    driven, run = arc_lengths(centres), set()
    for left, right in scene.road_map.stop_lines[scene.road_map.stop_sign]:
        middle, across = (left + right) / 2, left - right
        if not len(_steps_near(centres, rollout.ego_z, middle)):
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


def outside_lanes(scene: Scene, rollout: Rollout, asked: Array, two_way: Array, rules: Rules) -> Array:
    """Which of the steps `asked` (K,) have the ego's centre beyond the nearest lane's margin, or in an oncoming lane.

    At the steps `two_way` (K,) it may use the oncoming lane.
    """
    lanes, centres = scene.road_map.lanes, scene.vehicle.centres(rollout.ego[: len(asked)])
    # The oncoming flag has a memory, so it is also followed wherever the ego moves without getting further.
    steps = np.flatnonzero(asked | (np.diff(np.floor(arc_lengths(centres)), prepend=-1) > 0))
    matches = lane_index(lanes).near(centres[steps], 8.0)
    level = np.abs(matches.z - rollout.ego_z[steps[matches.point]]) <= LEVEL_GAP
    matches = matches.where((lanes.kind[matches.lane] != LaneKind.BICYCLE) & level)
    nearest = matches.best(matches.distance)
    steps, outside = steps[nearest.point], asked.copy()
    astray = np.zeros(len(steps), bool)
    for lane in np.unique(nearest.lane[nearest.distance > rules.lane_margin]):
        here = nearest.lane == lane
        astray[here] = nearest.distance[here] > _widths(lanes, lane, centres[steps[here]]) / 2 + rules.lane_margin
    oncoming = _oncoming(lanes, nearest.lane, nearest.heading, centres[steps, 2])
    outside[steps] &= astray | (oncoming & ~two_way[steps])
    if rules.logged_path_is_lane and outside.any():
        outside[outside] = ~_on_logged_path(scene, centres[outside])
    return outside


def _on_logged_path(scene: Scene, centres: Array) -> Array:
    """(n,) which poses (n, 3) are on ground that the logged vehicle covered, heading its way.

    Real maps leave gaps between lanes, and real drivers go round what is parked.
    """
    logged = scene.vehicle.centres(scene.human)
    tree = shapely.STRtree(shapely.polygons(corners(logged, scene.vehicle.length, scene.vehicle.width)))
    pose, step = tree.query(shapely.points(centres[:, :2]), "within")
    return np.isin(np.arange(len(centres)), pose[np.cos(centres[pose, 2] - logged[step, 2]) > 0])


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


def _widths(lanes: Lanes, lane: int, near: Array) -> Array:
    """(n,) beside points (n, 2+)."""
    left, right = lanes.left[lane], lanes.right[lane]
    if min(len(left), len(right)) < 2:
        return np.full(len(near), DEFAULT_LANE_WIDTH)
    across = shapely.shortest_line(shapely.LineString(left[:, :2]), shapely.points(near[:, :2]))
    return np.asarray(shapely.distance(shapely.LineString(right[:, :2]), shapely.get_point(across, 0)))
