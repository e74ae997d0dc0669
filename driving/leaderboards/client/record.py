"""What a submitter's machine keeps of an open attempt, so that the same command can go on with it."""

from __future__ import annotations

import base64
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from driving.leaderboards.keys import digest_of
from driving.support.dependencies import DEPENDENCIES, Dependencies
from driving.support.files import LOCK_FILE, cache_folder, read_json, write_json
from driving.support.replacing import remove

_FACTS = "attempt.json"


class Record:
    """Without a folder, nothing is stored. `facts` may have:

    - `key` and `id`, of the attempt; `next_key`, of one that the server may have been asked for;
    - `replaced`, the id and key of each earlier attempt that is still to be abandoned;
    - `timed_out`, the least limit in seconds that a call has exceeded;
    - a batch's first `question`, and the sums of the planner's `answers` to it.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.facts: dict[str, Any] = read_json(folder / _FACTS) if folder and (folder / _FACTS).exists() else {}
        self.dependencies = Dependencies(folder and folder / DEPENDENCIES)

    def update(self, **facts: Any) -> None:
        self.facts.update(facts)
        if self._folder is not None:
            write_json(self._folder / _FACTS, self.facts)

    def keep(self, dependencies: Dependencies) -> None:
        self.dependencies = dependencies
        if self._folder is not None:
            dependencies.keep_in(self._folder / DEPENDENCIES)

    def note_sample(self, question: bytes, answers: list[float]) -> None:
        if self.facts.get("answers") is None:
            self.update(question=base64.b64encode(question).decode(), answers=answers)

    @property
    def question(self) -> bytes:
        return base64.b64decode(self.facts["question"])


@contextlib.contextmanager
def record_of(command: Any) -> Iterator[Record]:
    """It lasts until the attempt has finished. Nothing is stored for None, or while another process has the command."""
    path, folder = cache_folder() / "attempts" / digest_of(command), None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # without a writable cache, an attempt cannot be resumed
            if command is not None:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                path.mkdir(exist_ok=True)
                lock = stack.enter_context((path / LOCK_FILE).open("a"))
                if sys.platform != "win32":
                    import fcntl

                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                folder = path
        record = Record(folder)
        try:
            yield record
        finally:
            record.dependencies.close()
        if folder is not None:
            remove(folder)
