import csv
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import driving
from driving import InputError
from driving.runs.rollouts import read_rollout
from driving.scene.files import SUFFIX, scene_hash
from tests.builders import COAST, mover, straight_scene, write_av2_forecasting

PLANNERS = Path(__file__).with_name("planners_under_test.py")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bench(scenes, planner, **options):
    return driving.bench(scenes, planner, progress=False, **options)


def scores(results):
    return {scene["id"]: scene["scores"] for scene in results["scenes"]}


def test_workers_and_order_change_nothing(demo):
    first = bench(demo, f"{PLANNERS}:Noisy", traffic="idm", workers=1, planner_args={"log": "loads"})
    second = bench(demo[::-1], f"{PLANNERS}:Noisy", traffic="idm", workers=3)
    assert scores(first) == scores(second) and first["summary"] == second["summary"]
    assert first["intervals"] == second["intervals"]
    assert scores(first) != scores(bench(demo, f"{PLANNERS}:Noisy", traffic="idm", seed=1))
    assert len(Path("loads").read_text().split()) == 1, "loaded once a process"
    assert any("CLS-R" in note for note in first["notes"]) and not first["privileged"]
    rescored = driving.score_rollout(demo[1], read_rollout(Path(first["folder"]), demo[1]))
    assert rescored == scores(first)[demo[1].id]


@pytest.mark.parametrize("mode", ["closed-loop", "one-shot"])
def test_batch_size_changes_nothing(demo, mode):
    runs = [bench(demo[:3], f"{PLANNERS}:Batched", mode=mode, workers=1, batch_size=size) for size in (1, 3)]
    assert scores(runs[0]) == scores(runs[1]) and set(Path("batches").read_text().split()) == {"1", "3"}


def test_one_shot_equals_the_scorer():
    scene = straight_scene([mover(45, vx=3)])
    plan = np.outer(0.5 * np.arange(1, 9), [8.5, 0, 0])
    results = bench([scene], type("Fixed", (), {"plan": lambda self, observation: plan}), mode="one-shot")
    pdms, epdms = driving.Scorer([scene]), driving.Scorer([scene], "epdms")
    plans, found = np.tile(plan, (11, 1, 1, 1)), [scene["scores"] for scene in results["scenes"]]
    assert [s["pdms"] for s in found] == pdms.score(pdms.ids, plans).total[:, 0].tolist()
    assert [s["epdms"] for s in found[1:]] == epdms.score(epdms.ids, plans, previous_plans=plans).total[1:, 0].tolist()
    assert "epdms_ec" not in found[0] and found[0]["epdms"] == epdms.score(epdms.ids[:1], plans[:1]).total.item()


def test_one_shot_with_changing_sampling_and_with_controls():
    class Changing:
        count = 0

        def plan(self, observation):
            self.count += 1
            times = np.linspace(0, 4, 4 + self.count)[1:]
            return COAST if self.count == 5 else driving.Plan(np.outer(times, [10.0, 0, 0]), times)

    scenes = bench([straight_scene()], Changing(), mode="one-shot")["scenes"]
    assert "needs a Plan" in scenes[4]["reason"]
    assert [scene["scores"].get("epdms_ec") for scene in scenes[:7]] == [None, 1, 1, 1, None, None, 1]


def test_log_replay_is_the_human_and_privileged(demo):
    for mode in ("closed-loop", "one-shot"):
        results = bench(demo[:1], "log-replay", mode=mode)
        assert results["privileged"] and all(scene["scores"] == scene["human"] for scene in results["scenes"])


@pytest.mark.parametrize("planner", ["Faulty", "FaultyBatch"])
def test_a_failing_planner_costs_only_its_scene(planner):
    reasons = {
        "first": None,
        "raises": "ZeroDivisionError: division by zero (planners_under_test.py, line",
        "exits": "SystemExit: 3",
        "dies": "status 7",
        "segfaults": "signal 11",
        "hangs": "did not answer within 2 s",
        "nan": "NaN",
        "shape": "shape (8, 3), not (5, 3)",
        "none": "not NoneType",
        "last": None,
    }
    results = bench([straight_scene(id=name) for name in reasons], f"{PLANNERS}:{planner}", plan_timeout=2)
    for scene in results["scenes"]:
        if reasons[scene["id"]]:
            assert reasons[scene["id"]] in scene["reason"] and scene["scores"] == {"cls": 0, "driving_score": 0}
    assert results["counts"] == {"ok": 2, "failed": 8, "skipped": 0}
    assert results["summary"] == pytest.approx({"cls": 0.2, "driving_score": 20.0})


def test_a_worker_that_dies_reading_ahead_fails_only_that_scene():
    ids = ["a", "b", "unreadable", *(f"later-{number}" for number in range(13))]
    results = bench([straight_scene(id=name) for name in ids], f"{PLANNERS}:DiesReading", workers=1)
    reasons = {scene["id"]: scene["reason"] for scene in results["scenes"] if scene["status"] != "ok"}
    assert reasons == {"unreadable": "the worker ended its process with status 7 while it read the scene"}


