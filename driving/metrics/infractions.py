"""The CARLA leaderboard's infractions, found in a rollout. Causes are named as in its result files."""

from __future__ import annotations

import math

import numpy as np
import shapely

from driving.geometry.polylines import line_poses
from driving.geometry.poses import LEVEL_GAP, to_local, wrap_angles
from driving.metrics.contacts import TOUCHING, contacts, ego_speeds
from driving.metrics.outcome import Event
from driving.scene.lane_index import lane_index
from driving.scene.road_map import DEFAULT_LANE_WIDTH, LaneKind, Lanes
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind, SignalState
from driving.support.arrays import Array

STANDING = 0.1  # m/s
_SAME_ACTOR_STEPS = 50
_SAME_SPOT = 5.0  # m
_LANE_MARGIN = 0.5  # m
_STOP_ZONE = 4.0  # m
# CARLA's bicycles are vehicles.
_COLLISION_CAUSES = {
    AgentKind.VEHICLE: "collisions_vehicle",
    AgentKind.BICYCLE: "collisions_vehicle",
    AgentKind.PEDESTRIAN: "collisions_pedestrian",
}


def collisions(scene: Scene, rollout: Rollout) -> list[Event]:
    """Whoever is at fault; but not while standing, not the same agent within 5 s, and not again within 5 m."""
    centres, speed, agents = scene.vehicle.centres(rollout.ego)[:, :2], ego_speeds(rollout), rollout.agents
    events: list[Event] = []
    last_step = last_agent = -1
    for k, agent in np.argwhere(contacts(rollout, scene.vehicle).T & TOUCHING).tolist():
        if events:
            same_spot = np.hypot(*(centres[last_step : k + 1] - centres[last_step]).T).max() <= _SAME_SPOT
            if same_spot or (agent == last_agent and k - last_step <= _SAME_ACTOR_STEPS):
                continue
        if speed[k] >= STANDING:
            cause = _COLLISION_CAUSES.get(agents.kind[agent], "collisions_layout")
            events.append(Event(cause, k, str(agents.ids[agent])))
            last_step, last_agent = k, agent
    return events


def red_lights(scene: Scene, rollout: Rollout) -> list[Event]:
    """The ego's tail crosses the start of a red lane, heading its way.

    Where lanes that start together have different signals, the route's lane decides.
    """
    lanes, centres, half = scene.road_map.lanes, scene.vehicle.centres(rollout.ego), scene.vehicle.length / 2
    signalled = [(s, lane) for s, lane in enumerate(rollout.signals.lane.tolist()) if len(lanes.centre[lane])]
    on_route = [lanes.centre[lane][0] for _, lane in signalled if lane in scene.route.lanes]
    crossings = []
    for signal, lane in signalled:
        start = lanes.centre[lane][0]
        if lane not in scene.route.lanes and any(math.dist(start, other) < 1.0 for other in on_route):
            continue
        local = to_local(centres, line_poses(lanes.centre[lane][:2])[0])
        cos, sin = np.cos(local[:, 2]), np.sin(local[:, 2])
        # The tail segment is short enough to jump the line between two steps, so its sweep counts too.
        near, far = local[:, 0] - 0.8 * half * cos, local[:, 0] - (half + 1.0) * cos
        spans = (near >= 0) & (np.minimum(far, np.concatenate([far[:1], far[:-1]])) <= 0)
        in_lane = np.abs(local[:, 1] - (half + 1.0) * sin) <= _width(lanes, lane, start) / 2
        red = (rollout.signals.states[signal] == SignalState.RED) & (np.abs(rollout.ego_z - start[2]) <= LEVEL_GAP)
        crossings += [(k, start) for k in np.flatnonzero(spans & in_lane & (cos > 0) & red).tolist()]
    events, last = [], None
    for k, start in sorted(crossings, key=lambda crossing: crossing[0]):
        # Lines this close belong to one light, which is not counted twice in a row.
        if last is None or math.dist(start, last) > 10.0:
            events.append(Event("red_light", k))
            last = start
    return events


def stop_signs(scene: Scene, rollout: Rollout) -> list[Event]:
    """The ego's centre comes within 4 m of a stop sign's line, and leaves beyond it without having stood."""
    centres, speed, events = scene.vehicle.centres(rollout.ego), ego_speeds(rollout), []
    for left, right in scene.road_map.stop_lines[scene.road_map.stop_sign]:
        middle, across = (left + right) / 2, left - right
        local = to_local(centres, np.array([*middle[:2], math.atan2(-across[0], across[1])]))
        inside = (np.abs(local[:, 0]) <= _STOP_ZONE) & (np.abs(local[:, 1]) <= 0.6 * math.hypot(*across[:2]))
        inside &= (np.cos(local[:, 2]) > 0) & (np.abs(rollout.ego_z - middle[2]) <= LEVEL_GAP)
        edges = np.flatnonzero(np.diff(inside, prepend=False, append=False)).tolist()
        for first, end in zip(edges[0::2], edges[1::2]):
            if end < len(speed) and local[first, 0] < 0 < local[end, 0] and speed[first:end].min() >= STANDING:
                events.append(Event("stop_infraction", end))
    return events


def outside_lanes(scene: Scene, centres: Array, z: Array) -> Array:
    """(K,) the ego's centre is over half a lane and 0.5 m from the nearest lane's, or in an oncoming lane."""
    lanes = scene.road_map.lanes
    matches = lane_index(lanes).near(centres, 8.0)
    matches = matches.where(
        (lanes.kind[matches.lane] != LaneKind.BICYCLE) & (np.abs(matches.z - z[matches.point]) <= LEVEL_GAP)
    )
    outside = np.ones(len(centres), bool)
    oncoming, last_lane, last_heading = False, -1, 0.0
    for k, lane, distance, _, heading, _ in zip(*matches.best(matches.distance)):
        if lanes.in_junction[lane]:
            oncoming = False
        elif last_lane < 0 or lanes.in_junction[last_lane]:
            oncoming = bool(abs(wrap_angles(heading - centres[k, 2])) > math.radians(120))
        elif lane != last_lane and abs(wrap_angles(heading - last_heading)) > math.radians(150):
            oncoming = not oncoming
        last_lane, last_heading = lane, heading
        outside[k] = oncoming or (
            distance > _LANE_MARGIN and distance > _width(lanes, lane, centres[k]) / 2 + _LANE_MARGIN
        )
    return outside


def _width(lanes: Lanes, lane: int, near: Array) -> float:
    left, right = lanes.left[lane], lanes.right[lane]
    if min(len(left), len(right)) < 2:
        return DEFAULT_LANE_WIDTH
    edge = shapely.shortest_line(shapely.LineString(left[:, :2]), shapely.Point(near[:2])).coords[0]
    return float(shapely.LineString(right[:, :2]).distance(shapely.Point(edge)))
