"""What a listing holds: references to scenes, and the scenes that cannot be run."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Union

from driving.scenarios.discovery import TOKEN_KINDS
from driving.scene.moments import moment_id
from driving.support.errors import InputError, UnscorableError, one_line

DRAW = "draw-"  # begins the id of a hard case that was drawn anew
STORED_TOKEN = '{"token": true}'


class SceneRef(NamedTuple):
    """Enough to load a scene in any process."""

    kind: str  # a suite, or as in Source
    path: str
    key: str  # the closed-loop scene's id
    moments: int  # how many one-shot scenes that holds
    stamp: str  # changes when the source's files do
    moment: int | None = None  # which of them this is
    expected_hash: str | None = None
    settings: str = "{}"  # JSON: what else its kind is built from, such as the seed

    @property
    def id(self) -> str:
        return moment_id(self.key, self.moment or 0)

    @property
    def revision(self) -> str:
        """The stamp, with what else can change a scene that keeps its id."""
        settings = json.loads(self.settings)
        parts = [self.stamp, *([SceneRef(*settings["base"]).revision] if settings.get("base") else [])]
        return " ".join(parts + [f"version {settings.get('version')}"] * (settings.get("version", 1) > 1))

    @property
    def is_token(self) -> bool:
        return self.kind in TOKEN_KINDS or self.settings == STORED_TOKEN


class Problem(NamedTuple):
    """A scene that cannot be run."""

    id: str
    status: str  # "failed" or "skipped"
    reason: str

    @classmethod
    def of(cls, scene_id: str, error: Exception) -> Problem:
        return cls(scene_id, "skipped" if isinstance(error, UnscorableError) else "failed", one_line(error))


# A scene, and the other names that --only knows it by: its route's id and its hazards' types.
Tagged = tuple[Union[SceneRef, Problem], Sequence[str]]


def stamp_of(files: Iterable[Path]) -> str:
    try:
        return " ".join(f"{status.st_size}:{status.st_mtime_ns}" for status in map(os.stat, files))
    except OSError as error:
        raise InputError(f"cannot read {error.filename} ({error.strerror}). Restore the file.") from error


def maps_of(ref: SceneRef) -> Path | None:
    maps = json.loads(ref.settings).get("maps")
    return Path(maps) if maps else None


def existing(ref: SceneRef) -> SceneRef:
    if not os.path.exists(ref.path):
        raise InputError(f"{ref.path} no longer exists. Put it back, or name the scenes where they are now.")
    return ref


def expanded(refs: Iterable[SceneRef], one_shot: bool) -> Iterator[SceneRef]:
    """For one shot, each scene's moments."""
    for ref in refs:
        yield from (ref._replace(moment=moment) for moment in range(ref.moments)) if one_shot else (ref,)
