"""The kernels that track plans and advance a batch."""

from __future__ import annotations

import functools
import math

import numpy as np

from driving.compiled.jit import inline, kernel
from driving.compiled.wide import WIDTH, element, scratch_table, splat, with_element
from driving.geometry.boxes import Box, corner, overlap
from driving.geometry.grid import DRIVABLE, PolygonGrid, grid_at, is_paved, roles_at
from driving.geometry.path import PathIndex, follow, nearest_on, path_at
from driving.geometry.poses import DT, LEVEL_GAP, cos_sin, seen_from, wrap
from driving.geometry.tracker import PLAN_ROWS, densify, fit_profiles, speed_fit, track
from driving.geometry.vehicle import (
    AX,
    AY,
    HEADING,
    MAX_CONTROL,
    MAX_STEERING,
    STATE_SIZE,
    STEERING,
    STEERING_GAIN,
    STEERING_RATE,
    VX,
    VY,
    YAW_ACCELERATION,
    YAW_RATE,
    X,
    Y,
    actuate,
    move,
    tangent,
)
from driving.scene.polyline_features import PAST_COLUMNS
from driving.simulators.vector.state import GRID, PATH, STAGE, TRAFFIC, FeatureBuffers, Inputs, Stage, State, stage_at
from driving.support.arrays import Array
from driving.traffic import tables as agent
from driving.traffic.rules import Ego
from driving.traffic.step import advance_traffic
from driving.traffic.tables import Traffic, agent_box, traffic_at

# What to do with a row. TRACK's commands are an acceleration and a steering rate; CONTROL's, a steering angle.
# START is a RESET to the ego's state in the commands. PLACE takes its next state from them, because another simulator
# has moved it. SENSE only has its features written.
SKIP, SENSE, RESET, START, TRACK, CONTROL, PLACE = range(7)

MAX_PLAN_STEPS = 100
_DENSE_COLUMNS = MAX_PLAN_STEPS + 1
_PUSH, _TWITCH = 0.15, 0.035  # m/s² and rad: the leaderboard's noise on throttle and steering
_STANDING, STOOD = 0.1, 0.08  # m/s: being blocked, and safely below that
_OVERRUN, _LOST = 1.0, 35.0  # m; a little beyond the scorer's limits, so that it sees them passed


@functools.lru_cache(maxsize=16)
def tracker_tables(times: bytes) -> tuple[Array, Array]:
    """A plan's times (T,) from their bytes, and the factors of the fit of its speeds."""
    seconds = np.frombuffer(times).copy()
    return seconds, speed_fit(min(max(int(seconds[-1] / DT + 1e-6), 1), MAX_PLAN_STEPS), navsim=False)


