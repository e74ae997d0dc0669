import math
import pickle

import numpy as np
import pytest
import torch

import driving
from driving import AgentStatus, MultiAgentSimulator
from driving.models.selfplay_files import PUSHES, SHIPPED, TERMS, load_selfplay
from driving.simulators.vector.multi_agent.inference import choose_rows
from driving.simulators.vector.multi_agent.outcomes import drive_to_the_end, rates
from driving.training.selfplay.network import SelfPlayModel
from tests import carla_files
from tests.builders import mover, straight_scene


@pytest.fixture(scope="module")
def cities():
    return driving.load_scenes("suite:city", only="Plain", limit=6)


def policy(**weights):
    return load_selfplay(SHIPPED, weights)


def trace(simulator, decisions=60):
    steps = [(simulator.step_by(policy()).copy(), simulator.states, simulator.reward_terms) for _ in range(decisions)]
    return np.concatenate([np.concatenate(step, axis=-1) for step in steps], axis=-1)


def hold(simulator, action):
    """The endings, and the sums of the reward's terms."""
    total = 0.0
    while not simulator.done.all():
        simulator.step(np.broadcast_to(action, (len(simulator), simulator.agents, 2)), 10)
        total = total + simulator.reward_terms
    return simulator.status, total


@pytest.mark.parametrize("respawn", [False, True])
def test_batch_order_and_threads_change_nothing(cities, respawn):
    options = {"agents": 20, "action": "offset", "respawn": respawn}
    together = trace(MultiAgentSimulator(cities, threads=1, **options), 120)
    order = [3, 0, 5, 1, 4, 2] * 4
    shuffled = trace(MultiAgentSimulator([cities[n] for n in order], threads=3, **options), 120)
    assert np.array_equal(shuffled, together[order]) and together.std() > 0
    assert np.array_equal(trace(MultiAgentSimulator(cities[2:3], **options), 120), together[2:3])


def test_all_agents_are_forked_restored_and_pickled_together(cities):
    simulator = MultiAgentSimulator(cities[:2], action="offset")
    trace(simulator, 20)
    saved, fork, copy = simulator.snapshot(), simulator.fork([1, 1]), pickle.loads(pickle.dumps(simulator))
    onward = trace(simulator)
    assert np.array_equal(trace(fork), onward[[1, 1]]) and np.array_equal(trace(copy), onward)
    simulator.restore(saved)
    assert np.array_equal(trace(simulator), onward)
    with pytest.raises(driving.InputError, match="other scenes"):
        MultiAgentSimulator(cities[:2], seed=1).restore(saved)


def test_one_agent_moves_and_collides_as_the_vector_simulators_ego_does():
    scene, rng = straight_scene([mover(70.0, -1.4)]), np.random.default_rng(0)
    one, many = driving.VectorSimulator([scene]), MultiAgentSimulator([scene], 1)
    while not one.collision[0]:
        assert many.status[0, 0] == AgentStatus.DRIVING
        action = rng.uniform([-1.0, -0.01], [2.0, 0.01], (1, 2))
        one.step(action), many.step(action[None])
        expected = np.append(scene.vehicle.centres(one.ego[0]), one.ego[0, 3])
        np.testing.assert_allclose(many.states[0, 0, :4], expected, atol=1e-9)
    assert many.status[0, 0] == AgentStatus.COLLISION


def test_each_agent_has_its_own_size_and_a_far_goal(cities):
    simulator = MultiAgentSimulator(cities[:1], 16)
    routes = [simulator.route(0, agent) for agent in range(1, 16)]
    assert len({simulator.size(0, agent) for agent in range(16)}) == 16
    assert min(math.dist(route[0, :2], route[-1, :2]) for route in routes) >= 100
    np.testing.assert_allclose(simulator.states[0, 1:, :2], [route[0, :2] for route in routes], atol=0.05)


def test_agents_collide_with_each_other():
    """On an empty road, where all but the first brake."""
    simulator = MultiAgentSimulator([straight_scene(speed=5.0)], 4, action="offset")
    assert (simulator.states[0, 1:, 0] > 0).any()
    status, terms = hold(simulator, [[1.0, 0.0], *[[-5.0, 0.0]] * 3])
    hit = status[0] == AgentStatus.COLLISION
    assert hit[0] and hit.sum() == 2 and (terms[0, hit, TERMS.index("collision")] <= -3).all()


def test_standing_and_racing_earn_less_than_driving(cities):
    simulator, earned = MultiAgentSimulator(cities, action="offset"), 0.0
    while not simulator.done.all():
        simulator.step_by(policy())
        earned += simulator.reward_terms.sum()
    assert rates(simulator.status)["goal_rate"] > 0.9
    for action in ([-5.0, 0.0], [3.0, 0.0]):
        simulator.reset()
        status, terms = hold(simulator, action)
        assert rates(status)["goal_rate"] < 0.5 and terms.sum() < earned - 100


@pytest.mark.parametrize(("weight", "sign"), [("progress", 1), ("comfort", -1)])
def test_a_weight_changes_the_driving_without_training(cities, weight, sign):
    simulator, speeds = MultiAgentSimulator(cities, action="offset"), []
    for style in ({}, {weight: 6}):
        simulator.reset()
        for _ in range(10):
            simulator.step_by(policy(**style))
        speeds.append(simulator.states[..., 3].mean())
    assert sign * (speeds[1] - speeds[0]) > 0.2


def test_the_kernel_runs_the_network_that_torch_trains(cities):
    simulator = MultiAgentSimulator(cities, action="offset")
    trace(simulator, 15)
    seen = simulator.features[simulator.status == AgentStatus.DRIVING]
    commands, styled = np.empty((len(seen), 2)), policy(comfort=3)
    choose_rows(0, len(seen), styled, seen, commands)
    inputs = np.hstack([seen, np.tile(styled.style, (len(seen), 1))])
    chances = SelfPlayModel({}, SHIPPED)(torch.tensor(inputs))[0].exp().detach().numpy()
    chances *= np.abs(np.arange(len(PUSHES)) - chances.argmax(1)[:, None]) <= 1
    np.testing.assert_allclose(commands[:, 0], chances @ PUSHES / chances.sum(1), atol=1e-3)


def test_it_runs_on_a_town_and_on_a_real_logs_map(data, tmp_path):
    carla_files.write_town(tmp_path / "towns")
    carla_files.write_routes(tmp_path / "routes.xml", carla_files.route_xml("1"))
    town = driving.load_scenes(tmp_path / "routes.xml", maps=tmp_path / "towns")
    for scenes in (town, driving.load_scenes(data / "av2/motion-forecasting/val", limit=2)):
        endings = drive_to_the_end(MultiAgentSimulator(scenes, 6, action="offset"), policy())
        assert np.count_nonzero(endings) > len(scenes) and rates(endings)["goal_rate"] > 0.6


def test_bad_input_is_named(cities):
    for options, named in (({"agents": 0}, "agents"), ({"agents": 2.5}, "agents"), ({"action": "plan"}, "offset")):
        with pytest.raises(driving.InputError, match=named):
            MultiAgentSimulator(cities, **options)
    with pytest.raises(driving.InputError, match="list of one or more Scene"):
        MultiAgentSimulator("city")
    simulator = MultiAgentSimulator(cities[:1], 2)
    before = simulator.states
    for actions in (np.zeros((2, 2)), np.full((1, 2, 2), np.nan)):
        with pytest.raises(driving.InputError, match="actions"):
            simulator.step(actions)
    assert np.array_equal(simulator.states, before)
