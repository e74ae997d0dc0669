"""The terms, against values worked out by hand and in scenes whose danger is plain."""

import math
import time

import numpy as np
import pytest

import driving
import driving.envs
from driving.models.scorer_names import view_named
from driving.models.scorers import Scorer
from driving.rewards.semantic import alignment
from driving.rewards.semantic.client import lane_factors
from driving.rewards.semantic.frames import matched_pairs
from driving.rewards.semantic.options import Semantics
from driving.rewards.semantic.probe import auc
from driving.rewards.semantic.sentences import ACTIONS, SITUATIONS, UNSEEN
from driving.rewards.semantic.shapers import Shapers, caution, synthesis
from driving.rewards.semantic.staging import Moments
from tests.builders import mover, straight_scene
from tests.semantic.stand_ins import said

ONLY_PROGRESS = dict.fromkeys(("collision", "offroad", "red_light", "ttc", "comfort", "lane_keeping", "speed_limit"), 0)


def test_the_synthesis_pays_for_the_speed_that_the_score_allows():
    assert synthesis(np.array([1, 0.5, 0, 0]), np.array([8, 8, 0, 20]), np.array([1, 1, 0.4, 1]), 8.0).tolist() == [
        *(1, 0.5, 0.4, 0)
    ]
    blank, memory = driving.Telemetry(*np.zeros((len(driving.Telemetry._fields), 1))), np.zeros((1, 2))
    step = blank._replace(offset=np.array([-1.5]), heading_error=np.array([math.pi / 8]))
    assert lane_factors(step, memory) == pytest.approx(0.5 * 0.75)
    assert lane_factors(blank._replace(offset=np.array([0.9])), memory) == pytest.approx(
        0.7 * (1 - 0.6 / 15**0.5 / 0.4)
    )


def test_actions_are_captioned_as_pedal_then_wheel_and_margins_spare_neighbours():
    taken = alignment.choices(np.array([[-8.0, 0.0], [3.0, 0.5], [0.0, -0.1]]))
    blocks = alignment.conditions(np.array([1, 0, 2]), np.array([0.0, 3.0, 9.0]))
    assert [ACTIONS[index] for index in blocks * alignment.CHOICES + taken] == [
        "Go straight. The car stands. Brake hard and keep straight.",
        "Turn left. The car has a moderate speed. Accelerate hard and steer sharply left.",
        "Turn right. The car is fast. Coast and steer right.",
    ]
    odds = np.full((2, 30), 1e-12)
    odds[:, [2, 7, 12]] = 0.3, 0.6, 0.1  # brake hard, brake and coast, all straight
    assert alignment.margins(np.log(odds), np.array([2, 12])) == pytest.approx([0.2, 0.0])
    assert alignment.Bonus()(np.array([0.0, 0.1, 0.1, 0.2])) == pytest.approx([-0.25, 0, 0, 0.25])


def test_auc_counts_ties_as_half():
    assert auc(np.array([1.0, 2, 3]), np.array([0.0, 2])) == pytest.approx(4.5 / 6)


def test_danger_and_its_cause_come_from_the_state():
    cases = [(mover(60), 0), (mover(8), 0), (mover(8, 3.5), 0), (mover(6), 1), (mover(4), 0), (mover(-12), 0)]
    simulator = driving.VectorSimulator([straight_scene([agent], [kind]) for agent, kind in cases])
    views = driving.Views(simulator, driving.Rasterizer(view_named("birdseye", 64)))
    danger, cause = Moments(views, np.arange(6)).danger()
    assert danger.tolist() == [0, 1, 0, 1, 1, 0] and cause[[1, 3, 4]].tolist() == [0, 1, 4]


def test_a_pair_differs_only_in_where_one_vehicle_is():
    safe, dangerous = matched_pairs([straight_scene([mover(90, 3.5)], speed=1.0)], view_named("birdseye", 64), 20)
    changed = (safe != dangerous).any(-1).sum((1, 2))
    assert len(safe) == 20 and changed.min() > 30 and changed.max() < 100  # a car has 32 pixels
    assert not set(np.ravel(UNSEEN)) & set(SITUATIONS)


def first_steps(scenes, weights, action=(0.0, 0.0), **semantic):
    infos = []
    for scene in scenes:
        with driving.envs.DriveEnv([scene], weights={**ONLY_PROGRESS, **weights}, semantic=semantic) as env:
            env.reset(seed=0)
            _, reward, _, _, info = env.step(action)
            infos.append({**info, "reward": reward})
    return infos


def test_the_built_in_scorer_punishes_speed_in_danger_and_goals_can_be_turned_round():
    scenes = [straight_scene([mover(x, y)], speed=6.0) for x, y in ((8, 3.5), (8, 0))]
    free, blocked = first_steps(scenes, {"semantic": 2, "vlm_rl": 0.5})
    assert free["reward_semantic"] == pytest.approx(0.02) and blocked["reward_semantic"] < -0.15
    assert free["reward_vlm_rl"] > 0.7 and blocked["reward_vlm_rl"] < 0.3
    parts = blocked["reward_progress"], 2 * blocked["reward_semantic"], 0.5 * blocked["reward_vlm_rl"]
    assert blocked["reward"] == pytest.approx(sum(parts))
    with pytest.warns(UserWarning, match="near chance"):
        free, blocked = first_steps(scenes, {"semantic": 1}, positive=SITUATIONS[12], negative=SITUATIONS[0])
    assert free["reward_semantic"] < blocked["reward_semantic"]


