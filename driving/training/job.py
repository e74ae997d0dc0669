"""What a training run was asked to do, and the names of its files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from driving.rewards.reward import Reward
from driving.support.cluster.connection import Cluster
from driving.support.errors import InputError
from driving.support.file_reads import FileReads
from driving.support.files import read_json, require_format

FORMAT = 1
MARKER = "driving-training.json"
RESUME, CURVES, EVENTS, PAGE, REWARDS = (
    "resume.safetensors",
    "curves.jsonl",
    "tensorboard",
    "report.html",
    "rewards.json",
)
METRICS = "metrics.json"
# A run may go on with other values of these.
_FREE = ("steps", "evaluations", "checkpoint_seconds")


class Job(NamedTuple):
    algorithm: str
    scenes: Any
    selection: dict[str, Any]  # as for list_scenes
    eval_scenes: Any
    folder: Path
    init: Path | None
    base: str  # the pretrained model that clip tunes
    teacher: Any
    teacher_arguments: Mapping[str, Any]
    network: Any
    reward: Reward
    style: Mapping[str, float]  # the weights of traffic's own reward
    settings: Any
    minutes: float | None
    traffic: str
    splat: Any
    threads: int
    cluster: Cluster | None
    device: str
    overwrite: bool
    progress: bool
    terms: Sequence[Any]  # the user's reward terms that are functions
    reads: FileReads  # what the user's code has opened


def require_resumable(marker: Path, config: Mapping[str, Any], what: str) -> None:
    stored, folder = read_json(marker), marker.parent
    require_format(marker, stored.get("format"), FORMAT)
    old, new = _fixed(stored.get("config", {})), _fixed(config)
    changed = [key for key in new if key in old and old[key] != new[key]]
    if changed := changed + [RESUME] * (not (folder / RESUME).exists()):
        raise InputError(
            f"{folder} holds {what} that differs in {', '.join(changed)}. Use another --out, or add --overwrite."
        )


def _fixed(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in {**config, **config.get("settings", {})}.items() if key not in (*_FREE, "settings")
    }
