"""A scene as named arrays and a small header: the scene file, and the hash of a scene's content."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from driving.geometry.polylines import Polylines
from driving.geometry.vehicle import Vehicle
from driving.scene.carla_route import CarlaRoute
from driving.scene.lane_index import lane_index
from driving.scene.navsim_token import Token
from driving.scene.nuplan_facts import NuplanFacts
from driving.scene.road_map import LaneAreas, Lanes, RoadMap
from driving.scene.route import Route
from driving.scene.scene import NavsimInputs, Scene
from driving.scene.script import Script
from driving.scene.tracks import Signals, Tracks
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line
from driving.support.files import PathLike, read_npz, write_npz

FORMAT = 1
SUFFIX = ".scene.npz"

_PARTS: dict[str, type] = {
    "road_map": RoadMap,
    "road_map.lanes": Lanes,
    "road_map.areas": Polylines,
    **{f"road_map.{name}_areas": LaneAreas for name in ("light", "roadblock")},
    **{f"road_map.{name}_areas.rings": Polylines for name in ("light", "roadblock")},
    **{f"road_map.lanes.{name}": Polylines for name in ("centre", "left", "right", "outline")},
    "route": Route,
    "tracks": Tracks,
    "signals": Signals,
    "navsim": NavsimInputs,
    "token": Token,
    "nuplan": NuplanFacts,
    "script": Script,
    "script.paths": Polylines,
    "carla": CarlaRoute,
}


def flatten(scene: Scene) -> tuple[dict[str, Any], dict[str, Array]]:
    """Plain values and arrays, each under its attribute path, such as `road_map.lanes.centre.points`."""
    header: dict[str, Any] = {"kind": "scene", "format": FORMAT}
    arrays: dict[str, Array] = {}

    def visit(part: Any, prefix: str) -> None:
        for field in fields(part):
            name, value = prefix + field.name, getattr(part, field.name)
            if isinstance(value, np.ndarray):
                # The width of a text array depends on what it was cut from.
                arrays[name] = np.array(value.tolist(), str) if value.dtype.kind == "U" else value
            elif name in _PARTS and value is not None:
                visit(value, name + ".")
            elif value is not None:
                header[name] = asdict(value) if isinstance(value, Vehicle) else value

    visit(scene, "")
    return header, arrays


def unflatten(values: Mapping[str, Any], name: str = "") -> Any:
    """The scene, or its part `name`, from header values and arrays. A part that is given whole is used as it is."""
    kind, prefix = (_PARTS[name], name + ".") if name else (Scene, "")
    arguments, names = {}, "\n".join(["", *values])
    for field in fields(kind):
        path = prefix + field.name
        if path in values:
            arguments[field.name] = Vehicle(**values[path]) if path == "vehicle" else values[path]
        elif path in _PARTS and f"\n{path}." in names:
            arguments[field.name] = unflatten(values, path)
    return kind(**arguments)


def scene_hash(scene: Scene) -> str:
    return hash_of_parts(*flatten(scene))


def hash_of_parts(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def save_scene(scene: Scene, path: PathLike) -> None:
    """Write a scene file. Folders are searched for names that end in `.scene.npz`."""
    write_npz(Path(path), *flatten(scene))


def load_scene(path: Path) -> Scene:
    header, arrays = read_npz(path, "scene", FORMAT)
    try:
        scene = unflatten({**header, **arrays})
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a valid scene: {one_line(error)}. Write it again with save_scene.") from error
    lanes = scene.road_map.lanes
    points = np.flatnonzero((lane_index(lanes).lengths == 0) & (np.diff(lanes.centre.offsets) > 0))
    if len(points):
        named = f"lane {points[0]}" + (f" (like {len(points) - 1} more)" if len(points) > 1 else "")
        warnings.warn(f"{path}: {named} has no length, and is dropped from the map's lines", stacklevel=2)
    return scene
