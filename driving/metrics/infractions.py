"""The CARLA leaderboard's infractions, found in a rollout. Causes are named as in its result files."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from driving.compiled.jit import inline, kernel
from driving.geometry.polylines import arc_lengths
from driving.geometry.poses import LEVEL_GAP, seen_from, to_local
from driving.geometry.vehicle import VX
from driving.metrics.contacts import REVERSING, STANDING, TOUCHING, ego_speeds
from driving.metrics.lane_lines import CENTRE, LaneLines, lane_lines, width_at
from driving.metrics.outcome import Event
from driving.metrics.rollout_geometry import RolloutGeometry
from driving.metrics.rules import Rules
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
    centres, agents = geometry.centres[:, :2], geometry.rollout.agents
    events: list[Event] = []
    spots: list[tuple[Array, int]] = []  # each with the step at which it is forgotten
    last_step = last_agent = -1
    for k, agent in _counted_contacts(geometry, rules):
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


def _counted_contacts(geometry: RolloutGeometry, rules: Rules) -> list[tuple[int, int]]:
    """Steps and agents, in that order. Officially all, whoever is at fault, but mostly not while the ego stands."""
    scene, counted = geometry.scene, []
    steps, agents = np.nonzero(geometry.contacts.T & TOUCHING)
    logged = list(np.asarray(scene.tracks.valid.any(1))) if len(steps) else []  # a script's actors are not
    needs_fault = rules.logged_agents_need_fault and (any(logged) or scene.has_human)
    last: dict[int, tuple[int, bool]] = {}  # by agent, its last step of contact, and whether the ego caused that
    for k, agent in zip(steps.tolist(), agents.tolist()):
        counts = geometry.speeds[k] >= STANDING or rules.counts_hits_when_standing
        if needs_fault:
            # A contact is judged where it begins: a replayed car goes on through the ego, and comes out at its front.
            before, caused = last.get(agent, (-2, False))
            if begins := before != k - 1:
                caused = geometry.at_fault(agent, k) or geometry.rollout.ego[k, VX] < -REVERSING
            last[agent] = k, caused
            counts = (begins and caused) or (counts and (caused or agent >= len(logged) or not logged[agent]))
        if counts:
            counted.append((k, agent))
    return counted


@inline
def _is_near(x: Any, y: Any, z: Any, point: Array) -> Any:
    """For one place of the ego in a kernel, or arrays of them in Python."""
    return (abs(x - point[0]) <= _NEARBY) & (abs(y - point[1]) <= _NEARBY) & (abs(z - point[2]) <= LEVEL_GAP)


@kernel
def _find_crossings(lines: LaneLines, signals: Array, red: Array, centres: Array, z: Array, half: float) -> None:
    """Of the steps at which the lanes `signals` (S,) are `red` (S, K + 1), keep those at which the ego crosses."""
    for s in range(len(signals)):
        lane = signals[s]
        v, end = lines.offsets[CENTRE, lane], lines.offsets[CENTRE, lane + 1]
        for k in range(len(centres)):
            red[s, k] = red[s, k] and v < end and _is_near(centres[k, 0], centres[k, 1], z[k], lines.points[v])
            if red[s, k]:
                start, second, before = lines.points[v], lines.points[v + 1], centres[max(k - 1, 0)]
                line = start[0], start[1], math.atan2(second[1] - start[1], second[0] - start[0])
                x, y, heading = seen_from(line, centres[k, 0], centres[k, 1], centres[k, 2])
                last_x, _, last_heading = seen_from(line, before[0], before[1], before[2])
                cos = math.cos(heading)
                # The tail segment is short enough to jump the line between two steps, so its sweep counts too.
                far = min(x - (half + 1.0) * cos, last_x - (half + 1.0) * math.cos(last_heading))
                red[s, k] = x - 0.8 * half * cos >= 0 and far <= 0 and cos > 0
                red[s, k] = (
                    red[s, k]
                    and abs(y - (half + 1.0) * math.sin(heading)) <= width_at(lines, lane, line[0], line[1]) / 2
                )


def red_lights(scene: Scene, rollout: Rollout, centres: Array | None = None) -> list[Event]:
    """The ego's tail crosses the start of a red lane, heading its way. `centres` (K + 1, 3) are its box's poses.

    Where lanes that start together have different signals, the route's lane decides.
    """
    lanes, signals, crossed = scene.road_map.lanes, rollout.signals.lane, rollout.signals.states == SignalState.RED
    if not crossed.any():
        return []
    centres, crossed = scene.vehicle.centres(rollout.ego) if centres is None else centres, for_kernel(crossed, bool)
    ego = for_kernel(centres), for_kernel(rollout.ego_z), scene.vehicle.length / 2
    _find_crossings(lane_lines(lanes), for_kernel(signals, np.int64), crossed, *ego)
    events, last = [], None
    for k, signal in np.argwhere(crossed.T).tolist() if crossed.any() else ():
        start, on_route = lanes.centre[signals[signal]][0], np.intersect1d(signals, scene.route.lanes)
        rivals = (lanes.centre[lane] for lane in on_route if signals[signal] not in on_route)
        if any(len(line) and math.dist(line[0], start) < 1.0 for line in rivals):
            continue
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
        if not _is_near(centres[:, 0], centres[:, 1], rollout.ego_z, middle).any():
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
