"""The state of a batch of worlds, and the kernel that advances it."""

from __future__ import annotations

import math
from enum import IntEnum

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.pack import Pack, array
from driving.compiled.wide import WIDTH, lowest_bit, scratch_table
from driving.geometry.boxes import overlap
from driving.geometry.grid import PolygonGrid, grid_at
from driving.geometry.poses import DT, LEVEL_GAP, cos_sin
from driving.geometry.vehicle import tangent
from driving.models.selfplay_files import TERMS
from driving.simulators.vector.stepping import is_off_road
from driving.support.arrays import Array
from driving.traffic import tables
from driving.traffic.rules import NO_EGO
from driving.traffic.steered import bodies as body
from driving.traffic.steered import features
from driving.traffic.steered import roadside as road
from driving.traffic.steered.bodies import CAPACITY, ROWS, box_of, gather_bodies, near_bits
from driving.traffic.steered.features import SIGN, describe, next_line
from driving.traffic.steered.motion import apply_control, inset, project, steering_towards
from driving.traffic.steered.roadside import Roadside, roadside_at
from driving.traffic.step import advance_traffic
from driving.traffic.tables import ACCELERATION, ARC, LEFT, PHASE, SPEED, WHEEL, Traffic, agent_box, traffic_at


class AgentStatus(IntEnum):
    ABSENT = 0  # the world has no such agent
    DRIVING = 1
    GOAL = 2
    COLLISION = 3
    OFFROAD = 4
    TIMEOUT = 5  # or it passed its goal too far away


ABSENT, DRIVING, GOAL, COLLISION, OFFROAD, TIMEOUT = map(int, AgentStatus)
GOAL_RADIUS = 4.0  # m beside the route's end
TRAFFIC, ROADSIDE, GRID = range(3)  # columns of a world's addresses
SENSE, RESET, STEP, SKIP = range(4)  # orders
_PROGRESS, _COLLISION, _OFFROAD, _RED_LIGHT, _COMFORT, _LANE_KEEPING, _SPEED_LIMIT = range(len(TERMS))
_NEAR_MISS = 0.3  # m
_ARC, _ACCELERATION, _SIDEWAYS, _TO_LINE, _LINE_KIND = range(5)  # what an agent had before a step


class Worlds(Pack):
    """Every array has the batch as its first axis. N, A and S are the largest in the batch."""

    step = array(np.int64, 1)
    agents = array(float, 3)  # (B, A, AGENT_COLUMNS) the controlled ones first
    drivers = array(float, 3)  # (B, N, DRIVER_COLUMNS)
    signals = array(np.uint8, 2)  # (B, S)
    status = array(np.uint8, 2)  # (B, N) AgentStatus
    age = array(np.int64, 2)  # (B, N) steps since the agent started


class Exchange(Pack):
    """What the kernel is told, and what it answers."""

    addresses = array(np.int64, 2)  # (B, 3)
    egos = array(float, 2)  # (B, 6) agent 0's first pose, speed, acceleration and steering angle
    deadlines = array(np.int64, 2)  # (B, N) steps
    orders = array(np.int64, 1)
    commands = array(float, 3)  # (B, N, 2)
    before = array(float, 3)  # (B, N, 5)
    features = array(np.float32, 3)  # (B, N, features.SIZE)
    terms = array(float, 3)  # (B, N, len(TERMS)) of the reward, summed over the steps
    ended = array(np.uint8, 2)  # (B, N) how an agent's drive ended in these steps, or 0
    gaps = array(float, 2)  # (B, N) m to whatever is next ahead


