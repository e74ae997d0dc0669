"""A py123d log's steps of 0.1 s, and where its vehicle was."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from driving.geometry.poses import shifted
from driving.geometry.vehicle import Vehicle
from driving.logs.av2_forecasting import FORD_FUSION
from driving.logs.py123d.layout import BOXES, EGO, file_of
from driving.logs.py123d.tables import matrices, open_modality, read_log_metadata, vectors
from driving.logs.resampling import LONGEST_GAP
from driving.scene.sensor_log import SensorLog
from driving.support.arrays import Array
from driving.support.errors import InputError, UnscorableError

MAX_SECONDS = 36_000
STEP = 100_000_000  # ns

_MOST_DRIFT, _MOST_JITTER = 0.01, 0.05  # shares of a steady log's length, and of its period
_SPARSE = 1.5 * STEP  # poses that are further apart are joined by a spline


class Drive:
    """A frame is a record of boxes, or in a log without boxes a record of the ego. Times are nanoseconds."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.about, self._written = read_log_metadata(log)
        if not self.has(EGO):
            raise UnscorableError(f"no ego: {log} has no {file_of(log, EGO).name}")
        with open_modality(log, EGO) as ego:
            self._car, stamps = ego.metadata(), ego.stamps()
            (imu_from_axle,) = matrices([self._car.rear_axle_to_imu_se3.array])
            (imu_from_centre,) = matrices([self._car.center_to_imu_se3.array])
            self._centre = np.linalg.solve(imu_from_axle, imu_from_centre)[:3, 3]  # in the axle's frame
            # py123d does not say where the ground is. We take the underside of the vehicle's box.
            self._axle_height = self._car.height / 2 - self._centre[2]
            imu_from_ground = imu_from_axle.copy()
            imu_from_ground[:3, 3] -= self._axle_height * imu_from_axle[:3, 2]
            self.imu_pose = np.linalg.inv(imu_from_ground)  # (4, 4) from the frame of its calibration to our ego's
            stamps, rows = np.unique(stamps, return_index=True)
            poses = matrices(vectors(ego.column("imu_se3"), 7)[rows]) @ imu_from_ground
        frames = stamps
        if self.has(BOXES):
            with open_modality(log, BOXES) as boxes:
                frames = np.unique(boxes.stamps())
        if len(stamps):
            frames = frames[(frames >= stamps[0] - STEP) & (frames <= stamps[-1] + STEP)]
        if min(len(frames), len(stamps)) < 2:
            raise UnscorableError("no future: the log has fewer than two frames with a pose of the ego")
        if stamps[-1] - stamps[0] > MAX_SECONDS * 1e9:
            raise InputError(f"{log} lasts over {MAX_SECONDS} s. Convert it in shorter pieces.")
        self.frames, self.frame_steps = frames, _steps_of(frames)  # (F,) each
        self.steps = int(self.frame_steps[-1] + 1e-3) + 1
        self.frame_times = self._at_steps(frames)  # (T,)
        # A pose that was written with a frame belongs to it, though nuPlan stamps the two up to 27 ms apart.
        paired = len(stamps) == len(frames) and np.abs(stamps - frames).max() < STEP / 2
        self._stamps, step_times = stamps, self._at_steps(stamps) if paired else self.frame_times
        self.motion = SensorLog((), *_densified(stamps, poses, step_times), step_times=step_times)

    def has(self, modality: str) -> bool:
        """Also if its file was lost, so that reading it fails."""
        return modality in self._written or file_of(self.log, modality).exists()

    def vehicle(self) -> Vehicle:
        car, ahead = self._car, self._centre[0]
        if car.vehicle_name == "av2_ford_fusion_hybrid":  # py123d adds 0.275 m for its mirrors, and our readers do not
            return FORD_FUSION
        try:
            return Vehicle(car.width, car.length / 2 + ahead, car.length / 2 - ahead, car.wheel_base, car.height)
        except InputError as error:
            raise UnscorableError(f"no ego: {car.vehicle_name} is not a car ({error})") from error

    def places(self, steps: Array) -> Array:
        """(n, 4) x, y and heading of the middle of the vehicle's box, and the height of the ground."""
        poses = self.motion.poses_at(self.motion.step_times[steps])
        axle = poses[:, :2, 3] + self._axle_height * poses[:, :2, 2]
        axle = np.column_stack([axle, np.arctan2(poses[:, 1, 0], poses[:, 0, 0])])
        return np.column_stack([shifted(axle, self._centre[0]), poses[:, 2, 3]])

    def has_gap(self, steps: Array) -> bool:
        """Whether poses or frames are missing for too long during these steps."""
        first, last = self.frame_times[steps[[0, -1]]]
        return any(
            ((np.diff(times) > LONGEST_GAP * 1.01e9) & (times[1:] > first) & (times[:-1] < last)).any()
            for times in (self._stamps, self.frames)
        )

    def _at_steps(self, stamps: Array) -> Array:
        since = np.interp(np.arange(self.steps), self.frame_steps, stamps - stamps[0])
        return stamps[0] + np.rint(since).astype(np.int64)


def _steps_of(frames: Array) -> Array:
    """(F,) in steps since the first. Frames that keep a steady multiple or part of 0.1 s count as exactly that."""
    gaps = np.diff(frames) / STEP
    per_step = max(round(1 / np.median(gaps)), 1)
    steady = np.maximum(np.rint(gaps * per_step), 1)
    errors = steady - gaps * per_step
    if abs(errors.sum()) <= _MOST_DRIFT * steady.sum() and np.abs(errors).mean() <= _MOST_JITTER:
        return np.append(0, np.cumsum(steady)) / per_step
    return (frames - frames[0]) / STEP


def _densified(stamps: Array, poses: Array, step_times: Array) -> tuple[Array, Array]:
    """On straight lines between poses at 2 Hz, the ego's speed would jump twice a second."""
    if np.median(np.diff(stamps)) <= _SPARSE:
        return stamps, poses
    from scipy.interpolate import CubicSpline

    times = np.union1d(stamps, np.clip(step_times, stamps[0], stamps[-1]))
    poses = CubicSpline((stamps - stamps[0]) / 1e9, poses)((times - stamps[0]) / 1e9)
    left, _, right = np.linalg.svd(poses[:, :3, :3])
    poses[:, :3, :3] = left @ right
    return times, poses
