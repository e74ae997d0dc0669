"""CLS and Driving Score on a straight road. The ego's nose is 4.049 m ahead of its axle, and its centre 1.461 m."""

from dataclasses import replace

import numpy as np
import pytest

import driving
from driving import AgentKind, SignalState
from driving.eval.rollout_scores import score_rollout
from tests.builders import COAST, STEPS, TIME, drive, mover, straight_road, straight_scene


def scores(scene, action=COAST):
    return score_rollout(scene, drive(scene, action))


def placed(scene, x, y=0.0):
    """Scores of an ego that is put at these places, facing east."""
    rollout = drive(scene, COAST)
    ego = rollout.ego.copy()
    ego[:, 0], ego[:, 1], ego[:, 3] = x, y, np.gradient(x, 0.1)
    return score_rollout(scene, replace(rollout, ego=ego))


def test_the_human_drive_is_perfect():
    found = scores(straight_scene())
    assert (found["cls"], found["driving_score"]) == pytest.approx((1.0, 100.0))


@pytest.mark.parametrize(
    ("agents", "kinds", "collisions", "driving_score"),
    [
        ([mover(40)], [AgentKind.VEHICLE], 0.0, 60.0),
        ([mover(40)], [AgentKind.PEDESTRIAN], 0.0, 50.0),
        ([mover(40)], [AgentKind.CONE], 0.5, 65.0),
        ([mover(30), mover(80)], [AgentKind.CONE] * 2, 0.0, 100 * 0.65**2),
        ([mover(-20, vx=16)], [AgentKind.VEHICLE], 1.0, 100.0),  # from behind, and out at the front
        ([mover(1.0, 3.0, vx=10, vy=-0.1)], [AgentKind.VEHICLE], 1.0, 100.0),  # from the side, within our lane
        ([mover(40, 3.5)], [AgentKind.VEHICLE], 1.0, 100.0),
    ],
)
def test_collisions(agents, kinds, collisions, driving_score):
    found = scores(straight_scene(agents, kinds))
    assert (found["cls_collisions"], found["driving_score"]) == pytest.approx((collisions, driving_score))


def test_a_bridge_is_no_collision():
    assert scores(straight_scene([mover(40)], z=np.full((1, STEPS), 3.1)))["cls"] == pytest.approx(1.0)
    assert scores(straight_scene([mover(40)], z=np.full((1, STEPS), 2.9)))["cls"] == 0.0


@pytest.mark.parametrize(("last_gap", "ttc"), [(8.9, 0.0), (9.1, 1.0)])
def test_time_to_collision_looks_nine_steps_ahead(last_gap, ttc):
    assert scores(straight_scene([mover(100 + 4.049 + last_gap + 2.0)]))["cls_ttc"] == ttc


def test_half_the_way():
    found = placed(straight_scene(), 5.005 * TIME[20:])
    assert (found["cls_progress"], found["ds_completion"]) == pytest.approx((0.5005, 50.0), abs=0.51)
    assert found["cls"] == pytest.approx((5 * 0.5005 + 11) / 16)


def test_standing_makes_no_progress():
    assert scores(straight_scene(), driving.Control(-8.0, 0.0))["cls_making_progress"] == 0.0


def test_driving_score_is_absent_under_five_metres():
    assert "driving_score" not in scores(straight_scene(speed=0.49))
    assert "driving_score" in scores(straight_scene(speed=0.51))


@pytest.mark.parametrize(("beyond", "drivable"), [(0.29, 1.0), (0.31, 0.0)])
def test_off_road_tolerance(beyond, drivable):
    assert placed(straight_scene(), 10 * TIME[20:], -3.0 + 2.297 / 2 - beyond)["cls_drivable"] == drivable


def test_oncoming_lane():
    found = placed(straight_scene(), 10 * TIME[20:], np.where(TIME[20:] > 8.0, 3.5, 0.0))
    assert found["cls_direction"] == 0.0
    assert found["ds_outside_lanes"] == pytest.approx(20.0, abs=1.1)
    assert found["driving_score"] == pytest.approx(100 - found["ds_outside_lanes"])


def test_leaving_the_route_ends_it():
    assert placed(straight_scene(), 10 * TIME[20:], -40.0 * (TIME[20:] > 3))["ds_completion"] < 35


def test_speeding():
    found = scores(straight_scene(road_map=straight_road(speed_limit=9.0)))
    assert found["cls_speed_limit"] == pytest.approx(1 - 101 / (2.23 * 100))


def test_hard_acceleration_is_uncomfortable():
    assert scores(straight_scene(), driving.Control(2.0, 0.0))["cls_comfort"] == 1.0
    assert scores(straight_scene(), driving.Control(2.6, 0.0))["cls_comfort"] == 0.0


@pytest.mark.parametrize(
    ("state", "speed", "score"),
    [(SignalState.RED, 10, 70), (SignalState.RED, 30, 70), (SignalState.YELLOW, 10, 100), (SignalState.RED, 4, 100)],
)
def test_red_light(state, speed, score):
    scene = straight_scene(speed=speed, signals=driving.Signals([1], [[state]]))
    assert scores(scene)["driving_score"] == pytest.approx(score)


def test_stop_sign():
    scene = straight_scene(road_map=straight_road(stop_lines=[[[50, 1.75, 0], [50, -1.75, 0]]], stop_sign=[True]))
    assert scores(scene)["driving_score"] == pytest.approx(80.0)
    assert placed(scene, np.interp(TIME[20:], [0, 4, 5, 10], [0, 46, 46, 101]))["driving_score"] == 100.0
