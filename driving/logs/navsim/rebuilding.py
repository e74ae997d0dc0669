"""A token's scene from an OpenScene log and nuPlan's map, by NAVSIM's rules but with our own route and reference."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from driving.geometry.polylines import Polylines, arc_lengths, interpolate
from driving.geometry.poses import shifted, to_world, wrap_angles
from driving.geometry.vehicle import STATE_SIZE
from driving.logs.log import MissingMapError
from driving.logs.navsim.metric_cache import known_velocity, states_at
from driving.logs.navsim.openscene import LEAST_FUTURE_FRAMES, PAST_FRAMES, Frame, Recording
from driving.logs.navsim.records import interpreting
from driving.logs.nuplan_log import KINDS
from driving.logs.nuplan_map import as_id, load_city
from driving.logs.nuplan_map_files import find_map
from driving.scene.centerline import route_along
from driving.scene.lane_index import lane_index
from driving.scene.moments import FUTURE, STRIDE
from driving.scene.navsim_token import REBUILT, UNLABELLED, Token
from driving.scene.road_map import Lanes, RoadMap
from driving.scene.route import Route
from driving.scene.routing import derive_route
from driving.scene.scene import Scene
from driving.scene.tracks import FIRST_STATIC_KIND, AgentKind, Signals, SignalState, Tracks, no_signals
from driving.support.arrays import Array, checked
from driving.support.errors import InputError, UnscorableError

_START = PAST_FRAMES * STRIDE
_FUTURE_FRAMES = FUTURE // STRIDE
_MOST_OFF_ROUTE = 5.0  # m
_STRAIGHT_ON = 200.0  # m of route for an unlabelled token that has none
_RED = 2  # of nuPlan's TrafficLightStatusType

_Labels = dict[str, tuple[int, Array, Array]]  # by track: its kind, its size (3,), and its world state (5,)
_Lights = Sequence[tuple[Any, bool]]


def map_name_of(name: str) -> str:
    return "us-nv-las-vegas-strip" if name == "las_vegas" else name.removesuffix(".gpkg")


def rebuild(path: Path, recording: Recording, token: str, maps: Path | None) -> Scene:
    now = recording.index_of(token)
    if now is None:
        raise InputError(f"{path} no longer holds the token {token}. Name the log instead of the run.")
    if not recording.labelled:
        return _unlabelled(path, recording, now, maps)
    map_name = map_name_of(recording.map_name)
    map_file, frames = find_map(map_name, path, maps), recording.frames[now - PAST_FRAMES : now + 1 + _FUTURE_FRAMES]
    with interpreting(path, "an OpenScene log or synthetic scene", "Download or write it again."):
        labels = [*map(_labels, frames), *map(_later_labels, recording.later_objects)]
        labels = labels[: PAST_FRAMES + 1 + _FUTURE_FRAMES]
        if len(labels) <= PAST_FRAMES + LEAST_FUTURE_FRAMES:
            raise UnscorableError("no future: the log has less than 4 s after this token")
        ego, tracks = _ego(frames, STRIDE * (len(labels) - 1) + 1), _tracks(labels)
        lights: list[_Lights] = [frame.lights for frame in frames]
        for step in recording.later_lights:
            lights.append([(light.lane_connector_id, light.status == _RED) for light in step.traffic_lights])
        lights = [[(as_id(fid), bool(red)) for fid, red in step] for step in lights]
        wanted = {as_id(fid) for fid in frames[PAST_FRAMES].roadblocks}
    city = load_city(map_file)
    road_map, connectors = city.around(ego)
    on_route = [lane for lane, block in enumerate(city.roadblocks_around(ego)) if block in wanted]
    rows = {name: row for row, name in enumerate(tracks.ids.tolist())}
    return Scene(
        token,
        ego,
        road_map,
        route_on_lanes(road_map, on_route, ego[_START]) or derive_route(road_map, ego[_START:]),
        tracks,
        _signals(lights, connectors, len(labels)),
        start=_START,
        log=recording.log,
        token=Token(
            REBUILT,
            frames[PAST_FRAMES].time_us,
            not recording.synthetic,
            recording.synthetic,
            map_name,
            str(map_file.parent),
            labelled_now=np.array([rows[name] for name in labels[PAST_FRAMES]], np.int64),
        ),
    )


def _unlabelled(path: Path, recording: Recording, now: int, maps: Path | None) -> Scene:
    """A token of a private split has no agents and no future. NAVSIM's agents need no map, so it may lack that too."""
    frames = recording.frames[now - PAST_FRAMES : now + 1]
    frame, ego = frames[-1], _ego(frames, _START + 1)
    map_name, road_map, route, signals = (
        map_name_of(frame.map_name),
        RoadMap(Lanes(Polylines.of([], 3))),
        None,
        no_signals(),
    )
    try:
        map_file = find_map(map_name, path, maps)
    except MissingMapError:
        if maps is not None:
            raise
        map_root = ""
    else:
        city, map_root = load_city(map_file), str(map_file.parent)
        with interpreting(path, "an OpenScene log", "Download it again."):
            lights = [[(as_id(fid), bool(red)) for fid, red in one.lights] for one in frames]
            wanted = {as_id(fid) for fid in frame.roadblocks}
        road_map, connectors = city.around(ego)
        on_route = [lane for lane, block in enumerate(city.roadblocks_around(ego)) if block in wanted]
        route, signals = route_on_lanes(road_map, on_route, ego[_START]), _signals(lights, connectors, len(frames))
    route = route or Route(shifted(ego[[_START] * 2], np.array([0.0, _STRAIGHT_ON])), np.zeros(0, np.int64))
    token = Token(UNLABELLED, frame.time_us, False, recording.is_second_stage(frame.token), map_name, map_root)
    return Scene(
        frame.token, ego, road_map, route, signals=signals, start=_START, steps=FUTURE, log=frame.log, token=token
    )


