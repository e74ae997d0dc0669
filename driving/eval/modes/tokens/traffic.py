"""NAVSIM 2.2's reactive traffic: vehicles snap to a lane of nuPlan's map, and follow it by IDM as far as its end."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import shapely

from driving.geometry.boxes import corners
from driving.geometry.polylines import arc_lengths
from driving.geometry.poses import DT, shifted
from driving.geometry.vehicle import VX, VY
from driving.logs.nuplan_map import CityMap
from driving.metrics.pdm.frame import AGENT_STEPS, STATES
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind
from driving.support.arrays import Array

_FALLBACK_SPEED = 10.0  # m/s
_GAP, _HEADWAY, _ACCELERATION, _BRAKING = 1.0, 1.5, 1.0, 2.0  # m, s, m/s², m/s²
_RADIUS, _SNAP = 100.0, 3.0  # m
_PARKED = 0.1  # m/s
_HEADING_SPAN = 0.5  # m of a lane that give its heading


def _box(pose: Any, size: Any) -> Any:
    return shapely.polygons(corners(np.asarray(pose, float), size[0], size[1]))


def _nearest_pose(line: Any, point: Any) -> tuple[float, list[float]]:
    """How far along a lane's centre line the point is, and the pose there."""
    arc = line.project(point)
    here, ahead = line.interpolate(arc), line.interpolate(arc + _HEADING_SPAN)
    start, end = (line.interpolate(arc - _HEADING_SPAN), here) if here == ahead else (here, ahead)
    return arc, [here.x, here.y, math.atan2(end.y - start.y, end.x - start.x)]


class _Rail:
    """A vehicle's lane. NAVSIM drops the last point of its centre line."""

    def __init__(
        self, track: int, size: Array, centre: Array, limit: float, arc: float, speed: float, box: Any
    ) -> None:
        self.track, self.size, self.limit, self.start = track, size, limit, (arc, speed, box)
        steps = np.diff(centre, axis=0)
        headings, kept = np.arctan2(steps[:, 1], steps[:, 0]), max(len(centre) - 1, 2)
        self._points, self._arcs = centre[:kept], arc_lengths(centre)[:kept]
        self._headings, self.end = np.unwrap(np.append(headings, headings[-1])[:kept]), float(self._arcs[-1])

    def pose(self, arc: float) -> list[float]:
        return [float(np.interp(arc, self._arcs, values)) for values in (*self._points.T, self._headings)]

    def strip(self, start: float, end: float) -> Any:
        """The lane between two distances along it, as wide as the vehicle."""
        start, end = max(start, 0.0), min(end, self.end)
        inner = self._points[(self._arcs > start) & (self._arcs < end)]
        points = self._points[-2:] if start >= self.end else [self.pose(start)[:2], *inner, self.pose(end)[:2]]
        return shapely.buffer(shapely.linestrings(points), self.size[1] / 2, cap_style="flat")


