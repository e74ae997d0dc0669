"""The annotated objects that move while the frames are taken."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from driving.geometry.polylines import interpolate
from driving.logs import av2_sensor
from driving.logs.log import LONGEST_FUTURE, Log
from driving.logs.py123d import layout as py123d_layout
from driving.logs.readers import open_recording
from driving.rasterizer.splats.source import planar_motion
from driving.scene.sensor_log import MOST_DELAY, SensorLog
from driving.support.arrays import Array
from driving.support.errors import UnscorableError

_LEAST_TRAVEL, _NEAR = 1.5, 100.0  # m
_MARGIN, _GROUND = 0.15, -0.05  # m around a box, and above its base: the shadow beneath it moves with it


class Mover(NamedTuple):
    id: str
    size: Array  # (3,)
    times: Array  # (n,)
    places: Array  # (n, 4) x, y, unwrapped heading and z of the middle of its base, less the origin

    def pose_at(self, time: int) -> Array | None:
        if not self.times[0] - MOST_DELAY <= time <= self.times[-1] + MOST_DELAY:
            return None
        return planar_motion(*interpolate([time - self.times[0]], self.times - self.times[0], self.places)[0])

    @property
    def bounds(self) -> Array:
        """(2, 3) the lowest and highest corner of what is its own, in its frame."""
        half = self.size[:2] / 2 + _MARGIN
        return np.array([[*-half, _GROUND], [*half, self.size[2] + _MARGIN]])

    def holds(self, points: Array, time: int) -> Array:
        """(n,) of points (n, 3) in the world, less the origin."""
        if (pose := self.pose_at(time)) is None:
            return np.zeros(len(points), bool)
        local = (points - pose[:3, 3]) @ pose[:3, :3]
        return ((self.bounds[0] <= local) & (local <= self.bounds[1])).all(1)

    def crossings(self, eye: Array, rays: Array, time: int) -> tuple[Array, Array]:
        """(n,) the depths at which rays (n, 3) enter and leave its bounds. For one that misses, both are NaN."""
        if (pose := self.pose_at(time)) is None:
            return np.full(len(rays), np.nan), np.full(len(rays), np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            walls = (self.bounds[:, None] - (eye - pose[:3, 3]) @ pose[:3, :3]) / (rays @ pose[:3, :3])
        enters, leaves = walls.min(0).max(1), walls.max(0).min(1)
        missed = np.where((enters > 0) & (enters < leaves), 0.0, np.nan)
        return enters + missed, leaves + missed


class Movers(NamedTuple):
    moving: list[Mover]
    standing: list[str]  # the ids of the others


def read_movers(path: Path, sensors: SensorLog, steps: Array, origin: Array) -> Movers:
    seen: dict[str, tuple[Array, dict[int, Array]]] = {}
    for first, log in _logs(path, steps) if len(sensors.step_times) else ():
        assert log.recorder is not None  # it carries the sensors
        tracks, recorder = log.tracks, log.recorder.track
        own = steps[(first <= steps) & (steps < first + tracks.valid.shape[1])] - first
        # Where a log's tracks have no heights, they get the ego's.
        lift = sensors.poses_at(sensors.step_times[first + own])[:, 2, 3] - tracks.z[recorder, own]
        for track in [track for track in range(len(tracks)) if track != recorder]:
            places = np.column_stack([tracks.states[track, own, :3], tracks.z[track, own] + lift]) - np.insert(
                origin, 2, 0
            )
            valid = tracks.valid[track, own]
            its = seen.setdefault(str(tracks.ids[track]), (tracks.size[track], {}))[1]
            its.update(zip((first + own[valid]).tolist(), places[valid]))
    movers = Movers([], [])
    for name, (size, by_step) in seen.items():
        places, times = (
            np.reshape([by_step[step] for step in sorted(by_step)], (-1, 4)),
            sensors.step_times[sorted(by_step)],
        )
        if not len(places):
            continue
        places[:, 2] = np.unwrap(places[:, 2])
        gaps = np.hypot(*(sensors.poses_at(times)[:, :2, 3] - origin[:2] - places[:, :2]).T)
        if np.hypot(*np.ptp(places[:, :2], axis=0)) > _LEAST_TRAVEL and gaps.min() < _NEAR:
            movers.moving.append(Mover(name, size, times, places))
        else:
            movers.standing.append(name)
    return movers


def _logs(path: Path, steps: Array) -> list[tuple[int, Log]]:
    """Each with its first step. KITTI has no annotations."""
    if not path.is_dir() or py123d_layout.is_log(path):
        recording = open_recording("py123d" if path.is_dir() else "nuplan", path)
        parts = sorted(set(np.minimum(steps // LONGEST_FUTURE, recording.parts - 1).tolist()))
        with contextlib.suppress(UnscorableError):  # it has no boxes
            return [(part * LONGEST_FUTURE, recording.outline(part, other_egos=True)) for part in parts]
        return []
    is_annotated = av2_sensor.find(path, [one.name for one in path.iterdir()])
    return [(0, av2_sensor.read_log(path))] if is_annotated else []
