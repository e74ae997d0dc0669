"""What makes a scene one of nuPlan's scenarios."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from driving.support.arrays import Array, settle
from driving.support.errors import InputError


@dataclass(frozen=True, eq=False)
class NuplanFacts:
    """The scene's steps are frames of its log, and its id is the token of the frame that was tagged."""

    scenario_type: str
    time_us: Array  # (T,) each step's lidar timestamp; they are only about 0.1 s apart

    def __post_init__(self) -> None:
        if not isinstance(self.scenario_type, str) or not self.scenario_type:
            raise InputError(f"NuplanFacts.scenario_type must be text, not {self.scenario_type!r}")
        settle(self, "time_us", np.int64, (None,))
