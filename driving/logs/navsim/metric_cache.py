"""A token of NAVSIM's metric cache, as a scene that carries all that the official scorer reads."""

from __future__ import annotations

import lzma
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from driving.geometry.polylines import Polylines, interpolate
from driving.geometry.poses import DT, directions, shifted, wrap_angles
from driving.geometry.vehicle import HEADING, STATE_SIZE, VX, VY, Vehicle
from driving.logs.navsim.records import STAND_INS, Fields, interpreting
from driving.logs.pickles import unpickle
from driving.scene.navsim_token import Token
from driving.scene.road_map import AreaKind, Lanes, RoadMap
from driving.scene.route import Route
from driving.scene.scene import NavsimInputs, Scene
from driving.scene.tracks import FIRST_STATIC_KIND, MAX_AGENTS, AgentKind, Signals, SignalState, Tracks
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line
from driving.support.imports import uncollected

KIND = "metric-cache"
FILE = "metric_cache.pkl"
MAX_BYTES = 256 << 20  # unpacked

_FIX = "Copy it again, or cache this token again with NAVSIM 1.1 or 2.2."
_FIRST_FIELDS = {
    *("file_path", "trajectory", "ego_state", "observation"),
    *("centerline", "route_lane_ids", "drivable_area_map"),
}
_FIELDS = {
    "1.1": _FIRST_FIELDS,
    "2.2": {
        *(*_FIRST_FIELDS, "log_name", "timepoint", "scene_type", "human_trajectory", "past_human_trajectory"),
        *("past_detections_tracks", "current_tracked_objects", "future_tracked_objects", "map_parameters"),
    },
}
_STEPS = {"1.1": 50, "2.2": 40}
_HISTORY_STEPS = 15
_STEP_US = 100_000
_BARELY_MOVING = 0.06  # m/s
_RED_LIGHT = "red_light"
# The values of nuPlan's SemanticMapLayer. The scorer reads no other.
_LANE, _CONNECTOR = 0, 11
_AREAS = {1: AreaKind.JUNCTION, 5: AreaKind.ROAD, 15: AreaKind.CAR_PARK, 17: AreaKind.ROAD}


def token_of(path: Path) -> str:
    return path.parent.name


def log_of(path: Path) -> str:
    """An entry lies at `<log>/<type>/<token>/metric_cache.pkl`."""
    return path.parent.parent.parent.name


@uncollected()
def read_token(path: Path) -> Scene:
    cache = unpickle(_unpacked(path), str(path), STAND_INS, quick=True, fix=_FIX)
    version = _version(path, cache)
    with interpreting(path, f"an entry of a NAVSIM {version} metric cache", _FIX):
        return _scene(path, cache, version)


def _unpacked(path: Path) -> bytes:
    try:
        with lzma.open(path) as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise InputError(f"{path} is corrupt or unreadable ({one_line(error)}). {_FIX}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_BYTES >> 20} MiB, the limit for a token. {_FIX}")
    return content


def _version(path: Path, cache: Any) -> str:
    """A cache does not say which it is, so its fields must be exactly those of one."""
    found = set(map(str, vars(cache))) if isinstance(cache, Fields) else set()
    nearest = min(_FIELDS, key=lambda version: len(found ^ _FIELDS[version]))
    if found != _FIELDS[nearest]:
        parts = (("lacks", _FIELDS[nearest] - found), ("adds", found - _FIELDS[nearest]))
        change = " and ".join(f"{verb} {', '.join(sorted(names))[:200]}" for verb, names in parts if names)
        raise InputError(
            f"{path} is a metric cache of an unknown version: beside NAVSIM {nearest}'s, it {change}. "
            "Write the cache with NAVSIM 1.1 or 2.2."
        )
    return nearest


