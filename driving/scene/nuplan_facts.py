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
    route_roadblocks: Array  # (n,) the ids of the log's route, in its order
    lane_roadblocks: Array  # (L,) the id of each lane's roadblock, or -1
    mission_goal: Array | None = None  # (3,) world pose of the rear axle

    def __post_init__(self) -> None:
        if not isinstance(self.scenario_type, str) or not self.scenario_type:
            raise InputError(f"NuplanFacts.scenario_type must be text, not {self.scenario_type!r}")
        for name in ("time_us", "route_roadblocks", "lane_roadblocks"):
            settle(self, name, np.int64, (None,))
        if self.mission_goal is not None:
            settle(self, "mission_goal", float, (3,))
