"""Runs of pixels, a vector at a time.

Most spans are a few pixels long, and LLVM's own vectorised loops spend longer than that on their checks and remainders.
These round a span up to whole vectors and mask the rest, so a buffer must reach 32 bytes past its last pixel.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from driving.compiled.jit import inline
from driving.support.arrays import Array

_BYTES = 32
_LANES = 8  # of four bytes


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes)([0] * lanes))


def _vector_at(context: Any, builder: Any, kind: Any, values: Any, start: Any, lanes: int) -> Any:
    data = context.make_array(kind)(context, builder, values).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


def _first_lanes(builder: Any, count: Any, element: Any, lanes: int) -> Any:
    """A mask of the first `count` lanes."""
    count = builder.select(builder.icmp_signed("<", count, count.type(lanes)), count, count.type(lanes))
    numbers = ir.VectorType(element, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, _spread(builder, builder.trunc(count, element), lanes))


@intrinsic
def _nearer_vector(
    typing_context: Any, nearness: Any, values: Any, start: Any, count: Any, line: Any, value: Any, record: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        column, step, base, limit = (_spread(builder, part, _LANES) for part in cgutils.unpack_tuple(builder, args[4]))
        columns = builder.fadd(column, column.type([float(lane) for lane in range(_LANES)]))
        new = builder.fadd(builder.fmul(columns, step), base)
        places = [_vector_at(context, builder, signature.args[i], args[i], args[2], _LANES) for i in range(2)]
        old, old_values = (builder.load(place, align=1) for place in places)
        # This emits nothing, but keeps LLVM from making masked stores, which are many times slower on AMD's processors.
        builder.fence("acq_rel", "singlethread")
        wins = builder.and_(builder.fcmp_ordered(">", new, old), builder.fcmp_ordered("<=", new, limit))
        wins = builder.and_(wins, _first_lanes(builder, args[3], cgutils.int32_t, _LANES))
        builder.store(builder.select(wins, _spread(builder, args[5], _LANES), old_values), places[1], align=1)
        with builder.if_then(args[6]):
            builder.store(builder.select(wins, new, old), places[0], align=1)

    line_type = types.UniTuple(types.float32, 4)
    return types.void(nearness, values, types.int64, types.int64, line_type, types.int32, types.boolean), emit


@inline
def keep_nearer(
    nearness: Array,
    values: Array,
    start: int,
    count: int,
    column: int,
    step: np.float32,
    base: np.float32,
    limit: np.float32,
    value: Any,
    record: bool,
) -> None:
    """Write `value` where `base + step * column` is above `nearness` and within `limit`; with `record`, that too."""
    at = np.float32(column)
    while count > _LANES:
        _nearer_vector(nearness, values, start, _LANES, (at, step, base, limit), value, record)
        start, count, at = start + _LANES, count - _LANES, at + np.float32(_LANES)
    _nearer_vector(nearness, values, start, count, (at, step, base, limit), value, record)


@intrinsic
def _higher_vector(typing_context: Any, values: Any, start: Any, count: Any, value: Any) -> Any:
    lanes = 8 * _BYTES // values.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = _vector_at(context, builder, values, args[0], args[1], lanes)
        old = builder.load(place, align=1)
        new = _spread(builder, context.cast(builder, args[3], types.int32, values.dtype), lanes)
        new = builder.select(_first_lanes(builder, args[2], old.type.element, lanes), new, old.type(None))
        builder.store(builder.select(builder.icmp_unsigned(">", new, old), new, old), place, align=1)
        return cgutils.intp_t(lanes)

    return types.int64(values, types.int64, types.int64, types.int32), emit


@inline
def keep_higher(values: Array, start: int, count: int, value: int) -> None:
    """Raise bytes or 32-bit words to `value`, of which a byte takes the lowest eight bits."""
    done = _higher_vector(values, start, count, value)
    while done < count:
        done += _higher_vector(values, start + done, count - done, value)


@intrinsic
def _pack_vector(typing_context: Any, colours: Any, start: Any, image: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.load(_vector_at(context, builder, colours, args[0], args[1], _LANES), align=1)
        parts = builder.bitcast(words, ir.VectorType(cgutils.int8_t, _BYTES))
        order = [i for i in range(_BYTES) if i % 4 < 3]
        packed = builder.shuffle_vector(parts, parts, ir.VectorType(cgutils.int32_t, len(order))(order))
        first = builder.mul(args[1], args[1].type(3))
        builder.store(packed, _vector_at(context, builder, image, args[2], first, len(order)), align=1)

    return types.void(colours, types.int64, image), emit


@inline
def pack_colours(colours: Array, count: int, image: Array) -> None:
    """The low three bytes of each word. Nothing is written past the last pixel."""
    whole = count - count % _LANES
    for start in range(0, whole, _LANES):
        _pack_vector(colours, start, image)
    for i in range(whole, count):
        image[3 * i], image[3 * i + 1], image[3 * i + 2] = colours[i], colours[i] >> 8, colours[i] >> 16


@intrinsic
def any_differs(typing_context: Any, paints: Any, start: Any, colour: Any) -> Any:
    """Whether any of 32 words differs from `colour` in its low three bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.load(_vector_at(context, builder, paints, args[0], args[1], 32), align=1)
        changes = builder.and_(builder.xor(words, _spread(builder, args[2], 32)), words.type([0xFFFFFF] * 32))
        mask = builder.bitcast(builder.icmp_unsigned("!=", changes, words.type(None)), cgutils.int32_t)
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(paints, types.int64, types.int32), emit


@inline
def fill(values: Array, count: int, value: Any) -> None:
    for i in range(np.uint64(count)):
        values[i] = value


@inline
def copy(source: Array, target: Array) -> None:
    for i in range(np.uint64(len(target))):
        target[i] = source[i]
