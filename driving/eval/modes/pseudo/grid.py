"""NAVSIM's grid of points around the human's position at 4 s, and a drive through each."""

from __future__ import annotations

import math

import numpy as np

from driving.geometry.polylines import interpolate
from driving.geometry.poses import DT, directions, shifted, to_local, to_world
from driving.geometry.savgol import smooth
from driving.geometry.vehicle import VX, states_from_poses
from driving.metrics.pdm.frame import STEPS
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.scene.perturbation import Trail
from driving.scene.scene import Scene
from driving.support.arrays import Array

ROW_SPACING = 5.0  # m
_LEFTS = 0.5 * np.arange(-4, 5)  # m
_HARDEST = 4.0  # m/s², either way
_SHORTEST_DRIFT = 15.0  # m in which the ego moves aside, or back
_RETURN_TIME, _SETTLING_TIME = 3.0, 2.0  # s to return to the human's path, and most of the way to its speed
_PATH_SPACING, _PATH_EXTENSION = 0.5, 150.0  # m
_SPARE_STEPS = 10  # so that no state that is used comes from a filter's edge


class Grid:
    """A row is the human's drive with a constant acceleration added. Its points drift to the sides of that drive."""

    def __init__(self, scene: Scene) -> None:
        self._scene, human = scene, scene.ego[scene.start : scene.start + 2 * STEPS + _SPARE_STEPS + 1]
        self._lead = lead = scene.steps
        forward = (np.diff(human[:, :2], axis=0) * directions(human[:-1, 2])).sum(1)
        self._arcs = np.maximum.accumulate(np.append(0.0, np.cumsum(forward)))
        self._path = _path(scene, human[:, :3], self._arcs)
        self._trails = {0.0: Trail.of(scene.ego[: scene.start + len(human)], scene.vehicle.wheelbase)}
        speed = max(human[0, VX], 0.0)
        shortest, longest = (distances(speed, change)[lead] - self._arcs[lead] for change in (-_HARDEST, _HARDEST))
        rows = np.arange(min(math.ceil(shortest / ROW_SPACING), 0), max(math.floor(longest / ROW_SPACING), 0) + 1)
        # (n, 2) metres ahead of the human along its path, and to the left
        self.points = np.array([(ROW_SPACING * row, left) for row in rows for left in _LEFTS])

    def drive(self, ahead: float, left: float) -> Array:
        """States (n, 11): the scene's steps, which end at this point, and 4 s that lead back to the human's path."""
        if ahead not in self._trails:
            self._trails[ahead] = self._retimed(ahead)
        trail, step = self._trails[ahead], np.array([self._scene.start + self._lead])
        yaw = math.atan2(left, max(self._arcs[self._lead] + ahead, _SHORTEST_DRIFT))
        change = np.array([[left, yaw, 0.0, 0.0]])
        length = np.maximum(_RETURN_TIME * trail.table[step, VX], _SHORTEST_DRIFT)
        future = trail.futures(step, change, length, np.ones((1, STEPS + 1)))
        return np.concatenate([trail.histories(step, change, self._lead)[0], future[0, 1:]])

    def _retimed(self, ahead: float) -> Trail:
        scene, lead, speeds = self._scene, self._lead, np.diff(self._arcs) / DT
        times = DT * (np.arange(len(speeds)) + 0.5)
        gain = times * np.exp(-np.square(np.maximum(times - DT * lead, 0.0) / _SETTLING_TIME))
        # The ego stops rather than reverses, so the acceleration is read from a table.
        added = np.linspace(-2 * _HARDEST, 2 * _HARDEST, 321)
        reached = DT * np.maximum(speeds[:lead] + added[:, None] * gain[:lead], 0.0).sum(1)
        speeds = np.maximum(speeds + np.interp(self._arcs[lead] + ahead, reached, added) * gain, 0.0)
        poses = interpolate(DT * np.cumsum(speeds), _PATH_SPACING * np.arange(len(self._path)), self._path)
        states = states_from_poses(np.vstack([scene.ego[: scene.start + 1, :3], poses]), scene.vehicle)
        return Trail.of(states, scene.vehicle.wheelbase)


def distances(speed: float, acceleration: float) -> Array:
    """(STATES,) metres covered at DENSE_TIMES. Braking ends at rest."""
    times = np.minimum(DENSE_TIMES, speed / -acceleration if acceleration < 0 else np.inf)
    return times * (speed + acceleration * times / 2)


def _path(scene: Scene, poses: Array, arcs: Array) -> Array:
    """Evenly spaced poses (n, 3) along the human's drive, and then in the shape of the route."""
    route, beyond = scene.route, np.arange(0.0, _PATH_EXTENSION, _PATH_SPACING)
    wanted = route.progress(poses[-1:])[0] + beyond
    onward = shifted(route.poses_at(wanted), np.maximum(wanted - route.arcs[-1], 0.0))
    poses = np.vstack([poses, to_world(to_local(onward[1:], onward[0]), poses[-1])])
    poses[:, 2] = np.unwrap(poses[:, 2])
    arcs = np.append(arcs, arcs[-1] + beyond[1:])
    rising = np.diff(arcs, prepend=-1.0) > 0
    return smooth(interpolate(np.arange(0.0, arcs[-1], _PATH_SPACING), arcs[rising], poses[rising]), 9, 2)
