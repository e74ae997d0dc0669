import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import driving
from driving.eval.modes.closed_loop import drive
from driving.eval.modes.pseudo.chained import STAGE_STEPS, drive_in_stages, scored_part
from driving.leaderboards.board_options import board_settings
from driving.planners.builtin import Idm, LogReplay
from driving.planners.guard import GuardedPlanner
from driving.support.worker import Link
from tests.builders import COAST, mover, straight_scene

TIMES = 0.5 * np.arange(1, 9)
ASKED_AT = list(range(0, 80, STAGE_STEPS))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bench(scenes, planner, **options):
    return driving.bench(scenes, planner, mode="chained", progress=False, **options)


class Answers:
    def __init__(self, function):
        self.plan = function


def along_the_route(seen):
    return seen.route_ahead(10 * TIMES)


def test_stages_of_one_step_are_closed_loop_and_longer_ones_are_not(demo):
    simulator = driving.VectorSimulator([*map(scored_part, demo)], traffic="idm")
    planner = GuardedPlanner(Idm(), Link(print), 0.0)
    closed, gaps = drive(simulator, planner), []
    for steps in (1, STAGE_STEPS):
        simulator.reset()
        staged = drive_in_stages(simulator, planner, steps)
        gaps.append(max(np.abs(a.ego[:, :2] - b.ego[:, :2]).max() for a, b in zip(closed, staged)))
    assert gaps[0] < 1e-6 and gaps[1] > 0.1


def test_each_stage_is_seen_from_where_the_plan_before_led():
    class Looks:
        cameras = (driving.Camera("front", 256, 128),)

        def __init__(self):
            self.calls, self.egos, self.images = [], [], set()

        def reset(self):
            self.calls.append("reset")

        def plan_batch(self, observations):
            self.calls.append((round(10 * observations[0].time), len(observations)))
            self.egos.append(observations[0].ego)
            self.images.add(observations[0].images["front"].tobytes())
            return [seen.route_ahead(6 * TIMES) for seen in observations]

    planner = Looks()
    results = bench([straight_scene([mover(65.0)]), straight_scene(id="other")], planner, out="run")
    assert planner.calls == [call for step in ASKED_AT for call in ("reset", (step, 2))]
    assert len(planner.images) == len(ASKED_AT) and results["image_sources"] == {"boxes": 2}
    rollout = driving.load_rollout("run", "straight")
    assert np.array_equal(rollout.ego[ASKED_AT], planner.egos) and rollout.step == 80
    assert [step for step, plan in enumerate(rollout.plans) if plan is not None] == ASKED_AT
    # The human covers 80 m in the 8 s that count, of its 100.
    assert results["scenes"][0]["scores"]["chained_cls_progress"] == pytest.approx(rollout.ego[-1, 0] / 80, abs=0.01)


def test_standing_jumping_and_driving_blind_score_nothing():
    free, at_rest = straight_scene(), straight_scene()
    at_rest = replace(at_rest, ego=np.vstack([np.zeros((21, 11)), at_rest.ego[21:]]))
    blocked = straight_scene([mover(55.0)])
    past_the_car = Answers(lambda seen: driving.Plan(np.outer(100 + 10 * TIMES, [1.0, 0.0, 0.0])))
    cases = [
        (free, Answers(along_the_route), None),
        (at_rest, Answers(lambda seen: np.zeros((8, 3))), "no progress"),
        (blocked, Answers(along_the_route), "at-fault collision"),
        (blocked, past_the_car, "at-fault collision"),
    ]
    for scene, planner, cause in cases:
        (entry,) = bench([scene], planner)["scenes"]
        assert entry["scores"]["chained_cls"] == pytest.approx(float(cause is None), abs=0.01)
        assert cause is None or cause in [event["cause"] for event in entry["events"]]


def test_what_fails_or_cannot_be_scored_is_named():
    def faulty(seen):
        late = seen.time >= 4
        assert not (late and seen.scene_id == "raises")
        answers = {"controls": COAST, "nan": np.full((8, 3), np.nan)} if late else {}
        return answers.get(seen.scene_id, along_the_route(seen))

    scenes = [straight_scene(id=name) for name in ("fine", "controls", "nan", "raises")]
    scenes += [straight_scene(id="3 s", start=90), straight_scene(id="short", start=115)]
    results = bench([*scenes, *driving.load_scenes("hazards", limit=1)], Answers(faulty))
    fine, controls, nan, raises, brief, short, hazard = (
        f"{one['status']} {one['reason']}" for one in results["scenes"]
    )
    assert fine == brief == "ok None" and re.match("failed .* needs a Plan", controls)
    assert re.match("failed .*NaN.*at 4 s", nan) and re.match("failed .*AssertionError.*at 4 s", raises)
    assert re.match("skipped .* 1 s", short) and re.match("skipped .*hazards", hazard)
    assert results["summary"]["chained_cls"] == pytest.approx(2 / 5, abs=0.01)


def test_the_report_replays_the_drive_and_compare_watches_the_score():
    scene = straight_scene([mover(55.0)])
    good, bad = bench([scene], Idm, out="good"), bench([scene], Answers(along_the_route), out="bad")
    page = Path("bad/report.html").read_text()
    replay = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert [step for step, plan in enumerate(replay["plans"]) if plan] == ASKED_AT
    assert "Chained CLS" in page and "No at-fault collision" in page and "estimate of closed-loop" in bad["notes"][0]
    (comparison,) = driving.compare("good", "bad", fail_below=0.1)
    assert good["summary"]["chained_cls"] > 0.5 and comparison["metric"] == "chained_cls" and not comparison["passed"]


def test_a_run_resumes_to_the_same_scores_with_any_workers():
    planner = f"{Path(__file__).with_name('planners_under_test.py')}:Noisy"
    whole = bench("demo", planner, limit=2, workers=1, out="run")
    journal = Path("run/journal.jsonl")
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])
    assert bench("demo", planner, limit=2, workers=2, out="run")["scenes"] == whole["scenes"]
    assert whole["config"]["traffic"] == "idm" and whole["counts"]["ok"] == 2


def test_log_replay_has_the_score_of_the_logged_drive(demo):
    results = bench([*demo[:2], *driving.load_scenes("city", only="Plain", limit=1)], LogReplay)
    assert results["counts"]["ok"] == 3 and results["summary"]["chained_cls"] == results["human"]["chained_cls"] > 0.8


def test_options_that_a_mode_lacks_are_refused():
    with pytest.raises(driving.InputError, match="no --traffic nuplan-idm"):
        driving.bench("demo", "idm", mode="pseudo", traffic="nuplan-idm")
    with pytest.raises(driving.InputError, match="a board has no --mode chained"):
        board_settings(mode="chained")
