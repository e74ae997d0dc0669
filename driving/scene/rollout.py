"""What happened in a run, or has happened so far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from driving.scene.actions import Control, Plan
from driving.scene.tracks import Signals, Tracks
from driving.support.arrays import Array
from driving.traffic.tables import Traffic


class Live(NamedTuple):
    """The traffic's scripts and where they stand at the last step, for the expert. Columns are in geometry.traffic."""

    traffic: Traffic
    agents: Array
    drivers: Array
    ego_arc: float  # m along the route
    stood_arc: float  # where the ego last stood


@dataclass(frozen=True, eq=False)
class Rollout:
    """The world at steps 0..K, counted from the scene's `start`."""

    ego: Array  # (K + 1, 11) states
    ego_z: Array  # (K + 1,) height of the road under the ego (m)
    agents: Tracks  # in the order of the scene's tracks
    signals: Signals
    live: Live | None = None
    # (K,) the planner's answer at each step, in the ego frame of that step. Empty where none were kept.
    plans: tuple[Plan | Control | None, ...] = ()

    @property
    def step(self) -> int:
        """K, the number of steps taken."""
        return len(self.ego) - 1
