"""What a planner is shown of a token beyond its scene: OpenScene's frames, and their images."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from driving.logs.navsim import openscene
from driving.rasterizer.photos import read_photo, retaken, same_mount
from driving.scenarios.loader import Loader
from driving.scenarios.refs import SceneRef
from driving.scenarios.sources.tokens import OpenScene
from driving.scene.camera import Camera, View
from driving.scene.navsim_token import LogFrame
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import UnscorableError


class History:
    """From the token's own log, or from the dataset at `root`. A planner that `needs` frames also gets NAVSIM's."""

    def __init__(self, loader: Loader, root: str | None, needs: bool) -> None:
        root = root or (os.environ.get(openscene.ROOT_VARIABLE) if needs else None)
        self._loader, self.dataset = loader, openscene.Dataset(Path(root).expanduser()) if root else None

    def of(self, ref: SceneRef, scene: Scene) -> tuple[LogFrame, ...]:
        if ref.kind == openscene.KIND:
            return cast(OpenScene, self._loader.sources[ref.kind]).recording(Path(ref.path)).history(ref.key)
        if self.dataset is None or scene.token is None:
            return ()
        return self.dataset.history(scene.log, scene.id, scene.token.synthetic)


def logged_images(frames: Sequence[LogFrame], views: Sequence[View]) -> dict[str, Array]:
    """For every camera. Raises UnscorableError, with the cause, unless the frame has them all."""
    if not frames:
        raise UnscorableError("no real images: they are with OpenScene's logs. Add --openscene DIR")
    images, now = {}, frames[-1]
    for camera in (view for view in views if isinstance(view, Camera)):
        name = camera.name.upper()
        if name not in now.cameras or not os.path.exists(now.cameras[name]["data_path"]):
            raise UnscorableError(f"no real images of {camera.name!r}: the frame names {', '.join(now.cameras)}")
        logged = openscene.logged_camera(now, name)
        if not same_mount(camera, logged):
            raise UnscorableError(f"no real images: the log's {name!r} is mounted elsewhere; see load_rig")
        images[camera.name] = retaken(read_photo(Path(now.cameras[name]["data_path"]), logged), logged, camera)
    return images
