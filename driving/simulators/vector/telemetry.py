"""What a simulator reports of its last step, for rewards."""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.pack import Pack, array
from driving.geometry.boxes import Box, bearing, distance, front_edge, overlap
from driving.geometry.grid import DRIVABLE, JUNCTION, grid_at, roles_at
from driving.geometry.poses import DT, LEVEL_GAP, cos_sin
from driving.geometry.vehicle import AX, HEADING, VX, YAW_ACCELERATION, YAW_RATE, X, Y
from driving.metrics.contacts import REVERSING, STANDING
from driving.scene.crossings import route_lights, route_signs
from driving.scene.scene import Scene
from driving.scene.script import Script
from driving.simulators.vector.sensing import HEADING_ERROR_COLUMN, LIMIT_COLUMN, OFFSET_COLUMN
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.state import GRID, STAGE, TRAFFIC, FeatureBuffers, Stage, State, stage_at
from driving.simulators.vector.stepping import ego_box
from driving.support.arrays import Array
from driving.traffic import tables as agent
from driving.traffic.tables import RED, Traffic, agent_box, log_row, traffic_at

LONGEST_TTC = 2.0  # s
_WIDEST_CLEARANCE = 2.0  # m
_TTC_STEP = 0.2  # s
_LINE_CLEARED = 1.3  # m past a line at which the rear axle is when the tail crosses it
_SIGN_ZONE = 4.0  # m either side of its line, within which the ego's centre must have stood
_DETOUR_MARGIN = 25.0  # m before and after an obstacle
_IN_LANE = 0.6  # m from the centerline, within which a car is wholly in its lane
_DEEP = 0.1  # m of overlap, which is more than the error of a pose that is taken a step back


class Telemetry(NamedTuple):
    """Arrays (B,) of float64, unless a shape is given, in SI units. A flag is 0 or 1."""

    progress: Array  # m gained along the route in this step
    speed: Array
    acceleration: Array
    lateral_acceleration: Array
    jerk: Array  # forward
    lateral_jerk: Array
    yaw_rate: Array
    yaw_acceleration: Array
    offset: Array  # m left of the route's centerline
    heading_error: Array
    speed_limit: Array  # 0 where the map has none
    # These two leave out a logged agent that comes up from behind.
    ttc: Array  # s until boxes at constant velocity touch, in steps of 0.2; infinite beyond 2 s, or at rest
    clearance: Array  # m to the nearest agent's box; infinite beyond 2 m
    collision: Array  # the ego overlaps an agent, whoever is at fault
    offroad: Array  # a corner of the ego is off the drivable area
    centre_offroad: Array
    red_light: Array  # it ran a red light in this step
    stop_sign: Array  # it left a stop sign behind in this step, without having stood
    in_junction: Array
    detour: Array  # a hazard here makes it leave its lane
    standing: Array  # s since it last moved
    route_length: Array  # m from the scene's start to its goal, or to the centerline's end
    blameless: Array  # it overlaps an agent, but did not cause a collision in this step
    at_fault: Array  # it caused a collision in this step
    log_distance: Array  # m from where the logged ego was at this time; 0 where there is no logged drive
    pose: Array  # (B, 3) the rear axle's x, y and heading, in the world frame
    agents: Array  # (B, 32, 10) float32, as in Features: in the ego frame, nearest first; the next step overwrites it


_COLUMNS = len(Telemetry._fields) - 2


class _Rules(Pack):
    lights = array(float, 2)  # (n, 2) arc and signal
    signs = array(float, 1)
    detours = array(float, 2)  # (n, 2) spans
    logged = array(np.uint8, 1)  # (A,) the agent is of the log, and no actor of a script
    human = array(float, 2)  # (T, 2) the logged rear axle from the start; T is 0 without a logged drive


_rules_at = _Rules.opener()
_rules: weakref.WeakKeyDictionary[Scene, _Rules] = weakref.WeakKeyDictionary()
# By simulator: the tuple of scenes that it had, and the addresses of their rules.
_seated: weakref.WeakKeyDictionary[VectorSimulator, tuple[Sequence[Any], Array]] = weakref.WeakKeyDictionary()


