"""A batch of moments to draw, as plain arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.poses import cos_sin
from driving.rasterizer.scenery import Scenery, scenery_at, scenery_of
from driving.scene.camera import require_rigid
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array, checked, for_kernel, to_numpy
from driving.support.errors import InputError
from driving.traffic.tables import AGENT_COLUMNS, COS, HEADING, PRESENT, SIN, Z

LAYER_TYPES = np.float32, np.uint8, np.int32  # of depth, classes and instances
_LEAST_UPRIGHT = 0.5  # the cosine of the ego's tilt


class Frames(NamedTuple):
    """Contiguous, writable and unchecked. A and S are at least each scene's numbers of tracks and signals."""

    sceneries: Sequence[Scenery]  # (n,)
    addresses: Array  # (n,) int64, of those
    poses: Array  # (n, 4, 4) from the ego's frame, on the ground under its rear axle, to the world's
    agents: Array  # (n, A, AGENT_COLUMNS) as in geometry.traffic
    signals: Array  # (n, S) uint8 SignalState


def on_road(addresses: Array, states: Array, progress: Array) -> Array:
    """Poses (n, 4, 4) for planar ones (n, 3+), with the route's height and slope at these metres along it."""
    poses = np.empty((len(states), 4, 4))
    _stand(addresses, states, progress, poses)
    return poses


@kernel
def _stand(addresses: Array, states: Array, progress: Array, poses: Array) -> None:
    for i in range(len(poses)):
        profile, pose = scenery_at(addresses[i]).profile, poses[i]
        arc = min(max(progress[i], 0.0), len(profile) - 1.001)
        before, after, share = profile[int(arc)], profile[int(arc) + 1], arc - int(arc)
        cos, sin = math.cos(states[i, 2]), math.sin(states[i, 2])
        rise = (1 - share) * (before[1] * cos + before[2] * sin) + share * (after[1] * cos + after[2] * sin)
        rise = min(max(rise, -0.5), 0.5)
        run = 1 / math.sqrt(1 + rise * rise)
        pose[0, 0], pose[0, 1], pose[0, 2], pose[0, 3] = cos * run, -sin, -cos * rise * run, states[i, 0]
        pose[1, 0], pose[1, 1], pose[1, 2], pose[1, 3] = sin * run, cos, -sin * rise * run, states[i, 1]
        pose[2, 0], pose[2, 1], pose[2, 2], pose[2, 3] = (
            rise * run,
            0.0,
            run,
            before[0] + share * (after[0] - before[0]),
        )
        pose[3, 0], pose[3, 1], pose[3, 2], pose[3, 3] = 0.0, 0.0, 0.0, 1.0


def frames_of(scene: Scene, step: Any, pose: Any, rollout: Rollout | None) -> tuple[Frames, bool]:
    """The frames that `Rasterizer.draw` is asked for, and whether they were asked for as a batch."""
    if not isinstance(scene, Scene):
        raise InputError(f"draw takes one Scene, as from load_scenes, not {type(scene).__name__}")
    ego, tracks, signals = (
        (scene.ego, scene.tracks, scene.signals) if rollout is None else (rollout.ego, rollout.agents, rollout.signals)
    )
    if len(tracks) < len(scene.tracks) or len(signals.lane) != len(scene.signals.lane):
        raise InputError(f"this rollout is not of the scene {scene.id}: their agents or signals differ")
    length = len(ego) if pose is None else max(len(ego), tracks.valid.shape[1])
    steps, many = _checked_steps((scene.start if rollout is None else rollout.step) if step is None else step, length)
    if pose is None:
        poses = ego.take(steps, axis=0)
    else:
        poses, many_poses = _checked_poses(pose)
        if many and many_poses and len(poses) != len(steps):
            raise InputError(f"there are {len(steps)} steps and {len(poses)} poses. Give as many of each, or just one.")
        steps = steps if many else steps.repeat(len(poses))
        poses, many = poses if many_poses else poses.repeat(len(steps), axis=0), many or many_poses
    count, scenery = len(steps), scenery_of(scene)
    addresses = np.array([scenery.address] * count, np.int64)
    if poses.ndim == 2:
        poses = on_road(addresses, poses, scene.route.progress(poses))
    agents, states = np.empty((count, len(tracks), AGENT_COLUMNS)), np.empty((count, len(signals.lane)), np.uint8)
    _gather(
        _frozen(tracks.states), _frozen(tracks.z), _frozen(tracks.valid), _frozen(signals.states), steps, agents, states
    )
    return Frames([scenery] * count, addresses, poses, agents, states), many


def _checked_steps(step: Any, length: int) -> tuple[Array, bool]:
    many = isinstance(step, (list, tuple, range)) or getattr(step, "ndim", 0) > 0
    try:
        steps = list(map(operator.index, step if many else [step]))
    except TypeError:
        steps = [-1]
    if steps and not 0 <= min(steps) <= max(steps) < length:
        raise InputError(f"step must be a whole number from 0 to {length - 1}, or a list of them, not {step!r}")
    return np.array(steps, np.int64), many


def _checked_poses(pose: Any) -> tuple[Array, bool]:
    try:
        shape = to_numpy(pose).shape
    except ValueError:
        shape = ()
    single = (4, 4) if shape[-2:] == (4, 4) else (3,)
    if single not in (shape, shape[1:]):
        raise InputError(
            f"pose must be x, y and heading (3,), a matrix (4, 4), or a batch of either, not shape {shape}"
        )
    poses = for_kernel(checked("pose", pose, float, shape).reshape(-1, *single))
    if poses.ndim == 3:
        require_rigid("pose", poses)
        if (poses[:, 2, 2] < _LEAST_UPRIGHT).any():
            raise InputError("pose tilts the ego by over 60 degrees. Give the ego's pose, z up, and not a camera's.")
    return poses, shape != single


def _frozen(values: Array) -> Array:
    """Read-only and contiguous, as a scene's arrays are, so that one compiled kernel serves."""
    if values.flags.writeable or not values.flags.c_contiguous:
        values = np.ascontiguousarray(values).view()
        values.flags.writeable = False
    return values


@kernel
def _gather(states: Array, z: Array, valid: Array, cycles: Array, steps: Array, agents: Array, signals: Array) -> None:
    for i, step in enumerate(steps):
        for signal in range(len(cycles)):
            signals[i, signal] = cycles[signal, min(step, cycles.shape[1] - 1)]
        for track, agent in enumerate(agents[i]):
            agent[PRESENT] = step < valid.shape[1] and valid[track, step]
            for column in range(PRESENT):
                agent[column] = states[track, step, column] if agent[PRESENT] and column < Z else 0.0
            if agent[PRESENT]:
                agent[Z] = z[track, step]
                agent[COS], agent[SIN] = cos_sin(agent[HEADING])
