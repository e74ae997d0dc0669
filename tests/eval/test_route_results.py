"""What a run of routes leaves behind: results, the report, and the leaderboard's files."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import driving
from driving.cli.printing import print_results
from driving.eval.report.replay import short_replay
from driving.eval.rescore import rescore
from driving.runs.rollouts import read_rollout, rollout_path, save_rollout
from tests.builders import straight_scene
from tests.metrics.routes import places, rollout, route_scene

MARKUP = "=<script>alert(1)</script>"
STOP_SIGN = {"stop_lines": [[[48, 1.75, 0], [48, -1.75, 0]]], "stop_sign": [True]}


class Cruise:
    def plan(self, observation):
        if observation.scene_id == "crash":
            raise ValueError("no plan")
        return driving.Control(float(np.clip(10 - observation.speed, -2, 2)), 0.0)


def bench(scenes, out, **options):
    return driving.bench(scenes, Cruise, out=out, progress=False, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Scores of 100, 80 for a stop sign, and 0 for a planner that fails."""
    scenes = [
        replace(route_scene("bench2drive", steps=400, id="clean", hazards=["T_Junction"]), warnings=(MARKUP,)),
        route_scene("bench2drive", steps=400, id="sign", hazards=["T_Junction"], road=STOP_SIGN),
        route_scene("bench2drive", steps=400, id="crash", hazards=["Accident"]),
    ]
    return bench(scenes, tmp_path_factory.mktemp("routes"))


def test_results(run):
    assert run["summary"] == pytest.approx({"driving_score": 60}) and run["success_rate"] == pytest.approx(100 / 3)
    assert run["hazards"]["T_Junction"] == pytest.approx({"scenes": 2, "driving_score": 90, "success_rate": 50})
    assert [run["abilities"][name] for name in ("Overtaking", "Traffic_Signs", "Merging")] == [0, 50, None]
    assert run["unofficial"] and run["notes"][0].startswith("Unofficial")


def test_the_leaderboard_file_rescores_to_the_run(run):
    found = rescore(run["folder"], routes=3)
    for key in ("success_rate", "efficiency", "abilities", "ability_counts", "unofficial"):
        assert found[key] == run[key]
    assert found["driving_score"] == pytest.approx(60) and not found["differs_from_stored"]
    written = json.loads(Path(run["folder"], "leaderboard.json").read_text())
    shown = dict(zip(written["labels"], map(float, written["values"])))
    assert (shown["Avg. driving score"], shown["Stop sign infractions"]) == (60, 5)  # one in 0.2 km
    assert written["_checkpoint"]["global_record"]["meta"]["exceptions"][0][2] == "Failed - Agent crashed"
    assert not written["eligible"] and all(record["unofficial"] for record in written["_checkpoint"]["records"])


def test_failed_routes_are_a_route_file(run):
    routes = ElementTree.parse(Path(run["folder"], "failed_routes.xml")).getroot()
    assert routes.tag == "routes" and {route.get("id") for route in routes} == {"sign", "crash"}


def test_the_report_table_and_terminal(run, capsys):
    page = Path(run["folder"], "report.html").read_text(encoding="utf-8")
    text = re.sub(r"<(script|style).*?</\1>", "", page, flags=re.DOTALL)
    assert all(words in text for words in (">unofficial<", "Traffic Signs", "T_Junction", "=&lt;script&gt;"))
    assert "human" not in text.lower() and MARKUP not in page
    with Path(run["folder"], "scenes.csv").open() as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert rows["clean"]["warnings"] == f"'{MARKUP}" and not any(
        "human" in key or "cls" in key for key in rows["clean"]
    )
    print_results(run)
    printed = capsys.readouterr().out
    assert re.search(r"T_Junction +2 +90.0 +50.0", printed) and re.search(r"Success rate, % +33.3", printed)
    assert MARKUP in printed and "failed_routes.xml" in printed and "human" not in printed


def test_mixed_kinds_and_overwriting(tmp_path):
    scenes = [straight_scene(), route_scene("lb1", steps=400, id="a"), route_scene("lb2.1", steps=400, id="b")]
    results = bench(scenes, tmp_path)
    assert results["summary"] == pytest.approx({"cls": 1, "driving_score": 100})
    notes = " ".join(results["notes"])
    assert "1.0 route ran without its scenario file" in notes and "different rule sets" in notes
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "without its scenario file" in page and "Leaderboard 1.0, Leaderboard 2.1, Bench2Drive" in page
    assert {rescore(path)["rules"] for path in tmp_path.glob("leaderboard*.json")} == {"lb1", "lb2.1"}
    assert driving.compare(tmp_path, tmp_path)[0]["metric"] == "driving_score"
    assert not bench(scenes[:1], tmp_path, overwrite=True)["unofficial"]
    assert not [*tmp_path.glob("leaderboard*"), *tmp_path.glob("failed*")]


def test_a_long_rollout_is_small_on_disk_and_in_its_replay(tmp_path):
    x, rng = places((10, 6000)), np.random.default_rng(0)
    agents = [(rng.uniform(5, 15) * np.arange(len(x)) / 10, 3.5, rng.uniform(5, 15)) for _ in range(50)]
    scene = replace(route_scene(length=6000, slots=50), signals=driving.Signals([1], [[1]]))
    driven = rollout(x, agents=agents, valid=np.tile(x % 500 > 50, (50, 1)))
    save_rollout(tmp_path, scene, {}, driven)
    assert rollout_path(tmp_path, scene.id).stat().st_size < driven.agents.states.nbytes / 50
    loaded = read_rollout(tmp_path, scene)
    assert np.array_equal(loaded.ego, driven.ego) and np.array_equal(loaded.agents.valid, driven.agents.valid)
    assert np.abs(loaded.agents.states - driven.agents.states).max() <= 0.000501
    replay = short_replay(scene, loaded, [{"cause": "red_light", "step": 3000}])
    assert (replay["from"], replay["seconds"], len(replay["ego"]), replay["human"]) == (280, 0.2, 900, [])
    assert len(json.dumps(replay)) < 100_000
