import numpy as np
import pytest

import driving
from driving.runs.labels import driver_of
from driving.scenarios.generated.city.hazards import TYPES
from driving.scenarios.generated.suites import SIZES, suite_scene
from driving.scene.files import load_scene, scene_hash
from driving.scene.scene import replayed_tracks
from tests.builders import mover, straight_scene, two_lanes
from tests.scenarios.test_suite_versions import follow, rounded_hash

QUIET = {"workers": 1, "progress": False}


@pytest.fixture(scope="module")
def city():
    return driving.load_scenes("suite:city", limit=30)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("suite", "number", "pinned"),
    [("city", 0, "7d84a9a19b9a"), ("city-val", 3, "33bde219e3ca"), ("city-train", 25, "f21754966fdc")],
)
def test_a_scene_never_changes(suite, number, pinned):
    """Stored runs and boards make their scenes again."""
    assert rounded_hash(suite_scene(suite, 0, number)) == pinned


def test_the_suites_share_no_map():
    scenes = [suite_scene(suite, 0, number) for suite in ("city", "city-val", "city-train") for number in range(3)]
    assert len({scene.road_map.lanes.centre.points.tobytes() for scene in scenes}) == 9 and SIZES["city-val"] >= 1000


def test_every_scene_has_a_goal_junctions_and_time_for_its_reference_drive(city):
    assert [scene.script.hazards.tolist() for scene in city] == [one for kind in TYPES for one in ([], [kind])]
    for scene in city:
        assert scene.route.progress(scene.human[-1:])[0] >= scene.route.goal - 1
        assert len(scene.human) < scene.steps and scene.road_map.lanes.in_junction[scene.route.lanes].sum() >= 2


def test_the_streets_differ_as_real_ones_do(city):
    for varies in (
        lambda scene: len(scene.signals.lane) > 0,
        lambda scene: np.isfinite(scene.route.speed_limit).any(),
        lambda scene: scene.human[0, 3] < 0.5,
        lambda scene: scene.road_map.stop_sign.any(),
    ):
        assert 2 <= sum(map(varies, city)) <= len(city) - 2


def test_a_file_keeps_a_scene_and_its_log_repeats(city):
    driving.save_scene(city[0], "one.scene.npz")
    scene = load_scene("one.scene.npz")
    log = replayed_tracks(scene, 450)
    assert scene_hash(scene) == scene_hash(city[0]) and log.valid[:, 400:].any()
    assert np.array_equal(log.states[:, 400:], log.states[:, :50])


def test_the_expert_gets_through_and_a_blind_driver_does_not(city):
    assert driving.bench(city[:12], "expert", **QUIET)["success_rate"] > 90
    scores = [driving.score_rollout(scene, one) for scene in city[:12] for one in follow(scene, [5.0, 10.0])]
    assert np.mean([one["ds_success"] for one in scores]) < 0.35


@pytest.mark.parametrize(("mode", "score"), [("one-shot", "pdms"), ("pseudo", "pseudo_epdms")])
def test_open_loop_scores_the_scenes_without_hazards(city, mode, score):
    results = driving.bench(city[:2], "log-replay" if mode == "one-shot" else "idm", mode=mode, **QUIET)
    assert {one["status"] for one in results["scenes"] if "Plain" in one["id"]} == {"ok"}
    assert {one["status"] for one in results["scenes"] if "Plain" not in one["id"]} == {"skipped"}
    assert results["summary"][score] > 0.4 and driver_of(results["scenes"]) == "scripted driver"


@pytest.mark.parametrize("preset", ["pdms", "pseudo"])
def test_a_one_shot_reward_trains_on_the_scenes_without_hazards(preset):
    settings = {"evaluations": 0, "groups": 4}
    options = {"init": "learned", "preset": preset, "limit": 2, "steps": 20_000, "settings": settings, **QUIET}
    assert driving.train("grpo", "suite:city-train", out="run", **options)["steps"] >= 20_000


@pytest.mark.parametrize("left", [-1.6, 0.0])
def test_the_expert_passes_a_standing_car_that_no_script_names(left):
    scene = straight_scene([mover(45.0, left)], speed=7.0, road_map=two_lanes())
    scores = driving.bench([scene], "expert", **QUIET)["scenes"][0]["scores"]
    assert scores["ds_completion"] > 90 and scores["driving_score"] == pytest.approx(scores["ds_completion"])
