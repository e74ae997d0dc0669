"""nuPlan's progress: metres along the lanes that the human drove, counted anywhere in their roadblocks."""

from __future__ import annotations

import numpy as np
import shapely

from driving.compiled.jit import helper, kernel
from driving.compiled.wide import scratch
from driving.geometry.grid import PolygonGrid
from driving.metrics.driven_lanes import LIST_SIZE, lanes_at
from driving.metrics.lane_lines import CENTRE, LaneLines, arc_on, lane_lines
from driving.scene.road_map import Lanes, RoadMap
from driving.support.arrays import Array


def reference_lanes(lanes: Lanes, driven: Array) -> Array:
    """One lane for each roadblock that the human passed: the first that it was seen in. See `driven_lanes`."""
    lengths, chain, last = lane_lines(lanes).lengths, [], set()  # type: ignore[var-annotated]
    for count, *found in driven[:, : 1 + driven[:, 0].max()].tolist():
        if count and last.isdisjoint(found[:count]):
            last, first = set(found[:count]), found[0]
            if lengths[first] and not (chain and lanes.blocks[chain[-1]] == lanes.blocks[first]):
                chain.append(first)
    return np.array(chain, np.int64)


@helper
def _joint(lines: LaneLines, lane: int, other: int, at_end: int) -> float:
    """Metres along a lane to the start or the end of another."""
    point = lines.points[lines.offsets[CENTRE, other + at_end] - at_end]
    return arc_on(lines, lane, point[0], point[1])


@kernel
def _mark_blocks(grid: PolygonGrid, blocks: Array, chain: Array, centres: Array, inside: Array) -> None:
    room = scratch(0, LIST_SIZE)
    for k in range(len(centres)):
        for lane in lanes_at(grid, centres[k, 0], centres[k, 1], room):
            for n in range(len(chain)):
                inside[n, k] |= blocks[chain[n]] == blocks[lane]


@kernel
def _progress(lines: LaneLines, chain: Array, centres: Array, inside: Array) -> float:
    """`inside` (len(chain), n) says which of the chain's roadblocks hold each centre."""
    total, current, last_arc = 0.0, 0, arc_on(lines, chain[0], centres[0, 0], centres[0, 1])
    for k in range(1, len(centres)):
        reached = current
        while reached < len(chain) and not inside[reached, k]:
            reached += 1
        if reached == len(chain):
            continue
        if reached > current:
            skipped = 0.0
            for n in range(current + 1, reached):
                skipped += _joint(lines, chain[n], chain[n + 1], 0) - _joint(lines, chain[n], chain[n - 1], 1)
            total = total + skipped + (lines.lengths[chain[current]] - last_arc)
            last_arc = _joint(lines, chain[reached], chain[current], 1)
        arc = arc_on(lines, chain[reached], centres[k, 0], centres[k, 1])
        total, current, last_arc = total + (arc - last_arc), reached, arc
    return total


def progress_along(road_map: RoadMap, chain: Array, centres: Array) -> float:
    """Of a drive through world poses (n, 3), along one or more lanes."""
    inside, areas = np.zeros((len(chain), len(centres)), bool), road_map.roadblock_areas
    if areas is None:
        _mark_blocks(road_map.grid, road_map.lanes.blocks, chain, centres, inside)
    else:
        for row, lane in zip(inside, chain):
            for ring in areas.of(lane):
                row |= shapely.contains_xy(shapely.polygons(ring.copy()), centres[:, 0], centres[:, 1])
    return _progress(lane_lines(road_map.lanes), chain, centres, inside)
