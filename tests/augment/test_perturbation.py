from dataclasses import replace

import numpy as np
import pytest
import shapely

import driving
from driving.geometry.poses import DT, to_local, wrap_angles
from driving.geometry.vehicle import HEADING, STEERING, VX, YAW_RATE
from driving.scene.perturbation import DEFAULT_RANGES, Perturbation, Trail, draw_perturbations, perturbed_start
from tests.builders import straight_scene

WHEELBASE = 3.0


def winding_drive(rng):
    """12 s of a bicycle model whose speed and steering swing, in exact states."""
    time = np.arange(0, 12.1, 0.01)
    speed = rng.uniform(4, 12) + 2 * np.sin(0.5 * time + rng.uniform(0, 6))
    steering = rng.uniform(-0.15, 0.15) * np.sin(0.4 * time + rng.uniform(0, 6))
    rate = speed * np.tan(steering) / WHEELBASE
    heading = rng.uniform(-3, 3) + 0.01 * np.cumsum(rate)
    states = np.zeros((len(time), 11))
    states[:, :2] = 0.01 * np.cumsum(speed[:, None] * np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
    states[:, [HEADING, VX, STEERING, YAW_RATE]] = np.column_stack([wrap_angles(heading), speed, steering, rate])
    return states[::10]


def assert_obeys_the_bicycle_model(states):
    middle = (states[1:] + states[:-1]) / 2
    for before, after, mean in zip(states[:-1], states[1:], middle):
        ahead, left, turn = to_local(after[:3], before)
        assert abs(np.hypot(ahead, left) - DT * mean[VX]) < 0.015
        assert abs(np.arctan2(left, ahead) - turn / 2) < 0.01
        assert abs(turn - DT * mean[VX] * np.tan(mean[STEERING]) / WHEELBASE) < 0.005
        assert abs(turn - DT * mean[YAW_RATE]) < 0.005


@pytest.mark.parametrize("seed", range(20))
def test_pasts_and_futures_are_drivable_and_meet_in_the_perturbed_state(seed):
    rng = np.random.default_rng(seed)
    states, steps = winding_drive(rng), rng.integers(30, 60, 1)
    trail, now = Trail.of(states, WHEELBASE), states[steps[0]]
    draws = draw_perturbations(rng, states[steps, VX])
    (left, yaw, speed, steering), (history,) = draws[0], trail.histories(steps, draws)
    paces = 1 + speed * np.linspace(1, 0, 41)[None]
    (future,) = trail.futures(steps, draws, 0.8 * trail.travel(steps, 40), paces)
    assert np.allclose(to_local(history[-1, :3], now), [0, left, yaw])
    assert np.allclose(history[-1, [VX, STEERING]], [now[VX] * (1 + speed), now[STEERING] + steering])
    assert np.allclose(future[0, :4], history[-1, :4])
    assert_obeys_the_bicycle_model(history)
    assert_obeys_the_bicycle_model(future)
    assert shapely.distance(shapely.LineString(states[:, :2]), shapely.Point(future[-1, :2])) < 0.01


def test_draws_fill_their_ranges():
    draws = draw_perturbations(np.random.default_rng(0), np.repeat([5.0, 14.0], 2000))
    assert np.allclose(draws[:2000].max(0), DEFAULT_RANGES, rtol=0.01)
    assert np.allclose(draws[2000:].min(0), -np.array(DEFAULT_RANGES) * [1, 1, 1, 0.25], rtol=0.01)


def test_no_perturbation_changes_nothing(demo):
    assert np.allclose(perturbed_start(demo[0], Perturbation()).ego, demo[0].ego, atol=1e-9)


def test_a_planner_sees_the_perturbed_start_and_its_past():
    scene = straight_scene()
    moved = perturbed_start(scene, Perturbation(left=1.0, yaw=0.1, speed=-0.2))
    seen = driving.VectorSimulator([moved]).observe()
    assert np.allclose(seen.features.ego[[0, 6, 7]], [8.0, 1.0, 0.1], atol=1e-5)
    assert np.allclose(np.hypot(*np.diff(seen.ego_history[:, :2], axis=0).T), 0.8, atol=0.01)
    assert np.array_equal(moved.ego[21:], scene.ego[21:])


def test_a_standing_ego_and_a_short_past():
    moved = perturbed_start(replace(straight_scene(speed=0.0), start=3), Perturbation(-0.5, 0.2, 0.2))
    assert np.allclose(moved.ego[:4, :4], [0, -0.5, 0.2, 0])


@pytest.mark.parametrize("wrong", [(6, 0, 0, 0), (0, 15, 0, 0), (np.nan, 0, 0, 0), (1, 0)])
def test_bad_perturbations_are_refused(wrong):
    with pytest.raises(driving.InputError, match=r"(?i)perturbation"):
        perturbed_start(straight_scene(), wrong)
