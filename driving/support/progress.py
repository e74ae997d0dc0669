"""Progress on stderr: a live bar on a terminal, and a line every few seconds in a log."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

_LINE_INTERVAL = 3.0  # s; it grows as the work goes on, to keep a long run's log short
_LONGEST_INTERVAL = 60.0


class Progress:
    def __init__(self, title: str, total: int | None = None, done: int = 0, *, visible: bool = True) -> None:
        self._title, self._total, self._done, self._status = title, total, done, ""
        self._visible, self._bar = visible, None
        self._stop = threading.Event()

    def __enter__(self) -> Progress:
        if self._visible and sys.stderr.isatty():
            self._start_bar()
        elif self._visible:
            threading.Thread(target=self._print_lines, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._bar is not None:
            self._bar.stop()

    def say(self, message: str) -> None:
        """A line that stays."""
        if self._visible:
            print(message, file=sys.stderr, flush=True)

    def update(self, advance: int = 0, status: str = "") -> None:
        self._done, self._status = self._done + advance, status
        if self._bar is not None:
            self._bar.update(self._task, completed=self._done, status=status)

    def _start_bar(self) -> None:
        from rich import progress
        from rich.console import Console

        columns: list[Any] = [
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
        ]
        bar: Any = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._bar, self._task = bar, bar.add_task(self._title, total=self._total, completed=self._done, status="")
        bar.start()

    def _print_lines(self) -> None:
        began = time.monotonic()
        while not self._stop.wait(min(max(_LINE_INTERVAL, (time.monotonic() - began) / 20), _LONGEST_INTERVAL)):
            count = f"{self._done}/{self._total}" if self._total else str(self._done)
            status = f", {self._status}" if self._status else ""
            self.say(f"{self._title}: {count} after {time.monotonic() - began:.0f} s{status}")
