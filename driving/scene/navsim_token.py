"""What makes a scene one of NAVSIM's tokens, and the logged frames that its agents are shown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from driving.support.arrays import AUTO, Array, settle
from driving.support.errors import InputError

REBUILT, UNLABELLED = "log", "unlabelled"
# The scores that a token has, by where it came from.
METRICS_OF = {"1.1": ("pdms",), "2.2": ("epdms",), REBUILT: ("pdms", "epdms"), UNLABELLED: ()}


@dataclass(frozen=True, eq=False)
class Token:
    """The scene is one frame of its log, and is scored in one shot."""

    origin: str  # the version of its metric cache, or REBUILT from an OpenScene log, or UNLABELLED there
    time_us: int
    has_human: bool  # a 1.1 cache and a synthetic frame have no logged drive
    synthetic: bool = False
    map_name: str = ""
    map_root: str = ""  # where the maps were when the cache was written
    labelled_now: Array = AUTO  # (n,) the tracks that the frame itself has, in the order in which traffic moves them
    bare_lights: Array = AUTO  # (n,) lanes that count only as red lights, being off the route or the cached map

    def __post_init__(self) -> None:
        if self.origin not in METRICS_OF:
            raise InputError(f"Token.origin must be one of {', '.join(METRICS_OF)}, not {self.origin!r}")
        settle(self, "labelled_now", np.int64, (None,), 0)
        settle(self, "bare_lights", np.int64, (None,), 0)


class LogFrame(NamedTuple):
    """One 2 Hz frame of an OpenScene log, with its values as they were logged."""

    pose: Array  # (3,) the rear axle's world x, y (m) and heading (rad)
    velocity: Array  # (2,) m/s, body frame
    acceleration: Array  # (2,) m/s², body frame
    command: Array  # (4,) one-hot: left, straight, right, unknown
    cameras: Mapping[str, Mapping[str, Any]]  # by name: OpenScene's calibration, and the image's absolute `data_path`
    lidar: str | None  # the point cloud's absolute path
    synthetic: bool = False
