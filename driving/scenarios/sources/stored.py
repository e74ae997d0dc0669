"""Scene files and stores as sources."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from driving.geometry.grid import PolygonGrid
from driving.geometry.path import PathIndex
from driving.metrics.pdm.prepare import PREPARED_VERSION
from driving.scenarios.refs import STORED_TOKEN, Problem, SceneRef, Tagged, stamp_of
from driving.scenarios.selection import ANY_SCENARIO_TYPE, tags_of, types_in
from driving.scenarios.sources.source import ListOptions, SceneSource
from driving.scene.files import load_scene
from driving.scene.identity import remember_hashes
from driving.scene.moments import moment_count
from driving.scene.scene import Scene
from driving.scene.store import INDEX, Failure, Store


class SceneFiles(SceneSource):
    def list(self, path: Path, options: ListOptions) -> Iterator[Tagged]:
        scene = load_scene(path)
        settings = "{}" if scene.token is None else STORED_TOKEN
        ref = SceneRef(self.kind, str(path), scene.id, moment_count(scene), stamp_of([path]), settings=settings)
        yield ref, tags_of(scene)

    def load(self, ref: SceneRef) -> Scene:
        return load_scene(Path(ref.path))


class Stores(SceneSource):
    HAS_TYPES = True

    def list(self, path: Path, options: ListOptions) -> Iterator[Tagged]:
        """Scenes that could not be converted stay in view, in their places, so that they count in a mean."""
        store, split, stamp = self._opened(str(path)), options.split, stamp_of([path / INDEX])
        entries, failed = store.entries, deque(store.failed)
        of_scenarios = "split_hash" in store.header.get("source", {})
        if split.tokens is None and split.logs is not None:
            self.logs_found.update(entry["token"]["log"] for entry in entries.values() if "token" in entry)
            entries = {key: entry for key, entry in entries.items() if entry.get("token", {}).get("log") in split.logs}
        for key, entry in entries.items():
            while failed and failed[0].rank <= entry["rank"]:
                yield _problem(failed.popleft(), of_scenarios)
            settings = STORED_TOKEN if "token" in entry else "{}"
            ref = SceneRef(self.kind, str(path), key, entry["moments"], stamp, settings=settings)
            yield ref, entry.get("tags", types_in(key))
        yield from (_problem(failure, of_scenarios) for failure in failed)

    def load(self, ref: SceneRef) -> Scene:
        store = self._opened(ref.path)
        scene = store.scene(ref.key)
        frames, hashes = map(store.entries[ref.key].get, ("frames", "hashes"))
        if hashes:
            remember_hashes(scene, hashes)
        if frames and scene.token is None and store.header.get("prepared") == PREPARED_VERSION:
            # They were made for the scorer, and making them again would take longer than the drive.
            _, grid, path = frames[0]
            vars(scene.road_map).setdefault("grid", PolygonGrid(store.blob(grid).copy()))
            vars(scene.route)["path_index"] = PathIndex(store.blob(path).copy())
        return scene

    def log_of(self, ref: SceneRef) -> str:
        return str(self._opened(ref.path).entries.get(ref.key, {}).get("log") or self.load(ref).log)

    def files(self, ref: SceneRef) -> Iterable[Path]:
        return [Path(ref.path, INDEX)]

    def _opened(self, path: str) -> Store:
        return self.remembered("store", path, lambda: Store(Path(path)))


def _problem(failure: Failure, is_scenario: bool) -> Tagged:
    return Problem(failure.id, "failed", failure.reason), ANY_SCENARIO_TYPE if is_scenario else types_in(failure.id)
