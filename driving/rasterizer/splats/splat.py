"""A fitted log: its Gaussians, the path that they were seen from, and their folder."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.threads import worker_count
from driving.geometry.polylines import interpolate
from driving.rasterizer.splats import cpu
from driving.rasterizer.splats.gaussians import ALPHA, DEPTH, Gaussians, pinhole
from driving.rasterizer.splats.ply import read_ply, write_ply
from driving.scene.camera import Camera, require_rigid
from driving.support.arrays import Array, checked
from driving.support.errors import InputError, one_line
from driving.support.files import PathLike, read_json, require_format, write_json

FORMAT = 1
ABOUT, WORLD, OBJECTS = "splat.json", "splat.ply", "objects"
STATIC, SKY, FIRST_OBJECT = range(3)  # the rigid parts


def world_views(camera: Camera, pose: Array, objects: int) -> Array:
    """(P, 3, 4) from each rigid part to the camera of an ego at `pose` (4, 4). The objects' are 0, which hides them."""
    views = np.zeros((FIRST_OBJECT + objects, 3, 4))
    views[STATIC] = np.linalg.inv(pose @ camera.extrinsics)[:3]
    views[SKY, :, :3] = views[STATIC, :, :3]
    return views


class Picture(NamedTuple):
    image: Array  # (H, W, 3) uint8 RGB
    depth: Array  # (H, W) float32, m along the camera's axis; infinite where there is nothing
    alpha: Array  # (H, W) float32


@dataclass(frozen=True, eq=False)
class Splat:
    """Gaussians in the world less `origin`; but the sky's are around the camera, and an object's in its own frame."""

    gaussians: Gaussians
    parts: Array  # (N,) int32, rising
    origin: Array = field(default_factory=lambda: np.zeros(3))
    objects: tuple[str, ...] = ()  # the ids of the tracks that have a part
    baked: tuple[str, ...] = ()  # of those that stood still, and so belong to the static part
    path: Array = field(default_factory=lambda: np.zeros((0, 4, 4)))  # the ego's logged poses, less `origin`
    corrections: Array = field(default_factory=lambda: np.zeros((0, 6)))  # of each, as for `as_motion`
    exposures: dict[str, Array] = field(default_factory=dict)  # by camera: (F, 6) gains and then offsets of R, G and B
    log: str = ""  # where it was when it was fitted

    def __len__(self) -> int:
        return len(self.parts)

    def render(self, camera: Camera, pose: Any, *, threads: int | None = None) -> Picture:
        """The sky and the static world through a camera without distortion, from an ego's pose (4, 4) in the world."""
        if not isinstance(camera, Camera) or camera.distortion:
            raise InputError("render takes a driving.Camera without distortion. For others use Rasterizer(splat=...).")
        pose = checked("pose", pose, float, (4, 4)).copy()
        require_rigid("pose", pose)
        pose[:3, 3] -= self.origin
        return self.picture(
            camera, world_views(camera, pose, len(self.objects)), None, worker_count(threads, "threads")
        )

    def picture(self, camera: Camera, views: Array, exposure: Array | None, threads: int) -> Picture:
        picture = cpu.draw(self.gaussians, self.parts, views, pinhole(camera), threads).picture
        gains, offsets = (np.repeat([1.0, 0.0], 3) if exposure is None else exposure).reshape(2, 3, 1, 1)
        colours = picture[:DEPTH] * np.float32(255 * gains) + np.float32(255 * offsets + 0.5)
        image = np.ascontiguousarray(colours.clip(0, 255).astype(np.uint8).transpose(1, 2, 0))
        depth = np.divide(picture[DEPTH], picture[ALPHA], np.full_like(picture[0], np.inf), where=picture[ALPHA] > 0)
        return Picture(image, depth, picture[ALPHA])

    def along(self, place: float, camera: str) -> tuple[Array, Array, Array]:
        """At a fractional index of the path: the logged pose, its correction (4, 4), and a camera's exposure."""
        exposures = self.exposures.get(camera, next(iter(self.exposures.values())))
        table = np.column_stack([self.path.reshape(-1, 16), self.corrections, exposures])
        pose, correction, exposure = np.split(interpolate([place], np.arange(len(table)), table)[0], [16, 22])
        pose = pose.reshape(4, 4)
        left, _, right = np.linalg.svd(pose[:3, :3])
        pose[:3, :3] = left @ right
        return pose, as_motion(correction), exposure


