"""A dataset's folder: shards by split, and a journal of finished scenes to resume from.

Parquet readers take every file in a folder for a shard unless its name starts with `_` or `.`, so all others do.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.support.errors import InputError
from driving.support.files import (
    LOCK_FILE,
    Journal,
    read_journal,
    read_json,
    require_format,
    write_atomically,
    write_json,
)

FORMAT = 1
MARKER, JOURNAL = "_driving-dataset.json", "_journal.jsonl"
CARD, SHEET = "_README.md", "_contact_sheet.png"
TRAIN, VALIDATION = SPLITS = ("train", "validation")
_NEEDED = {"horizon", "rate", "cameras", "image_history"}  # of the config, to read the shards
_ENTRY = {"id", "stamp", "shards", "log", "split", "driver", "rows", "rejected"}
_OURS = re.compile(r"[0-9a-f]{20}-\d{4,}\.parquet|\.[0-9a-f]{32}\.tmp")  # a shard, or the draft of any file


def split_of(log: str, validation: float) -> str:
    """By the log's id alone, so that datasets made with other seeds or scenes can be mixed."""
    draw = int.from_bytes(hashlib.sha256(log.encode()).digest()[:4], "little") / 2**32
    return VALIDATION if draw < validation else TRAIN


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
    """What the folder holds stays untouched until `begin`. `stamps` has each scene's, by id."""

    def __init__(self, folder: Path, config: Mapping[str, Any], stamps: Mapping[str, str], overwrite: bool) -> None:
        self._folder, self._config, self._stamps = folder, config, stamps
        self._journal: Journal | None = None
        self._open: dict[str, dict[str, int]] = {}  # the shards of scenes that have not finished
        self.entries = finished_scenes(folder) if (folder / MARKER).exists() and not overwrite else {}
        if self.entries:
            stored = read_header(folder)["config"]
            changed = [key for key in {**stored, **config} if stored.get(key) != config.get(key)]
            if any(stamps.get(scene_id) != entry["stamp"] for scene_id, entry in self.entries.items()):
                changed.append("its scenes' files")
            if changed:
                fix = "Use a new --out, or add --overwrite."
                raise InputError(f"{folder} holds a dataset that differs in {', '.join(changed)}. {fix}")
        self.entries = {scene_id: entry for scene_id, entry in self.entries.items() if self._is_intact(entry)}

    def _is_intact(self, entry: Mapping[str, Any]) -> bool:
        paths = {self._folder / name: size for name, size in entry["shards"].items()}
        return all(path.is_file() and path.stat().st_size == size for path, size in paths.items())

    def begin(self) -> None:
        """The work will go ahead. Shards that the journal does not vouch for are removed, so no row comes twice."""
        if self._journal is not None:
            return
        folder = self._folder
        if (folder / JOURNAL).exists():  # before the marker, so that old entries never stand under new settings
            write_atomically(folder / JOURNAL, "".join(json.dumps(entry) + "\n" for entry in self.entries.values()))
        write_json(folder / MARKER, {"format": FORMAT, "config": self._config})
        for name in (CARD, SHEET):
            (folder / name).unlink(missing_ok=True)
        kept = {folder / name for entry in self.entries.values() for name in entry["shards"]}
        for path in [*folder.glob(".*.tmp"), *(path for split in SPLITS for path in (folder / split).glob("*"))]:
            if _OURS.fullmatch(path.name) and path not in kept:
                path.unlink()
        self._journal = Journal(folder / JOURNAL)

    def add(self, scene_id: str, split: str, shard: bytes) -> None:
        shards = self._open.setdefault(scene_id, {})
        name = f"{split}/{hashlib.sha256(scene_id.encode()).hexdigest()[:20]}-{len(shards):04d}.parquet"
        write_atomically(self._folder / name, shard)
        shards[name] = len(shard)

    def commit(self, scene_id: str, counts: Mapping[str, Any]) -> None:
        assert self._journal is not None
        entry = {"id": scene_id, "stamp": self._stamps[scene_id], "shards": self._open.get(scene_id, {}), **counts}
        self._journal.append(entry)
        self.entries[scene_id] = entry
        self._open.pop(scene_id, None)

    def drop(self, scene_id: str) -> None:
        for name in self._open.pop(scene_id, {}):
            (self._folder / name).unlink(missing_ok=True)

    def finish(self, summary: Mapping[str, Any]) -> None:
        write_json(self._folder / MARKER, {"format": FORMAT, "config": self._config, "summary": summary})

    def close(self) -> None:
        """Leaves only the shards of finished scenes."""
        for scene_id in list(self._open):
            self.drop(scene_id)
        if self._journal is not None:
            with contextlib.suppress(OSError):  # a full disk has been reported by `commit`
                self._journal.close()
            for name in () if self.entries else (JOURNAL, MARKER):
                (self._folder / name).unlink(missing_ok=True)
        for split in SPLITS:
            with contextlib.suppress(OSError):
                (self._folder / split).rmdir()


def remove_if_empty(folder: Path) -> None:
    """For a folder that was made for work which could not start."""
    with contextlib.suppress(OSError):
        if [path.name for path in folder.iterdir()] == [LOCK_FILE]:
            (folder / LOCK_FILE).unlink()
            folder.rmdir()
