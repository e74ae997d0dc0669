"""Camera rigs and sensor logs, from a dataset's calibration or a TOML file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from driving.logs import av2_sensor, kitti, nuplan_log, nuplan_sensors
from driving.logs.navsim import openscene
from driving.logs.py123d import layout as py123d_layout
from driving.logs.py123d import sensors as py123d_sensors
from driving.scene.camera import Camera, checked_views
from driving.scene.sensor_log import SensorLog
from driving.support.errors import InputError
from driving.support.files import PathLike
from driving.support.toml_files import read_toml

MAX_CAMERAS = 64
WITH_SENSORS = ("av2-sensor", "kitti", "nuplan", "py123d")  # the readers whose logs `load_sensor_log` takes
# RAP's lens at a quarter of its size.
_FRONT = Camera("front", 480, 280, fov=2 * math.atan(960 / 1545))
RIGS = {
    "front": (_FRONT,),
    "surround": (
        _FRONT,
        *(
            replace(_FRONT, name=name, x=1.4, yaw=math.radians(degrees))
            for name, degrees in (("front_left", 60), ("front_right", -60), ("back_left", 120), ("back_right", -120))
        ),
        replace(_FRONT, name="back", x=0.0, yaw=math.pi),
    ),
}
_EXPECTED = f"{', '.join(RIGS)}, a TOML file, or a log of KITTI, Argoverse 2's sensor set, nuPlan, OpenScene or py123d"
_ANGLES = ("fov", "yaw", "pitch", "roll")
_NUMBERS = ("width", "height", "x", "y", "z", "fx", "fy", "cx", "cy", *(f"{name}_deg" for name in _ANGLES))
_LISTS = {"distortion": range(9), "crop": (4,), "resize": (1, 2)}  # and the lengths that each may have


def load_rig(rig: PathLike = "front") -> list[Camera]:
    """The cameras of `front`, `surround`, a TOML file, or a log of KITTI, Argoverse 2, nuPlan, OpenScene or py123d."""
    if isinstance(rig, str) and rig.lower() in RIGS:
        return list(RIGS[rig.lower()])
    path = Path(rig).expanduser()
    if not rig or not path.exists():
        raise InputError(f"the rig {str(rig)!r} is neither a path that exists nor a built-in one. Give {_EXPECTED}.")
    if is_kitti(path):
        cameras = list(kitti.read_sensors(path).cameras)
    elif py123d_layout.is_log(path):
        cameras = py123d_sensors.read_cameras(path)
    elif path.is_dir():
        inside = [child for child in path.iterdir() if child.name.lower() == "calibration"]
        if not inside and path.name.lower() != "calibration":
            raise InputError(f"{path} has no calibration folder. Download the log's, or give {_EXPECTED}.")
        cameras = av2_sensor.read_cameras(inside[0] if inside else path)
    elif path.suffix.lower() == nuplan_log.SUFFIX:
        cameras = nuplan_sensors.read_cameras(path)
    elif path.suffix.lower() == openscene.SUFFIX:
        cameras = openscene.read_cameras(path)
    else:
        cameras = _read_rig_file(path)
    if not 1 <= len(cameras) <= MAX_CAMERAS:
        raise InputError(f"{path} has {len(cameras)} cameras, and a rig needs 1 to {MAX_CAMERAS}. See docs/cameras.md.")
    checked_views(cameras, f"the cameras in {path}")
    return cameras


def named_cameras(rig: list[Camera], names: Sequence[str]) -> list[Camera]:
    """In any letter case. No names mean all."""
    known = {camera.name.lower(): camera for camera in rig}
    for name in names:
        if name.lower() not in known:
            raise InputError(f"the rig has no --camera {name!r}. Use {', '.join(camera.name for camera in rig)}.")
    return [known[name] for name in dict.fromkeys(map(str.lower, names))] or rig


def is_kitti(path: Path) -> bool:
    return bool(kitti.find(path, []))


def load_sensor_log(log: PathLike) -> SensorLog:
    """The calibration, poses and files of a KITTI raw drive, an Argoverse 2 sensor log, a nuPlan or a py123d log."""
    path = Path(log).expanduser()
    if path.suffix.lower() == nuplan_log.SUFFIX and not path.is_dir():
        return nuplan_sensors.read_sensors(path)
    if is_kitti(path):
        return kitti.read_sensors(path)
    if py123d_layout.is_log(path):
        return py123d_sensors.read_sensors(path)
    if not path.is_dir() or not av2_sensor.find(path, [child.name for child in path.iterdir()]):
        raise InputError(
            f"{path} is no sensor log. Give a folder with oxts, city_SE3_egovehicle.feather or sync.arrow, "
            "or a nuPlan .db file."
        )
    return av2_sensor.read_sensors(path)


def _read_rig_file(path: Path) -> list[Camera]:
    content = _lowered(read_toml(path), path)
    tables = content.pop("camera", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if content or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        found = repr(next(iter(content), "camera"))
        raise InputError(f"{path} has the key {found}, but a rig holds only [[camera]] tables. See docs/cameras.md.")
    tables = [_lowered(table, path) for table in tables]
    try:
        return [_camera(table) for table in tables]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _lowered(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    lowered = {key.strip().lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise InputError(f"{path} has a key twice, in different letter case. Keep one of them.")
    return lowered


def _camera(table: dict[str, Any]) -> Camera:
    name = table.pop("name", None)
    if not isinstance(name, str):
        raise InputError('a [[camera]] has no name. Add one, as in name = "front".')
    for key, value in table.items():
        if key not in (*_NUMBERS, *_LISTS):
            raise InputError(f"camera {name!r} has the unknown key {key!r}. Use {', '.join((*_NUMBERS, *_LISTS))}.")
        fits = isinstance(value, list) and len(value) in _LISTS[key] if key in _LISTS else not isinstance(value, list)
        items = value if isinstance(value, list) else [value]
        if not fits or not all(type(item) in (int, float) and abs(item) < 1e8 for item in items):
            wanted = f"a list of up to {max(_LISTS[key])} numbers" if key in _LISTS else "a number"
            raise InputError(f"camera {name!r} has {key} = {value!r}, which must be {wanted}. See docs/cameras.md.")
    if "fx" in table and "fov_deg" in table:
        raise InputError(f"camera {name!r} has both fx and fov_deg. Keep one of them.")
    if not 0.1 <= table.get("fov_deg", 90) < 180 or min(table.get("fx", 1), table.get("fy", 1)) <= 0:
        raise InputError(f"camera {name!r} needs a fov_deg from 0.1 to under 180, or a positive fx and fy")
    plain = {key: value for key, value in table.items() if key in ("width", "height", "x", "y", "z", "distortion")}
    plain.update({key: math.radians(table[f"{key}_deg"]) for key in _ANGLES if f"{key}_deg" in table})
    camera = Camera(name, **plain)
    matrix = camera.intrinsics
    matrix[0, 0] = table.get("fx", matrix[0, 0])
    matrix[1, 1] = table.get("fy", matrix[0, 0])
    matrix[:2, 2] = table.get("cx", matrix[0, 2]), table.get("cy", matrix[1, 2])
    camera = camera.with_lens(camera.width, camera.height, matrix)
    camera = camera.cropped(*table["crop"]) if "crop" in table else camera
    return camera.resized(*table["resize"]) if "resize" in table else camera