def _rules_of(scene: Scene) -> _Rules:
    if scene not in _rules:
        script = scene.script or Script()
        spans = script.detours[:, :2] + np.array([-_DETOUR_MARGIN, _DETOUR_MARGIN])
        # What the ego must pass may ride on, to the end of its hazard's span.
        for begin, end in script.blocking:
            inside = (spans[:, 1] > begin) & (spans[:, 0] < end)
            spans[inside, 1] = np.maximum(spans[inside, 1], end + _DETOUR_MARGIN / 2)
        rules = _Rules.build(
            lights=route_lights(scene),
            signs=route_signs(scene),
            detours=spans,
            logged=scene.tracks.valid.any(1),
            human=scene.human[: len(scene.human) * scene.has_human, :2],
        )
        _rules.setdefault(scene, rules)  # another thread may hold the first one's address
    return _rules[scene]


def measure(simulator: VectorSimulator) -> Telemetry:
    """Of each row's last step."""
    scenes, rules = _seated.get(simulator, ((), np.empty(0)))
    if scenes is not simulator.scenes:
        if not scenes:
            scenes, rules = (None,) * len(simulator), np.zeros(len(simulator), np.int64)
        for row in itertools.compress(itertools.count(), map(operator.is_not, scenes, simulator.scenes)):
            rules[row] = _rules_of(simulator.scenes[row]).address
        _seated[simulator] = simulator.scenes, rules
    out = np.empty((_COLUMNS, len(simulator)))
    features = simulator.features
    _measure(simulator._inputs.addresses, rules, simulator.state, simulator._features, out)
    return Telemetry._make((*out, simulator.state.ego[:, :3].copy(), features.agents))


@kernel
def _measure(addresses: Array, rules_by_row: Array, state: State, features: FeatureBuffers, out: Array) -> None:
    for b in range(len(addresses)):
        stage, grid, rules = stage_at(addresses[b, STAGE]), grid_at(addresses[b, GRID]), _rules_at(rules_by_row[b])
        ego, seen, before, arc = state.ego[b], features.ego[b], state.before[b], state.progress[b]
        box, sideways = ego_box(stage, ego), ego[VX] * ego[YAW_RATE]
        roles = roles_at(grid, grid.roles, DRIVABLE | JUNCTION, box[0], box[1])
        red = sign = detour = False
        for n in range(len(rules.lights)):
            crossed = before[0] < rules.lights[n, 0] + _LINE_CLEARED <= arc
            red |= crossed and state.signals[b, int(rules.lights[n, 1])] == RED
        for n in range(len(rules.signs)):
            line = rules.signs[n] - stage.centre_offset
            sign |= before[0] < line + _SIGN_ZONE <= arc and state.stood_at[b] < line - _SIGN_ZONE
        for n in range(len(rules.detours)):
            detour |= rules.detours[n, 0] <= arc <= rules.detours[n, 1]
        traffic, agents, z = traffic_at(addresses[b, TRAFFIC]), state.agents[b], state.ego_z[b]
        in_lane = abs(seen[OFFSET_COLUMN]) <= _IN_LANE
        blameless = state.collision[b] >= 0 and not _caused_collision(
            stage, traffic, rules.logged, state, b, in_lane, roles & JUNCTION != 0
        )
        values = (
            arc - before[0],
            ego[VX],
            ego[AX],
            sideways,
            (ego[AX] - before[1]) / DT,
            (sideways - before[2]) / DT,
            ego[YAW_RATE],
            ego[YAW_ACCELERATION],
            np.float64(seen[OFFSET_COLUMN]),
            np.float64(seen[HEADING_ERROR_COLUMN]),
            np.float64(seen[LIMIT_COLUMN]),
            _time_to_collision(traffic, rules.logged, agents, box, ego[VX], z),
            _clearance(traffic, rules.logged, agents, box, ego[VX], z),
            1.0 * (state.collision[b] >= 0),
            1.0 * state.offroad[b],
            1.0 * (roles & DRIVABLE == 0),
            1.0 * red,
            1.0 * sign,
            1.0 * (roles & JUNCTION != 0),
            1.0 * detour,
            DT * state.standing[b],
            stage.route_length,
            1.0 * blameless,
            1.0 * (state.collision[b] >= 0 and not blameless),
            _distance_to_log(rules.human, state.step[b], ego),
        )
        for column in range(_COLUMNS):
            out[column, b] = values[column]


@inline
def _distance_to_log(human: Array, step: int, ego: Array) -> float:
    return math.hypot(ego[X] - human[step, 0], ego[Y] - human[step, 1]) if step < len(human) else 0.0


