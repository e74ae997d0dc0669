"""A scene and its rollout as the plain numbers that the report's player draws."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from driving.eval.modes.pseudo.stages import Stages
from driving.metrics.pdm.frame import STATES, STEPS
from driving.metrics.pdm.motion import box_poses
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.metrics.pdm.prepare import prepare
from driving.metrics.route_walk import follow_route
from driving.metrics.rules import MIN_SPEED
from driving.runs.rollouts import load_plan, load_plan_arrays, logged_agents, read_rollout
from driving.scene.moments import STRIDE
from driving.scene.road_map import LaneMark
from driving.scene.scene import Scene
from driving.scene.tracks import Tracks
from driving.support.arrays import Array

_MARGIN = 65.0  # m around the ego's path
_MOST_FRAMES = 300
_MOST_STEPS = 600  # a longer drive is shown around its first failure


def _steps_shown(ego: Array, events: Sequence[Mapping[str, Any]]) -> slice:
    # An ego that is stuck went wrong where it last moved.
    last_move = int(np.flatnonzero(np.append(True, np.hypot(*np.diff(ego[:, :2], axis=0).T) > 0.01))[-1])
    failures = [event["step"] for event in events if "step" in event and event["cause"] != MIN_SPEED]
    moment = min([*failures, last_move])
    first = max(min(moment - _MOST_STEPS // 3, len(ego) - _MOST_STEPS), 0)
    return slice(first, first + _MOST_STEPS)


def replay_of(folder: Path, scene: Scene, entry: Mapping[str, Any], one_shot: bool) -> dict[str, Any]:
    plan = load_plan(folder, scene.id) if one_shot else None
    if plan is None:
        rollout = read_rollout(folder, scene)
        ego, agents, signals = scene.vehicle.centres(rollout.ego), rollout.agents, rollout.signals.states
    else:
        ego = box_poses(prepare(scene).frame, plan.poses, plan.times)
        agents, signals = logged_agents(scene, len(ego)), scene.signals.during(scene.start, len(ego))
    return _drawn(scene, ego, agents, signals, entry["events"])


def two_stage_replay(folder: Path, scene: Scene, entry: Mapping[str, Any], traffic: str) -> dict[str, Any]:
    """Of the side with the lower score: its first stage, and then its second from the start state that weighs most."""
    stages, plans = Stages(scene, traffic), load_plan_arrays(folder, scene.id)["plans"]
    group = stages.judge(plans)
    worse = int(np.argmin(group.stage_one[:, -1] * group.stage_two[:, -1]))
    side, weights, plans = stages.sides[worse], group.weights[worse], plans[worse]
    heaviest = int(np.lexsort((group.frames[worse, 1:, -1], -weights))[0])  # of equals, the one that went worst
    drives, casts = [], []
    for frame, first, count in ((0, 0, STEPS), (1 + heaviest, STEPS, STATES)):
        boxes, tracks = (
            box_poses(side.frames[frame].prepared.frame, plans[frame], DENSE_TIMES),
            side.traffic[frame].tracks,
        )
        states, valid = np.zeros((len(tracks), STEPS + STATES, 5)), np.zeros((len(tracks), STEPS + STATES), bool)
        states[:, first : first + count], valid[:, first : first + count] = (
            part[:, :count] for part in side.traffic[frame](boxes)
        )
        drives.append(boxes[:count])
        casts.append((states, tracks.size, tracks.kind, valid))
    real, ego = replace(side.scenes[0], steps=2 * STEPS), np.concatenate(drives)
    signals = real.signals.during(real.start, len(ego))
    data = _drawn(real, ego, Tracks(*map(np.concatenate, zip(*casts))), signals, entry["events"])
    points = np.rint(100 * (np.vstack([side.ends(plans[0]), side.poses[1:, :2]]) - ego[0, :2])).astype(int).tolist()
    return {
        **data,
        "from": -worse * STRIDE / 10,
        "jump": STEPS,
        "end": points[0],
        "starts": [[*point, weight] for point, weight in zip(points[1:], weights.round(3).tolist())],
        "side": worse,
    }


def _drawn(
    scene: Scene, ego: Array, agents: Tracks, signals: Array, events: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """Lengths are whole centimetres from the ego's start, and angles hundredths of a radian."""
    shown = _steps_shown(ego, events)
    arcs = follow_route(scene.route, ego)[shown]
    route = scene.route.poses_at(np.arange(arcs.min() - _MARGIN, arcs.max() + _MARGIN))
    human = scene.vehicle.centres(scene.human[: len(ego)][shown]) if scene.has_human else np.zeros((0, 3))
    ego, agents, signals = ego[shown], agents.select(steps=shown), signals[:, shown]
    stride = -(-len(ego) // _MOST_FRAMES)
    origin, road_map, lanes = np.append(ego[0, :2], 0.0), scene.road_map, scene.road_map.lanes

    def packed(rows: Array, columns: int = 2) -> list[int]:
        return np.rint(100 * (rows[:, :columns] - origin[:columns])).astype(int).ravel().tolist()

    def line(points: Array) -> list[int]:
        return packed(shapely.get_coordinates(shapely.simplify(shapely.LineString(points[:, :2]), 0.05)))

    visible = shapely.distance(shapely.multipoints(ego[::5, :2]), road_map.shapes) <= _MARGIN
    seen = agents.valid & (np.abs(agents.states[..., :2] - ego[:, :2]) < _MARGIN).all(-1)
    blamed = {event.get("agent") for event in events}
    return {
        "from": shown.start / 10,
        "seconds": stride / 10,
        "size": [scene.vehicle.length, scene.vehicle.width],
        "ego": packed(ego[::stride], 3),
        "human": packed(human[::stride], 3),
        "route": line(route),
        "areas": [[int(road_map.area_kind[i]), line(road_map.areas[i])] for i in np.flatnonzero(visible[len(lanes) :])],
        "marks": [
            [int(mark), line(side)]
            for i in np.flatnonzero(visible[: len(lanes)])
            for mark, side in zip(lanes.marks[i], (lanes.left[i], lanes.right[i]))
            if len(side) > 1 and (mark != LaneMark.NONE or not lanes.in_junction[i])
        ],
        "signals": [
            [packed(np.array([lanes.left[lane][0], lanes.right[lane][0]])), states[::stride].tolist()]
            for lane, states in zip(scene.signals.lane, signals)
            if visible[lane] and len(lanes.left[lane]) and len(lanes.right[lane])
        ],
        "agents": [
            {
                "kind": int(agents.kind[i]),
                "size": agents.size[i, :2].round(2).tolist(),
                "blamed": str(agents.ids[i]) in blamed,
                "present": "".join("01"[flag] for flag in seen[i, ::stride].tolist()),
                "poses": packed(np.where(seen[i, ::stride, None], agents.states[i, ::stride, :3], origin), 3),
            }
            for i in np.flatnonzero(seen.any(1))
        ],
    }
