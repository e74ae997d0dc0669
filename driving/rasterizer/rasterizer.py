"""The front door: pictures of a scene from any pose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.threads import worker_count
from driving.rasterizer import cpu
from driving.rasterizer.frames import Frames, frames_of
from driving.rasterizer.lenses import image_shape, lens_of
from driving.rasterizer.palettes import PALETTES
from driving.scene.camera import BirdsEye, Camera, View, checked_views
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import InputError

DEVICES = ("auto", "cpu", "cuda")
MAX_BYTES = 8 << 30  # of the pictures that one call makes for one view
_LAYER_TYPES = np.float32, np.uint8, np.int32


class Layers(NamedTuple):
    """What a camera sees. For a batch, each has a leading axis."""

    image: Array  # (H, W, 3) uint8 RGB
    depth: Array  # (H, W) float32, m along the camera's axis; infinite for the sky
    classes: Array  # (H, W) uint8; docs/cameras.md names them
    instances: Array  # (H, W) int32 index into the scene's tracks, or -1


class Rasterizer:
    """Draws scenes through a rig of cameras and bird's-eye views. Threads may share one."""

    def __init__(
        self, cameras: View | Sequence[View], *, palette: str = "rap", device: str = "auto", threads: int | None = None
    ) -> None:
        self.cameras = checked_views([cameras] if isinstance(cameras, (Camera, BirdsEye)) else cameras, "the cameras")
        require_palette(palette)
        if device not in DEVICES:
            raise InputError(f"unknown device {device!r}. Use {', '.join(DEVICES)}.")
        self._device, self._threads = device, worker_count(threads, "threads")
        self._lenses = [lens_of(view, palette) for view in self.cameras]

    @property
    def shapes(self) -> dict[str, tuple[int, int, int]]:
        """Of one image, by name: (H, W, 3), or (10, H, W) for CaRL's channels."""
        return {view.name: image_shape(view) for view in self.cameras}

    def draw(
        self,
        scene: Scene,
        step: Any = None,
        pose: Any = None,
        *,
        rollout: Rollout | None = None,
        out: Mapping[str, Any] | None = None,
    ) -> dict[str, Array]:
        """Each camera's uint8 image, by name.

        `step` indexes the scene's arrays, and is `scene.start` by default. With `rollout` it indexes that instead, and
        is its last by default. `pose` puts the ego elsewhere in the world: x, y and heading of the rear axle, or a
        4 x 4 matrix. A list of steps or of poses gives a batch. `out` holds arrays to draw into, by name.
        """
        frames, many = frames_of(scene, step, pose, rollout)
        return self._images(frames, out, many)

    def draw_layers(
        self, scene: Scene, step: Any = None, pose: Any = None, *, rollout: Rollout | None = None
    ) -> dict[str, Layers]:
        """As `draw`, with depth, class and instance beside each image."""
        if any(lens.above for lens in self._lenses):
            raise InputError("a BirdsEye has no depth. Use draw for it, with channels=True to tell classes apart.")
        frames, many = frames_of(scene, step, pose, rollout)
        pictures = {}
        for view, lens in zip(self.cameras, self._lenses):
            shape = len(frames.poses), view.height, view.width
            _require_room(view, shape[0], 12)
            image, *layers = np.empty((*shape, 3), np.uint8), *(np.empty(shape, kind) for kind in _LAYER_TYPES)
            if len(image):
                cpu.draw(lens, frames, image, tuple(layers), self._threads)
            pictures[view.name] = Layers(*(part if many else part[0] for part in (image, *layers)))
        return pictures

    def _images(self, frames: Frames, out: Mapping[str, Any] | None = None, many: bool = True) -> dict[str, Array]:
        images, count = {}, len(frames.poses)
        for view, lens in zip(self.cameras, self._lenses):
            shape = (count, *image_shape(view)) if many else image_shape(view)
            if out is None:
                _require_room(view, count, lens.channels or 3)
            image = images[view.name] = np.empty(shape, np.uint8) if out is None else _target(out, view.name, shape)
            if count:
                cpu.draw(lens, frames, image if many else image[None], (), self._threads)
        return images


def require_palette(palette: str) -> None:
    if palette not in PALETTES:
        raise InputError(f"unknown palette {palette!r}. Use {' or '.join(PALETTES)}.")


def _require_room(view: View, count: int, pixel_bytes: int) -> None:
    if count * view.width * view.height * pixel_bytes > MAX_BYTES:
        raise InputError(f"{count} pictures of {view.name!r} exceed {MAX_BYTES >> 30} GiB. Draw fewer at a time.")


def _target(out: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Array:
    image = out.get(name) if isinstance(out, Mapping) else None
    if not isinstance(image, np.ndarray) or (image.shape, image.dtype) != (shape, np.uint8) or not image.flags.carray:
        raise InputError(f"out[{name!r}] must be a contiguous, writable uint8 array of shape {shape}")
    return image
