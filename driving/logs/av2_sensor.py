"""Argoverse 2 sensor logs: a folder with `city_SE3_egovehicle.feather`, `annotations.feather` and `map/`."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from driving.geometry.polylines import interpolate
from driving.geometry.poses import shifted, wrap_angles
from driving.geometry.savgol import smooth
from driving.logs.av2_forecasting import FORD_FUSION
from driving.logs.av2_map import read_map
from driving.logs.log import Log, Recorder
from driving.logs.tables import read_columns
from driving.scene.camera import Camera, rotations
from driving.scene.road_map import RoadMap
from driving.scene.sensor_log import SensorLog
from driving.scene.tracks import AgentKind, Tracks
from driving.support.arrays import Array
from driving.support.errors import InputError, UnscorableError
from driving.support.files import child

NAME = "Argoverse 2 sensor"

_POSES = "city_SE3_egovehicle.feather"
_BOXES = ("annotations.feather", "annotations_with_ego.feather")
_POSE = ("timestamp_ns", "qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m")
_SIZE = ("length_m", "width_m", "height_m")
_LENS = ("width_px", "height_px", "fx_px", "fy_px", "cx_px", "cy_px")
_AXLE_HEIGHT = 0.32  # m
_MAX_STEPS = 10_000
_CATEGORIES = {
    AgentKind.VEHICLE: "REGULAR_VEHICLE LARGE_VEHICLE BUS SCHOOL_BUS ARTICULATED_BUS BOX_TRUCK TRUCK TRUCK_CAB "
    "VEHICULAR_TRAILER RAILED_VEHICLE",
    AgentKind.PEDESTRIAN: "PEDESTRIAN OFFICIAL_SIGNALER STROLLER WHEELCHAIR DOG ANIMAL",
    AgentKind.BICYCLE: "BICYCLE BICYCLIST MOTORCYCLE MOTORCYCLIST WHEELED_DEVICE WHEELED_RIDER",
    AgentKind.CONE: "CONSTRUCTION_CONE",
    AgentKind.BARRIER: "BOLLARD CONSTRUCTION_BARREL",
    AgentKind.SIGN: "SIGN STOP_SIGN MOBILE_PEDESTRIAN_CROSSING_SIGN MESSAGE_BOARD_TRAILER TRAFFIC_LIGHT_TRAILER",
}
KINDS = {name: kind for kind, names in _CATEGORIES.items() for name in names.split()}


def find(folder: Path, names: list[str]) -> list[Path]:
    return [folder] if any(name.lower() in (_POSES.lower(), *_BOXES) for name in names) else []


def log_id(path: Path) -> str:
    return path.name


def files(path: Path) -> list[Path]:
    """The poses, the boxes and the map."""
    present = {one.name.lower(): one for one in path.iterdir()}
    if _POSES.lower() not in present:
        raise InputError(f"{path} has no poses. Put {_POSES} in that folder.")
    boxes = next((present[name] for name in _BOXES if name in present), None)
    if boxes is None:
        raise UnscorableError(f"no future: the log has no {_BOXES[0]}, as in the test split")
    folder = present.get("map", path / "map")
    maps = sorted(folder.iterdir()) if folder.is_dir() else []
    maps = [p for p in maps if p.name.lower().startswith("log_map_archive_") and p.suffix.lower() == ".json"]
    if not maps:
        raise InputError(f"{path} has no map. Put its log_map_archive_*.json in {folder}.")
    return [present[_POSES.lower()], boxes, maps[0]]


def read_log(path: Path) -> Log:
    pose_file, box_file, _ = files(path)
    poses, boxes = read_columns(pose_file, _POSE), read_columns(box_file, _POSE + _SIZE, ("track_uuid", "category"))
    stamps, frame = np.unique(boxes["timestamp_ns"], return_inverse=True)
    if len(stamps) < 2:
        raise UnscorableError("no future: the log has boxes for fewer than two frames")
    frame_step = _steps_of(stamps)
    known, rows = np.unique(poses["timestamp_ns"], return_index=True)
    if frame_step[-1] >= _MAX_STEPS or not len(known) or known[0] > stamps[0] + 1e8 or known[-1] < stamps[-1] - 1e8:
        raise InputError(f"{pose_file} does not cover the times in {box_file.name}. Download the log again.")
    times = _times_since_first(stamps)
    rotation, position = _transforms(poses)
    ego_rotation = interpolate(times, known - stamps[0], rotation[rows].reshape(-1, 9)).reshape(-1, 3, 3)
    ego_position = interpolate(times, known - stamps[0], position[rows])

    real = boxes["category"] != "EGO_VEHICLE"
    boxes, step = {name: column[real] for name, column in boxes.items()}, frame_step[frame[real]]
    rotation, position = _transforms(boxes)
    position = np.einsum("nij,nj->ni", ego_rotation[step], position) + ego_position[step]
    forward = np.einsum("nij,nj->ni", ego_rotation[step], rotation[:, :, 0])
    ids, first_row, track = np.unique(boxes["track_uuid"], return_index=True, return_inverse=True)
    shape = len(ids) + 1, len(times)
    states, z, valid = np.zeros((*shape, 5)), np.zeros(shape), np.zeros(shape, bool)
    states[track, step, :2], states[track, step, 2] = position[:, :2], np.arctan2(forward[:, 1], forward[:, 0])
    z[track, step], valid[track, step] = position[:, 2] - boxes["height_m"] / 2, True
    axle = np.column_stack([ego_position[:, :2], np.arctan2(ego_rotation[:, 1, 0], ego_rotation[:, 0, 0])])
    states[-1, :, :3], z[-1], valid[-1] = (
        shifted(axle, FORD_FUSION.centre_offset),
        ego_position[:, 2] - _AXLE_HEIGHT,
        True,
    )
    for row in range(len(states)):
        _complete(states[row], z[row], valid[row])
    size = np.column_stack([boxes[name][first_row] for name in _SIZE])
    size = np.vstack([np.maximum(size, 0.01), [FORD_FUSION.length, FORD_FUSION.width, FORD_FUSION.height]])
    kinds = [KINDS.get(name, AgentKind.OBJECT) for name in boxes["category"][first_row].tolist()]
    tracks = Tracks(states, size, np.array([*kinds, AgentKind.VEHICLE]), valid, z, np.append(ids, "AV"))
    return Log(log_id(path), tracks, Recorder(len(ids), FORD_FUSION))


def read(path: Path) -> tuple[Log, RoadMap]:
    return read_log(path), read_map(files(path)[2])


def read_sensors(path: Path) -> SensorLog:
    """Needs only the poses, so it also reads the test split."""
    pose_file = child(path, _POSES)
    table = read_columns(pose_file, _POSE)
    times, rows = np.unique(table["timestamp_ns"], return_index=True)
    lidar_pose = np.eye(4)
    lidar_pose[2, 3] = _AXLE_HEIGHT
    poses = _matrices(table)[rows] @ np.linalg.inv(lidar_pose)
    cameras = read_cameras(child(path, "calibration")) if child(path, "calibration").is_dir() else []
    folder = child(path, "sensors")
    images = {camera.name: _by_time(child(folder, "cameras", camera.name), ".jpg") for camera in cameras}
    box_file = next((file for name in _BOXES if (file := child(path, name)).exists()), None)
    stamps = times[:0] if box_file is None else np.unique(read_columns(box_file, _POSE[:1])["timestamp_ns"])
    if len(stamps) and _steps_of(stamps)[-1] < _MAX_STEPS:
        stamps = stamps[0] + np.rint(_times_since_first(stamps)).astype(np.int64)
    try:
        lidar = _by_time(child(folder, "lidar"), ".feather")
        return SensorLog(tuple(cameras), times, poses, images, lidar, lidar_pose, stamps)
    except InputError as error:
        raise InputError(f"{pose_file} is damaged ({error}). Download it again.") from error


def read_cameras(folder: Path) -> list[Camera]:
    """From a log's `calibration` folder. Its images are undistorted already, so k1 to k3 do not apply."""
    lens_file, mount_file = child(folder, "intrinsics.feather"), child(folder, "egovehicle_SE3_sensor.feather")
    for file in (lens_file, mount_file):
        if not file.exists():
            raise InputError(f"{folder} has no {file.name}. Download the log's calibration folder.")
    lenses, mounts = (
        read_columns(lens_file, _LENS, ("sensor_name",)),
        read_columns(mount_file, _POSE[1:], ("sensor_name",)),
    )
    poses = dict(zip(mounts["sensor_name"].tolist(), _matrices(mounts)))
    cameras = []
    for name, width, height, fx, fy, cx, cy in zip(*(lenses[key].tolist() for key in ("sensor_name", *_LENS))):
        try:
            poses[name][2, 3] += _AXLE_HEIGHT
            cameras.append(
                Camera.from_matrices(name, width, height, [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], poses[name])
            )
        except (InputError, KeyError) as error:
            raise InputError(f"{folder} has no usable calibration of {name} ({error}). Download it again.") from error
    return cameras


