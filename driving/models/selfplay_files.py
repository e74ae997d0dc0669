"""The self-play policy's checkpoint and its style, as the simulator's kernels read them. It needs no torch."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from driving.compiled.pack import Pack, array
from driving.models.files import SUFFIX, kind_of, read_checkpoint
from driving.support.arrays import Array
from driving.support.errors import InputError, unknown_name
from driving.traffic.steered import features

KIND, SELFPLAY = "selfplay", f"selfplay{SUFFIX}"  # the second is the file in a run's folder
SHIPPED = Path(__file__).with_name(SELFPLAY)
TERMS = ("progress", "collision", "offroad", "red_light", "comfort", "lane_keeping", "speed_limit")
LEAST_PROGRESS, LARGEST_WEIGHT = 0.25, 8.0  # training draws no others
PUSHES = (-7.0, -4.0, -2.2, -0.9, 0.0, 0.7, 1.5, 2.5)  # m/s²
EVERY = 3  # steps between decisions
INPUTS, FIRST_WIDTH, SECOND_WIDTH = features.SIZE + len(TERMS), 192, 128
OUTPUTS = len(PUSHES) + len(features.OFFSETS) + 1  # the logits of both, and the value
LAYERS = {"first": (FIRST_WIDTH, INPUTS), "second": (SECOND_WIDTH, FIRST_WIDTH), "last": (OUTPUTS, SECOND_WIDTH)}


class SelfPlayPolicy(Pack):
    """Linear layers as (inputs + 1, outputs), whose last row is the bias."""

    first = array(np.float32, 2)
    second = array(np.float32, 2)
    last = array(np.float32, 2)
    style = array(np.float32, 1)  # (len(TERMS),) the network's last inputs


def checked_weights(weights: Mapping[Any, Any]) -> dict[str, float]:
    """A weight for each of TERMS. Those that are not given are 1."""
    for name, weight in weights.items():
        if name not in TERMS:
            raise unknown_name("self-play has no reward weight", str(name), TERMS)
        least = LEAST_PROGRESS * (name == "progress")
        if isinstance(weight, bool) or not isinstance(weight, (int, float)) or not least <= weight <= LARGEST_WEIGHT:
            raise InputError(
                f"the weight {name} must be a number from {least:g} to {LARGEST_WEIGHT:g}, not {weight!r}. "
                "Self-play is trained on no others."
            )
    return {name: float(weights.get(name, 1.0)) for name in TERMS}


def style_of(weights: Any) -> Array:
    """How the network sees weights (..., len(TERMS)): 0 as -1, 1 as 0, and 8 as 1."""
    return np.asarray(np.cbrt(weights) - 1.0, np.float32)


def selfplay_policy(tensors: Mapping[str, Array], weights: Mapping[str, Any]) -> SelfPlayPolicy:
    """From the network's tensors, named as torch names them."""
    layers = {name: np.vstack([tensors[f"{name}.weight"].T, tensors[f"{name}.bias"]]) for name in LAYERS}
    return SelfPlayPolicy.build(**layers, style=style_of(list(checked_weights(weights).values())))


def selfplay_file(name: str) -> Path | None:
    """The checkpoint that a PLANNER or a traffic's name stands for, if that is one of self-play."""
    if name == KIND:
        if Path(name, SELFPLAY).is_file():
            raise InputError(
                f"{name} is both the shipped policy and a training run here. Write ./{name} for the run, or rename its "
                "folder."
            )
        return SHIPPED
    path = Path(name).expanduser()
    if (path / SELFPLAY).is_file():
        return (path / SELFPLAY).absolute()
    return path.absolute() if path.is_file() and path.suffix == SUFFIX and kind_of(path) == KIND else None


def read_selfplay(path: Path) -> tuple[dict[str, float], dict[str, Array]]:
    """The weights that it drives by unless others are given, and its tensors."""
    return _read(path, path.stat().st_mtime_ns)


def load_selfplay(path: Path, weights: Mapping[str, Any]) -> SelfPlayPolicy:
    usual, tensors = read_selfplay(path)
    return selfplay_policy(tensors, {**usual, **weights})


@functools.lru_cache(4)
def _read(path: Path, _: int) -> tuple[dict[str, float], dict[str, Array]]:
    config, tensors = read_checkpoint(path, KIND, framework="np")
    shapes: dict[str, tuple[int, ...]] = {f"{name}.weight": shape for name, shape in LAYERS.items()}
    shapes.update({f"{name}.bias": shape[:1] for name, shape in LAYERS.items()})
    if {name: one.shape for name, one in tensors.items()} != shapes or not all(
        np.isfinite(one).all() for one in tensors.values()
    ):
        raise InputError(f"{path} does not fit the self-play network. Train it again.")
    return checked_weights(config.get("weights", {})), tensors