def test_our_term_charges_for_speed_in_danger_and_pays_for_moving_in_none():
    safety, speed = np.array([[0.0, 0.0, 0.25, 0.9, 0.9, 0.9], [10.0, 0.0, -5.0, 10.0, 1.0, 0.0]])
    assert caution(safety, speed) == pytest.approx([-0.9, 0, -0.1025, 0.02, 0.01, 0])


def test_a_frame_that_is_not_described_takes_the_description_of_the_most_similar(serve, monkeypatch):
    axes = {"A risk.": np.array([0.0, 0, 1]), "No risk.": np.array([0.0, 0, -1])}
    scorer = Scorer(None, lambda sentences: np.zeros((len(sentences), 3)), lambda one: axes.get(one), 1.0)
    monkeypatch.setattr("driving.rewards.semantic.shapers.load_scorer", lambda *_: scorer)
    server = serve(lambda number: said(list(axes)[number]))
    shapers = Shapers(Semantics(url=server.url, range=(0, 1), describe_every=3), ["drivevlm_rl"])
    one = {"gate": np.ones(1, bool), "frame": np.zeros((1, 8, 8, 3), np.uint8)}
    frames = [[1, 0, 0.2], [0, 1, 0.3], [1, 0, 0.4], [0, 1, 0.2], [0, 1, 0.3], [1, 0, 0.4]]
    found = [shapers._dynamic(np.array([frame]), one, pytest.fail)[0] for frame in frames]
    assert found == pytest.approx([-0.2, -0.3, -0.4, 0.2, 0.3, -0.4]) and len(server.requests) == 2


def test_late_rewards_equal_the_synchronous_ones(demo):
    options = {"weights": {"vlm_rl": 2.0}, "threads": 1}
    at_once = driving.envs.DriveVectorEnv(4, demo, **options)
    late = driving.envs.DriveVectorEnv(4, demo, semantic={"synchronous": False}, **options)
    at_once.reset(seed=0), late.reset(seed=0)
    owed, paid, deadline = {}, {}, time.monotonic() + 120
    while len(paid) < 40 and time.monotonic() < deadline:
        actions = np.tile([0.3, 0.1], (4, 1))
        (_, _, _, _, whole), (_, _, _, _, info) = at_once.step(actions), late.step(actions)
        owed.update(zip(info["transition"].tolist(), 2 * whole["reward_vlm_rl"]))
        paid.update(zip(*(part.tolist() for part in late.late_rewards())))
        time.sleep(0.01)
    late.close()
    assert len(set(paid.values())) > 20 and paid == pytest.approx({key: owed[key] for key in paid}, abs=1e-3)


def test_alignment_sees_the_frame_before_the_step(monkeypatch):
    asked = []
    monkeypatch.setattr("driving.support.service.Service.submit", lambda _, ids, questions: asked.append(questions))
    scene = straight_scene([mover(15)])
    first_steps([scene], {"found_rl": 1, "semantic": 1}, action=(-1.0, 0.0))
    start = driving.Rasterizer(view_named("birdseye", 64), palette="natural").draw(scene)["semantic"]
    (questions,) = asked
    assert (questions["frame_before"][0] == start).all() and (questions["frame"][0] != start).any()
    condition, choice = questions["action"][0]
    assert ACTIONS[30 * condition + choice] == "Go straight. The car is fast. Brake hard and keep straight."


@pytest.mark.filterwarnings("ignore:the scorer")
def test_the_dynamic_path_asks_the_vlm_only_when_someone_vulnerable_is_ahead(serve, tiny_siglip):
    server = serve(lambda number: [said("a person walks into the road"), (500, "")][number])
    scenes = [straight_scene([mover(x, 2)], [kind], speed=3.0) for x, kind in ((15, 0), (-15, 1), (15, 1), (15, 2))]
    options = {"scorer": tiny_siglip, "url": server.url, "vlm": "seer", "range": [-1, 1]}
    car, behind, walker, unanswered = first_steps(scenes, {"drivevlm_rl": 1, "vlm_rl": 1}, **options)
    assert [one["reward_drivevlm_rl"] == one["reward_vlm_rl"] for one in (car, behind, walker)] == [True, True, False]
    assert walker["scored"] and not unanswered["scored"] and len(server.requests) == 2
    parts = server.requests[0][1]["messages"][0]["content"]
    assert [part["type"] for part in parts] == ["image_url", "image_url", "text"] and parts[0] != parts[1]
    with pytest.raises(driving.InputError, match="answered 404"):
        first_steps(scenes[2:3], {"drivevlm_rl": 1}, **{**options, "url": server.url + "/wrong"})


@pytest.mark.parametrize(
    ("semantic", "named"),
    [
        ({"positiv": "x"}, "Did you mean positive"),
        ({"negative": []}, "negative must be a sentence"),
        ({"range": [1, 0]}, "low, high"),
        ({"batch_size": 1.5}, "whole number"),
        ({"view": "camera"}, "trained on the view birdseye"),
        ({"url": "http://me:hunter2@127.0.0.1/v1"}, "DRIVING_API_KEY"),
        ({"scorer": "."}, "holds no scorer"),
        ({"scorer": "absent.safetensors"}, "not a readable checkpoint"),
    ],
)
def test_bad_settings_are_named(semantic, named, demo):
    with pytest.raises(driving.InputError, match=named) as raised:
        driving.envs.DriveEnv(demo, weights={"semantic": 1}, semantic=semantic)
    assert "hunter2" not in str(raised.value)
