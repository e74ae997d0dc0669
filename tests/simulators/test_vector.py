import pickle
from dataclasses import replace

import numpy as np
import pytest
import shapely

import driving
from driving import AgentKind, Control, InputError, SignalState, VectorSimulator
from driving.geometry.boxes import corners
from driving.simulators.vector.segments import segments_of
from tests.builders import COAST, STEPS, TIME, drive, mover, straight_road, straight_scene


def wander(simulator, first, last):
    """Controls that depend only on the scene and the step."""
    for step in range(first, last):
        phases = np.array([int(scene.id[-1]) for scene in simulator.scenes]) + step / 9
        features = simulator.step(np.column_stack([np.sin(phases), 0.08 * np.cos(phases)]))
    return features


def same_row(a, i, b, j):
    first, second = a.rollout(i), b.rollout(j)
    arrays = [(first.ego, second.ego), (first.agents.states, second.agents.states)]
    return all(np.array_equal(x, y) for x, y in arrays + [(x[i], y[j]) for x, y in zip(a.features, b.features)])


def twin_step(state, poses, wheelbase):
    """nuPlan's tracker and vehicle model, written with dense least squares. `poses` are 0.1 s apart."""
    n, dt = len(poses) - 1, 0.1
    steps = np.diff(poses, axis=0)
    travel = steps[:, 0] * np.cos(poses[:-1, 2]) + steps[:, 1] * np.sin(poses[:-1, 2])
    jerk = np.diff(np.eye(n), 2, axis=0) / dt
    speeds = np.linalg.solve(dt**2 * np.eye(n) + 1e-4 * jerk.T @ jerk, dt * travel)
    rate = np.diff(np.eye(n), axis=0) / dt
    normal = np.diag((dt * speeds) ** 2 + 1e-10 * (np.arange(n) == 0)) + 1e-2 * rate.T @ rate
    curvatures = np.linalg.solve(normal, dt * speeds * steps[:, 2])
    v, a, steering = state[[3, 5, 7]]
    push = 10 / 11 * (speeds[min(10, n - 1)] - v)
    error = np.array([poses[0, 0] * np.sin(poses[0, 2]) - poses[0, 1] * np.cos(poses[0, 2]), -poses[0, 2], steering])
    gain = np.zeros(3)
    for j in range(10):
        g = dt * (v + j * dt * push)
        model = np.array([[1, g, 0], [0, 1, g / wheelbase], [0, 0, 1]])
        error, gain = model @ error - [0, g * curvatures[min(j, n - 1)], 0], model @ gain + [0, 0, dt]
    turn = -(gain * [1, 10, 0]) @ error / ((gain * [1, 10, 0]) @ gain + 1)
    a += (push - a) / 3
    return v + dt * a, a, steering + dt * turn * 2 / 3


@pytest.mark.parametrize("poses", [6, 41, 81])
def test_tracker_against_its_twin(poses):
    rng, simulator = np.random.default_rng(poses), VectorSimulator([straight_scene()] * 11)
    for _ in range(5):
        plans = np.cumsum(rng.normal([1.0, 0, 0], [0.1, 0.05, 0.01], (11, poses, 3)), axis=1) - [1.0, 0, 0]
        expected = [twin_step(state, plan, 3.089) for state, plan in zip(simulator.ego, plans)]
        simulator.step([driving.Plan(plan, np.arange(poses) / 10) for plan in plans])
        np.testing.assert_allclose(simulator.ego[:, [3, 5, 7]], expected, atol=1e-9)


def test_arrays_and_objects_are_the_same_actions():
    plans = np.random.default_rng(0).normal(size=(2, 8, 3)).cumsum(1)
    a, b = (VectorSimulator([straight_scene()] * 2) for _ in range(2))
    a.step(plans), b.step([driving.Plan(plans[0]), plans[1]])
    a.step(np.array([[1.0, 0.2]] * 2)), b.step([Control(1.0, 0.2)] * 2)
    assert np.array_equal(a.ego, b.ego)
    b.step([None, COAST])
    assert [b.rollout(row).step for row in (0, 1)] == [2, 3]


