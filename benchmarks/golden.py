"""A golden case's input arrays as a Scene. Shared by the benchmarks and the tests."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from driving.geometry.vehicle import Vehicle
from driving.scene.road_map import AreaKind, Lanes, RoadMap
from driving.scene.route import Route
from driving.scene.scene import NavsimInputs, Scene
from driving.scene.tracks import Signals, SignalState, Tracks

# The cases' layers 0 and 1 are lanes and connectors.
AREA_OF_LAYER = {2: AreaKind.JUNCTION, 3: AreaKind.ROAD, 4: AreaKind.ROAD, 5: AreaKind.CAR_PARK}
START = 5  # the scene's first step is the previous frame, which extended comfort needs


def case_scene(path: Path) -> Scene:
    with np.load(path, allow_pickle=False) as case:
        rings = np.split(case["polygon_xy"], case["polygon_offsets"][1:-1])
        layer = case["polygon_layer"]
        lanes, areas = np.flatnonzero(layer < 2), np.flatnonzero(layer >= 2)
        road_map = RoadMap(
            Lanes([np.zeros((0, 3))] * len(lanes), outline=[rings[i] for i in lanes], in_junction=layer[lanes] == 1),
            areas=[rings[i] for i in areas],
            area_kind=[AREA_OF_LAYER[kind] for kind in layer[areas]],
        )
        centerline, size = case["centerline"], case["agent_size"]
        limits = np.full(len(centerline), case["speed_limit"])
        red = np.where(case["red_light_active"], SignalState.RED, SignalState.UNKNOWN)
        return Scene(
            id=path.stem,
            ego=np.vstack([np.tile(case["prev_ego_state"], (START, 1)), case["ego_state"]]),
            road_map=road_map,
            route=Route(centerline, np.flatnonzero(case["polygon_on_route"][lanes]), limits),
            tracks=Tracks(
                _from_start(case["agent_states"]),
                np.column_stack([size, np.full(len(size), 1.5)]),
                case["agent_type"],
                _from_start(case["agent_valid"]),
            ),
            signals=Signals(np.searchsorted(lanes, case["red_light_polygon"]), _from_start(red)),
            vehicle=Vehicle(*case["vehicle"]),
            start=START,
            steps=50,
            navsim=NavsimInputs(
                case["reference_plan"], case["human_plan"], case["history_states"], case["history_time_us"]
            ),
        )


def _from_start(values: np.ndarray) -> np.ndarray:
    return np.pad(values, [(0, 0), (START, 0)] + [(0, 0)] * (values.ndim - 2))