@helper
def _caused_collision(
    stage: Stage, traffic: Traffic, logged: Array, state: State, b: int, in_lane: bool, in_junction: bool
) -> bool:
    """A logged agent is judged as in CLS, where the contact begins. A script's actor is one to yield to."""
    ego, agents = state.ego[b], state.agents[b]
    box, speed = ego_box(stage, ego), ego[VX]
    for i in range(len(traffic.halves)):
        other = agent_box(traffic, agents, i)
        if not (agents[i, agent.PRESENT] and abs(agents[i, agent.Z] - state.ego_z[b]) <= LEVEL_GAP):
            continue
        if not overlap(box, other):
            continue
        if not logged[i]:
            if abs(speed) >= STANDING or in_junction or not in_lane:
                return True
        elif abs(speed) >= STANDING and not _overlapped_before(stage, traffic, state, b, i):
            stopped = math.hypot(agents[i, agent.VX], agents[i, agent.VY]) < STANDING
            behind = bearing(box, stage.centre_offset, other[0], other[1]) < 0
            if speed < -REVERSING or stopped or (not behind and (overlap(front_edge(box), other) or not in_lane)):
                return True
    return False


@inline
def _overlapped_before(stage: Stage, traffic: Traffic, state: State, b: int, i: int) -> bool:
    """One step ago. A replayed car goes on through the ego that it hit, and comes out at its front."""
    ego, now = state.ego[b], state.agents[b, i]
    last = traffic.log[log_row(traffic, max(state.step[b] - 1, 0)), i]
    x, y = last[agent.X], last[agent.Y]
    if traffic.driven[i] or not last[agent.PRESENT]:
        x, y, last = now[agent.X] - DT * now[agent.VX], now[agent.Y] - DT * now[agent.VY], now
    cos, sin = cos_sin(ego[HEADING] - DT * ego[YAW_RATE])
    ahead = stage.centre_offset - DT * (ego[VX] - DT * ego[AX])
    box = ego[X] + ahead * cos, ego[Y] + ahead * sin, cos, sin, stage.half_length - _DEEP, stage.half_width - _DEEP
    return overlap(box, (x, y, last[agent.COS], last[agent.SIN], traffic.halves[i, 0], traffic.halves[i, 1]))


@inline
def _follows(agents: Array, i: int, ego: Box, speed: float) -> bool:
    """Whether an agent comes up from behind, so that the gap is not the ego's to keep."""
    closing = agents[i, agent.VX] * ego[2] + agents[i, agent.VY] * ego[3] > STANDING
    return closing and speed > -REVERSING and bearing(ego, 0.0, agents[i, agent.X], agents[i, agent.Y]) < 0


@inline
def _clearance(traffic: Traffic, logged: Array, agents: Array, ego: Box, speed: float, z: float) -> float:
    nearest = math.inf
    for i in range(len(traffic.halves)):
        other = agent_box(traffic, agents, i)
        reach = ego[4] + ego[5] + other[4] + other[5] + _WIDEST_CLEARANCE
        near = abs(other[0] - ego[0]) < reach and abs(other[1] - ego[1]) < reach
        if not (near and agents[i, agent.PRESENT] and abs(agents[i, agent.Z] - z) <= LEVEL_GAP):
            continue
        if not (logged[i] and _follows(agents, i, ego, speed)):
            nearest = min(nearest, distance(ego, other))
    return nearest if nearest <= _WIDEST_CLEARANCE else math.inf


@inline
def _time_to_collision(traffic: Traffic, logged: Array, agents: Array, ego: Box, speed: float, z: float) -> float:
    first = math.inf
    for i in range(len(traffic.halves) if abs(speed) > 0.1 else 0):
        other = agent_box(traffic, agents, i)
        vx, vy = agents[i, agent.VX] - speed * ego[2], agents[i, agent.VY] - speed * ego[3]
        reach = ego[4] + ego[5] + other[4] + other[5] + LONGEST_TTC * (abs(vx) + abs(vy))
        near = abs(other[0] - ego[0]) < reach and abs(other[1] - ego[1]) < reach
        if not (near and agents[i, agent.PRESENT] and abs(agents[i, agent.Z] - z) <= LEVEL_GAP):
            continue
        if logged[i] and (_follows(agents, i, ego, speed) or overlap(ego, other)):
            continue
        for tick in range(1, round(LONGEST_TTC / _TTC_STEP) + 1):
            time = tick * _TTC_STEP
            if overlap(ego, (other[0] + time * vx, other[1] + time * vy, other[2], other[3], other[4], other[5])):
                first = min(first, time)
                break
    return first
