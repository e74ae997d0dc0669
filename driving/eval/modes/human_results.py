"""The logged drive's closed-loop scores, kept in the cache by the scene's hash."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

import numpy as np
import shapely

from driving.metrics.outcome import Event, Outcome
from driving.models.traffic_files import traffic_config
from driving.scene.identity import hashes_of
from driving.scene.scene import Scene
from driving.support.dependencies import our_code
from driving.support.files import cache_folder, text_hash, write_atomically


class HumanResults:
    def __init__(self, traffic: str, suite_version: int) -> None:
        settings = our_code(), np.__version__, shapely.geos_version, traffic_config(traffic), suite_version
        self._folder = cache_folder() / "human" / text_hash(repr(settings))

    def get(self, scene: Scene) -> Outcome | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            scores, events = json.loads(self._path(scene).read_bytes())
            return Outcome(dict(scores), [Event(*event) for event in events])
        return None

    def keep(self, scene: Scene, outcome: Outcome) -> None:
        with contextlib.suppress(OSError):
            write_atomically(self._path(scene), json.dumps([outcome.scores, outcome.events]))

    def _path(self, scene: Scene) -> Path:
        name = hashes_of(scene)["hash"]
        return self._folder.joinpath(name[0], f"{name}.json")
