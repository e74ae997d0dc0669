"""Named arrays and numbers in one buffer, which a kernel reads through a single pointer.

A batch of scenes is then an array of addresses: copies share their map, a store is used where it is mapped, and
a kernel call costs the same however many fields there are. The buffer starts with a table of 8-byte slots: one for
a number; for an array, its offset and then its shape.
"""

from __future__ import annotations

import math
import struct
from typing import Any, Callable, ClassVar, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from driving.support.arrays import Array

ALIGNMENT = 64

P = TypeVar("P", bound="Pack")


class _Field:
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = np.dtype(dtype), ndim
        self.name, self.slot = "", 0

    def __get__(self, pack: Pack | None, owner: type) -> Any:
        if pack is None:
            return self
        if self.ndim == 0:
            value = struct.unpack_from("d" if self.dtype.kind == "f" else "q", pack.buffer.data, 8 * self.slot)[0]
        else:
            offset, *shape = struct.unpack_from(f"{self.ndim + 1}q", pack.buffer.data, 8 * self.slot)
            value = np.ndarray(shape, self.dtype, pack.buffer, offset)
        pack.__dict__[self.name] = value
        return value


def array(dtype: Any, ndim: int) -> Array:
    """Declare an array field."""
    return _Field(dtype, ndim)  # type: ignore[return-value]


def number(kind: type) -> Any:
    """Declare a constant float or int field."""
    return _Field(np.float64 if kind is float else np.int64, 0)


class Pack:
    """Subclasses declare fields with `array` and `number`. In Python the arrays are views of the buffer."""

    fields: ClassVar[tuple[_Field, ...]]
    _table: ClassVar[struct.Struct]
    _numba_type_: ClassVar[_PackType]

    def __init_subclass__(cls) -> None:
        layout, fields = "", []
        for name, field in vars(cls).items():
            if isinstance(field, _Field):
                field.name, field.slot = name, len(layout)
                layout += "d" if field.ndim == 0 and field.dtype.kind == "f" else "q" * (field.ndim + 1)
                fields.append(field)
        cls.fields, cls._table = tuple(fields), struct.Struct(layout)
        cls._numba_type_ = _PackType(cls.__name__, tuple((f.name, f.dtype.str, f.ndim, f.slot) for f in fields))

    def __init__(self, buffer: Array) -> None:
        self.buffer = buffer  # (bytes,) uint8
        self.address: int = buffer.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.buffer,)

    @classmethod
    def build(cls: type[P], **values: Any) -> P:
        """Copy the values in. For an array field, a tuple is the shape of an array of zeros."""
        slots: list[Any] = []
        copies, size = [], cls._table.size
        for field in cls.fields:
            value = values[field.name]
            if field.ndim == 0:
                slots.append(value)
                continue
            shape = value if isinstance(value, tuple) else (value := np.asarray(value)).shape
            if len(shape) != field.ndim:
                raise TypeError(f"{cls.__name__}.{field.name} has {field.ndim} axes, not shape {shape}")
            size += -size % ALIGNMENT
            slots += (size, *shape)
            count = int(math.prod(shape))
            if count and value is not shape:
                copies.append((value, field.dtype, size))
            size += count * field.dtype.itemsize
        buffer = np.zeros(size + -size % ALIGNMENT, np.uint8)
        cls._table.pack_into(buffer.data, 0, *slots)
        for value, dtype, offset in copies:
            np.ndarray(value.shape, dtype, buffer, offset)[...] = value
        return cls(buffer)

    @classmethod
    def opener(cls: type[P]) -> Callable[[Any], P]:
        """A function for kernels, from a pack's address to the pack. The caller keeps the buffer alive."""
        pack_type = cls._numba_type_

        def open_pack(typing_context: Any, address: Any) -> Any:
            return pack_type(types.int64), lambda _, builder, __, args: builder.inttoptr(args[0], cgutils.voidptr_t)

        return intrinsic(open_pack)


class _PackType(types.Type):
    def __init__(self, name: str, fields: tuple[tuple[str, str, int, int], ...]) -> None:
        self.fields = fields
        super().__init__(name=f"Pack.{name}")

    @property
    def key(self) -> Any:
        return self.name, self.fields

    def find(self, attribute: str) -> tuple[Any, int]:
        """The field's numba type and first slot."""
        for name, dtype, ndim, slot in self.fields:
            if name == attribute:
                element = numba.from_dtype(np.dtype(dtype))
                return (types.Array(element, ndim, "C") if ndim else element), slot
        return None, 0


register_model(_PackType)(models.OpaqueModel)


@infer_getattr
class _PackAttributes(AttributeTemplate):
    key = _PackType

    def generic_resolve(self, pack_type: _PackType, attribute: str) -> Any:
        return pack_type.find(attribute)[0]


@lower_getattr_generic(_PackType)
def _read_field(context: Any, builder: Any, pack_type: _PackType, pointer: Any, attribute: str) -> Any:
    field_type, first_slot = pack_type.find(attribute)

    def read(slot: int, llvm_type: Any) -> Any:
        value = builder.load(builder.gep(builder.bitcast(pointer, llvm_type.as_pointer()), [cgutils.intp_t(slot)]))
        # The table never changes, which lets LLVM hoist these reads out of loops.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if not isinstance(field_type, types.Array):
        return read(first_slot, context.get_value_type(field_type))
    offset, *shape = (read(first_slot + i, ir.IntType(64)) for i in range(field_type.ndim + 1))
    return array_at(context, builder, field_type, builder.gep(pointer, [offset]), shape)


def array_at(context: Any, builder: Any, array_type: Any, pointer: Any, shape: list[Any]) -> Any:
    """Emit a C-ordered array over memory that it does not own."""
    result = context.make_array(array_type)(context, builder)
    item_size = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    strides = [item_size]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(pointer, result.data.type)
    context.populate_array(result, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return result._getvalue()


@unbox(_PackType)
def _unbox(pack_type: _PackType, pack: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(pack, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)
