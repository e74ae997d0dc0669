"""The datasets that we read."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from driving.logs import av2_forecasting, av2_sensor
from driving.logs.log import Log
from driving.scene.road_map import RoadMap


class Reader(Protocol):
    NAME: str

    def find(self, folder: Path, names: list[str]) -> list[Path]:
        """The logs in a folder that holds files of these names."""

    def log_id(self, path: Path) -> str: ...

    def files(self, path: Path) -> list[Path]:
        """All that the log is read from. Raises if one is missing."""

    def read_log(self, path: Path) -> Log:
        """Enough to list the log's scenes."""

    def read(self, path: Path) -> tuple[Log, RoadMap]: ...


READERS: dict[str, Reader] = {"av2-forecasting": av2_forecasting, "av2-sensor": av2_sensor}
