"""The log's own images for a one-shot scene."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from driving.logs.rigs import WITH_SENSORS, load_sensor_log
from driving.rasterizer.photos import read_photo, retaken, same_mount
from driving.scenarios.refs import SceneRef
from driving.scene.camera import Camera, View
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import UnscorableError


class RealImages:
    """Remembers the last log, since neighbours in a listing mostly share it."""

    def __init__(self, views: Sequence[View]) -> None:
        self._cameras = [view for view in views if isinstance(view, Camera)]
        self._sensors = functools.lru_cache(1)(load_sensor_log)

    def of(self, ref: SceneRef, scene: Scene) -> dict[str, Array]:
        """For every camera. Raises UnscorableError, with the cause, unless the log has them all."""
        if ref.kind not in WITH_SENSORS:
            raise UnscorableError("no real images: only Argoverse 2 sensor logs, nuPlan logs and py123d logs have them")
        sensors = self._sensors(Path(ref.path))
        logged = {camera.name: camera for camera in sensors.cameras if sensors.images.get(camera.name)}
        for camera in self._cameras:
            if camera.name not in logged:
                raise UnscorableError(f"no real images of {camera.name!r}: the log has {', '.join(logged) or 'none'}")
            if not same_mount(camera, logged[camera.name]):
                raise UnscorableError(f"no real images: the log's {camera.name!r} is mounted elsewhere; see load_rig")
        times = sensors.times_of(scene)
        if times is None:
            raise UnscorableError("no real images: the ego is not the vehicle that made the recording")
        images = {}
        for camera in self._cameras:
            path = sensors.image_at(camera.name, times[scene.start])
            if path is None:
                raise UnscorableError(f"no real images of {camera.name!r} at this moment")
            images[camera.name] = retaken(read_photo(path, logged[camera.name]), logged[camera.name], camera)
        return images
