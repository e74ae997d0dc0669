"""Showing the scene's signals on CARLA's traffic lights."""

from __future__ import annotations

from typing import Any

import numpy as np

from driving.geometry.polylines import line_poses
from driving.geometry.poses import LEVEL_GAP, to_local
from driving.scene.scene import Scene
from driving.scene.tracks import SignalState
from driving.simulators.carla.client import from_transform, import_carla
from driving.support.arrays import Array

_POLE_REACH = 100.0  # m from a light's pole to the lanes that it guards
# How far a light's waypoint may be from the start of a signal's lane: along it (m), across it (m), and turned (rad).
_ALONG, _ACROSS, _TURNED = 20.0, 2.0, 0.8
_NAMES = {SignalState.GREEN: "Green", SignalState.YELLOW: "Yellow", SignalState.RED: "Red", SignalState.UNKNOWN: "Off"}


class Lights:
    """A signal guards one lane and a light several, so a light shows the route's lane if it guards that."""

    def __init__(self, world: Any, scene: Scene) -> None:
        world.freeze_all_traffic_lights(True)
        lanes, guarded = scene.road_map.lanes, scene.signals.lane
        signals = [s for s, lane in enumerate(guarded) if len(lanes.centre[lane])]
        starts = {s: (line_poses(lanes.centre[guarded[s]][:2])[0], lanes.centre[guarded[s]][0, 2]) for s in signals}
        lights, places = _lights_near(world, np.reshape([pose[:2] for pose, _ in starts.values()], (-1, 2)))
        self._pairs: dict[int, tuple[Any, int]] = {}  # a light and its signal, by the light's id
        self._shown: dict[int, int] = {}
        self.missing = 0  # signals on the route for which the server has no light
        for signal in sorted(signals, key=lambda s: guarded[s] not in scene.route.lanes):
            place = _nearest_place(places, *starts[signal])
            if place is None:
                self.missing += int(guarded[signal] in scene.route.lanes)
            else:
                self._pairs.setdefault(lights[place].id, (lights[place], signal))

    def show(self, states: Array) -> None:
        """`states` (S,) has a SignalState for each of the scene's signals."""
        for key, (light, signal) in self._pairs.items():
            if self._shown.get(key) != states[signal]:
                self._shown[key] = int(states[signal])
                light.set_state(getattr(import_carla().TrafficLightState, _NAMES[SignalState(states[signal])]))


def _lights_near(world: Any, points: Array) -> tuple[list[Any], Array]:
    """For each place on a lane that a light governs: the light, and the place's x, y, z and heading (n, 4)."""
    lights, places = [], []
    for light in world.get_actors().filter("traffic.traffic_light*") if len(points) else ():
        if np.hypot(*(points - from_transform(light.get_transform())[:2]).T).min() <= _POLE_REACH:
            for waypoint in [*light.get_stop_waypoints(), *light.get_affected_lane_waypoints()]:
                if waypoint is not None:
                    lights.append(light)
                    places.append(from_transform(waypoint.transform))
    return lights, np.reshape(places, (-1, 4))


def _nearest_place(places: Array, start: Array, z: float) -> int | None:
    offsets = np.abs(to_local(places[:, [0, 1, 3]], start))
    fits = (offsets <= (_ALONG, _ACROSS, _TURNED)).all(1) & (np.abs(places[:, 2] - z) <= LEVEL_GAP)
    return int(np.argmin(np.where(fits, offsets[:, 0] + offsets[:, 1], np.inf))) if fits.any() else None
