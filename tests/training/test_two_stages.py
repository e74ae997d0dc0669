"""Pseudo-simulation as GRPO's reward."""

from dataclasses import replace

import pytest
import torch

import driving
from driving.models.loading import make_policy
from driving.rewards.reward import Reward
from driving.training.algorithms import grpo
from driving.training.rollout.two_stages import TwoStageSampler
from driving.training.rollout.worker import RolloutTask, RolloutWorker
from tests.builders import mover, straight_road, straight_scene
from tests.training.networks_under_test import Tiny
from tests.training.test_train import SMALL_GROUPS, curve, train, weights


def test_a_plan_earns_what_the_policy_would_do_from_where_it_ends():
    def returns(scores):
        """Of the braking proposal in the real frame, when the policy prefers one or the other."""
        policy, task = make_policy(Tiny), RolloutTask(grpo.collect, [scene], grpo.Config(group_size=16), "idm", 0.0)
        policy.use_head("plan", noise=(1e-3, 1e-3), whole_plan=True)
        policy.network.scores.data[:] = policy.network.scores.new_tensor(scores)
        with torch.no_grad():
            groups = TwoStageSampler(RolloutWorker(task, policy, Reward("pseudo"), None, [0], 1))(2)
        assert groups.inputs["ego"][:, 0].tolist()[0] == 10 != groups.inputs["ego"][1, 0]  # the partner is a start
        return groups.returns[0, groups.trace["modes"][0].tolist().index(0)]

    # No plan reaches the standing car in 4 s. From any start, braking stays clear of it and speeding up does not.
    scene = straight_scene([mover(60.0)])
    scene = replace(scene, ego=scene.ego[:101], steps=80)
    assert returns([1.0, 0.0]) > 0.5 and returns([0.0, 1.0]) < 0.2


def test_grpo_raises_the_reward(tmp_path):
    road = [straight_scene(road_map=straight_road(30.0))]
    settings = {"group_size": 4, **SMALL_GROUPS}
    train("grpo", road, tmp_path, settings, steps=20_000, preset="pseudo", weights={"progress": 8})
    rewards = curve(tmp_path, "reward/total")
    assert weights(tmp_path)["scores"].argmax() == 1 and rewards[-1] > rewards[0] + 0.1


def test_scenes_without_a_logged_future_are_refused(tmp_path):
    with pytest.raises(driving.InputError, match="needs 8 s of logged drive"):
        train("grpo", [straight_scene(start=60)], tmp_path, steps=1000, preset="pseudo")
