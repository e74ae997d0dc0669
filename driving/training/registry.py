"""The algorithms by name, and the options that each takes. Importing this needs no torch."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_DRIVING = frozenset({"splat", "traffic", "perturb"})
_ANY_NETWORK = _DRIVING | {"network", "ranks"}
_REWARDED = frozenset({"weights", "preset"})
_WRAPPING = frozenset({"traffic", "perturb", "base"})
_IN_A_CITY = "bench city --planner {}"


@dataclass(frozen=True)
class AlgorithmSpec:
    """`module` has a dataclass `Config` of its settings, and a function `train(run, settings)`."""

    module: str
    supports: frozenset[str]  # of the options that `train.py` checks
    next_command: str = "bench val --planner {}"  # what to try with the run's folder
    default_weights: Mapping[str, float] = field(default_factory=dict)  # that differ from the default preset's
    requires: tuple[str, ...] = ()  # modules beside torch
    extra: str = "train"  # that has them
    preset: str = "default"  # unless another is given
    scenes: str = "train"  # the suite that it trains on, unless others are given

    @property
    def config(self) -> Any:
        return importlib.import_module(self.module).Config

    @property
    def train(self) -> Any:
        return importlib.import_module(self.module).train


_OURS = "driving.training.algorithms."
ALGORITHMS = {
    "il": AlgorithmSpec(_OURS + "imitation", _ANY_NETWORK | {"datasets"}),
    "grpo": AlgorithmSpec(_OURS + "grpo", _ANY_NETWORK | _REWARDED | {"ray", "one_shot", "semantic"}),
    "ppo": AlgorithmSpec(_OURS + "ppo", _ANY_NETWORK | _REWARDED | {"ray", "semantic"}),
    # With less weight on progress, standing still would earn more than SAC's first, careless drives.
    "sac": AlgorithmSpec(
        _OURS + "sac",
        _DRIVING | _REWARDED | {"teacher", "semantic", "network_args"},
        default_weights={"progress": 5.0},
        requires=("stable_baselines3",),
    ),
    "dpo": AlgorithmSpec(_OURS + "dpo", _DRIVING | {"network", "datasets"}, _IN_A_CITY, scenes="city-train"),
    "residual": AlgorithmSpec(_OURS + "residual", _WRAPPING | _REWARDED, _IN_A_CITY, scenes="city-train"),
    "monitor": AlgorithmSpec(_OURS + "monitor", _WRAPPING, _IN_A_CITY, scenes="city-train"),
    "specialists": AlgorithmSpec(
        _OURS + "specialists", _DRIVING | _REWARDED | {"network", "semantic"}, _IN_A_CITY, scenes="city-train"
    ),
    "ranked": AlgorithmSpec(
        _OURS + "ranked", _REWARDED | {"traffic", "perturb", "order"}, _IN_A_CITY, scenes="city-train"
    ),
    "dreamer": AlgorithmSpec(
        _OURS + "dreamer",
        _REWARDED | {"traffic", "perturb", "carla"},
        _IN_A_CITY,
        default_weights={"progress": 5.0},  # as for SAC
        requires=("torchrl",),
        extra="dreamer",
        scenes="city-train",
    ),
    "reward-model": AlgorithmSpec(
        _OURS + "reward_model",
        _REWARDED | {"network", "one_shot"},
        "train grpo city-train --init POLICY --out runs/tuned --reward {}=1",
        preset="pdms",
        scenes="city-train",
    ),
    "language": AlgorithmSpec(
        _OURS + "language",
        frozenset({"weights", "traffic", "datasets", "commentary"}),
        "bench hazards --planner {}",
        requires=("transformers", "trl", "peft"),
        extra="language",
    ),
    "clip": AlgorithmSpec(
        _OURS + "clip", frozenset({"traffic"}), "train ppo --out runs/ppo --reward semantic=1 --scorer {}"
    ),
    "traffic": AlgorithmSpec(_OURS + "traffic", frozenset({"weights"}), "bench demo --traffic {}"),
    "selfplay": AlgorithmSpec(
        _OURS + "selfplay", frozenset({"weights"}), "bench city --traffic {}", scenes="city-train"
    ),
}
