"""nuPlan's `.db` logs. One can last many minutes and hold thousands of tracks, so it is read one scene at a time."""

from __future__ import annotations

import sqlite3
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.geometry.poses import DT, shifted, wrap_angles
from driving.geometry.savgol import smooth
from driving.geometry.vehicle import Vehicle
from driving.logs.databases import SQLITE_MAGIC, open_database
from driving.logs.log import LONGEST_FUTURE, SHORTEST_FUTURE, Log, Recorder
from driving.logs.nuplan_map import as_id, load_city
from driving.logs.nuplan_map_files import find_map
from driving.scene.moments import FUTURE
from driving.scene.road_map import RoadMap
from driving.scene.scene import HISTORY_STEPS
from driving.scene.tracks import FIRST_STATIC_KIND, MAX_AGENTS, AgentKind, Signals, SignalState, Tracks
from driving.support.arrays import Array, checked
from driving.support.errors import InputError, UnscorableError

NAME = "nuPlan"
SUFFIX = ".db"
PACIFICA = Vehicle()
MAX_SECONDS = 36_000

_FRAME_US = 50_000
_PART_STEPS = HISTORY_STEPS + LONGEST_FUTURE + FUTURE + 1
_LONGEST_GAP = 0.5  # s from a step to the nearest frame
KINDS = {
    "vehicle": AgentKind.VEHICLE,
    "pedestrian": AgentKind.PEDESTRIAN,
    "bicycle": AgentKind.BICYCLE,
    "traffic_cone": AgentKind.CONE,
    "barrier": AgentKind.BARRIER,
    "czone_sign": AgentKind.SIGN,
}
_FRAMES = """
    SELECT frame.token, frame.timestamp, ego_pose.timestamp, x, y, qw, qx, qy, qz
    FROM lidar_pc AS frame JOIN ego_pose ON ego_pose.token = frame.ego_pose_token ORDER BY frame.timestamp"""
_BOXES = """
    SELECT lower(hex(track.token)), category.name, track.length, track.width, track.height,
        x, y, yaw, ifnull(vx, 0), ifnull(vy, 0)
    FROM lidar_box JOIN track ON track.token = track_token JOIN category ON category.token = category_token
    WHERE lidar_pc_token = ?"""


def find(folder: Path, names: list[str]) -> list[Path]:
    return [folder / name for name in names if name.lower().endswith(SUFFIX) and _is_log(folder / name)]


def _is_log(path: Path) -> bool:
    """A database that is too damaged to tell counts, so that it is named."""
    if "_veh-" in path.name.lower():
        return True
    try:
        with open_log(path) as database:
            return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = 'lidar_pc'").fetchall())
    except InputError as error:
        return not isinstance(error.__cause__, OSError) and _starts_as_sqlite(path)


def _starts_as_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


def log_id(path: Path) -> str:
    return path.stem


