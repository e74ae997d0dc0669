"""What a training run was asked to do, and the names of its files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from driving.rewards.reward import Reward
from driving.support.cluster.connection import Cluster
from driving.support.file_reads import FileReads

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
