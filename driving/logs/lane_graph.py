"""What centre lines tell about lanes whose map has no links, neighbours or junctions."""

from __future__ import annotations

import math
import weakref

import numpy as np
import shapely

from driving.geometry.polylines import arc_lengths, interpolate, line_poses
from driving.geometry.poses import LEVEL_GAP, directions, wrap_angles
from driving.scene.lane_index import lane_index
from driving.scene.road_map import Lanes
from driving.support.arrays import Array

_JOINT_GAP, _JOINT_ANGLE = 0.5, math.radians(60)  # m from one lane's end to the next one's start
_LONGEST_NAMED_GAP = 2.0  # m
_NEAREST_NEIGHBOUR, _FARTHEST_NEIGHBOUR, _NEIGHBOUR_ANGLE = 2.0, 5.0, math.radians(25)  # m between centre lines
_PROBES = np.linspace(0.1, 0.9, 5)  # shares of a lane's length
_CROSSING_ANGLE = math.radians(20)


_poses: weakref.WeakKeyDictionary[Lanes, Array] = weakref.WeakKeyDictionary()


def _poses_along(lanes: Lanes) -> Array:
    """(L, 7, 4) x, y, z and heading at each lane's start, its end and its probes."""
    if lanes not in _poses:
        poses, shares = [], np.append([0.0, 1.0], _PROBES)
        for line in lanes.centre:
            arcs, headings = arc_lengths(line), line_poses(line)[:, 2]
            headings = np.unwrap(headings) if np.ptp(headings) >= math.pi else headings
            poses.append(interpolate(shares * arcs[-1], arcs, np.column_stack([line, headings])))
        _poses[lanes] = np.reshape(poses, (len(lanes), len(shares), 4))
    return _poses[lanes]


def complete_links(lanes: Lanes, named: Array) -> Array:
    """(E, 2) the named links whose lanes do meet, and for a lane without any, the lanes that go on from its end."""
    starts, ends = _poses_along(lanes)[:, :2].transpose(1, 0, 2)
    # MetaDrive names every lane of the next road, those to the side among them.
    named = named[np.hypot(*(ends[named[:, 0], :2] - starts[named[:, 1], :2]).T) <= _LONGEST_NAMED_GAP]
    around = shapely.buffer(shapely.points(ends[:, :2]), _JOINT_GAP, quad_segs=2)
    source, target = shapely.STRtree(shapely.points(starts[:, :2])).query(around, predicate="intersects")
    step = starts[target] - ends[source]
    fits = (source != target) & (np.abs(wrap_angles(step[:, 3])) < _JOINT_ANGLE) & (np.abs(step[:, 2]) < LEVEL_GAP)
    fits &= ~np.isin(source, named[:, 0]) | ~np.isin(target, named[:, 1])
    return np.unique(np.concatenate([named, np.column_stack([source, target])[fits]]), axis=0)


def find_neighbours(lanes: Lanes, in_junction: Array) -> Array:
    """(L, 2) the nearest lane on each side that runs alongside for most of the way; in a junction, all the way."""
    probes = _poses_along(lanes)[:, 2:].reshape(-1, 4)
    index = lane_index(lanes)
    near = index.near(probes, _FARTHEST_NEIGHBOUR)
    near = near.where(
        (near.distance >= _NEAREST_NEIGHBOUR)
        & (near.arc > 0)
        & (near.arc < index.lengths[near.lane])
        & (np.abs(wrap_angles(near.heading - probes[near.point, 3])) < _NEIGHBOUR_ANGLE)
        & (np.abs(near.z - probes[near.point, 2]) < LEVEL_GAP)
    )
    places = shapely.get_coordinates(shapely.line_interpolate_point(index.lines[near.lane], near.arc))
    on_right = ((places - probes[near.point, :2]) * directions(probes[near.point, 3] + np.pi / 2)).sum(1) < 0
    slot = 2 * (near.point // len(_PROBES)) + on_right  # into the result, flattened
    pairs, member, votes = np.unique(slot * len(lanes) + near.lane, return_inverse=True, return_counts=True)
    (slot, other), distance = np.divmod(pairs, len(lanes)), np.bincount(member, near.distance) / votes
    needed = np.where(in_junction[slot // 2] | in_junction[other], len(_PROBES), len(_PROBES) // 2 + 1)
    neighbours = np.full(2 * len(lanes), -1)
    for pair in np.argsort(-distance, kind="stable"):
        if votes[pair] >= needed[pair] and other[pair] != slot[pair] // 2:
            neighbours[slot[pair]] = other[pair]
    return neighbours.reshape(-1, 2)


def find_junction_lanes(lanes: Lanes) -> Array:
    """(L,) which lanes cross another on their own level."""
    index = lane_index(lanes)
    first, second = shapely.STRtree(index.lines).query(index.lines, predicate="crosses")
    points, pair = shapely.get_coordinates(
        shapely.intersection(index.lines[first], index.lines[second]), return_index=True
    )
    own, other = index.onto(points, first[pair]), index.onto(points, second[pair])
    crosses = (np.abs(wrap_angles(own.heading - other.heading)) > _CROSSING_ANGLE) & (
        np.abs(own.z - other.z) < LEVEL_GAP
    )
    return np.isin(np.arange(len(lanes)), own.lane[crosses])
