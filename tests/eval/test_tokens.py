import csv
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from golden import case_scene

import driving
from driving import InputError
from driving.eval import convert
from driving.eval.execution import workers
from driving.eval.modes.tokens.traffic import ReactiveTraffic
from driving.geometry.poses import to_local, to_world
from driving.logs.navsim.submissions import read_submission
from driving.logs.nuplan_map import load_city
from driving.scene.navsim_token import Token
from driving.support.pool import run_here
from tests import navsim_files as files
from tests.nuplan_files import ORIGIN

CASES = {"037fab2350000000": "03_7fab2350", "057fab2350000000": "05_7fab2350", "310a1e6f0a000000": "31_0a1e6f0a"}
FIRST, SECOND, THIRD = CASES
OFFICIAL = {"v1": ("pdms", "v1_pdms"), "v2": ("epdms", "v2_filtered_epdms_no_ec")}
STRAIGHT = np.outer(np.arange(1, 9) / 2, [files.SPEED, 0, 0])

pytestmark = pytest.mark.usefixtures("without_navsim_data")


@pytest.fixture(autouse=True)
def without_workers(monkeypatch):
    """Starting one takes longer than any of these runs."""
    for module in (workers, convert):
        monkeypatch.setattr(module, "run_in_workers", lambda *job, **_: run_here(*job[:3]))


@pytest.fixture(scope="module")
def cases(data):
    return {token: dict(np.load(data / "pdm" / "cases" / f"{name}.npz")) for token, name in CASES.items()}


def moved_cache(data, version):
    return Path(
        shutil.copytree(data / "pdm" / "metric_cache" / version, f"my {version}", copy_function=shutil.copyfile)
    )


def entry_of(cache, token):
    return next(cache.glob(f"*/*/{token}/metric_cache.pkl"))


class Given:
    def __init__(self, plans):
        self.plan = lambda observation: plans[observation.scene_id]


def run(scenes, planner, **options):
    options = {"mode": "one-shot", "progress": False, "workers": 1, **options}
    results = driving.bench(scenes, Given(planner) if isinstance(planner, dict) else planner, **options)
    return results, {scene["id"]: scene for scene in results["scenes"]}


