"""Vehicles near the ego choose among a network's plans, twice a second. The network runs in the kernel."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import helper, kernel
from driving.compiled.pack import Pack, array
from driving.compiled.wide import scratch, scratch_table
from driving.geometry.grid import DRIVABLE, PolygonGrid, roles_at
from driving.models.traffic_files import LATER, MODES, SCORING_WIDTH, WIDTH, TrafficPolicy
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind
from driving.simulators.vector.multi_agent.inference import linear_layer
from driving.simulators.vector.state import STAGE, TRAFFIC, State, stage_at
from driving.simulators.vector.stepping import TRACK, ego_as_seen
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.candidates import FORECAST_ROWS, KNOTS, OUTLOOK_SIZE, STATE_SIZE, describe, forecast, foresee
from driving.traffic.rules import Ego
from driving.traffic.tables import (
    AIM_LEFT,
    ARC,
    COS,
    DRIVING,
    FIRST_SAMPLE,
    LAST_SAMPLE,
    LEARNED,
    PHASE,
    PUSH,
    SIN,
    Traffic,
    X,
    Y,
    sample_at,
    traffic_at,
)

EVERY = 5  # steps between decisions
REACH = 50.0  # m from the ego
_BY_THE_ROUTE = 10.0  # m; a vehicle whose path never comes this near the ego's has no part in its drive
_NEEDED_ROOM, _ROOM_AHEAD = 2.6, 25  # m beside a path, and samples of it, for a vehicle to move aside
# A decision's record: the state; and for each candidate its outlook, whether it may be taken, and its score.
ALLOWED, SCORE, _CANDIDATE_SIZE = OUTLOOK_SIZE, OUTLOOK_SIZE + 1, OUTLOOK_SIZE + 2
RECORD_SIZE = STATE_SIZE + MODES * _CANDIDATE_SIZE
_CHANGES, _PLAN_SIZE = MODES * KNOTS, KNOTS + 1


class Cast(Pack):
    playing = array(np.uint8, 1)  # (D,) the network may take this cue over
    room = array(np.uint8, 2)  # (n, 2) by a path's sample: there is road to its left, and to its right


cast_at = Cast.opener()


def ordinary_vehicles(scene: Scene, traffic: Traffic) -> Array:
    """(D,) the cues of logged and background vehicles; never a hazard's."""
    table, scripted = traffic.cues, 0 if scene.script is None else len(scene.script.cues)
    chosen, agents = np.arange(len(table)) >= scripted, table[:, cues.AGENT].astype(int)
    if scene.script is not None:
        ordinary = np.isin(agents[:scripted], scene.script.background) & (table[:scripted, cues.CRUISE] > 0)
        chosen[:scripted] = ordinary & (scene.tracks.kind[agents[:scripted]] == AgentKind.VEHICLE)
    return chosen


def cast_of(scene: Scene, traffic: Traffic, everyone: bool = False) -> Cast:
    """The ordinary vehicles whose paths meet the ego's route, or `everyone` of them."""
    table, playing = traffic.cues, ordinary_vehicles(scene, traffic)
    route = scene.route.poses_at(np.arange(0.0, scene.route.arcs[-1], 5.0))[:, :2]
    for d in np.flatnonzero(playing) if not everyone else ():
        first, last = traffic.paths[int(table[d, cues.PATH]), [FIRST_SAMPLE, LAST_SAMPLE]]
        gaps = np.square(traffic.samples[first : last + 1 : 4, None, :2] - route).sum(-1)
        playing[d] = gaps.min(initial=np.inf) < _BY_THE_ROUTE**2
    room = np.zeros((len(traffic.samples), 2), np.uint8)
    _find_room(traffic, scene.road_map.grid, room)
    return Cast.build(playing=playing, room=room)


@kernel
def _find_room(traffic: Traffic, grid: PolygonGrid, room: Array) -> None:
    for path in traffic.paths:
        for side in range(2):
            clear, left = _ROOM_AHEAD, _NEEDED_ROOM * (1 - 2 * side)
            for row in range(path[LAST_SAMPLE], path[FIRST_SAMPLE] - 1, -1):
                sample, clear = traffic.samples[row], clear + 1
                for share in (0.3, 0.6, 1.0):  # a narrow island may lie between
                    x, y = sample[X] - share * left * sample[SIN], sample[Y] + share * left * sample[COS]
                    clear = clear if roles_at(grid, grid.roles, DRIVABLE, x, y) else 0
                room[row, side] = clear > _ROOM_AHEAD


