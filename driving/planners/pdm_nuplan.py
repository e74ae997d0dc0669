"""PDM-Closed as its paper drives it on nuPlan (Dauner et al., 2023): 8 s plans, and an emergency brake."""

from __future__ import annotations

import numpy as np

from driving.geometry.poses import DT
from driving.geometry.vehicle import AX, VX, VY, YAW_ACCELERATION, YAW_RATE
from driving.metrics.pdm.frame import STATES, V1
from driving.metrics.pdm.pdm_closed import Forecast
from driving.metrics.pdm.scoring import COMFORT, DAC, DDC, NC, PROGRESS, TTC
from driving.scene.actions import Plan
from driving.scene.observation import Observation
from driving.support.arrays import Array

_TIMES = DT * np.arange(81)
_RADIUS, _LEAST_PROGRESS = 50.0, 0.1  # m
_EMERGENCY_STEPS, _EMERGENCY_SPEED = 20, 5.0  # to an at-fault collision, and m/s at most
_BRAKING, _ACCELERATION = -4.05, 2.4  # m/s²
_STOPPING_SPEED = 0.2  # m/s, below which the tracker only brakes


def closed_loop_plan(seen: Observation, fallback_speed: float) -> Plan:
    """The first 4 s of each proposal are scored."""
    forecast = Forecast(seen.ego, seen.vehicle, seen.agents, seen.signals, seen.road_map, seen.route, _RADIUS)
    world = forecast.proposals(forecast.speed_limit(fallback_speed), len(_TIMES))
    proposals = seen.to_ego_frame(world.reshape(-1, 3)).reshape(world.shape)
    rows = forecast.score_rows(proposals[:, :STATES], V1)
    best = int(_totals(rows).argmax())
    may_brake = rows[NC, best] < 1 and np.hypot(seen.ego[VX], seen.ego[VY]) <= _EMERGENCY_SPEED
    if may_brake and forecast.score_rows(proposals[best, None, :STATES], V1, _EMERGENCY_STEPS)[NC, 0] < 1:
        return Plan(np.outer(_TIMES, [_braking_speed(seen), 0.0, 0.0]), _TIMES)
    return Plan(proposals[best], _TIMES)


def _totals(rows: Array) -> Array:
    """Unlike in PDMS, the driving direction counts, and so does progress of under 5 m."""
    multiplier = rows[NC] * rows[DAC] * rows[DDC]
    metres = rows[PROGRESS] * multiplier
    progress = metres / metres.max() if metres.max() > _LEAST_PROGRESS else multiplier > 0
    return multiplier * (5 * progress + 5 * rows[TTC] + 2 * rows[COMFORT]) / 12


def _braking_speed(seen: Observation) -> float:
    """m/s of a straight plan that makes the tracker stop as hard as is comfortable. It may be negative."""
    ego, speed = seen.ego, seen.ego[VX]
    if speed > _STOPPING_SPEED:
        return float(1.1 * (speed + max(-10 * speed, _BRAKING)))
    acceleration = ego[AX] + seen.vehicle.centre_offset * (ego[YAW_RATE] ** 2 + ego[YAW_ACCELERATION])
    return float(np.clip(-4 * speed - acceleration, _BRAKING, _ACCELERATION))
