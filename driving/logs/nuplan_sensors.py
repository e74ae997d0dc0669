"""A nuPlan log's calibration and poses, and where its images and point clouds are."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from driving.logs.nuplan_log import NuplanRecording, open_log
from driving.logs.pickles import unpickle
from driving.scene.camera import Camera, rotations
from driving.scene.sensor_log import SensorLog
from driving.support.arrays import Array, checked

BLOBS = "sensor_blobs"
AXLE_HEIGHT = 0.35  # m; about how far below the ego's origin the boxes around it stand
_LISTS = {f"nuplan.database.common.data_types.{name}": list for name in ("Translation", "Rotation", "CameraIntrinsic")}


def read_cameras(path: Path) -> list[Camera]:
    query = "SELECT channel, width, height, intrinsic, translation, rotation, distortion FROM camera ORDER BY channel"
    with open_log(path) as database:
        return [
            Camera.from_matrices(name, width, height, _values(intrinsic), _mount(*mount), _values(distortion))
            for name, width, height, intrinsic, *mount, distortion in database.execute(query)
        ]


def read_sensors(path: Path) -> SensorLog:
    """It lists the files that exist, in a folder `sensor_blobs` above the log, or else beside the log."""
    root = next((folder / BLOBS for folder in path.absolute().parents if (folder / BLOBS).is_dir()), path.parent)
    cameras, step_times = read_cameras(path), NuplanRecording(path, None).step_times()
    with open_log(path) as database:
        rows = database.execute("SELECT timestamp, x, y, z, qw, qx, qy, qz FROM ego_pose").fetchall()
        times, first = np.unique(np.array([row[0] for row in rows], np.int64), return_index=True)
        values = checked("ego_pose", [row[1:] for row in rows], float, (None, 7))[first]
        poses = _matrices(values[:, :3], values[:, 3:])
        poses[:, :3, 3] -= AXLE_HEIGHT * poses[:, :3, 2]
        query = "SELECT timestamp, filename_jpg FROM image JOIN camera ON camera.token = camera_token WHERE channel = ?"
        images = {camera.name: _present(root, database.execute(query, (camera.name,))) for camera in cameras}
        lidar = _present(root, database.execute("SELECT timestamp, filename FROM lidar_pc"))
        lidar_pose = _mount(*database.execute("SELECT translation, rotation FROM lidar").fetchone())
        return SensorLog(tuple(cameras), 1000 * times, poses, images, lidar, lidar_pose, 1000 * step_times)


def _values(blob: bytes) -> Any:
    return unpickle(blob, "a calibration", _LISTS)


def _mount(translation: bytes, rotation: bytes) -> Array:
    """(4, 4) from a sensor's frame to the ego's, which is on the ground."""
    position = checked("a translation", [_values(translation)], float, (1, 3)) + np.array([0.0, 0.0, AXLE_HEIGHT])
    return _matrices(position, checked("a rotation", [_values(rotation)], float, (1, 4)))[0]


def _matrices(positions: Array, quaternions: Array) -> Array:
    matrices = np.tile(np.eye(4), (len(positions), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = rotations(quaternions), positions
    return matrices


def _present(root: Path, rows: Iterable[tuple[int, str]]) -> dict[int, Path]:
    """By time in nanoseconds."""
    return {1000 * int(stamp): root / name for stamp, name in sorted(rows) if (root / name).is_file()}
