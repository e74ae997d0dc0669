"""PDM-Closed's proposals: IDM along a path, at several target speeds, behind whatever is forecast to block it."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.wide import scratch, scratch_table, sqrt
from driving.geometry import vehicle
from driving.geometry.boxes import Box, distance, overlap, segment_box
from driving.geometry.grid import LANE, PolygonGrid, polygons_at
from driving.geometry.path import (
    ARC,
    DX,
    DY,
    RADIUS,
    RUN,
    PathIndex,
    X,
    Y,
    nearest_on,
    path_length,
    pose_on,
    project,
    segment_at,
    walk_to,
)
from driving.geometry.poses import DT, cos_sin
from driving.metrics.pdm.frame import AGENT_STEPS, OVERLAPS_AT_START, STATES, Frame, agent_box
from driving.support.arrays import Array
from driving.traffic.idm import idm_acceleration

MAX_OBSTACLES = 192  # the forecast's 135 objects, and red lights
MAX_SPEEDS = 8
_CORRIDOR_SECONDS = 5.0
_MIN_GAP, _HEADWAY, _ACCELERATION, _BRAKING = 1.0, 1.5, 1.5, 3.0  # m, s, m/s², m/s²
_FREE = -math.inf

# The corridor: its first and last point on the path, and the squares on its ends.
_Corridor = tuple[int, int, Box, Box]


@kernel
def propose(
    frame: Frame, grid: PolygonGrid, path: PathIndex, leads: Array, targets: Array, quirks: bool, out: Array
) -> None:
    """World poses `out` (len(targets), STATES or more, 3), against a frame that holds a forecast.

    `leads` (A + R, 2) has each agent's velocity along its own heading, then each red polygon's centroid.
    With `quirks` it is NAVSIM's: a first step that brakes, speeds below zero, and values that carry over.
    """
    agents, count = len(frame.flags), min(len(leads), MAX_OBSTACLES)
    start = project(path, frame.ego[vehicle.X], frame.ego[vehicle.Y])[0]
    seconds = max(_CORRIDOR_SECONDS, DT * (out.shape[1] - 1))
    corridor = _corridor(path, start, start + seconds * targets[len(targets) - 1], frame.half_width)
    blocks_at = scratch(0.0, MAX_OBSTACLES)  # arc length of each obstacle in the corridor
    arc, speed, segment = scratch(0.0, MAX_SPEEDS), scratch(0.0, MAX_SPEEDS), scratch(0, MAX_SPEEDS)
    leader = scratch_table(0.0, MAX_SPEEDS, 3)  # arc length, speed, rear length
    due = scratch(0.0, MAX_OBSTACLES)  # the step from which an agent must be looked at again
    for i in range(agents):
        due[i] = 0.0
    for i in range(agents, count):
        polygon = frame.red_polygons[i - agents]
        blocking = _light_blocks(frame, grid, path, corridor, polygon)
        blocks_at[i] = project(path, leads[i, 0], leads[i, 1])[0] if blocking else _FREE
    for p in range(len(targets)):
        arc[p], speed[p], segment[p] = start, frame.ego[vehicle.VX], segment_at(path, start)
        leader[p, 0] = leader[p, 1] = leader[p, 2] = 0.0
    for k in range(out.shape[1]):
        if k > 0 and (k % 2 == 0 or (k == 1 and not quirks)):
            for i in range(agents):
                if k >= due[i]:
                    box, pace = _forecast_box(frame, i, k), DT * (abs(leads[i, 0]) + abs(leads[i, 1]))
                    room = _room(path, corridor, box)
                    # One that stands stays as it is, and one that is far off need not be looked at for some steps.
                    due[i] = k + max(room, 0.0) / pace - 1.0 if pace > 0.0 else math.inf
                    blocking = (
                        room <= 0.0 and not frame.flags[i] & OVERLAPS_AT_START and _in_corridor(path, corridor, box)
                    )
                    blocks_at[i] = project(path, box[0], box[1])[0] if blocking else _FREE
            lead_speed = lead_rear = 0.0
            for p in range(len(targets)):
                if not quirks or k >= STATES:
                    lead_speed = lead_rear = 0.0
                cos, sin = cos_sin(out[p, k - 1, 2])
                x, y = out[p, k - 1, 0] + frame.centre_offset * cos, out[p, k - 1, 1] + frame.centre_offset * sin
                ego = x, y, cos, sin, frame.half_length, frame.half_width
                nearest, gap = -1, math.inf
                for i in range(count):
                    if blocks_at[i] > arc[p]:
                        if i < agents:
                            its_gap = distance(ego, _forecast_box(frame, i, k))
                        else:
                            its_gap = _polygon_distance(grid, frame.red_polygons[i - agents], ego)
                        if its_gap < gap:
                            nearest, gap = i, its_gap
                if nearest < 0:
                    lead_rear = frame.half_length
                elif nearest < agents:
                    lead_speed = leads[nearest, 0] * cos + leads[nearest, 1] * sin
                leader[p, 0] = path_length(path) if nearest < 0 else arc[p] + gap
                leader[p, 1], leader[p, 2] = lead_speed, lead_rear
        for p in range(len(targets)):
            if k > 0:
                gap = max(leader[p, 0] - arc[p] - leader[p, 2], _MIN_GAP)
                drag = (speed[p] / targets[p]) ** 10
                change = idm_acceleration(
                    speed[p], drag, gap, leader[p, 1], _MIN_GAP, _HEADWAY, _ACCELERATION, _BRAKING
                )
                arc[p] += DT * speed[p]
                speed[p] += DT * min(max(change, -_BRAKING), _ACCELERATION)
                speed[p] = speed[p] if quirks else max(speed[p], 0.0)
            clipped = min(max(arc[p], 1e-5), path_length(path))
            segment[p] = walk_to(path, segment[p], clipped)
            out[p, k, 0], out[p, k, 1], out[p, k, 2] = pose_on(path, segment[p], clipped)


@inline
def _forecast_box(frame: Frame, agent: int, k: int) -> Box:
    """Beyond the frame's last step, the forecast goes on as it began."""
    if k < AGENT_STEPS:
        return agent_box(frame, agent, k)
    first, next_, pairs = agent_box(frame, agent, 0), agent_box(frame, agent, 2), k // 2
    x, y = first[0] + pairs * (next_[0] - first[0]), first[1] + pairs * (next_[1] - first[1])
    return x, y, first[2], first[3], first[4], first[5]


