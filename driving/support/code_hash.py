"""Telling whether a function or class has changed, when it was given as an object from a script or a notebook."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from driving.support.arrays import to_numpy
from driving.support.file_reads import is_users

_DEEPEST = 12


def code_hash(thing: Any) -> str:
    """Of the user's bytecode, and of the values and other code of theirs that it refers to."""
    digest = hashlib.sha256()
    for part in _parts(thing, {}, 0):
        digest.update(part if isinstance(part, bytes) else repr(part).encode(errors="replace"))
    return digest.hexdigest()[:16]


def _parts(thing: Any, seen: dict[int, Any], depth: int) -> Iterator[Any]:
    if thing is None or isinstance(thing, (bool, int, float, complex, str, bytes, np.generic)):
        yield thing
    elif id(thing) not in seen and depth < _DEEPEST:
        seen[id(thing)] = thing  # holding it keeps its id its own
        yield getattr(thing, "__qualname__", type(thing).__qualname__)
        for inner in _contents(thing):
            yield from _parts(inner, seen, depth + 1)


def _contents(thing: Any) -> list[Any]:
    if isinstance(thing, np.ndarray) or (hasattr(type(thing), "detach") and hasattr(type(thing), "shape")):
        array = np.asarray(to_numpy(thing))
        return [] if array.dtype.hasobject else [array.tobytes()]
    if isinstance(thing, dict):
        return [part for pair in thing.items() for part in pair]
    if isinstance(thing, (list, tuple)):
        return list(thing)
    if isinstance(thing, (set, frozenset)):
        return sorted(repr(item) for item in thing if isinstance(item, (str, int, float)))
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, (MethodType, staticmethod, classmethod)):
        return [thing.__func__, getattr(thing, "__self__", None)]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, *thing.co_consts]
    if isinstance(thing, FunctionType):
        return _of_function(thing) if is_users(thing.__code__.co_filename) else [vars(thing).get("__wrapped__")]
    kind = thing if isinstance(thing, type) else type(thing)
    if not is_users(getattr(sys.modules.get(kind.__module__), "__file__", "")) or kind.__module__ == "builtins":
        return []
    if thing is kind:
        own = {name: value for name, value in vars(kind).items() if callable(value) or not name.startswith("__")}
        return [own, *kind.__bases__]
    return [kind, getattr(thing, "__dict__", None)]


def _of_function(function: FunctionType) -> list[Any]:
    names = _names_in(function.__code__)
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            used.append(cell.cell_contents)
    modules = [one for one in used if isinstance(one, ModuleType) and is_users(vars(one).get("__file__") or "<frozen")]
    used += [vars(module)[name] for module in modules for name in names if name in vars(module)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *used]


def _names_in(code: CodeType) -> list[str]:
    inner = (name for const in code.co_consts if isinstance(const, CodeType) for name in _names_in(const))
    return [*code.co_names, *inner]
