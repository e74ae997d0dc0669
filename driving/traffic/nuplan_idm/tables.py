"""The lanes that vehicles follow, and each vehicle's live row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from driving.compiled.pack import Pack, array
from driving.geometry.polylines import Polylines, arc_lengths
from driving.support.arrays import Array
from driving.traffic.nuplan_idm.snapping import Snapped, points_at

# Columns of a lane's points: x, y, z, and these. ALONG is metres from the lane's start.
POINT_HEADING, ALONG = 3, 4
# Columns of the table of lanes. SIGNAL is an index or -1. A lane that is LIT is entered only on green.
FIRST_POINT, LAST_POINT, FIRST_NEXT, END_NEXT, FIRST_STOP, END_STOP, SIGNAL, LIT = range(8)
# Columns of a live vehicle. Its path is LANE_COUNT lanes from column LANES on. Arcs count from its first lane of all,
# and the first that is still listed starts at ORIGIN. The path lasts from FLOOR to END.
AGENT, ARC, SPEED, TARGET, ORIGIN, FLOOR, END, LANE_COUNT = range(8)
# Others see its BOX (x, y, cos, sin) and its path between FROM and TO. BOUNDS is a box around both.
FROM, TO, BOX, BOUNDS, LANES = 8, 9, 10, 14, 20
MOST_LANES = 16
VEHICLE_COLUMNS = LANES + MOST_LANES

_BEND_SPAN = 2.0  # m between the three points that give a lane's first curvature


class Junctions(NamedTuple):
    """What lets a vehicle go on from its first lane."""

    links: Array  # (E, 2) a lane and a successor
    signal: Array  # (L,) an index, or -1
    lit: Array  # (L,) bool
    stop_areas: Polylines  # open rings
    stop_links: Array  # (n, 2) a lane, and an area that is an obstacle while the lane is red


class LaneTraffic(Pack):
    points = array(float, 2)  # (n, 5)
    lanes = array(np.int64, 2)  # (L, 8)
    limits = array(float, 1)  # (L,) m/s, or NaN
    successors = array(np.int64, 1)  # of each lane, the straightest first
    stops = array(np.int64, 2)  # (n, 2) the first row of an area's closed ring, and one past its last
    stop_points = array(float, 2)  # (n, 2)
    starts = array(float, 2)  # (V, 8) as `Snapped`
    obstacles = array(np.int64, 1)  # the other agents that vehicles see


lane_traffic_at = LaneTraffic.opener()


def make_lane_traffic(
    centres: Polylines, limits: Array, snapped: Sequence[Snapped], obstacles: Array, junctions: Junctions | None = None
) -> LaneTraffic:
    """From centre lines of x, y, z. Without `junctions`, a vehicle stops at the end of its lane."""
    count, sizes, xyz = len(centres), np.diff(centres.offsets), centres.points
    if junctions is None:
        none = np.zeros((0, 2), np.int64)
        junctions = Junctions(none, np.full(count, -1), np.zeros(count, bool), Polylines.of([], 2), none)
    first, owner = centres.offsets[:-1], np.repeat(np.arange(count), sizes)
    # A point has the heading of the segment that it starts, and a lane's last point that of the one before.
    segment = np.minimum(np.arange(len(xyz)), (first + sizes - 2)[owner])
    step, arcs = xyz[segment + 1] - xyz[segment], arc_lengths(xyz)[: len(xyz)]
    links = junctions.links[(sizes[junctions.links] > 1).all(1)]
    links = links[np.lexsort((_first_curvatures(centres, links[:, 1]), links[:, 0]))]
    stop_links = junctions.stop_links[np.argsort(junctions.stop_links[:, 0], kind="stable")]
    rings = [np.vstack([ring, ring[:1]]) for ring in junctions.stop_areas]
    ring_starts = np.cumsum([0, *map(len, rings)])
    spans = [np.searchsorted(pairs[:, 0], np.arange(count) + end) for pairs in (links, stop_links) for end in (0, 1)]
    return LaneTraffic.build(
        points=np.column_stack([xyz, np.arctan2(step[:, 1], step[:, 0]), arcs - arcs[first[owner]]]),
        # The devkit drops a line's last point.
        lanes=np.column_stack([first, first + np.maximum(sizes - 2, 1), *spans, junctions.signal, junctions.lit]),
        limits=limits,
        successors=links[:, 1],
        stops=ring_starts[stop_links[:, 1:] + [0, 1]],
        stop_points=np.concatenate([np.zeros((0, 2)), *rings]),
        starts=np.reshape(snapped, (-1, len(Snapped._fields))),
        obstacles=obstacles,
    )


def _first_curvatures(centres: Polylines, lanes: Array) -> Array:
    """(n,) 1/m without a sign, of the circle through three points at each lane's start."""
    lines = np.array([shapely.linestrings(centres[lane][:, :2]) for lane in lanes], object)
    span = np.minimum(shapely.length(lines) / 2, _BEND_SPAN)
    p, q, r = (points_at(lines, share * span) for share in range(3))
    a, b, c = (np.hypot(*(end - start).T) for start, end in ((p, q), (q, r), (r, p)))
    heron = (a + (b + c)) * (c - (a - b)) * (c + (a - b)) * (a + (b - c))  # 16 times the triangle's squared area
    return np.where(heron < 1e-6, 0.0, np.sqrt(np.abs(heron)) / np.maximum(a * b * c, 1e-12))