@kernel
def plan_along(poses: Array, state: State, rows: Array, plans: Array) -> int:
    """Count and list the rows that have not ended. `plans` (B, 3 T) gets their next world `poses`, in their frames."""
    count = 0
    for b in range(len(rows)):
        if not state.ended[b]:
            plan, rows[count] = plans[count], b
            for k in range(len(plan) // 3):
                pose = poses[b, state.step[b] + k]
                plan[3 * k], plan[3 * k + 1], plan[3 * k + 2] = seen_from(state.ego[b], pose[0], pose[1], pose[2])
            count += 1
    return count


@kernel
def track_plans(
    begin: int, end: int, plans: Array, times: Array, factors: Array, rows: Array, inputs: Inputs, state: State
) -> None:
    """Order rows (n,) to TRACK their plans (n, 3 T), in blocks of eight."""
    zero = splat(0.0)
    dense = scratch_table(zero, PLAN_ROWS, _DENSE_COLUMNS)
    for first in range(begin * WIDTH, end * WIDTH, WIDTH):
        densify(plans, first, times, len(factors), dense)
        fit_profiles(dense, factors)
        speed = steering = wheelbase = zero
        for i in range(WIDTH):
            b = rows[min(first + i, len(rows) - 1)]
            speed, steering = (
                with_element(speed, i, state.ego[b, VX]),
                with_element(steering, i, state.ego[b, STEERING]),
            )
            wheelbase = with_element(wheelbase, i, stage_at(inputs.addresses[b, STAGE]).wheelbase)
        push, turn = track(dense, len(factors), 0, (zero, zero, zero), speed, steering, wheelbase)
        for i in range(min(WIDTH, len(rows) - first)):
            b = rows[first + i]
            inputs.orders[b], inputs.commands[b, 0], inputs.commands[b, 1] = TRACK, element(push, i), element(turn, i)


@kernel
def advance_rows(begin: int, end: int, inputs: Inputs, state: State, _features: FeatureBuffers) -> None:
    """It has the arguments of `sense_rows`, since `run_rows` calls both alike."""
    addresses, commands = inputs.addresses, inputs.commands
    for b in range(begin, end):
        order, ego = inputs.orders[b], state.ego[b]
        if order <= SENSE or (order >= TRACK and state.ended[b]):
            continue
        stage, traffic = stage_at(addresses[b, STAGE]), traffic_at(addresses[b, TRAFFIC])
        path = path_at(addresses[b, PATH])
        if order >= TRACK:
            state.step[b] += 1
        else:
            _reset(stage, path, state, b, commands[b] if order == START else stage.ego)
        state.before[b, 0], state.before[b, 1], state.before[b, 2] = state.progress[b], ego[AX], ego[VX] * ego[YAW_RATE]
        seen = ego_as_seen(stage, state, b)
        box = seen[0]
        advance_traffic(traffic, state.step[b], state.agents[b], state.drivers[b], state.signals[b], seen)
        if order == PLACE:
            for column in range(STATE_SIZE):
                ego[column] = commands[b, column]
        elif order >= TRACK:
            _drive(stage, ego, box, commands[b, 0], commands[b, 1], order == CONTROL, state.disturbance[b])
        if order >= TRACK:
            box = ego_box(stage, ego)
        state.route_segment[b], state.progress[b] = follow(path, state.route_segment[b], ego[X], ego[Y])
        state.ego_z[b] = path.z[state.route_segment[b]]
        state.collision[b] = overlapped_agent(traffic, state.agents[b], box, state.ego_z[b])
        state.offroad[b] = is_off_road(grid_at(addresses[b, GRID]), box)
        if abs(ego[VX]) < STOOD:
            state.stood_at[b] = state.progress[b]
        state.ended[b] = _has_ended(stage, path, state, b)
        _disturb(stage, state, b)
        if state.ego_trace.shape[1]:
            _record(traffic, state, b)
        if state.agent_past.shape[1]:
            _remember(stage, traffic, state, b)


@inline
def _reset(stage: Stage, path: PathIndex, state: State, b: int, ego: Array) -> None:
    state.step[b], state.route_segment[b], state.segment_cell[b, 0] = 0, stage.first_segment, math.inf
    for column in range(STATE_SIZE):
        state.ego[b, column] = ego[column]
    for i in range(state.agent_order.shape[1]):
        state.agent_order[b, i] = i
    state.progress[b] = follow(path, stage.first_segment, ego[X], ego[Y])[1]
    state.ego_z[b], state.standing[b], state.stood_at[b] = path.z[stage.first_segment], 0, -math.inf


@inline
def _has_ended(stage: Stage, path: PathIndex, state: State, b: int) -> bool:
    """At the last step; or on a route with a goal: past it, blocked, or lost."""
    ego = state.ego[b]
    state.standing[b] = state.standing[b] + 1 if abs(ego[VX]) < _STANDING else 0
    arrived = state.progress[b] + stage.centre_offset > stage.goal + _OVERRUN
    lost = nearest_on(path.segments, state.route_segment[b], ego[X], ego[Y])[0] > _LOST * _LOST
    return state.step[b] >= stage.steps or (
        stage.goal < math.inf and (arrived or lost or state.standing[b] > stage.patience)
    )


@inline
def _disturb(stage: Stage, state: State, b: int) -> None:
    """One push and one twitch of the wheel for each span, drawn from the seed."""
    state.disturbance[b, 0] = state.disturbance[b, 1] = 0.0
    for n in range(len(stage.disturbances)):
        if stage.disturbances[n, 0] <= state.progress[b] < stage.disturbances[n, 1]:
            cos, sin = cos_sin(2.399963 * (stage.seed % 1000 + 7 * n))  # the golden angle spreads the draws
            state.disturbance[b, 0], state.disturbance[b, 1] = _PUSH * cos, math.copysign(_TWITCH, sin)


@inline
def ego_box(stage: Stage, ego: Array) -> Box:
    cos, sin = cos_sin(ego[HEADING])
    x, y = ego[X] + stage.centre_offset * cos, ego[Y] + stage.centre_offset * sin
    return x, y, cos, sin, stage.half_length, stage.half_width


@inline
def ego_as_seen(stage: Stage, state: State, b: int) -> Ego:
    return ego_box(stage, state.ego[b]), state.ego[b, VX], state.ego_z[b], state.progress[b], state.standing[b]


@inline
def _drive(stage: Stage, ego: Array, box: Box, push: float, turn: float, direct: bool, noise: Array) -> None:
    before, steering = ego[VX], ego[STEERING]
    if direct:
        push = min(max(push, -MAX_CONTROL), MAX_CONTROL)
        turn = (min(max(turn, -MAX_STEERING), MAX_STEERING) - steering) / DT
    # The noise acts on the wheels, behind the controller's back.
    push += noise[0]
    turning = before * tangent(steering + noise[1]) / stage.wheelbase
    ego[X], ego[Y], heading = move(ego[X], ego[Y], ego[HEADING], box[2], box[3], before, turning)
    speed, acceleration, steering = actuate(before, ego[AX], steering, push, turn)
    if direct and speed < 0.0 and acceleration < 0.0:
        speed = min(before, 0.0)
        acceleration = (speed - before) / DT
    turning = speed * tangent(steering) / stage.wheelbase
    ego[HEADING], ego[VX], ego[VY], ego[AX], ego[AY] = wrap(heading), speed, 0.0, acceleration, 0.0
    ego[STEERING], ego[STEERING_RATE] = steering, STEERING_GAIN * turn
    ego[YAW_RATE], ego[YAW_ACCELERATION] = turning, (turning - ego[YAW_RATE]) / DT


@inline
def overlapped_agent(traffic: Traffic, agents: Array, ego: Box, z: float) -> int:
    for i in range(len(traffic.halves)):
        dx, dy = agents[i, agent.X] - ego[0], agents[i, agent.Y] - ego[1]
        reach = ego[4] + ego[5] + traffic.halves[i, 0] + traffic.halves[i, 1]
        near = dx * dx + dy * dy <= reach * reach and agents[i, agent.PRESENT] > 0.0
        if near and abs(agents[i, agent.Z] - z) <= LEVEL_GAP and overlap(ego, agent_box(traffic, agents, i)):
            return i
    return -1


@inline
def is_off_road(grid: PolygonGrid, ego: Box) -> bool:
    for index in range(4):
        x, y = corner(ego, index)
        if not is_paved(grid, x, y) and not roles_at(grid, grid.roles, DRIVABLE, x, y):
            return True
    return False


@inline
def _remember(stage: Stage, traffic: Traffic, state: State, b: int) -> None:
    """Write this step into the ring of agents' states, and at a scene's start the log's steps before it."""
    ring, agents = state.agent_past[b], state.agents[b]
    for i in range(len(traffic.halves)):
        now = ring[state.step[b] % len(ring), i]
        for column in range(PAST_COLUMNS - 1):
            now[column] = agents[i, column]
        now[PAST_COLUMNS - 1] = agents[i, agent.PRESENT]
        for back in range(1, len(ring) if state.step[b] == 0 else 0):
            for column in range(PAST_COLUMNS):
                ring[len(ring) - back, i, column] = stage.past[len(stage.past) - back, i, column]


@inline
def _record(traffic: Traffic, state: State, b: int) -> None:
    step, agents = state.step[b], state.agents[b]
    for column in range(STATE_SIZE):
        state.ego_trace[b, step, column] = state.ego[b, column]
    state.ego_trace[b, step, STATE_SIZE] = state.ego_z[b]
    trace = state.agent_trace[b, step]
    for i in range(len(traffic.halves)):
        state.presence_trace[b, step, i] = agents[i, agent.PRESENT] > 0.0
        for column in range(6):
            trace[i, column] = agents[i, column] if agents[i, agent.PRESENT] else 0.0
    for s in range(traffic.signals.shape[1]):
        state.signal_trace[b, step, s] = state.signals[b, s]
