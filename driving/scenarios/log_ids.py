"""The log that a scene comes from, found without building the scene where that is possible."""

from __future__ import annotations

from pathlib import Path

from driving.logs.navsim import metric_cache
from driving.logs.readers import READERS
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.loader import Loader
from driving.scenarios.refs import Problem, SceneRef
from driving.scene.scene import Scene
from driving.scene.store import Store
from driving.support.errors import InputError


class LogIds:
    """Called with a scene or a reference to one, it gives `Scene.log`. What cannot be read is its own log."""

    def __init__(self) -> None:
        self._loader = Loader()

    def __call__(self, source: Scene | SceneRef | Problem) -> str:
        if not isinstance(source, SceneRef):
            return source.log if isinstance(source, Scene) else source.id
        path = Path(source.path)
        if source.kind in SIZES:
            return source.key
        if source.kind in READERS:
            return READERS[source.kind].log_id(path)
        if source.kind == metric_cache.KIND:
            return metric_cache.log_of(path)
        try:
            if source.kind == "store":
                entry = self._loader.remembered("store", path, lambda: Store(path)).entries.get(source.key, {})
                if "log" in entry:
                    return str(entry["log"])
            return self._loader.load(source._replace(moment=None, expected_hash=None)).log
        except InputError:
            return source.key