def _scene(path: Path, cache: Any, version: str) -> Scene:
    width, front, rear, _, wheelbase, _, _, height = cache.ego_state._car_footprint._vehicle_parameters.arguments
    vehicle, now = Vehicle(width, front, rear, wheelbase, height or Vehicle.height), cache.ego_state._time_point.time_us
    ego, is_second = _states([cache.ego_state], vehicle)[0], version == "2.2"
    history, times = _states(cache.past_human_trajectory.arguments[0] if is_second else [], vehicle)
    history[:, [VX, VY]] = np.nan_to_num(history[:, [VX, VY]], posinf=0.0, neginf=0.0)  # no score reads these
    past = states_at(now + _STEP_US * np.arange(-_HISTORY_STEPS, 0), times, history) if len(times) else ego[:0]
    steps = _occupancy(cache.observation, _STEPS[version])
    tracks = _tracks(cache.observation, steps, len(past))
    road_map, on_route, signals, bare_lights = _map(cache, steps, len(past))
    synthetic = is_second and bool(cache.scene_type)
    has_human = is_second and not synthetic
    details: dict[str, Any] = {}
    if is_second:
        rows = {name: row for row, name in enumerate(tracks.ids.tolist())}
        labelled = (
            box._metadata.track_token for box in cache.current_tracked_objects[0].tracked_objects.tracked_objects
        )
        details = {
            "map_name": str(cache.map_parameters.map_name),
            "map_root": str(cache.map_parameters.map_root),
            "labelled_now": [rows[name] for name in labelled if name in rows],
        }
    return Scene(
        id=token_of(path),
        ego=np.vstack([past, ego]),
        road_map=road_map,
        route=Route(np.array([_pose(pose) for pose in cache.centerline.arguments[0]], float), on_route),
        tracks=tracks,
        signals=signals,
        vehicle=vehicle,
        start=len(past),
        steps=_STEPS[version],
        log=str(cache.log_name) if is_second else log_of(path),
        navsim=NavsimInputs(
            _reference(cache.trajectory, vehicle, now),
            cache.human_trajectory.poses if has_human else np.zeros((8, 3)),
            history[:, :7],
            times - now,
        ),
        token=Token(version, int(now), has_human, synthetic, bare_lights=bare_lights, **details),
    )


def _pose(pose: Any) -> tuple[float, float, float]:
    return pose.x, pose.y, pose.heading


def _states(records: Sequence[Any], vehicle: Vehicle) -> tuple[Array, Array]:
    """nuPlan's EgoStates as states (n, 11), and their times (n,) in microseconds."""
    rows = []
    for record in records:
        motion = record._dynamic_car_state
        velocity, acceleration = motion._rear_axle_velocity_2d, motion._rear_axle_acceleration_2d
        rows.append(
            (
                *(*_pose(record._car_footprint._center), velocity._x, velocity._y, acceleration._x, acceleration._y),
                *(record._tire_steering_angle, motion._tire_steering_rate),
                *(motion._angular_velocity, motion._angular_acceleration),
            )
        )
    states = np.array(rows, float).reshape(-1, STATE_SIZE)
    states[:, :3] = shifted(states, -vehicle.centre_offset)
    return states, np.array([record._time_point.time_us for record in records], np.int64)


def states_at(times: Array, known: Array, states: Array) -> Array:
    """Poses or states (n, 3+) at other times, turning the shorter way. Times are whole microseconds."""
    unwrapped = states.copy()
    unwrapped[1:, HEADING] -= 2 * np.pi * np.rint((states[1:, HEADING] - states[:-1, HEADING]) / (2 * np.pi)).cumsum()
    result = interpolate(times - known[0], known - known[0], unwrapped)
    result[:, HEADING] = wrap_angles(result[:, HEADING])
    return result


def on_navsim_clock(seconds: Array, now: int) -> Array:
    """Microseconds, from seconds after `now`. NAVSIM cuts off a float's fraction, and so is often one short."""
    return ((seconds + now * 1e-6) * 1e6).astype(np.int64)


def _reference(trajectory: Any, vehicle: Vehicle, now: int) -> Array:
    """(41, 3) world poses at 0 to 4 s."""
    states, times = _states(trajectory.arguments[0], vehicle)
    return states_at(on_navsim_clock(DT * np.arange(41), now), times, states[:, :3])


def _occupancy(observation: Any, steps: int) -> list[dict[str, Any]]:
    """For each step, the well-known binary of every box and red light, by its token."""
    indices = observation._global_to_local_idcs[: steps + 1]
    if observation._sample_interval != DT or len(indices) <= steps:
        raise InputError(f"its objects do not cover {steps * DT:g} s in steps of {DT} s")
    return [dict(zip(*observation._occupancy_maps[index].arguments[:2])) for index in indices]


def _shapes(binaries: Sequence[memoryview]) -> Array:
    return shapely.from_wkb(np.array([binary.tobytes() for binary in binaries], object))


