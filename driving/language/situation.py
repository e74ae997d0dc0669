"""The ego and the road users around it, measured along its route. It holds nothing that a planner may not know."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from driving.geometry.poses import directions, to_local
from driving.geometry.vehicle import VX, Vehicle
from driving.language.answers import KINDS
from driving.scenarios.hazards.site import TOP_SPEED
from driving.scene.observation import SIGHT, Observation
from driving.scene.rollout import Rollout
from driving.scene.route import Route
from driving.scene.scene import Scene
from driving.scene.tracks import Tracks
from driving.support.arrays import Array
from driving.traffic.tables import bend_speeds

_ARCS = np.arange(-30.0, 101.0, 2.0)  # m along the route, from the ego
_TIMES = np.arange(0.0, 5.1, 1.0)  # s, over which a road user is taken to keep its velocity
_HIT_TIMES, _SURGE = np.arange(0.25, 4.1, 0.25), 2.0  # s, and m/s²
_PACE, _CORNERING = 0.97, 1.5  # of the speed limit, and m/s², as for the expert
_STANDS = 0.3  # m/s
_CLEAR = 0.3  # m beside the ego, within which something is in its way


class RoadUser(NamedTuple):
    agent: int  # its index among the situation's agents
    name: str  # one of answers.NAMES
    ahead: float  # m along the route, from the ego's front to its near end
    left: float  # m from the centerline to its centre
    speed: float  # m/s
    motion: str
    enters: float  # s until it is in the ego's way at its present velocity, or infinity
    hits: float  # s until the ego would touch it, by speeding up along the route; or infinity
    point: tuple[float, float]  # its centre in the ego frame (m)


@dataclass(frozen=True, eq=False)
class Situation:
    ego: Array  # (11,) world frame
    vehicle: Vehicle
    route: Route
    progress: float  # m along the route
    agents: Tracks  # whose last step is now

    @classmethod
    def observed(cls, seen: Observation) -> Situation:
        return cls(seen.ego, seen.vehicle, seen.route, seen.route_progress, seen.agents)

    @classmethod
    def of_rollout(cls, scene: Scene, state: Rollout) -> Situation:
        assert state.live is not None
        return cls(state.ego[-1].copy(), scene.vehicle, scene.route, state.live.ego_arc, state.agents)

    @property
    def speed(self) -> float:
        return max(float(self.ego[VX]), 0.0)

    @cached_property
    def route_points(self) -> Array:
        """(16, 2) in the ego frame, 5 m apart, as in an observation's features."""
        return to_local(self.route.poses_at(self.progress + 5.0 * np.arange(16)), self.ego)[:, :2]

    @cached_property
    def limit(self) -> float:
        """m/s, or NaN where the map has none."""
        return float(self.route.speed_limit[self.route.index_at(np.array([self.progress]))[0]])

    @cached_property
    def top_speed(self) -> float:
        """m/s that the limit allows, or that is ours where there is none."""
        return TOP_SPEED if math.isnan(self.limit) else _PACE * self.limit

    @cached_property
    def road_speed(self) -> float:
        """m/s that the limit and the bends allow a second from now."""
        bends = bend_speeds(_ARCS, np.unwrap(self._line[:, 2]), _CORNERING)
        return min(self.top_speed, float(np.interp(self.speed, _ARCS, bends)))

    @cached_property
    def _line(self) -> Array:
        """(n, 3) the route's poses at _ARCS in the ego frame. It goes straight on beyond its ends."""
        arcs = self.progress + _ARCS
        poses = to_local(self.route.poses_at(arcs), self.ego)
        poses[:, :2] += (arcs - arcs.clip(0.0, self.route.arcs[-1]))[:, None] * directions(poses[:, 2])
        return poses

    def along_route(self, points: Array) -> tuple[Array, Array, Array]:
        """For points (..., 2) in the ego frame: metres along the route and to its left, and its heading there."""
        nearest = np.square(points[..., None, :] - self._line[:, :2]).sum(-1).argmin(-1)
        gap, heading = points - self._line[nearest, :2], self._line[nearest, 2]
        cos, sin = np.cos(heading), np.sin(heading)
        return _ARCS[nearest] + gap[..., 0] * cos + gap[..., 1] * sin, gap[..., 1] * cos - gap[..., 0] * sin, heading

    @cached_property
    def road_users(self) -> list[RoadUser]:
        """Those in sight. First come those that the ego would hit, then others in its way, and then the nearest."""
        agents, vehicle = self.agents, self.vehicle
        now = agents.states[:, -1]
        rows = np.flatnonzero(agents.valid[:, -1] & (np.hypot(*(now[:, :2] - self.ego[:2]).T) < SIGHT))
        rows = rows[self.route.on_level(now[rows, :2], agents.z[rows, -1])]
        poses = to_local(now[rows, :3], self.ego)
        velocities = to_local(now[rows, 3:], np.array([0.0, 0.0, self.ego[2]]))
        arcs, lefts, headings = self.along_route(poses[:, None, :2] + _TIMES[:, None] * velocities[:, None])
        (length, width), turn = agents.size[rows, :2].T, poses[:, 2] - headings[:, 0]
        along, across, speeds = np.cos(turn), np.abs(np.sin(turn)), np.hypot(*velocities.T)
        ahead = arcs[:, 0] - vehicle.front - (length * np.abs(along) + width * across) / 2
        reach = (length * across + width * np.abs(along) + vehicle.width) / 2 + _CLEAR
        # One that keeps to its own lane would seem to enter ours in a bend, and a quick one may cross between samples.
        sides = np.where((across < 0.1)[:, None], lefts[:, :1], lefts)
        crosses = sides * np.roll(sides, 1, axis=1) * (_TIMES > 0) < 0
        in_the_way = ((np.abs(sides) < reach[:, None]) | crosses) & (arcs > 0.5 * self.speed * _TIMES)
        first, meets = in_the_way.argmax(1), in_the_way.any(1)
        soon = np.abs(np.linspace(arcs[:, 0], arcs[:, 3] - 3.0 * self.speed, 4)).min(0)
        near = 30.0 + 0.4 * soon + 4.0 * np.abs(sides[:, :4]).min(1) + 15.0 * (speeds < _STANDS) * (length > 2.0)
        rank = np.where(meets, 0.7 * arcs[np.arange(len(rows)), first] + 3.0 * first, near + 25.0 * (arcs[:, 0] < 0))
        hits = self._hits(poses, velocities, length, width)
        rank = np.where(hits < math.inf, hits - 100.0, rank)
        return [
            RoadUser(
                int(rows[n]),
                f"{KINDS[min(agents.kind[rows[n]], len(KINDS) - 1)]} {_place(arcs[n, 0], lefts[n, 0], reach[n])}",
                float(ahead[n]),
                float(lefts[n, 0]),
                float(speeds[n]),
                _motion(speeds[n], along[n]),
                float(_TIMES[first[n]]) if meets[n] else math.inf,
                float(hits[n]),
                (float(poses[n, 0]), float(poses[n, 1])),
            )
            for n in np.argsort(rank, kind="stable").tolist()
        ]

    def _hits(self, poses: Array, velocities: Array, length: Array, width: Array) -> Array:
        """(n,) for boxes in the ego frame. The ego is three circles, which keep their offset from the route."""
        speeds = np.minimum(self.speed + _SURGE * _HIT_TIMES, max(self.road_speed, self.speed))
        arcs = (speeds * _HIT_TIMES[0]).cumsum()[:, None] + np.linspace(0.0, self.vehicle.front, 3)  # (T, 3)
        x, y, heading = (np.interp(arcs, _ARCS, column) for column in (*self._line.T[:2], np.unwrap(self._line[:, 2])))
        left = self.along_route(np.zeros(2))[1]
        circles = np.stack([x - left * np.sin(heading), y + left * np.cos(heading)], axis=-1)
        gaps = circles - (poses[:, None, :2] + _HIT_TIMES[:, None] * velocities[:, None])[:, :, None]  # (n, T, 3, 2)
        outside = [
            (np.abs((gaps * directions(poses[:, 2] + turn)[:, None, None]).sum(-1)) - size[:, None, None] / 2).clip(0)
            for turn, size in ((0.0, length), (math.pi / 2, width))
        ]
        touches = (np.hypot(*outside) < self.vehicle.width / 2 + _CLEAR).any(-1)
        is_following = (poses[:, 0] < 0) & (np.abs(poses[:, 1]) < self.vehicle.width)  # it will brake for the ego
        return np.where(touches.any(1) & ~is_following, _HIT_TIMES[touches.argmax(1)], math.inf)


def _place(arc: float, left: float, reach: float) -> str:
    if arc < -3.0:
        return "behind"
    return "ahead" if abs(left) < reach else "left" if left > 0 else "right"


def _motion(speed: float, along: float) -> str:
    return "standing" if speed < _STANDS else "same way" if along > 0.7 else "oncoming" if along < -0.7 else "crossing"