@helper
def _row_box(rows: Array, i: int) -> Box:
    return segment_box(rows[i, X], rows[i, Y], rows[i, X] + rows[i, DX], rows[i, Y] + rows[i, DY])


@inline
def _corridor(path: PathIndex, start: float, end: float, half_width: float) -> _Corridor:
    rows = path.segments
    first, last = segment_at(path, start), segment_at(path, end) + 1
    first += rows[first, ARC] < start
    last -= rows[last, ARC] > end
    if rows[last, ARC] <= rows[first, ARC]:
        first, last = segment_at(path, start), segment_at(path, end) + 1
    while first < last - 1 and rows[first + 1, ARC] == rows[first, ARC]:
        first += 1
    while first < last - 1 and rows[last - 1, ARC] == rows[last, ARC]:
        last -= 1
    head, tail, half = _row_box(rows, first), _row_box(rows, last - 1), 0.5 * half_width
    back = rows[first, X] - half * head[2], rows[first, Y] - half * head[3], head[2], head[3], half, half_width
    front = rows[last, X] + half * tail[2], rows[last, Y] + half * tail[3], tail[2], tail[3], half, half_width
    return first, last, back, front


@inline
def _room(path: PathIndex, corridor: _Corridor, box: Box) -> float:
    """A box is at least this many metres from the corridor."""
    room = math.inf
    for run in range(corridor[0] // RUN, (corridor[1] - 1) // RUN + 1):
        room = min(room, sqrt(nearest_on(path.capsules, run, box[0], box[1])[0]) - path.capsules[run, RADIUS])
    return room - sqrt(box[4] * box[4] + box[5] * box[5]) - 1.5 * corridor[2][5]  # its square ends reach furthest


@helper
def _in_corridor(path: PathIndex, corridor: _Corridor, box: Box) -> bool:
    first, last, back, front = corridor
    half_width = back[5]
    if overlap(box, back) or overlap(box, front):
        return True
    radius = sqrt(box[4] * box[4] + box[5] * box[5]) + half_width
    for run in range(first // RUN, (last - 1) // RUN + 1):
        slack = path.capsules[run, RADIUS]
        if nearest_on(path.capsules, run, box[0], box[1])[0] > (radius + slack) * (radius + slack):
            continue
        if distance(box, _row_box(path.capsules, run)) <= half_width + slack:
            for i in range(max(run * RUN, first), min(run * RUN + RUN, last)):
                if distance(box, _row_box(path.segments, i)) <= half_width:
                    return True
    return False


@helper
def _edge_box(grid: PolygonGrid, v: int) -> Box:
    return segment_box(grid.vertices[v, 0], grid.vertices[v, 1], grid.vertices[v + 1, 0], grid.vertices[v + 1, 1])


@helper
def _holds(grid: PolygonGrid, lane: int, x: float, y: float) -> bool:
    found = scratch(np.int64(0), 64)
    holds = False
    for i in range(min(polygons_at(grid, grid.roles, LANE, x, y, found), len(found))):
        holds |= found[i] == lane
    return holds


@helper
def _polygon_distance(grid: PolygonGrid, lane: int, box: Box) -> float:
    if _holds(grid, lane, box[0], box[1]):
        return 0.0
    nearest = math.inf
    for v in range(grid.offsets[lane], grid.offsets[lane + 1] - 1):
        nearest = min(nearest, distance(box, _edge_box(grid, v)))
    return nearest


@inline
def _light_blocks(frame: Frame, grid: PolygonGrid, path: PathIndex, corridor: _Corridor, lane: int) -> bool:
    """Whether a red lane overlaps the corridor. One that wholly holds the ego is ignored."""
    x = frame.ego[vehicle.X] + frame.centre_offset * frame.cos
    y = frame.ego[vehicle.Y] + frame.centre_offset * frame.sin
    ego = x, y, frame.cos, frame.sin, frame.half_length, frame.half_width
    holds_ego = _holds(grid, lane, x, y)
    blocks = _holds(grid, lane, path.segments[corridor[0], X], path.segments[corridor[0], Y])
    for v in range(grid.offsets[lane], grid.offsets[lane + 1] - 1):
        edge = _edge_box(grid, v)
        holds_ego = holds_ego and not overlap(ego, edge)
        blocks = blocks or _in_corridor(path, corridor, edge)
    return blocks and not holds_ego