def test_scenes_without_a_human_get_driving_score_only():
    logged = straight_scene()
    route = replace(logged.route, goal=logged.route.progress([[50.0, 0.0]])[0])
    fine = replace(logged, id="fine", ego=logged.ego[:21], steps=100, route=route, warnings=("a hazard did not fit",))
    scenes = [fine, replace(fine, id="raises"), replace(fine, id="aimless", route=logged.route)]
    Path("scenes").mkdir()
    for scene in scenes:
        driving.save_scene(scene, f"scenes/{scene.id}{SUFFIX}")
    Path(f"scenes/cut{SUFFIX}").write_bytes(Path(f"scenes/fine{SUFFIX}").read_bytes()[:500])
    results = bench("scenes", f"{PLANNERS}:Faulty", workers=1)
    found = {scene["id"].partition(".")[0]: scene for scene in results["scenes"]}
    assert results["summary"] == pytest.approx({"driving_score": 100 / 3})
    assert found["raises"]["scores"] == found["cut"]["scores"] == {"driving_score": 0}
    assert found["fine"]["human"] == {} and found["fine"]["warnings"] == ["a hazard did not fit"]
    assert found["aimless"]["status"] == "skipped" and "no future" in found["aimless"]["reason"]
    one_shot = bench([fine, logged], "constant-velocity", mode="one-shot", workers=1)["scenes"]
    assert {scene["status"] for scene in one_shot if scene["id"].startswith("fine")} == {"skipped"}


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(("mode", "stall_at", "done"), [("closed-loop", "002", 2), ("one-shot", "000@1.0", 2)])
def test_a_killed_run_resumes_to_the_same_scores(cli, mode, stall_at, done):
    command = ["bench", "--limit", "4", "--mode", mode, "--workers", "1", "--planner", f"{PLANNERS}:Noisy"]
    command += ["--planner-arg", f"stall_at=demo-0-{stall_at}"]
    Path("stall").touch()
    process = subprocess.Popen([sys.executable, "-m", "driving", *command, "--out", "killed"])
    journal = Path("killed/journal.jsonl")  # it is made for the first entry
    wait_for(lambda: Path("stalled").exists() and journal.exists() and journal.read_text().count("\n") == done)
    assert "another process" in cli(*command, "--out", "killed").stderr
    process.send_signal(signal.SIGKILL)
    process.wait()
    wait_for(lambda: not alive(Path("stalled").read_text()))
    Path("stall").unlink()
    with open("killed/journal.jsonl", "a") as file:
        file.write('{"privileged": false, "entry": {"id": "cut sh')
    assert f"{done} are already in killed" in cli(*command, "--out", "killed").stderr
    cli(*command, "--out", "whole")
    killed, whole = (json.loads(Path(name, "results.json").read_text()) for name in ("killed", "whole"))
    assert killed["scenes"] == whole["scenes"] and killed["summary"] == whole["summary"]


def test_results_are_never_replaced_unasked():
    Path("mine.py").write_text("import driving\nclass P:\n    def plan(self, o): return driving.Control(0, 0)\n")
    scene = straight_scene()
    assert bench([scene], "mine.py:P", out="run")["summary"]["cls"] == pytest.approx(1)
    Path("mine.py").write_text(Path("mine.py").read_text().replace("0, 0", "0, 1"))
    with pytest.raises(InputError, match=r"planner_code.*--overwrite"):
        bench([scene], "mine.py:P", out="run")
    with pytest.raises(InputError, match="has no Q"):
        bench([scene], "mine.py:Q", out="run", overwrite=True)
    assert json.loads(Path("run/results.json").read_text())["summary"]["cls"] == pytest.approx(1)
    assert bench([scene], "mine:P", out="run", overwrite=True)["summary"]["cls"] == 0
    with pytest.raises(InputError, match="other files"):
        bench([scene], "idm", out=".", overwrite=True)


def test_a_run_folder_is_scenes_until_its_source_changes():
    path = write_av2_forecasting(Path("logs"))
    first = bench("logs", "constant-velocity", out="run")
    assert [scene_hash(scene) for scene in driving.load_scenes("run")] == [first["scenes"][0]["hash"]]
    assert len(driving.Scorer("run").ids) == 8
    write_av2_forecasting(Path("logs"), steps=105)
    os.utime(path, (1, 1))
    with pytest.raises(InputError, match="has changed"):
        driving.load_scenes("run")
    assert bench("logs", "constant-velocity", out="run")["scenes"][0]["hash"] != first["scenes"][0]["hash"]


def test_an_agent_cap_keeps_the_ego():
    scene = straight_scene([mover(50, 40), mover(50)])
    found = [bench([scene], "constant-velocity", max_agents=cap)["summary"]["cls"] for cap in (1, 0)]
    assert found == pytest.approx([0.0, 1.0])


def test_users_text_stays_text():
    hostile = "=1+1</script><img src=x onerror=alert(1)>/../é"
    scene = straight_scene([mover(50)], id=hostile)
    scene = replace(scene, tracks=replace(scene.tracks, ids=[hostile]))
    folder = Path(bench([scene], "constant-velocity", out="out")["folder"])
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "<img" not in page and "&lt;img" in page and "<canvas" in page and "http" not in page
    with (folder / "scenes.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["id"], row["cls"], float(row["human_driving_score"])) == ("'" + hostile, "0.0", 60.0)
    assert os.listdir() == ["out"]