def _by_time(folder: Path, suffix: str) -> dict[int, Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return {int(file.stem): file for file in files if file.stem.isdecimal() and file.suffix.lower() == suffix}


def _steps_of(stamps: Array) -> Array:
    """Frames count as exactly 0.1 s apart, and one without boxes leaves a gap."""
    return np.concatenate([[0], np.cumsum(np.maximum(np.rint(np.diff(stamps) / 1e8), 1))]).astype(np.int64)


def _times_since_first(stamps: Array) -> Array:
    """(T,) ns, of every step."""
    steps = _steps_of(stamps)
    return np.interp(np.arange(steps[-1] + 1), steps, stamps - stamps[0])


def _matrices(table: dict[str, Array]) -> Array:
    rotation, position = _transforms(table)
    matrices = np.tile(np.eye(4), (len(position), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = rotation, position
    return matrices


def _transforms(table: dict[str, Array]) -> tuple[Array, Array]:
    """Rotations (n, 3, 3) and translations (n, 3)."""
    quaternions, positions = (np.column_stack([table[name] for name in names]) for names in (_POSE[1:5], _POSE[5:]))
    return rotations(quaternions.astype(float)), positions.astype(float)


def _complete(states: Array, z: Array, valid: Array) -> None:
    """Bridge a track's gaps, and give it velocities by smoothed differences."""
    seen = np.flatnonzero(valid)
    span = np.arange(seen[0], seen[-1] + 1)
    values = interpolate(span, seen, np.column_stack([states[seen, :2], np.unwrap(states[seen, 2]), z[seen]]))
    states[span, :2], states[span, 2], z[span], valid[span] = (
        values[:, :2],
        wrap_angles(values[:, 2]),
        values[:, 3],
        True,
    )
    states[span, 3:] = smooth(values[:, :2] - values[0, :2], 9, 2, 1)
