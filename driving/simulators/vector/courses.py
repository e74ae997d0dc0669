"""Turn logged vehicles into courses for IDM."""

from __future__ import annotations

import numpy as np

from driving.geometry.polylines import interpolate, line_poses
from driving.geometry.poses import DT, directions, wrap_angles
from driving.scene.lane_index import lane_index
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind, Tracks
from driving.support.arrays import Array
from driving.traffic.cues import AGENT, Stop
from driving.traffic.tables import Course

_LEAST_TRAVEL = 3.0  # m; a vehicle that moves less replays its log
_MOST_REVERSING = 1.5  # m; so does one that reverses further
_FASTEST = 100.0  # m/s; and one whose track jumps
_STANDING = 0.5  # m/s
_LEAST_WAIT = 10  # steps
_LINE_MARGIN = 1.0  # m between a waiting vehicle's nose and the stop line


def logged_courses(scene: Scene, tracks: Tracks) -> dict[int, Course]:
    """By agent. `tracks` are the scene's, from its start to its end."""
    courses, logged = {}, (tracks.kind == AgentKind.VEHICLE) & (tracks.valid.sum(1) > 1)
    if scene.script is not None:
        logged[scene.script.cues[:, AGENT].astype(np.int64)] = False
    for agent in np.flatnonzero(logged).tolist():
        steps = np.flatnonzero(tracks.valid[agent])
        states = tracks.states[agent, steps]
        # Distance along the heading, so that a standing box's jitter adds up to nothing.
        forward = (np.diff(states[:, :2], axis=0) * directions(states[:-1, 2])).sum(1)
        travel = np.concatenate([[0.0], np.cumsum(forward)])
        arc = np.maximum.accumulate(travel)
        jumps = (forward > _FASTEST * DT * np.diff(steps)).any()
        if arc[-1] < _LEAST_TRAVEL or (arc - travel).max() > _MOST_REVERSING or jumps:
            continue
        speed = np.hypot(states[:, 3], states[:, 4])
        poses = np.column_stack([states[:, :2], np.unwrap(states[:, 2]), tracks.z[agent, steps]])
        rising = np.diff(arc, prepend=-1.0) > 0
        top = max(speed.max(), arc[-1] / (DT * (steps[-1] - steps[0])))
        stays = bool(speed[-1] < _STANDING and tracks.valid[agent, -1])
        course = Course(arc[rising], poses[rising], speed[0], top, steps[0], stays=stays)
        stops = _logged_waits(arc, speed, steps) + _signal_stops(scene, course, tracks.size[agent, 0] / 2)
        courses[agent] = course._replace(stops=stops)
    return courses


def _logged_waits(arc: Array, speed: Array, steps: Array) -> list[Stop]:
    """Logs lack most signals and all right of way, so a vehicle waits where it was seen to, until it was seen to go."""
    edges = np.flatnonzero(np.diff(speed < _STANDING, prepend=False, append=False))
    waits = [
        (first, end) for first, end in zip(edges[0::2], edges[1::2]) if end - first >= _LEAST_WAIT and end < len(arc)
    ]
    return [Stop(arc[end - 1], until=steps[end]) for _, end in waits]


def _signal_stops(scene: Scene, course: Course, half_length: float) -> list[Stop]:
    """Where the course enters a signalled lane. Of lanes that start together, it obeys the one that it follows."""
    lanes, index = scene.road_map.lanes, lane_index(scene.road_map.lanes)
    # A course can end at a line that its vehicle was waiting for, so look a little further.
    arc = np.arange(0.0, course.arc[-1] + 2 * half_length + 5.0, 0.5)
    poses = interpolate(arc, course.arc, course.poses)
    poses[:, :2] += np.maximum(arc - course.arc[-1], 0.0)[:, None] * directions(poses[:, 2])
    found = []
    for signal, lane in enumerate(scene.signals.lane.tolist()):
        if not index.lengths[lane]:
            continue
        entry = line_poses(lanes.centre[lane][:2])[0]
        gaps = np.hypot(poses[:, 0] - entry[0], poses[:, 1] - entry[1])
        at = int(np.argmin(gaps))
        if at > 0 and gaps[at] < 1.75 and abs(wrap_angles(poses[at, 2] - entry[2])) < 0.8:
            inside = poses[at:][arc[at:] <= arc[at] + index.lengths[lane]]
            found.append((index.onto(inside, np.full(len(inside), lane)).distance.mean(), arc[at], signal))
    stops: list[Stop] = []
    for _, line, signal in sorted(found):
        place = line - half_length - _LINE_MARGIN
        if all(abs(place - stop.arc) > 3.0 for stop in stops):
            stops.append(Stop(place, signal))
    return stops
