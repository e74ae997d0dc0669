"""Which frames of a log make a scenario, as nuplan-devkit's builders `nuplan` and `nuplan_challenge` cut it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from driving.scene.moments import FUTURE, count_moments
from driving.support.arrays import Array
from driving.support.errors import InputError

UNTAGGED = "unknown"  # the type of a frame without a tag

_TYPES = """
    accelerating_at_crosswalk accelerating_at_stop_sign accelerating_at_stop_sign_no_crosswalk
    accelerating_at_traffic_light accelerating_at_traffic_light_with_lead accelerating_at_traffic_light_without_lead
    behind_bike behind_long_vehicle behind_pedestrian_on_driveable behind_pedestrian_on_pickup_dropoff changing_lane
    changing_lane_to_left changing_lane_to_right changing_lane_with_lead changing_lane_with_trail crossed_by_bike
    crossed_by_vehicle following_lane_with_lead following_lane_with_slow_lead following_lane_without_lead
    high_lateral_acceleration high_magnitude_jerk high_magnitude_speed low_magnitude_speed medium_magnitude_speed
    near_barrier_on_driveable near_construction_zone_sign near_high_speed_vehicle near_long_vehicle
    near_multiple_bikes near_multiple_pedestrians near_multiple_vehicles near_pedestrian_at_pickup_dropoff
    near_pedestrian_on_crosswalk near_pedestrian_on_crosswalk_with_ego near_trafficcone_on_driveable
    on_all_way_stop_intersection on_carpark on_intersection on_pickup_dropoff on_stopline_crosswalk
    on_stopline_stop_sign on_stopline_traffic_light on_traffic_light_intersection starting_high_speed_turn
    starting_left_turn starting_low_speed_turn starting_protected_cross_turn starting_protected_noncross_turn
    starting_right_turn starting_straight_stop_sign_intersection_traversal
    starting_straight_traffic_light_intersection_traversal starting_u_turn starting_unprotected_cross_turn
    starting_unprotected_noncross_turn stationary stationary_at_crosswalk stationary_at_traffic_light_with_lead
    stationary_at_traffic_light_without_lead stationary_in_traffic stopping_at_crosswalk
    stopping_at_stop_sign_no_crosswalk stopping_at_stop_sign_with_lead stopping_at_stop_sign_without_lead
    stopping_at_traffic_light_with_lead stopping_at_traffic_light_without_lead stopping_with_lead
    traversing_crosswalk traversing_intersection traversing_narrow_lane traversing_pickup_dropoff
    traversing_traffic_light_intersection waiting_for_pedestrian_to_cross"""
MAPPED_TYPES = frozenset(_TYPES.split())

# The offset from the tagged frame and the duration, in microseconds.
_MAPPED_WINDOW, _OTHER_WINDOW = (-3_000_000, 15_000_000), (0, 20_000_000)
_STRIDE = 2  # logs have 20 frames a second
_PAST = 21  # states before the current one in the devkit's history buffer of 2 s
_LEAST_STEPS = 10


class ScenarioCut(NamedTuple):
    """The devkit's scenario has `steps + 2` frames from `start` on. Its simulation never records the last."""

    frames: Array  # (T,) indices into the log's frames: the history, the scenario, and up to 5 s after it
    start: int
    steps: int

    @property
    def moments(self) -> int:
        return count_moments(self.steps, len(self.frames) - 1 - self.start)


def cut_scenario(time_us: Array, tagged_us: int, scenario_type: str) -> ScenarioCut:
    """`time_us` (n,) has the rising timestamps of all the log's frames."""
    offset, duration = _MAPPED_WINDOW if scenario_type in MAPPED_TYPES else _OTHER_WINDOW
    first = int(np.searchsorted(time_us, tagged_us + offset, "left"))
    end = int(np.searchsorted(time_us, tagged_us + offset + duration, "right"))
    steps, start = len(range(first, end, _STRIDE)) - 2, min(first // _STRIDE, _PAST)
    if steps < _LEAST_STEPS:
        raise InputError(f"the log has only {end - first} frames of this scenario. Download it again.")
    stop = min(first + _STRIDE * (steps + FUTURE) + 1, len(time_us))
    return ScenarioCut(np.arange(first - _STRIDE * start, stop, _STRIDE), start, steps)


def most_moments(scenario_types: Iterable[str]) -> int:
    """How many one-shot scenes a scenario of any of these types can hold."""
    duration = (_MAPPED_WINDOW if MAPPED_TYPES.issuperset(scenario_types) else _OTHER_WINDOW)[1]
    steps = duration // 100_000 - 1
    return count_moments(steps, steps + FUTURE)
