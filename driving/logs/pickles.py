"""The one way that we read other people's pickles. A pickle can call whatever it names, so it may name very little.

It is not even handed numpy's own functions, since `ndarray` and `dtype` can be made to read any bytes as pointers.
"""

from __future__ import annotations

import io
import math
import pickle
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable

import numpy as np

from driving.logs.pickle_screening import is_regular
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line
from driving.support.imports import uncollected

MAX_BYTES = 1 << 30
MAX_TUPLE_DEPTH = 100  # hashing a far deeper one overflows the interpreter's stack

# What stands in for each name that a pickle may hold, such as {"package.module.Point": list}.
StandIns = Mapping[str, Callable[..., Any]]


def read_pickle(path: Path, allowed: StandIns | None = None, *, quick: bool = False) -> Any:
    """Plain containers, numpy's arrays and scalars, and what the stand-ins in `allowed` make.

    `quick` is for pickles of very many small objects. Its stand-ins must return no tuple and nothing callable, and its
    arrays may be of a subclass.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES >> 30} GiB, the limit for a pickle. Split it up.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}). Restore the file.") from error
    return unpickle(content, str(path), allowed, quick=quick)


def unpickle(
    content: bytes, source: str, allowed: StandIns | None = None, *, quick: bool = False, fix: str | None = None
) -> Any:
    """As `read_pickle`. Errors call the content `source`, and end in `fix` if there is one."""
    names = {**_PLAIN, **(allowed or {})}
    try:
        if quick and is_regular(content, MAX_TUPLE_DEPTH):
            with uncollected():
                return _QuickUnpickler(content, names).load()
        return _Unpickler(content, names).load()
    except _RefusedName as error:
        raise InputError(
            f"{source} is refused: the pickle names {str(error)[:200]!r}, which is not on the allowed list and could "
            f"run code. Nothing in it was run. {fix or 'Write it again with only plain containers and numpy arrays.'}"
        ) from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        cause = "it ends early" if isinstance(error, (EOFError, struct.error)) else one_line(error, 160)
        fix = fix or "Copy or write it again."
        raise InputError(f"{source} is truncated, damaged or no pickle ({cause}). {fix}") from error


class _RefusedName(Exception):
    pass


class _Dtype:
    """Numbers, text or objects, without fields."""

    def __init__(self, code: str, *_flags: bool) -> None:
        if not re.fullmatch(r"[biufcSUO]\d{1,6}", code):
            raise ValueError(f"arrays of type {code!r} are not read")
        self.real = np.dtype(object if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.real = self.real.newbyteorder(state[1])


def _empty_array(*_: Any) -> Array:
    return np.empty(0)


def _fill_array(array: Array, state: tuple[Any, ...]) -> None:
    _, shape, dtype, fortran, values = state
    if len(values) != math.prod(map(int, shape)) * (1 if dtype.real.hasobject else dtype.real.itemsize):
        raise ValueError("an array's values do not fill its shape")
    np.ndarray.__setstate__(array, (1, shape, dtype.real, fortran, values))


def _array_of_bytes(values: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> Array:
    if not isinstance(values, (bytes, bytearray)):
        raise TypeError("an array's values are not bytes")
    return np.frombuffer(values, dtype.real).reshape(shape, order=order).copy()


def _scalar(dtype: _Dtype, value: bytes) -> Any:
    if not isinstance(value, bytes) or len(value) != dtype.real.itemsize:
        raise ValueError("a scalar's bytes do not fit its type")
    return np.frombuffer(value, dtype.real)[0]


_PLAIN: StandIns = {
    **{f"builtins.{kind.__name__}": kind for kind in (bool, dict, float, frozenset, int, list, set)},
    "builtins.long": int,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _encoding: str.encode(text, "latin-1"),  # bytes, up to protocol 2
    "collections.OrderedDict": dict,
    "collections.defaultdict": lambda _factory=None: {},
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _empty_array,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array_of_bytes,
}


class _Stream(io.BytesIO):
    def read(self, size: Any = -1) -> bytes:
        content = super().read(size)
        if len(content) < size:
            raise EOFError
        return content

    def readline(self, size: Any = -1) -> bytes:
        line = super().readline(size)
        if not line.endswith(b"\n"):
            raise EOFError
        return line


class _Operations(dict):
    def __missing__(self, code: int) -> None:
        raise ValueError(f"byte {code:#04x} is no operation that we read")


def _stand_in(allowed: StandIns, module: str, name: str) -> Any:
    usual = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
    if f"{usual}.{name}" not in allowed:
        raise _RefusedName(f"{module}.{name}")
    return allowed[f"{usual}.{name}"]


class _CheckedArray(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        _fill_array(self, state)


class _QuickUnpickler(pickle.Unpickler):
    """The one in C, for a pickle that has been screened."""

    def __init__(self, content: bytes, allowed: StandIns) -> None:
        super().__init__(io.BytesIO(content))
        self._allowed = allowed

    def find_class(self, module: str, name: str) -> Any:
        found = _stand_in(self._allowed, module, name)
        return (lambda *_: _CheckedArray(0)) if found is _empty_array else found


class _Unpickler(pickle._Unpickler):
    """Python's own, whose operations can be replaced. The one in C allocates gigabytes for one damaged index."""

    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, content: bytes, allowed: StandIns) -> None:
        super().__init__(_Stream(content))
        self._allowed = allowed
        self._depths: dict[int, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        return _stand_in(self._allowed, module, name)

    def _build(self) -> None:
        target = self.stack[-2]
        if isinstance(target, np.ndarray):
            _fill_array(target, self.stack.pop())
        elif callable(target):
            raise TypeError("it changes a class or a function")
        elif isinstance(target, _Dtype):
            target.__setstate__(self.stack.pop())
        else:
            _STANDARD[pickle.BUILD[0]](self)

    def _bytearray(self) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    def _tuple(self, code: int) -> None:
        _STANDARD[code](self)
        made = self.stack[-1]
        inner = [self._depths.get(id(item), 0) for item in made if type(item) is tuple]
        depth = self._depths[id(made)] = 1 + max(inner, default=0)
        if depth > MAX_TUPLE_DEPTH:
            raise ValueError(f"tuples are nested over {MAX_TUPLE_DEPTH} deep")


_STANDARD: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch
_UNUSED = pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.NEXT_BUFFER + pickle.READONLY_BUFFER
_TUPLES = pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
_Unpickler.dispatch = _Operations(
    {
        **{code: operation for code, operation in _STANDARD.items() if code not in _UNUSED},
        **{code: lambda self, code=code: self._tuple(code) for code in _TUPLES},
        pickle.BUILD[0]: _Unpickler._build,
        pickle.BYTEARRAY8[0]: _Unpickler._bytearray,
    }
)
