"""The logged drive's closed-loop scores, kept in the cache by the scene's hash."""

from __future__ import annotations

import contextlib
import json
from typing import Callable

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

    def of(self, scene: Scene, drive: Callable[[Scene], Outcome]) -> Outcome:
        """Its scores and events. `drive` is called for a scene that the cache lacks."""
        name = hashes_of(scene)["hash"]
        path = self._folder / name[:2] / f"{name}.json"
        with contextlib.suppress(OSError, ValueError, TypeError):
            scores, events = json.loads(path.read_bytes())
            return Outcome(dict(scores), [Event(*event) for event in events])
        scores, events, _ = drive(scene)
        with contextlib.suppress(OSError):
            write_atomically(path, json.dumps([scores, events]))
        return Outcome(scores, events)
