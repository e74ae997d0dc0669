"""The self-play policy as the traffic around one ego."""

from __future__ import annotations

import numpy as np

from driving.compiled.jit import helper, kernel
from driving.compiled.wide import scratch, scratch_table
from driving.geometry.vehicle import VX, YAW_RATE
from driving.models.selfplay_files import EVERY, SelfPlayPolicy
from driving.scene.scene import Scene
from driving.simulators.vector.learned_traffic import ordinary_vehicles
from driving.simulators.vector.multi_agent.inference import choose
from driving.simulators.vector.multi_agent.surveying import survey
from driving.simulators.vector.state import STAGE, TRAFFIC, State, stage_at
from driving.simulators.vector.stepping import TRACK, ego_as_seen
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.rules import HARDEST_BRAKING, Ego
from driving.traffic.steered.bodies import CAPACITY, CURVATURE, ROWS, add_body, gather_bodies
from driving.traffic.steered.features import BRAKING, LINE, SIZE, describe
from driving.traffic.steered.motion import apply_control, steering_towards
from driving.traffic.steered.roadside import Roadside, roadside_at
from driving.traffic.tables import (
    AIM_LEFT,
    ARC,
    DRIVING,
    HEADING,
    PHASE,
    PUSH,
    STEERED,
    STUCK,
    Traffic,
    length_of,
    traffic_at,
)

_LEAST_ROOM = 1.5  # m to each side of a path: a logged vehicle has driven there, even where the map has no road
_EMERGENCY = 2.5  # m/s²; logs are faster than cities, and at such speeds the policy trusts too much in swerving
_ZERO = np.float32(0.0)


def roadside_of(scene: Scene, traffic: Traffic) -> Roadside:
    return survey(scene.road_map, traffic, ordinary_vehicles(scene, traffic), _LEAST_ROOM)


@helper
def steer_traffic(
    policy: SelfPlayPolicy,
    traffic: Traffic,
    roadside: Roadside,
    step: int,
    agents: Array,
    drivers: Array,
    signals: Array,
    ego: Ego,
    ego_curvature: float,
) -> None:
    """Before the step that follows `step`."""
    bodies, seen, count, box = scratch_table(0.0, ROWS, CAPACITY), scratch(_ZERO, SIZE), 0, ego[0]
    for d in range(len(traffic.cues)):
        cue, driver = traffic.cues[d], drivers[d]
        if not roadside.steered[d] or driver[PHASE] != DRIVING:
            continue
        agent = agents[int(cue[cues.AGENT])]
        if step % EVERY == 0 or not driver[STEERED]:
            if not count:
                count = gather_bodies(traffic, agents, drivers, bodies)
                count = add_body(bodies, count, box, ego[1] * box[2], ego[1] * box[3], ego[2], -1)
                bodies[CURVATURE, count - 1] = ego_curvature
            describe(traffic, roadside, d, step, driver, agent, signals, bodies, count, seen)
            driver[PUSH], driver[AIM_LEFT] = choose(policy, seen)
            needed = 4.0 * seen[BRAKING]
            if needed > _EMERGENCY:
                driver[PUSH] = min(driver[PUSH], -1.2 * needed)
            if seen[LINE] > 0.0:  # waiting for a light is no jam
                driver[STUCK] = 0.0
        has_arrived = cue[cues.STAYS] > 0.0 and driver[ARC] >= length_of(traffic, int(cue[cues.PATH]))
        steering = steering_towards(traffic, roadside, d, driver, agent[HEADING], driver[AIM_LEFT])
        apply_control(traffic, roadside, d, driver, agent, -HARDEST_BRAKING if has_arrived else driver[PUSH], steering)


@kernel
def steer_rows(begin: int, end: int, policy: SelfPlayPolicy, addresses: Array, orders: Array, state: State) -> None:
    """A row's last address is its Roadside's."""
    for b in range(begin, end):
        if orders[b] >= TRACK and not state.ended[b]:
            ego = ego_as_seen(stage_at(addresses[b, STAGE]), state, b)
            traffic, roadside = traffic_at(addresses[b, TRAFFIC]), roadside_at(addresses[b, -1])
            parts = state.agents[b], state.drivers[b], state.signals[b]
            curvature = state.ego[b, YAW_RATE] / max(state.ego[b, VX], 1.0)
            steer_traffic(policy, traffic, roadside, state.step[b], parts[0], parts[1], parts[2], ego, curvature)
