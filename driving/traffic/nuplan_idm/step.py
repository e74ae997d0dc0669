"""One step of the vehicles, one after another, each behind the nearest shape on its path."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.compiled.wide import scratch_table
from driving.geometry.boxes import Box, distance, overlap, segment_box
from driving.geometry.poses import DT, LEVEL_GAP
from driving.geometry.rings import MOST_POINTS, append_strip, bounds_along, gap_between, touches_box, write_box
from driving.support.arrays import Array
from driving.traffic import tables as live
from driving.traffic.idm import idm_acceleration
from driving.traffic.nuplan_idm.paths import extend_path, lane_in, light_of, pose_at, start_of_rest, write_line
from driving.traffic.nuplan_idm.tables import (
    AGENT,
    ALONG,
    ARC,
    BOUNDS,
    BOX,
    END,
    END_STOP,
    FIRST_STOP,
    FLOOR,
    FROM,
    LANE_COUNT,
    LANES,
    LAST_POINT,
    ORIGIN,
    SPEED,
    TARGET,
    TO,
    LaneTraffic,
)
from driving.traffic.rules import Ego
from driving.traffic.tables import PRESENT, RED, Traffic, agent_box, log_row

# The devkit's `idm_agents_observation.yaml`.
_GAP, _HEADWAY, _ACCELERATION, _BRAKING = 1.0, 1.5, 1.0, 2.0  # m, s, m/s², m/s²
_LEAST_PATH, _RADIUS = 20.0, 100.0  # m
_HEEDED_LANES = 5  # the last of a path, whose red lights count

_CORRIDOR_POINTS, _FOOTPRINT_POINTS = 2048, 320  # 512 m and 80 m of nuPlan's lines
_PIECE = 32  # segments of a corridor that share a bounding box
_PIECES = _CORRIDOR_POINTS // _PIECE
_SLOPE = 0.1  # by which a road may climb to an obstacle


@helper
def start_vehicles(table: LaneTraffic, traffic: Traffic, agents: Array, vehicles: Array) -> None:
    for v in range(len(table.starts)):
        start, vehicle = table.starts[v], vehicles[v]
        vehicle[AGENT], vehicle[LANES], vehicle[ARC], vehicle[SPEED], vehicle[TARGET] = (
            start[0],
            start[1],
            start[2],
            start[3],
            start[4],
        )
        vehicle[ORIGIN] = vehicle[FLOOR] = vehicle[FROM] = vehicle[TO] = 0.0
        vehicle[LANE_COUNT], vehicle[END] = 1, table.points[table.lanes[int(start[1]), LAST_POINT], ALONG]
        _place(table, vehicle, agents[int(start[0])])
        halves = traffic.halves[int(start[0])]
        box = start[5], start[6], math.cos(start[7]), math.sin(start[7]), halves[0], halves[1]
        _show(vehicle, box, box)


@helper
def advance_vehicles(table: LaneTraffic, traffic: Traffic, step: int, agents: Array, vehicles: Array, ego: Ego) -> None:
    """Bring the vehicles to `step`. They see that step's log and lights, and the ego of the step before."""
    for vehicle in vehicles[: len(table.starts)]:
        agent = agents[int(vehicle[AGENT])]
        if math.hypot(agent[live.X] - ego[0][0], agent[live.Y] - ego[0][1]) > _RADIUS:
            agent[PRESENT] = 0.0
    for v in range(len(table.starts)):
        vehicle = vehicles[v]
        agent, halves = agents[int(vehicle[AGENT])], traffic.halves[int(vehicle[AGENT])]
        if not agent[PRESENT]:
            continue
        extend_path(table, traffic, vehicle, _LEAST_PATH + _HEADWAY * vehicle[TARGET], step, ego[3])
        gap, lead_speed = _leader(table, traffic, step, agents, vehicles, v, ego)
        gap = vehicle[END] - vehicle[ARC] - halves[0] if gap == math.inf else gap
        if table.limits[lane_in(vehicle, -1)] > 0.0:
            vehicle[TARGET] = table.limits[lane_in(vehicle, -1)]
        speed, drag = vehicle[SPEED], (vehicle[SPEED] / vehicle[TARGET]) ** 4
        push = idm_acceleration(speed, drag, max(gap, _GAP), lead_speed, _GAP, _HEADWAY, _ACCELERATION, _BRAKING)
        vehicle[ARC] += DT * speed
        vehicle[SPEED] = max(speed + DT * min(max(push, -_BRAKING), _ACCELERATION), 0.0)
        _place(table, vehicle, agent)
        _project(table, vehicle, agent_box(traffic, agents, int(vehicle[AGENT])))


