"""The CPU back end: each thread draws whole frames, span by span, in bands of rows that stay in its cache."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.threads import run_ranges
from driving.compiled.wide import floor, scratch, where
from driving.rasterizer import shapes as s
from driving.rasterizer.frames import LAYER_TYPES, Frames
from driving.rasterizer.lenses import Lens, aim
from driving.rasterizer.materials import SKY
from driving.rasterizer.palettes import COLOUR, HALF_WIDTH, SHOWN
from driving.rasterizer.scenery import Scenery, scenery_at
from driving.rasterizer.shapes import SHAPE_SIZE, SIGHT_SIZE
from driving.rasterizer.spans import any_differs, copy, fill, keep_higher, keep_nearer, pack_colours
from driving.support.arrays import Array

_BAND = 16_384  # pixels
_PIXELS_PER_PIECE = 200_000
_PADDING = 64
_RUN = 32  # pixels
_NO_LAYERS = tuple(np.zeros((0, 0), kind) for kind in LAYER_TYPES)

_workspace = threading.local()

_Bounds = tuple[float, float, float]


def draw(lens: Lens, frames: Frames, image: Array, layers: Sequence[Array], threads: int) -> None:
    """Fill `image` and, if there are any, the layers: depth, classes and instances."""
    count = len(frames.poses)
    layers = tuple(layer.reshape(count, -1) for layer in layers) if layers else _NO_LAYERS
    grain = -(-_PIXELS_PER_PIECE // (lens.width * lens.height))
    run_ranges(_draw_range, count, threads, grain, lens, frames, image.reshape(count, -1), layers)


def _room(name: str, size: int, dtype: Any) -> Array:
    """Memory that this thread keeps from call to call."""
    values = getattr(_workspace, name, None)
    if values is None or len(values) < size:
        values = np.zeros(size, dtype)
        setattr(_workspace, name, values)
    return values


def _draw_range(begin: int, end: int, lens: Lens, frames: Frames, image: Array, layers: tuple[Array, ...]) -> None:
    arguments, pixels = (begin, end, lens, *frames[1:]), lens.width * lens.height
    if lens.channels:
        _draw_channels(*arguments, _room("planes", image.shape[1] + _PADDING, np.uint8), image)
    elif lens.above:
        _draw_above(*arguments, _room("paints", pixels + _PADDING, np.int32), image)
    else:
        size = (pixels if len(lens.sources) else _BAND) + _PADDING
        buffers = _room("nearness", size, np.float32), _room("paints", size, np.int32), _room("owners", size, np.int32)
        most = _most_shapes(begin, end, frames.addresses)
        shapes = _room("shapes", most * SHAPE_SIZE, np.float32)[: most * SHAPE_SIZE].reshape(most, SHAPE_SIZE)
        _draw_cameras(*arguments, shapes, *buffers, image, *layers)


@kernel
def _most_shapes(begin: int, end: int, addresses: Array) -> int:
    most = 0
    for i in range(begin, end):
        scenery = scenery_at(addresses[i])
        most = max(most, len(scenery.faces) + 6 * len(scenery.boxes))
    return most


@inline
def _chunk_shows(lens: Lens, scenery: Scenery, sight: Array, chunk: int) -> bool:
    style, sphere = lens.styles[scenery.chunks[chunk, 0]], scenery.spheres[chunk]
    return style[SHOWN] > 0.0 and s.in_sight(sight, s.vector(sphere, 0), sphere[3] + style[HALF_WIDTH])


@inline
def _limit(shape: Array, edge: int) -> _Bounds:
    """An edge as columns a row, and the least and the greatest column that it allows in row 0."""
    across, down, offset = np.float64(shape[edge]), np.float64(shape[edge + 1]), np.float64(shape[edge + 2])
    # Without branches, which would be mispredicted half of the time. An edge of no length allows everything.
    factor = -1.0 / where(across != 0.0, across, 1e-30)
    start = offset * factor
    no_least = (factor > 0.0) | ((across == 0.0) & (down == 0.0) & (offset == 0.0))
    return down * factor, where(no_least, -math.inf, start), where(factor > 0.0, start, math.inf)


@inline
def _over(value: float, least: float) -> float:
    """`max` as one instruction. A NaN gives `least`, so no span can leave the image."""
    return where(value > least, value, least)


@inline
def _under(value: float, most: float) -> float:
    return where(value < most, value, most)


@inline
def _span(shape: Array, a: _Bounds, b: _Bounds, c: _Bounds, d: _Bounds, row: int) -> tuple[int, int]:
    """A shape's first column in a row, and how many it has."""
    at_a, at_b, at_c, at_d = a[0] * row, b[0] * row, c[0] * row, d[0] * row
    low = _over(_over(at_a + a[1], at_b + b[1]), _over(at_c + c[1], at_d + d[1]))
    high = _under(_under(at_a + a[2], at_b + b[2]), _under(at_c + c[2], at_d + d[2]))
    left, end = np.float64(shape[s.FIRST_COLUMN]), np.float64(shape[s.END_COLUMN])
    first, last = -floor(-_under(_over(low, left), end)), floor(_over(_under(high, end - 1.0), -1.0))
    return int(first), max(int(last - first) + 1, 0)


