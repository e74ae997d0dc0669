"""The inside of a worker process. `pool.py` has the outside."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import os
import pickle
import queue
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Iterator
from importlib import import_module
from typing import IO, Any, Callable

from driving.support.errors import InputError
from driving.support.imports import importing

# What the parent watches: a count of guarded calls, and the seconds that the current one may take, or 0.
WATCH = struct.Struct("qd")
_PR_SET_PDEATHSIG = 1
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # a batch keeps about as many plans, none of which is garbage


class Link:
    """A handler's line to whoever runs it."""

    def __init__(self, send: Callable[[tuple[str, Any]], None], watch: Any = None) -> None:
        self._send, self._watch = send, bytearray(WATCH.size) if watch is None else watch
        self._calls, self._limit = 0, 0.0

    def send(self, kind: str, content: Any = None) -> None:
        self._send((kind, content))

    def post(self, message: object) -> None:
        """Send a typed message. Its kind is the name of its class."""
        self._send((type(message).__name__, message))

    def preceded_by(self, listener: Callable[[str, Any], None]) -> Link:
        """A link to use in place of this one. `listener` sees each message before it goes."""

        def send(message: tuple[str, Any]) -> None:
            listener(*message)
            self._send(message)

        return Link(send, self._watch)

    @contextlib.contextmanager
    def limit(self, seconds: float) -> Iterator[None]:
        """The parent kills this process if the block takes longer."""
        self.set_limit(seconds)
        try:
            yield
        finally:
            self.set_limit(0.0)

    def extend(self, seconds: float) -> None:
        """Give the current block, if any, more time."""
        if self._limit:
            self.set_limit(self._limit + seconds)

    def set_limit(self, seconds: float) -> None:
        """Begin a block of `limit`, or end it with 0. Calls at every step use this, which is quicker."""
        self._calls, self._limit = self._calls + 1, seconds
        self._watch[:] = WATCH.pack(self._calls, seconds)


def serve(watch_path: str, *modules: str) -> None:
    """Build the handler that arrives first, and give it each task that follows."""
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # The user's code may print or read, and must not touch the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if sys.platform == "linux":
        # Code that is stuck with the GIL would never notice that the pipe has closed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def send(message: tuple[str, Any]) -> None:
        outbox.write(pickle.dumps((message[0], pickle.dumps(message[1]))))  # so that it can be passed on unopened
        outbox.flush()

    with open(watch_path, "r+b") as file:
        link = Link(send, mmap.mmap(file.fileno(), WATCH.size))
    if sys.platform != "win32":
        os.unlink(watch_path)
    tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
    try:
        with importing():
            for module in modules:
                import_module(module)
            factory, arguments = pickle.load(inbox)
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        threading.Thread(target=_read_tasks, args=(inbox, tasks), daemon=True).start()
        handler = factory(link, *arguments)
        link.send("idle")
        while (task := tasks.get()) is not None:
            handler(task)
            link.send("idle")
    except (InputError, OSError) as error:
        link.send("error", error)
    except Exception:
        link.send("error", RuntimeError(f"a worker failed:\n{traceback.format_exc()}"))


def _read_tasks(inbox: IO[bytes], tasks: queue.SimpleQueue[Any]) -> None:
    try:
        while (task := pickle.load(inbox)) is not None:
            tasks.put(task)
        tasks.put(None)
    except (EOFError, OSError, pickle.UnpicklingError):
        os._exit(1)  # the parent is gone
