"""The rule for all commands: stored work is reused only while everything that it depends on is unchanged.

Work depends on its settings, on the files that `file_reads` noted while it was done, and on how its planner answers.
"""

from __future__ import annotations

import functools
import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable

from driving.support.errors import InputError
from driving.support.file_reads import ABSENT, OUTPUT, WEIGHTS, State, state_of
from driving.support.files import Journal, read_journal, write_atomically

DEPENDENCIES = "dependencies.jsonl"
ANSWERS = "the planner's answers"
_MOST_NAMED = 5
_ROUNDING = 1e-5  # of a sum of answers; another processor or GPU changes their last bits


class ChangedError(InputError):
    """Stored work cannot be reused."""

    def __init__(self, folder: Path, what: str, changes: Sequence[str]) -> None:
        more = f" and {len(changes) - _MOST_NAMED} more" * (len(changes) > _MOST_NAMED)
        named = ", ".join(changes[:_MOST_NAMED]) + more
        super().__init__(f"{folder} holds {what} that differs in {named}. Use a new --out, or add --overwrite.")


def changed_keys(stored: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
    return [key for key in {**stored, **config} if stored.get(key) != config.get(key)]


@functools.cache
def our_code() -> str:
    """A hash of the package's sources and weights: two checkouts of one version can score differently."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    paths = []
    for folder, children, names in os.walk(root):
        children[:] = [name for name in children if name != "__pycache__"]
        paths += [Path(folder, name) for name in names if name.endswith((".py", ".safetensors")) and name[0] != "."]
    for path in sorted(paths, key=Path.as_posix):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def _same(old: State, new: State) -> bool:
    keys = ["sha256"] if "sha256" in old and "sha256" in new else ["size", "modified"]
    return all(old.get(key) == new.get(key) for key in keys)


class Dependencies:
    """The files that some work has read, by absolute path. They are stored as JSON lines, in which later ones win."""

    def __init__(self, stored: Path | None = None) -> None:
        lines = [] if stored is None else read_journal(stored)[0]
        self.files: dict[str, State] = {path: state for line in lines for path, state in line.items()}
        self._journal: Journal | None = None

    def changed(self) -> list[str]:
        """The files that are no longer as they were read."""
        return [
            path
            for path, old in self.files.items()
            if old != OUTPUT and not _same(old, state_of(path, old["size"] if "sha256" in old else -1) or ABSENT)
        ]

    def add(self, found: Mapping[str, State], at_load: bool = False) -> None:
        """Raises if the work would mix two versions of code, of weights, or of a file that a planner is made from.

        Any other file that changes while the planner runs is taken for a channel to another program.
        """
        new: dict[str, State] = {}
        for path, state in found.items():
            old = self.files.get(path)
            if old is None:
                new[path] = state
            elif old == OUTPUT or (state != OUTPUT and _same(old, state)):
                continue
            elif "size" in old and state != OUTPUT and (at_load or WEIGHTS.search(path) or path.endswith(".py")):
                raise InputError(
                    f"{path} changed while it was in use, so the results would mix two versions of it. "
                    "Use a copy that nothing writes to."
                )
            else:
                new[path] = OUTPUT
        self.files.update(new)
        if new and self._journal is not None:
            self._journal.append(new)

    def keep_in(self, path: Path) -> None:
        """Store them, and whatever is added until `close`."""
        self.close()
        write_atomically(path, json.dumps(self.files) + "\n")
        self._journal = Journal(path)

    def close(self) -> None:
        if self._journal is not None:
            self._journal.close()
            self._journal = None


def answers_differ(stored: Sequence[float], answer_again: Callable[[], Sequence[float]]) -> bool:
    """Whether a planner now gives other answers to what it was asked before, as sums from `TrackedPlanner`.

    One that does not repeat even its new answers is random, so only its files can tell.
    """
    first = answer_again()
    return not _close(stored, first) and _close(first, answer_again())


def _close(one: Sequence[float], other: Iterable[float]) -> bool:
    return all(math.isclose(a, b, rel_tol=_ROUNDING, abs_tol=_ROUNDING) for a, b in zip(one, other))