@kernel
def advance_worlds(
    begin: int, end: int, io: Exchange, state: Worlds, steps: int, by_offset: bool, respawn: bool
) -> None:
    """A command is an acceleration, and a steering angle or `by_offset` an offset. It holds for `steps` steps."""
    bodies = scratch_table(0.0, ROWS, CAPACITY)
    for b in range(begin, end):
        order = io.orders[b]
        if order == SKIP:
            continue
        traffic, roadside = traffic_at(io.addresses[b, TRAFFIC]), roadside_at(io.addresses[b, ROADSIDE])
        agents, drivers, signals, status = state.agents[b], state.drivers[b], state.signals[b], state.status[b]
        for d in range(len(status)):
            io.ended[b, d] = 0
            for term in range(len(TERMS)):
                io.terms[b, d, term] = 0.0
        if order == RESET:
            _reset(traffic, io.egos[b], state, b)
        for _ in range(steps if order == STEP else 0):
            for d in range(len(traffic.cues)):
                if drivers[d, PHASE] == tables.DRIVING:
                    _obey(traffic, roadside, io, state, b, d, by_offset)
            state.step[b] += 1
            advance_traffic(traffic, state.step[b], agents, drivers, signals, NO_EGO)
            count = gather_bodies(traffic, agents, drivers, bodies)
            for d in range(len(traffic.cues)):
                if status[d] == DRIVING:
                    ending = _judge(traffic, roadside, grid_at(io.addresses[b, GRID]), io, state, b, d, bodies, count)
                    if ending != DRIVING:
                        status[d] = io.ended[b, d] = ending
                        drivers[d, PHASE], agents[d, tables.PRESENT] = tables.GONE, 0.0
        count = gather_bodies(traffic, agents, drivers, bodies)
        for d in range(len(status)):
            if d < len(traffic.cues) and drivers[d, PHASE] == tables.DRIVING:
                if status[d] != DRIVING:
                    status[d], state.age[b, d] = DRIVING, 0
                seen = io.features[b, d]
                gap = describe(traffic, roadside, d, state.step[b], drivers[d], agents[d], signals, bodies, count, seen)
                io.gaps[b, d] = gap
                if order == STEP:
                    limit = roadside.road[tables.sample_at(traffic, d, drivers[d, ARC])[0], road.LIMIT]
                    line = next_line(traffic, d, state.step[b], drivers[d], signals)
                    _judge_outlook(drivers[d, SPEED], limit, gap, line, seen, steps, io.terms[b, d])
                continue
            io.gaps[b, d] = math.inf
            for column in range(features.SIZE):
                io.features[b, d, column] = 0.0
            if respawn and status[d] != ABSENT and order == STEP and _start_is_clear(traffic, d, bodies, count):
                drivers[d, PHASE], drivers[d, tables.DUE], drivers[d, ARC] = tables.WAITING, 0.0, 0.0


@inline
def _reset(traffic: Traffic, ego: Array, state: Worlds, b: int) -> None:
    state.step[b], agent, driver = 0, state.agents[b, 0], state.drivers[b, 0]
    for d in range(state.status.shape[1]):
        state.status[b, d] = ABSENT
    advance_traffic(traffic, 0, state.agents[b], state.drivers[b], state.signals[b], NO_EGO)
    cos, sin = cos_sin(ego[2])
    agent[tables.X], agent[tables.Y], agent[tables.HEADING], agent[tables.COS], agent[tables.SIN] = (
        ego[0],
        ego[1],
        ego[2],
        cos,
        sin,
    )
    agent[tables.VX], agent[tables.VY] = driver[SPEED] * cos, driver[SPEED] * sin
    driver[ACCELERATION], driver[WHEEL] = ego[4], ego[5]
    driver[ARC], driver[LEFT], _, _ = project(traffic, 0, 0.0, ego[0], ego[1], 2)


@inline
def _sideways(roadside: Roadside, d: int, driver: Array) -> float:
    """m/s²."""
    return float(driver[SPEED] * driver[SPEED] * tangent(driver[WHEEL]) / roadside.axles[d, 1])


@inline
def _obey(traffic: Traffic, roadside: Roadside, io: Exchange, state: Worlds, b: int, d: int, by_offset: bool) -> None:
    driver, agent, before = state.drivers[b, d], state.agents[b, d], io.before[b, d]
    before[_ARC], before[_ACCELERATION], before[_SIDEWAYS] = (
        driver[ARC],
        driver[ACCELERATION],
        _sideways(roadside, d, driver),
    )
    before[_TO_LINE], before[_LINE_KIND] = next_line(traffic, d, state.step[b], driver, state.signals[b])
    # One that has just entered again rolls on until it has been seen.
    push, turn = (io.commands[b, d, 0], io.commands[b, d, 1]) if state.status[b, d] == DRIVING else (0.0, 0.0)
    steering = steering_towards(traffic, roadside, d, driver, agent[tables.HEADING], turn) if by_offset else turn
    apply_control(traffic, roadside, d, driver, agent, push, steering)


