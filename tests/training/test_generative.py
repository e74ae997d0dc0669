"""Diffusion and token planners: their plans, densities and losses, and pSTL's rules."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch

import driving
from driving.envs.observations import ObservationBuilder, rows_of
from driving.models.decoder import TARGET
from driving.models.generative import binned, diffusion, rules, tokens
from driving.models.generative.curves import SIZE, as_codes, curves_of
from driving.models.generative.margins import clearances
from driving.models.generative.network import CODES
from driving.models.generative.waypoints import TIMES, codes_of, lay_waypoints, waypoints_of
from driving.models.heads.head import Noise
from driving.models.loading import make_policy
from driving.models.route.plans import lay_plans
from tests.builders import mover, straight_scene
from tests.training.test_algorithms import ROADS
from tests.training.test_route_networks import QUIET, arc

NETWORKS = ["diffusion", "tokens"]
STRAIGHT = 5.0 * np.arange(16)[None, :, None] * [1.0, 0.0]


def seen_by(policy, scenes):
    return ObservationBuilder(policy)(driving.VectorSimulator(scenes))


def at_speed(speed, left=0.0):
    return np.column_stack([speed * TIMES, left + 0 * TIMES, 0 * TIMES])


def saved(folder, network, **arguments):
    torch.manual_seed(0)
    make_policy(network, arguments).save_in(folder)
    return folder


@pytest.mark.parametrize("seed", range(8))
def test_a_drivable_plan_comes_back_from_its_waypoints(seed):
    rng = np.random.default_rng(seed)
    speed = rng.uniform(4, 12)
    curvature = rng.choice([-1, 1]) * rng.uniform(0.1, 1.5) / speed**2
    route, motion = arc(curvature)[None], np.array([[speed, 0.0, 0.0, curvature, 3.0, 4.0]])
    plans = lay_plans(route, motion, rng.uniform(-0.5, 0.5, (1, 4, 3)) * [2, 1, 1])[0]
    codes = codes_of(route, motion, plans)
    for given in (codes, as_codes(curves_of(codes))):
        assert np.abs(lay_waypoints(route, motion, given) - plans).max() < 0.5  # m, after 16 to 48


@pytest.mark.parametrize("seed", range(4))
def test_any_codes_give_a_plan_that_never_reverses_and_ends_with_the_route(seed):
    rng, route = np.random.default_rng(seed), STRAIGHT.clip(max=30.0)
    motion = np.array([[rng.uniform(0, 6), rng.uniform(-2, 2), 0.0, 0.0, 3.0, 4.0]])
    plans = lay_waypoints(route, motion, rng.normal(0, 3, (1, 200, 8, 2)))
    steps = np.diff(plans, axis=2, prepend=0.0)
    ahead = steps[..., 0] * np.cos(plans[..., 2] - steps[..., 2] / 2) + steps[..., 1] * np.sin(
        plans[..., 2] - steps[..., 2] / 2
    )
    assert np.isfinite(plans).all() and ahead.min() > -1e-9 and waypoints_of(route, plans)[..., 0].max() < 27


@pytest.mark.parametrize("seed", range(4))
def test_a_clearance_is_at_most_the_distance_and_tells_overlaps(seed):
    rng = np.random.default_rng(seed)
    x, y, turn, vx = rng.uniform([0, -4, -3, -1], [6, 4, 3, 1])
    agent = np.array([[[x, y, math.cos(turn), math.sin(turn), vx, 0, 4, 2, 0, 1]]])
    plans = rng.uniform(-1, 1, (1, 30, 8, 3)) * [4, 4, 3]
    found = clearances({"neighbours": agent, "vehicle": np.array([[2.0, 4, 1, 3, 2]])}, plans)[0]

    def box(x, y, heading, *bounds):
        return shapely.affinity.translate(shapely.affinity.rotate(shapely.box(*bounds), heading, (0, 0), True), x, y)

    true = np.array(
        [
            [box(*pose, -1, -1, 4, 1).distance(box(x + vx * t, y, turn, -2, -1, 2, 1)) for pose, t in zip(plan, TIMES)]
            for plan in plans[0]
        ]
    )
    assert ((found < 0) == (true == 0)).all() and (found <= true + 1e-5).all()
    assert (found >= np.minimum(true / 1.5, 5) - 1e-5)[true > 0].all()


def test_a_tokens_probabilities_are_the_shares_of_its_draws():
    parts = torch.tensor([[-0.5, 2.9, 0.0, -1.0, 0.3, 0.0], [0.1, -3.5, 3.0, 0.5, 0.0, 1.0]])
    normals = torch.randn(2, 100_000, 2, generator=torch.Generator().manual_seed(0))
    chances = binned.log_prob(parts[:, None], torch.arange(binned.BINS)).exp()
    shares = torch.stack([one.bincount(minlength=binned.BINS) for one in binned.draw(parts[:, None], normals)]) / 1e5
    assert torch.allclose(chances.sum(1), torch.ones(2), atol=1e-5) and torch.allclose(shares, chances, atol=0.005)


@pytest.mark.parametrize("network", NETWORKS)
def test_the_density_is_that_of_the_samples(network):
    """Samples of one policy, weighted by the ratio of the densities, must have the means of another's samples."""
    torch.manual_seed(0)
    policy = make_policy(network)
    other, inputs = policy.copy(), policy.tensors(seen_by(policy, ROADS[1:]))
    with torch.no_grad():
        if network == "diffusion":
            other.network.clean.bias[0] += 0.1
        else:
            other.network.tokens.bias.view(16, -1)[::2, :2] += 0.025
        own, others = (one.sample(inputs, 8000) for one in (policy, other))
        assert torch.allclose(policy.log_prob(inputs, own.trace), own.log_probs, atol=1e-3)
        ratios = (other.log_prob(inputs, own.trace) - own.log_probs).exp()
        kl = policy.head.kl(policy.forward(inputs), other.forward(inputs), own.trace)
    here, there = (one.actions[..., -1, 0] for one in (own, others))
    shift = (there.mean() - here.mean()).item()
    assert ratios.mean() == pytest.approx(1, abs=0.03) and shift > 0.2
    assert (ratios * (here - here.mean())).mean() == pytest.approx(shift, rel=0.3)
    assert kl.item() == pytest.approx(-ratios.log().mean().item(), rel=0.2)


