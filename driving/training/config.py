"""What a training run was asked to do, and the TOML file that may say part of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

from driving.planners.wrappers.records import BaseSpec
from driving.rewards.reward import Reward, model_file
from driving.simulators.carla.server import Server
from driving.support.cluster.connection import Cluster
from driving.support.errors import InputError
from driving.support.file_reads import FileReads
from driving.support.plugins import absolute_spec
from driving.support.toml_files import read_toml

_WEIGHT_TABLES = ("weights", "reward", "rewards")


@dataclass(frozen=True)
class SceneSelection:
    scenes: Any
    eval_scenes: Any  # None chooses them
    options: dict[str, Any]  # as for list_scenes
    subset: str | None
    traffic: str
    perturb: float
    splat: Any
    server: Server | None = None  # CARLA's, if it drives there


@dataclass(frozen=True)
class ModelChoice:
    init: str | None
    network: Any
    network_args: Mapping[str, Any]
    teacher: Any
    teacher_args: Mapping[str, Any]
    base: BaseSpec | None = None
    order: Sequence[Sequence[str]] = ()  # objectives by priority, each with the names of its reward terms


@dataclass(frozen=True)
class Resources:
    threads: int
    device: str
    cluster: Cluster | None = None


@dataclass(frozen=True)
class Output:
    folder: Path
    overwrite: bool
    progress: bool
    trackers: Sequence[str]
    callback: Callable[[dict[str, float]], Any] | None


@dataclass(frozen=True)
class TrainConfig:
    algorithm: str
    seed: int
    minutes: float | None
    settings: Mapping[str, Any]  # those that were given, by their proper names
    selection: SceneSelection
    model: ModelChoice
    reward: Reward
    weights: Mapping[Any, float]  # as they were given
    resources: Resources
    output: Output
    reads: FileReads  # what the user's code has opened


def read_config(path: Path) -> tuple[str | None, dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The preset, the weights, the table `semantic` and the settings in a TOML file."""
    values = _without_case(path, read_toml(path))
    weights: dict[str, Any] = {}
    for name in _WEIGHT_TABLES:
        table = values.pop(name, {})
        if not isinstance(table, dict):
            raise InputError(f"{path}: {name} must be a table, as in [weights], with a line such as comfort = 2")
        weights.update(_without_case(path, table))
    preset = values.pop("preset", weights.pop("preset", None))
    if not isinstance(semantic := values.pop("semantic", {}), dict):
        raise InputError(f"{path}: semantic must be a table, as in [semantic]. The term's weight goes in [weights].")
    semantic = _without_case(path, semantic)
    for key in {"scorer", "vlm"} & set(semantic):
        if isinstance(semantic[key], str) and (path.parent / semantic[key]).exists():
            semantic[key] = str(path.parent / semantic[key])
    folder = path.parent
    weights = {str(model_file(key, folder) or absolute_spec(key, folder)): one for key, one in weights.items()}
    return preset, weights, semantic, values


def _without_case(path: Path, table: Mapping[str, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key if ":" in key or model_file(key, path.parent) else key.lower()) in lowered:
            raise InputError(f"{path} has {name} twice. Remove one.")
        lowered[name] = value
    return lowered
