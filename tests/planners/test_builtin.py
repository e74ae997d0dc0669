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
