"""Tags that are derived from a scene's logged drive, for logs that come without any. They need no map."""

from __future__ import annotations

import math

import numpy as np

from driving.geometry.poses import wrap_angles
from driving.geometry.vehicle import HEADING, VX
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind
from driving.support.arrays import Array

TAGS = (
    *("turning_left", "turning_right", "stationary", "starting", "stopping", "high_speed"),
    *("queueing", "following", "near_pedestrians", "near_cyclists"),
)

_STRIDE = 5  # steps between the samples, which are 0.5 s apart
_TURN = math.radians(45)
_STANDING, _CRAWLING, _UNDER_WAY, _FAST = 0.5, 2.0, 3.0, 50 / 3.6  # m/s
_RIDING = 1.0  # m/s
_NEAR = 8.0  # m between centres
_HALF_LANE = 1.5  # m
_QUEUE_GAP, _HEADWAY = 10.0, 3.0  # m and s, from the ego's nose to the tail ahead
_LASTING = 4  # samples


def derived_tags(scene: Scene) -> list[str]:
    """Those of TAGS that hold between the scene's start and its end. docs/nuplan.md defines each."""
    ego = scene.human[::_STRIDE]
    speed = np.abs(ego[:, VX])
    turns = wrap_angles(np.diff(ego[:, HEADING], prepend=ego[0, HEADING]))
    heading, stands, moves = np.cumsum(turns), speed < _STANDING, speed > _UNDER_WAY
    gap, kinds_near = _surroundings(scene, ego)
    holds = {
        "turning_left": (heading - np.minimum.accumulate(heading)).max() >= _TURN,
        "turning_right": (np.maximum.accumulate(heading) - heading).max() >= _TURN,
        "stationary": stands.all(),
        "starting": moves[stands.argmax() :].any() and stands.any(),
        "stopping": stands[moves.argmax() :].any() and moves.any(),
        "high_speed": speed.max() > _FAST,
        "queueing": np.count_nonzero((speed < _CRAWLING) & (gap < _QUEUE_GAP)) >= _LASTING,
        "following": np.count_nonzero(moves & (gap < _HEADWAY * speed)) >= _LASTING,
        "near_pedestrians": AgentKind.PEDESTRIAN in kinds_near,
        "near_cyclists": AgentKind.BICYCLE in kinds_near,
    }
    return [tag for tag in TAGS if holds[tag]]


def _surroundings(scene: Scene, ego: Array) -> tuple[Array, set[int]]:
    """At the sampled states (n, 11): the metres (n,) to the vehicle straight ahead, and the kinds that come near."""
    tracks, vehicle, steps = scene.tracks, scene.vehicle, slice(scene.start, scene.start + scene.steps + 1, _STRIDE)
    track, sample = np.nonzero(tracks.valid[:, steps][:, : len(ego)])
    boxes, kind = tracks.states[:, steps][track, sample], tracks.kind[track]
    x, y = boxes[:, 0] - ego[sample, 0], boxes[:, 1] - ego[sample, 1]
    cos, sin = np.cos(ego[:, HEADING])[sample], np.sin(ego[:, HEADING])[sample]
    ahead, left = x * cos + y * sin, y * cos - x * sin
    near = (ahead - vehicle.centre_offset) ** 2 + left**2 < _NEAR**2
    near &= (kind != AgentKind.BICYCLE.value) | (np.hypot(boxes[:, 3], boxes[:, 4]) > _RIDING)  # many are parked
    leads = np.flatnonzero((kind == AgentKind.VEHICLE.value) & (ahead > vehicle.front) & (np.abs(left) < _HALF_LANE))
    leads = leads[np.cos(boxes[leads, 2] - ego[sample[leads], HEADING]) > math.cos(_TURN)]
    gap = np.full(len(ego), np.inf)
    np.minimum.at(gap, sample[leads], ahead[leads] - vehicle.front - tracks.size[track[leads], 0] / 2)
    return gap, set(kind[near].tolist())
