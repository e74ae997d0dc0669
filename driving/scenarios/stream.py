"""An endless supply of scenes in random order, for training."""

from __future__ import annotations

import functools
import threading
import warnings
import weakref
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from driving.logs.readers import READERS
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.listing import list_scenes, nothing_to_run
from driving.scenarios.loader import Loader
from driving.scenarios.loading import as_scene_objects, warn_of
from driving.scenarios.names import Sources
from driving.scenarios.refs import Problem, SceneRef
from driving.scene.scene import Scene
from driving.support.errors import InputError

_KEPT, _KEPT_LOGS = 768, 16  # in memory
_FRESH = 0.2  # of the draws; making a scene takes as long as driving it several times
_FIRST_FRESH = 1280  # times the share of fresh draws: the most scenes that are loaded before the first step
_MOMENTS_IN_A_ROW = 12
_ENOUGH = 20  # failures, to trust their rates

# Held while a scene is loaded or staged. Kernels read what a scene caches by its address, so two threads must not
# each make their own.
PREPARING = threading.RLock()


def scene_sources(scenes: Sources | Sequence[Scene], **selection: Any) -> Sequence[Scene | SceneRef]:
    """Scenes that were given as objects, or else references to them. `selection` is as for `list_scenes`."""
    if objects := as_scene_objects(scenes, selection.get("subset")):
        return objects
    listing = list_scenes(scenes, **selection)  # type: ignore[arg-type]
    warn_of(listing.problems)
    return listing.refs


def _family_of(source: Scene | SceneRef) -> str:
    """A suite's scenario type, a route, or else the log."""
    if isinstance(source, Scene):
        return source.log
    if source.kind in SIZES:
        return source.kind if source.kind == "avenues" else source.key.rpartition("-")[2]
    return source.key if source.kind in ("routes", "store") else source.path


class SceneStream:
    """Most draws repeat one of the scenes that were loaded last, so memory does not grow with the sources.

    A share `focus` of the draws goes to families of scenes, by how often they were noted to fail. A share `fresh`
    loads a scene. Streams over the same sources load each scene once if they share `loaded`.
    """

    def __init__(
        self,
        sources: Sequence[Scene | SceneRef],
        rng: np.random.Generator,
        focus: float = 0.0,
        fresh: float = _FRESH,
        loaded: weakref.WeakValueDictionary[int, Scene] | None = None,
        kept: int = _KEPT,
    ) -> None:
        self._most_kept = kept
        self._sources, self.rng, self._loader, self._focus, self._fresh = sources, rng, Loader(), focus, fresh
        self._loader_of = functools.lru_cache(_KEPT_LOGS)(lambda path: Loader())
        self._loaded = weakref.WeakValueDictionary() if loaded is None else loaded
        self._family: weakref.WeakKeyDictionary[Scene, str] = weakref.WeakKeyDictionary()
        self._drives: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._kept: OrderedDict[int, Scene] = OrderedDict()
        self._queue: list[int] = []
        self._problems: dict[int, Problem] = {}

    def draw(self, *, fresh: bool = False) -> Scene:
        """With `fresh` it is the next of a shuffled pass over all sources."""
        focus = 0.0 if fresh else self._focus * min(sum(self._failures.values()) / _ENOUGH, 1.0)
        if focus and self.rng.random() < focus and (scene := self._hard_one()) is not None:
            return scene
        if not fresh and self._kept and len(self._kept) < len(self._sources) and self.rng.random() > self._fresh:
            return list(self._kept.values())[self.rng.integers(len(self._kept))]
        while len(self._problems) < len(self._sources):
            self._queue = self._queue or self._shuffled()
            index = self._queue.pop()
            if index not in self._problems and (scene := self._load(index)) is not None:
                return scene
        raise nothing_to_run(list(self._problems.values()))

    def first_draws(self, count: int) -> list[Scene]:
        """To fill a new simulator. Scenes repeat beyond a number that follows from the share of fresh draws."""
        distinct = min(count, max(int(_FIRST_FRESH * self._fresh), 1))
        scenes = [self.draw(fresh=True) for _ in range(distinct)]
        return [scenes[row % distinct] for row in range(count)]

    def note(self, scene: Scene, failed: bool) -> None:
        self._drives[self._family[scene]] += 1
        if failed:
            self._failures[self._family[scene]] += 1

    def _shuffled(self) -> list[int]:
        """A few moments of a scene come in a row, since the loader then builds it once for them all."""
        runs: dict[Any, list[int]] = defaultdict(list)
        seen: Counter[Any] = Counter()
        for index in self.rng.permutation(len(self._sources)).tolist():
            source = self._sources[index]
            scene = index if isinstance(source, Scene) else (source.path, source.key, source.settings)
            runs[scene, seen[scene] // _MOMENTS_IN_A_ROW].append(index)
            seen[scene] += 1
        return [index for run in runs.values() for index in run]

    @functools.cached_property
    def _members(self) -> dict[str, list[int]]:
        members = defaultdict(list)
        for index, source in enumerate(self._sources):
            members[_family_of(source)].append(index)
        return members

    def _hard_one(self) -> Scene | None:
        rates = np.array([count / (self._drives[family] + 2) for family, count in self._failures.items()])
        family = list(self._failures)[self.rng.choice(len(rates), p=rates / rates.sum())]
        kept = [index for index, scene in self._kept.items() if self._family[scene] == family]
        among = kept if kept and self.rng.random() > self._fresh else self._members[family]
        index = among[self.rng.integers(len(among))]
        return None if index in self._problems else self._load(index)

    def _load(self, index: int) -> Scene | None:
        if index not in self._kept:
            source = self._sources[index]
            try:
                with PREPARING:
                    scene = source if isinstance(source, Scene) else self._loaded.get(index)
                    scene = self._loaded[index] = scene or self._build(source)  # type: ignore[arg-type]
                if not scene.steps:
                    raise InputError("it has no step to simulate")
            except InputError as error:
                self._problems[index] = Problem.of(source.id, error)
                warnings.warn(f"{source.id} is left out: {error}", stacklevel=2)
                return None
            self._kept[index], self._family[scene] = scene, _family_of(source)
            if len(self._kept) > self._most_kept:
                self._kept.popitem(last=False)
        return self._kept[index]

    def _build(self, ref: SceneRef) -> Scene:
        """Draws come in random order, so one loader alone would read a log again for each of its scenes."""
        return (self._loader_of(ref.path) if ref.kind in READERS else self._loader).load(ref)
