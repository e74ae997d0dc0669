"""Judging targets in a drive's world: exact tests of the poses themselves, and EPDMS's sub-scores of tracking them."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from driving.augment.drives import Drive
from driving.compiled.jit import kernel
from driving.geometry.grid import ON_ROUTE, PolygonGrid
from driving.geometry.poses import DT, cos_sin, shifted, wrap_angles
from driving.geometry.vehicle import AX, AY, HEADING, STEERING, VX, X, Y
from driving.metrics.pdm.frame import AGENT_STEPS, STATES, STEPS, V2, make_frame
from driving.metrics.pdm.motion import box_poses
from driving.metrics.pdm.pdm_closed import route_roles
from driving.metrics.pdm.scoring import SCORE_ROWS, SUB_SCORES, Prepared, score
from driving.scene.scene import Scene
from driving.scene.tracks import SignalState, Tracks
from driving.simulators.vector.stepping import is_off_road, overlapped_agent
from driving.support.arrays import Array, for_kernel
from driving.traffic.tables import Traffic, log_row

CLEAR, COLLISION, OFFROAD = range(3)
FAULTS = (None, "collision", "offroad")
# Extended comfort compares two plans in a row, and a target has none before it.
SCORE_NAMES = tuple(name for name in SUB_SCORES["epdms"] if name != "ec")
_ROWS = [SUB_SCORES["epdms"][name] for name in SCORE_NAMES]
# History comfort reads the past 1.5 s at 2 Hz, and interpolates 14 samples from that.
_SAMPLED = np.arange(-16, 0, 5)
_RESAMPLING = np.array([np.interp(np.arange(-16, -2), _SAMPLED, row) for row in np.eye(len(_SAMPLED))]).T
_MARGIN, _LEAD = 8.0, 3.0  # m that a target can be beside the drive, and s that it can be ahead or behind


class Judge:
    """`stride` is the steps between two poses of a target."""

    def __init__(self, drive: Drive, stride: int) -> None:
        scene = self._scene = drive.scene
        self._drive, self._stride = drive, stride
        self._times = DT * np.arange(stride, STATES, stride)
        self._heights = scene.route.z[drive.route_segments]
        self._arcs = scene.route.progress(scene.vehicle.centres(scene.ego))
        tracks = self._tracks = scene.tracks.padded(len(scene.ego) + AGENT_STEPS)
        self._valid = tracks.valid.copy()
        self._valid[tracks.valid] = scene.route.on_level(tracks.states[tracks.valid], tracks.z[tracks.valid])
        self._near = self._valid & _within_reach(scene, tracks)
        self._roles = route_roles(scene.road_map, scene.route)
        on_route = self._roles[scene.signals.lane] & ON_ROUTE != 0
        self._lights = scene.signals.lane[on_route]
        self._red = scene.signals.during(0, len(scene.ego) + STATES)[on_route] == SignalState.RED

    def faults(self, steps: Array, poses: Array) -> Array:
        """(n,) the first thing that goes wrong along world poses (n, K, 3+), a step apart from `steps` on.

        Any contact counts, whoever is at fault.
        """
        scene, out = self._scene, np.empty(len(steps), np.int64)
        vehicle, traffic = scene.vehicle, self._drive.simulator.staged[0].traffic
        body = vehicle.centre_offset, vehicle.length / 2, vehicle.width / 2
        arrays = self._heights[scene.start :], steps - scene.start, for_kernel(poses)
        _first_faults(traffic, scene.road_map.grid, body, *arrays, out)
        return out

    def moment(self, step: int, history: Array) -> Prepared:
        """For the scorer: an ego with this `history` (21, 11) at `step`. Progress is measured against the drive's."""
        scene, tracks, window = self._scene, self._tracks, slice(step, step + AGENT_STEPS)
        ego = history[-1].copy()
        ego[STEERING:] = 0.0  # as in NAVSIM
        past = history[_SAMPLED][:, [AX, AY, HEADING]]
        past[:, 2] = wrap_angles(past[:, 2] - ego[HEADING])
        present, red = self._near[:, window].any(1), self._red[:, step : step + STATES]
        lit = red.any(1)
        frame = make_frame(
            ego,
            scene.vehicle,
            tracks.states[present, window],
            self._valid[present, window],
            tracks.size[present],
            tracks.kind[present],
            previous_ego=(0,),
            history=_RESAMPLING @ past,
            forgiven=(SCORE_ROWS,),
            roles=self._roles,
            red_polygons=self._lights[lit],
            red_active=red[lit],
        )
        frame.reference[V2] = self._arcs[step + STEPS] - self._arcs[step]
        return Prepared(frame, scene.road_map.grid, scene.route.path_index)

    def scores(self, moment: Prepared, futures: Array) -> Array:
        """(n, SCORE_NAMES) of ego-frame poses (n, 41+, 3) from now on, of which the scorer sees a target's."""
        return score([moment], futures[None, :, self._stride : STATES : self._stride], self._times, V2)[_ROWS, 0].T

    def tracked(self, moment: Prepared, steering: float, future: Array) -> Array:
        """(41, 3) the world poses that the tracker makes of one future. As in closed loop, the wheels start turned."""
        moment.frame.ego[STEERING] = steering
        centres = box_poses(moment.frame, future[self._stride : STATES : self._stride], self._times)
        moment.frame.ego[STEERING] = 0.0
        return shifted(centres, -self._scene.vehicle.centre_offset)


def _within_reach(scene: Scene, tracks: Tracks) -> Array:
    """(A, T) where an agent is so near the drive that a tracked target or its time to collision may meet it."""
    extra = tracks.valid.shape[1] - len(scene.ego)
    ego = np.pad(scene.ego[:, : VX + 1], ((0, extra), (0, 0)), "edge")
    speeds = sliding_window_view(np.pad(np.abs(ego[:, VX]), AGENT_STEPS), 2 * AGENT_STEPS + 1).max(1)
    reach = _MARGIN + scene.vehicle.length + _LEAD * speeds + tracks.size[:, :2].sum(1, keepdims=True) / 2
    return np.hypot(tracks.states[..., X] - ego[:, X], tracks.states[..., Y] - ego[:, Y]) <= reach


def scored_fault(scores: Array) -> str | None:
    """What a target's sub-scores hold against its safety."""
    at_fault, astray = (scores[SCORE_NAMES.index(name)] < 1 for name in ("nc", "dac"))
    return FAULTS[COLLISION if at_fault else OFFROAD if astray else CLEAR]


@kernel
def _first_faults(
    traffic: Traffic,
    grid: PolygonGrid,
    body: tuple[float, float, float],
    heights: Array,
    steps: Array,
    poses: Array,
    out: Array,
) -> None:
    for n in range(len(poses)):
        out[n] = CLEAR
        for k in range(min(poses.shape[1], len(heights) - steps[n])):
            cos, sin = cos_sin(poses[n, k, HEADING])
            box = poses[n, k, X] + body[0] * cos, poses[n, k, Y] + body[0] * sin, cos, sin, body[1], body[2]
            if overlapped_agent(traffic, traffic.log[log_row(traffic, steps[n] + k)], box, heights[steps[n] + k]) >= 0:
                out[n] = COLLISION
            elif is_off_road(grid, box):
                out[n] = OFFROAD
            if out[n] != CLEAR:
                break
