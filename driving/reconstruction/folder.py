"""A fit's folder: whether its work can be resumed, and replacing it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable

from driving.models.files import FORMAT, METRICS, RESUME
from driving.rasterizer.splats.splat import ABOUT, OBJECTS, WORLD
from driving.reconstruction.footage import Survey
from driving.support.dependencies import ChangedError, changed_keys
from driving.support.files import read_json, require_format, write_json
from driving.support.replacing import Staging

MARKER, VIEWS, PAGE = "driving-splat.json", "views", "report.html"
CONTENT = "log_content"  # in the config: a hash of the footage
_FREE = ("steps", "checkpoint_seconds")  # a fit may go on with other values of these


class FitFolder:
    """Raises unless the folder has no fit, has one that was made from the same log and settings, or may be replaced."""

    def __init__(self, path: Path, config: Mapping[str, Any], survey: Survey, overwrite: bool) -> None:
        self._path, self._marker = path, {"format": FORMAT, "config": config}
        self.resumes = not overwrite and any((path / name).exists() for name in (RESUME, ABOUT))
        if self.resumes:
            _require_unchanged(path, config, survey)
        self._is_ours = self.resumes

    def store(self, save: Callable[[Path], None]) -> None:
        """Write a checkpoint. An older fit stays whole until the first one is written."""
        if self._is_ours:
            save(self._path / RESUME)
            write_json(self._path / MARKER, self._marker)
            return
        staging = Staging(self._path)
        save(staging.path / RESUME)
        write_json(staging.path / MARKER, self._marker)
        (self._path / RESUME).unlink(missing_ok=True)  # it must never stand beside the new settings
        staging.promote([ABOUT, WORLD, OBJECTS, METRICS, PAGE, VIEWS])
        self._is_ours = True


def _require_unchanged(folder: Path, config: Mapping[str, Any], survey: Survey) -> None:
    marker = read_json(folder / MARKER)
    require_format(folder / MARKER, marker.get("format"), FORMAT)
    stored = marker.get("config", {})
    if CONTENT not in stored:  # it was stored without the hash, so only its files' times can tell
        files = [*(shot.file for shot in survey.shots), *map(survey.sensors.lidar.__getitem__, survey.sweep_times())]
        written = (folder / MARKER).stat().st_mtime_ns
        is_older = all(isinstance(file, Path) and file.stat().st_mtime_ns <= written for file in files)
        stored = {**stored, CONTENT: config[CONTENT] if is_older else None}
    changes = [key for key in changed_keys(stored, config) if key not in _FREE]
    changes = [key for key in changes if key != CONTENT] or ["the log's images, lidar or poses"] * len(changes)
    if changes := changes + [f"{RESUME}, which is missing"] * (not (folder / RESUME).exists()):
        raise ChangedError(folder, "a fit", changes)
