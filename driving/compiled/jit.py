"""The decorators that all compiled code goes through."""

from __future__ import annotations

import functools
from typing import Any, Callable, TypeVar, cast

import numba

from driving.compiled.cache import KernelCache
from driving.compiled.compilers import HelperCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: results must not depend on the processor, or on where in a batch a value sits.
# No reference counts, hence no allocation: atomic counts on shared arrays would stop threads from scaling.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    """An entry point from Python: cached on disk, and run without the GIL. It writes into arrays that it is given."""
    dispatcher = numba.njit(forceinline=False, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    cache = dispatcher._cache = KernelCache(function)
    dispatcher._compile_for_args = functools.partial(cache.compile, dispatcher._compile_for_args)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """A function that kernels call. From Python it stays the plain function."""
    return _register(function, forceinline=False)


def inline(function: Function) -> Function:
    """A small helper that is always inlined."""
    return _register(function, forceinline=True)


def view(function: Function) -> Function:
    """A small helper that returns a view of an array. numba allows that only by pasting it into its callers."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def _register(function: Function, forceinline: bool) -> Function:
    dispatcher = numba.njit(
        forceinline=forceinline, no_cpython_wrapper=True, pipeline_class=HelperCompiler, **_OPTIONS
    )(function)
    specialise = dispatcher.get_call_template
    # numba would compile the helper again for each constant that it is called with.
    dispatcher.get_call_template = lambda args, kwargs: specialise(tuple(map(numba.types.unliteral, args)), kwargs)
    function.__dict__.update(_numba_type_=dispatcher._numba_type_, _dispatcher=dispatcher)
    return function