@inline
def _paint_of(shape: Array) -> Any:
    return np.int32(np.int32(shape[s.MATERIAL]) << 24 | np.int32(shape[s.PAINT]))


@helper
def _collect(lens: Lens, scenery: Scenery, sight: Array, agents: Array, signals: Array, shapes: Array) -> int:
    styles, chunks = lens.styles, scenery.chunks
    count = 1 if s.ground_shape(sight, styles, shapes[0]) else 0
    for chunk in range(len(chunks)):
        sphere = scenery.spheres[chunk]
        if _chunk_shows(lens, scenery, sight, chunk) and s.in_range(
            sight, s.vector(sphere, 0), s.MAP_RANGE + sphere[3]
        ):
            for i in range(chunks[chunk, 1], chunks[chunk, 2]):
                count += s.face_shape(sight, styles, scenery.faces[i], scenery.tags[i], signals, shapes[count])
    for i in range(len(scenery.boxes) - 1):
        if s.box_in_sight(sight, scenery.boxes[i], agents[i]):
            for face in range(6):
                count += s.box_shape(sight, styles, scenery.boxes[i], agents[i], i, face, shapes[count])
    return count


@helper
def _cover(shape: Array, top: int, end: int, width: int, nearness: Array, paints: Array, owners: Array) -> None:
    """Draw a shape into the band of rows from `top` to `end`, where it is the nearest."""
    a, b, c, d = _limit(shape, 0), _limit(shape, 3), _limit(shape, 6), _limit(shape, 9)
    paint, owner, step, limit = _paint_of(shape), np.int32(shape[s.OWNER]), shape[s.PLANE], shape[s.LIMIT]
    for row in range(max(top, int(shape[s.FIRST_ROW])), min(end, int(shape[s.END_ROW]))):
        column, count = _span(shape, a, b, c, d, row)
        start, base = (row - top) * width + column, shape[s.PLANE + 1] * np.float32(row) + shape[s.PLANE + 2]
        if len(owners):
            keep_nearer(nearness, owners, start, count, column, step, base, limit, owner, False)
        keep_nearer(nearness, paints, start, count, column, step, base, limit, paint, True)


@kernel
def _draw_cameras(
    begin: int,
    end: int,
    lens: Lens,
    addresses: Array,
    poses: Array,
    agents: Array,
    signals: Array,
    shapes: Array,
    nearness: Array,
    paints: Array,
    owners: Array,
    image: Array,
    depth: Array,
    classes: Array,
    instances: Array,
) -> None:
    sight, width, sources = scratch(0.0, SIGHT_SIZE), lens.width, lens.sources
    rows = lens.height if len(sources) else _BAND // width
    sky, fade = np.int32(lens.styles[SKY, COLOUR]), np.float32(lens.fade)
    owners = owners[: len(owners) if len(depth) else 0]
    for i in range(begin, end):
        scenery = scenery_at(addresses[i])
        aim(lens, scenery, poses[i], sight)
        count = _collect(lens, scenery, sight, agents[i], signals[i], shapes)
        for top in range(0, lens.height, rows):
            bottom = min(top + rows, lens.height)
            first, size = top * width, (bottom - top) * width
            fill(nearness, size, np.float32(0.0))
            fill(paints, size, sky)
            fill(owners, min(size, len(owners)), np.int32(-1))
            for shape in shapes[:count]:
                if shape[s.FIRST_ROW] < bottom and shape[s.END_ROW] > top:
                    _cover(shape, top, bottom, width, nearness, paints, owners)
            for pixel in range((len(sources) or size) if len(depth) else 0):
                source = sources[pixel] if len(sources) else pixel
                material = paints[source] >> 24
                depth[i, first + pixel] = s.depth_of(nearness[source], material)
                classes[i, first + pixel], instances[i, first + pixel] = lens.classes[material], owners[source]
            _fade(paints, nearness, size, fade, sky)
            if len(sources):
                _pick_colours(paints, sources, image[i])
            else:
                pack_colours(paints, size, image[i, 3 * first :])


