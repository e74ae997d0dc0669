"""What each term is worth in one step. All take Telemetry and give (B,) values, of which more is better."""

from __future__ import annotations

import numpy as np

from driving.metrics import comfort_bounds as bounds
from driving.simulators.vector.telemetry import Telemetry
from driving.support.arrays import Array

_USUAL_LIMIT = 50 / 3.6  # m/s, where the map has none
_HALF_LANE, _ROOM, _NOSE = 1.75, 0.7, 4.0  # m


def _excess_speed(step: Telemetry) -> Array:
    return np.maximum(step.speed - np.where(step.speed_limit > 0, step.speed_limit, _USUAL_LIMIT), 0.0)


def _ran_a_line(step: Telemetry) -> Array:
    return np.maximum(step.red_light, step.stop_sign)


# Ours, which are added up. A collision costs 500 m of progress.


def progress(step: Telemetry) -> Array:
    return 0.1 * step.progress


def collision(step: Telemetry) -> Array:
    """Near misses count a little: a good policy collides too seldom to learn from that alone.

    Replayed traffic does not brake. Charging for its hits would teach the ego not to brake either.
    """
    near = np.maximum(1.0 - step.clearance / _ROOM, 0.0) * np.minimum(np.abs(step.speed), 1.0)
    return -50.0 * step.at_fault - near * (1.0 - step.collision)


def offroad(step: Telemetry) -> Array:
    return -0.2 * step.offroad - 30.0 * step.centre_offroad


def red_light(step: Telemetry) -> Array:
    return -30.0 * _ran_a_line(step)


def ttc(step: Telemetry) -> Array:
    return -0.1 * np.maximum(1.2 - step.ttc, 0.0)


def comfort(step: Telemetry) -> Array:
    jerk = (step.jerk / bounds.LONGITUDINAL_JERK[1]) ** 2 + (step.lateral_jerk / bounds.JERK[1]) ** 2
    braking, cornering = -bounds.LONGITUDINAL_ACCELERATION[0], bounds.LATERAL_ACCELERATION[1]
    force = (step.acceleration / braking) ** 2 + (step.lateral_acceleration / cornering) ** 2
    return -0.02 * np.minimum(np.sqrt(jerk) + force, 5.0)


def lane_keeping(step: Telemetry) -> Array:
    """Around a hazard it may leave its lane, but not stand there: oncoming cars would wait for it for ever."""
    allowed = np.where(step.detour > 0, 2.5 * _HALF_LANE, 0.3)
    nose = np.abs(step.offset + _NOSE * np.sin(step.heading_error))
    astride = step.detour * np.clip(nose - _ROOM, 0.0, 1.0) * np.clip(2.0 - np.abs(step.speed), 0.0, 1.0)
    return -0.06 * np.clip(np.abs(step.offset) - allowed, 0.0, 3.0) - 0.3 * astride


def speed_limit(step: Telemetry) -> Array:
    return -0.04 * _excess_speed(step)


# CaRL's. Its soft terms are factors from 0 to 1.


def carl_progress(step: Telemetry) -> Array:
    return 100.0 * np.maximum(step.progress, 0.0) / step.route_length


def carl_collision(step: Telemetry) -> Array:
    return -step.at_fault


def carl_red_light(step: Telemetry) -> Array:
    return -step.red_light


def carl_offroad(step: Telemetry) -> Array:
    return 1.0 - step.centre_offroad


def carl_ttc(step: Telemetry) -> Array:
    return np.where(step.ttc < 1.0, 0.5, 1.0)


def carl_comfort(step: Telemetry) -> Array:
    violations = [
        (step.acceleration < -20.0) | (step.acceleration > 10.0),
        np.abs(step.lateral_acceleration) > 9.0,
        np.hypot(step.jerk, step.lateral_jerk) > 30.0,
        np.abs(step.jerk) > 30.0,
        np.abs(step.yaw_rate) > 1.0,
        np.abs(step.yaw_acceleration) > 3.0,
    ]
    return 1.0 - 0.5 * np.mean(violations, axis=0)


def carl_lane_keeping(step: Telemetry) -> Array:
    return np.where(step.in_junction + step.detour > 0, 1.0, np.maximum(1.0 - np.abs(step.offset) / _HALF_LANE, 0.0))


def carl_speed_limit(step: Telemetry) -> Array:
    return np.maximum(1.0 - _excess_speed(step) / 2.23, 0.0)


# RIFT's, which are added up.


def rift_progress(step: Telemetry) -> Array:
    speed, cos = np.abs(step.speed), np.cos(step.heading_error)
    at_rest = (speed < 1e-3) & (np.abs(step.acceleration) < 1e-3)
    return 0.1 * np.maximum(cos, 0.0) * speed * ((speed > 3.0) & (speed < 20.0)) - 0.1 * ~at_rest


def rift_collision(step: Telemetry) -> Array:
    return -(20.0 + np.abs(step.speed)) * step.at_fault


def rift_offroad(step: Telemetry) -> Array:
    return -5.0 * step.centre_offroad


def rift_comfort(step: Telemetry) -> Array:
    return -0.8 * (np.abs(step.acceleration) > 4.0) - 0.8 * (np.abs(step.yaw_acceleration) > 4.0)


def rift_lane_keeping(step: Telemetry) -> Array:
    offset, error = np.abs(step.offset), np.abs(step.heading_error)
    cos = np.cos(error)
    aligned = np.minimum(cos, 0.0) + 0.05 * np.minimum(step.speed * cos, 0.0) + 0.25 * (1.0 - error / (np.pi / 2))
    return 0.5 * aligned - 0.6 * (cos > 0.5) * (offset - 0.05 * np.exp(0.5 - offset))
