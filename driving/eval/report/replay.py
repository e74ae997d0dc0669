"""A scene and its rollout as the plain numbers that the player draws.

Lengths are whole centimetres from the ego's first position, and angles hundredths of a radian. Points and poses are
flat lists, and poses are of boxes' centres. Leaderboards store replays, so a key is never changed, and these are all
that the player requires:

    from, seconds   the scene time of the first frame, and the time between frames (s)
    size, ego       the ego's length and width (m), and its pose in each frame
    human, route    the logged driver's poses, while it has any; and the route's points
    areas, marks    [AreaKind, points] and [LaneMark, points]
    signals         [the stop line's points, the SignalState in each frame]
    agents          kind, size, blamed, poses, and `present` with a "0" or "1" for each frame

These are optional:

    steps           each frame's step, where frames are not evenly spaced
    stop_signs      the points of each stop sign's line
    origin          the world's x and y (m) that lengths count from
    speed, acceleration, ttc    in each frame, in hundredths of m/s, m/s² and s; a `ttc` of null is over 5 s
    plans           for each frame, points of the rear axle; null keeps the plan of the frame before
    controls        for each frame, null or [acceleration (m/s²), steering (rad)]
    contact         {step, agent} of the first contact, where the score names a collision but no moment
    agents          also have an `id`, and those that move their `speeds` (dm/s)
    jump, starts, end, side     see `two_stage_replay`
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely

from driving.eval.modes.one_shot import at_every_step
from driving.eval.report.time_to_collision import times_to_collision
from driving.eval.stored_run import TwoStageDrive
from driving.geometry.poses import directions, to_world
from driving.geometry.vehicle import AX, VX
from driving.metrics.pdm.frame import STEPS
from driving.metrics.rules import MIN_SPEED
from driving.scene.actions import Control, Plan
from driving.scene.road_map import LaneMark, Lanes
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import FIRST_STATIC_KIND, Tracks
from driving.support.arrays import Array

Events = Sequence[Mapping[str, Any]]

_MARGIN = 65.0  # m around the ego's path
_MOST_FRAMES = 300
_MOST_STEPS = 600  # a longer drive is shown around its first failure
_BEFORE, _AFTER = 30, 10  # steps shown around a later failure
_STANDING_STEPS = 100  # shown after the ego's last move
_MOST_PLAN_POINTS = 16


def steps_around_failures(ego: Array, events: Events) -> Array:
    """The steps of a short replay: a minute around the first failure, and a few seconds for each other cause."""
    failures = [event for event in events if "step" in event and event["cause"] != MIN_SPEED]
    # An ego that is stuck went wrong where it last moved, a minute or more before it counts as blocked.
    last_move = int(np.flatnonzero(np.append(True, np.hypot(*np.diff(ego[:, :2], axis=0).T) > 0.01))[-1])
    moment = min([last_move, *(event["step"] for event in failures)])
    last = len(ego) if len(ego) <= _MOST_STEPS else min(last_move + _STANDING_STEPS, len(ego))
    first = max(min(moment - _MOST_STEPS // 3, last - _MOST_STEPS), 0)
    end = min(first + _MOST_STEPS, last)
    stride = -(-(end - first) // _MOST_FRAMES)
    steps = set(range(first, end, stride))
    for step in {event["cause"]: event["step"] for event in reversed(failures)}.values():
        if step >= end:
            steps.update(range(max(step - _BEFORE, end), step + _AFTER, stride))
            steps.add(step)
    steps.update(event["step"] for event in failures if first <= event["step"] < end)
    return np.array(sorted(step for step in steps if step < len(ego)))


def short_replay(scene: Scene, rollout: Rollout, events: Events) -> dict[str, Any]:
    return replay_of(scene, rollout, events, steps_around_failures(rollout.ego, events))


def two_stage_replay(drive: TwoStageDrive, events: Events) -> dict[str, Any]:
    """The second stage begins at frame `jump`. `starts` has each start state's x, y and weight, and `end` is the point
    where the first plan ends. `side` is 1 for the drive that begins 0.5 s before the scene."""
    data = replay_of(drive.frames[0], drive.rollout, events, np.arange(len(drive.rollout.ego)))
    if "contact" in data:
        data["contact"]["step"] += drive.first_step
    starts = zip(_hundredths(drive.starts - data["origin"]), drive.weights.round(3).tolist())
    return {
        **data,
        "from": drive.first_step / 10,
        "jump": STEPS,
        "end": _hundredths(drive.end - data["origin"]),
        "starts": [[*point, weight] for point, weight in starts],
        "side": drive.side,
    }


def replay_of(scene: Scene, rollout: Rollout, events: Events, steps: Array) -> dict[str, Any]:
    """A frame for each of the rollout's `steps`, which rise."""
    states = rollout.ego[steps]
    ego = scene.vehicle.centres(states)
    origin = np.append(ego[0, :2], 0.0)
    agents = _agents_near(rollout.agents, steps, ego)
    ttc = times_to_collision(scene.vehicle, states, rollout.ego_z[steps], agents)
    contact = _first_contact(ttc, agents, steps, events)
    blamed = {event.get("agent") for event in [*events, *contact.values()]}
    human = _logged_drive(scene)
    gaps = np.diff(steps)
    stride = int(np.median(gaps)) if len(gaps) else 1
    return {
        "from": int(steps[0]) / 10,
        "seconds": stride / 10,
        **({"steps": steps.tolist()} if (gaps != stride).any() else {}),
        "origin": origin[:2].tolist(),
        "size": [scene.vehicle.length, scene.vehicle.width],
        "ego": _packed(ego, origin),
        "human": _packed(scene.vehicle.centres(human[steps[steps < len(human)]]), origin),
        **_road(scene, ego, rollout.signals.states[:, steps], origin),
        "agents": _agents(agents, blamed, origin),
        "speed": _hundredths(states[:, VX]),
        "acceleration": _hundredths(states[:, AX]),
        "ttc": [None if time == np.inf else round(100 * time) for time in ttc.min(0, initial=np.inf).tolist()],
        **_answers(rollout, steps, origin),
        **contact,
    }


