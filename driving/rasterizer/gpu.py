"""The CUDA back end. Sceneries stay on the device, so a call uploads only poses, agents and signals."""

from __future__ import annotations

import contextlib
import threading
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from driving.rasterizer import cuda_kernels
from driving.rasterizer.cuda_kernels import BOXES, FACES, THREADS, TILE
from driving.rasterizer.frames import LAYER_TYPES, Frames
from driving.rasterizer.lenses import Lens, aim_all
from driving.rasterizer.scenery import Scenery
from driving.rasterizer.shapes import SHAPE_SIZE, SIGHT_SIZE
from driving.support.arrays import Array

_LIST_BYTES = 256 << 20  # for the shapes of the frames in one launch
_MOST_FRAMES = 65_535  # CUDA's limit on a grid's second and third axes

_lock = threading.Lock()


class _Optics(NamedTuple):
    """A lens, on the device."""

    styles: Any
    tiles: Any
    rays: Any
    classes: Any


class _Shelf:
    """What one device holds. When it is full, it starts again with the sceneries in use and as much room to spare."""

    def __init__(self) -> None:
        self.optics: weakref.WeakKeyDictionary[Lens, _Optics] = weakref.WeakKeyDictionary()
        self.no_layers = tuple(cuda.device_array((1, 1, 1), kind) for kind in LAYER_TYPES)
        self.listed = cuda.device_array(1, np.float32)
        self._clear(1, 1)

    def _clear(self, faces: int, boxes: int) -> None:
        self.faces, self.tags = cuda.device_array((faces, 4, 3), np.float32), cuda.device_array((faces, 2), np.int32)
        self.boxes = cuda.device_array((boxes, 4), np.float64)
        self._places: weakref.WeakKeyDictionary[Scenery, tuple[int, ...]] = weakref.WeakKeyDictionary()
        self._used = 0, 0

    def places_of(self, frames: Frames) -> Array:
        """(n, 4) where each frame's scenery is. Those that are new are uploaded."""
        _, first, inverse = np.unique(frames.addresses, return_index=True, return_inverse=True)
        wanted = [frames.sceneries[i] for i in first]
        new = [scenery for scenery in wanted if scenery not in self._places]
        faces, boxes = np.add(self._used, _room_for(new))
        if faces > self.faces.shape[0] or boxes > self.boxes.shape[0]:
            self._clear(*(2 * size + 1 for size in _room_for(wanted)))
            new = wanted
        for scenery in new:
            self._upload(scenery)
        return np.array([self._places[scenery] for scenery in wanted], np.int64)[inverse]

    def _upload(self, scenery: Scenery) -> None:
        face, box = self._used
        for target, first, values in (
            (self.faces, face, scenery.faces),
            (self.tags, face, scenery.tags),
            (self.boxes, box, scenery.boxes),
        ):
            if len(values):
                target[first : first + len(values)].copy_to_device(values)
        self._places[scenery] = face, len(scenery.faces), box, len(scenery.boxes)
        self._used = face + len(scenery.faces), box + len(scenery.boxes)


_shelves: dict[int, _Shelf] = {}


def _room_for(sceneries: list[Scenery]) -> tuple[int, int]:
    return sum(len(scenery.faces) for scenery in sceneries), sum(len(scenery.boxes) for scenery in sceneries)


def _optics(lens: Lens, height: int, width: int) -> _Optics:
    sources = lens.sources if len(lens.sources) else np.arange(height * width)
    rays = np.stack([sources % lens.width, sources // lens.width], axis=-1).reshape(height, width, 2).astype(np.float32)
    whole = np.pad(rays, ((0, -height % TILE), (0, -width % TILE), (0, 0)), mode="edge")
    whole = whole.reshape(len(whole) // TILE, TILE, -1, TILE, 2)
    tiles = np.stack([whole.min((1, 3)), whole.max((1, 3))], axis=-1).reshape(len(whole), -1, 4)
    return _Optics(*(cuda.to_device(np.ascontiguousarray(part)) for part in (lens.styles, tiles, rays, lens.classes)))


def empty(shape: tuple[int, ...], dtype: Any) -> Any:
    return cuda.device_array(shape, dtype)


@contextlib.contextmanager
def _on_device_of(image: Any) -> Iterator[_Shelf]:
    """A torch tensor says which GPU it is on. Anything else is on numba's current one."""
    index = image.get_device() if hasattr(image, "get_device") else None
    with _lock, contextlib.nullcontext() if index is None else cuda.gpus[index], warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")  # a single small picture cannot fill a GPU
        cuda.synchronize()  # torch may use other streams than ours, before and after
        key = int(cuda.gpus.current.id)
        if key not in _shelves:
            _shelves[key] = _Shelf()
        yield _shelves[key]
        cuda.synchronize()


def draw(lens: Lens, frames: Frames, image: Any, layers: list[Any]) -> None:
    """As the CPU's `draw`, into arrays on the device. Those of a single frame may lack the batch axis."""
    count = len(frames.poses)
    sights = np.empty((count, SIGHT_SIZE))
    aim_all(lens, frames.addresses, frames.poses, sights)
    with _on_device_of(image) as shelf:
        arrays = [part if hasattr(part, "copy_to_host") else cuda.as_cuda_array(part) for part in (image, *layers)]
        arrays = arrays if len(image.shape) == 4 else [part.reshape(1, *part.shape) for part in arrays]
        if lens not in shelf.optics:
            shelf.optics[lens] = _optics(lens, *(arrays[0].shape[2:] if lens.channels else arrays[0].shape[1:3]))
        places = shelf.places_of(frames)
        most = int((places[:, FACES] + 6 * places[:, BOXES]).max())
        size = min(max(_LIST_BYTES // (4 * SHAPE_SIZE * most), 1), _MOST_FRAMES)
        for first in range(0, count, size):
            inputs = [part[first : first + size] for part in (places, sights, frames.agents, frames.signals)]
            _launch(lens, shelf, most, inputs, [part[first : first + size] for part in arrays])


def _launch(lens: Lens, shelf: _Shelf, most: int, inputs: list[Array], outputs: list[Any]) -> None:
    count, optics = len(inputs[0]), shelf.optics[lens]
    if shelf.listed.size < count * most * SHAPE_SIZE:
        shelf.listed = cuda.device_array(count * most * SHAPE_SIZE, np.float32)
    listed = shelf.listed[: count * most * SHAPE_SIZE].reshape(count, most, SHAPE_SIZE)
    counts = cuda.to_device(np.zeros(count, np.int32))
    # A scene may have no tracks or no signals, and an empty array has no memory on the device.
    uploads = [
        cuda.to_device(part if part.size else np.zeros((count, 1, *part.shape[2:]), part.dtype)) for part in inputs
    ]
    cuda_kernels.list_shapes[(-(-most // THREADS), count), THREADS](
        bool(lens.above), optics.styles, shelf.faces, shelf.tags, shelf.boxes, *uploads, listed, counts
    )
    grid = (optics.tiles.shape[1], optics.tiles.shape[0], count), (TILE, TILE)
    shared = optics.styles, optics.tiles, listed, counts, outputs[0]
    if lens.above:
        cuda_kernels.draw_above[grid](*shared, bool(lens.channels))
    else:
        layers = outputs[1:] or shelf.no_layers
        cuda_kernels.draw_cameras[grid](
            *shared, optics.rays, np.float32(lens.fade), len(outputs) > 1, optics.classes, *layers
        )
