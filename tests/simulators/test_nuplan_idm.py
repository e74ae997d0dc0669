import pickle

import numpy as np
import pytest

import driving
from driving import AgentKind, SignalState
from tests.builders import COAST, STEPS, drive, mover, straight_road, straight_scene

BRAKE = driving.Control(-6.0, 0.0)


def react(scene, action=COAST):
    return drive(scene, action, "nuplan-idm")


def test_only_vehicles_that_start_in_a_lane_and_have_room_take_part():
    agents = [mover(30, 0.9, 5), mover(32, -0.5, 5), mover(30, -2.6), mover(1, 0.3), mover(60, 0, 3), mover(90, -2.5)]
    rollout = react(straight_scene(agents, kinds=[0, 0, 0, 0, AgentKind.BICYCLE, AgentKind.CONE]))
    assert rollout.agents.valid.any(1).tolist() == [True, False, False, False, False, True]
    np.testing.assert_allclose(rollout.agents.states[0, :2, :3], [[30, 0, 0], [30.5, 0, 0]], atol=1e-9)


def test_a_follower_stops_behind_the_ego_and_its_log_would_not():
    scene = straight_scene([mover(-40, vx=10)])
    assert drive(scene, BRAKE).agents.states[0, -1, 0] > 50
    rollout = react(scene, BRAKE)
    assert 1 < rollout.ego[-1, 0] - 1.127 - (rollout.agents.states[0, -1, 0] + 2) < 8


def test_a_vehicle_waits_for_a_pedestrian_in_its_lane_and_passes_one_beside_it():
    for left, passes in ((0.0, False), (-1.4, True)):
        scene = straight_scene([mover(10, vx=6), mover(45, left)], kinds=[0, AgentKind.PEDESTRIAN], speed=0.5)
        assert (react(scene, BRAKE).agents.states[0, :, 0].max() > 43) == passes


@pytest.mark.parametrize("first", [SignalState.RED, SignalState.UNKNOWN])
def test_a_lane_with_a_signal_is_entered_only_on_green(first):
    states = np.where(np.arange(STEPS) < 80, first, SignalState.GREEN)
    scene = straight_scene([mover(30, vx=5)], speed=0.5, signals=driving.Signals([1], [states]))
    noses = react(scene, BRAKE).agents.states[0, :, 0] + 2
    assert 42 < noses[59] < 50 < noses[-1]


def test_a_light_that_turns_red_stops_a_vehicle_that_had_chosen_its_lane():
    states = np.where(np.arange(STEPS) < 23, SignalState.GREEN, SignalState.RED)
    scene = straight_scene([mover(25, vx=5)], speed=0.5, signals=driving.Signals([1], [states]))
    assert 45 < react(scene, BRAKE).agents.states[0, -1, 0] + 2 < 50


def test_it_takes_the_speed_limit_and_leaves_beyond_100_m():
    scene = straight_scene([mover(20, vx=14)], speed=0.5, road_map=straight_road(speed_limit=12.0))
    agents = react(scene, BRAKE).agents
    last = agents.states[0, agents.valid[0]][-1]
    assert 101 < last[0] < 104 and last[3] == pytest.approx(12.0, abs=0.4) and not agents.valid[0, -1]


def test_a_path_of_many_short_lanes_goes_on():
    ends = np.arange(-12.0, 300, 3.0)
    lines = [np.array([[a, 0.0], [b, 0.0]]) for a, b in zip(ends, ends[1:])]
    lanes = driving.Lanes(lines, links=[(n, n + 1) for n in range(len(lines) - 1)])
    states = react(straight_scene([mover(18.5, vx=9)], road_map=driving.RoadMap(lanes))).agents.states[0]
    assert states[-1, 0] > 80 and not states[:, 1].any()
    np.testing.assert_allclose(np.diff(states[:, 0]), 0.1 * states[:-1, 3], atol=1e-9)


def test_traffic_on_another_level_is_no_obstacle():
    z = np.array([[0.0], [12.0]]).repeat(STEPS, 1)
    scene = straight_scene([mover(10, vx=6), mover(45)], kinds=[0, AgentKind.BARRIER], speed=0.5, z=z)
    assert react(scene, BRAKE).agents.states[0, -1, 0] > 60


def test_forks_snapshots_pickles_and_resets_repeat_a_drive():
    scenes = driving.load_scenes("city-train", limit=3)
    simulator, controls = driving.VectorSimulator(scenes, traffic="nuplan-idm"), np.zeros((3, 2))

    def after(one, steps):
        for _ in range(steps):
            one.step(controls)
        return one.state.agents * one.state.agents[..., -1:]

    start = after(simulator, 0)
    after(simulator, 20)
    fork, copy, snapshot = simulator.fork(), pickle.loads(pickle.dumps(simulator)), simulator.snapshot()
    end = after(simulator, 30)
    assert simulator.state.lane_vehicles.shape[1] > 3 and not np.array_equal(start, end)
    simulator.restore(snapshot)
    assert all(np.array_equal(after(one, 30), end) for one in (fork, copy, simulator))
    simulator.reset()
    assert np.array_equal(after(simulator, 50), end)


def test_the_expert_sees_these_vehicles_and_a_blind_planner_hits_them():
    scene = straight_scene([mover(30, vx=1)], signals=driving.Signals([1], [[SignalState.GREEN]]))
    results = {name: driving.bench([scene], name, traffic="nuplan-idm", workers=1) for name in ("expert", "blind")}
    assert [its["scenes"][0]["scores"]["cls_collisions"] for its in results.values()] == [1, 0]
