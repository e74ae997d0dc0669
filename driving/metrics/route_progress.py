"""nuPlan's progress: metres along the lanes that the human drove, counted anywhere in their roadblocks."""

from __future__ import annotations

import numpy as np
import shapely

from driving.metrics.driven_lanes import Places
from driving.scene.lane_index import lane_index
from driving.scene.road_map import Lanes


def reference_lanes(lanes: Lanes, driven: list[list[int]]) -> list[int]:
    """One lane for each roadblock that the human passed: the first that it was seen in."""
    distinct: list[list[int]] = []
    for current in driven:
        if current and not (distinct and set(current) & set(distinct[-1])):
            distinct.append(current)
    chain: list[int] = []
    for first, *_ in distinct:
        if lane_index(lanes).lengths[first] and not (chain and lanes.blocks[chain[-1]] == lanes.blocks[first]):
            chain.append(first)
    return chain


def progress_along(lanes: Lanes, chain: list[int], places: Places) -> float:
    index, blocks = lane_index(lanes), lanes.blocks.tolist()
    lines = index.lines[chain]
    arcs = shapely.line_locate_point(lines[:, None], shapely.points(places.poses[:, :2]))
    ends, starts = shapely.get_point(lines, -1), shapely.get_point(lines, 0)
    total, current, last_arc = 0.0, 0, arcs[0, 0]
    for i in range(1, len(places.poses)):
        here = {blocks[lane] for lane in places.lanes[i]}
        reached = next((n for n in range(current, len(chain)) if blocks[chain[n]] in here), None)
        if reached is None:
            continue
        if reached > current:
            skipped = np.arange(current + 1, reached)
            entered = shapely.line_locate_point(lines[skipped], ends[skipped - 1])
            total += (shapely.line_locate_point(lines[skipped], starts[skipped + 1]) - entered).sum()
            total += index.lengths[chain[current]] - last_arc
            last_arc = lines[reached].project(ends[current])
        total += arcs[reached, i] - last_arc
        current, last_arc = reached, arcs[reached, i]
    return float(total)
