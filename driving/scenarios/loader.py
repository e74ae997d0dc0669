"""Build the scene that a reference names."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, TypeVar

from driving.logs.log import Log, cuts, make_scene
from driving.logs.navsim import metric_cache, openscene
from driving.logs.navsim.rebuilding import rebuild
from driving.logs.readers import READERS, open_recording
from driving.scenarios.generated.scenario_files import read_scenario
from driving.scenarios.generated.suites import SIZES, suite_scene
from driving.scenarios.refs import DRAW, SceneRef
from driving.scenarios.routes.listing import RouteLoader
from driving.scene.files import load_scene
from driving.scene.identity import has_hash
from driving.scene.moments import at_moment
from driving.scene.scene import Scene
from driving.scene.store import Store
from driving.support.errors import InputError

T = TypeVar("T")


class Loader:
    """Remembers the last log, store and scene, since neighbours in a listing mostly share them."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Any, Any]] = {}
        self._routes = RouteLoader()

    def remembered(self, slot: str, key: Any, make: Callable[[], T]) -> T:
        last = self._last.get(slot)
        if last is None or last[0] != key:
            last = self._last[slot] = key, make()
        return last[1]

    @property
    def last_log(self) -> Log:
        """The log that the last scene of a dataset was cut from."""
        return self._last["log"][1][0]

    def load(self, ref: SceneRef) -> Scene:
        scene = self.remembered("scene", (ref.path, ref.key, ref.settings), lambda: self.build(ref))
        if ref.key.startswith(DRAW) and scene.id != ref.key:
            scene = replace(scene, id=ref.key, log=ref.key if ref.kind in SIZES else scene.log)
        scene = scene if ref.moment is None or scene.token is not None else at_moment(scene, ref.moment)
        if ref.expected_hash and not has_hash(scene, ref.expected_hash):
            raise InputError(f"{ref.id} in {ref.path} has changed since that run. Name the source instead of the run.")
        return scene

    def openscene_recording(self, path: Path) -> openscene.Recording:
        return self.remembered("openscene", path, lambda: openscene.read_recording(path))

    def build(self, ref: SceneRef) -> Scene:
        path, settings = Path(ref.path), json.loads(ref.settings)
        version = settings.get("version", 1)  # what was stored without one is of the first
        if ref.kind in SIZES:
            seed, number = ref.path.split("/")
            return suite_scene(ref.kind, int(seed), int(number), settings.get("draw", ()), version)
        if not path.exists():
            raise InputError(f"{path} no longer exists. Put it back, or name the scenes where they are now.")
        if ref.kind == "file":
            return load_scene(path)
        if ref.kind == metric_cache.KIND:
            return metric_cache.read_token(path)
        if ref.kind == "scenario":
            logged = self.build(SceneRef(*settings["base"])) if settings["base"] else None
            return read_scenario(path).build(settings["seed"], settings["draw"], logged, version)
        if ref.kind == "routes":
            return self._routes.load(ref)
        if ref.kind == "store":
            return self.remembered("store", path, lambda: Store(path)).scene(ref.key)
        maps = Path(settings["maps"]) if settings.get("maps") else None
        if ref.kind == openscene.KIND:
            return rebuild(path, self.openscene_recording(path), ref.key, maps)
        recording = self.remembered("recording", (path, maps), lambda: open_recording(ref.kind, path, maps))
        log, road_map = self.remembered("log", (path, ref.settings), lambda: recording.read(settings.get("part", 0)))
        for cut in cuts(log, other_egos=ref.key != log.id):
            if cut.id == ref.key:
                return make_scene(replace(log, id=READERS[ref.kind].log_id(path)), road_map, cut)
        raise InputError(f"{path} no longer holds the scene {ref.key}. Name the log instead of the run.")
