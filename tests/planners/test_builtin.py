import pytest

import driving
from driving.planners.builtin import Blind, ConstantVelocity, Idm, PdmClosed
from tests.builders import drive, mover, straight_road, straight_scene


@pytest.mark.parametrize("planner", [Idm, PdmClosed])
def test_stops_behind_a_car_and_at_a_red_light(planner):
    blocked = drive(straight_scene([mover(52)]), planner().plan)
    red = drive(straight_scene(signals=driving.Signals([1], [[driving.SignalState.RED]])), planner().plan)
    assert 40 < blocked.ego[-1, 0] + 4.049 < 50 and 40 < red.ego[-1, 0] + 4.049 < 50


@pytest.mark.parametrize("planner", [Idm, PdmClosed])
def test_reaches_the_speed_limit(planner):
    rollout = drive(straight_scene(road_map=straight_road(speed_limit=13.0)), planner().plan)
    assert rollout.ego[-1, 3] == pytest.approx(13.0, abs=0.3)


def test_constant_velocity():
    assert drive(straight_scene(), ConstantVelocity().plan).ego[-1, :4] == pytest.approx([100, 0, 0, 10])


@pytest.mark.parametrize(("speed", "reached"), [(None, 13.0), (7.5, 7.5)])
def test_blind_keeps_its_speed_through_a_standing_car(speed, reached):
    rollout = drive(straight_scene([mover(52)], road_map=straight_road(speed_limit=13.0)), Blind(speed).plan)
    assert rollout.ego[-1, 3] == pytest.approx(reached, abs=0.3) and rollout.ego[-1, 0] > 70


def test_the_closed_loop_form_plans_8_s_and_stops_behind_a_car():
    planner, scene = PdmClosed(version="nuplan"), straight_scene([mover(50)])
    plan = planner.plan(driving.VectorSimulator([scene]).observe())
    assert plan.times[-1] == pytest.approx(8.0) and 35 < plan.poses[-1, 0] + 4.049 < 48
    assert 40 < drive(scene, planner.plan).ego[-1, 0] + 4.049 < 48


@pytest.mark.parametrize(("speed", "ahead", "brakes"), [(4.0, 8.0, True), (6.0, 8.0, False), (4.0, 40.0, False)])
def test_the_emergency_brake_needs_a_low_speed_and_a_collision_within_2_s(speed, ahead, brakes):
    seen = driving.VectorSimulator([straight_scene([mover(ahead)], speed=speed)]).observe()
    ends = PdmClosed(version="nuplan").plan(seen).poses[-1]
    assert (ends.tolist() == pytest.approx([8 * 1.1 * (speed - 4.05), 0, 0])) == brakes
