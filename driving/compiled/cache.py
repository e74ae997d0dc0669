"""Compiled kernels on disk, keyed on every source file that can change them.

numba's own cache looks at a kernel's file alone, so it misses a change to a helper or a constant elsewhere.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
import re
import sys
import time
from pathlib import Path
from typing import Any, Callable

import numba
import numpy as np
from numba.core import caching, compiler, compiler_lock, serialize

from driving.support.files import cache_folder, try_lock, write_atomically
from driving.support.imports import uncollected

# Called with a kernel's name before it is compiled, so that a first run can show what it waits for.
compile_listeners: list[Callable[[str], None]] = []
# Calls of kernels that will be needed later. While another process compiles what this one needs now, it makes these.
work_while_waiting: list[Callable[[], object]] = []
_LONGEST_WAIT = 120.0  # s; the other process may have been suspended


@functools.cache
def _source(root: Path, module: str) -> bytes:
    path = root.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()


@functools.cache
def _imports(root: Path, module: str) -> list[str]:
    """The modules of its own package that a module imports."""
    package, found = module.partition(".")[0].encode(), []
    pattern = rb"^from (" + package + rb"[\w.]*) import (\([^)]*\)|.*)"
    for origin, members in re.findall(pattern, _source(root, module), re.MULTILINE):
        found.append(name := origin.decode())
        if (folder := root.joinpath(*name.split("."))).is_dir():
            found += [
                f"{name}.{one}" for one in re.findall(r"\w+", members.decode()) if (folder / f"{one}.py").exists()
            ]
    return found


def source_hash(root: Path, module: str) -> str:
    """A hash of a module below `root`, and of all that it imports from its own package, however indirectly."""
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = _source(root, name)
            pending += _imports(root, name)
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()


class _CompiledElsewhere(Exception):
    """Another process is compiling the kernel, and this one has other work."""


class KernelCache(caching.NullCache):
    """One file for each kernel and signature. One process compiles it, and those that need it meanwhile wait."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module, self._name = function.__module__, function.__name__
        self._root = Path(function.__code__.co_filename).parents[self._module.count(".")]
        self._lock = contextlib.ExitStack()

    def compile(self, compile_for_args: Callable[..., Any], *arguments: Any) -> Any:
        """Wraps the dispatcher's method of that name, which asks this cache first."""
        while True:
            try:
                with compiler_lock.global_compiler_lock, self._lock, uncollected():
                    return compile_for_args(*arguments)
            except _CompiledElsewhere:
                work = work_while_waiting.pop(0)
            work()

    def _path(self, signature: Any, codegen: Any) -> Path:
        toolchain = (sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK, codegen.magic_tuple())
        key = repr((self._module, source_hash(self._root, self._module), toolchain, str(signature)))
        return cache_folder() / "kernels" / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.bin"

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context.codegen())
        if (content := _read(path)) is None:
            for listener in compile_listeners:
                listener(self._name)
            with contextlib.suppress(OSError):  # without a writable cache, every process compiles for itself
                self._take_lock(path.with_suffix(".lock"))
            content = _read(path)
        return None if content is None else compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def _take_lock(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        file, deadline = self._lock.enter_context(path.open("a")), time.monotonic() + _LONGEST_WAIT
        while not try_lock(file) and time.monotonic() < deadline:
            if work_while_waiting:
                raise _CompiledElsewhere
            time.sleep(0.02)

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            raise RuntimeError(f"kernel {self._name} holds an address of this process, so it cannot be cached")
        content = serialize.dumps(result._reduce())
        with contextlib.suppress(OSError):
            write_atomically(self._path(signature, result.codegen), hashlib.sha256(content).digest() + content)


def _read(path: Path) -> bytes | None:
    """None for a file that is missing or damaged."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    return None
