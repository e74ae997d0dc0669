"""Kernels over a batch's rows, on several threads that never take the GIL.

A simulator's step is too short for a thread pool: waking a thread and handing it the GIL takes as long as its share
of the work. So threads call kernels by their addresses, and spin for a moment before they go back to sleep.
"""

from __future__ import annotations

import functools
import os
import platform
import threading
from concurrent.futures import Future
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from driving.compiled.jit import helper, kernel
from driving.compiled.pack import Pack
from driving.compiled.threads import MAX_THREADS, thread_pool
from driving.support.arrays import Array

Packs = tuple[Pack, Pack, Pack]

# Places in the mailbox that a caller shares with its threads. What changes independently is a cache line apart.
_LINE = 16
_ROUND, _ROWS, _PIECES, _KERNELS, _PACKS = 0, 1, 2, 3, 5
_FINISHED, _UNCLAIMED = _LINE, 2 * _LINE
_PIECES_A_THREAD = 16
_SPINS = 10_000  # some 0.2 ms
_local = threading.local()


@functools.cache
def _address(function: Any) -> int:
    (compiled,) = function.overloads.values()
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def _address_of(function: Any, packs: Packs) -> int:
    """Of the machine code of a kernel `function(begin, end, *packs)`, for `_call_at`."""
    if not function.overloads:
        function(0, 0, *packs)
    return _address(function)


@intrinsic
def _call_at(typing_context: Any, address: Any, begin: Any, end: Any, first: Any, second: Any, third: Any) -> Any:
    """Call such a kernel, with its packs as addresses."""
    kinds = types.int64, types.int64, types.voidptr, types.voidptr, types.voidptr

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = builder.inttoptr(args[0], context.call_conv.get_function_type(types.none, kinds).as_pointer())
        result, error = (cgutils.alloca_once(builder, kind.pointee) for kind in function.type.pointee.args[:2])
        builder.call(function, [result, error, *args[1:3], *(builder.inttoptr(a, cgutils.voidptr_t) for a in args[3:])])

    return types.void(*[types.int64] * 6), emit


def _place(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic
def _load(typing_context: Any, values: Any, index: Any) -> Any:
    return types.int64(values, types.int64), lambda c, b, s, args: b.load_atomic(_place(c, b, s, args), "acquire", 8)


def _atomic(operation: str) -> Any:
    def change(typing_context: Any, values: Any, index: Any, value: Any) -> Any:
        signature = types.int64(values, types.int64, types.int64)
        return signature, lambda c, b, s, args: b.atomic_rmw(operation, _place(c, b, s, args), args[2], "acq_rel")

    return intrinsic(change)


_exchange, _add = _atomic("xchg"), _atomic("add")


@intrinsic
def _pause(typing_context: Any) -> Any:
    """Leaves the core to its other hardware thread."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if platform.machine() in ("x86_64", "AMD64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])

    return types.void(), emit


@helper
def _take_pieces(mailbox: Array, thread: int) -> None:
    """Its own pieces first, whose rows are in its core's cache, and then the others' from their ends."""
    pieces, finished = _load(mailbox, _PIECES), 0
    for n in range(pieces):
        own = thread * _PIECES_A_THREAD
        piece = (own + n if n < _PIECES_A_THREAD else own + _PIECES_A_THREAD - 1 - n) % pieces
        if _load(mailbox, _UNCLAIMED + _LINE * piece) and _exchange(mailbox, _UNCLAIMED + _LINE * piece, 0):
            # Read after the claim, since a late thread may have begun its search in the round before.
            rows, parts = mailbox[_ROWS], mailbox[_PIECES]
            for address in (mailbox[_KERNELS], mailbox[_KERNELS + 1]):
                begin, end = rows * piece // parts, rows * (piece + 1) // parts
                _call_at(address, begin, end, mailbox[_PACKS], mailbox[_PACKS + 1], mailbox[_PACKS + 2])
            finished += 1
    _add(mailbox, _FINISHED, finished)


@kernel
def _lead(mailbox: Array, rows: int, pieces: int, addresses: tuple[int, ...]) -> None:
    mailbox[_ROWS], mailbox[_PIECES] = rows, pieces
    for n in range(len(addresses)):
        mailbox[_KERNELS + n] = addresses[n]
    _exchange(mailbox, _FINISHED, 0)
    for piece in range(pieces):
        _exchange(mailbox, _UNCLAIMED + _LINE * piece, 1)
    _add(mailbox, _ROUND, 1)
    _take_pieces(mailbox, 0)
    while _load(mailbox, _FINISHED) < pieces:
        _pause()


@kernel
def _assist(mailbox: Array, thread: int) -> None:
    seen = spins = 0
    while spins < _SPINS:
        latest, spins = _load(mailbox, _ROUND), spins + 1
        if latest != seen:
            _take_pieces(mailbox, thread)
            seen, spins = latest, 0
        _pause()


def run_rows(first: Any, second: Any, rows: int, threads: int, packs: Packs) -> None:
    """Call two kernels `function(begin, end, *packs)`, one after the other, on pieces of 0..rows."""
    if threads <= 1:
        first(0, rows, *packs)
        second(0, rows, *packs)
        return
    if getattr(_local, "process", None) != os.getpid():  # a forked child has none of the threads
        _local.process, _local.assistants = os.getpid(), {}
        _local.mailbox = np.zeros(_UNCLAIMED + _LINE * _PIECES_A_THREAD * MAX_THREADS, np.int64)
        _assist(_local.mailbox, 0)  # compiled here, where a failure shows
    assistants: dict[int, Future[None]] = _local.assistants
    addresses = _address_of(first, packs), _address_of(second, packs), *(pack.address for pack in packs)
    for thread in range(1, threads):
        if thread not in assistants or assistants[thread].done():
            assistants[thread] = thread_pool(os.getpid()).submit(_assist, _local.mailbox, thread)
    _lead(_local.mailbox, rows, threads * _PIECES_A_THREAD, addresses)