@inline
def _place(table: LaneTraffic, vehicle: Array, agent: Array) -> None:
    agent[live.X], agent[live.Y], agent[live.Z], heading = pose_at(table, vehicle, min(vehicle[ARC], vehicle[END]))
    cos, sin = math.cos(heading), math.sin(heading)
    agent[live.HEADING], agent[live.COS], agent[live.SIN], agent[PRESENT] = heading, cos, sin, 1.0
    agent[live.VX], agent[live.VY] = vehicle[SPEED] * cos, vehicle[SPEED] * sin


@inline
def _show(vehicle: Array, box: Box, bounds: Box) -> None:
    for n in range(4):
        vehicle[BOX + n] = box[n]
    for n in range(6):
        vehicle[BOUNDS + n] = bounds[n]


@inline
def _box_in(row: Array, column: int) -> Box:
    return row[column], row[column + 1], row[column + 2], row[column + 3], row[column + 4], row[column + 5]


@helper
def _project(table: LaneTraffic, vehicle: Array, box: Box) -> None:
    """Its footprint is its box, and its path from its tail to where its nose will be in a headway."""
    vehicle[FROM] = start_of_rest(table, vehicle, vehicle[ARC] - box[4])
    vehicle[TO] = min(vehicle[ARC] + box[4] + _HEADWAY * vehicle[SPEED], vehicle[END])
    points = scratch_table(0.0, _CORRIDOR_POINTS, 2)
    count = write_line(table, vehicle, vehicle[FROM], vehicle[TO], points[2:])
    for end in range(2):
        points[end, 0], points[end, 1] = (
            box[0] + (2 * end - 1) * box[4] * box[2],
            box[1] + (2 * end - 1) * box[4] * box[3],
        )
    _show(vehicle, box, _bounds(points[: count + 2], box[5]))


@inline
def _bounds(line: Array, margin: float) -> Box:
    chord = segment_box(line[0, 0], line[0, 1], line[-1, 0], line[-1, 1])
    return bounds_along(line, chord[2], chord[3], margin)


@helper
def _write_footprint(table: LaneTraffic, traffic: Traffic, vehicle: Array, shape: Array) -> int:
    halves, line = traffic.halves[int(vehicle[AGENT])], scratch_table(0.0, _FOOTPRINT_POINTS, 2)
    count = write_box((vehicle[BOX], vehicle[BOX + 1], vehicle[BOX + 2], vehicle[BOX + 3], halves[0], halves[1]), shape)
    points = write_line(table, vehicle, vehicle[FROM], vehicle[TO], line) if vehicle[TO] > vehicle[FROM] else 0
    return append_strip(line[:points], halves[1], shape, count) if points > 1 else count


