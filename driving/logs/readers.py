"""The datasets that we read."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Protocol, cast

from driving.geometry.polylines import arc_lengths
from driving.logs import av2_forecasting, av2_sensor, kitti, nuplan_log, scenarionet
from driving.logs.lanelet import layout as lanelet_layout
from driving.logs.lanelet.recording import LaneletRecording
from driving.logs.log import Log
from driving.logs.py123d import layout as py123d_layout
from driving.logs.py123d.recording import Py123dRecording
from driving.scene.road_map import RoadMap


class Dataset(Protocol):
    NAME: str

    def find(self, folder: Path, names: list[str]) -> list[Path]:
        """The logs in a folder that holds files of these names."""

    def log_id(self, path: Path) -> str: ...


class Reader(Dataset, Protocol):
    """A dataset whose logs are short enough to be read whole, and come with their maps."""

    def files(self, path: Path) -> list[Path]:
        """All that the log is read from. Raises if one is missing."""

    def read_log(self, path: Path) -> Log:
        """Enough to list the log's scenes."""

    def read(self, path: Path) -> tuple[Log, RoadMap]: ...


class Recording(Protocol):
    """A log that is read in parts, so that a long one takes no more memory than a short one."""

    parts: int

    def files(self) -> list[Path]:
        """All that the log is read from. Raises if one is missing."""

    def sizes(self) -> dict[str, Any]:
        """The whole log's `seconds`, `ego_metres` (None without a recording vehicle), `agents` and `signals`."""

    def count_lanes(self) -> int: ...

    def outline(self, part: int, other_egos: bool) -> Log:
        """Enough to list a part's scenes."""

    def read(self, part: int) -> tuple[Log, RoadMap]: ...


READERS: dict[str, Dataset] = {
    "av2-forecasting": av2_forecasting,
    "av2-sensor": av2_sensor,
    "kitti": kitti,
    "lanelet2": lanelet_layout,
    "nuplan": nuplan_log,
    "py123d": py123d_layout,
    "scenarionet": scenarionet,
}


def open_recording(kind: str, path: Path, maps: Path | None = None) -> Recording:
    """`maps` is where to look for a map that does not come with the log."""
    if kind == "lanelet2":
        return LaneletRecording(path, maps)
    if kind == "py123d":
        return Py123dRecording(path, maps)
    return nuplan_log.NuplanRecording(path, maps) if kind == "nuplan" else _Whole(cast(Reader, READERS[kind]), path)


class _Whole:
    parts = 1

    def __init__(self, reader: Reader, path: Path) -> None:
        self._reader, self._path = reader, path

    @functools.cached_property
    def _content(self) -> tuple[Log, RoadMap]:
        return self._reader.read(self._path)

    def files(self) -> list[Path]:
        return self._reader.files(self._path)

    def sizes(self) -> dict[str, Any]:
        log, _ = self._content
        ego = log.recorded_drive()
        return {
            "seconds": (len(ego) - 1) / 10,
            "ego_metres": round(float(arc_lengths(ego)[-1]), 1),
            "agents": len(log.tracks) - 1,
            "signals": len(log.signals.lane),
        }

    def count_lanes(self) -> int:
        return len(self._content[1].lanes)

    def outline(self, part: int, other_egos: bool) -> Log:
        return self._content[0] if "_content" in vars(self) else self._reader.read_log(self._path)

    def read(self, part: int) -> tuple[Log, RoadMap]:
        return self._content