def _tracks(observation: Any, steps: list[dict[str, Any]], start: int) -> Tracks:
    objects = {name: box for name, box in observation._unique_objects.items() if _RED_LIGHT not in name}
    if len(objects) > MAX_AGENTS:
        raise InputError(f"it has over {MAX_AGENTS} tracks")
    rows = {name: row for row, name in enumerate(objects)}
    seen = [(rows[name], k, box) for k, step in enumerate(steps) for name, box in step.items() if name in rows]
    row, step = (np.array([item[column] for item in seen], np.int64) for column in (0, 1))
    # Front left, rear left, rear right, front right, and the first again.
    corners = shapely.get_coordinates(_shapes([item[2] for item in seen])).reshape(len(seen), 5, 2)
    ahead = corners[:, 0] - corners[:, 1] + corners[:, 3] - corners[:, 2]
    states, valid = np.zeros((len(rows), start + len(steps), 5)), np.zeros((len(rows), start + len(steps)), bool)
    states[row, start + step, :3] = np.column_stack([corners[:, :4].mean(1), np.arctan2(ahead[:, 1], ahead[:, 0])])
    valid[row, start + step] = True
    states[:, 1:, 3:] = np.diff(states[..., :2], axis=1) / DT * valid[:, :-1, None]
    kinds = np.minimum([box._tracked_object_type for box in objects.values()], AgentKind.OBJECT).astype(np.int64)
    # The scorer reads only a track's first velocity, which is also the only one that every cache holds.
    for (name, box), kind, first in zip(objects.items(), kinds, valid.argmax(1)):
        if kind < FIRST_STATIC_KIND:
            state = states[rows[name], first]
            state[3:] = known_velocity((box._velocity._x, box._velocity._y), state[2])
    sizes = np.array([(box._box._length, box._box._width, box._box._height) for box in objects.values()], float)
    sizes = np.maximum(sizes.reshape(-1, 3), 1e-9)
    return Tracks(states, sizes, kinds, valid, ids=np.array(list(objects), str))


def known_velocity(velocity: Any, heading: float) -> Any:
    """NAVSIM asks only whether a track's speed is at most 0.05 m/s, which NaN is not. So such a track barely moves."""
    return velocity if np.isfinite(velocity).all() else _BARELY_MOVING * directions(heading)


def _rings(shapes: Array) -> Polylines:
    """One open ring for each polygon. Holes are joined to it by edges there and back, which hold no point."""
    rings = shapely.get_rings(shapely.get_parts(shapes))
    if len(rings) == len(shapes):
        points, ring = shapely.get_coordinates(rings, return_index=True)
        ends = np.cumsum(np.bincount(ring, minlength=len(rings)))
        return Polylines(np.delete(points, ends - 1, axis=0), np.append(0, ends - np.arange(1, len(ends) + 1)))
    joined = []
    for shape in shapes:
        outer, *others = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape)))
        joined.append(np.concatenate([outer, *(part for other in others for part in (other, outer[:1]))])[:-1])
    return Polylines.of(joined, 2)


def _map(cache: Any, steps: list[dict[str, Any]], start: int) -> tuple[RoadMap, Array, Signals, Array]:
    """Also the lanes on the route, the red lights, and the lanes that were added for nothing but their light."""
    names, layers, binaries = cache.drivable_area_map.arguments[:3]
    route = set(cache.route_lane_ids)
    lanes = [i for i, layer in enumerate(layers) if layer in (_LANE, _CONNECTOR)]
    areas = [i for i, layer in enumerate(layers) if layer in _AREAS]
    outlines = [binaries[i] for i in lanes]
    on_route = [lane for lane, i in enumerate(lanes) if names[i] in route]
    lane_of = {outlines[lane].tobytes(): lane for lane in on_route}
    red: dict[int, list[int]] = {}
    for k, step in enumerate(steps):
        for binary in (binary for name, binary in step.items() if name.startswith(_RED_LIGHT)):
            lane = lane_of.setdefault(binary.tobytes(), len(outlines))
            outlines += [binary] * (lane == len(outlines))
            red.setdefault(lane, []).append(start + k)
    states = np.zeros((len(red), start + len(steps)), np.int8)
    for row, active in enumerate(red.values()):
        states[row, active] = SignalState.RED
    bare = np.arange(len(lanes), len(outlines))
    no_lines = Polylines(np.zeros((0, 3)), np.zeros(len(outlines) + 1, np.int64))
    in_junction = np.array([layers[i] == _CONNECTOR for i in lanes] + [True] * len(bare), bool)
    road_map = RoadMap(
        Lanes(no_lines, no_lines, no_lines, _rings(_shapes(outlines)), in_junction=in_junction),
        _rings(_shapes([binaries[i] for i in areas])),
        np.array([_AREAS[layers[i]] for i in areas], np.int64),
    )
    return road_map, np.append(on_route, bare).astype(np.int64), Signals(np.array(list(red), np.int64), states), bare