@helper
def _leader(
    table: LaneTraffic, traffic: Traffic, step: int, agents: Array, vehicles: Array, v: int, ego: Ego
) -> tuple[float, float]:
    """The gap from a vehicle's footprint to the nearest shape in its corridor, or infinity, and that one's speed."""
    vehicle, line, pieces = vehicles[v], scratch_table(0.0, _CORRIDOR_POINTS, 2), scratch_table(0.0, _PIECES, 6)
    me, width = agents[int(vehicle[AGENT])], traffic.halves[int(vehicle[AGENT]), 1]
    line = line[: write_line(table, vehicle, start_of_rest(table, vehicle, vehicle[ARC]), vehicle[END], line)]
    pieces = pieces[: (len(line) + _PIECE - 2) // _PIECE]
    for n in range(len(pieces)):
        piece = _bounds(line[n * _PIECE : (n + 1) * _PIECE + 1], width)
        for column in range(6):
            pieces[n, column] = piece[column]
    corridor, own_bounds = _bounds(line, width), _box_in(vehicle, BOUNDS)
    own, other, own_count = scratch_table(0.0, MOST_POINTS, 2), scratch_table(0.0, MOST_POINTS, 2), 0
    least, lead_speed = math.inf, 0.0

    # The other vehicles, then the ego, the obstacles, and the stop areas of each lane that the vehicle heeds.
    count, log = len(table.starts), traffic.log[log_row(traffic, step)]
    for n in range(count + 1 + len(table.obstacles)):
        if n < count:
            source, i, bounds = agents, int(vehicles[n, AGENT]), _box_in(vehicles[n], BOUNDS)
        elif n > count:
            i = table.obstacles[n - count - 1]
            source = agents if traffic.driven[i] else log
            bounds = agent_box(traffic, source, i)
        else:
            source, i, bounds = agents, -1, ego[0]
        if n == v or (i >= 0 and not source[i, PRESENT]) or not overlap(corridor, bounds):
            continue
        climb = abs((ego[2] if i < 0 else source[i, live.Z]) - me[live.Z]) - LEVEL_GAP
        if climb > _SLOPE * math.hypot(bounds[0] - me[live.X], bounds[1] - me[live.Y]):
            continue
        if not _near(pieces, bounds) or distance(own_bounds, bounds) >= least:
            continue
        shape = other[: _write_footprint(table, traffic, vehicles[n], other) if n < count else write_box(bounds, other)]
        if _in_corridor(line, pieces, width, shape, bounds):
            own_count = own_count or _write_footprint(table, traffic, vehicle, own)
            gap = gap_between(own[:own_count], own_bounds, shape, bounds)
            if gap < least:
                cos, sin = (bounds[2], bounds[3]) if i < 0 else (source[i, live.COS], source[i, live.SIN])
                speed = vehicles[n, SPEED] if n < count else ego[1] if n == count else 0.0
                least, lead_speed = gap, speed * (cos * me[live.COS] + sin * me[live.SIN])

    for slot in range(max(int(vehicle[LANE_COUNT]) - _HEEDED_LANES, 0), int(vehicle[LANE_COUNT])):
        lane = lane_in(vehicle, slot)
        is_red = light_of(table, traffic, lane, step, ego[3]) == RED
        for stop in range(table.lanes[lane, FIRST_STOP], table.lanes[lane, END_STOP] if is_red else 0):
            shape = table.stop_points[table.stops[stop, 0] : table.stops[stop, 1]]
            bounds = bounds_along(shape, me[live.COS], me[live.SIN], 0.0)
            if _in_corridor(line, pieces, width, shape, bounds):
                own_count = own_count or _write_footprint(table, traffic, vehicle, own)
                gap = gap_between(own[:own_count], own_bounds, shape, bounds)
                if gap < least:
                    least, lead_speed = gap, 0.0
    return least, lead_speed


@inline
def _near(pieces: Array, bounds: Box) -> bool:
    near = False
    for n in range(len(pieces)):
        near = near or overlap(_box_in(pieces[n], 0), bounds)
    return near


@helper
def _in_corridor(line: Array, pieces: Array, half_width: float, shape: Array, bounds: Box) -> bool:
    for n in range(len(pieces)):
        if overlap(_box_in(pieces[n], 0), bounds):
            for k in range(n * _PIECE, min((n + 1) * _PIECE, len(line) - 1)):
                x, y, cos, sin, half_length, _ = segment_box(line[k, 0], line[k, 1], line[k + 1, 0], line[k + 1, 1])
                box = x, y, cos, sin, half_length, half_width
                if overlap(box, bounds) and touches_box(shape, box):
                    return True
    return False
