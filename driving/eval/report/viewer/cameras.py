"""What a planner's cameras showed. A run keeps their views but no pictures, so they are drawn or read again."""

from __future__ import annotations

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from driving.eval.modes.real_images import RealImages
from driving.eval.modes.tokens.inputs import History, logged_images
from driving.eval.report.video import tiled
from driving.logs.navsim.openscene import logged_camera
from driving.rasterizer.rasterizer import Rasterizer
from driving.runs.rollouts import DRIVEN_MODES, FORMAT, rollout_path
from driving.runs.statistics import Entry
from driving.scenarios.loader import Loader
from driving.scenarios.refs import SceneRef
from driving.scene.camera import Camera, View, view_from_json
from driving.scene.navsim_token import LogFrame
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.files import read_npz

_NOTES = {
    "boxes": "Drawn again from the rollout, with the planner's views and palette.",
    "splat": "Drawn again from the rollout, with the planner's views and the run's splat.",
    "real": "The log's own images, as the planner got them.",
    "carla": "The planner saw CARLA's images, which were not kept. These are boxes, drawn through the same views.",
}
_WITHOUT_VIEWS = "The planner had cameras, but this run did not keep their views, so they cannot be drawn again."
_CARLA_WITHOUT_VIEWS = "The planner saw CARLA's images, which were not kept."
_WHOLE_FRAME = "All the log's images of this frame. A run of tokens does not keep which of them the planner took."
_WHOLE_FRAME_WIDTH = 640  # pixels
_CHANNELS_IN_A_ROW = 5


class PlannerCameras:
    """`views` are those that can be shown, and `note` says how they relate to what the planner saw."""

    def __init__(self, folder: Path, config: Mapping[str, Any], entry: Entry, scene: Scene, loader: Loader) -> None:
        self._source, self._splat, self._ref = entry.get("images"), config.get("splat"), SceneRef(**entry["source"])
        self._rasterizers: dict[int, Rasterizer] = {}
        self._frames: tuple[LogFrame, ...] = ()
        path, kind = rollout_path(folder, scene.id), "rollout" if config["mode"] in DRIVEN_MODES else "plan"
        header = read_npz(path, kind, FORMAT)[0] if self._source and path.exists() else {}
        self._palette = header.get("palette", "rap")
        self.views: list[View] = [view_from_json(view) for view in header.get("cameras", ())]
        if self.views or self._source is None:
            self.note = _NOTES.get(self._source or "")
        elif self._source == "real" and scene.token is not None:
            self.note = self._use_whole_frame(loader, config, scene)
        else:
            self.note = _CARLA_WITHOUT_VIEWS if self._source == "carla" else _WITHOUT_VIEWS

    def _use_whole_frame(self, loader: Loader, config: Mapping[str, Any], scene: Scene) -> str:
        try:
            self._frames = History(loader, config.get("openscene"), needs=True).of(self._ref, scene)
        except InputError as error:
            return f"The planner saw the log's images, which cannot be read now: {error}"
        self.views = [
            logged_camera(frame, name).resized(_WHOLE_FRAME_WIDTH)
            for frame in self._frames[-1:]
            for name, camera in frame.cameras.items()
            if Path(camera["data_path"]).exists()
        ]
        return _WHOLE_FRAME if self.views else _WITHOUT_VIEWS

    def png(self, camera: int, scene: Scene, rollout: Rollout | None = None, step: int | None = None) -> bytes:
        """At the scene's start, or at a step of its rollout."""
        if not 0 <= camera < len(self.views):
            raise InputError(f"the planner has no camera {camera}.")
        content = io.BytesIO()
        Image.fromarray(self._image(camera, scene, rollout, step)).save(content, "PNG", compress_level=1)
        return content.getvalue()

    def _image(self, camera: int, scene: Scene, rollout: Rollout | None, step: int | None) -> Array:
        """(H, W, 3) uint8. A view of separate channels has them side by side, in grey."""
        view = self.views[camera]
        if self._source == "real" and isinstance(view, Camera):
            photos = logged_images(self._frames, [view]) if self._frames else RealImages([view]).of(self._ref, scene)
            return photos[view.name]
        if camera not in self._rasterizers:
            self._rasterizers[camera] = Rasterizer(view, palette=self._palette, splat=self._splat, device="cpu")
        image = self._rasterizers[camera].draw(scene, step, rollout=rollout)[view.name]
        if isinstance(view, Camera) or not view.channels:
            return image
        framed = np.pad(image, ((0, 0), (1, 1), (1, 1)), constant_values=96)
        return tiled(list(np.repeat(framed[..., None], 3, -1)), _CHANNELS_IN_A_ROW)
