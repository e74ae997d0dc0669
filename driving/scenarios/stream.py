"""An endless supply of scenes in random order, for training."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from driving.scenarios.listing import Problem, SceneRef, Sources, list_scenes, nothing_to_run
from driving.scenarios.loading import Loader, as_scene_objects, warn_of
from driving.scene.scene import Scene
from driving.support.errors import InputError

_KEPT = 768  # scenes in memory
_FRESH = 0.2  # of the draws; making a scene takes as long as driving it several times


def scene_sources(scenes: Sources | Sequence[Scene], **selection: Any) -> Sequence[Scene | SceneRef]:
    """Scenes that were given as objects, or else references to them. `selection` is as for `list_scenes`."""
    if objects := as_scene_objects(scenes):
        return objects
    listing = list_scenes(scenes, **selection)  # type: ignore[arg-type]
    warn_of(listing.problems)
    return listing.refs


class SceneStream:
    """Most draws repeat one of the scenes that were loaded last, so memory does not grow with the sources."""

    def __init__(self, sources: Sequence[Scene | SceneRef], rng: np.random.Generator) -> None:
        self._sources, self._rng, self._loader = sources, rng, Loader()
        self._kept: OrderedDict[int, Scene] = OrderedDict()
        self._queue: list[int] = []
        self._problems: dict[int, Problem] = {}

    def draw(self, *, fresh: bool = False) -> Scene:
        """With `fresh` it is the next of a shuffled pass over all sources."""
        if not fresh and self._kept and len(self._kept) < len(self._sources) and self._rng.random() > _FRESH:
            return list(self._kept.values())[self._rng.integers(len(self._kept))]
        while len(self._problems) < len(self._sources):
            self._queue = self._queue or self._rng.permutation(len(self._sources)).tolist()
            index = self._queue.pop()
            if index not in self._problems and (scene := self._load(index)) is not None:
                return scene
        raise nothing_to_run(list(self._problems.values()))

    def _load(self, index: int) -> Scene | None:
        if index not in self._kept:
            source = self._sources[index]
            try:
                scene = source if isinstance(source, Scene) else self._loader.load(source)
                if not scene.steps:
                    raise InputError("it has no step to simulate")
            except InputError as error:
                self._problems[index] = Problem.of(source.id, error)
                warnings.warn(f"{source.id} is left out: {error}", stacklevel=2)
                return None
            self._kept[index] = scene
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        return self._kept[index]