def open_log(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    return open_database(path, "a nuPlan log")


def map_name_in(database: sqlite3.Connection) -> str:
    row = database.execute("SELECT map_version FROM log").fetchone()
    if row is None:
        raise InputError("its table log is empty")
    return str(row[0]).removesuffix(".gpkg")


class NuplanRecording:
    """Part k is the scene `id+k`, with its history and the 5 s after it."""

    def __init__(self, path: Path, maps: Path | None) -> None:
        self._path, self._maps = path, maps
        with open_log(path) as database:
            self._map_name, rows = map_name_in(database), database.execute(_FRAMES).fetchall()
            if not rows:
                raise InputError("its table lidar_pc is empty")
            self._tokens, self._stamps = [row[0] for row in rows], np.array([row[1] for row in rows], np.int64)
            if int(self._stamps[-1]) - int(self._stamps[0]) > MAX_SECONDS * 1e6 or (np.diff(self._stamps) < 0).any():
                raise InputError(f"its frames span over {MAX_SECONDS} s")
            x, y, qw, qx, qy, qz = checked("ego_pose", [row[3:] for row in rows], float, (None, 6)).T
            self._pose_stamps = np.array([row[2] for row in rows], np.int64)
        # The rear axle (n, 3) at each frame.
        self._poses = np.column_stack([x, y, np.unwrap(np.arctan2(2 * (qw * qz + qx * qy), 1 - 2 * (qy**2 + qz**2)))])
        # Frames count as exactly 0.05 s apart, and one that is missing leaves a gap.
        ticks = np.concatenate([[0], np.cumsum(np.maximum(np.rint(np.diff(self._stamps) / _FRAME_US), 1))])
        self._frame_steps, self._steps = ticks / 2, int(ticks[-1]) // 2 + 1
        self.parts = max(len(range(HISTORY_STEPS, self._steps - SHORTEST_FUTURE, LONGEST_FUTURE)), 1)

    def map_file(self) -> Path:
        return find_map(self._map_name, self._path, self._maps)

    def files(self) -> list[Path]:
        return [self._path, self.map_file()]

    def sizes(self) -> dict[str, Any]:
        with open_log(self._path) as database:
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise InputError(verdict)
            (agents,) = database.execute("SELECT count(*) FROM track").fetchone()
            (signals,) = database.execute(
                "SELECT count(DISTINCT lane_connector_id) FROM traffic_light_status"
            ).fetchone()
        seconds, metres = (self._stamps[-1] - self._stamps[0]) / 1e6, arc_lengths(self._poses)[-1]
        return {
            "seconds": round(float(seconds), 1),
            "ego_metres": round(float(metres), 1),
            "agents": agents,
            "signals": signals,
        }

    def count_lanes(self) -> int:
        return len(load_city(self.map_file()))

    def step_times(self) -> Array:
        """(T,) microseconds: when the ego had its pose of each step."""
        since = np.interp(np.arange(self._steps), self._frame_steps, self._pose_stamps - self._pose_stamps[0])
        return self._pose_stamps[0] + np.rint(since).astype(np.int64)

    def outline(self, part: int, other_egos: bool) -> Log:
        steps = self._steps_of(part)
        frames = self._nearest_frames(steps)
        with open_log(self._path) as database:
            boxes = [database.execute(_BOXES, (self._tokens[frame],)).fetchall() for frame in frames if other_egos]
            lags = DT * (steps - self._frame_steps[frames])
            tracks = _tracks(boxes, lags, interpolate(steps, self._frame_steps, self._poses))
        name = log_id(self._path)
        return Log(f"{name}+{part}" if part else name, tracks, Recorder(len(tracks) - 1, PACIFICA))

    def read(self, part: int) -> tuple[Log, RoadMap]:
        steps = self._steps_of(part)
        frames = self._nearest_frames(steps)
        if DT * np.abs(steps - self._frame_steps[frames]).max() > _LONGEST_GAP:
            raise UnscorableError(f"no future: the log has no frames for over {2 * _LONGEST_GAP:g} s of this scene")
        log = self.outline(part, other_egos=True)
        road_map, connectors = load_city(self.map_file()).around(log.recorded_drive())
        with open_log(self._path) as database:
            signals = read_signals(database, [self._tokens[frame] for frame in frames], connectors)
        return replace(log, signals=signals), road_map

    def _steps_of(self, part: int) -> Array:
        if not 0 <= part < self.parts:
            raise InputError(f"{self._path} has become shorter since that run. Name the log instead of the run.")
        return np.arange(part * LONGEST_FUTURE, min(part * LONGEST_FUTURE + _PART_STEPS, self._steps))

    def _nearest_frames(self, steps: Array) -> Array:
        return np.rint(np.interp(steps, self._frame_steps, np.arange(len(self._tokens)))).astype(np.int64)


def _tracks(boxes: list[list[Any]], lags: Array, axle: Array) -> Tracks:
    """From the rows of `_BOXES` at each step, which are `lags` seconds old, and the ego's poses (T, 3), its last track.

    The maps have no heights, so the tracks get none either.
    """
    rows = [row for frame in boxes for row in frame]
    step = np.repeat(np.arange(len(boxes)), np.array([len(frame) for frame in boxes], np.int64))
    ids, first_row, track = np.unique(np.array([row[0] for row in rows], str), return_index=True, return_inverse=True)
    if len(ids) >= MAX_AGENTS:
        raise InputError(f"one scene has {MAX_AGENTS} tracks or more")
    values = checked("lidar_box", [row[2:] for row in rows], float, (None, 8))
    kind = np.array([*(KINDS.get(rows[row][1], AgentKind.OBJECT) for row in first_row), AgentKind.VEHICLE])
    states, valid = np.zeros((len(kind), len(axle), 5)), np.zeros((len(kind), len(axle)), bool)
    states[track, step], valid[track, step] = values[:, 3:], True
    states[kind >= FIRST_STATIC_KIND, :, 3:] = 0.0
    states[..., :2] += lags[:, None] * states[..., 3:]
    states[-1, :, :3], valid[-1] = shifted(axle, PACIFICA.centre_offset), True
    states[-1, :, 3:] = smooth(states[-1, :, :2] - states[-1, 0, :2], 7, 2, 1)
    states[..., 2] = wrap_angles(states[..., 2])
    size = np.vstack([np.maximum(values[first_row, :3], 0.01), [PACIFICA.length, PACIFICA.width, PACIFICA.height]])
    return Tracks(states, size, kind, valid, ids=np.append(ids, "ego"))


def read_signals(database: sqlite3.Connection, tokens: list[bytes], connectors: dict[int, int]) -> Signals:
    """A light is unknown in the frames that have no row for it."""
    steps: dict[bytes, list[int]] = {}
    for step, token in enumerate(tokens):
        steps.setdefault(token, []).append(step)
    rows = database.execute(  # in one pass, because the table has no index
        "SELECT lidar_pc_token, lane_connector_id, status FROM traffic_light_status "
        f"WHERE lidar_pc_token IN ({', '.join('?' * len(steps))})",
        list(steps),
    )
    states: dict[int, Array] = {}
    for token, connector, status in rows:
        lane = connectors.get(as_id(connector))  # type: ignore[arg-type]
        if lane is not None:
            state = SignalState.__members__.get(str(status).upper(), SignalState.UNKNOWN)
            states.setdefault(lane, np.zeros(len(tokens), np.int8))[steps[token]] = state
    lanes = sorted(states)
    return Signals(np.array(lanes, np.int64), np.reshape([states[lane] for lane in lanes], (-1, len(tokens))))
