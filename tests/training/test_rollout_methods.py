"""Held actions, VADE's bandit and VCPO's losses."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import driving
from driving.envs.batch import BatchEnv
from driving.models.heads.head import NetworkOutput, Sample
from driving.rewards.reward import Reward
from driving.training.common.vcpo import effective_share, vcpo_losses
from driving.training.rollout.holding import hold_action
from driving.training.rollout.vade import StartStateBandit
from tests.builders import mover, straight_scene

T = torch.tensor


def env_of(scenes, preset="default"):
    return BatchEnv(driving.VectorSimulator(scenes, record=False), Reward(preset), lambda simulator, rows: {})


@pytest.mark.parametrize("preset", ["default", "carl"])
def test_a_held_action_earns_what_its_steps_do_until_the_episode_ends(preset):
    scenes = [straight_scene(speed=10.0), straight_scene([mover(8.5)], speed=10.0)]
    control, single = np.array([[1.0, 0.01]] * 2), env_of(scenes, preset)
    steps = [single.step(control) for _ in range(5)]
    rewards = np.array([single.reward.total(one.reward_terms) for one in steps])
    crash = 1 + int(np.argmax([one.terminated[1] for one in steps]))
    held = hold_action(env_of(scenes, preset), Sample(T(control)[:, None], {}, None), 5)
    assert 1 < crash < 5 and held.steps.tolist() == [5, crash] and held.failed.tolist() == [False, True]
    assert held.rewards == pytest.approx([rewards[:, 0].sum(), rewards[:crash, 1].sum()])


@pytest.mark.parametrize("hold", [1, 5])
def test_steps_count_as_standing_by_how_slow_they_are(hold):
    env = env_of([straight_scene(speed=speed) for speed in (5.0, 0.75, 0.0)])
    held = hold_action(env, Sample(torch.zeros(2, 1, 2), {}, None), hold, np.array([1, 2]))
    assert held.standing(env.telemetry.speed[1:]) == pytest.approx([hold / 2, hold], abs=0.01)
    assert hold_action(env, Sample(torch.zeros(3, 1, 2), {}, None), hold).standing(env.telemetry.speed)[0] == 0


def test_the_bandit_returns_to_the_states_whose_rollouts_differ():
    """A state is known by its speed: 3 always fails, 6 fails half of the time, and 9 fails only when it is new."""
    rng = np.random.default_rng(0)
    bandit, speeds = StartStateBandit(rng), []
    first = np.tile([3.0, 6.0, 9.0, 12.0], 10)  # 12 never fails
    bandit.note(env_of([straight_scene(speed=speed) for speed in first]), np.outer(first < 12, [True, False]))
    for _ in range(60):
        starts = BatchEnv.joined(bandit.choose(6))
        speeds.append(its := starts.simulator.ego[:, 3].round())
        bandit.note(starts, rng.random((6, 8)) < np.select([its == 3, its == 6], [1.0, 0.5])[:, None])
    assert 12 not in np.array(speeds) and np.mean(np.array(speeds[30:]) == 6) > 0.7


def test_vcpo_by_hand():
    """One group of two rollouts. The first has two actions, with ratios 2 and 5; the second has one, with 1."""
    scale = T([[1.0], [1.0], [3.0]])
    means = torch.zeros(3, 1, requires_grad=True)
    log_ratios = scale * means + T([[2.0], [5.0], [1.0]]).log()
    old = {"members": T([[7], [7], [4]]), "groups": T([[1], [1], [1]]), "advantages": T([[1.0], [1.0], [-1.0]])}
    assert effective_share(log_ratios, old["members"]) == pytest.approx(11**2 / (2 * 101))
    vcpo_losses(NetworkOutput(SimpleNamespace(), {}, {"control": means}, T([0.0])), log_ratios, old).sum().backward()
    baseline = (100 * 2 - 9) / (100 * 2 + 9)
    wanted = [-8 * (1 - baseline), -8 * (1 - baseline), 3 * (1 + baseline)]  # the ratio of 10 is truncated
    assert means.grad[:, 0].tolist() == pytest.approx(wanted, rel=1e-4)
