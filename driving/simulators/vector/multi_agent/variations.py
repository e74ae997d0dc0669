"""What training adds to a world, since real streets have it and a generated city has little of it."""

from __future__ import annotations

import math

import numpy as np

from driving.geometry.polylines import line_poses
from driving.geometry.poses import shifted
from driving.simulators.vector.multi_agent.trips import Trip
from driving.support.arrays import Array
from driving.traffic.steered.roadside import IN_JUNCTION, ROOM, ROOM_SPANS


def with_odd_limit(trip: Trip, others: Array, rng: np.random.Generator) -> Trip:
    """It starts near that limit, if it can then brake for a bend, a place to wait, and the `others` (n, 2)."""
    limit, poses = rng.uniform(2.0, 22.0), line_poses(trip.points)
    in_the_way = np.hypot(*(others[:, None] - poses[:, :2]).T).min(1) < 2.0
    in_the_way[:4] = False  # itself
    bends = np.abs(np.unwrap(poses[:, 2]) - poses[0, 2]) > 0.4
    room = min([float(np.argmax(np.append(in_the_way | bends, True))), *(stop.arc for stop in trip.stops)]) - 5.0
    speed = min(limit * rng.uniform(0.6, 1.0), math.sqrt(8.0 * max(room, 0.0)))
    return trip._replace(limits=np.full(len(poses), limit), speed=speed)


def narrow_junctions(road: Array, room: Array) -> None:
    """In a path's rows of a Roadside, to `room` metres on the left and on the right."""
    inside = np.append(0, np.cumsum(road[:, IN_JUNCTION]))
    for n, span in enumerate(ROOM_SPANS):
        begin, end = (np.clip(np.arange(len(road)) + metres, 0, len(road)) for metres in span)
        rows, columns = inside[end] > inside[begin], slice(ROOM + 2 * n, ROOM + 2 * n + 2)
        road[rows, columns] = np.minimum(road[rows, columns], room)


def stalled_pose(trip: Trip, rng: np.random.Generator) -> Array:
    """Where it starts, or a little further on, and not quite in the middle of its lane."""
    pose = line_poses(trip.points)[int(rng.integers(12)) * (rng.random() < 0.3)]
    return np.append(shifted(pose, 0.0, rng.normal(0.0, 0.35))[:2], pose[2] + rng.normal(0.0, 0.04))
