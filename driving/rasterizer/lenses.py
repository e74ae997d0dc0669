"""A view as the kernels take it. A lens with distortion picks its pixels from a larger pinhole image, the canvas."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from driving.compiled.jit import helper, kernel
from driving.compiled.pack import Pack, array, number
from driving.rasterizer.materials import CLASSES
from driving.rasterizer.palettes import CHANNELS, PALETTES, Palette, carl_channels, colours_from_above
from driving.rasterizer.scenery import Scenery, scenery_at
from driving.rasterizer.shapes import EGO_STATE, EYE, FLOOR, FOCAL, HEIGHT, ORIGIN, SIDES, UP, WIDTH
from driving.scene.camera import BirdsEye, Camera, View
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.traffic.tables import COS, PRESENT, SIN, VX, VY, X, Y, Z

_MOST_CANVAS = 64_000_000  # pixels
_KNOTS = 129  # rays along each side of a distorted image that are solved for; those between are interpolated
# Pixels. From above, a map of round numbers puts whole edges on pixel centres, where the back ends round differently.
_NUDGE = 0.002
_MARGIN = 0.01  # of the focal length, so that culling spares a stroke whose spread is in view


class Lens(Pack):
    above = number(int)  # it is a bird's-eye view
    channels = number(int)  # how many, or 0 for colour
    width = number(int)  # of the canvas
    height = number(int)
    focal = number(float)  # pixels a radian; from above, pixels a metre
    fade = number(float)
    projection = array(float, 2)  # (3, 4) from the ego's frame to the canvas's homogeneous pixels
    eye = array(float, 1)  # (3,) ego frame
    sources = array(np.int32, 1)  # (H * W,) each pixel's place in the canvas; empty without distortion
    styles = array(float, 2)
    classes = array(np.uint8, 1)  # by material


def image_shape(view: View) -> tuple[int, int, int]:
    if isinstance(view, BirdsEye) and view.channels:
        return len(CHANNELS), view.height, view.width
    return view.height, view.width, 3


@functools.lru_cache(64)
def lens_of(view: View, palette: str) -> Lens:
    if isinstance(view, BirdsEye):
        column, row = (view.width - 1) / 2 + _NUDGE, view.height * (1 - view.behind) - 0.5 + _NUDGE
        projection = np.array([[0, -view.scale, 0, column], [-view.scale, 0, 0, row], [0, 0, 0, 1]])
        looks = carl_channels() if view.channels else colours_from_above()
        return _lens(view, looks, projection, (view.width, view.height), view.scale, np.zeros(3), np.zeros(0))
    matrix, size, sources = view.intrinsics, (view.width, view.height), np.zeros(0)
    if view.distortion:
        matrix, size, sources = _canvas(view)
    pose = view.extrinsics
    return _lens(view, PALETTES[palette](), matrix @ np.linalg.inv(pose)[:3], size, matrix[0, 0], pose[:3, 3], sources)


def _lens(
    view: View, palette: Palette, projection: Array, size: tuple[int, int], focal: float, eye: Array, sources: Array
) -> Lens:
    above = isinstance(view, BirdsEye)
    return Lens.build(
        above=int(above),
        channels=len(CHANNELS) if isinstance(view, BirdsEye) and view.channels else 0,
        width=size[0],
        height=size[1],
        focal=focal,
        fade=palette.fade,
        projection=projection,
        eye=eye,
        sources=sources,
        styles=palette.styles,
        classes=CLASSES,
    )


def pixel_rays(camera: Camera) -> Array:
    """(H, W, 3) where each pixel looks, in the ego's frame, with a depth of 1."""
    x, y = _pinhole_places(camera)
    return np.stack([x, y, np.ones_like(x)], axis=-1) @ camera.extrinsics[:3, :3].T


