"""NAVSIM's tokens as sources: its metric cache, and OpenScene's logs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from driving.logs.navsim import metric_cache, openscene
from driving.logs.navsim.rebuilding import rebuild
from driving.logs.navsim.splits import Split
from driving.scenarios.refs import SceneRef, Tagged, maps_of, stamp_of
from driving.scenarios.sources.source import ListOptions, SceneSource
from driving.scene.scene import Scene
from driving.support.errors import UnscorableError


class MetricCache(SceneSource):
    def list(self, path: Path, options: ListOptions) -> Iterator[Tagged]:
        """A split that lists its tokens needs no other test of a cache's entries."""
        split, log = options.split, metric_cache.log_of(path)
        self.logs_found.add(log)
        if split.tokens is not None or split.logs is None or log in split.logs:
            yield SceneRef(self.kind, str(path), self.label(path), 1, stamp_of([path])), ()

    def load(self, ref: SceneRef) -> Scene:
        return metric_cache.read_token(Path(ref.path))

    def label(self, path: Path) -> str:
        return metric_cache.token_of(path)

    def log_of(self, ref: SceneRef) -> str:
        return metric_cache.log_of(Path(ref.path))


class OpenScene(SceneSource):
    def list(self, path: Path, options: ListOptions) -> Iterator[Tagged]:
        split = options.split
        self.logs_found.add(path.stem)
        if split.logs is not None and not openscene.is_synthetic(path) and path.stem not in split.logs:
            return
        tokens, stamp = tuple(self.recording(path).tokens(split)), stamp_of([path])
        if not tokens and split == Split():
            raise UnscorableError("no future: no frame has a route, 1.5 s of log before it and 5 s after it")
        settings = json.dumps({"maps": str(options.maps)} if options.maps else {})
        yield from ((SceneRef(self.kind, str(path), token, 1, stamp, settings=settings), ()) for token in tokens)

    def load(self, ref: SceneRef) -> Scene:
        return rebuild(Path(ref.path), self.recording(Path(ref.path)), ref.key, maps_of(ref))

    def recording(self, path: Path) -> openscene.Recording:
        return self.remembered("recording", path, lambda: openscene.read_recording(path))