def table(results, name):
    with Path(results["folder"], name).open() as file:
        return {row["token"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize("version", OFFICIAL)
def test_a_cache_gives_the_official_score_of_every_plan(data, cases, version):
    metric, key = OFFICIAL[version]
    scorer = driving.Scorer(moved_cache(data, version), metric)
    assert scorer.ids == list(CASES)
    total, _ = scorer.score(scorer.ids, [case["plans"] for case in cases.values()])
    np.testing.assert_allclose(total, [case[key] for case in cases.values()], atol=1e-9)
    with pytest.raises(InputError, match=f"Give metric='{metric}'"):
        driving.Scorer(f"my {version}", "pdms" if metric == "epdms" else "epdms").score([FIRST], np.zeros((1, 1, 8, 3)))


@pytest.mark.parametrize("version", OFFICIAL)
def test_saved_plans_on_a_cache_and_on_its_store(data, cases, version):
    (metric, key), cache = OFFICIAL[version], moved_cache(data, version)
    # The best plan short of a full score, so that progress is tested too.
    picks = {token: np.argmax(case[key] * (case[key] < 0.99)) for token, case in cases.items()}
    np.savez("plans.npz", **{token: cases[token]["plans"][pick] for token, pick in picks.items()})
    expected = {token: cases[token][key][pick] for token, pick in picks.items()}
    direct, scenes = run(cache, "plans.npz", team={"country": "=1+1"})
    assert {token: scene["scores"][metric] for token, scene in scenes.items()} == pytest.approx(expected, abs=1e-9)
    assert list(direct["summary"]) == [metric] and 0 < direct["summary"][metric] < 1
    rows = table(direct, f"navsim_{metric}.csv")
    assert [float(row["score"]) for row in rows.values()] == pytest.approx(
        [*expected.values(), direct["summary"][metric]]
    )

    driving.convert(cache, "store", workers=1, progress=False)
    submission = Path(direct["folder"], "submission.pkl")
    stored, again = run("store", submission)
    for name in ("scores", "events", "human", "hash", "log"):
        assert [scene[name] for scene in again.values()] == [scene[name] for scene in scenes.values()]
    assert read_submission(Path(stored["folder"], "submission.pkl"))[1]["country"] == "=1+1"
    (comparison,) = driving.compare(Path(direct["folder"], f"navsim_{metric}.csv"), stored["folder"], fail_below=0)
    assert comparison["passed"] and comparison["notes"][0].startswith("3 of 3 tokens agree")


def test_what_is_wrong_is_named_and_counts_as_zero(data, cases):
    cache = moved_cache(data, "v1")
    best = cases[FIRST]["v1_pdms"].argmax()
    entry_of(cache, THIRD).write_bytes(entry_of(cache, THIRD).read_bytes()[:5000])
    np.savez("plans.npz", **{FIRST: cases[FIRST]["plans"][best], SECOND: np.zeros((8, 2)), "stranger": STRAIGHT})
    assert [problem["id"] for problem in driving.convert(cache, "store", workers=1, progress=False)["problems"]] == [
        THIRD
    ]
    for source in (cache, "store"):
        results, scenes = run(source, "plans.npz")
        assert results["summary"] == pytest.approx({"pdms": cases[FIRST]["v1_pdms"][best] / 3})
        assert "shape (8, 3), not (8, 2)" in scenes[SECOND]["reason"]
        assert "metric_cache.pkl is corrupt" in scenes[THIRD]["reason"]
        counts = {"expected": 3, "scored": 1, "missing": [SECOND, THIRD], "without_plan": [THIRD]}
        assert results["tokens"] == {**counts, "unknown": ["stranger"]}
        rows = table(results, "navsim_pdms.csv")
        assert (rows[SECOND]["valid"], rows[SECOND]["score"]) == ("False", "")
        assert float(rows["average"]["score"]) == results["summary"]["pdms"]


def test_input_that_cannot_be_scored_at_all_is_refused(data):
    cache = moved_cache(data, "v1")
    np.savez("others.npz", stranger=STRAIGHT)
    np.savez("flat.npz", **{FIRST: np.zeros(24)})
    Path("empty.pkl").write_bytes(pickle.dumps({"team_name": "x"}))
    for planner, options, message in (
        ("others.npz", {}, "only for unknown tokens, such as 'stranger'"),
        ("flat.npz", {}, rf"For {FIRST}, its plan in flat.npz must have shape \(8, 3\)"),
        ("empty.pkl", {}, "not a NAVSIM submission"),
        ("idm", {"mode": "closed-loop"}, "Add --mode one-shot"),
        ("idm", {"mode": "pseudo"}, "Add --split"),
        ("idm", {"team": {"name": "x"}}, "Use team_name"),
        (Given({}), {"traffic": "idm"}, "NAVSIM 1.1 has no reactive traffic"),
    ):
        with pytest.raises(InputError, match=message):
            run(cache, planner, **options)
    files.edit_cache(entry_of(cache, FIRST), b"centerline", b"centreline")
    with pytest.raises(
        InputError, match=r"unknown version: beside NAVSIM 1.1's, it lacks centerline and adds centreline"
    ):
        driving.load_scenes(entry_of(cache, FIRST))
    for number in range(30):
        shutil.copytree(entry_of(cache, FIRST).parent, f"large/log/unknown/{number}")
    with pytest.raises(InputError, match=r"unknown version.*9 others from all over the cache"):
        driving.Scorer("large")
    files.edit_cache(entry_of(cache, SECOND), b"PDMPath", b"NewPath")
    with pytest.raises(InputError, match=r"pdm_path.NewPath.* NAVSIM 1.1 or 2.2"):
        driving.load_scenes(entry_of(cache, SECOND))


def test_saved_plans_get_a_hint_on_a_cache_and_on_its_store(data):
    cache = entry_of(moved_cache(data, "v1"), FIRST)
    driving.convert(cache, "store", workers=1, progress=False)
    np.savez("plans.npz", **{FIRST: STRAIGHT[:, [1, 0, 2]]})
    for scenes in (cache, "store"):
        (warning,) = run(scenes, "plans.npz")[1][FIRST]["warnings"]
        assert "axes look swapped" in warning


def test_a_split_chooses_tokens_and_misses_none(data, cases):
    split = files.write_split(Path("splits"), [SECOND, "12e4"])
    results, scenes = run(moved_cache(data, "v2"), {SECOND: cases[SECOND]["plans"][0]}, split=split)
    assert list(scenes) == [SECOND, "12e4"] and "SCENES lacks it" in scenes["12e4"]["reason"]
    assert results["summary"] == pytest.approx({"epdms": cases[SECOND]["v2_filtered_epdms_no_ec"][0] / 2})


def test_extended_comfort_comes_from_the_token_before(data, cases):
    case, scene = cases[FIRST], case_scene(data / "pdm" / "cases" / f"{CASES[FIRST]}.npz")
    picks = [np.argmax(case["v2_filtered_epdms"] * (case["v2_ec"] == comfort)) for comfort in (0, 1)]
    scenes, plans = [], {}
    for log, pick in zip("ab", picks):
        # Only the other token knows the earlier state, and ids do not tell the order.
        for name, time, state, plan in (("1", 500_200, "ego_state", "plans"), ("2", 0, "prev_ego_state", "prev_plans")):
            ego = np.tile(case[state], (len(scene.ego), 1))
            scenes.append(replace(scene, id=log + name, log=log, ego=ego, token=Token("2.2", time, True)))
            plans[log + name] = case[plan][pick]
    _, found = run(scenes, plans)
    assert [found[name]["scores"]["epdms"] for name in ("a1", "b1")] == pytest.approx(case["v2_filtered_epdms"][picks])
    assert [found[name]["scores"].get("epdms_ec") for name in plans] == [0, None, 1, None]
    del plans["a2"]
    assert run(scenes, plans)[1]["a1"]["scores"] == found["a1"]["scores"]


def test_a_red_light_off_the_route_counts_only_as_a_light(data, cases):
    case, scene = cases[THIRD], case_scene(data / "pdm" / "cases" / f"{CASES[THIRD]}.npz")
    lanes, count = scene.road_map.lanes, len(scene.road_map.lanes)
    everywhere = shapely.get_coordinates(shapely.Point(scene.ego[-1, :2]).buffer(200))[:-1]
    road_map = replace(
        scene.road_map, lanes=driving.Lanes([np.zeros((0, 3))] * (count + 1), outline=[*lanes.outline, everywhere])
    )
    route = replace(scene.route, lanes=np.append(scene.route.lanes, count))
    scene = replace(scene, road_map=road_map, route=route, token=Token("2.2", 0, False, bare_lights=[count]))
    _, parts = driving.Scorer([scene], "epdms").score([scene.id], case["plans"][None])
    assert case["v2_ddc"].min() == 0 and parts["ddc"][0].tolist() == case["v2_ddc"].tolist()


class Watcher:
    def __init__(self, cameras=()):
        self.cameras, self.seen = cameras, {}

    def plan(self, observation):
        self.seen[observation.scene_id] = observation
        return STRAIGHT


def test_openscene_logs_give_tokens_with_their_frames_and_images(tmp_path):
    log = files.write_dataset(tmp_path / "open scene")
    rig = driving.Camera("CAM_F0", 32, 18, x=1.7, z=1.85, fov=1.0)
    watcher = Watcher([rig])
    results, scenes = run("open scene", watcher)
    assert list(scenes) == [files.token(k) for k in (3, 4, 5)]
    assert "not verified against the official scores" in " ".join(results["notes"])
    assert results["human"] == pytest.approx({**results["summary"], **results["sub_scores"]})
    assert [scene["scores"].get("epdms_ec") for scene in scenes.values()] == [None, 1, 1]
    seen = watcher.seen[files.token(4)]
    assert results["image_sources"] == {"real": 3} and np.abs(seen.images["CAM_F0"] - 40.0).max() <= 1
    np.testing.assert_allclose(
        seen.to_ego_frame([frame.pose for frame in seen.frames])[:, 0], [-12, -8, -4, 0], atol=1e-6
    )
    assert [frame.command.argmax() for frame in seen.frames] == [0, 1, 0, 1]
    assert seen.frames[0].lidar == str(tmp_path / "open scene/sensor_blobs/test" / log.stem / "MergedPointCloud/1.pcd")
    leader = seen.agents.states[seen.agents.ids.tolist().index("leader"), -1]
    np.testing.assert_allclose([*seen.to_ego_frame(leader[:3]), np.hypot(*leader[3:])], [50, 0, 0, 8], atol=1e-6)
    assert seen.signals.states.tolist() == [[driving.SignalState.GREEN]]

    driving.convert(log, "store", workers=1, progress=False)
    again = Watcher([rig])
    assert run("store", again, openscene="open scene")[0]["summary"] == results["summary"]
    assert np.array_equal(again.seen[files.token(4)].images["CAM_F0"], seen.images["CAM_F0"])


def test_reactive_vehicles_snap_to_lanes_and_brake_for_the_ego(tmp_path):
    traffic = {"follower": (-47.0, 0.8, 0.0, 8.0), "parked": (20, -6, 0, 0), "stray": (0.0, -20.0, 0.0, 5.0)}
    files.write_dataset(tmp_path, traffic=traffic)
    scene = driving.load_scenes("navsim_logs", limit=1)[0]
    reactive = ReactiveTraffic(scene, load_city(next(tmp_path.glob("maps/*/*/map.gpkg"))))
    states, valid = reactive.react(np.tile(scene.vehicle.centres(scene.ego[scene.start]), (41, 1)))
    assert valid[:, :41].sum(1).tolist() == [41, 41, 1]
    follower = to_local(states[0, :41, :3], ORIGIN)
    np.testing.assert_allclose(follower[:2], [[-35, 0.8, 0], [-34.2, 0, 0]], atol=1e-6)
    # Logged, it would be at x = -3. The ego's tail seems to be at -10.6.
    assert -20 < follower[-1, 0] < -10.6 - 2.25 and np.diff(follower[-2:, 0]) < 0.2


def test_two_stages_weigh_the_starts_near_the_plans_end(tmp_path):
    files.write_dataset(tmp_path)
    real, good, bad = (files.token(4), files.token(3)), ("good-now", "good-before"), ("bad-now", "bad-before")
    for pair, aside in ((good, 0.0), (bad, -0.4)):
        for name, now in zip(pair, (12, 11)):
            files.write_synthetic(tmp_path / "two_stage", name, now, (-20 + 4 * now, aside))
    split = files.write_split(tmp_path / "splits", real, [[real, good, bad]])
    plans = dict.fromkeys([*real, *good], STRAIGHT) | dict.fromkeys(bad, to_world(STRAIGHT, [0, 0, -0.5]))
    results, scenes = run(".", plans, mode="pseudo", split=split)
    score = {name: scene["scores"]["epdms"] for name, scene in scenes.items()}
    assert [score[name] for name in bad] == [0, 0] and min(score[name] for name in (*real, *good)) > 0.5
    weight = 1 / (1 + np.exp(-(0.4**2) / 0.2))
    expected = np.mean([score[first] * weight * score[second] for first, second in zip(real, good)])
    assert results["summary"] == pytest.approx({"pseudo_epdms": expected})
    assert float(table(results, "navsim_epdms.csv")["extended_pdm_score_combined"]["score"]) == pytest.approx(expected)
    assert driving.compare(results["folder"], Path(results["folder"], "navsim_epdms.csv"), fail_below=0)[0]["passed"]
    assert set(read_submission(Path(results["folder"], "submission.pkl"))[0]) == set(plans)
    (tmp_path / "two_stage/synthetic_scene_pickles/scene-bad-now.pkl").unlink()
    assert run(".", plans, mode="pseudo", split=split)[0]["summary"] == {"pseudo_epdms": 0}
    (found,) = driving.compare(Path(results["folder"], "navsim_epdms.csv"), results["folder"])
    assert found["metric"] == "pseudo_epdms" and "epdms" not in found["differences"]
    assert found["differences"]["pseudo_epdms"]["run"] == results["summary"]["pseudo_epdms"]
