"""Start states, reactive scoring, and whole runs of pseudo-simulation."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import driving
from driving.eval.modes.one_shot import at_every_step
from driving.eval.modes.pseudo import starts
from driving.eval.modes.pseudo.stages import Stages, real_frame
from driving.eval.modes.pseudo.traffic import FrameTraffic
from driving.geometry.poses import directions, wrap_angles
from driving.metrics.pdm.motion import box_poses
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.metrics.pdm.prepare import prepare
from driving.metrics.pdm.scoring import DAC, HUMAN_FILTER, V2, score
from driving.planners.builtin import LogReplay
from driving.scene.tracks import SignalState
from tests.builders import COAST, mover, straight_scene

TIMES = 0.5 * np.arange(1, 9)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(starts, "cache_folder", lambda: tmp_path / "cache")


def starts_of(scene):
    real = real_frame(scene)
    return starts.find_starts(real, starts.later(real))


def bench(scenes, planner, **options):
    return driving.bench(scenes, planner, mode="pseudo", progress=False, **options)


def straight(speed, left=0.0):
    return driving.Plan(np.outer(TIMES / 4, [4 * speed, left, 0.0]))


class Follower:
    def plan(self, observation):
        return observation.route_ahead(TIMES * observation.speed)


def test_start_states_lie_on_the_grid_around_the_human():
    points, drives = starts_of(straight_scene())
    assert len(set(map(tuple, points))) == 12 and points[0].tolist() == [0, 0]
    assert not (points % [5, 0.5]).any() and (points.min(0) < 0).all() and (points.max(0) > 0).all()
    (ahead, left), now = points.T, drives[:, 20]
    assert np.allclose(now[:, :2], points + np.array([40, 0]), atol=0.02)
    assert np.allclose(now[:, 2], np.arctan2(left, 40 + ahead))
    # A constant acceleration that gains a metre in 4 s adds 0.5 m/s.
    assert np.allclose(now[:, 3], 10 + ahead / 2, atol=0.1) and np.abs(drives[:, -1, 1]).max() < 0.05


def test_histories_are_drives_and_no_start_is_at_fault(demo):
    for scene in demo:
        drives = starts_of(scene).drives
        moved, middle = np.diff(drives[..., :2], axis=1), (drives[:, 1:, 3] + drives[:, :-1, 3]) / 2
        heading = drives[:, :-1, 2] + wrap_angles(np.diff(drives[..., 2])) / 2
        assert np.abs(moved - 0.1 * middle[..., None] * directions(heading))[:, :20].max() < 0.03
        assert np.abs(drives[:, :21, 6]).max() <= 4.89  # m/s², sideways
        second = starts.later(real_frame(scene))
        placed = driving.VectorSimulator([replace(second, ego=ego, start=k) for ego in drives for k in (15, 20)])
        assert not placed.collision.any() and not placed.offroad.any()


def test_no_start_is_beyond_a_leader_or_a_red_light():
    free = starts_of(straight_scene()).points
    assert free[:, 0].max() >= 10
    assert starts_of(straight_scene([mover(16.0, vx=10.0)])).points[:, 0].max() == 5
    # The line is 30 m beyond the human's point, so the fastest starts could no longer stop for it.
    red = driving.Signals([1], [[SignalState.RED]])
    assert starts_of(straight_scene(speed=5.0, signals=red)).points[:, 0].max() == 10
    assert starts_of(straight_scene(speed=9.0, signals=red)).points[:, 0].max() <= 0


def test_a_standing_human_has_starts_ahead_and_none_behind():
    points = starts_of(straight_scene(speed=0.0)).points
    assert len(points) == 12 and points[:, 0].min() == 0 and points[:, 0].max() >= 10


def test_the_cache_is_used_and_survives_damage(monkeypatch, tmp_path):
    scene = straight_scene()
    first = starts_of(scene)
    (path,) = tmp_path.glob("cache/**/*.npz")
    with monkeypatch.context() as patch:
        patch.setattr(starts, "_generate", None)
        assert np.array_equal(starts_of(straight_scene()).drives, first.drives)
    assert not np.array_equal(starts_of(straight_scene(speed=9.0)).drives, first.drives)
    whole = path.read_bytes()
    path.write_bytes(whole[:100])
    assert np.array_equal(starts_of(scene).drives, first.drives) and len(path.read_bytes()) == len(whole)
    monkeypatch.setattr(starts, "cache_folder", lambda: path)  # a file, so nothing can be written below it
    assert np.array_equal(starts_of(scene).drives, first.drives)


def test_traffic_reacts_as_it_does_in_the_simulator(demo):
    rng, reacted = np.random.default_rng(0), 0
    for scene in demo:
        scene = replace(scene, steps=79)
        traffic, simulator = FrameTraffic(scene, "idm"), driving.VectorSimulator([scene], traffic="idm")
        agents, seen = np.isin(scene.tracks.ids, traffic.tracks.ids), []
        for push in (-6.0, *rng.uniform(-3, 2, 2)):
            simulator.reset()
            steering = rng.normal(0, 0.02)
            for _ in range(40):
                simulator.step([driving.Control(push, steering)])
            rollout = simulator.rollout()
            states, valid = (part[:, :41] for part in traffic(scene.vehicle.centres(rollout.ego)))
            assert np.array_equal(valid, rollout.agents.valid[agents])
            assert np.abs(states - rollout.agents.states[agents])[valid].max() < 0.01
            seen.append(states)
        reacted += np.abs(seen[0] - seen[1]).max() > 1
    assert reacted


def test_with_replayed_traffic_a_frame_has_its_one_shot_score(demo):
    rng, totals = np.random.default_rng(0), []
    for scene in demo[:2]:
        frame, prepared = Stages(scene, "replay").sides[0].frames[0], prepare(scene)
        for _ in range(20):
            now, earlier = (at_every_step(straight(rng.uniform(0, 16), rng.normal(0, 3))).poses for _ in range(2))
            rows = score([prepared], now[None, None], DENSE_TIMES, V2, HUMAN_FILTER, earlier[None, None])[:, 0, 0]
            assert np.allclose(frame.score(now, earlier), rows, rtol=0, atol=1e-12)
            totals.append(rows[0])
    assert len(set(totals)) > 5


def test_a_follower_brakes_for_a_plan_that_stops():
    scene, stop = straight_scene([mover(-15.0, vx=10.0)]), at_every_step(straight(0.0)).poses
    gaps = []
    for reactive in (True, False):
        frame = Stages(scene, "idm" if reactive else "replay").sides[0].frames[0]
        boxes = box_poses(frame.prepared.frame, stop, DENSE_TIMES)
        gaps.append((boxes[:, 0] - frame.react(boxes)[0][0, :41, 0]).min())
        assert np.isfinite(frame.score(np.random.default_rng(0).uniform(-1e8, 1e8, (41, 3)))[0])
    assert gaps[0] > 5 and gaps[1] < 0


def test_the_human_filter_is_for_real_frames_only():
    scene = straight_scene()
    ego = scene.ego[:, :3].copy()
    ego[:, 1] = -3 * np.exp(-np.square((np.arange(len(ego)) - 32) / 14))  # over the kerb, and back before 4 s
    real, start = Stages(replace(scene, ego=ego)).sides[0].frames[:2]
    astray = at_every_step(straight(10.0, -12.0)).poses
    assert real.score(astray)[DAC] == 1 and start.score(astray)[DAC] == 0


def test_the_second_stage_finds_a_planner_that_cannot_recover():
    class Drifts:
        def __init__(self, recovers):
            self.recovers = recovers

        def plan(self, observation):
            if "#" not in observation.scene_id:
                return straight(10.0, -1.0)
            return Follower().plan(observation) if self.recovers else straight(observation.speed)

    good, bad = (bench([straight_scene()], Drifts(flag), out=str(flag))["scenes"][0] for flag in (True, False))
    assert good["scores"]["pseudo_epdms_stage_one"] == bad["scores"]["pseudo_epdms_stage_one"] > 0.7
    assert good["scores"]["pseudo_epdms"] > 0.6 and bad["scores"]["pseudo_epdms"] < 0.05
    assert {"cause": "off road in stage 2"} in bad["events"]
    heaviest = max(good["starts"], key=lambda start: start["weight"][0])
    assert (heaviest["ahead"], heaviest["left"]) == (0, -1)
    second = sum(np.multiply(start["weight"], start["epdms"]) for start in good["starts"])
    assert good["scores"]["pseudo_epdms"] == pytest.approx((second * good["stage_one"]).mean(), abs=1e-12)
    (comparison,) = driving.compare("True", "False", fail_below=0.1)
    assert comparison["metric"] == "pseudo_epdms" and not comparison["passed"]
    with open("True/scenes.csv") as file:
        assert float(next(csv.DictReader(file))["pseudo_epdms"]) == good["scores"]["pseudo_epdms"]


def test_the_report_shows_start_states_and_keeps_text():
    name = "<script>" + "x" * 492
    (entry,) = bench([straight_scene([mover(30.0, vx=10.0)], id=name)], Follower, out="run")["scenes"]
    page = Path("run/report.html").read_text()
    replay = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    weights = [start["weight"][replay["side"]] for start in entry["starts"]]
    assert np.allclose([weight for *_, weight in replay["starts"]], weights, atol=1e-3) and len(replay["ego"]) == 3 * 81
    assert [agent["present"].count("1") for agent in replay["agents"]] == [40, 41]
    assert page.count('<td class="weight">') == 12 and f"</i>{max(weights):.3f}<" in page and name not in page


def test_cameras_are_drawn_at_each_start_in_batches_of_any_size():
    class Looks:
        cameras = (driving.Camera("front", 64, 32),)

        def __init__(self):
            self.batches, self.images = [], set()

        def plan_batch(self, observations):
            self.batches.append(len(observations))
            self.images.update(seen.images["front"].tobytes() for seen in observations)
            return [seen.route_ahead(TIMES * (8 + seen.images["front"].mean() / 100)) for seen in observations]

    scenes, small, large = [straight_scene([mover(25.0, vx=9.0)]), straight_scene(id="other")], Looks(), Looks()
    first, second = bench(scenes[:1], small, batch_size=10), bench(scenes[::-1], large)
    assert small.batches == [10, 10, 6] and large.batches == [26, 26] and len(small.images) == 26
    assert first["scenes"][0]["scores"] == second["scenes"][1]["scores"] and first["image_sources"] == {"boxes": 1}


def test_what_fails_or_cannot_be_scored_is_named():
    class Faulty:
        def plan(self, observation):
            answers = {"controls": COAST, "nan#3": np.full((8, 3), np.nan)}
            assert observation.scene_id != "raises@-0.5#2"
            return answers.get(observation.scene_id, straight(10.0))

    scenes = [straight_scene(id=name) for name in ("fine", "controls", "nan", "raises")]
    scenes += [
        straight_scene(id="short", start=41),
        replace(scenes[0], id="no history", ego=scenes[0].ego[20:], start=0),
    ]
    walls = [mover(x, y) for x, y in ((6.5, 0), (1.5, 2.3), (1.5, -2.3))]
    results = bench([*scenes, straight_scene(walls, speed=0.0, id="boxed in")], Faulty)
    reasons = {entry["id"]: f"{entry['status']} {entry['reason']}" for entry in results["scenes"]}
    assert reasons["fine"] == reasons["no history"] == "ok None"
    assert re.match("failed .* needs a Plan", reasons["controls"]) and re.match("failed .*NaN.*nan#3", reasons["nan"])
    assert re.match("failed .*AssertionError.*raises@-0.5#2", reasons["raises"])
    assert re.match("skipped .* 8 s", reasons["short"]) and re.match("skipped only 1 ", reasons["boxed in"])
    fine = [entry["scores"]["pseudo_epdms"] for entry in results["scenes"] if entry["status"] == "ok"]
    assert min(fine) > 0.8 and results["summary"]["pseudo_epdms"] == pytest.approx(sum(fine) / 5)


def test_a_run_resumes_to_the_same_scores_with_any_workers():
    planner = f"{Path(__file__).with_name('planners_under_test.py')}:Noisy"
    whole = bench("demo", planner, limit=2, workers=1, out="run")
    journal = Path("run/journal.jsonl")
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])
    assert bench("demo", planner, limit=2, workers=2, out="run")["scenes"] == whole["scenes"]
    assert whole["config"]["traffic"] == "idm" and len(journal.read_text().splitlines()) == 2


def test_the_human_does_well_on_scenarionet(data):
    results = bench(data / "scenarionet/nuscenes/sd_nuscenes_v1.0-mini_scene-0796.pkl", LogReplay)
    assert results["counts"] == {"ok": 1, "failed": 0, "skipped": 0}
    assert results["summary"] == {"pseudo_epdms": results["human"]["pseudo_epdms"]}
    assert results["summary"]["pseudo_epdms"] > 0.7 and len(results["scenes"][0]["starts"]) == 12
