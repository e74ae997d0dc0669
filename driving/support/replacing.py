"""Replacing a folder's work, so that the old goes only once the new has stored something."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from driving.support.files import LOCK_FILE, claim_folder

STAGED = ".staged"


class Staging:
    """A hidden folder for new work, inside the claimed folder whose work it will replace."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.path = folder, folder / STAGED
        self.discard()  # what a killed process left

    def promote(self, old: Iterable[str]) -> None:
        """Remove the files and folders named `old`, in that order, and move the staged ones into their place."""
        staged = sorted(self.path.iterdir())
        for name in old:
            if not (self.path / name).is_file():  # a file is replaced in one step
                remove(self._folder / name)
        for path in staged:
            os.replace(path, self._folder / path.name)
        self.discard()

    def discard(self) -> None:
        remove(self.path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def claim_for_new_work(folder: Path, marker: str, what: str) -> Iterator[None]:
    """As `claim_folder`. A folder that it had to make goes again if nothing was stored in it."""
    is_new = not folder.exists()
    with claim_folder(folder, marker, what):
        try:
            yield
        finally:
            if is_new:
                remove_if_empty(folder)


def remove_if_empty(folder: Path) -> None:
    """For a folder that was made for work which could not start."""
    with contextlib.suppress(OSError):
        if [path.name for path in folder.iterdir()] == [LOCK_FILE]:
            (folder / LOCK_FILE).unlink()
            folder.rmdir()
