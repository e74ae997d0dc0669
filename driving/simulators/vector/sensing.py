"""Write the vector observation of each row."""

from __future__ import annotations

import math

from driving.compiled.jit import inline, kernel
from driving.compiled.wide import floor, sqrt
from driving.geometry import vehicle
from driving.geometry.path import path_at, pose_on
from driving.geometry.poses import LEVEL_GAP, cos_sin, wrap
from driving.scene.crossings import SIGN_ZONE
from driving.scene.observation import SIGHT, STEEPEST
from driving.scene.segment_kinds import STOP_SIGN_LINE
from driving.scene.tracks import SignalState
from driving.simulators.vector.segments import Segments, choose_segments, segments_at
from driving.simulators.vector.state import (
    NEAREST_AGENTS,
    NEAREST_SEGMENTS,
    PATH,
    ROUTE_POINTS,
    STAGE,
    TRAFFIC,
    FeatureBuffers,
    Inputs,
    Stage,
    State,
    stage_at,
)
from driving.simulators.vector.stepping import SKIP
from driving.traffic.tables import COS, PRESENT, SIN, VX, VY, Traffic, X, Y, Z, traffic_at

LIMIT_COLUMN, COMMAND_COLUMN, OFFSET_COLUMN, HEADING_ERROR_COLUMN = range(4, 8)
_ROUTE_SPACING = 5  # m
_COMMAND_POINT, _COMMAND_OFFSET = 4, 2.0  # NAVSIM's rule: 20 m on, more than 2 m aside
_CELL = 4.0  # m; segments are chosen anew when the ego enters another cell
_GREEN = int(SignalState.GREEN)

_Origin = tuple[float, float, float, float]  # x, y, cos, sin


@inline
def _rotated(origin: _Origin, x: float, y: float) -> tuple[float, float]:
    return x * origin[2] + y * origin[3], y * origin[2] - x * origin[3]


@kernel
def sense_rows(begin: int, end: int, inputs: Inputs, state: State, out: FeatureBuffers) -> None:
    for b in range(begin, end):
        if inputs.orders[b] != SKIP:
            _sense(inputs, state, out, b)


@inline
def _sense(inputs: Inputs, state: State, out: FeatureBuffers, b: int) -> None:
    stage, traffic = stage_at(inputs.addresses[b, STAGE]), traffic_at(inputs.addresses[b, TRAFFIC])
    path, ego = path_at(inputs.addresses[b, PATH]), state.ego[b]
    cos, sin = cos_sin(ego[vehicle.HEADING])
    origin = ego[vehicle.X], ego[vehicle.Y], cos, sin
    _sense_agents(stage, traffic, state, origin, out, b)
    if inputs.segments[b]:
        _sense_map(stage, segments_at(inputs.segments[b]), state, origin, out, b)
    waypoints, whole = stage.waypoints, int(state.progress[b])
    share = state.progress[b] - whole
    for i in range(ROUTE_POINTS):
        at = min(whole + _ROUTE_SPACING * i, len(waypoints) - 1)
        following = min(at + 1, len(waypoints) - 1)
        x = waypoints[at, 0] + share * (waypoints[following, 0] - waypoints[at, 0])
        y = waypoints[at, 1] + share * (waypoints[following, 1] - waypoints[at, 1])
        out.route[b, i, 0], out.route[b, i, 1] = _rotated(origin, x - origin[0], y - origin[1])
    aside = out.route[b, _COMMAND_POINT, 1]
    x, y, heading = pose_on(path, state.route_segment[b], state.progress[b])
    route_cos, route_sin = cos_sin(heading)
    row = out.ego[b]
    row[0], row[1], row[2], row[3] = ego[vehicle.VX], ego[vehicle.AX], ego[vehicle.STEERING], ego[vehicle.YAW_RATE]
    row[4] = stage.speed_limit[state.route_segment[b]]
    row[COMMAND_COLUMN] = 0.0 if aside >= _COMMAND_OFFSET else 2.0 if aside <= -_COMMAND_OFFSET else 1.0
    row[6], row[7] = (origin[1] - y) * route_cos - (origin[0] - x) * route_sin, wrap(ego[vehicle.HEADING] - heading)


@inline
def _sense_agents(stage: Stage, traffic: Traffic, state: State, origin: _Origin, out: FeatureBuffers, b: int) -> None:
    agents, order, squares, rows = state.agents[b], state.agent_order[b], state.agent_squares[b], out.agents[b]
    count = len(traffic.halves)
    # An insertion sort, since the order hardly changes between steps.
    for n in range(count):
        i = order[n]
        dx, dy, rise = agents[i, X] - origin[0], agents[i, Y] - origin[1], abs(agents[i, Z] - state.ego_z[b])
        square = dx * dx + dy * dy
        elsewhere = rise > LEVEL_GAP and rise > LEVEL_GAP + STEEPEST * sqrt(square)
        if not agents[i, PRESENT] or square > SIGHT * SIGHT or elsewhere:
            square = math.inf
        while n > 0 and (squares[n - 1] > square or (squares[n - 1] == square and order[n - 1] > i)):
            order[n], squares[n] = order[n - 1], squares[n - 1]
            n -= 1
        order[n], squares[n] = i, square
    for n in range(NEAREST_AGENTS):
        if n >= count or squares[n] == math.inf:
            for column in range(10):
                rows[n, column] = 0.0
            continue
        i = order[n]
        rows[n, 0], rows[n, 1] = _rotated(origin, agents[i, X] - origin[0], agents[i, Y] - origin[1])
        rows[n, 2], rows[n, 3] = _rotated(origin, agents[i, COS], agents[i, SIN])
        rows[n, 4], rows[n, 5] = _rotated(origin, agents[i, VX], agents[i, VY])
        rows[n, 6], rows[n, 7] = 2.0 * traffic.halves[i, 0], 2.0 * traffic.halves[i, 1]
        rows[n, 8], rows[n, 9] = stage.kinds[i], 1.0


@inline
def _sense_map(stage: Stage, segments: Segments, state: State, origin: _Origin, out: FeatureBuffers, b: int) -> None:
    x, y = (floor(origin[0] / _CELL) + 0.5) * _CELL, (floor(origin[1] / _CELL) + 0.5) * _CELL
    chosen, rows, table = state.segments[b], out.segments[b], segments.rows
    if state.segment_cell[b, 0] != x or state.segment_cell[b, 1] != y:
        state.segment_cell[b, 0], state.segment_cell[b, 1] = x, y
        choose_segments(segments, x, y, chosen)
    for n in range(NEAREST_SEGMENTS):
        i = chosen[n]
        if i < 0:
            for column in range(8):
                rows[n, column] = 0.0
            continue
        rows[n, 0], rows[n, 1] = _rotated(origin, table[i, 0] - origin[0], table[i, 1] - origin[1])
        rows[n, 2], rows[n, 3] = _rotated(origin, table[i, 2], table[i, 3])
        signal = stage.signal_of[segments.lane[i]]
        rows[n, 4], rows[n, 5], rows[n, 6] = table[i, 4], table[i, 5], stage.on_route[segments.lane[i]]
        rows[n, 7] = state.signals[b, signal] if signal >= 0 else 0
        if table[i, 4] == STOP_SIGN_LINE:  # green once the ego has stood at it, or a planner would need a memory
            stood = stage.centre_offset - (state.progress[b] - state.stood_at[b])
            rows[n, 7] = _GREEN * (abs(rows[n, 0] + 0.5 * rows[n, 2] - stood) < SIGN_ZONE)
