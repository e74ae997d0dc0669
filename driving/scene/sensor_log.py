"""What a recording's sensors saw, and from where. It names the files, and reads an image only when asked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Union

import numpy as np

from driving.geometry.polylines import interpolate
from driving.geometry.poses import wrap_angles
from driving.scene.camera import Camera, checked_views, require_rigid
from driving.scene.scene import Scene
from driving.support.arrays import AUTO, Array, checked, settle
from driving.support.errors import InputError

MOST_DELAY = 55_000_000  # ns between a moment and its file: half the period of a 10 Hz sensor, and some jitter
_SAME_POSE = 0.15, 0.15, 1e-4  # m and rad; on a slope, the ground under the axle is not straight below it


@dataclass(frozen=True, eq=False)
class SensorRecord:
    """An image or a sweep that is no file of ours to open: it lies inside a log, or needs its dataset's library."""

    name: str
    read: Callable[[], Array]  # gives an image (H, W, 3) uint8 RGB, or points (n, 3)


SensorFile = Union[Path, SensorRecord]


@dataclass(frozen=True, eq=False)
class SensorLog:
    """Times are whole nanoseconds. The ego's frame is on the ground under the rear axle, as for a Camera."""

    cameras: tuple[Camera, ...]  # empty if the log has no calibration
    times: Array  # (N,) rising
    poses: Array  # (N, 4, 4) from the ego's frame to the world's
    images: Mapping[str, Mapping[int, SensorFile]] = field(default_factory=dict)  # by camera, then by time
    lidar: Mapping[int, SensorFile] = field(default_factory=dict)  # by time
    lidar_pose: Array = AUTO  # (4, 4) from the frame of the lidar files' points to the ego's; no change by default
    step_times: Array = AUTO  # (T,) of the 10 Hz steps that the log's scenes are cut from

    def __post_init__(self) -> None:
        self.__dict__["cameras"] = checked_views(self.cameras, "SensorLog.cameras")
        self.__dict__["lidar_pose"] = np.eye(4) if self.lidar_pose is None else self.lidar_pose
        times = settle(self, "times", np.int64, (None,))
        if not len(times) or (np.diff(times) <= 0).any():
            raise InputError("SensorLog.times must hold at least one time, and rise")
        require_rigid("SensorLog.poses", settle(self, "poses", float, (len(times), 4, 4)))
        require_rigid("SensorLog.lidar_pose", settle(self, "lidar_pose", float, (4, 4)))
        settle(self, "step_times", np.int64, (None,), 0)

    def poses_at(self, times: Any) -> Array:
        """(n, 4, 4) at these times, held at the log's ends."""
        since = checked("times", times, np.int64, (None,)) - self.times[0]
        poses = interpolate(since, self.times - self.times[0], self.poses.reshape(-1, 16)).reshape(-1, 4, 4)
        left, _, right = np.linalg.svd(poses[:, :3, :3])
        poses[:, :3, :3] = left @ right
        return poses

    def image_at(self, camera: str, time: int) -> Any:
        """The path or record of the camera's image that is nearest in time, or None if none is within 55 ms."""
        files = self.images.get(camera, {})
        nearest = min(files, key=lambda taken: abs(taken - int(time)), default=None)
        return None if nearest is None or abs(nearest - int(time)) > MOST_DELAY else files[nearest]

    def times_of(self, scene: Scene) -> Array | None:
        """(T,) the time of each of a scene's steps, or None if its ego is not the vehicle that made this recording."""
        if len(self.step_times) < len(scene.ego):
            return None
        poses = self.poses_at(self.step_times)
        path = np.column_stack([poses[:, :2, 3], np.arctan2(poses[:, 1, 0], poses[:, 0, 0])])
        starts = np.flatnonzero(
            (np.abs(path[: len(path) - len(scene.ego) + 1] - scene.ego[0, :3]) < _SAME_POSE)[:, :2].all(1)
        )
        errors = path[starts[:, None] + np.arange(len(scene.ego))] - scene.ego[:, :3]
        errors[..., 2] = wrap_angles(errors[..., 2])
        misfit = (np.abs(errors) / _SAME_POSE).max(1)
        fits = np.flatnonzero(misfit.max(1) < 1)
        return self.step_times[starts[fits[misfit[fits].sum(1).argmin()]] :][: len(scene.ego)] if len(fits) else None