def _ego(frames: Sequence[Frame], steps: int) -> Array:
    """(steps, 11). A synthetic scene has no drive, so its ego stays where it is."""
    states = np.zeros((len(frames), STATE_SIZE))
    states[:, :7] = [[*frame.shown.pose, *frame.shown.velocity, *frame.shown.acceleration] for frame in frames]
    return states_at(np.arange(steps), STRIDE * np.arange(len(frames)), states)


def _labels(frame: Frame) -> _Labels:
    count, pose = len(frame.tracks), frame.shown.pose
    boxes = checked("gt_boxes", np.reshape(frame.boxes, (count, 7)), float, (count, 7))
    velocities = np.reshape(frame.velocities, (count, 3))[:, :2].copy()
    for row in np.flatnonzero(~np.isfinite(velocities).all(1)):
        velocities[row] = known_velocity(velocities[row], boxes[row, 6])
    states = np.hstack([to_world(boxes[:, [0, 1, 6]], pose), to_world(velocities, pose * [0, 0, 1])])
    kinds = [KINDS.get(str(name), AgentKind.OBJECT) for name in frame.names]
    return {str(frame.tracks[i]): (kinds[i], boxes[i, 3:6], states[i]) for i in range(count)}


def _later_labels(detections: Any) -> _Labels:
    labels = {}
    for item in detections.tracked_objects.tracked_objects:
        kind, box, centre = min(item._tracked_object_type, AgentKind.OBJECT), item._box, item._box._center
        velocity = (item._velocity._x, item._velocity._y) if kind < FIRST_STATIC_KIND else (0.0, 0.0)
        size, state = (
            [box._length, box._width, box._height],
            [centre.x, centre.y, centre.heading, *known_velocity(velocity, centre.heading)],
        )
        labels[str(item._metadata.track_token)] = kind, np.array(size, float), np.array(state, float)
    return labels


def _tracks(labels: Sequence[_Labels]) -> Tracks:
    """Interpolated between a track's labels. One that is labelled only once from now on stands there throughout."""
    names = list(dict.fromkeys(name for frame in labels[PAST_FRAMES:] for name in frame))
    steps = np.arange(STRIDE * (len(labels) - 1) + 1)
    states, valid = np.zeros((len(names), len(steps), 5)), np.zeros((len(names), len(steps)), bool)
    firsts = []
    for row, name in enumerate(names):
        seen = np.array([k for k, frame in enumerate(labels) if name in frame])
        ahead, known = seen[seen >= PAST_FRAMES], np.array([labels[k][name][2] for k in seen])
        known[:, 2] = np.unwrap(known[:, 2])
        states[row] = interpolate(steps, STRIDE * seen, known)
        valid[row, STRIDE * (seen[0] if ahead[0] == PAST_FRAMES else ahead[0]) : STRIDE * seen[-1] + 1] = True
        if len(ahead) == 1:
            states[row, _START:], valid[row, _START:] = known[-1], True
        firsts.append(labels[ahead[0]][name])
    states[..., 2] = wrap_angles(states[..., 2])
    sizes = np.maximum(np.reshape([first[1] for first in firsts], (-1, 3)), 1e-3)
    return Tracks(states, sizes, np.array([first[0] for first in firsts], np.int64), valid, ids=np.array(names, str))


def _signals(lights: Sequence[_Lights], connectors: dict[int, int], frames: int) -> Signals:
    states: dict[int, Array] = {}
    for k, frame in enumerate(lights[:frames]):
        for fid, is_red in (light for light in frame if light[0] in connectors):
            row = states.setdefault(connectors[fid], np.zeros(STRIDE * frames, np.int8))
            row[STRIDE * k : STRIDE * (k + 1)] = SignalState.RED if is_red else SignalState.GREEN
    return Signals(np.array(list(states), np.int64), np.reshape(list(states.values()), (-1, STRIDE * frames)))


def route_on_lanes(road_map: RoadMap, on_route: list[int], ego: Array) -> Route | None:
    """From the nearest lane of the logged route, by the chain of successors that stays on it longest."""
    if not on_route:
        return None
    lanes = road_map.lanes
    match = lane_index(lanes).onto(np.tile(ego[:3], (len(on_route), 1)), np.array(on_route))
    turn = np.abs(wrap_angles(match.heading - ego[2]))
    best = int(np.argmin(match.distance + _MOST_OFF_ROUTE * turn))
    if match.distance[best] > _MOST_OFF_ROUTE:
        return None
    chains, waiting = {on_route[best]: [on_route[best]]}, deque([on_route[best]])
    while waiting:
        lane = waiting.popleft()
        for following in set(lanes.successors[lane]).intersection(on_route).difference(chains):
            chains[following] = [*chains[lane], following]
            waiting.append(following)
    chain = max(chains.values(), key=lambda its: (len(its), -sum(arc_lengths(lanes.centre[i])[-1] for i in its)))
    return route_along(lanes, chain, float(match.arc[best]), on_route)
