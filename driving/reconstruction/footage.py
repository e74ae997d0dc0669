"""A log's images, poses, lidar and moving objects, checked and brought to one size and one origin."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driving.logs import kitti
from driving.logs.lidar import read_sweep
from driving.logs.rigs import is_kitti, load_sensor_log, named_cameras
from driving.rasterizer.photos import read_photo, retaken
from driving.reconstruction.movers import Movers, read_movers
from driving.scene.camera import Camera
from driving.scene.sensor_log import MOST_DELAY, SensorFile, SensorLog
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.progress import Progress

LONGEST = 300  # frames; a longer drive wants several splats
_USUAL_SIDE = 800  # pixels; an image is halved until it is no larger
_OWN_CAR, _FURTHEST = 2.8, 120.0  # m from the lidar


class Shot(NamedTuple):
    frame: int  # counted from the first that is used
    camera: Camera  # without distortion, at the fit's size
    time: int
    pose: Array  # (4, 4) the ego's as logged, less the origin
    file: SensorFile


@dataclass(frozen=True, eq=False)
class Survey:
    """What is known before any image is read."""

    sensors: SensorLog
    origin: Array
    times: Array  # (F,)
    path: Array  # (F, 4, 4) less the origin
    shots: list[Shot]  # to fit
    held_out: list[Shot]
    shifted: list[Shot]  # of KITTI's right camera
    movers: Movers

    def photo(self, shot: Shot) -> Array:
        """(H, W, 3) uint8"""
        taken_by = next(camera for camera in self.sensors.cameras if camera.name == shot.camera.name)
        return retaken(read_photo(shot.file, taken_by), taken_by, shot.camera)

    def sweep_times(self) -> list[int]:
        """At most one for each frame."""
        stamps = np.array(sorted(self.sensors.lidar), np.int64)
        nearest = [stamps[np.abs(stamps - time).argmin()] for time in self.times] if len(stamps) else []
        return [int(stamp) for stamp, time in zip(nearest, self.times) if abs(stamp - time) <= MOST_DELAY]

    def sweep(self, time: int) -> Array:
        """(n, 3) float32, less the origin."""
        points, delays = read_sweep(self.sensors.lidar[time])
        ranges = np.hypot(*points[:, :2].T)
        kept = (ranges > _OWN_CAR) & (ranges < _FURTHEST)
        before, now, after = self.sensors.poses_at(time + np.array([-50_000_000, 0, 50_000_000]))
        known = np.ptp(np.clip(time + np.array([-50_000_000, 50_000_000]), *self.sensors.times[[0, -1]])) / 1e9
        pose, velocity = now @ self.sensors.lidar_pose, (after - before)[:3, 3] / max(known, 1e-3)
        world = points[kept] @ pose[:3, :3].T + (pose[:3, 3] - self.origin) + delays[kept, None] * velocity
        return world.astype(np.float32)


class Footage(NamedTuple):
    survey: Survey
    photos: list[Array]  # of its shots
    sweeps: dict[int, Array]  # by time

    def content_hash(self) -> str:
        """Of all that a fit is made from: pixels, lidar, poses, calibration and moving objects."""
        digest, survey = hashlib.sha256(), self.survey
        shots = [(shot.frame, shot.time, shot.pose, astuple(shot.camera)) for shot in survey.shots]
        for part in _leaves((self.photos, self.sweeps, shots, survey.origin, survey.times, survey.path, survey.movers)):
            digest.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else str(part).encode())
        return digest.hexdigest()


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (dict, list, tuple)):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def survey_log(
    log: Path, cameras: Sequence[str], frames: Sequence[int] | None, hold_out: Sequence[int], width: int | None
) -> Survey:
    sensors, of_kitti = load_sensor_log(log), is_kitti(log)
    if not sensors.cameras:
        raise InputError(f"{log} has no camera calibration. Download it, and put it where docs/splats.md shows.")
    chosen = named_cameras(list(sensors.cameras), cameras or [kitti.LEFT] * of_kitti)
    chosen = [
        camera for camera in chosen if sensors.images.get(camera.name) and (cameras or "stereo" not in camera.name)
    ]
    if not chosen:
        raise InputError(
            f"{log} has no images{' of those cameras' * bool(cameras)}. Download them; see docs/splats.md."
        )
    times = sensors.step_times
    if not len(times):  # a log without annotations has no steps
        stamps = sorted(sensors.images[chosen[0].name])
        times = np.arange(stamps[0], stamps[-1] + 1, 100_000_000)
    numbers = np.array(kitti.frame_numbers(log)) if of_kitti else np.arange(len(times))
    first, last = frames or (numbers[0], numbers[-1])
    found = {camera.name: _nearest(sensors.images.get(camera.name, {}), times) for camera in sensors.cameras}
    used = (first <= numbers) & (numbers <= last) & np.any([found[camera.name] >= 0 for camera in chosen], axis=0)
    steps = np.flatnonzero(used)
    if unknown := sorted(set(hold_out) - set(numbers[steps].tolist())):
        span = f"{numbers[steps[0]]} to {numbers[steps[-1]]}" if len(steps) else "none"
        raise InputError(f"--hold-out names frame {unknown[0]}, which has no image here. The frames are {span}.")
    kept_out = np.isin(numbers[steps], hold_out)
    if not 2 <= (~kept_out).sum() <= LONGEST:
        raise InputError(
            f"a fit takes 2 to {LONGEST} frames with images, and {log} gives {(~kept_out).sum()}. Its frames are "
            f"{numbers[0]} to {numbers[-1]}; choose some, as in --frames {numbers[0]}:{numbers[0] + 99}."
        )
    origin = sensors.poses_at(times[steps])[:, :3, 3].mean(0).round()

    def poses_at(stamps: Array) -> Array:
        poses = sensors.poses_at(stamps)
        poses[:, :3, 3] -= origin
        return poses

    def shots_of(its: Sequence[Camera], wanted: Array) -> list[Shot]:
        shots = []
        for camera in its:
            small, stamps = _sized(camera, width), found[camera.name][steps]
            for frame in np.flatnonzero(wanted & (stamps >= 0)).tolist():
                time = int(stamps[frame])
                shots.append(Shot(frame, small, time, poses_at(stamps[[frame]])[0], sensors.images[camera.name][time]))
        return sorted(shots, key=lambda shot: shot.frame)

    spare = [camera for camera in sensors.cameras if of_kitti and camera not in chosen]
    groups = shots_of(chosen, ~kept_out), shots_of(chosen, kept_out), shots_of(spare, np.ones(len(steps), bool))
    movers = read_movers(log, sensors, steps, origin)
    return Survey(sensors, origin, times[steps], poses_at(times[steps]), *groups, movers)


def _nearest(files: Mapping[int, SensorFile], times: Array) -> Array:
    """For each time that of the nearest file, or -1."""
    stamps = np.array([-(2**61), *sorted(files), 2**62], np.int64)
    after = np.searchsorted(stamps, times)
    nearest = np.where(stamps[after] - times < times - stamps[after - 1], stamps[after], stamps[after - 1])
    return np.where(np.abs(nearest - times) <= MOST_DELAY, nearest, -1)


def _sized(camera: Camera, width: int | None) -> Camera:
    """`width` is of the longer side."""
    longer = max(camera.width, camera.height)
    share = 0.5 ** max(np.ceil(np.log2(longer / _USUAL_SIDE)), 0) if width is None else min(width / longer, 1.0)
    return replace(camera, distortion=()).resized(max(round(share * camera.width), 1))


def load_footage(survey: Survey, bar: Progress) -> Footage:
    """It also reads the images that are only compared with, so that a corrupt one is named now."""
    photos, everything = [], [*survey.shots, *survey.held_out, *survey.shifted]
    for number, shot in enumerate(everything):
        bar.update(status=f"reading image {number + 1} of {len(everything)}")
        photos.append(survey.photo(shot))
    bar.update(status="reading lidar")
    return Footage(survey, photos[: len(survey.shots)], {time: survey.sweep(time) for time in survey.sweep_times()})