@helper
def _judge(
    traffic: Traffic,
    roadside: Roadside,
    grid: PolygonGrid,
    io: Exchange,
    state: Worlds,
    b: int,
    d: int,
    bodies: Array,
    count: int,
) -> int:
    """Add a step to an agent's reward, and give its status."""
    driver, before, terms = state.drivers[b, d], io.before[b, d], io.terms[b, d]
    state.age[b, d] += 1
    if driver[PHASE] != tables.DRIVING:  # it has left the end of its path
        terms[_PROGRESS] += 0.01 * (tables.length_of(traffic, d) - before[_ARC])
        return GOAL if abs(driver[LEFT]) <= GOAL_RADIUS else TIMEOUT
    speed, gained = driver[SPEED], driver[ARC] - before[_ARC]
    left = driver[LEFT] - inset(traffic, roadside, d, driver[ARC])
    here = roadside.road[tables.sample_at(traffic, d, driver[ARC])[0]]
    sideways = _sideways(roadside, d, driver)
    jerks = (driver[ACCELERATION] - before[_ACCELERATION]) ** 2 + 0.3 * (sideways - before[_SIDEWAYS]) ** 2
    oncoming = abs(left) > 1.0 and here[road.BESIDE + (left < 0.0)] < 0.0
    terms[_PROGRESS] += 0.01 * gained
    terms[_COMFORT] -= 2e-4 * (driver[ACCELERATION] ** 2 + 1.5 * sideways**2 + 0.25 * jerks / (DT * DT))
    terms[_LANE_KEEPING] -= (3e-3 * (min(abs(left), 1.0) + min(abs(left), 0.5)) + 2e-3 * oncoming) * min(
        0.3 + 0.1 * speed, 1.0
    )
    terms[_SPEED_LIMIT] -= 1e-3 * max(speed - 0.93 * here[road.LIMIT], 0.0) ** 2
    if before[_TO_LINE] - gained <= -1.0 - traffic.halves[d, 0]:
        terms[_RED_LIGHT] -= 2.5 * (before[_LINE_KIND] == tables.RED) + 0.6 * (before[_LINE_KIND] == SIGN)
    if (before[_LINE_KIND] == SIGN and before[_TO_LINE] < 0.0) or (
        before[_LINE_KIND] == tables.RED and before[_TO_LINE] < -0.5
    ):
        terms[_RED_LIGHT] -= 0.05 * gained

    box, z = agent_box(traffic, state.agents[b], d), state.agents[b, d, tables.Z]
    wider = box[0], box[1], box[2], box[3], box[4] + _NEAR_MISS, box[5] + _NEAR_MISS
    hit = close = False
    for first in range(0, count, WIDTH):
        near = near_bits(bodies, first, count, box[0], box[1], wider[4] + wider[5])
        while near:
            n, near = first + lowest_bit(near), near & (near - 1)
            other = int(bodies[body.AGENT, n])
            # What is replayed cannot see the agent, so walking into one that stands is no collision of that agent.
            counts = other != d and (speed > 0.1 or other < len(traffic.cues))
            if counts and abs(bodies[body.Z, n] - z) <= LEVEL_GAP and overlap(wider, box_of(bodies, n)):
                close, hit = True, hit or overlap(box, box_of(bodies, n))
    terms[_COLLISION] -= 0.002 * speed * close + (3.0 + 0.15 * speed) * hit
    if hit:
        return COLLISION
    room = here[road.ROOM + (left < 0.0)] - abs(left) - box[5]
    terms[_OFFROAD] -= 0.012 * min(max(1.0 - room / 0.8, 0.0), 2.0) * min(abs(left) / 0.5, 1.0)
    if is_off_road(grid, box):
        terms[_OFFROAD] -= 3.0
        return OFFROAD
    return TIMEOUT if state.age[b, d] >= io.deadlines[b, d] else DRIVING


@inline
def _judge_outlook(
    speed: float, limit: float, gap: float, line: tuple[float, int], seen: Array, steps: int, terms: Array
) -> None:
    """The parts of the reward that come from an agent's features, for all `steps` that led to them."""
    closeness = min(max(1.0 - gap / (2.5 + 1.2 * speed), 0.0), 1.0)
    terms[_COLLISION] -= steps * (0.006 * closeness + 0.015 * seen[features.RISK] * min(speed / 3.0, 1.0))
    terms[_COLLISION] -= steps * 0.03 * max(seen[features.BRAKING] - 0.55, 0.0)
    to_line, kind = line
    if not (kind in (tables.RED, tables.YELLOW) and min(to_line, gap) < 8.0):  # it has no light to wait for
        terms[_PROGRESS] -= steps * 0.008 * max(1.0 - speed / min(3.0, 0.7 * limit), 0.0)
    if kind in (tables.RED, SIGN):  # by how much more than 2 m/s² it will have to brake
        terms[_RED_LIGHT] -= steps * 0.005 * min(max(speed * speed / (2.0 * max(to_line, 0.3)) - 2.0, 0.0), 6.0)


@inline
def _start_is_clear(traffic: Traffic, d: int, bodies: Array, count: int) -> bool:
    """No other agent is at an agent's start, or will be within 3 s."""
    start = traffic.samples[traffic.paths[d, tables.FIRST_SAMPLE]]
    for n in range(count):
        if bodies[body.AGENT, n] >= len(traffic.cues):
            break
        dx, dy = start[tables.X] - bodies[body.X, n], start[tables.Y] - bodies[body.Y, n]
        vx, vy = bodies[body.VX, n], bodies[body.VY, n]
        time = min(max((dx * vx + dy * vy) / (vx * vx + vy * vy + 1e-6), 0.0), 3.0)
        if (dx - time * vx) ** 2 + (dy - time * vy) ** 2 < 100.0:
            return False
    return True
