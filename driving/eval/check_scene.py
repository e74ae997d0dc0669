"""The scene and plans of `driving doctor`, with the scores that the official NAVSIM code gave them.

Any change here needs new official values: `benchmarks/navsim_cases.py` writes the case for that.
"""

from __future__ import annotations

import numpy as np

from driving.geometry.poses import DT, directions, shifted
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.centerline import route_along
from driving.scene.road_map import AreaKind, Lanes, RoadMap
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind, Signals, SignalState, Tracks
from driving.support.arrays import Array

_RADIUS = 90.0  # m; the road bends left
_TIMES = DT * np.arange(-20, 51)

# NAVSIM 1.1 and 2.2, with the human filter and without extended comfort.
OFFICIAL = {
    "pdms": [1.0, 0.943117482, 0.836565279, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.710962643],
    "epdms": [1.0, 0.951243556, 0.859913096, 0.0, 0.0, 0.0, 0.0, 0.0, 0.5, 0.0, 0.0, 0.609396551],
}


def _on_road(arc: Array, left: float = 0.0) -> Array:
    """World poses beside the ego's lane."""
    angle = np.asarray(arc) / _RADIUS + 0.4
    centre = np.array([1000.0, -500.0]) + _RADIUS * directions(angle - np.pi / 2)
    return shifted(np.column_stack([centre, angle]), 0.0, left)


def _agent(arc: float, left: float, speed: float) -> Array:
    poses = _on_road(arc + speed * _TIMES, left)
    states = np.column_stack([poses, speed * directions(poses[:, 2])])
    states[:, 2] += np.pi * (speed < 0)
    return states


def check_scene() -> Scene:
    """Two lanes with oncoming traffic, a slow leader, a cone on the shoulder, and a red light 36 m ahead."""
    pieces = [np.linspace(start, end, 25) for start, end in ((-40, 36), (36, 50), (50, 110))]
    centre = [_on_road(arcs)[:, :2] for arcs in pieces] + [_on_road(arcs[::-1], 3.5)[:, :2] for arcs in pieces]
    junction = np.array([False, True, False] * 2)
    links = np.array([(0, 1), (1, 2), (5, 4), (4, 3)])
    lanes = Lanes(centre, links=links, in_junction=junction, speed_limit=np.full(6, 12.0))  # type: ignore[arg-type]
    areas = [
        np.concatenate([_on_road(arcs, -4.5), _on_road(arcs[::-1], 6.0)])[:, :2]
        for arcs in (np.linspace(-40, 110, 60), pieces[1])
    ]
    road_map = RoadMap(lanes, areas, np.array([AreaKind.ROAD, AreaKind.JUNCTION]))  # type: ignore[arg-type]
    tracks = Tracks(
        np.array([_agent(24.0, 0.0, 5.5), _agent(75.0, 3.5, -6.0), _agent(22.0, -2.6, 0.0)]),
        np.array([(4.6, 1.9, 1.5), (4.6, 1.9, 1.5), (0.4, 0.4, 0.8)]),
        np.array([AgentKind.VEHICLE, AgentKind.VEHICLE, AgentKind.CONE]),
    )
    signals = Signals(np.array([1]), np.array([[SignalState.RED]]))
    return Scene("check", _on_road(7.0 * _TIMES), road_map, route_along(lanes, [0, 1, 2]), tracks, signals)


def check_plans() -> Array:
    """(12, 8, 3) arcs at constant acceleration, chosen so that every sub-score fails at least once."""
    bend = 1 / _RADIUS
    shapes = [(0.0, bend), (-0.8, bend), (-1.7, bend), (0.7, bend), (1.6, bend), (3.5, bend)]
    shapes += [(0.0, 0.002), (0.0, -0.012), (0.0, 0.016), (0.0, 0.024), (-0.5, 0.06), (-6.0, bend)]
    plans = []
    for acceleration, curvature in shapes:
        times = np.minimum(NAVSIM_TIMES, -7.0 / acceleration) if acceleration < 0 else NAVSIM_TIMES
        turn = curvature * (7.0 * times + acceleration * times**2 / 2)
        plans.append(np.column_stack([np.sin(turn) / curvature, (1 - np.cos(turn)) / curvature, turn]))
    return np.array(plans)
