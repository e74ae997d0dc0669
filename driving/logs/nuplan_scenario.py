"""One of nuPlan's scenarios as a scene, with the frames and values that the devkit's simulation reads."""

from __future__ import annotations

import sqlite3
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from driving.geometry.path import project_points
from driving.geometry.vehicle import STATE_SIZE
from driving.logs.navsim.rebuilding import route_on_lanes
from driving.logs.nuplan_cuts import cut_scenario
from driving.logs.nuplan_log import KINDS, PACIFICA, log_id, map_name_in, open_log, read_signals
from driving.logs.nuplan_map import as_id, load_city
from driving.logs.nuplan_map_files import find_map
from driving.scene.nuplan_facts import NuplanFacts
from driving.scene.road_map import RoadMap
from driving.scene.route import Route
from driving.scene.routing import derive_route
from driving.scene.scene import Scene
from driving.scene.tracks import FIRST_STATIC_KIND, MAX_AGENTS, AgentKind, Tracks
from driving.support.arrays import Array, checked
from driving.support.errors import InputError

_MOST_OFF_CENTERLINE = 12.0  # m; three lanes
_FRAMES = "SELECT token, timestamp, ego_pose_token, scene_token FROM lidar_pc ORDER BY timestamp"
_POSE = "SELECT x, y, qw, qx, qy, qz, vx, vy, acceleration_x, acceleration_y FROM ego_pose WHERE token = ?"
_BOXES = """
    SELECT lower(hex(track.token)), category.name, box.length, box.width, box.height,
        x, y, yaw, ifnull(vx, 0), ifnull(vy, 0)
    FROM lidar_box AS box JOIN track ON track.token = track_token JOIN category ON category.token = category_token
    WHERE lidar_pc_token = ? ORDER BY box.rowid"""


def read_scenario(path: Path, token: str, scenario_type: str, maps: Path | None) -> Scene:
    """`token` names the tagged frame. The type decides how the scenario is cut around it."""
    with open_log(path) as database:
        map_name, rows = map_name_in(database), database.execute(_FRAMES).fetchall()
        time_us = np.array([row[1] for row in rows], np.int64)
        tagged = next((row for row in rows if row[0].hex() == token), None)
    if tagged is None:
        raise InputError(f"{path} no longer holds the scenario {token}. Name the logs instead of the run.")
    cut, city = cut_scenario(time_us, tagged[1], scenario_type), load_city(find_map(map_name, path, maps))
    frames = [rows[frame] for frame in cut.frames]
    with open_log(path) as database:
        ego = _ego_states([database.execute(_POSE, (frame[2],)).fetchone() for frame in frames])
        tracks = _tracks([database.execute(_BOXES, (frame[0],)).fetchall() for frame in frames], cut.start)
        route_roadblocks, goal = _mission(database, tagged[3])
    road_map, connectors, lane_roadblocks = city.for_scenario(ego, route_roadblocks.tolist())
    with open_log(path) as database:
        signals = read_signals(database, [frame[0] for frame in frames], connectors)
    on_route = np.flatnonzero(np.isin(lane_roadblocks, route_roadblocks))
    firsts = [lane_roadblocks.index(block) for block in route_roadblocks.tolist() if block in lane_roadblocks]
    route = _logged_route(road_map, on_route, ego[cut.start :])
    return Scene(
        token,
        ego,
        road_map,
        replace(route, roadblocks=np.array(firsts) if firsts else None, mission_goal=goal),
        tracks,
        signals,
        PACIFICA,
        start=cut.start,
        steps=cut.steps,
        log=log_id(path),
        nuplan=NuplanFacts(scenario_type, time_us[cut.frames]),
    )


def _ego_states(rows: list[Any]) -> Array:
    """(T, 11) from rows of `_POSE`. The devkit reads no steering angle and no yaw rate, so those are 0."""
    values = checked("ego_pose", rows, float, (None, 10))
    qw, qx, qy, qz = (values[:, 2:6] / np.linalg.norm(values[:, 2:6], axis=1, keepdims=True)).T
    # The devkit's yaw is pyquaternion's, which applies the three angles in the other order than usual.
    heading = np.arctan2(2 * (qw * qz - qx * qy), 1 - 2 * (qy**2 + qz**2))
    states = np.zeros((len(values), STATE_SIZE))
    states[:, :7] = np.column_stack([values[:, :2], heading, values[:, 6:]])
    return states


def _tracks(boxes: list[list[Any]], start: int) -> Tracks:
    """From the rows of `_BOXES` at each step, in the order in which the simulation first sees the tracks.

    A log gives a box its own size in each frame. A track has one, which is their median.
    """
    rows = [row for frame in boxes for row in frame]
    categories = {row[0]: row[1] for frame in [*boxes[start:], *boxes[:start]] for row in frame}
    if len(categories) > MAX_AGENTS:
        raise InputError(f"one scenario has over {MAX_AGENTS} tracks")
    index = {name: number for number, name in enumerate(categories)}
    track = np.array([index[row[0]] for row in rows], np.int64)
    step = np.repeat(np.arange(len(boxes)), np.array([len(frame) for frame in boxes], np.int64))
    values = checked("lidar_box", np.reshape([row[2:] for row in rows], (-1, 8)), float, (None, 8))
    kind = np.array([KINDS.get(name, AgentKind.OBJECT) for name in categories.values()], np.int64)
    states, valid = np.zeros((len(kind), len(boxes), 5)), np.zeros((len(kind), len(boxes)), bool)
    states[track, step], valid[track, step] = values[:, 3:], True
    states[kind >= FIRST_STATIC_KIND, :, 3:] = 0.0
    size = np.reshape([np.median(values[track == number, :3], axis=0) for number in range(len(kind))], (-1, 3))
    return Tracks(states, np.maximum(size, 0.01), kind, valid, ids=np.array(list(categories), str))


def _mission(database: sqlite3.Connection, scene: bytes) -> tuple[Array, Array | None]:
    """The route's roadblocks (n,) and the goal's pose (3,), of the log's 20 s `scene` that holds the tagged frame."""
    row = database.execute("SELECT roadblock_ids, goal_ego_pose_token FROM scene WHERE token = ?", (scene,)).fetchone()
    roadblocks = np.array([as_id(name) for name in str(row[0] or "").replace(",", " ").split()], np.int64)
    goal = database.execute(_POSE, (row[1],)).fetchone()
    return roadblocks, goal and _ego_states([goal])[0, :3]


def _logged_route(road_map: RoadMap, on_route: Array, drive: Array) -> Route:
    """Along the lanes `on_route` (n,). If no chain of them goes with the drive (T, 11), that gives the centerline."""
    route = route_on_lanes(road_map, on_route.tolist(), drive[0])
    if route is not None and project_points(route.path_index, drive)[1].max() <= _MOST_OFF_CENTERLINE:
        return route
    derived = derive_route(road_map, drive)
    return replace(derived, lanes=np.union1d(derived.lanes, on_route))
