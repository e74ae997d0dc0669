"""Where pictures are taken from: a camera on the ego, or straight above it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Union

import numpy as np

from driving.support.arrays import Array, checked
from driving.support.errors import InputError

MAX_SIDE = 8192  # pixels
# Columns: an image's right, down and forward, in a body's frame.
_OPTICAL_AXES = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])


@dataclass(frozen=True)
class Camera:
    """OpenCV's camera model, placed from the ground under the rear axle. A pixel's centre has whole coordinates."""

    name: str
    width: int = 800  # pixels
    height: int = 450
    fov: float = math.pi / 2  # rad, horizontal, of a centred pinhole with this focal length
    x: float = 2.0  # m forward
    y: float = 0.0  # m left
    z: float = 1.6  # m up
    yaw: float = 0.0  # rad to the left
    pitch: float = 0.0  # rad down
    roll: float = 0.0  # rad, right side down
    aspect: float = 1.0  # fy / fx
    offset: tuple[float, float] = (0.0, 0.0)  # pixels from the image's middle to the principal point, right and down
    distortion: tuple[float, ...] = ()  # k1, k2, p1, p2, k3, k4, k5, k6; those left out are 0

    def __post_init__(self) -> None:
        label = _settle_view(self, ("fov", "x", "y", "z", "yaw", "pitch", "roll", "aspect"))
        offset = checked(f"{label}: offset", self.offset, float, (2,))
        distortion = np.trim_zeros(checked(f"{label}: distortion", self.distortion, float, (None,)), "b")
        self.__dict__.update(offset=tuple(offset.tolist()), distortion=tuple(distortion.tolist()))
        if not 1e-3 < self.fov < math.pi or self.aspect <= 0:
            raise InputError(f"{label} needs a fov between 0.001 and pi radians, and a positive aspect")
        if len(distortion) > 8:
            raise InputError(f"{label}: distortion takes at most k1, k2, p1, p2, k3, k4, k5, k6")

    @classmethod
    def from_matrices(
        cls, name: str, width: int, height: int, intrinsics: Any, extrinsics: Any, distortion: Any = ()
    ) -> Camera:
        """From a calibration, given as the properties of these names return it."""
        matrix = checked(f"Camera {name!r}: intrinsics", intrinsics, float, (3, 3))
        pose = checked(f"Camera {name!r}: extrinsics", extrinsics, float, (4, 4))
        if min(matrix[0, 0], matrix[1, 1]) <= 0 or matrix[0, 1] or matrix[1, 0] or (matrix[2] != (0, 0, 1)).any():
            raise InputError(f"Camera {name!r}: intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], fx, fy > 0")
        require_rigid(f"Camera {name!r}: extrinsics", pose)
        body = pose[:3, :3] @ _OPTICAL_AXES.T
        level = math.hypot(body[0, 0], body[1, 0])
        # Looking straight down, yaw and roll are one and the same turn.
        yaw = math.atan2(body[1, 0], body[0, 0]) if level > 1e-6 else math.atan2(-body[0, 1], body[1, 1])
        roll = math.atan2(body[2, 1], body[2, 2]) if level > 1e-6 else 0.0
        x, y, z = pose[:3, 3]
        placed = cls(name, width, height, 1.0, x, y, z, yaw, math.atan2(-body[2, 0], level), roll)
        return replace(placed, distortion=distortion).with_lens(width, height, matrix)

    @property
    def intrinsics(self) -> Array:
        """(3, 3) OpenCV's camera matrix."""
        focal = self.width / 2 / math.tan(self.fov / 2)
        cx, cy = (self.width - 1) / 2 + self.offset[0], (self.height - 1) / 2 + self.offset[1]
        return np.array([[focal, 0.0, cx], [0.0, focal * self.aspect, cy], [0.0, 0.0, 1.0]])

    @property
    def extrinsics(self) -> Array:
        """(4, 4) from the camera's frame (x right, y down, z forward) to the ego's."""
        (cy, cp, cr), (sy, sp, sr) = (f([self.yaw, self.pitch, self.roll]) for f in (np.cos, np.sin))
        body = [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = body @ _OPTICAL_AXES, (self.x, self.y, self.z)
        return pose

    def project(self, points: Any) -> Array:
        """(..., 3) column, row and depth (m) of points (..., 3) in the ego frame. Behind the camera, depth is < 0."""
        pose, matrix = self.extrinsics, self.intrinsics
        seen = (np.asarray(points, float) - pose[:3, 3]) @ pose[:3, :3]
        with np.errstate(all="ignore"):
            x, y = self.distorted(seen[..., 0] / seen[..., 2], seen[..., 1] / seen[..., 2])
        return np.stack([matrix[0, 0] * x + matrix[0, 2], matrix[1, 1] * y + matrix[1, 2], seen[..., 2]], axis=-1)

    def cropped(self, left: int, top: int, width: int, height: int) -> Camera:
        """The camera that sees only this rectangle of the image."""
        if min(left, top) < 0 or left + width > self.width or top + height > self.height:
            raise InputError(
                f"Camera {self.name!r}: a crop of {width} x {height} at ({left}, {top}) does not fit in "
                f"{self.width} x {self.height}. Give left, top, width and height in pixels."
            )
        matrix = self.intrinsics
        matrix[:2, 2] -= left, top
        return self.with_lens(width, height, matrix)

    def resized(self, width: int, height: int | None = None) -> Camera:
        """The same view in other pixels. Without `height` the image keeps its shape."""
        sized = replace(self, width=width, height=self.height if height is None else height)
        height = max(round(self.height * width / self.width), 1) if height is None else sized.height
        across, down = width / self.width, height / self.height
        offset = self.offset[0] * across, self.offset[1] * down
        return replace(sized, height=height, aspect=self.aspect * down / across, offset=offset)

    def with_lens(self, width: int, height: int, matrix: Array) -> Camera:
        fov, aspect = 2 * math.atan(width / 2 / matrix[0, 0]), matrix[1, 1] / matrix[0, 0]
        offset = matrix[0, 2] - (width - 1) / 2, matrix[1, 2] - (height - 1) / 2
        return replace(self, width=width, height=height, fov=fov, aspect=aspect, offset=offset)

    def distorted(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Where the lens puts the rays (x, y, 1)."""
        k1, k2, p1, p2, k3, k4, k5, k6 = (*self.distortion, *[0.0] * 8)[:8]
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        return x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y


@dataclass(frozen=True)
class BirdsEye:
    """The view from above, with the ego heading up: in colour, or as CaRL's ten channels."""

    name: str = "birds_eye"
    width: int = 192  # pixels
    height: int = 192
    scale: float = 2.0  # pixels a metre
    behind: float = 100 / 256  # the share of the image's height that lies behind the rear axle
    channels: bool = False

    def __post_init__(self) -> None:
        label = _settle_view(self, ("scale", "behind"))
        if not 0.01 <= self.scale <= 1000 or not 0 <= self.behind <= 1:
            raise InputError(f"{label} needs a scale from 0.01 to 1000 pixels a metre, and `behind` from 0 to 1")


View = Union[Camera, BirdsEye]


def view_as_json(view: View) -> dict[str, Any]:
    return {"kind": type(view).__name__, "fields": vars(view)}


def view_from_json(view: Mapping[str, Any]) -> View:
    return (Camera if view["kind"] == "Camera" else BirdsEye)(**view["fields"])


def checked_views(views: Any, what: str) -> tuple[View, ...]:
    if not isinstance(views, Sequence) or not all(isinstance(view, (Camera, BirdsEye)) for view in views):
        raise InputError(f"{what} must be a list of driving.Camera or driving.BirdsEye, not {views!r}")
    if len({view.name for view in views}) < len(views):
        raise InputError(f"two of {what} have the same name. Give each its own.")
    return tuple(views)


def rotations(quaternions: Array) -> Array:
    """(n, 3, 3) from unit quaternions (n, 4): w, x, y, z."""
    w, x, y, z = quaternions.T
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return np.array(rows).transpose(2, 0, 1)


def require_rigid(name: str, poses: Array) -> None:
    """Matrices (..., 4, 4) must turn and move, and neither scale nor mirror."""
    turns = poses[..., :3, :3]
    skew = np.abs(turns @ np.swapaxes(turns, -1, -2) - np.eye(3)).max(initial=0.0)
    if skew > 1e-3 or (np.linalg.det(turns) < 0).any() or np.abs(poses[..., 3, :] - (0, 0, 0, 1)).max(initial=0) > 1e-6:
        raise InputError(f"{name} must be a rotation and a translation, over a last row of 0, 0, 0, 1")


def _settle_view(view: View, numbers: Sequence[str]) -> str:
    """Check the name and size, make the numbers plain, and return what messages call the view."""
    label = f"{type(view).__name__} {view.name!r}"
    if not isinstance(view.name, str) or not view.name or not view.name.isprintable():
        raise InputError(f"{label} needs a name of printable characters")
    for name in ("width", "height", *numbers):
        view.__dict__[name] = float(checked(f"{label}: {name}", getattr(view, name), float, ()))
    if not all(1 <= side <= MAX_SIDE and side % 1 == 0 for side in (view.width, view.height)):
        raise InputError(f"{label} needs a whole width and height from 1 to {MAX_SIDE} pixels")
    view.__dict__.update(width=int(view.width), height=int(view.height))
    return label


# Wide and small, so that a network can learn from it on a CPU.
SMALL_CAMERA = Camera("front", 128, 64, fov=2.0, z=2.2, pitch=0.15)