@helper
def consider(
    policy: TrafficPolicy,
    traffic: Traffic,
    cast: Cast,
    d: int,
    step: int,
    agents: Array,
    drivers: Array,
    signals: Array,
    ego: Ego,
    record: Array,
) -> tuple[float, float]:
    """Fill a driver's record, and give the acceleration and the offset of its best candidate."""
    hidden, trunk, changes = scratch(0.0, WIDTH), scratch(0.0, WIDTH), scratch(0.0, _CHANGES)
    context, mixed, plan = scratch(0.0, SCORING_WIDTH), scratch(0.0, SCORING_WIDTH), scratch(0.0, _PLAN_SIZE)
    boxes, outlook = scratch_table(0.0, FORECAST_ROWS, 6), scratch(0.0, OUTLOOK_SIZE)
    stop = describe(traffic, d, step, agents, drivers, signals, ego, record)
    futures = forecast(traffic, d, agents, drivers, ego, boxes)
    linear_layer(policy.first, record, hidden, 0.0)
    linear_layer(policy.second, hidden, trunk, 0.0)
    linear_layer(policy.plans, trunk, changes, -math.inf)
    linear_layer(policy.context, trunk, context, -math.inf)
    room = cast.room[sample_at(traffic, int(traffic.cues[d, cues.PATH]), drivers[d, ARC])[0]]
    best, push, aside = -math.inf, 0.0, 0.0
    for mode in range(MODES):
        anchor, at = policy.anchors[mode], STATE_SIZE + mode * _CANDIDATE_SIZE
        plan[0], plan[KNOTS] = anchor[0] + anchor[1] * math.tanh(changes[mode * KNOTS]), anchor[2]
        for knot in range(1, KNOTS):
            plan[knot] = plan[0] * 0.7**knot + LATER * (anchor[1] > 0) * math.tanh(changes[mode * KNOTS + knot])
        foresee(traffic, d, drivers[d], plan, stop, boxes, futures, outlook)
        for j in range(SCORING_WIDTH):
            mixed[j] = context[j] + policy.outlook[OUTLOOK_SIZE + mode, j]
        for column in range(OUTLOOK_SIZE):
            record[at + column] = outlook[column]
            for j in range(SCORING_WIDTH):
                mixed[j] += outlook[column] * policy.outlook[column, j]
        score = policy.score[SCORING_WIDTH, 0]
        for j in range(SCORING_WIDTH):
            score += max(mixed[j], 0.0) * policy.score[j, 0]
        record[at + ALLOWED], record[at + SCORE] = anchor[2] == 0 or room[int(anchor[2] < 0)] > 0, score
        if record[at + ALLOWED] and score > best:
            best, push, aside = score, plan[0], plan[KNOTS]
    return push, aside


@helper
def take_turns(
    policy: TrafficPolicy,
    traffic: Traffic,
    cast: Cast,
    step: int,
    agents: Array,
    drivers: Array,
    signals: Array,
    ego: Ego,
    records: Array,
) -> None:
    """Before the step that follows `step`. `records` (D or 1, RECORD_SIZE) get those of the drivers that decide."""
    for d in range(len(traffic.cues) * (step % EVERY == 0)):
        agent = agents[int(traffic.cues[d, cues.AGENT])]
        near = (agent[X] - ego[0][0]) ** 2 + (agent[Y] - ego[0][1]) ** 2 < REACH * REACH
        drivers[d, LEARNED], drivers[d, AIM_LEFT] = cast.playing[d] > 0 and drivers[d, PHASE] == DRIVING and near, 0.0
        if drivers[d, LEARNED]:
            record = records[min(d, len(records) - 1)]
            chosen = consider(policy, traffic, cast, d, step, agents, drivers, signals, ego, record)
            drivers[d, PUSH], drivers[d, AIM_LEFT] = chosen


@kernel
def decide(
    begin: int, end: int, policy: TrafficPolicy, addresses: Array, orders: Array, state: State, records: Array
) -> None:
    """A row's last address is its Cast's. `records` is (B, D or 1, RECORD_SIZE)."""
    for b in range(begin, end):
        if orders[b] >= TRACK and not state.ended[b]:
            ego = ego_as_seen(stage_at(addresses[b, STAGE]), state, b)
            traffic, cast = traffic_at(addresses[b, TRAFFIC]), cast_at(addresses[b, -1])
            parts = state.agents[b], state.drivers[b], state.signals[b]
            take_turns(policy, traffic, cast, state.step[b], parts[0], parts[1], parts[2], ego, records[b])


def split_records(records: Array) -> tuple[Array, Array]:
    """States (n, STATE_SIZE), and candidates (n, MODES, columns)."""
    return records[:, :STATE_SIZE], records[:, STATE_SIZE:].reshape(len(records), MODES, _CANDIDATE_SIZE)
