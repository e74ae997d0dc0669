"""A traffic policy's checkpoint, as the simulator's kernels read it. It needs no torch."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from driving.compiled.pack import Pack, array
from driving.models import selfplay_files
from driving.models.files import SUFFIX, read_checkpoint
from driving.models.selfplay_files import SelfPlayPolicy, load_selfplay, selfplay_file
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.file_reads import file_hash
from driving.traffic.candidates import KNOTS, OUTLOOK_SIZE, STATE_SIZE

TRAFFIC, IMITATION = f"traffic{SUFFIX}", f"imitation{SUFFIX}"  # in a run's folder
NUPLAN_IDM = "nuplan-idm"
RULES = ("replay", "idm", NUPLAN_IDM)
WIDTH, SCORING_WIDTH = 64, 32
# Each candidate's acceleration in its first second (m/s²), how far it may stray from that, and its offset (m).
ANCHORS = np.array(
    [
        *[(-6.0, 1.0, 0), (-3.2, 1.0, 0), (-1.6, 0.6, 0), (-0.65, 0.4, 0), (0, 0.3, 0), (0.6, 0.35, 0), (1.3, 0.4, 0)],
        *[(2.3, 0.6, 0), (0, 0, 1.5), (0, 0, -1.5), (-1.5, 0, 1.5), (-1.5, 0, -1.5)],
    ]
)
MODES = len(ANCHORS)
LATER = 1.5  # m/s² by which a later second may differ from a fading of the first
SHAPES = {
    "first": (STATE_SIZE + 1, WIDTH),
    "second": (WIDTH + 1, WIDTH),
    "plans": (WIDTH + 1, MODES * KNOTS),
    "context": (WIDTH + 1, SCORING_WIDTH),
    "outlook": (OUTLOOK_SIZE + MODES, SCORING_WIDTH),
    "score": (SCORING_WIDTH + 1, 1),
}


class TrafficPolicy(Pack):
    """Linear layers, whose last row is the bias. `outlook` has one for each candidate."""

    first = array(float, 2)
    second = array(float, 2)
    plans = array(float, 2)
    context = array(float, 2)
    outlook = array(float, 2)
    score = array(float, 2)
    anchors = array(float, 2)


def traffic_policy(layers: Mapping[str, Array]) -> TrafficPolicy:
    return TrafficPolicy.build(**layers, anchors=ANCHORS)


def traffic_file(traffic: str) -> Path:
    """The checkpoint of a learned traffic's name, whatever style follows that."""
    name = split_style(traffic)[0]
    path = selfplay_file(name) or Path(name).expanduser()
    path = path / TRAFFIC if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"unknown traffic {traffic!r}. Use replay, idm, nuplan-idm, selfplay, or the folder of "
            "`driving train traffic` or of `driving train selfplay`."
        )
    return path.absolute()


def split_style(traffic: str) -> tuple[str, dict[str, float]]:
    """`selfplay:comfort=4,progress=2` as its name and its weights."""
    name, colon, style = traffic.rpartition(":")
    if not colon or "=" not in style or os.path.exists(os.path.expanduser(traffic)):
        return traffic, {}
    weights: dict[str, float] = {}
    for part in filter(str.strip, style.split(",")):
        key, _, value = (word.strip().lower() for word in part.partition("="))
        if key in weights:
            raise InputError(f"the traffic {traffic!r} has {key} twice. Remove one.")
        try:
            weights[key] = float(value)
        except ValueError:
            raise InputError(
                f"the traffic's style has {part.strip()!r}. Write it as in selfplay:comfort=4,progress=0.5."
            ) from None
    return name, weights


def load_traffic(traffic: str | TrafficPolicy | SelfPlayPolicy) -> TrafficPolicy | SelfPlayPolicy | None:
    """None for traffic that follows rules."""
    if isinstance(traffic, (TrafficPolicy, SelfPlayPolicy)):
        return traffic
    if traffic in RULES:
        return None
    name, weights = split_style(str(traffic))
    if path := selfplay_file(name):
        return load_selfplay(path, weights)
    if weights:
        raise InputError(f"only self-play traffic takes a style, and {name} is not that. Drop what follows the colon.")
    path = traffic_file(name)
    return _read(path, path.stat().st_mtime_ns)


@functools.lru_cache(4)
def _read(path: Path, _: int) -> TrafficPolicy:
    layers = read_checkpoint(path, "traffic", framework="np")[1]
    if {name: layer.shape for name, layer in layers.items()} != SHAPES or not all(
        np.isfinite(x).all() for x in layers.values()
    ):
        raise InputError(f"{path} does not fit the traffic's network. Train it again.")
    return traffic_policy(layers)


def traffic_config(traffic: str) -> dict[str, str]:
    """For a run's config. A user's checkpoint gets its whole path, and any checkpoint a hash."""
    policy = load_traffic(traffic)
    if policy is None:
        return {"traffic": traffic}
    path, weights = traffic_file(str(traffic)), split_style(str(traffic))[1]
    style = ",".join(f"{name}={weights[name]:.15g}" for name in sorted(weights))
    name = selfplay_files.KIND if path == selfplay_files.SHIPPED else str(path)
    return {"traffic": name + f":{style}" * bool(style), "traffic_hash": file_hash(path)}


def is_selfplay(traffic: str) -> bool:
    """Of a name from `traffic_config`, whose checkpoint need not exist any more."""
    name = split_style(traffic)[0]
    return name == selfplay_files.KIND or Path(name).name == selfplay_files.SELFPLAY


def own_traffic_files(traffic: str) -> list[Path]:
    """Those that are the user's, which every node of a cluster must have."""
    return [] if traffic in RULES else [path for path in [traffic_file(traffic)] if path != selfplay_files.SHIPPED]
