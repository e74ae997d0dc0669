"""A picture that another camera took from the same place, turned into the one that a planner's camera would have."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np
from PIL import Image

from driving.rasterizer.lenses import pixel_rays
from driving.scene.camera import Camera
from driving.scene.sensor_log import SensorFile, SensorRecord
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line

# How far one car's calibration may be from another's, for the same camera.
_MOST_SHIFT, _MOST_TURN = 0.5, math.radians(5.0)


def same_mount(first: Camera, second: Camera) -> bool:
    a, b = first.extrinsics, second.extrinsics
    cosine = (np.trace(a[:3, :3].T @ b[:3, :3]) - 1) / 2
    return bool(np.linalg.norm(a[:3, 3] - b[:3, 3]) <= _MOST_SHIFT and cosine >= math.cos(_MOST_TURN))


def enclosing_pinhole(camera: Camera) -> Camera:
    """A camera with square pixels, a centred axis and no distortion that sees all that this one does."""
    plain = replace(camera, aspect=1.0, offset=(0.0, 0.0), distortion=())
    if plain == camera:
        return camera
    rays, focal = pixel_rays(camera) @ camera.extrinsics[:3, :3], camera.intrinsics[0, 0]
    width, height = 2 * np.ceil(focal * np.abs(rays[..., :2] / rays[..., 2:]).max((0, 1)) + 1)
    return replace(plain, width=width, height=height, fov=2 * math.atan(width / 2 / focal))


def read_photo(path: SensorFile, taken_by: Camera) -> Array:
    """(H, W, 3) uint8 RGB."""
    if isinstance(path, SensorRecord):
        return path.read()
    try:
        with Image.open(path) as image:
            if image.size != (taken_by.width, taken_by.height):
                raise ValueError(f"it is {image.width} x {image.height}, not {taken_by.width} x {taken_by.height}")
            return np.asarray(image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a usable image ({one_line(error)}). Download it again.") from error


def retaken(photo: Array, taken_by: Camera, wanted: Camera) -> Array:
    """Turned, cropped, resized and distorted. Past the photo's edge, the edge repeats."""
    if taken_by == wanted:
        return np.array(photo, order="C")
    # Shrinking first keeps fine detail from aliasing.
    share = min(wanted.intrinsics[0, 0] / taken_by.intrinsics[0, 0], 1.0)
    source = taken_by.resized(max(round(share * taken_by.width), 1))
    photo = np.asarray(Image.fromarray(photo).resize((source.width, source.height), Image.Resampling.BILINEAR))
    corners, weights = _samples(source, wanted)
    mixed = np.einsum("kpc,kp->pc", photo.reshape(-1, 3)[corners].astype(np.float32), weights)
    return (mixed + 0.5).astype(np.uint8).reshape(wanted.height, wanted.width, 3)


@functools.lru_cache(16)
def _samples(source: Camera, wanted: Camera) -> tuple[Array, Array]:
    """(4, H * W) the four pixels of the source around each wanted one, and their weights."""
    rays = pixel_rays(wanted).reshape(-1, 3)
    place = np.nan_to_num(source.project(rays + source.extrinsics[:3, 3])[:, :2])
    column, row = np.clip(place, 0, (source.width - 1, source.height - 1)).T
    columns = np.floor(column), np.minimum(np.floor(column) + 1, source.width - 1)
    rows = np.floor(row), np.minimum(np.floor(row) + 1, source.height - 1)
    corners = [y * source.width + x for y in rows for x in columns]
    weights = [down * across for down in (1 - row % 1, row % 1) for across in (1 - column % 1, column % 1)]
    return np.array(corners, np.int32), np.array(weights, np.float32)
