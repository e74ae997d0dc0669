"""The commentator's answers, the scene in words, and the dataset of both."""

import json

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest

import driving
from driving.augment.commentary import has_moments
from driving.language.description import Description
from driving.language.task import ACTION, Task
from driving.planners.expert.commentator import Commentator
from tests.builders import STEPS, mover, straight_road, straight_scene

CROSSING = mover(12, -14, vy=9)  # outside the front view


def truth_of(agents, kinds=None, speed=8.0, **extras):
    scene = straight_scene(agents, kinds, speed, straight_road(8.2), **extras)
    return Commentator()(scene, driving.VectorSimulator([scene]).rollout()).truth


def test_the_cause_is_whose_removal_changes_the_decision_and_not_the_nearest():
    truth = truth_of([mover(2, 3.5, -8), mover(-8, 0, 8), mover(16, -4, vy=2)], [0, 0, 1])
    assert (truth["cause"], truth["motion"], truth["conflict"], truth["brake"]) == (
        "pedestrian right",
        "crossing",
        "yes",
        "yes",
    )
    free = truth_of([mover(2, 3.5, -8), mover(-8, 0, 8)])
    assert (free["cause"], free["speed"], free["path"], free["limit"], free["conflict"]) == (
        "none",
        "keep",
        "follow",
        "at",
        "no",
    )


def test_of_two_that_each_suffice_one_is_named():
    assert truth_of([mover(16, -4, vy=2), mover(16.5, -4.2, vy=2)], [1, 1])["cause"] == "pedestrian right"


@pytest.mark.parametrize(("state", "signs", "cause"), [(3, "red light", "red light"), (1, "green light", "none")])
def test_a_light_is_a_cause_only_when_it_is_red(state, signs, cause):
    truth = truth_of([], start=55, steps=20, signals=driving.Signals([1], np.full((1, STEPS), state)))
    assert (truth["signs"], truth["cause"]) == (signs, cause)


def test_speeding_is_the_cause_of_braking_on_an_empty_road():
    truth = truth_of([], speed=11.0)
    assert (truth["limit"], truth["cause"], truth["speed"]) == ("over", "limit", "decelerate")


def test_true_answers_drive_and_wrong_ones_do_not():
    def bench(planner, **arguments):
        results = driving.bench("hazards", planner, planner_args=arguments, limit=6, workers=1, progress=False)
        return results["summary"]["driving_score"], results["answers"]["score"]

    true, wrong = bench("commentator"), bench("commentator", corrupt=0.6)
    assert true[0] > 85 and true[1] == 100 and wrong[0] < true[0] - 25 and 30 < wrong[1] < 55


def test_the_answers_of_every_stage_are_counted(demo):
    results = driving.bench(demo[:1], "commentator", mode="chained", workers=1, progress=False)
    assert results["answers"]["exchanges"] == 10


def test_a_text_shows_what_its_cameras_see_and_nothing_of_the_future():
    turns = mover(30, 0, 5)
    turns[25:, 1] = 9
    scenes = [straight_scene([ahead, CROSSING], speed=8.0) for ahead in (mover(30, 0, 5), turns)]
    now, other = (Description(driving.VectorSimulator([scene]).observe()) for scene in scenes)
    around, front = Task("text", instructions=False), Task("text", views=1, instructions=False)
    assert around.prompt(now, ACTION, {}) == around.prompt(other, ACTION, {})
    lines = around.prompt(now, ACTION, {}).text.splitlines()
    assert lines == [
        "Speed 8.0 of 14.0, go straight, junction x46.",
        "vehicle right x7 y-14 crossing v9 hit2",
        "vehicle ahead x24 y0 same way v5 hit4",
    ]
    assert front.prompt(now, ACTION, {}).text.splitlines() == lines[::2]
    assert [front.view(name, now, now).text for name in ("right", "left")] == [
        f"right view:\n{lines[1]}",
        "left view:\nnobody",
    ]


def dataset(folder, scenes, **commentary):
    made = driving.augment_scenes(scenes, folder, commentary=commentary, validation=0, workers=1, progress=False)
    return made, pq.read_table(folder / "train").to_pylist()


def test_a_datasets_own_completions_earn_every_reward(tmp_path, demo):
    made, rows = dataset(tmp_path, demo[:1], input="text", answer="waypoints", questions="all")
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    assert made["rows"] == len(rows) == len(set(columns["id"])) and set(columns["labelled_by"]) == {"rules"}
    assert set(columns["kind"]) == {"logged", "driven"} and "made by rules" in (tmp_path / "_README.md").read_text()

    def earned(reward):
        return [one for one in reward(columns["completion"], **columns) if one is not None]

    assert {
        *earned(driving.format_reward),
        *earned(driving.commentary_reward),
        *earned(driving.consistency_reward),
    } == {1}
    assert set(earned(driving.accuracy_reward)) == {2} and len(earned(driving.accuracy_reward)) == len(rows) / 8
    assert np.mean(earned(driving.pdms_reward(driving.Scorer(demo[:1])))) > 0.7
    with pytest.raises(driving.InputError, match="for train language"):
        driving.train("il", tmp_path, out=tmp_path / "run")


def test_a_city_has_logged_rows_only_where_it_has_no_hazard():
    assert [*map(has_moments, driving.load_scenes("suite:city", limit=2))] == [True, False]


def test_pictures_load_in_datasets_and_a_hidden_cause_asks_for_views(tmp_path):
    dataset(tmp_path, [straight_scene([CROSSING], speed=8.0, steps=5)], input="camera", views=2)
    first, second = datasets.Dataset.from_parquet(str(tmp_path / "train/*"), cache_dir=str(tmp_path / "_cache")).select(
        [0, 1]
    )
    assert first["hidden_in"] == ["right"] and json.loads(first["completion"][0]["content"]) == {
        "look": ["left", "right"]
    }
    assert first["images"][0].size == (512, 288) and len(first["view_images"]) == 5 and first["may_ask"] == 2
    assert second["images"][1:] == first["view_images"][:2] and "vehicle right" in second["completion"][0]["content"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"commentary": "video"}, "camera or text"),
        ({"commentary": {"view": 1}}, "Did you mean views"),
        ({"commentary": {"answer": "controls"}}, "gives no controls"),
        ({"commentary": "text", "horizon": 2}, "its own rows"),
    ],
)
def test_a_wrong_option_is_refused(tmp_path, options, message):
    with pytest.raises(driving.InputError, match=message):
        driving.augment_scenes("demo", tmp_path / "rows", **options)
