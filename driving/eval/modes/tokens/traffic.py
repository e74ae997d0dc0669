"""NAVSIM 2.2's reactive traffic: nuPlan's vehicles, which here stop at the end of their first lane."""

from __future__ import annotations

import math

import numpy as np
import shapely

from driving.compiled.jit import kernel
from driving.geometry.boxes import overlap
from driving.geometry.polylines import Polylines, arc_lengths
from driving.geometry.poses import DT, shifted
from driving.geometry.vehicle import VX, VY
from driving.logs.nuplan_map import CityMap
from driving.metrics.pdm.frame import AGENT_STEPS, STATES
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind
from driving.support.arrays import Array
from driving.traffic.nuplan_idm.snapping import boxes_of, snap
from driving.traffic.nuplan_idm.step import advance_vehicles, start_vehicles
from driving.traffic.nuplan_idm.tables import VEHICLE_COLUMNS, LaneTraffic, make_lane_traffic
from driving.traffic.tables import PRESENT, Traffic, agent_box, make_traffic

_SNAP = 3.0  # m
_PARKED = 0.1  # m/s


class ReactiveTraffic:
    """Only the vehicles of the frame itself take part. Other kinds replay the log, and no vehicle sees them."""

    def __init__(self, scene: Scene, city: CityMap) -> None:
        assert scene.token is not None
        self.tracks = tracks = scene.tracks.select(steps=slice(scene.start, scene.start + STATES)).padded(AGENT_STEPS)
        self._vehicle, self._ego, self._now = scene.vehicle, scene.ego[scene.start], scene.token.labelled_now
        self._ego_size = np.array([scene.vehicle.length, scene.vehicle.width])
        vehicles, first = self._now[tracks.kind[self._now] == AgentKind.VEHICLE], tracks.states[:, 0]
        lanes: list[tuple[Array, float]] = []
        lanes_of, parked = {}, []
        for track, found in zip(vehicles.tolist(), city.lanes_at(first[vehicles, :2])):
            if found:
                lanes_of[track] = range(len(lanes), len(lanes) + len(found))
                lanes += found
            elif found is None and math.hypot(*first[track, 3:]) < _PARKED:
                parked.append(track)
        centres, limits = [centre for centre, _ in lanes], np.array([limit for _, limit in lanes])
        lines = np.array([shapely.linestrings(centre) for centre in centres], object)
        ego = boxes_of(scene.vehicle.centres(self._ego), self._ego_size)
        snapped, far = snap(lanes_of, lines, limits, first, tracks.size, [ego], _SNAP)
        self._parked = vehicles[np.isin(vehicles, parked + far)]
        self._lanes = make_lane_traffic(Polylines.of(centres, 3), limits, snapped, np.zeros(0, np.int64))
        nobody = np.zeros((len(tracks), 1))
        self._traffic = make_traffic(first[:, None], nobody, nobody, tracks.size, np.zeros((0, 1)), {})

    def react(self, ego_boxes: Array) -> tuple[Array, Array]:
        """The tracks' states (A, AGENT_STEPS, 5) and presence, given the poses (41, 3) of the ego's box."""
        tracks = self.tracks
        states, valid = tracks.states.copy(), tracks.valid & (tracks.kind != AgentKind.VEHICLE)[:, None]
        late = valid[:, 0] & ~np.isin(np.arange(len(tracks)), self._now)
        states[late, 1, 3:], valid[:, 0] = states[late, 0, 3:], False
        valid[self._now, 0] = True
        # The vehicles see the ego one step late, and with its box centred on the rear axle.
        axles = shifted(ego_boxes, -self._vehicle.centre_offset)
        speeds = np.diff(arc_lengths(axles)) / DT
        speeds[0] = math.hypot(self._ego[VX], self._ego[VY])
        ego = np.column_stack([axles[:-1], speeds])
        live = self._traffic.log[0].copy(), np.empty((len(self._lanes.starts), VEHICLE_COLUMNS))
        _react(self._lanes, self._traffic, ego, self._ego_size / 2, self._parked, *live, states, valid)
        return states, valid


@kernel
def _react(
    lanes: LaneTraffic,
    traffic: Traffic,
    ego: Array,
    halves: Array,
    parked: Array,
    agents: Array,
    vehicles: Array,
    states: Array,
    valid: Array,
) -> None:
    """From the ego's poses and speeds (40, 4), and its half length and width."""
    start_vehicles(lanes, traffic, agents, vehicles)
    for k in range(1, len(ego) + 1):
        x, y, heading, speed = ego[k - 1]
        box = x, y, math.cos(heading), math.sin(heading), halves[0], halves[1]
        for i in parked:
            agents[i, PRESENT] = 0.0
        advance_vehicles(lanes, traffic, k, agents, vehicles, (box, speed, 0.0, 0.0, 0))
        for i in range(len(agents)):
            if agents[i, PRESENT]:
                states[i, k, 0], states[i, k, 1], states[i, k, 2], valid[i, k] = (
                    agents[i, 0],
                    agents[i, 1],
                    agents[i, 2],
                    True,
                )
        for i in parked:
            hidden = False  # while another vehicle overlaps it
            for j in range(len(agents)):
                if agents[j, PRESENT] and overlap(agent_box(traffic, agents, i), agent_box(traffic, agents, j)):
                    hidden = True
            agents[i, PRESENT], valid[i, k] = not hidden, not hidden
            for column in range(0 if hidden else states.shape[2]):
                states[i, k, column] = states[i, 0, column]