def test_controls():
    braked = drive(straight_scene(), Control(-5.0, 0.0)).ego
    assert braked[:, 3].min() == braked[-1, 3] == 0.0 and braked[-1, 0] == pytest.approx(12.4, abs=0.3)
    assert drive(straight_scene(), Control(0.0, 0.1)).ego[-1, 9] == pytest.approx(10 * np.tan(0.1) / 3.089)


@pytest.mark.parametrize("traffic", ["replay", "idm", "selfplay"])
def test_batch_order_and_threads_change_nothing(demo, traffic):
    order = np.random.default_rng(0).integers(4, size=70)
    batch = VectorSimulator([demo[i] for i in order], traffic=traffic, threads=2)
    wander(batch, 0, 60)
    for number, scene in enumerate(demo):
        alone = VectorSimulator([scene], traffic=traffic, threads=1)
        wander(alone, 0, 60)
        assert all(same_row(alone, 0, batch, row) for row in np.flatnonzero(order == number))


def test_a_replaced_row_is_tracked_with_its_own_vehicle():
    car = straight_scene()
    lorry = replace(car, vehicle=driving.Vehicle(front=6.5, wheelbase=5.5))
    reused, fresh = VectorSimulator([car]), VectorSimulator([lorry])
    reused._replace([0], [lorry], [reused._stage(lorry)])
    bend = np.arange(1, 9)[None, :, None] * [5.0, 0.5, 0.05]
    for simulator in (reused, fresh):
        simulator.step(bend)
    assert np.array_equal(reused.ego, fresh.ego)


def test_snapshot_fork_restore_reset_and_pickle(demo):
    simulator, straight = (VectorSimulator(demo, traffic="idm") for _ in range(2))
    wander(straight, 0, 150)
    wander(simulator, 0, 40)
    snapshot, fork, copy = simulator.snapshot(), simulator.fork([2, 2, 0]), pickle.loads(pickle.dumps(simulator))
    simulator.step(np.ones((4, 2)))
    simulator.restore(snapshot)
    for resumed in (simulator, fork, copy):
        wander(resumed, 40, 150)
    assert all(same_row(resumed, i, straight, i) for resumed in (simulator, copy) for i in range(4))
    assert same_row(fork, 1, straight, 2) and same_row(fork, 2, straight, 0)
    assert driving.score_rollout(demo[2], fork.rollout(0)) == driving.score_rollout(demo[2], straight.rollout(2))
    simulator.reset([1])
    assert simulator.done.tolist() == [True, False, True, True]
    wander(simulator, 0, 150)
    assert same_row(simulator, 1, straight, 1)
    with pytest.raises(InputError, match="other scenes"):
        VectorSimulator(demo[::-1], traffic="idm").restore(snapshot)


def test_flags_and_features_against_numpy(demo):
    simulator, seen = VectorSimulator(demo), set()
    for step in range(0, 150, 3):
        features = wander(simulator, step, step + 3)
        for row, scene in enumerate(demo):
            now, vehicle = simulator.observe(row), scene.vehicle
            points = corners(vehicle.centres(now.ego), vehicle.length, vehicle.width)
            states, size = now.agents.states[:, -1], now.agents.size
            hit = shapely.intersects(shapely.Polygon(points), shapely.polygons(corners(states, *size.T[:2]))).any()
            road = scene.road_map.shapes[len(scene.road_map.lanes) :][scene.road_map.area_kind < 3]
            off = not shapely.contains_xy(road[:, None], *points.T).any(0).all()
            assert (simulator.collision[row], simulator.offroad[row]) == (hit, off)
            seen.add((hit, off))
            local = now.to_ego_frame(states[:, :2])
            nearest = local[np.argsort(np.hypot(*local.T))][:32]
            nearest = nearest[np.hypot(*nearest.T) < 98]
            np.testing.assert_allclose(features.agents[row, : len(nearest), :2], nearest, atol=1e-4)
            table, rows = segments_of(scene.road_map).rows, features.segments[row]
            every = np.sort(np.hypot(*now.to_ego_frame(table[:, :2] + table[:, 2:4] / 2).T))
            ours = np.sort(np.hypot(*(rows[:, :2] + rows[:, 2:4] / 2)[rows[:, 4] > 0].T))
            close = (every < every[len(ours) - 1] - 6.0).sum()  # they are chosen from the middle of a 4 m cell
            assert close > 10
            np.testing.assert_allclose(ours[:close], every[:close], atol=1e-3)
            np.testing.assert_allclose(features.route[row], now.route_ahead(5 * np.arange(16))[:, :2], atol=0.05)
    assert {(False, False), (True, False), (False, True)} <= seen


