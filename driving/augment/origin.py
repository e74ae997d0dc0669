"""Where a scene lies in its log, and the log's real images."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from driving.logs.log import LONGEST_FUTURE, cuts
from driving.logs.readers import READERS
from driving.logs.rigs import load_sensor_log
from driving.scenarios.loader import Loader
from driving.scenarios.refs import SceneRef
from driving.scenarios.sources.logs import Logs
from driving.scene.scene import HISTORY_STEPS, Scene

_WITH_IMAGES = ("av2-sensor", "nuplan", "py123d")


class Origin(NamedTuple):
    log_step: int  # the log's step that the scene's step 0 is; 0 for a scene that does not come straight from a log
    images: dict[str, list[Path | None]]  # by camera, for each of the scene's steps


def origin_of(source: SceneRef | Scene, scene: Scene, loader: Loader, cameras: Sequence[str]) -> Origin:
    """`loader` has just loaded `scene` from `source`."""
    if isinstance(source, Scene):
        return Origin(0, {})
    settings = json.loads(source.settings)
    if settings.get("base"):  # its hazards are in no image
        return origin_of(SceneRef(*settings["base"]), scene, loader, ())
    if source.kind not in READERS:
        return Origin(0, {})
    logs = cast(Logs, loader.sources[source.kind])
    log, _ = logs.read(source)
    cut = next(cut for cut in cuts(log, other_egos=source.key != log.id) if cut.id == source.key)
    images = {}
    if cameras and source.kind in _WITH_IMAGES:
        sensors = logs.remembered("sensors", source.path, lambda: load_sensor_log(Path(source.path)))
        names = [name for name in cameras if sensors.images.get(name)]
        if names and (times := sensors.times_of(scene)) is not None:
            found = {name: [sensors.image_at(name, time) for time in times] for name in names}
            # An image that is stored within its log has no path to give.
            images = {name: [it if isinstance(it, Path) else None for it in its] for name, its in found.items()}
    return Origin(settings.get("part", 0) * LONGEST_FUTURE + cut.start - HISTORY_STEPS, images)
