"""Each loss against values worked out by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import driving
from driving.models.heads.control import ControlHead
from driving.models.heads.head import NetworkOutput, Noise
from driving.models.heads.proposals import ProposalHead, WholePlanHead, perturbed, profile_change
from driving.models.profiles import to_poses, to_profile
from driving.rewards.reward import Reward
from driving.training.algorithms import grpo, ppo
from driving.training.algorithms.imitation import imitation_losses
from driving.training.common.alignment import alignment_losses
from driving.training.common.objectives import generalised_advantages
from driving.training.rollout.noise import CorrelatedNoise

T = torch.tensor


def straight(speed):
    return to_poses(torch.full((8,), speed / 2), torch.zeros(8))


def output(**outputs):
    return NetworkOutput(None, {}, outputs, torch.full((len(next(iter(outputs.values()))),), 5.0))


def test_group_advantages():
    rewards = T([[0.0, 0.0, 1.0, 3.0], [1e6, 1e6, 1e6, 1e6]])
    deviation = math.sqrt(1.5)
    assert torch.allclose(driving.group_advantages(rewards), T([[-1, -1, 0, 2.0], [0, 0, 0, 0]]) / deviation, atol=1e-4)
    by_median = driving.group_advantages(rewards, baseline="median", floor=1.0)[0]
    assert torch.allclose(by_median, T([-0.5, -0.5, 0.5, 2.5]) / (deviation + 1))


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "slope"),
    [
        (1.1, 2, -2.2, -2.2),
        (1.5, 2, -2.4, 0),
        (0.5, 2, -1, -1),
        (0.5, -2, 1.6, 0),
        (2, -2, 4, 4),
        (5, -2, 6, 0),
        (1e38, -2, 6, 0),
    ],
)
def test_dual_clip(ratio, advantage, loss, slope):
    log_prob = T([math.log(ratio)], requires_grad=True)
    value = driving.dual_clip_loss(log_prob, T([0.0]), T([float(advantage)]))
    value.backward()
    assert (value.item(), log_prob.grad.item()) == pytest.approx((loss, slope))


def test_dual_clip_refuses_shapes_that_would_broadcast():
    with pytest.raises(driving.InputError, match="one shape"):
        driving.dual_clip_loss(torch.zeros(4), torch.zeros(4), torch.zeros(4, 1))


def test_gae_bootstraps_at_a_time_limit_but_not_at_a_failure():
    rewards, values, ended = torch.ones(3, 2), torch.full((3, 2), 2.0), T([[0, 0], [1, 1], [0, 0]]).bool()
    following = T([[2.0, 2.0], [0.0, 6.0], [4.0, 4.0]])
    advantages = generalised_advantages(rewards, values, following, ended, 0.5, 0.5)
    assert advantages.tolist() == [[-0.25, 0.5], [-1.0, 2.0], [1.0, 1.0]]


def test_profiles_round_trip_and_perturbations_are_seen_as_such():
    torch.manual_seed(0)
    distances, turns, changes = 1 + 4 * torch.rand(50, 8), 0.5 * torch.randn(50, 8), 0.3 * torch.randn(50, 8, 2)
    plans = to_poses(distances, turns)
    assert torch.allclose(torch.stack(to_profile(plans)), torch.stack([distances, turns]), atol=1e-4)
    assert torch.allclose(profile_change(perturbed(plans, changes), plans), changes, atol=1e-3)


def test_imitation_moves_only_the_nearest_proposal():
    plans = torch.stack([straight(2.0), straight(9.0)])[None].requires_grad_()
    answer = {"plans": plans, "scores": T([[0.0, math.log(3)]]), "control": T([[1.0, 0.01]])}
    losses = imitation_losses(answer, straight(10.0)[None], T([[0.0, 0.0]]))
    # 1 m/s too slow, and so 2.25 m behind on average in one of two coordinates.
    expected = {"plan": 1 + 0.02 * 2.25 / 2, "score": -0.5 * math.log(0.75), "control": 0.5 + 0.01 / 0.01}
    assert {key: loss.item() for key, loss in losses.items()} == pytest.approx(expected)
    losses["plan"].backward()
    assert not plans.grad[0, 0].any() and plans.grad[0, 1].any()


def test_grpo_by_hand():
    now = output(plans=torch.stack([straight(5.03), straight(1.0)])[None], scores=T([[0.55, 0.45]]).log())
    before = output(plans=torch.stack([straight(5.0), straight(1.0)])[None], scores=T([[0.5, 0.5]]).log())
    head = ProposalHead(2, noise=0.3)
    sample = head.sample(before, Noise(T([[[3.0, -3.0, 0.5, 0.0], [-3.0, 3.0, -1.0, 0.0]]])))
    old = {"log_probs": sample.log_probs, "advantages": T([[1.0, -1.0]])}
    losses, _ = grpo.grpo_losses(head, now, before, sample.trace, old, grpo.Config(kl=2.0))
    # The first plan has moved 0.1 deviations towards a perturbation of 0.5, which is worth (0.5² - 0.4²) / 2.
    kl = 0.55 * math.log(1.1) + 0.45 * math.log(0.9) + 0.005 / 2
    expected = {"policy": -(1.1 * math.exp(0.045) - 0.9) / 2, "kl_to_init": 2 * kl}
    assert {key: loss.item() for key, loss in losses.items()} == pytest.approx(expected, abs=1e-4)


def test_the_kl_holds_turning_tightly_however_widely_it_explores():
    first, zero = straight(5.0)[None, None], T([[0.0]])
    now, before = output(plans=perturbed(first, T([0.0, 0.2])), scores=zero), output(plans=first, scores=zero)
    for noise, kl in ((1.0, 2.0), (0.1, 2.0), (0.05, 8.0)):
        assert ProposalHead(1, 0.5, noise).kl(now, before, {"modes": T([[0]])}).item() == pytest.approx(kl, rel=1e-3)


def test_correlated_noise_draws_proposals_by_their_probabilities_and_keeps_doing_so():
    head, streams = ProposalHead(3), np.arange(20_000)[None]
    policy = SimpleNamespace(head=head, device=torch.device("cpu"))
    noise = CorrelatedNoise(20_000, policy, 0.8, np.random.default_rng(0))
    now = output(scores=T([[0.7, 0.2, 0.1]]).log(), plans=straight(5.0).expand(1, 3, 8, 3))
    for _ in range(2):
        sample = head.sample(now, noise.marginal(streams))
        assert (sample.trace["modes"][0].bincount() / 20_000).tolist() == pytest.approx([0.7, 0.2, 0.1], abs=0.01)
        changes = profile_change(sample.actions, sample.trace["plans"])[0, :, 0]
        assert changes.std(0).tolist() == pytest.approx([0.5, 1.0], abs=0.02)
        noise.advance()
    greedy = head.sample(now, noise.marginal(streams, 0.0))
    assert not greedy.trace["modes"].any() and torch.allclose(greedy.actions, straight(5.0))


@pytest.mark.parametrize("head", [ControlHead(), ProposalHead(2, 0.3, 0.1), WholePlanHead(2, 0.3, 0.1)])
def test_a_heads_density_is_that_of_its_samples(head):
    """Weighted by their probability ratios, one network's samples have the mean of another's."""
    torch.manual_seed(0)
    plans = torch.stack([straight(5.0), straight(5.2)])[None]
    old = output(plans=plans, scores=T([[0.0, 0.0]]), control=T([[0.0, 0.0]]))
    new = output(plans=perturbed(plans, T([0.15, 0.05])), scores=T([[0.0, 0.7]]), control=T([[0.3, 0.002]]))
    with torch.no_grad():
        before, after = (head.sample(one, Noise(torch.randn(1, 40_000, head.noise_size))) for one in (old, new))
        ratios = (head.log_prob(new, before.trace) - before.log_probs).exp()[0]
    first, second = before.actions[0].flatten(1), after.actions[0].flatten(1)
    shift = second.mean(0) - first.mean(0)
    assert ratios.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.allclose((ratios / ratios.sum()) @ first - first.mean(0), shift, rtol=0.12)


def advantages(returns, terms, weights=None, **settings):
    groups = SimpleNamespace(returns=np.array([returns]), terms={name: np.array([one]) for name, one in terms.items()})
    return grpo.advantages_of(groups, Reward(weights=weights), grpo.Config(floor=1e-9, **settings))[0].tolist()


def test_mc_grpo_compares_with_the_median():
    """One crash must not make a poor drive look good."""
    returns = [-50.0, 1.0, 2.0, 3.0]
    assert advantages(returns, {})[1] > 0
    assert advantages(returns, {}, median_baseline=True) == pytest.approx((np.array(returns) - 1.5) / np.std(returns))


def test_gdpo_normalises_each_term_before_its_weight():
    terms = {"progress": [100.0, 100.0, 0.0, 0.0], "comfort": [0.0, -0.1, 0.0, -0.1]}
    returns, weights = [100.0, 99.8, 0.0, -0.2], {"comfort": 2}
    assert advantages(returns, terms, weights) == pytest.approx([1, 1, -1, -1], abs=0.01)
    assert advantages(returns, terms, weights, terms_apart=True) == pytest.approx(
        np.array([3, -1, 1, -3]) / 5**0.5, abs=1e-4
    )


def test_an_importance_sample_keeps_large_advantages_and_is_unbiased():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((100, 1000)) * np.where(rng.random((100, 1000)) < 0.02, 30, 1)
    kept, weights = ppo.importance_sample(values, 0.2, rng)
    assert 0.1 < kept.mean() <= 0.2 and kept[np.abs(values) > 10].all()
    assert weights.sum() == pytest.approx(values.size, rel=0.03)
    assert weights @ np.abs(values[kept]) == pytest.approx(np.abs(values).sum(), rel=0.02)
    assert ppo.importance_sample(values, 1.0, rng)[0].all()


def test_alignment_moves_the_real_features_alone_and_reverses_the_classifier():
    real, raster = torch.full((1, 1, 2, 2), 1.0, requires_grad=True), torch.full((1, 1, 2, 2), -1.0, requires_grad=True)
    spatial, overall = alignment_losses(real, raster, torch.nn.Identity(), progress=0.1)
    assert (spatial.item(), overall.item()) == pytest.approx((4.0, math.log(1 + math.exp(-1))))
    overall.backward()
    assert real.grad.sum().item() == pytest.approx(math.tanh(0.5) * 0.5 / (1 + math.e))
    spatial.backward()
    assert raster.grad is None