class ReactiveTraffic:
    """Only the vehicles of the frame itself take part. Other kinds replay the log, and no vehicle sees them."""

    def __init__(self, scene: Scene, city: CityMap) -> None:
        assert scene.token is not None
        self.tracks = tracks = scene.tracks.select(steps=slice(scene.start, scene.start + STATES)).padded(AGENT_STEPS)
        self._vehicle, self._ego, self._now = scene.vehicle, scene.ego[scene.start], scene.token.labelled_now
        self._ego_size = scene.vehicle.length, scene.vehicle.width
        self._rails: list[_Rail] = []
        self._parked: list[int] = []
        taken, limit = [_box(scene.vehicle.centres(self._ego), self._ego_size)], _FALLBACK_SPEED
        for track in self._now[tracks.kind[self._now] == AgentKind.VEHICLE].tolist():
            state, size = tracks.states[track, 0], tracks.size[track]
            point, speed = shapely.Point(state[:2]), math.hypot(*state[3:])
            lanes = city.lanes_at(point)
            if not lanes:
                self._parked += [track] * (lanes is None and speed < _PARKED)
                continue
            fits = [(*_nearest_pose(shapely.linestrings(centre), point), centre, its) for centre, its in lanes]
            # NAVSIM does not wrap this difference of headings.
            arc, pose, centre, own_limit = min(fits, key=lambda fit: abs(fit[1][2] - state[2]))
            if math.dist(pose[:2], state[:2]) > _SNAP:
                self._parked.append(track)
            elif not shapely.intersects(box := _box(pose, size), taken).any():
                taken.append(box)
                limit = limit if math.isnan(own_limit) else own_limit  # without one, the last vehicle's
                self._rails.append(_Rail(track, size, centre, limit, arc, speed, box))

    def react(self, ego_boxes: Array) -> tuple[Array, Array]:
        """The tracks' states (A, AGENT_STEPS, 5) and presence, given the poses (41, 3) of the ego's box."""
        tracks, rails = self.tracks, self._rails
        states, valid = tracks.states.copy(), tracks.valid & (tracks.kind != AgentKind.VEHICLE)[:, None]
        late = valid[:, 0] & ~np.isin(np.arange(len(tracks)), self._now)
        states[late, 1, 3:], valid[:, 0] = states[late, 0, 3:], False
        valid[self._now, 0] = True
        # The vehicles see the ego one step late, and with its box centred on the rear axle.
        axles = shifted(ego_boxes, -self._vehicle.centre_offset)
        ego_speeds = np.diff(arc_lengths(axles)) / DT
        ego_speeds[0] = math.hypot(self._ego[VX], self._ego[VY])
        arcs, speeds, shapes = ([rail.start[i] for rail in rails] + [0.0] for i in range(3))
        poses = [rail.pose(arc) for rail, arc in zip(rails, arcs)] + [[]]
        parked = [_box(states[track, 0, :3], tracks.size[track]) for track in self._parked]
        active = list(range(len(rails)))
        for k in range(1, STATES):
            poses[-1], speeds[-1], shapes[-1] = axles[k - 1], ego_speeds[k - 1], _box(axles[k - 1], self._ego_size)
            active, boxes = [i for i in active if math.dist(poses[i][:2], poses[-1][:2]) <= _RADIUS], []
            for i in active:
                rail, speed = rails[i], speeds[i]
                leader, gap = _leader(i, [*active, -1], shapes, rail.strip(arcs[i], rail.end))
                lead_speed = 0.0 if leader is None else speeds[leader] * math.cos(poses[leader][2] - poses[i][2])
                gap = rail.end - arcs[i] - rail.size[0] / 2 if leader is None else gap
                arcs[i] += DT * speed
                speeds[i] = max(speed + DT * _acceleration(speed, rail.limit, lead_speed, gap), 0.0)
                poses[i], half = rail.pose(arcs[i]), rail.size[0] / 2
                boxes.append(_box(poses[i], rail.size))
                shapes[i] = shapely.union(rail.strip(arcs[i] - half, arcs[i] + half + _HEADWAY * speeds[i]), boxes[-1])
                states[rail.track, k, :3], valid[rail.track, k] = poses[i], True
            for track, box in zip(self._parked, parked):
                if not shapely.intersects(box, boxes).any():
                    boxes.append(box)
                    states[track, k], valid[track, k] = states[track, 0], True
        return states, valid


def _leader(own: int, present: list[int], shapes: list[Any], corridor: Any) -> tuple[int | None, float]:
    """The nearest of the others in the corridor, and how far it is. Spatial indices settle ties, as in NAVSIM."""
    hits = shapely.STRtree([shapes[i] for i in present]).query(corridor, "intersects")
    others = [present[hit] for hit in hits if present[hit] != own]
    if not others:
        return None, math.inf
    nearest = others[shapely.STRtree([shapes[i] for i in others]).nearest(shapes[own]) if len(others) > 1 else 0]
    return nearest, shapes[own].distance(shapes[nearest])


def _acceleration(speed: float, limit: float, lead_speed: float, gap: float) -> float:
    wanted = _GAP + _HEADWAY * speed + speed * (speed - lead_speed) / (2 * math.sqrt(_ACCELERATION * _BRAKING))
    push = _ACCELERATION * (1 - (speed / limit) ** 4 - (wanted / max(gap, _GAP)) ** 2)
    return min(max(push, -_BRAKING), _ACCELERATION)