def _pinhole_places(camera: Camera) -> list[Array]:
    """(H, W) x and y of each pixel's ray (x, y, 1)."""
    matrix = camera.intrinsics
    knots = [np.linspace(0, side - 1, min(side, max(_KNOTS, side // 8))) for side in (camera.width, camera.height)]
    places = []
    for rays in _undistorted(camera, *np.meshgrid(*((knots[i] - matrix[i, 2]) / matrix[i, i] for i in range(2)))):
        rows = np.array([np.interp(np.arange(camera.width), knots[0], row) for row in rays])
        places.append(np.array([np.interp(np.arange(camera.height), knots[1], column) for column in rows.T]).T)
    return places


@functools.lru_cache(64)
def canvas_camera(camera: Camera) -> Camera:
    """The one without distortion, from whose pixels a Lens's `sources` pick."""
    if not camera.distortion:
        return camera
    matrix, size, _ = _canvas(camera)
    return replace(camera, distortion=()).with_lens(*size, matrix)


def _canvas(camera: Camera) -> tuple[Array, tuple[int, int], Array]:
    """The canvas's camera matrix and size, and each pixel's place in it."""
    matrix, places = camera.intrinsics, []
    for i, rays in enumerate(_pinhole_places(camera)):
        place = np.rint(rays * matrix[i, i] + matrix[i, 2])
        matrix[i, 2] -= place.min()
        places.append(place - place.min())
    width, height = (int(place.max()) + 1 for place in places)
    if width * height > _MOST_CANVAS:
        raise InputError(
            f"Camera {camera.name!r} needs {width} x {height} pixels before its distortion, and the limit is "
            f"{_MOST_CANVAS:,}. Resize or crop it."
        )
    return matrix, (width, height), (places[1] * width + places[0]).ravel()


def _undistorted(camera: Camera, wanted_x: Array, wanted_y: Array) -> tuple[Array, Array]:
    """The rays that the lens puts at these places, by Newton's method."""
    x, y, step = wanted_x, wanted_y, 1e-6
    with np.errstate(all="ignore"):
        for _ in range(50):
            at_x, at_y = camera.distorted(x, y)
            (xx, yx), (xy, yy) = (
                (np.array(camera.distorted(x + dx, y + dy)) - (at_x, at_y)) / step for dx, dy in ((step, 0), (0, step))
            )
            miss_x, miss_y, determinant = wanted_x - at_x, wanted_y - at_y, xx * yy - xy * yx
            if np.hypot(miss_x, miss_y).max() < 1e-8 and min(determinant.min(), xx.min()) > 0:
                return x, y
            x = x + np.clip((yy * miss_x - xy * miss_y) / determinant, -0.1, 0.1)
            y = y + np.clip((xx * miss_y - yx * miss_x) / determinant, -0.1, 0.1)
    raise InputError(
        f"Camera {camera.name!r}: its distortion {camera.distortion} folds the image over, so some pixels have no ray. "
        "Check that the order is k1, k2, p1, p2, k3, or crop the image."
    )


@helper
def aim(lens: Lens, scenery: Scenery, pose: Array, sight: Array) -> None:
    """Fill in the sight of a lens on an ego at this world pose (4, 4)."""
    origin, projection = scenery.origin, lens.projection
    level = math.hypot(pose[0, 0], pose[1, 0])
    cos, sin = pose[0, 0] / level, pose[1, 0] / level
    for i in range(3):
        a, b, c = projection[i, 0], projection[i, 1], projection[i, 2]
        if lens.above:
            sight[4 * i], sight[4 * i + 1], sight[4 * i + 2] = a * cos - b * sin, a * sin + b * cos, 0.0
        else:
            for j in range(3):
                sight[4 * i + j] = a * pose[j, 0] + b * pose[j, 1] + c * pose[j, 2]
        sight[4 * i + 3] = projection[i, 3]
        sight[EYE + i] = pose[i, 3] - origin[i]
        for j in range(3):
            sight[4 * i + 3] -= sight[4 * i + j] * (pose[j, 3] - origin[j])
            sight[EYE + i] += pose[i, j] * lens.eye[j]
        sight[UP + i], sight[ORIGIN + i] = pose[i, 2], origin[i]
    ego = sight[EGO_STATE:]
    ego[X], ego[Y] = pose[0, 3] + scenery.centre_offset * cos, pose[1, 3] + scenery.centre_offset * sin
    ego[Z], ego[COS], ego[SIN], ego[VX], ego[VY], ego[PRESENT] = pose[2, 3], cos, sin, 0.0, 0.0, 1.0
    sight[FLOOR], sight[WIDTH], sight[HEIGHT], sight[FOCAL] = (
        pose[2, 3] - origin[2],
        lens.width,
        lens.height,
        lens.focal,
    )
    margin = 1.0 + _MARGIN * lens.focal
    for side in range(4):
        first, row = SIDES + 4 * side, 4 * (side >> 1)
        sign, edge = (-1.0, margin + sight[WIDTH + (side >> 1)]) if side & 1 else (1.0, margin)
        for j in range(4):
            sight[first + j] = sign * sight[row + j] + edge * sight[8 + j]
        length = math.sqrt(sight[first] ** 2 + sight[first + 1] ** 2 + sight[first + 2] ** 2)
        for j in range(4):
            sight[first + j] /= length


@kernel
def aim_all(lens: Lens, sceneries: Array, poses: Array, sights: Array) -> None:
    for i in range(len(poses)):
        aim(lens, scenery_at(sceneries[i]), poses[i], sights[i])