def as_motion(correction: Array) -> Array:
    """(4, 4) from a small turn (3,) in rad, by Cayley's formula, and a shift (3,) in m."""
    half, motion = np.cross(np.eye(3), correction[:3] / 2), np.eye(4)
    motion[:3, :3], motion[:3, 3] = np.linalg.solve(np.eye(3) - half, np.eye(3) + half), correction[3:]
    return motion


def write_splat(folder: Path, splat: Splat) -> None:
    write_ply(folder / WORLD, splat.gaussians.select(splat.parts < FIRST_OBJECT))
    for number in range(len(splat.objects)):
        write_ply(folder / OBJECTS / f"{number}.ply", splat.gaussians.select(splat.parts == FIRST_OBJECT + number))
    arrays = {"origin": splat.origin, "path": splat.path, "corrections": splat.corrections}
    about = {"format": FORMAT, "log": splat.log, "objects": splat.objects, "baked": splat.baked}
    about |= {"sky": int((splat.parts == SKY).sum()), "gaussians": int((splat.parts < FIRST_OBJECT).sum())}
    about |= {"exposures": {name: values.tolist() for name, values in splat.exposures.items()}}
    write_json(folder / ABOUT, {**about, **{name: values.tolist() for name, values in arrays.items()}})


def splat_files(splat: PathLike) -> list[Path]:
    """Its PLY file, and then its description if it is a folder."""
    path = Path(splat).expanduser().absolute()
    if not (path.is_file() or (path / ABOUT).is_file()):
        raise InputError(f"{path} is no splat. Name the --out folder of a finished `driving splat fit`, or a PLY file.")
    return [path] if path.is_file() else [path / WORLD, path / ABOUT]


def splat_config(splat: PathLike | None) -> dict[str, str]:
    """For a run's config: nothing without one, and else its path and what tells its content from another's."""
    if splat is None:
        return {}
    files, _ = splat_files(splat), load_splat(splat)
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return {"splat": str(Path(splat).expanduser().absolute()), "splat_hash": digest}


def load_splat(splat: PathLike) -> Splat:
    """The folder that `fit_splat` wrote, or a 3DGS PLY file, which is taken to be in the scenes' world frame."""
    files = splat_files(splat)
    return _read(tuple(files), tuple(file.stat().st_mtime_ns if file.exists() else 0 for file in files))


@functools.lru_cache(1)
def _read(files: tuple[Path, ...], _: tuple[int, ...]) -> Splat:
    world = read_ply(files[0])
    if len(files) == 1:
        return Splat(world, np.zeros(len(world.means), np.int32))
    about = read_json(files[1])
    require_format(files[1], about.get("format"), FORMAT)
    try:
        objects, baked = (tuple(map(str, about[key])) for key in ("objects", "baked"))
        path = checked("path", about["path"], float, (None, 4, 4))
        require_rigid("path", path)
        exposures = {name: checked(name, one, float, (len(path), 6)) for name, one in about["exposures"].items()}
        if not exposures or not 0 <= (sky := int(about["sky"])) <= about["gaussians"]:
            raise ValueError("it has no exposures, or more sky than Gaussians")
        others = checked("corrections", about["corrections"], float, (len(path), 6)), exposures, str(about["log"])
        origin = checked("origin", about["origin"], float, (3,))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{files[1]} is damaged ({one_line(error)}). Repeat `driving splat fit`.") from error
    sky *= len(world.means) == about["gaussians"]  # another tool has edited the file, so its sky stays where it is
    pieces = [world, *(read_ply(files[0].parent / OBJECTS / f"{number}.ply") for number in range(len(objects)))]
    terms, counts = max(piece.harmonics.shape[1] for piece in pieces), [len(piece.means) for piece in pieces]
    padded = [(*one[:4], np.pad(one[4], [(0, 0), (0, terms - one[4].shape[1]), (0, 0)])) for one in pieces]
    parts = np.repeat(np.arange(len(pieces) + 1, dtype=np.int32), [counts[0] - sky, sky, *counts[1:]])
    return Splat(Gaussians(*map(np.concatenate, zip(*padded))), parts, origin, objects, baked, path, *others)
