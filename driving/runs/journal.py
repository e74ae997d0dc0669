"""The journal of a run's finished scenes: when they may be reused, and when they are replaced."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from driving.runs import folder as files
from driving.runs.rollouts import rollout_path
from driving.support.dependencies import DEPENDENCIES, ChangedError, Dependencies, changed_keys
from driving.support.errors import InputError
from driving.support.files import Journal, read_journal, read_json, require_format, write_atomically, write_json
from driving.support.replacing import Staging, remove, remove_if_empty

WHAT = "a run"


def _header(folder: Path) -> dict[str, Any]:
    header = read_json(folder / files.MARKER)
    require_format(folder / files.MARKER, header.get("format"), files.FORMAT)
    return header


def default_folders(name: str, config: Mapping[str, Any]) -> Iterator[Path]:
    """Of `runs/NAME`, `runs/NAME-2`, ...: those that hold an unfinished run with this config, or are free."""
    number = 1
    while True:
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        unfinished = (folder / files.MARKER).exists() and not (folder / files.RESULTS).exists()
        if not folder.exists() or (unfinished and _header(folder).get("config") == config):
            yield folder
        number += 1


class RunJournal:
    """Work that the folder holds stays untouched until a new scene has been driven, or the run has ended.

    Workers write their rollouts under `work_folder`. `id` is the run's own, and lasts when it is resumed.
    """

    def __init__(self, folder: Path, config: Mapping[str, Any], overwrite: bool) -> None:
        self._folder, self._config = folder, config
        self._journal: Journal | None = None
        self._held: list[Mapping[str, Any]] = []  # lines that are not worth the old work
        self.finished: list[dict[str, Any]] = []
        self.dependencies, self.id = Dependencies(), uuid.uuid4().hex
        journal = folder / files.JOURNAL
        self._has_work = (folder / files.RESULTS).exists() or (journal.exists() and journal.stat().st_size > 0)
        self._staging, self._replaces = Staging(folder), self._has_work and overwrite
        self.work_folder = self._staging.path if self._replaces else folder
        if self._replaces:
            return
        header = _header(folder) if (folder / files.MARKER).exists() and not overwrite else {}
        if self._has_work:
            self.finished, self.dependencies = read_journal(journal)[0], Dependencies(folder / DEPENDENCIES)
            if changes := changed_keys(header.get("config", {}), config) or self.dependencies.changed():
                raise ChangedError(folder, WHAT, changes)
        if header.get("config") == config:
            self.id = header.get("id", self.id)
        if not self._has_work:
            self._mark()

    def _mark(self) -> None:
        write_json(self._folder / files.MARKER, {"format": files.FORMAT, "id": self.id, "config": self._config})

    def append(self, line: Mapping[str, Any]) -> None:
        self._held.append(line)
        if self._journal is not None or not self._has_work or line["entry"]["status"] == "ok":
            self.flush()

    def flush(self) -> None:
        if self._held and self._journal is None:
            if self._replaces:
                self._clear()
            (self._folder / files.RESULTS).unlink(missing_ok=True)
            self._mark()
            self.dependencies.keep_in(self._folder / DEPENDENCIES)
            self._journal = Journal(self._folder / files.JOURNAL)
        held, self._held = self._held, []
        for line in held:
            assert self._journal is not None
            staged = rollout_path(self.work_folder, line["entry"]["id"]) if self._replaces else None
            if staged is not None and staged.exists():  # copied, since the next moment's score reads it
                write_atomically(rollout_path(self._folder, line["entry"]["id"]), staged.read_bytes())
            self._journal.append(line)

    @contextlib.contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        """For rollouts that are not kept. Only a run that is resumed may ask for it."""
        yield self._staging.path
        self._staging.discard()

    def close(self) -> None:
        self._staging.discard()
        self.dependencies.close()
        if self._journal is not None:
            self._journal.close()

    def _clear(self) -> None:
        written = files.TABLE, files.REPORT, files.SUBMISSION, *files.NAVSIM_TABLES.values()
        for name in (files.RESULTS, files.JOURNAL, DEPENDENCIES, *written, files.ROLLOUTS):
            remove(self._folder / name)
        files.remove_leaderboard_files(self._folder)

    def discard_if_empty(self) -> None:
        """A run that could not start leaves nothing in the next one's way."""
        self.close()
        with contextlib.suppress(OSError, InputError):
            lines = read_journal(self._folder / files.JOURNAL)[0]
            if not (self._folder / files.RESULTS).exists() and not any("human" in line["entry"] for line in lines):
                self._clear()
                for name in (files.SCENES, files.MARKER):
                    remove(self._folder / name)
                remove_if_empty(self._folder)