def test_an_observation_holds_no_future():
    swerving = mover(30, vx=8)
    swerving[31:, 1] = 2.0
    observations = []
    for agent, later in ((mover(30, vx=8), SignalState.GREEN), (swerving, SignalState.RED)):
        signals = driving.Signals([1], [[SignalState.GREEN] * 31 + [later]])
        simulator = VectorSimulator([straight_scene([agent], signals=signals)])
        for _ in range(10):
            simulator.step([COAST])
        observations.append(simulator.observe())
    assert pickle.dumps(observations[0]) == pickle.dumps(observations[1])
    np.testing.assert_allclose(observations[0].agents.states[0, :, 0], 30 + 8 * TIME[10:31])
    np.testing.assert_allclose(observations[0].ego_history[:, 0], 10 * TIME[10:31], atol=1e-9)


def test_replay_is_the_log(demo):
    rollout = drive(demo[0], COAST)
    assert np.array_equal(rollout.agents.states, demo[0].tracks.states[:, 20:])
    assert np.array_equal(rollout.signals.states, demo[0].signals.states[:, 20:])


def nose(rollout, agent=0):
    return rollout.agents.states[agent, :, 0] + 2.0


def test_idm_starts_at_its_logged_pose_and_stops_for_the_ego():
    scene = straight_scene([mover(-40, 0.3, vx=10)], speed=0.0)
    rollout = drive(scene, COAST, "idm")
    np.testing.assert_allclose(rollout.agents.states[0, 0], scene.tracks.states[0, 20])
    assert -1.127 - 2.5 < nose(rollout).max() < -1.127 and (rollout.agents.states[0, :, 1] == 0.3).all()
    assert nose(drive(scene, COAST)).max() > 50


def test_idm_heeds_red_and_goes_on_green():
    signals = driving.Signals([1], [[SignalState.RED] * 95 + [SignalState.GREEN]])
    front = nose(drive(straight_scene([mover(15, vx=10)], speed=0.0, signals=signals), COAST, "idm"))
    assert 45 < front[:75].max() < 50 < front[-1]


def test_idm_lets_a_pedestrian_cross():
    scene = straight_scene([mover(15, vx=10), mover(45, -3.5, vy=1.2)], [0, AgentKind.PEDESTRIAN], speed=0.0)
    rollout = drive(scene, COAST, "idm")
    crossing = np.abs(rollout.agents.states[1, :, 1]) < 1.3
    assert nose(rollout)[crossing].max() < 44.7 < nose(rollout).max() and nose(drive(scene, COAST))[crossing].max() > 45


def test_idm_does_not_enter_on_top_of_the_ego():
    scene = straight_scene([mover(-20, vx=10)], speed=0.0)
    scene = replace(scene, tracks=replace(scene.tracks, valid=np.arange(STEPS)[None] >= 40))
    assert not drive(scene, COAST, "idm").agents.valid.any()
    assert drive(scene, Control(2.0, 0.0), "idm").agents.valid.any()


def test_bad_use():
    simulator = VectorSimulator([straight_scene()], record=False)
    for call in (simulator.observe, lambda: simulator.step(np.full((1, 2), np.nan)), lambda: simulator.step([])):
        with pytest.raises(InputError):
            call()


def test_a_stop_sign_shows_green_once_the_ego_has_stood_at_it():
    road_map = straight_road(stop_lines=[[[x, 1.75, 0], [x, -1.75, 0]] for x in (6.0, 30.0)], stop_sign=[True, True])
    simulator, shown = driving.VectorSimulator([straight_scene(road_map=road_map, speed=4.0)]), []
    for push in (0.0, -3.0, 1.0):
        for _ in range(20 if push else 1):
            segments = simulator.step(np.array([[push, 0.0]])).segments[0]
        signs = segments[segments[:, 4] == 6]
        shown.append(signs[np.argsort(signs[:, 0]), 7].tolist())
    assert shown == [[0, 0], [1, 0], [1, 0]]
