"""A training run's folder: when its run may be resumed, and when it is replaced."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.models.files import ADAPTER, METRICS, POLICY, RESUME, REWARD_MODEL
from driving.models.scorer_names import SCORER, TUNED
from driving.models.selfplay_files import SELFPLAY
from driving.models.traffic_files import IMITATION, TRAFFIC
from driving.support.dependencies import DEPENDENCIES, ChangedError, Dependencies, changed_keys
from driving.support.errors import InputError
from driving.support.files import read_json, require_format, write_json
from driving.support.replacing import Staging
from driving.support.secrets import without_secrets
from driving.training.common.inputs import RunInputs

FORMAT = 1
MARKER, REWARDS = "driving-training.json", "rewards.json"
CURVES, EVENTS, PAGE = "curves.jsonl", "tensorboard", "report.html"
WHAT = "a run"
_FREE = ("steps", "evaluations", "checkpoint_seconds")  # a run may go on with other values of these
_MODELS = (POLICY, SCORER, TRAFFIC, SELFPLAY, REWARD_MODEL)


def resumed_config(folder: Path, overwrite: bool) -> dict[str, Any] | None:
    """The stored config of the run that would be resumed, if there is one."""
    if overwrite or not (folder / MARKER).is_file() or not (folder / RESUME).is_file():
        return None
    return {"suite_version": 1, **read_json(folder / MARKER).get("config", {})}


class TrainingFolder:
    """A new run writes to a hidden `path`, and takes the folder's place once it has stored what it has learned."""

    def __init__(self, folder: Path, config: Mapping[str, Any], inputs: RunInputs, overwrite: bool) -> None:
        self._folder, self._inputs, self._staging = folder, inputs, Staging(folder)
        has_model = any((folder / name).exists() for name in (RESUME, *_MODELS))
        self.resumes, self.replaces = has_model and not overwrite, has_model and overwrite
        self._dependencies = Dependencies(folder / DEPENDENCIES if self.resumes else None)
        if self.resumes:
            self._require_unchanged(config)
        self._dependencies.add(inputs.files(self._dependencies.files))
        self.path = folder if self.resumes else self._staging.path
        write_json(self.path / MARKER, {"format": FORMAT, "config": config, "hashes": inputs.hashes})
        write_json(self.path / REWARDS, {"format": FORMAT, "preset": config["preset"], "weights": config["weights"]})
        self._dependencies.keep_in(self.path / DEPENDENCIES)

    def _require_unchanged(self, config: Mapping[str, Any]) -> None:
        folder, stored = self._folder, read_json(self._folder / MARKER)
        require_format(folder / MARKER, stored.get("format"), FORMAT)
        if not (folder / RESUME).exists():
            raise InputError(f"cannot resume {folder}: {RESUME} is missing. Use a new --out, or add --overwrite.")
        old = {"suite_version": 1, **stored.get("config", {})}
        if "semantic" in old:
            old["semantic"] = without_secrets({"describe_every": 1, **old["semantic"]})
        old_settings, settings = old.get("settings", {}), config["settings"]
        changes = [key for key in changed_keys(old, config) if key != "settings"]
        changes += [
            key for key in settings if key not in _FREE and old_settings.get(key, settings[key]) != settings[key]
        ]
        changes = changes or changed_keys(stored.get("hashes", self._inputs.hashes), self._inputs.hashes)
        if changes := changes or self._dependencies.changed():
            raise ChangedError(folder, WHAT, changes)

    @property
    def is_staged(self) -> bool:
        return self.path != self._folder

    def note_reads(self) -> None:
        """Before a checkpoint: the files that the user's code has opened since the last."""
        self._dependencies.add(self._inputs.reads.take())

    def promote(self) -> None:
        self._dependencies.close()
        (self._folder / RESUME).unlink(missing_ok=True)  # first, so that it never stands under the new settings
        self._staging.promote((*_MODELS, TUNED, IMITATION, ADAPTER, METRICS, CURVES, PAGE, EVENTS))
        self.path = self._folder
        self._dependencies.keep_in(self.path / DEPENDENCIES)

    def close(self) -> None:
        self._dependencies.close()
        self._staging.discard()
