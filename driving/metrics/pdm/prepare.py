"""Prepare a scene's first moment for scoring: what NAVSIM's metric cache holds, in a few milliseconds."""

from __future__ import annotations

import numpy as np
import shapely

from driving.geometry.grid import ON_ROUTE
from driving.geometry.polylines import interpolate
from driving.geometry.poses import to_local
from driving.geometry.vehicle import AX, AY, HEADING, STEERING
from driving.metrics.pdm.areas import MAP_RADIUS
from driving.metrics.pdm.comfort import EC_GAP
from driving.metrics.pdm.frame import AGENT_STEPS, STATES, STEPS, V1, V2, make_frame
from driving.metrics.pdm.pdm_closed import DENSE_TIMES, Forecast, route_roles
from driving.metrics.pdm.scoring import DAC, DDC, LK, MULTIPLIER, NC, PROGRESS, SCORE_ROWS, TLC, TTC, Prepared, score
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.moments import as_a_log
from driving.scene.scene import Scene
from driving.scene.tracks import Signals, SignalState, Tracks
from driving.support.arrays import Array, unchecked
from driving.support.errors import UnscorableError

# Stores keep prepared frames. Raise this whenever a pack's layout or the way it is filled changes: older stores are
# then prepared afresh from their scenes.
PREPARED_VERSION = 1

FORGIVABLE = [NC, DAC, DDC, TLC, TTC, LK]
_STEP_US = 100_000


def human_plan(scene: Scene) -> Array:
    """(8, 3) the logged drive in the ego frame, at 0.5 to 4 s."""
    if scene.navsim is not None:
        return scene.navsim.human_plan
    if len(scene.ego) <= scene.start + STEPS:
        raise UnscorableError(f"{scene.id} has less than 4 s of logged future, which PDMS needs")
    return to_local(scene.ego[scene.start + 5 : scene.start + STATES : 5, :3], scene.ego[scene.start])


def forecast(scene: Scene) -> Forecast:
    """What PDM-Closed expects at the scene's start."""
    agents = scene.tracks.padded(scene.start + 1)
    signals = Signals(scene.signals.lane, scene.signals.during(scene.start, 1))
    return Forecast(_state(scene, scene.start), scene.vehicle, agents, signals, scene.road_map, scene.route)


def agents_in_play(scene: Scene, steps: int = AGENT_STEPS) -> Tracks:
    """From the scene's start on, those that the scorer could meet. One is absent while it is on another level."""
    tracks = scene.tracks.select(steps=slice(scene.start, None)).padded(steps)
    valid = tracks.valid.copy()
    valid[tracks.valid] = scene.route.on_level(tracks.states[tracks.valid], tracks.z[tracks.valid])
    return unchecked(Tracks, **{**vars(tracks), "valid": valid}).select(valid[:, :AGENT_STEPS].any(1))


def lay_out(scene: Scene, tracks: Tracks) -> Prepared:
    """With `agents_in_play`, but as yet with no reference plan and no human filter."""
    start, route, ego, tracks = scene.start, scene.route, _state(scene, scene.start), tracks.padded(AGENT_STEPS)
    roles = route_roles(scene.road_map, route)
    red = scene.signals.during(start, STATES) == SignalState.RED
    lights = red.any(1) & (roles[scene.signals.lane] & ON_ROUTE != 0)
    if scene.navsim is None:
        x, y, _ = scene.vehicle.centres(ego)
        patch = shapely.box(x - MAP_RADIUS, y - MAP_RADIUS, x + MAP_RADIUS, y + MAP_RADIUS)
        roles[~shapely.intersects(patch, scene.road_map.shapes)] = 0
    frame = make_frame(
        ego,
        scene.vehicle,
        tracks.states,
        tracks.valid,
        tracks.size,
        tracks.kind,
        previous_ego=_state(scene, start - EC_GAP) if start >= EC_GAP else (0,),
        history=_history(scene),
        forgiven=(SCORE_ROWS,),
        roles=roles,
        red_polygons=scene.signals.lane[lights],
        red_active=red[lights],
    )
    return Prepared(frame, scene.road_map.grid, route.path_index)


def prepare(scene: Scene) -> Prepared:
    if (scene := as_a_log(scene)).script is not None:
        raise UnscorableError("no future: hazards play only in closed loop")
    human, prepared = human_plan(scene), lay_out(scene, agents_in_play(scene))
    frame = prepared.frame
    if scene.navsim is None:
        expected = forecast(scene)
        references = [expected.best(version) for version in (V1, V2)]
    else:
        references = [to_local(scene.navsim.reference_plan, frame.ego)] * 2
    for version, reference in zip((V1, V2), references):
        rows = score([prepared], reference[None, None], DENSE_TIMES, version)[:, 0, 0]
        frame.reference[version] = rows[PROGRESS] * rows[MULTIPLIER]
    frame.forgiven[FORGIVABLE] = score([prepared], human[None, None], NAVSIM_TIMES, V2)[FORGIVABLE, 0, 0] == 0
    return prepared


def _state(scene: Scene, step: int) -> Array:
    """NAVSIM's logs have no steering or yaw rate, so its rollouts start with none."""
    state = scene.ego[step].copy()
    if scene.navsim is None:
        state[STEERING:] = 0.0
    return state


def _history(scene: Scene) -> Array:
    """The samples that history comfort puts before a rollout. NAVSIM drops the last, so one step goes missing."""
    if scene.navsim is None:
        steps = np.arange(scene.start, max(scene.start - 16, -1), -5)[::-1]
        states, times = scene.ego[steps], (steps - scene.start) * _STEP_US
    else:
        states, times = scene.navsim.history, scene.navsim.history_time_us
    if len(times) < 2:
        return np.zeros((0, 3))
    values = np.column_stack([states[:, AX], states[:, AY], np.unwrap(states[:, HEADING])])
    samples = interpolate(np.arange(times[0], times[-1], _STEP_US)[:-1], times, values)
    now = scene.ego[scene.start, HEADING]
    samples[:, 2] = np.unwrap(np.append(samples[:, 2], now)[::-1])[:0:-1] - now
    return samples
