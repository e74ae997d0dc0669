"""A splat in place of the boxes: the rasterizer's frames, drawn through it."""

from __future__ import annotations

from typing import Callable, NamedTuple

import numpy as np

from driving.rasterizer.frames import Frames
from driving.rasterizer.splats.splat import FIRST_OBJECT, Splat, world_views
from driving.scene.camera import Camera
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import UnscorableError
from driving.traffic.tables import HEADING, PRESENT, X, Y, Z

LEAST_COVERED, FURTHEST = 0.8, 4.0  # of a frame's pixels; m from the fitted path
_ELSEWHERE = 30.0  # m from the path
_IN_FRONT = 1.05, 0.5  # a box shows unless the splat is nearer than this share of its depth, less these metres


class Coverage(NamedTuple):
    share: Array  # (n,) of each frame's pixels in which the splat is at least half opaque
    distance: Array  # (n,) m from the ego to the fitted path

    @property
    def outside(self) -> Array:
        return (self.share < LEAST_COVERED) | (self.distance > FURTHEST)

    def warning(self) -> str | None:
        if not self.outside.any():
            return None
        return (
            f"the ego left the splat in {self.outside.sum()} of {len(self.share)} frames: up to "
            f"{self.distance.max():.1f} m from the fitted path, and down to {self.share.min():.0%} of a frame covered"
        )


def planar_motion(x: float, y: float, yaw: float, z: float = 0.0) -> Array:
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, z], [0, 0, 0, 1]])


def _flattened(pose: Array) -> Array:
    return planar_motion(pose[0, 3], pose[1, 3], np.arctan2(pose[1, 0], pose[0, 0]))


def _nearest(splat: Splat, point: Array) -> tuple[float, float]:
    """The fractional index of the path's nearest point to one (2,) that is less the origin, and its distance."""
    line = splat.path[:, :2, 3]
    steps = np.diff(line, axis=0, append=line[-1:])
    shares = np.clip(((point - line) * steps).sum(1) / np.maximum(np.square(steps).sum(1), 1e-12), 0, 1)
    gaps = np.hypot(*(line + shares[:, None] * steps - point).T)
    return float(gaps.argmin() + shares[gaps.argmin()]), float(gaps.min())


def require_within(splat: Splat, scene: Scene) -> None:
    if len(splat.path) and (gap := _nearest(splat, scene.ego[scene.start, :2] - splat.origin[:2])[1]) > _ELSEWHERE:
        raise UnscorableError(f"no images: it starts {gap:,.0f} m from the splat, which was fitted to {splat.log}")


def draw_frames(
    splat: Splat,
    camera: Camera,
    sources: Array,
    frames: Frames,
    boxes: Callable[[Frames], list[Array]],
    out: Array,
    threads: int,
) -> Coverage:
    """Into `out` (n, pixels, 3), from these `sources` among the camera's pixels, or from all if there are none.

    `boxes` draws the image, depth, classes and instances of one frame.
    """
    shown = sources if len(sources) else slice(None)
    figures, known = np.zeros((2, len(frames.poses))), {*splat.objects, *splat.baked}
    for i, (scenery, pose, agents) in enumerate(zip(frames.sceneries, frames.poses.copy(), frames.agents)):
        ids, exposure = scenery.track_ids, None
        pose[:3, 3] -= splat.origin
        logged = refined = pose
        if len(splat.path):  # the ego takes its height and tilt from the drive that was fitted
            place, figures[1, i] = _nearest(splat, pose[:2, 3])
            on_path, correction, exposure = splat.along(place, camera.name)
            aside = np.linalg.inv(_flattened(on_path)) @ _flattened(pose)
            logged, refined = on_path @ aside, on_path @ correction @ aside
        views = world_views(camera, refined, len(splat.objects))
        from_world = np.linalg.inv(logged @ camera.extrinsics)[:3]
        lift, rows = logged[2, 3] - pose[2, 3], {name: row for row, name in enumerate(ids)}
        for part, name in enumerate(splat.objects, FIRST_OBJECT):
            if name in rows and (agent := agents[rows[name]])[PRESENT]:
                x, y, z = agent[[X, Y, Z]] - splat.origin
                views[part] = from_world @ planar_motion(x, y, agent[HEADING], z + lift)
        picture = splat.picture(camera, views, exposure, threads)
        figures[0, i], others = (picture.alpha.ravel()[shown] > 0.5).mean(), agents.copy()
        others[: len(ids), PRESENT] *= [name not in known for name in ids]
        if others[: len(ids), PRESENT].any():
            image, depth, _, instances = boxes(
                Frames._make(part[i : i + 1] for part in frames)._replace(agents=others[None])
            )
            shows = (instances >= 0) & ((depth < _IN_FRONT[0] * picture.depth + _IN_FRONT[1]) | (picture.alpha < 0.5))
            picture.image[shows] = image[shows]
        out[i] = picture.image.reshape(-1, 3)[shown]
    return Coverage(*figures)
