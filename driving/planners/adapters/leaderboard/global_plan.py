"""A scene's route, as the leaderboard hands it to an agent."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import shapely

from driving.geometry.poses import wrap_angles
from driving.planners.adapters.leaderboard.navigation import RoadOption
from driving.scene.scene import Scene
from driving.simulators.sensors import to_gps
from driving.support.arrays import Array

_STRAIGHT_ON = math.radians(35)  # the most that a way through a junction may turn


def global_plan(scene: Scene) -> dict[str, Any]:
    """Points about 1 m apart, in GPS and as x, y, z and heading, each with its RoadOption. The agent thins them."""
    points, numbers = _along_centerline(scene) if scene.carla is None else (scene.carla.points, scene.carla.options)
    gps = [dict(zip(("lat", "lon", "z"), (*to_gps(scene, x, y), z))) for x, y, z, _ in points.tolist()]
    return {"id": scene.id, "gps": gps, "points": points.tolist(), "options": numbers.tolist()}


def _along_centerline(scene: Scene) -> tuple[Array, Array]:
    """Points (n, 4) of x, y, z and heading from the ego on, and their options (n,)."""
    route, road_map = scene.route, scene.road_map
    start = route.progress(scene.vehicle.centres(scene.ego[[scene.start]]))[0]
    end = route.progress(route.centerline[-1:])[0] if route.goal is None else route.goal
    progress = np.linspace(start, end, max(math.ceil(end - start), 1) + 1)
    poses = route.poses_at(progress)
    junctions = shapely.STRtree(road_map.shapes[route.lanes[road_map.lanes.in_junction[route.lanes]]])
    inside = np.isin(np.arange(len(poses)), junctions.query(shapely.points(poses[:, :2]), "intersects")[0])
    options = np.full(len(poses), int(RoadOption.LANEFOLLOW))
    for first, after in np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2):
        turn = wrap_angles(poses[after - 1, 2] - poses[first, 2])
        side = RoadOption.LEFT if turn > 0 else RoadOption.RIGHT
        options[first:after] = side if abs(turn) > _STRAIGHT_ON else RoadOption.STRAIGHT
    return np.column_stack([poses[:, :2], route.z[route.index_at(progress)], poses[:, 2]]), options
