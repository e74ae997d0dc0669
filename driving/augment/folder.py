"""A dataset's folder: shards by split, and a journal of finished scenes to resume from.

Parquet readers take every file in a folder for a shard unless its name starts with `_` or `.`, so all others do.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.scene.subsets import subset_of
from driving.support.dependencies import ChangedError, Dependencies, changed_keys
from driving.support.errors import InputError
from driving.support.files import (
    Journal,
    read_journal,
    read_json,
    require_format,
    write_atomically,
    write_json,
)
from driving.support.replacing import Staging

FORMAT = 1
MARKER, JOURNAL = "_driving-dataset.json", "_journal.jsonl"
DEPENDENCIES, WHAT = "_dependencies.jsonl", "a dataset"
CARD, SHEET = "_README.md", "_contact_sheet.png"
PATH_KEY = "driving.path"  # in a shard's metadata
TRAIN, VALIDATION = SPLITS = ("train", "validation")
_NEEDED = {"horizon", "rate", "cameras", "image_history"}  # of the config, to read the shards
_ENTRY = {"id", "stamp", "shards", "log", "split", "driver", "rows", "rejected"}
_OURS = re.compile(r"[0-9a-f]{20}-\d{4,}\.parquet|\.[0-9a-f]{32}\.tmp")  # a shard, or the draft of any file


def split_of(log: str, validation: float) -> str:
    """By the log's id alone, so that datasets made with other seeds or scenes can be mixed."""
    return VALIDATION if subset_of(log, validation) == "val" else TRAIN


def read_header(folder: Path) -> dict[str, Any]:
    if not (folder / MARKER).is_file():
        raise InputError(f"{folder} is not a dataset: it has no {MARKER}. Give the --out of a `driving augment`.")
    header = read_json(folder / MARKER)
    require_format(folder / MARKER, header.get("format"), FORMAT)
    if not isinstance(header.get("config"), dict) or not set(header["config"]) >= _NEEDED:
        raise InputError(f"{folder / MARKER} lacks part of its config. Make the dataset again, with --overwrite.")
    return header


def finished_scenes(folder: Path) -> dict[str, dict[str, Any]]:
    """The journal's entries by scene id. `shards` maps each file's path in the folder to its size."""
    lines = read_journal(folder / JOURNAL)[0]
    for line in lines:
        whole = isinstance(line, dict) and set(line) >= _ENTRY and isinstance(line["shards"], dict)
        if not whole or not all(map(_is_shard, line["shards"])):
            raise InputError(f"{folder / JOURNAL} is damaged. Make the dataset again, with --overwrite.")
    return {line["id"]: line for line in lines}


def _is_shard(name: str) -> bool:
    split, _, file = name.partition("/")
    return split in SPLITS and _OURS.fullmatch(file) is not None


class DatasetWriter:
    """What the folder holds stays untouched until a scene has given rows. `stamps` has each scene's, by id."""

    def __init__(self, folder: Path, config: Mapping[str, Any], stamps: Mapping[str, str], overwrite: bool) -> None:
        self._folder, self._config, self._stamps = folder, config, stamps
        self._journal: Journal | None = None
        self._staging = Staging(folder)
        self._open: dict[str, dict[str, int]] = {}  # the shards of scenes that have not finished, which are staged
        self.entries = finished_scenes(folder) if (folder / MARKER).exists() and not overwrite else {}
        self._replaces = not self.entries
        self.dependencies = Dependencies(folder / DEPENDENCIES if self.entries else None)
        if self.entries:
            changes = changed_keys(read_header(folder)["config"], config)
            changes += ["its scenes' files"] * any(stamps.get(key) != one["stamp"] for key, one in self.entries.items())
            if changes := changes or self.dependencies.changed():
                raise ChangedError(folder, WHAT, changes)
        self.entries = {scene_id: entry for scene_id, entry in self.entries.items() if self._is_intact(entry)}

    def _is_intact(self, entry: Mapping[str, Any]) -> bool:
        paths = {self._folder / name: size for name, size in entry["shards"].items()}
        return all(path.is_file() and path.stat().st_size == size for path, size in paths.items())

    def begin(self) -> None:
        """The work will go ahead. Shards that the journal does not vouch for are removed, so no row comes twice."""
        if self._journal is not None:
            return
        folder = self._folder
        if self._replaces:  # before the marker, so that old entries never stand under new settings
            for name in (JOURNAL, DEPENDENCIES):
                (folder / name).unlink(missing_ok=True)
        write_json(folder / MARKER, {"format": FORMAT, "config": self._config})
        for name in (CARD, SHEET):
            (folder / name).unlink(missing_ok=True)
        if "planner" in self._config:
            self.dependencies.keep_in(folder / DEPENDENCIES)
        write_atomically(folder / JOURNAL, "".join(json.dumps(entry) + "\n" for entry in self.entries.values()))
        kept = {folder / name for entry in self.entries.values() for name in entry["shards"]}
        for path in [*folder.glob(".*.tmp"), *(path for split in SPLITS for path in (folder / split).glob("*"))]:
            if _OURS.fullmatch(path.name) and path not in kept:
                path.unlink()
        self._journal = Journal(folder / JOURNAL)

    def add(self, scene_id: str, split: str, shard: bytes) -> None:
        shards = self._open.setdefault(scene_id, {})
        name = f"{split}/{hashlib.sha256(scene_id.encode()).hexdigest()[:20]}-{len(shards):04d}.parquet"
        write_atomically(self._staging.path / name, shard)
        shards[name] = len(shard)

    def commit(self, scene_id: str, counts: Mapping[str, Any]) -> None:
        entry = {"id": scene_id, "stamp": self._stamps[scene_id], "shards": self._open.get(scene_id, {}), **counts}
        if entry["shards"]:
            self.begin()
        for name in entry["shards"]:
            (self._folder / name).parent.mkdir(exist_ok=True)
            shutil.move(self._staging.path / name, self._folder / name)
        if self._journal is not None:
            self._journal.append(entry)
        self.entries[scene_id] = entry
        self._open.pop(scene_id, None)

    def drop(self, scene_id: str) -> None:
        for name in self._open.pop(scene_id, {}):
            (self._staging.path / name).unlink(missing_ok=True)
            if self._journal is not None:  # a commit that failed may have moved it
                (self._folder / name).unlink(missing_ok=True)

    def finish(self, summary: Mapping[str, Any]) -> None:
        write_json(self._folder / MARKER, {"format": FORMAT, "config": self._config, "summary": summary})

    def close(self) -> None:
        """Leaves only the shards of finished scenes."""
        for scene_id in list(self._open):
            self.drop(scene_id)
        self._staging.discard()
        with contextlib.suppress(OSError):  # a full disk has been reported by `commit`
            self.dependencies.close()
            if self._journal is not None:
                self._journal.close()
        for split in SPLITS:
            with contextlib.suppress(OSError):
                (self._folder / split).rmdir()
