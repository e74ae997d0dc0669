"""Where py123d puts a log's files and its map."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from driving.logs.log import MissingMapError

NAME = "py123d"
SYNC, EGO, BOXES, LIGHTS = "sync", "ego_state_se3", "box_detections_se3", "traffic_light_detections"

_MAP = "map.arrow"


def file_of(log: Path, modality: str) -> Path:
    return log / f"{modality}.arrow"


def find(folder: Path, names: list[str]) -> list[Path]:
    """A conversion that was cut short has no `sync.arrow`. It counts, so that it is named."""
    has_only_a_map = names == [_MAP] and folder.parent.parent.name == "logs"
    return [folder] if has_only_a_map or any(f"{modality}.arrow" in names for modality in (SYNC, EGO, BOXES)) else []


def is_log(path: Path) -> bool:
    return path.is_dir() and bool(find(path, [file.name for file in path.glob("*.arrow")]))


def log_id(path: Path) -> str:
    return path.name


def find_map(log: Path, about: Any, maps: Path | None) -> Path:
    """The log's own, or else its city's: under `maps` alone if that is given. `about` is py123d's `LogMetadata`."""
    from py123d.common.runtime import DatasetPaths

    own, name = log / _MAP, f"{about.dataset}_{about.location}.arrow"
    if maps:
        folders = [maps / about.dataset, maps / "maps" / about.dataset, maps]
    else:
        roots = [*(folder / "maps" for folder in log.parents), DatasetPaths.from_env().py123d_maps_root]
        folders = [root / about.dataset for root in roots if root]
    for path in (own, *(folder / name for folder in folders if about.location)):
        if path.is_file():
            return path
    if about.map_metadata is None:
        raise MissingMapError(
            f"{log} has no map: py123d recorded none for this log of {about.dataset}. A scene needs one for its route "
            "and its scores, so give logs of a dataset with maps."
        )
    if about.map_metadata.map_is_per_log:
        raise MissingMapError(f"{log} has no map: its {own.name} is missing. Convert the log again with its map.")
    home = folders[0] if maps else log.parent.parent.parent / "maps" / about.dataset
    raise MissingMapError(
        f"{log} has no map: it needs py123d's map of {about.location}. Convert that, and put it at {home / name}, "
        "or give py123d's maps folder as --maps DIR."
    )
