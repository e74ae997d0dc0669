"""What a scene remembers of the CARLA route that it was made from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from driving.support.arrays import Array, settle


@dataclass(frozen=True, eq=False)
class CarlaRoute:
    """In our frame: CARLA's y and yaw are negated."""

    town: str  # as the route file names it
    route_id: str
    rules: str  # the file's rule set: "lb1", "lb2.0", "lb2.1" or "bench2drive"
    points: Array  # (n, 4) x, y, z, heading: the leaderboard's dense route, about 1 m apart
    options: Array  # (n,) its RoadOption at each point
    geo_origin: Array  # (2,) the town's latitude and longitude, in degrees
    xml: str  # the `route` element as it was in the file, with its weathers and scenarios

    def __post_init__(self) -> None:
        settle(self, "options", np.int64, (len(settle(self, "points", float, (None, 4))),))
        settle(self, "geo_origin", float, (2,))
