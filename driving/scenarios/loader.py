"""Build the scene that a reference names."""

from __future__ import annotations

from dataclasses import replace

from driving.scenarios.generated.suites import SIZES
from driving.scenarios.refs import DRAW, Problem, SceneRef, existing
from driving.scenarios.sources.registry import new_sources
from driving.scenarios.sources.source import SceneSource
from driving.scene.identity import has_hash
from driving.scene.moments import at_moment
from driving.scene.scene import Scene
from driving.support.errors import InputError


class Loader:
    """Its sources remember the last log, store and scene, since neighbours in a listing mostly share them."""

    def __init__(self) -> None:
        self.sources = new_sources()

    def load(self, ref: SceneRef) -> Scene:
        scene = self._source(ref).remembered("scene", (ref.path, ref.key, ref.settings), lambda: self.build(ref))
        if ref.key.startswith(DRAW) and scene.id != ref.key:
            scene = replace(scene, id=ref.key, log=ref.key if ref.kind in SIZES else scene.log)
        scene = scene if ref.moment is None or scene.token is not None else at_moment(scene, ref.moment)
        if ref.expected_hash and not has_hash(scene, ref.expected_hash):
            raise InputError(f"{ref.id} in {ref.path} has changed since that run. Name the source instead of the run.")
        return scene

    def build(self, ref: SceneRef) -> Scene:
        return self._source(ref).load(ref if ref.kind in SIZES else existing(ref))

    def log_of(self, item: Scene | SceneRef | Problem) -> str:
        """`Scene.log`, found without building the scene where that is possible. What cannot be read is its own log."""
        if not isinstance(item, SceneRef):
            return item.log if isinstance(item, Scene) else item.id
        try:
            return self._source(item).log_of(item)
        except InputError:
            return item.key

    def _source(self, ref: SceneRef) -> SceneSource:
        if ref.kind not in self.sources:
            raise InputError(f"{ref.id} comes from a source of the unknown kind {ref.kind!r}. Upgrade driving.")
        return self.sources[ref.kind]
