"""nuPlan's progress: metres along the lanes that the human drove, counted anywhere in their roadblocks."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from driving.metrics.driven_lanes import Places
from driving.metrics.lane_lines import arcs_on, lane_lines
from driving.scene.road_map import Lanes


def reference_lanes(lanes: Lanes, driven: list[list[int]]) -> list[int]:
    """One lane for each roadblock that the human passed: the first that it was seen in."""
    distinct: list[list[int]] = []
    for current, _ in groupby(driven):
        if current and not (distinct and set(current) & set(distinct[-1])):
            distinct.append(current)
    chain: list[int] = []
    for first, *_ in distinct:
        if lane_lines(lanes).lengths[first] and not (chain and lanes.blocks[chain[-1]] == lanes.blocks[first]):
            chain.append(first)
    return chain


def progress_along(lanes: Lanes, chain: list[int], places: Places) -> float:
    blocks, points = lanes.blocks.tolist(), places.poses

    def joint(n: int, other: int, end: int) -> float:
        """Metres along the chain's lane n to an end of another's centre line."""
        return float(arcs_on(lanes, np.array([chain[n]]), lanes.centre[chain[other]][[end]])[0])

    total, current, last_arc = 0.0, 0, float(arcs_on(lanes, np.array(chain[:1]), points[:1])[0])
    for run in places.runs():
        here, steps = {blocks[lane] for lane in places.lanes(run.start)}, points[max(run.start, 1) : run.stop]
        reached = next((n for n in range(current, len(chain)) if blocks[chain[n]] in here), None)
        if reached is None or not len(steps):
            continue
        if reached > current:
            total += float(np.sum([joint(n, n + 1, 0) - joint(n, n - 1, -1) for n in range(current + 1, reached)]))
            total += float(lane_lines(lanes).lengths[chain[current]]) - last_arc
            current, last_arc = reached, joint(reached, current, -1)
        for arc in arcs_on(lanes, np.full(len(steps), chain[current]), steps).tolist():
            total, last_arc = total + (arc - last_arc), arc
    return total
