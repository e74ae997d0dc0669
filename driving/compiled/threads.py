"""Spread a kernel over plain threads. numba's own parallel layer would kill forked children."""

from __future__ import annotations

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

from driving.support.errors import InputError

MAX_THREADS = 1024
_PIECES_PER_THREAD = 8


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count(count: int | None, name: str = "--workers") -> int:
    """A checked number of processes or threads; None is one a core."""
    if count is None:
        return available_cores()
    if not 1 <= count <= MAX_THREADS:
        raise InputError(f"{name} must be from 1 to {MAX_THREADS}, not {count}. Leave it out to use all cores.")
    return int(count)


@functools.cache
def thread_pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="driving")


def run_ranges(function: Callable[..., None], count: int, threads: int, grain: int, *args: Any) -> None:
    """Call `function(begin, end, *args)` over 0..count, in pieces of at least `grain` items."""
    threads = min(threads, count // grain)
    if threads <= 1:
        function(0, count, *args)
        return
    size = max(grain, count // (threads * _PIECES_PER_THREAD))
    starts = iter(range(0, count, size))

    def work() -> None:
        for begin in starts:
            function(begin, min(begin + size, count), *args)

    others = [thread_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        # The others read the caller's buffers, so they must end before it goes on.
        for other in others:
            if not other.cancel():
                other.result()