def _hundredths(values: Array) -> list[Any]:
    return np.rint(100 * values).astype(np.int64).tolist()


def _packed(rows: Array, origin: Array) -> list[int]:
    """Points (n, 2) or poses (n, 3) in the world frame."""
    return _hundredths((rows - origin[: rows.shape[1]]).ravel())


def _lines(lines: Sequence[Array], origin: Array) -> list[list[int]]:
    """Each of two or more world points, without those that add less than 5 cm."""
    if not lines:
        return []
    owners = np.repeat(np.arange(len(lines)), [len(line) for line in lines])
    simple = shapely.simplify(shapely.linestrings(np.concatenate(lines)[:, :2], indices=owners), 0.05)
    return _split(_packed(shapely.get_coordinates(simple), origin), shapely.get_num_coordinates(simple))


def _road(scene: Scene, ego: Array, signals: Array, origin: Array) -> dict[str, Any]:
    road_map, lanes = scene.road_map, scene.road_map.lanes
    route = scene.route.centerline[:, :2]
    visible = shapely.distance(shapely.multipoints(ego[::10, :2]), road_map.shapes) <= _MARGIN
    low, high = ego[:, :2].min(0) - _MARGIN, ego[:, :2].max(0) + _MARGIN
    passing = np.flatnonzero(
        ((np.maximum(route[:-1], route[1:]) > low) & (np.minimum(route[:-1], route[1:]) < high)).all(1)
    )
    stops = road_map.stop_lines[road_map.stop_sign, :, :2]
    areas = np.flatnonzero(visible[len(lanes) :])
    marks = [
        (int(mark), side)
        for i in np.flatnonzero(visible[: len(lanes)])
        for mark, side in zip(lanes.marks[i], (lanes.left[i], lanes.right[i]))
        if len(side) > 1 and (mark != LaneMark.NONE or not lanes.in_junction[i])
    ]
    area_lines, mark_lines = _lines([road_map.areas[i] for i in areas], origin), _lines([m[1] for m in marks], origin)
    return {
        "route": _lines([route[passing[0] : passing[-1] + 2]], origin)[0] if len(passing) else [],
        "areas": [[kind, line] for kind, line in zip(road_map.area_kind[areas].tolist(), area_lines)],
        "marks": [[mark, line] for (mark, _), line in zip(marks, mark_lines)],
        "signals": [
            [_packed(_signal_line(lanes, lane), origin), states.tolist()]
            for lane, states in zip(scene.signals.lane, signals)
            if visible[lane]
        ],
        "stop_signs": [_packed(line, origin) for line in stops[((stops > low) & (stops < high)).all((1, 2))]],
    }