def test_a_denoising_chains_log_probability_and_loss():
    policy = make_policy("diffusion")
    network, inputs = policy.network, policy.tensors(seen_by(policy, ROADS[1:]))
    with torch.no_grad():
        network.clean.weight.zero_()
    # The estimate is then s² / (s² + level²) of the noisy curve, with s = 0.25. A chain of ones has these means.
    clean = np.array([1 / 257, 1 / 17, 1 / 5, 1 / 2])
    means = clean + (1 - clean) * [1 / 16, 1 / 4, 1 / 4, 0]
    deviations = np.array([(15 / 16) ** 0.5, 0.5 * 0.75**0.5, 0.25 * 0.75**0.5, 0.25])
    found = policy.log_prob(inputs, {"chain": torch.ones(1, 1, 5, SIZE)})
    assert found.item() == pytest.approx(-0.5 * SIZE * (((1 - means) / deviations) ** 2).sum(), rel=1e-5)

    network.denoise = lambda known, noisy, levels, rules: 0 * noisy
    curves = torch.tensor([0.05, 1.0]).repeat(1, 1, SIZE // 2)
    loss = network.imitation_losses({}, {diffusion.CURVES: curves})["plan"]
    assert loss.item() == pytest.approx(4 * (0.5 * 0.05**2 / 0.1 + 0.95) / 2)


def test_the_tokens_losses():
    policy = make_policy("tokens")
    network, inputs = policy.network, policy.tensors(seen_by(policy, ROADS))
    with torch.no_grad():
        network.tokens.weight.zero_()
        network.tokens.bias.zero_()
    # A masked token is then one logistic around 0, and the teacher's bin spans 1/16 to either side.
    each = -math.log(math.tanh(math.exp(5) / (1 + math.exp(3)) / 32))
    given = policy.forward(inputs).outputs, {**inputs, CODES: torch.zeros(2, 8, 2)}
    losses = network.imitation_losses(*given)
    masked = losses["draft"].item() / each * 32
    assert losses["goal"].item() == pytest.approx(2 * each, rel=1e-5)
    assert masked == pytest.approx(round(masked), abs=1e-3) and 2 <= masked <= 30
    with torch.no_grad():  # so that it is sure to keep a token, which on an empty road it is taught to
        network.tokens.bias.view(16, -1)[:, 4] = 30.0
    assert losses["edit"] > 0.3 and network.imitation_losses(*given)["edit"].item() == pytest.approx(0, abs=1e-3)


def test_the_editor_is_taught_to_mend_only_the_drafts_that_come_too_near():
    policy = make_policy("tokens")
    seen = policy.tensors(rows_of(seen_by(policy, [straight_scene([mover(39)], speed=6.0)]), [0] * 200))
    rows, _, targets = tokens._edit_lessons(seen, torch.zeros(200, 8, 2), torch.Generator().manual_seed(0))
    mended, kept, goals = (targets == 24).all(2), (targets == rows).all(2), binned.code_of(rows[..., -2])
    assert (mended | kept).all() and mended[goals > 0.8].float().mean() > 0.7 and kept[goals < 0].float().mean() > 0.9


def test_a_draft_fills_each_token_once_and_an_edit_replaces_some():
    policy = make_policy("tokens")
    rows = policy.sample(policy.tensors(seen_by(policy, ROADS)), 20).trace["rows"].flatten(0, 1)
    assert ((rows == tokens.MASK).sum(2) == torch.tensor([16, 15, 14, 7, 0, 0, 0])).all()
    assert (rows[:, 2, -2:] != tokens.MASK).all() and ((rows[:, 4] == rows[:, 3]) | (rows[:, 3] == tokens.MASK)).all()
    changed = (rows[:, 5:] != rows[:, 4:-1]).sum(2)
    assert changed.float().mean() > 2 and changed.max() <= 8


@pytest.mark.parametrize("network", NETWORKS)
def test_a_seed_gives_the_same_plan_in_any_batch(demo, tmp_path, network):
    simulator = driving.VectorSimulator([*demo, *demo, *ROADS])
    observations, folder = [simulator.observe(row) for row in range(len(simulator))], saved(tmp_path, network)
    found = []
    for seed in (None, 1, 2):
        planner = driving.load_planner(folder, {"seed": seed})
        found.append(np.array([plan.poses for plan in planner.plan_batch(observations)]))
        again = driving.load_planner(folder, {"seed": seed})
        assert np.array_equal(found[-1], [again.plan(one).poses for one in observations])
        assert np.array_equal(found[-1][::-1], [plan.poses for plan in again.plan_batch(observations[::-1])])
    assert min(np.abs(found[n] - found[n - 1]).max() for n in range(3)) > 0.1


@pytest.mark.parametrize("network", NETWORKS)
def test_a_sample_without_noise_is_the_planners_plan(network):
    policy = make_policy(network)
    now = policy.forward(policy.tensors(seen_by(policy, ROADS)))
    sample = policy.head.sample(now, Noise(torch.ones(2, 1, policy.head.noise_size), scale=0.0))
    assert torch.equal(sample.actions[:, 0], policy.head.mode(now))


def test_robustness_is_the_least_margin():
    """A car of 4 m by 2 stands 20 m on, with its side 2 m from the route. The ego is 2.297 m wide."""
    seen = seen_by(make_policy("diffusion", {"rules": True}), [straight_scene([mover(20, 3)], speed=6.0)])
    plans = np.array([[at_speed(6), at_speed(6, -0.5), at_speed(2)]])

    def robustness(**given):
        return rules.robustness(seen, plans, rules.rules_from(**given))[0].tolist()

    assert robustness(speed="5, 6.5") == pytest.approx([0.5, 0.5, -3])
    assert robustness(offset=[-0.6, -0.2]) == pytest.approx([-0.2, 0.1, -0.2])
    assert robustness(clearance=1) == pytest.approx([-0.1485, 0.3515, 4], abs=1e-4)
    assert robustness(speed=[5, 6.5], clearance=1) == pytest.approx([-0.1485, 0.3515, -3], abs=1e-4)


def test_demonstrations_keep_rules_that_the_teacher_breaks_but_never_hit_a_car():
    policy, count = make_policy("diffusion", {"rules": True}), 150
    seen = seen_by(
        policy, [straight_scene([], speed=6.0), straight_scene([mover(32, y) for y in (-2, 0, 2, 4)], speed=6.0)]
    )
    samples = {**rows_of(seen, np.repeat([0, 1], count)), TARGET: np.tile(at_speed(6), (2 * count, 1, 1))}
    labels = policy.network.labels(samples, np.random.default_rng(0))
    plans = lay_waypoints(samples["route"], samples["motion"], as_codes(labels[diffusion.CURVES]))
    kept = rules.robustness(samples, plans, labels[diffusion.RULES])[:count].T >= 0
    by_teacher = rules.robustness(samples, samples[TARGET][:, None], labels[diffusion.RULES])[:count].T >= 0
    assert by_teacher[1].all() and kept[1].mean() > 0.95 and plans[:count, 1, -1, :2].std(0).min() > 0.03
    assert kept[2].mean() > by_teacher[2].mean() + 0.3
    assert clearances(samples, plans).min() > 0 and plans[..., 1].min() > -2.2  # the road's edge is at -3


def test_a_planner_follows_the_rules_that_it_is_given(tmp_path):
    options = {"network": "diffusion", "network_args": {"rules": True}, "steps": 350, **QUIET}
    settings = {"batch_size": 32, "evaluations": 0, "rows": 16, "learning_rate": 4e-3, "reuse": 6}
    driving.train("il", [straight_scene(speed=7.0, steps=20)], out=tmp_path, settings=settings, **options)

    def end(**style):
        return (
            driving.load_planner(tmp_path, style)
            .plan(driving.VectorSimulator([straight_scene(speed=7.0)]).observe())
            .poses[-1]
        )

    assert end(speed=[3, 5])[0] < 26 < end()[0] < 30 < end(speed=[9, 12])[0]
    assert end(offset=[-1.2, -0.4])[1] < -0.3 < end()[1] < 0.3 < end(offset=[0.4, 1.2])[1]


@pytest.mark.parametrize(
    ("network", "built", "given", "message"),
    [
        ("vector", {}, {"seed": 1}, "vector has no seed"),
        ("diffusion", {}, {"speed": [1, 2]}, "rules=true"),
        ("diffusion", {}, {"edits": 1}, "no edits"),
        ("diffusion", {}, {"seed": -1}, "seed must be"),
        ("diffusion", {"rules": True}, {"speed": 5}, "speed=4,6"),
        ("diffusion", {"rules": True}, {"speed": [6, 4]}, "a lower and a higher"),
        ("diffusion", {"rules": True}, {"offset": [0, math.nan]}, "a lower and a higher"),
        ("diffusion", {"rules": True}, {"clearance": "far"}, "clearance must be"),
        ("tokens", {}, {"edits": 5}, "from 0 to 4"),
        ("tokens", {"edits": 0}, {"edits": 1}, "not trained to edit"),
    ],
)
def test_bad_planner_arguments_are_named(tmp_path, network, built, given, message):
    with pytest.raises(driving.InputError, match=message):
        driving.load_planner(saved(tmp_path, network, **built), given)


@pytest.mark.filterwarnings("ignore:the evaluation is on")
def test_the_example_tunes_a_users_diffusion_model_on_a_metric_cache(data, tmp_path):
    path = Path(__file__).parents[2] / "examples/own_diffusion.py"
    found = runpy.run_path(str(path))["main"](data / "pdm/metric_cache/v1", tmp_path, 3_000_000)
    assert found["pdms_after"] > found["pdms_before"] + 0.2 and len(path.read_text().splitlines()) < 100
