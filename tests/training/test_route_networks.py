"""Plans along the route, what the networks read of them, and their labels."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import driving
from driving.envs.observations import ObservationBuilder
from driving.geometry.vehicle import Vehicle
from driving.metrics.comfort import first_discomfort
from driving.models.heads.head import Noise
from driving.models.heads.plan_grid import quantiles
from driving.models.loading import make_policy
from driving.models.route.forecast import TIMES
from driving.models.route.grid_network import two_hot, values_at
from driving.models.route.labels import choices_of
from driving.models.route.path_features import OFFSETS, encode_paths
from driving.models.route.plans import lay_plans, motion_of
from driving.models.route.vocabulary import FIRST, SCORED, SCORES, SHAPE, SUB_SCORES
from driving.planners.expert.planner import Expert
from driving.training.data import sub_scores
from tests.builders import mover, straight_scene, two_lanes
from tests.training.test_algorithms import REWARD, ROADS, settles
from tests.training.test_train import curve, weights

QUIET = {"workers": 1, "progress": False, "device": "cpu"}


def arc(curvature):
    """(16, 2) route points from the ego on."""
    turns = curvature * 5.0 * np.arange(16)
    return np.column_stack([np.sin(turns), 1 - np.cos(turns)]) / curvature


def plans_in(simulator, choices):
    features = simulator.features
    choices = np.broadcast_to(np.array(choices, float), (len(simulator), 3))[:, None]
    return lay_plans(features.route, motion_of(features.ego, simulator.vehicles), choices)[0][:, 0]


@pytest.mark.parametrize("seed", range(5))
def test_a_plan_keeps_to_a_bend_and_to_its_speeds(seed):
    rng = np.random.default_rng(seed)
    speed, first, second = rng.uniform(3, 9), rng.uniform(-0.7, 0.6), rng.uniform(-0.5, 1)
    curvature = rng.choice([-1, 1]) * rng.uniform(0.2, 2.0) / speed**2
    motion = np.array([[speed, 0.0, 0.0, curvature, 3.0, 4.0]])
    plan = lay_plans(arc(curvature)[None], motion, np.array([[[0.0, first, second]]]))[0][0, 0]
    assert np.abs(np.hypot(plan[:, 0], plan[:, 1] - 1 / curvature) - 1 / abs(curvature)).max() < 0.5
    travelled = np.hypot(*np.diff(plan[:, :2], axis=0, prepend=0.0).T).sum()
    assert travelled == pytest.approx(4 * speed + (1.125 + 3.75) * first + 3.125 * second, rel=0.01)


@pytest.mark.parametrize("speed", [0.0, 0.7, 1.5])
def test_a_plan_that_pulls_out_at_full_lock_ends_at_its_offset(speed):
    offsets, route = np.array([-3.8, 1.4, 3.8]), 5.0 * np.arange(16)[None, :, None] * [1.0, 0.0]
    choices = np.column_stack([offsets, [2.1] * 3, [1.2] * 3])
    plans = lay_plans(route, np.array([[speed, 0.0, 0.0, 0.0, 3.0, 4.0]]), choices[None])[0][0]
    assert plans[:, -1, 1] == pytest.approx(offsets, abs=0.3)


def test_the_tracker_reaches_a_plans_offset_and_speed_in_comfort():
    cases = [(speed, offset) for speed in (4.0, 12.0) for offset in (-0.8, 3.5)]
    simulator = driving.VectorSimulator([straight_scene(speed=speed, id=f"{speed}{d}", steps=80) for speed, d in cases])
    for step in range(80):
        simulator.step(plans_in(simulator, [[offset, 2.2 * (step < 15), 0.0] for _, offset in cases]))
    assert simulator.features.ego[:, 6] == pytest.approx([offset for _, offset in cases], abs=0.2)
    assert (simulator.ego[:, 3] > [speed + 2 for speed, _ in cases]).all()
    assert all(first_discomfort(simulator.rollout(row).ego, Vehicle()) is None for row in range(len(cases)))


def test_only_an_emergency_stop_brakes_at_once():
    simulator = driving.VectorSimulator([straight_scene(speed=10.0)] * 2)
    gentle, emergency = simulator.as_controls(np.arange(2), plans_in(simulator, [[0, -2.5, 0], [0, -9, 0]]))[:, 0]
    assert -0.7 < gentle < -0.4 and emergency < -7


def test_a_drives_label_is_the_choice_that_made_it():
    choices = np.array([[0.0, 0.5, 0.5], [1.4, -0.5, -0.5], [-3.0, 0.0, 0.0]])
    simulator = driving.VectorSimulator([straight_scene(speed=8.0)] * 3)
    routes, motion = simulator.features.route.copy(), motion_of(simulator.features.ego, simulator.vehicles)
    controls = simulator.as_controls(np.arange(3), plans_in(simulator, choices))
    for _ in range(40):
        simulator.step(plans_in(simulator, choices))
    drives = np.array([simulator.rollout(row).ego[5::5, :3] for row in range(3)])
    assert choices_of(routes, motion, drives, controls) == pytest.approx(choices, abs=0.25)


def blocked(scene):
    """The offsets of the paths that have something on them now."""
    simulator = driving.VectorSimulator([scene])
    return np.array(OFFSETS)[encode_paths(simulator.features, simulator.vehicles)["paths"][0, :, 6] > 0].tolist()


def test_a_path_is_blocked_by_what_the_egos_own_width_would_touch():
    scene = straight_scene([mover(40.0, -2.0)], speed=5.0)
    assert max(blocked(scene)) == 0.0 and max(blocked(replace(scene, vehicle=Vehicle(width=1.5)))) == -0.35
    assert not blocked(straight_scene([mover(-15.0)], speed=5.0))


def test_a_neighbour_keeps_its_lane_where_the_route_changes_into_it():
    scene = straight_scene([mover(2.0, 3.5, vx=8.0)], speed=8.0, road_map=two_lanes())
    x = np.arange(-20.0, 200.0)
    route = driving.Route(np.column_stack([x, np.interp(x, [10, 25], [0, 3.5]), 0 * x]), scene.route.lanes)
    changing = driving.VectorSimulator([replace(scene, route=route), scene])
    bounds = encode_paths(changing.features, changing.vehicles)["bounds"][:, OFFSETS.index(0.0), : len(TIMES)]
    assert (bounds[0, :2] > 100).all() and (bounds[1] > 100).all()
    assert bounds[0, -1] == pytest.approx(2.0 + 8.0 * TIMES[-1] - 2.0 - scene.vehicle.front, abs=1.0)


def test_a_plan_stops_where_the_route_ends():
    scene = straight_scene(speed=12.0)
    line = scene.route.centerline
    simulator = driving.VectorSimulator([replace(scene, route=driving.Route(line[line[:, 0] < 60], scene.route.lanes))])
    while not simulator.done[0]:
        plans = plans_in(simulator, [0.0, 2.2, 1.2])
        assert simulator.ego[0, 0] + plans[0, -1, 0] + scene.vehicle.front < 60.5
        simulator.step(plans)
    assert 55 < simulator.ego[0, 0] + scene.vehicle.front < 60


def test_two_hot_labels_keep_their_values():
    values = torch.empty(200).uniform_(FIRST[0], FIRST[-1], generator=torch.Generator().manual_seed(0))
    labels = two_hot(FIRST, values)
    assert ((labels > 0).sum(1) <= 2).all() and torch.allclose(labels.sum(1), torch.ones(200))
    assert torch.allclose(values_at(FIRST, labels @ torch.arange(12.0)), values, atol=1e-5)


def test_entries_are_drawn_by_their_probabilities_and_in_order():
    generator = torch.Generator().manual_seed(0)
    logits, levels = torch.randn(1, 3, 4, 2, generator=generator), torch.rand(1, 40_000, 3, generator=generator)
    entries, places = quantiles(logits, levels)
    shares = (entries[0] @ torch.tensor([8, 2, 1])).bincount() / 40_000
    assert torch.allclose(shares, logits.flatten().softmax(0), atol=0.01)
    assert (places - entries).abs().max() < 0.501 and (places[0, levels[0, :, 0].argsort(), 0].diff() >= 0).all()


@pytest.mark.parametrize(("network", "whole_plan"), [("vocabulary", True), ("vocabulary", False), ("path-speed", True)])
def test_a_samples_probability_is_that_of_the_axes_that_are_explored(demo, network, whole_plan):
    policy = make_policy(network)
    policy.use_head("plan", whole_plan=whole_plan)
    now = policy.forward(policy.tensors(ObservationBuilder(policy)(driving.VectorSimulator(demo[:1]))))
    sample = policy.head.sample(now, Noise(torch.tensor([[[1.0, -1.0, 0.5]]])))
    chances, (path, speed, later) = now.outputs["logits"][0].exp(), sample.trace["entries"][0, 0]
    wanted = chances[path, speed, later] if whole_plan else chances[path, speed].sum()
    among = chances[path].sum() if network == "path-speed" else chances.sum()
    assert sample.log_probs.item() == pytest.approx(math.log(wanted.item() / among.item()), abs=1e-4)
    assert torch.equal(
        policy.head.sample(now, Noise(torch.ones(1, 1, 3), scale=0.0)).actions[:, 0], policy.head.mode(now)
    )


def test_the_scorer_labels_plans_by_where_the_others_will_be(monkeypatch):
    """A car stands 30 m on. In the other scene it drives off, which no observation of this moment would show."""
    monkeypatch.setattr(sub_scores, "PLANS", math.prod(SHAPE) - 1)
    stands, leaves = mover(30.0), mover(30.0)
    leaves[25:, 0] += 1.5 * np.arange(len(leaves) - 25)
    simulator = driving.VectorSimulator([straight_scene([one], speed=10.0) for one in (stands, leaves)], record=False)
    policy, rows = make_policy("vocabulary"), np.arange(2)
    seen, taught = ObservationBuilder(policy)(simulator), Expert().plan_rows(simulator, rows)
    labels = sub_scores.sub_score_labels(policy, simulator, rows, seen, taught, np.random.default_rng(0))

    def label(row, name, offset, first):
        path, speed, _ = np.unravel_index(labels[SCORED][row], SHAPE)
        its = (path == OFFSETS.index(offset)) & (speed == FIRST.index(first))
        return labels[SCORES][row, its, list(SUB_SCORES).index(name)].mean()

    assert [label(0, "nc", 0.0, 1.0), label(0, "nc", 0.0, -9.0), label(1, "nc", 0.0, 1.0)] == [0, 1, 1]
    assert label(0, "comfort", 0.0, -9.0) == 0 and label(1, "ep", 0.0, -9.0) < 0.5 < label(1, "ep", 0.0, 1.0)


def test_a_camera_network_is_not_shown_its_labels(demo):
    policy = make_policy("camera")
    seen = policy.tensors(ObservationBuilder(policy)(driving.VectorSimulator(demo[:2])))
    labels, pictures = ({k: 0 * v if k.startswith(part) else v for k, v in seen.items()} for part in ("label", "image"))
    assert seen["label.route"].any() and np.array_equal(policy.act(seen), policy.act(labels))
    assert not np.array_equal(policy.act(seen), policy.act(pictures))


@pytest.mark.parametrize("network", ["vocabulary", "path-speed"])
def test_it_learns_to_imitate(tmp_path, network):
    settings = {"batch_size": 32, "evaluations": 0, "rows": 16, "learning_rate": 3e-3}
    done = driving.train("il", ROADS, out=tmp_path, network=network, steps=200, settings=settings, **QUIET)
    settles(tmp_path, done)
    if network == "vocabulary":
        planner = driving.load_planner(tmp_path, {"head": "control"})
        slow, fast = planner.plan_batch([driving.VectorSimulator([scene]).observe() for scene in ROADS])
        assert slow.acceleration > 0.3 > -0.3 > fast.acceleration and abs(slow.steering) < 0.02
        assert np.mean(curve(tmp_path, "loss/sub_scores")[-10:]) < 0.5 * curve(tmp_path, "loss/sub_scores")[0]


def test_samples_from_another_thread_repeat_with_the_seed(tmp_path):
    settings = {"batch_size": 16, "evaluations": 1, "rows": 8, "dagger": True, "reuse": 0.5}
    options = {"network": "path-speed", "steps": 12, "settings": settings, "eval_scenes": ROADS[:1]}
    for name in "ab":
        driving.train("il", ROADS, out=tmp_path / name, **options, **{**QUIET, "workers": 2})
    first, second = weights(tmp_path / "a"), weights(tmp_path / "b")
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_sub_scores_that_were_never_taught_favour_no_plan(demo):
    policy = make_policy("vocabulary")
    seen = policy.tensors(ObservationBuilder(policy)(driving.VectorSimulator(demo[:2])))
    vetoes = policy.forward(seen).outputs["logits"] - policy.run(seen, "imitation").outputs["imitation"]
    assert vetoes.std() < 1e-5


@pytest.mark.system
@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_rl_learns_the_speed_and_leaves_the_path_of_path_speed(tmp_path, algorithm):
    own = {"groups": 16, "scouting": 5, "floor": 0.01} if algorithm == "grpo" else {"discount": 0.9, "warm_up": 0}
    settings = {"evaluations": 0, "rows": 32, "horizon": 20, "batch_size": 64, "learning_rate": 3e-3, "kl": 0, **own}
    make_policy("path-speed").save(start := tmp_path / "start/policy.safetensors")
    done = driving.train(
        algorithm, ROADS, out=tmp_path / "run", init=start, steps=25_000, settings=settings, **REWARD, **QUIET
    )
    settles(done["folder"], done)
    before, after = weights(start.parent), weights(done["folder"])
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} <= {"speed", "value"}
