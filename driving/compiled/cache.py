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
from pathlib import Path
from typing import Any, Callable

import numba
import numpy as np
from numba.core import caching, compiler, serialize

from driving.support.files import cache_folder, write_atomically

# Called with a kernel's name before it is compiled, so that a first run can show what it waits for.
compile_listeners: list[Callable[[str], None]] = []


@functools.cache
def _source(root: Path, module: str) -> bytes:
    path = root.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()


def source_hash(root: Path, module: str) -> str:
    """A hash of a module below `root`, and of all that it imports from its own package, however indirectly."""
    package = module.partition(".")[0].encode()
    imports = re.compile(rb"^from (" + package + rb"[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name in sources:
            continue
        sources[name] = _source(root, name)
        for origin, members in imports.findall(sources[name]):
            pending.append(origin.decode())
            folder = root.joinpath(*origin.decode().split("."))
            for member in re.findall(r"\w+", members.decode()):
                if (folder / f"{member}.py").exists():
                    pending.append(f"{origin.decode()}.{member}")
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()


class KernelCache(caching.NullCache):
    """One file for each kernel and signature, so processes that compile at once cannot mix up their results."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module, self._name = function.__module__, function.__name__
        self._root = Path(function.__code__.co_filename).parents[self._module.count(".")]

    def _path(self, signature: Any, codegen: Any) -> Path:
        toolchain = (sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK, codegen.magic_tuple())
        key = repr((source_hash(self._root, self._module), toolchain, str(signature)))
        return cache_folder() / "kernels" / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.bin"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with contextlib.suppress(OSError):
            content = self._path(signature, context.codegen()).read_bytes()
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                return compiler.CompileResult._rebuild(context, *pickle.loads(content[32:]))
        for listener in compile_listeners:
            listener(self._name)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            raise RuntimeError(f"kernel {self._name} holds an address of this process, so it cannot be cached")
        content = serialize.dumps(result._reduce())
        # Without a writable cache, every process compiles for itself.
        with contextlib.suppress(OSError):
            write_atomically(self._path(signature, result.codegen), hashlib.sha256(content).digest() + content)
