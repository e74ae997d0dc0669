"""DreamerV3: its losses, replay, predictions, page and planner."""

import copy
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torchrl.modules import PercentileValueNorm

import driving
from driving.models import flat
from driving.models.world_model import ACTIONS, MOTION_UNITS, STATE, Networks
from driving.rewards.reward import Reward
from driving.training.algorithms import dreamer
from driving.training.dreamer import predictions
from driving.training.dreamer.replay import SequenceReplay
from tests.builders import straight_road, straight_scene
from tests.training.test_algorithms import IMAGINING
from tests.training.test_route_networks import QUIET

T = torch.tensor
OPEN = [straight_scene(speed=speed, id=f"<i>{speed}", steps=100) for speed in (2.0, 5.0, 8.0, 11.0)]
WIDE = driving.RoadMap(straight_road().lanes, [np.array([[-60, -20.0], [400, -20], [400, 20], [-60, 20]])])
OPEN = [replace(scene, road_map=WIDE) for scene in OPEN]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = {**IMAGINING, "length": 8, "evaluations": 1, "entropy_weight": 1, "steps_an_update": 40}
    with pytest.warns(UserWarning, match="the evaluation is on"):
        options = {"out": tmp_path_factory.mktemp("run"), "settings": settings, "eval_scenes": OPEN, **QUIET}
        return driving.train("dreamer", OPEN, steps=14_000, **options)["folder"]


def constant(layers, bias):
    with torch.no_grad():
        layers[-1].weight.zero_()
        layers[-1].bias[:] = bias


def test_lambda_returns():
    found = dreamer.lambda_returns(T([[1.0], [2.0]]), T([[0.5], [0.9]]), T([[4.0], [10.0]]), 0.25)
    assert found[:, 0].tolist() == pytest.approx([1 + 0.5 * (0.75 * 4 + 0.25 * 11), 2 + 0.9 * 10])


def test_the_world_models_losses():
    network = Networks()
    for head, bias in ((network.decoder, 0.0), (network.motion, 1.0), (network.goes_on, math.log(3))):
        constant(head.model, bias)
    constant(network.prior.rnn_to_prior_projector, 0.0)
    constant(network.posterior.obs_rnn_to_post_projector, T([100.0, *[0] * 7]).repeat(16))
    batch = {"flat": torch.full((2, 1, flat.SIZE), math.e - 1), "action": T([[3], [4]]), "reward": T([[1.0], [2.0]])}
    losses, _ = dreamer.model_losses(
        network, {**batch, "motion": torch.full((2, 1, 3), 3.0), "goes_on": T([[1.0], [0.0]])}
    )
    sure, other = 0.99 + 0.01 / 8, 0.01 / 8
    kl = 16 * (sure * math.log(8 * sure) + 7 * other * math.log(8 * other))
    wanted = {"observation": flat.SIZE, "motion": 12 / 2, "reward": math.log(255) / 2, "dynamics": kl}
    wanted.update(continuation=(math.log(4 / 3) + math.log(4)) / 2, representation=0.1 * kl)
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(wanted, rel=1e-4)


def test_the_actors_and_the_critics_losses():
    """Every action earns a reward r, episodes go on with a chance of a half, and the critic says 0."""
    network, settings = Networks(), dreamer.Config(horizon=2, discount=0.8, smoothing=0.5, entropy_weight=0.1)
    reward = network.two_hot.bins[130].item()
    for head, bias in (
        (network.reward, 200.0 * (torch.arange(255) == 130)),
        (network.actor, 0.0),
        (network.goes_on, 0.0),
    ):
        constant(head.model, bias)
    given = copy.deepcopy(network.critic), PercentileValueNorm(), torch.zeros(2, STATE), T([1.0, 0.0])
    losses, entropy = dreamer.behaviour_losses(network, *given, settings)
    first, second = (math.log(ACTIONS) * (gain - 0.1) for gain in (reward * (1 + 0.4 * 0.5), reward))
    assert entropy.item() == pytest.approx(math.log(ACTIONS))
    assert losses["actor"].item() == pytest.approx((first + 0.4 * second) / 4, rel=1e-4)
    assert losses["critic"].item() == pytest.approx(2 * math.log(255) * 1.4 / 4, rel=1e-4)
    sum(losses.values()).backward()
    assert {name.split(".")[0] for name, one in network.named_parameters() if one.grad is not None} == {
        "actor",
        "critic",
    }


def test_sequences_are_in_order_and_some_end_at_failures_that_are_still_held():
    replay, rng, both = SequenceReplay(2, 50 * 12 / 2**20), np.random.default_rng(0), np.arange(2)
    for number in range(100):
        fails = number % 10 == 9
        replay.add({"at": np.array([number, 1000 + number]), "goes_on": np.array([not fails, 1], np.float32)}, both)
        replay.end(both[: 2 * fails])
    drawn = replay.sample(400, 4, 0.5, rng)
    assert (
        len(replay) == 50 and (drawn["at"] % 1000).min() >= 70 and (np.diff(drawn["at"] % 10, axis=0) % 10 == 1).all()
    )
    assert (drawn["goes_on"][-1] == 0).mean() == pytest.approx(0.52, abs=0.07)


def test_a_path_adds_up_its_motions():
    motion = np.array([[2.0, 0.0, math.pi / 2], [3.0, 1.0, 0.0]]) / MOTION_UNITS
    assert predictions._paths(motion) == pytest.approx(np.array([[2, 0], [1, 3]]), abs=1e-5)


def test_predictions_beat_constant_velocity_and_need_the_right_actions(trained):
    found = predictions.predict(driving.load_planner(trained).model, OPEN * 12, Reward(), "replay")
    own, constant_velocity, shuffled = (errors.mean() for errors in found.errors().values())
    assert len(found.ids) > 30 and own < 0.7 * min(constant_velocity, shuffled)


def test_the_page_shows_imagined_rollouts_beside_real_ones(trained):
    page = Path(trained, "report.html").read_text()
    assert (
        page.count("The real path") == page.count("The imagined path") == 4
        and "&lt;i&gt;" in page
        and "<i>" not in page
    )


def test_the_planner_drives_a_scene_alike_alone_in_a_batch_and_again(trained):
    planner = driving.load_planner(trained)

    def drive(scenes):
        simulator = driving.VectorSimulator(scenes)
        for _ in range(30):
            simulator.step(planner.plan_batch([simulator.observe(row) for row in range(len(scenes))]))
        return simulator.ego[-1].copy()

    assert np.array_equal(drive(OPEN), drive(OPEN[-1:]))


def test_it_goes_on_from_a_run_with_the_same_hold(trained, tmp_path):
    options = {"out": tmp_path, "init": trained, "steps": 1, **QUIET}
    with pytest.raises(driving.InputError, match="holds an action for 5 steps"):
        driving.train("dreamer", OPEN, settings={"evaluations": 0, "hold": 2}, **options)
    driving.train("dreamer", OPEN, settings={"evaluations": 0}, **options)
    before, after = (driving.load_planner(run).network.state_dict() for run in (trained, tmp_path))
    assert all(torch.equal(before[name], after[name]) for name in before)


def test_only_dreamer_trains_on_carla(tmp_path):
    with pytest.raises(driving.InputError, match="or use dreamer"):
        driving.train("sac", OPEN, out=tmp_path, simulator="carla")
