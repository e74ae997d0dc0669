"""Importing large libraries quickly."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """For the start of a process that is ours. Imports make many objects that live to its end, and the garbage
    collector would spend a third of the start-up on walking them, and walk them again at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
