"""Measure the road along the paths of a scene's traffic."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import inline, kernel
from driving.compiled.wide import scratch
from driving.geometry.grid import DRIVABLE, JUNCTION, LANE, PolygonGrid, is_paved, polygons_at, roles_at
from driving.geometry.poses import LEVEL_GAP
from driving.metrics.lane_lines import LaneLines, lane_lines, match_to
from driving.scene.road_map import LaneKind, RoadMap
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.steered import roadside as road
from driving.traffic.steered.roadside import Roadside
from driving.traffic.tables import COS, FIRST_SAMPLE, HEADING, LAST_SAMPLE, SIN, Traffic, X, Y, Z

_PROBE, _NEXT_LANE = 0.25, 3.3  # m between the points that look for the road's edge; m to the middle of the next lane
_BUS = int(LaneKind.BUS)


def survey(road_map: RoadMap, traffic: Traffic, steered: Array, least_room: float = 0.0) -> Roadside:
    """For the cues that are `steered` (D,). A path's limit is its cue's cruising speed, and the caller may change it.

    A path counts as having `least_room` metres of road to each side.
    """
    table = traffic.cues
    axles = 2 * traffic.halves[table[:, cues.AGENT].astype(np.int64), :1] * (road.CENTRE_OFFSET, road.WHEELBASE)
    roadside = Roadside.build(steered=steered, axles=axles, road=(len(traffic.samples), road.COLUMNS))
    paths, cruise = table[steered > 0, cues.PATH].astype(np.int64), np.zeros(len(traffic.paths))
    np.maximum.at(cruise, paths, table[steered > 0, cues.CRUISE])
    edges = np.empty((len(traffic.samples), 2))
    _survey(
        traffic, road_map.grid, lane_lines(road_map.lanes), np.unique(paths), cruise, least_room, edges, roadside.road
    )
    return roadside


@kernel
def _survey(
    traffic: Traffic,
    grid: PolygonGrid,
    lines: LaneLines,
    paths: Array,
    cruise: Array,
    least_room: float,
    edges: Array,
    out: Array,
) -> None:
    samples = traffic.samples
    for path in paths:
        first, last = traffic.paths[path, FIRST_SAMPLE], traffic.paths[path, LAST_SAMPLE]
        for row in range(first, last + 1):
            for side in range(2):
                edges[row, side] = max(_room(grid, samples[row], 1.0 - 2.0 * side), least_room)
                measured = (row - first) % 3 == 0
                out[row, road.BESIDE + side] = (
                    _beside(grid, lines, samples[row], 1.0 - 2.0 * side)
                    if measured
                    else out[row - 1, road.BESIDE + side]
                )
        to_junction = road.FURTHEST_JUNCTION
        for row in range(last, first - 1, -1):
            inside = roles_at(grid, grid.roles, JUNCTION, samples[row, X], samples[row, Y]) > 0
            to_junction = 0.0 if inside else min(to_junction + 1.0, road.FURTHEST_JUNCTION)
            out[row, road.LIMIT], out[row, road.IN_JUNCTION], out[row, road.TO_JUNCTION] = (
                cruise[path],
                inside,
                to_junction,
            )
            for n in range(len(road.TURN_LENGTHS)):
                out[row, road.TURNS + n] = (
                    samples[min(row + road.TURN_LENGTHS[n], last), HEADING] - samples[row, HEADING]
                )
            for side in range(2):
                out[row, road.BESIDE + 2 + side] = out[min(row + road.BESIDE_AHEAD, last), road.BESIDE + side]
                for n in range(len(road.ROOM_SPANS)):
                    least = road.WIDEST_ROOM
                    for ahead in range(road.ROOM_SPANS[n][0], road.ROOM_SPANS[n][1]):
                        least = min(least, edges[min(max(row + ahead, first), last), side])
                    out[row, road.ROOM + 2 * n + side] = least


@inline
def _room(grid: PolygonGrid, sample: Array, sign: float) -> float:
    room = 0.0
    while room < road.WIDEST_ROOM:
        x, y = sample[X] - sign * (room + _PROBE) * sample[SIN], sample[Y] + sign * (room + _PROBE) * sample[COS]
        if not is_paved(grid, x, y) and not roles_at(grid, grid.roles, DRIVABLE, x, y):
            break
        room += _PROBE
    return room


@inline
def _beside(grid: PolygonGrid, lines: LaneLines, sample: Array, sign: float) -> float:
    x, y, found = sample[X] - sign * _NEXT_LANE * sample[SIN], sample[Y] + sign * _NEXT_LANE * sample[COS], 0.0
    lanes = scratch(0, 8)
    for n in range(min(polygons_at(grid, grid.roles, LANE, x, y, lanes), len(lanes))):
        distance, heading, z = match_to(lines, lanes[n], x, y)
        if distance < math.inf and lines.kind[lanes[n]] <= _BUS and abs(z - sample[Z]) <= LEVEL_GAP:
            along = math.cos(heading - sample[HEADING])
            found = 1.0 if along > 0.8 else -1.0 if along < -0.8 and found == 0.0 else found
    return found