@helper
def _fade(paints: Array, nearness: Array, count: int, fade: np.float32, sky: Any) -> None:
    """Most runs have the sky's colour already, and fading is the dearest step."""
    for start in range(0, count, _RUN):
        if any_differs(paints, start, sky):
            run, near = scratch(sky, _RUN), scratch(fade, _RUN)
            for i in range(_RUN):
                run[i], near[i] = paints[np.uint64(start + i)], nearness[np.uint64(start + i)]
            for i in range(_RUN):
                paints[np.uint64(start + i)] = s.faded(run[i], near[i], fade, sky)


@inline
def _pick_colours(paints: Array, sources: Array, image: Array) -> None:
    for pixel in range(len(sources)):
        colour, at = paints[np.uint64(sources[np.uint64(pixel)])], 3 * pixel
        image[np.uint64(at)], image[np.uint64(at + 1)], image[np.uint64(at + 2)] = colour, colour >> 8, colour >> 16


@helper
def _stamp(lens: Lens, shape: Array, canvas: Array) -> None:
    """Draw a shape from above, where its value is the highest."""
    a, b, c, d = _limit(shape, 0), _limit(shape, 3), _limit(shape, 6), _limit(shape, 9)
    paint, first_row = _paint_of(shape), int(shape[s.OWNER]) * lens.height
    for row in range(int(shape[s.FIRST_ROW]), int(shape[s.END_ROW])):
        column, count = _span(shape, a, b, c, d, row)
        keep_higher(canvas, (first_row + row) * lens.width + column, count, paint)


@inline
def _stamp_all(lens: Lens, scenery: Scenery, pose: Array, agents: Array, signals: Array, canvas: Array) -> None:
    sight, shape = scratch(0.0, SIGHT_SIZE), scratch(np.float32(0.0), SHAPE_SIZE)
    styles, chunks, boxes = lens.styles, scenery.chunks, scenery.boxes
    aim(lens, scenery, pose, sight)
    for chunk in range(len(chunks)):
        if _chunk_shows(lens, scenery, sight, chunk):
            for i in range(chunks[chunk, 1], chunks[chunk, 2]):
                if s.face_shape_above(sight, styles, scenery.faces[i], scenery.tags[i], signals, shape):
                    _stamp(lens, shape, canvas)
    for i in range(len(boxes)):
        agent = agents[i] if i < len(boxes) - 1 else sight[s.EGO_STATE :]
        for part in range(2 if s.box_in_sight_above(sight, boxes[i], agent) else 0):
            if s.box_shape_above(sight, styles, boxes[i], agent, part, shape):
                _stamp(lens, shape, canvas)


@kernel
def _draw_above(
    begin: int,
    end: int,
    lens: Lens,
    addresses: Array,
    poses: Array,
    agents: Array,
    signals: Array,
    paints: Array,
    image: Array,
) -> None:
    for i in range(begin, end):
        fill(paints, lens.width * lens.height, np.int32(lens.styles[SKY, COLOUR]))
        _stamp_all(lens, scenery_at(addresses[i]), poses[i], agents[i], signals[i], paints)
        pack_colours(paints, lens.width * lens.height, image[i])


@kernel
def _draw_channels(
    begin: int,
    end: int,
    lens: Lens,
    addresses: Array,
    poses: Array,
    agents: Array,
    signals: Array,
    planes: Array,
    image: Array,
) -> None:
    for i in range(begin, end):
        fill(planes, image.shape[1], np.uint8(0))
        _stamp_all(lens, scenery_at(addresses[i]), poses[i], agents[i], signals[i], planes)
        copy(planes, image[i])
