"""A traffic policy's checkpoint, as the simulator's kernels read it. It needs no torch."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from driving.compiled.pack import Pack, array
from driving.models.files import SUFFIX, read_checkpoint
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.file_reads import file_hash
from driving.support.plugins import require_extra
from driving.traffic.candidates import KNOTS, OUTLOOK_SIZE, STATE_SIZE

TRAFFIC, IMITATION = f"traffic{SUFFIX}", f"imitation{SUFFIX}"  # in a run's folder
RULES = ("replay", "idm")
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
    path = Path(traffic).expanduser()
    path = path / TRAFFIC if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"unknown traffic {traffic!r}. Use replay, idm, or the folder of `driving train traffic`.")
    return path.absolute()


def load_traffic(traffic: str | TrafficPolicy) -> TrafficPolicy | None:
    """None for traffic that follows rules."""
    if isinstance(traffic, TrafficPolicy):
        return traffic
    if traffic in RULES:
        return None
    path = traffic_file(str(traffic))
    return _read(path, path.stat().st_mtime_ns)


@functools.lru_cache(4)
def _read(path: Path, _: int) -> TrafficPolicy:
    require_extra("train", "learned traffic", "safetensors")
    layers = read_checkpoint(path, "traffic", framework="np")[1]
    if {name: layer.shape for name, layer in layers.items()} != SHAPES or not all(
        np.isfinite(x).all() for x in layers.values()
    ):
        raise InputError(f"{path} does not fit the traffic's network. Train it again.")
    return traffic_policy(layers)


def traffic_config(traffic: str) -> dict[str, str]:
    """For a run's config. A checkpoint gets its whole path, and a hash."""
    if load_traffic(traffic) is None:
        return {"traffic": traffic}
    path = traffic_file(str(traffic))
    return {"traffic": str(path), "traffic_hash": file_hash(path)}
