"""Moments of a running simulator that can be rearranged, drawn, and judged from their state."""

from __future__ import annotations

import numpy as np

from driving.geometry.poses import LEVEL_GAP, shifted
from driving.geometry.vehicle import VX as SPEED
from driving.rasterizer.frames import on_road
from driving.scene.tracks import FIRST_STATIC_KIND, AgentKind
from driving.simulators.views import Views
from driving.support.arrays import Array
from driving.traffic.tables import COS, HEADING, PRESENT, SIN, VX, VY, X, Y, Z

COLLISION = FIRST_STATIC_KIND + 1  # the last of the causes
_NEAR, _FAR = 3.0, 14.0  # m ahead of the bumper, between which the danger fades
_BESIDE = 0.3, 0.9  # m to the side, likewise
_NEXT = np.array([4.0, 1.5, 3.0, 0.0])  # m that each kind is taken to be about to move
_LESS_SURE = 0.7


class Moments:
    """Copies of some rows (n,). Each method that rearranges them changes the copies alone."""

    def __init__(self, views: Views, rows: Array) -> None:
        simulator = views.simulator
        self._views, self._frames = views, views.frames(rows)
        self._ego, self._progress = simulator.state.ego[rows], simulator.state.progress[rows]
        self._agents, scenes = self._frames.agents, [simulator.scenes[row] for row in rows]
        self._halves = np.zeros((*self._agents.shape[:2], 2))
        self.kinds = np.full(self._agents.shape[:2], -1)  # (n, A); -1 pads
        for halves, kinds, scene in zip(self._halves, self.kinds, scenes):
            halves[: len(scene.tracks)], kinds[: len(scene.tracks)] = scene.tracks.size[:, :2] / 2, scene.tracks.kind
        self._body = np.array([(v.centre_offset, v.length / 2, v.width / 2) for v in (s.vehicle for s in scenes)])

    def draw(self) -> Array:
        """(n, H, W, 3) through the one view."""
        poses = on_road(self._frames.addresses, self._ego, self._progress)
        (images,) = self._views.rasterizer.draw_frames(self._frames._replace(poses=poses)).values()
        return images

    def shift_ego(self, left: Array, yaw: Array) -> None:
        self._ego[:, :3] = shifted(self._ego, 0.0, left)
        self._ego[:, HEADING] += yaw

    def rewind(self, seconds: float) -> None:
        """At constant velocities."""
        self._agents[..., [X, Y]] -= seconds * self._agents[..., [VX, VY]]
        back = -seconds * self._ego[:, SPEED]
        self._ego[:, :3] = shifted(self._ego, back)
        self._progress += back

    def place(self, rows: Array, agents: Array, gap: Array, left: Array, yaw: Array) -> None:
        """Put an agent in each of these rows: its tail `gap` metres from the ego's nose, if it were straight."""
        ahead = self._body[rows, 0] + self._body[rows, 1] + gap + self._halves[rows, agents, 0]
        poses = shifted(self._ego[rows], ahead, left)
        poses[:, HEADING] += yaw
        columns = {X: poses[:, 0], Y: poses[:, 1], HEADING: poses[:, 2], Z: self._frames.poses[rows, 2, 3], PRESENT: 1}
        for column, values in {**columns, COS: np.cos(poses[:, 2]), SIN: np.sin(poses[:, 2]), VX: 0, VY: 0}.items():
            self._agents[rows, agents, column] = values

    def danger(self) -> tuple[Array, Array]:
        """(n,) from 0 to 1, by what one frame can show; and (n,) its cause, as an index into `sentences.CAUSES`."""
        x, y, cos, sin, there = self._seen()
        if not there.shape[1]:
            return np.zeros(len(x)), np.zeros(len(x), int)
        kinds, (length, width) = np.clip(self.kinds, 0, FIRST_STATIC_KIND), self._halves.transpose(2, 0, 1)
        along = length * np.abs(cos) + width * np.abs(sin) + self._body[:, 1:2]
        across = length * np.abs(sin) + width * np.abs(cos) + self._body[:, 2:]

        def ahead(x: Array, y: Array) -> Array:
            return (
                (x > 0) * np.interp(x - along, (_NEAR, _FAR), (1, 0)) * np.interp(np.abs(y) - across, _BESIDE, (1, 0))
            )

        clearance = np.maximum(np.abs(x) - along, np.abs(y) - across)
        soon = _LESS_SURE * ahead(x + _NEXT[kinds] * cos, y + _NEXT[kinds] * sin)
        each = there * np.maximum.reduce([ahead(x, y), soon, np.interp(clearance, (0.1, 0.6), (1, 0))])
        worst = np.arange(len(x)), each.argmax(1)
        return each[worst], np.where((there & (clearance <= 0)).any(1), COLLISION, kinds[worst])

    def has_someone_vulnerable(self, reach: float, fov: float) -> Array:
        """(n,) a pedestrian or a cyclist is within this cone ahead."""
        x, y, _, _, there = self._seen()
        vulnerable = np.isin(self.kinds, (AgentKind.PEDESTRIAN, AgentKind.BICYCLE))
        return np.asarray((there & vulnerable & (np.hypot(x, y) < reach) & (np.abs(np.arctan2(y, x)) < fov / 2)).any(1))

    def _seen(self) -> tuple[Array, ...]:
        """(n, A) each, from the ego's centre: x, y, the heading's cosine and sine, and who is there."""
        dx, dy, yaw = (self._agents[..., :3] - self._ego[:, None, :3]).transpose(2, 0, 1)
        cos, sin = np.cos(self._ego[:, 2:3]), np.sin(self._ego[:, 2:3])
        x, y = cos * dx + sin * dy, cos * dy - sin * dx
        level = np.abs(self._agents[..., Z] - self._frames.poses[:, 2, 3:]) <= LEVEL_GAP
        there = (self._agents[..., PRESENT] > 0) & (self.kinds >= 0) & level
        return x - self._body[:, :1], y, np.cos(yaw), np.sin(yaw), there
