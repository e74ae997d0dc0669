"""Find the logs, scene files and stores that a path holds."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from driving.logs import nuplan_log, scenarionet
from driving.logs.downloads import PREFIXES, download_folder
from driving.logs.navsim import metric_cache, openscene
from driving.logs.readers import READERS
from driving.logs.route_files import is_route_file
from driving.runs.folder import MARKER as RUN_MARKER
from driving.scenarios.generated import scenario_files
from driving.scenarios.generated.suites import SIZES
from driving.scene import store
from driving.scene.files import SUFFIX
from driving.support.errors import InputError

_EXPECTED = (
    "Argoverse 2 logs (scenario_*.parquet, or a folder with annotations.feather), "
    "nuPlan logs (*.db), py123d logs (a folder with sync.arrow), KITTI raw drives, ScenarioNet scenarios (sd_*.pkl), "
    "track files on Lanelet2 maps (vehicle_tracks_*.csv), NAVSIM's metric cache, OpenScene logs, "
    f"a CARLA route file, a scenario's TOML file, *{SUFFIX} files, a store, a run folder, "
    f"a fetched dataset ({', '.join(PREFIXES)}), or a built-in suite: {', '.join(SIZES)}"
)
TOKEN_KINDS = (metric_cache.KIND, openscene.KIND)
_BY_SUFFIX = {".npz": "file", ".xml": "routes", ".toml": "scenario"}
_NO_SCENES = ("__MACOSX", "sensor_blobs")  # the latter holds millions of files
_LAST_RESORTS = {nuplan_log.SUFFIX: "nuplan", scenarionet.SUFFIX: "scenarionet"}


class Source(NamedTuple):
    kind: str  # a key of READERS, one of TOKEN_KINDS, "file", "routes", "scenario", "store" or "run"
    path: Path


def locate(name: str) -> Path:
    """A fetched dataset's name counts only where no path of that name exists."""
    if name in PREFIXES and not os.path.exists(name):
        return download_folder(name)
    return Path(os.path.abspath(os.path.expanduser(name)))


def discover(name: str) -> Iterator[Source]:
    """In the order of their paths. A run folder counts only when it is named itself."""
    path = locate(name)
    dataset = next((dataset for dataset in PREFIXES if path == download_folder(dataset)), None)
    if dataset and not any(path.glob("*/*.parquet")):
        raise InputError(f"{dataset} has not been fetched. Run `driving data fetch {dataset} --limit 100` first.")
    if not name or not path.exists():
        raise InputError(f"{name!r} is neither a path that exists nor a suite. Give {_EXPECTED}.")
    if (path / RUN_MARKER).is_file():
        yield Source("run", path)
        return
    found = False
    for source in _walk(path) if path.is_dir() else _of_file(path):
        found = True
        yield source
    if found:
        return
    # Their readers can say better than we why these files did not pass for logs.
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    suspects = [
        Source(_LAST_RESORTS[file.suffix.lower()], file) for file in files if file.suffix.lower() in _LAST_RESORTS
    ]
    if not suspects:
        raise InputError(f"{name} holds no scenes. Give {_EXPECTED}.")
    yield from suspects


def _of_file(path: Path) -> list[Source]:
    kind = _BY_SUFFIX.get(path.suffix.lower())
    return [Source(kind, path)] if kind else _in_folder(path.parent, [path.name])


def _in_folder(folder: Path, names: list[str]) -> list[Source]:
    if cached := [Source(metric_cache.KIND, folder / name) for name in names if name.lower() == metric_cache.FILE]:
        return cached
    found = [Source(kind, log) for kind, reader in READERS.items() for log in reader.find(folder, names)]
    if not any(source.kind == "scenarionet" for source in found):
        found += [Source(openscene.KIND, log) for log in openscene.find(folder, names)]
    for name in names:
        if name.lower().endswith((SUFFIX, scenario_files.SUFFIX)) or (
            name.lower().endswith(".xml") and is_route_file(folder / name)
        ):
            found += _of_file(folder / name)
    return found


def _walk(root: Path) -> Iterator[Source]:
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True, onerror=_refuse):
        real = os.path.realpath(folder)
        names = sorted(name for name in files if not name.startswith("."))
        children[:] = sorted(name for name in children if not name.startswith(".") and name not in _NO_SCENES)
        if real in seen or RUN_MARKER in names:
            children.clear()
        elif store.MARKER in names:
            yield Source("store", Path(folder))
        else:
            found = _in_folder(Path(folder), names)
            if any(source.path == Path(folder) for source in found):
                children.clear()  # a log's own folder, which can hold thousands of images
            yield from found
        seen.add(real)


def _refuse(error: OSError) -> None:
    raise InputError(f"cannot read {error.filename} ({error.strerror}). Fix its permissions, or name another folder.")
