"""A dataset's logs as a source."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from driving.logs.log import Log, cuts, make_scene
from driving.logs.log_cache import read_cached
from driving.logs.readers import READERS, Recording, open_recording
from driving.scenarios.refs import SceneRef, Tagged, maps_of, stamp_of
from driving.scenarios.sources.source import ListOptions, SceneSource
from driving.scene.road_map import RoadMap
from driving.scene.scene import Scene
from driving.support.errors import InputError


class Logs(SceneSource):
    def list(self, path: Path, options: ListOptions) -> Iterator[Tagged]:
        """All or none: a log that is damaged in a late part gives no scenes."""
        maps, other_egos, refs = options.maps, options.other_egos, []
        recording = self._recording(path, maps)
        stamp = stamp_of(recording.files())
        for part in range(recording.parts):
            settings = json.dumps({"part": part, "maps": maps and str(maps)} if part or maps else {})
            for cut in cuts(recording.outline(part, other_egos), other_egos):
                refs.append(SceneRef(self.kind, str(path), cut.id, cut.moments, stamp, settings=settings))
        return ((ref, ()) for ref in refs)

    def load(self, ref: SceneRef) -> Scene:
        log, road_map = self.read(ref)
        other_egos = ref.key != log.id
        for cut in self.remembered("cuts", (log, other_egos), lambda: cuts(log, other_egos)):
            if cut.id == ref.key:
                return make_scene(replace(log, id=self.log_of(ref)), road_map, cut)
        raise InputError(f"{ref.path} no longer holds the scene {ref.key}. Name the log instead of the run.")

    def read(self, ref: SceneRef) -> tuple[Log, RoadMap]:
        """The part of a log that a scene is cut from."""

        def read() -> tuple[Log, RoadMap]:
            recording, part = self._recording(Path(ref.path), maps_of(ref)), json.loads(ref.settings).get("part", 0)
            files = recording.files()
            return read_cached(f"{self.kind} {ref.path} {files} {stamp_of(files)} {part}", lambda: recording.read(part))

        return self.remembered("log", (ref.path, ref.settings), read)

    def label(self, path: Path) -> str:
        return READERS[self.kind].log_id(path)

    def log_of(self, ref: SceneRef) -> str:
        return self.label(Path(ref.path))

    def files(self, ref: SceneRef) -> Iterable[Path]:
        return self._recording(Path(ref.path), maps_of(ref)).files()

    def _recording(self, path: Path, maps: Path | None) -> Recording:
        return self.remembered("recording", (path, maps), lambda: open_recording(self.kind, path, maps))
