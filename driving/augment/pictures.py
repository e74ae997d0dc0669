"""A dataset's image columns."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from driving.augment.samples import Sample
from driving.rasterizer.rasterizer import Rasterizer, require_palette
from driving.rasterizer.splats.source import require_within
from driving.rasterizer.splats.splat import splat_config
from driving.scene.camera import BirdsEye, Camera, View
from driving.scene.scene import HISTORY_STEPS, Scene
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.png import encode_png

IMAGE, REAL_IMAGE, COVERAGE = "image_", "real_image_", "coverage_"  # a camera's name follows
MAX_ROW_PIXELS = 100_000_000
# How Hugging Face's `datasets` stores a picture.
PICTURE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_SHARES = pa.list_(pa.float32())
_MATRIX = pa.list_(pa.list_(pa.float64()))
_CALIBRATION = pa.struct(
    [
        ("name", pa.string()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("intrinsics", _MATRIX),
        ("extrinsics", _MATRIX),
        ("distortion", pa.list_(pa.float64())),
    ]
)


def picture_metadata(columns: Sequence[str]) -> dict[str, str]:
    """For a shard's schema, so that `datasets` decodes these lists of pictures."""
    features = {name: [{"_type": "Image"}] for name in columns}
    return {"huggingface": json.dumps({"info": {"features": features}})} if features else {}


@dataclass(frozen=True)
class Pictures:
    """What each row is to show: `frames` pictures, `stride` steps apart, through each view."""

    views: tuple[View, ...]
    frames: int
    stride: int
    palette: str
    splat: str | None = None

    def __post_init__(self) -> None:
        require_palette(self.palette)
        most = HISTORY_STEPS // self.stride + 1
        if not isinstance(self.frames, int) or not 1 <= self.frames <= most:
            raise InputError(f"--image-history must be from 1 to {most} at this --rate, not {self.frames!r}")
        if self.frames > 1 and not self.views:
            raise InputError("--image-history needs images. Add --rig, or drop it.")
        if self.splat and not any(isinstance(view, Camera) for view in self.views):
            raise InputError("--splat needs a camera to show it. Add --rig, or drop it.")
        if self.row_pixels > MAX_ROW_PIXELS:
            raise InputError(f"a row's images exceed {MAX_ROW_PIXELS:,} pixels. Use fewer or smaller ones.")

    @property
    def row_pixels(self) -> int:
        return self.frames * sum(view.width * view.height for view in self.views)

    def describe(self) -> dict[str, Any]:
        cameras = [{"type": type(view).__name__, **asdict(view)} for view in self.views]
        return {"cameras": cameras, "image_history": self.frames, "palette": self.palette, **splat_config(self.splat)}

    def metadata(self) -> dict[str, str]:
        return picture_metadata([IMAGE + view.name for view in self.views])

    @cached_property
    def _rasterizer(self) -> Rasterizer:
        return Rasterizer(self.views, palette=self.palette, splat=self.splat, device="cpu", threads=1)

    def require_fit(self, scene: Scene) -> None:
        if self.splat and self._rasterizer.splat is not None:
            require_within(self._rasterizer.splat, scene)

    def columns(self, samples: Sequence[Sample], real: Mapping[str, Sequence[Path | None]]) -> dict[str, pa.Array]:
        """`real` has the log's images of these samples' drive, by camera and step."""
        calibration = [_calibration(view) for view in self.views if isinstance(view, Camera)]
        columns = {"calibration": pa.concat_arrays([pa.array([calibration], pa.list_(_CALIBRATION))] * len(samples))}
        drawn = [self._draw(sample) for sample in samples] if self.views else []
        for view in self.views:
            columns[IMAGE + view.name] = pa.array([row[view.name] for row in drawn], pa.list_(PICTURE))
            if self.splat and isinstance(view, Camera):
                columns[COVERAGE + view.name] = pa.array([row[COVERAGE, view.name] for row in drawn], _SHARES)
            files = real.get(view.name)
            paths = [[files and files[step] and str(files[step]) for step in self._steps(s)] for s in samples]
            columns[REAL_IMAGE + view.name] = pa.array(paths, pa.list_(pa.string()))
        return columns

    def _steps(self, sample: Sample) -> Array:
        """Of a row's frames, oldest first. Before the scene's first step, that one repeats."""
        return np.maximum(sample.step - self.stride * np.arange(self.frames)[::-1], 0)

    def _draw(self, sample: Sample) -> dict[Any, list[Any]]:
        steps = self._steps(sample)
        images = self._rasterizer.draw(sample.drive.scene, steps, sample.history[steps - sample.step - 1, :3])
        pngs = {view.name: [{"bytes": _png(view, frame)} for frame in images[view.name]] for view in self.views}
        return {**pngs, **{(COVERAGE, name): one.share.tolist() for name, one in self._rasterizer.coverage.items()}}


def _calibration(camera: Camera) -> dict[str, Any]:
    matrices = {"intrinsics": camera.intrinsics.tolist(), "extrinsics": camera.extrinsics.tolist()}
    distortion = [*camera.distortion, *[0.0] * 8][:8]
    return {"name": camera.name, "width": camera.width, "height": camera.height, "distortion": distortion, **matrices}


def _png(view: View, image: Array) -> bytes:
    """CaRL's channels (10, H, W) become one grey picture, ten times as high."""
    return encode_png(image.reshape(-1, view.width) if isinstance(view, BirdsEye) and view.channels else image)
