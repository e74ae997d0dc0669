"""Where the ego is asked to go."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from driving.geometry.path import ARC, PathIndex, make_path, project_points
from driving.geometry.polylines import arc_lengths, interpolate
from driving.geometry.poses import LEVEL_GAP, wrap_angles
from driving.support.arrays import AUTO, Array, checked, settle
from driving.support.errors import InputError

MAX_LENGTH = 200_000.0  # m; scores and planners sample a route every metre or less


def require_route_length(metres: float, what: str = "the route") -> None:
    if metres > MAX_LENGTH:
        raise InputError(
            f"{what} is {metres / 1000:,.0f} km long, and the limit is {MAX_LENGTH / 1000:.0f} km. "
            "Shorten it, or check that its coordinates are in metres."
        )


@dataclass(frozen=True, eq=False)
class Route:
    centerline: Array  # (N, 3) world x, y, heading; points may repeat
    lanes: Array  # (n,) the map's lanes that count as on the route, those beside the centerline among them
    speed_limit: Array = AUTO  # (N,) m/s, NaN if unknown
    z: Array = AUTO  # (N,) height of the road (m)
    follows_lanes: bool = True  # False: no lanes fit the logged drive, so the centerline is that drive itself
    goal: float | None = None  # m along the centerline. The scene ends when the ego's centre is past it.
    # What a nuPlan scenario tells its planner:
    roadblocks: Array | None = None  # (n,) one lane of each of the log's roadblocks, in the log's order
    mission_goal: Array | None = None  # (3,) a world pose of the rear axle

    def __post_init__(self) -> None:
        centerline = settle(self, "centerline", float, (None, 3))
        if not (length := arc_lengths(centerline)[-1]):
            raise InputError("Route.centerline needs at least two different points")
        require_route_length(length, "Route.centerline")
        self.__dict__["goal"] = None if self.goal is None else float(checked("Route.goal", self.goal, float, ()))
        require_route_length(abs(self.goal or 0.0), "the way to Route.goal")
        settle(self, "lanes", np.int64, (None,))
        if self.roadblocks is not None and not np.isin(settle(self, "roadblocks", np.int64, (None,)), self.lanes).all():
            raise InputError("Route.roadblocks must be among Route.lanes")
        if self.mission_goal is not None:
            settle(self, "mission_goal", float, (3,))
        settle(self, "z", float, (len(centerline),), 0.0)
        if (settle(self, "speed_limit", float, (len(centerline),), np.nan, allow_nan=True) <= 0).any():
            raise InputError("Route.speed_limit must be positive, or NaN where it is unknown")

    @cached_property
    def path_index(self) -> PathIndex:
        return make_path(self.centerline, self.z)

    @property
    def arcs(self) -> Array:
        """(N,) metres along the centerline."""
        return self.path_index.segments[:, ARC]

    def progress(self, points: Array) -> Array:
        """Metres along the centerline to where it is nearest each world point (n, 2)."""
        return project_points(self.path_index, np.asarray(points))[0]

    def poses_at(self, progress: Array) -> Array:
        """World poses (n, 3) at these metres along the centerline, held at its ends."""
        path = self.path_index
        poses = interpolate(progress, path.segments[:, ARC], np.column_stack([path.segments[:, :2], path.heading]))
        poses[..., 2] = wrap_angles(poses[..., 2])
        return poses

    def index_at(self, progress: Array) -> Array:
        return np.minimum(np.searchsorted(self.arcs, progress), len(self.z) - 1)

    @cached_property
    def height_range(self) -> tuple[float, float]:
        return float(self.z.min()), float(self.z.max())

    def on_level(self, points: Array, z: Array) -> Array:
        """Which things at points (n, 2) and heights (n,) the ego could touch, driving the route past them."""
        low, high = self.height_range
        level = (z - low <= LEVEL_GAP) & (high - z <= LEVEL_GAP)
        if not level.all():
            unsure = ~level
            level[unsure] = np.abs(z[unsure] - self.z[self.index_at(self.progress(points[unsure]))]) <= LEVEL_GAP
        return level