def _signal_line(lanes: Lanes, lane: int) -> Array:
    """(n, 2) across the lane's start, or around a lane that is known only by its outline, as in a metric cache."""
    if len(lanes.left[lane]) and len(lanes.right[lane]):
        return np.array([lanes.left[lane][0, :2], lanes.right[lane][0, :2]])
    return np.vstack([lanes.outline[lane], lanes.outline[lane][:1]])


def _logged_drive(scene: Scene) -> Array:
    """(T, 3) world poses of the rear axle from the scene's start. A metric cache has the drive only as a plan."""
    if scene.has_human:
        return scene.human[:, :3]
    if scene.navsim is not None and scene.token is not None and scene.token.has_human:
        return to_world(at_every_step(Plan(scene.navsim.human_plan)).poses, scene.ego[scene.start])
    return np.zeros((0, 3))


def _agents_near(agents: Tracks, steps: Array, ego: Array) -> Tracks:
    """Over these steps, and present only while they are near the ego's poses (len(steps), 3)."""
    states = agents.states[:, steps]
    near = agents.valid[:, steps] & (np.abs(states[..., :2] - ego[:, :2]) < _MARGIN).all(-1)
    kept = near.any(1)
    z = agents.z[:, steps][kept]
    return Tracks(states[kept], agents.size[kept], agents.kind[kept], near[kept], z, agents.ids[kept])


def _agents(agents: Tracks, blamed: set[Any], origin: Array) -> list[dict[str, Any]]:
    speeds = np.hypot(agents.states[..., 3], agents.states[..., 4])
    return [
        {
            "id": name,
            "kind": int(agents.kind[i]),
            "size": agents.size[i, :2].round(2).tolist(),
            "blamed": name in blamed,
            "present": "".join("01"[flag] for flag in agents.valid[i].tolist()),
            "poses": _packed(np.where(agents.valid[i, :, None], agents.states[i, :, :3], origin), origin),
            **({"speeds": _hundredths(speeds[i] / 10)} if agents.kind[i] < FIRST_STATIC_KIND else {}),
        }
        for i, name in enumerate(agents.ids.tolist())
    ]


def _first_contact(ttc: Array, agents: Tracks, steps: Array, events: Events) -> dict[str, Any]:
    """PDMS says that there was a collision, but not when. It ignores agents that touch the ego from the start."""
    if not any("step" not in event and event["cause"].startswith("at-fault collision") for event in events):
        return {}
    touching = (ttc == 0) & (ttc[:, :1] != 0)
    for frame, agent in np.argwhere(touching.T)[:1]:
        return {"contact": {"step": int(steps[frame]), "agent": str(agents.ids[agent])}}
    return {}


def _answers(rollout: Rollout, steps: Array, origin: Array) -> dict[str, Any]:
    """A step without an answer, such as the last, keeps the plan before it."""
    answers = [rollout.plans[step] if step < len(rollout.plans) else None for step in steps.tolist()]
    planned = [frame for frame, answer in enumerate(answers) if isinstance(answer, Plan)]
    points = _plan_points(
        [answer for answer in answers if isinstance(answer, Plan)], rollout.ego[steps[planned]], origin
    )
    plans: list[list[int] | None] = [None if answer is None and frame else [] for frame, answer in enumerate(answers)]
    for frame, its in zip(planned, points):
        plans[frame] = its
    controls = [
        [round(answer.acceleration, 2), round(answer.steering, 3)] if isinstance(answer, Control) else None
        for answer in answers
    ]
    return {key: values for key, values in (("plans", plans), ("controls", controls)) if any(values)}


def _plan_points(plans: Sequence[Plan], ego: Array, origin: Array) -> list[list[int]]:
    """Each plan from the rear axle of its own state in `ego` (n, 11). A dense one is thinned, and keeps its end."""
    if not plans:
        return []
    axle = np.zeros((1, 2))
    kept = [plan.poses[:: -math.ceil(len(plan.poses) / _MOST_PLAN_POINTS), :2][::-1] for plan in plans]
    local, counts = np.concatenate([part for its in kept for part in (axle, its)]), [len(its) + 1 for its in kept]
    poses = np.repeat(ego[:, :3], counts, axis=0)
    ahead = directions(poses[:, 2])
    world = poses[:, :2] + local[:, :1] * ahead + local[:, 1:] * ahead[:, ::-1] * [-1, 1]
    return _split(_packed(world, origin), counts)


def _split(numbers: list[int], counts: Any) -> list[list[int]]:
    """Packed points, as lines of these numbers of points."""
    ends = (2 * np.cumsum(counts)).tolist()
    return [numbers[begin:end] for begin, end in zip([0, *ends], ends)]
