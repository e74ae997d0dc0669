import json
from pathlib import Path

import numpy as np
import pytest

import driving
from driving.planners.builtin import Idm

SCENES = {"scenes": "demo", "limit": 2, "progress": False}


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Alternating:
    """Answers of every kind, which depend only on the step."""

    def plan(self, observation):
        step = round(10 * observation.time)
        count = 3 + step % 4
        plan = driving.Plan(observation.route_ahead(6.0 * np.arange(1, count + 1)), np.arange(1, count + 1))
        return driving.Control(0.1 * step / 150, 0.0) if step % 3 == 0 else plan


def test_a_rollout_keeps_every_answer():
    results = driving.bench(planner=Alternating, out="run", **SCENES)
    (scene,), rollout = driving.load_scenes("demo", limit=1), driving.load_rollout("run", results["scenes"][0]["id"])
    simulator = driving.VectorSimulator([scene])
    assert len(rollout.plans) == rollout.step == 150
    for stored in rollout.plans:
        given = Alternating().plan(simulator.observe())
        if isinstance(given, driving.Control):
            assert stored == given
        else:
            assert (
                stored.poses == pytest.approx(given.poses, abs=1e-5) and stored.times.tolist() == given.times.tolist()
            )
        simulator.step([given])


@pytest.mark.parametrize("settings", [{}, {"traffic": "idm", "perturb": 1.0, "seed": 3, "max_agents": 12}])
def test_the_same_planner_repeats_its_drive_from_any_step_and_another_departs_there(settings):
    entry = driving.bench(planner=Idm, out="run", **SCENES, **settings)["scenes"][1]
    first = driving.load_rollout("run", entry["id"])
    same = driving.rerun("run", entry["id"], step=67, planner=Idm, progress=False)
    again = driving.load_rollout(same["folder"], entry["id"])
    assert [scene["scores"] for scene in same["scenes"]] == [entry["scores"]] and same["folder"].endswith("from-67")
    assert np.array_equal(again.ego, first.ego) and np.array_equal(again.agents.states, first.agents.states)

    other = driving.rerun("run", entry["id"], step=67, planner=Alternating, out="other", progress=False)
    changed = driving.load_rollout("other", entry["id"])
    assert np.array_equal(changed.ego[:68], first.ego[:68]) and not np.array_equal(changed.ego[68], first.ego[68])
    assert [len(plan.times) for plan in changed.plans[66:68]] == [41, 6]
    assert any("The first 6.7 s are the drive of" in note for note in other["notes"])


def test_the_runs_own_planner_keeps_the_arguments_that_are_not_changed():
    Path("mine.py").write_text(
        "from driving.planners.builtin import Blind\nmake = lambda speed, note, api_key: Blind(speed)"
    )
    arguments = {"speed": 4, "note": "kept", "api_key": "very secret"}
    scene = driving.bench(planner="mine.py:make", planner_args=arguments, out="run", workers=1, **SCENES)["scenes"][0]
    with pytest.raises(driving.InputError, match="--planner-arg api_key=VALUE"):
        driving.rerun("run", scene["id"], step=20)
    results = driving.rerun("run", scene["id"], step=20, planner_args={"speed": 9, "api_key": "x"}, progress=False)
    assert results["config"]["planner_args"] == {"speed": 9, "note": "kept", "api_key": "(hidden)"}
    assert driving.load_rollout(results["folder"], scene["id"]).ego[-1, 3] == pytest.approx(9, abs=0.5)


def test_bad_requests_are_refused_and_a_run_cannot_choose_code():
    name = driving.bench(planner=Idm, out="run", **SCENES)["scenes"][0]["id"]
    for options, message in (
        ({"step": 150, "planner": Idm}, "from 0 to 149"),
        ({"planner": Idm, "out": "./run", "overwrite": True}, "the run itself"),
        ({}, "'Idm' is none of your files"),
    ):
        with pytest.raises(driving.InputError, match=message):
            driving.rerun("run", name, **options)
    with pytest.raises(driving.InputError, match="has no scene"):
        driving.rerun("run", "absent")
    results = json.loads(Path("run/results.json").read_text())
    Path("run/theirs.py").write_text("open('ran', 'w')")
    for planner in ("subprocess:run", "run/theirs.py:Planner", "vlm"):
        results["config"]["planner"] = planner
        Path("run/results.json").write_text(json.dumps(results))
        with pytest.raises(driving.InputError, match="none of your files"):
            driving.rerun("run", name)
    assert not Path("ran").exists() and len(driving.load_rollout("run", name).plans) == 150
