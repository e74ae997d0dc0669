"""Random drives along a map's lanes. Generated cities are pinned by their hashes, so the draws here never change."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.scene.lane_index import lane_index
from driving.scene.road_map import LaneKind, Lanes
from driving.support.arrays import Array


class Drive(NamedTuple):
    lanes: list[int]  # each a successor of the one before
    starts: Array  # (len(lanes),) m along the drive at which each begins; the first is at or below 0
    length: float  # m

    def points(self, lanes: Lanes) -> Array:
        """(n, 3) x, y, z, about a metre apart."""
        line = np.concatenate([lanes.centre[lane] for lane in self.lanes])
        arcs = np.linspace(0.0, self.length, int(self.length) + 2)
        return interpolate(arcs - self.starts[0], arc_lengths(line), line)

    def lanes_at(self, arcs: Array) -> Array:
        return np.asarray(np.array(self.lanes)[np.searchsorted(self.starts[1:], arcs, "right")])


def open_lanes(lanes: Lanes) -> Array:
    """Those that a car may start on: outside junctions, and with a centre line."""
    return np.flatnonzero((lanes.kind == LaneKind.VEHICLE) & ~lanes.in_junction & (lane_index(lanes).lengths > 0))


def random_drive(lanes: Lanes, lane: int, arc: float, length: float, rng: np.random.Generator) -> Drive:
    """From `arc` metres along a lane, for `length` metres or until the map ends. It takes no lane twice."""
    lengths, sequence, starts = lane_index(lanes).lengths, [lane], [-arc]
    while (reached := starts[-1] + lengths[sequence[-1]]) < length:
        options = [
            other
            for other in lanes.successors[sequence[-1]]
            if lanes.kind[other] == LaneKind.VEHICLE and lengths[other] > 0 and other not in sequence
        ]
        if not options:
            break
        sequence.append(options[rng.integers(len(options))])
        starts.append(reached)
    return Drive(sequence, np.array(starts), float(min(reached, length)))
