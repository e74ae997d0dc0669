"""The CARLA leaderboard's test of whether the ego is outside its route's lanes."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, kernel
from driving.geometry.poses import LEVEL_GAP, cos_sin, wrap
from driving.metrics.lane_lines import LaneLines, lane_lines, match_to, width_at
from driving.metrics.rollout_geometry import RolloutGeometry
from driving.metrics.rules import Rules
from driving.scene.road_map import LaneKind
from driving.support.arrays import Array, for_kernel

_REACH = 8.0  # m within which a lane is looked for
_AGAINST, _JUMP = math.radians(120), math.radians(150)
_BICYCLE = int(LaneKind.BICYCLE)


def outside_lanes(geometry: RolloutGeometry, asked: Array, two_way: Array, rules: Rules) -> Array:
    """Which of the steps `asked` (K,) have the ego's centre beyond the nearest lane's margin, or in an oncoming lane.

    At the steps `two_way` (K,) it may use the oncoming lane.
    """
    scene, vehicle, outside = geometry.scene, geometry.scene.vehicle, asked.copy()
    ego = geometry.centres, for_kernel(geometry.rollout.ego_z)
    _find_outside(lane_lines(scene.road_map.lanes), *ego, two_way, rules.lane_margin, outside)
    if rules.logged_path_is_lane and outside.any():
        # Real maps leave gaps between lanes, and real drivers go round what is parked.
        _clear_covered(vehicle.centres(scene.human), vehicle.length / 2, vehicle.width / 2, geometry.centres, outside)
    return outside


@helper
def _nearest_lane(lines: LaneLines, guess: int, x: float, y: float, z: float) -> tuple[int, float, float]:
    """The nearest lane for cars on this level or -1, and its distance and heading. The lower index wins a tie."""
    found, best, heading, count = -1, _REACH, 0.0, len(lines.kind)
    for n in range(guess, guess + count):  # a good guess rules out most of the rest by their bounds
        lane = n - count * (n >= count)
        box = lines.bounds[lane]
        if (
            max(max(box[0] - x, x - box[1]), max(box[2] - y, y - box[3])) <= best + 1e-6
            and lines.kind[lane] != _BICYCLE
        ):
            distance, its_heading, height = match_to(lines, lane, x, y)
            if abs(height - z) <= LEVEL_GAP and (distance < best or (distance == best and not 0 <= found < lane)):
                found, best, heading = lane, distance, its_heading
    return found, best, heading


@kernel
def _find_outside(lines: LaneLines, centres: Array, z: Array, two_way: Array, margin: float, outside: Array) -> None:
    """A lane is never oncoming in a junction. The ego's heading decides on leaving one, and it flips where the lanes'
    direction jumps. So it is also followed wherever the ego moves a metre without getting further."""
    last, last_heading, oncoming, driven = -1, 0.0, False, 0.0
    for k in range(len(outside)):
        x, y, before = centres[k, 0], centres[k, 1], driven
        driven += math.hypot(x - centres[max(k - 1, 0), 0], y - centres[max(k - 1, 0), 1])
        if not (outside[k] or k == 0 or int(driven) > int(before)):
            continue
        lane, distance, heading = _nearest_lane(lines, max(last, 0), x, y, z[k])
        if lane < 0:
            continue
        if lines.in_junction[lane]:
            oncoming = False
        elif last < 0 or lines.in_junction[last]:
            oncoming = abs(wrap(heading - centres[k, 2])) > _AGAINST
        elif lane != last and abs(wrap(heading - last_heading)) > _JUMP:
            oncoming = not oncoming
        last, last_heading = lane, heading
        astray = distance > margin and distance > width_at(lines, lane, x, y) / 2 + margin
        outside[k] = outside[k] and (astray or (oncoming and not two_way[k]))


@kernel
def _clear_covered(logged: Array, half_length: float, half_width: float, centres: Array, outside: Array) -> None:
    """Clear the steps whose centre is on ground that the logged vehicle's box covered, heading its way."""
    for n in range(len(logged)):
        cos, sin = cos_sin(logged[n, 2])
        for k in range(len(outside)):
            dx, dy = centres[k, 0] - logged[n, 0], centres[k, 1] - logged[n, 1]
            if outside[k] and abs(dx * cos + dy * sin) < half_length and abs(dy * cos - dx * sin) < half_width:
                outside[k] = not math.cos(centres[k, 2] - logged[n, 2]) > 0
