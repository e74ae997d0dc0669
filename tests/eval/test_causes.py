"""What a run says of the scenes that are no success, and of whose drive it compares with."""

import pytest

import driving
from driving.cli.printing import print_results
from driving.runs.labels import causes_of, driver_of
from driving.runs.statistics import summarise
from tests.builders import COAST, mover, straight_scene


class ByScene:
    def plan(self, seen):
        assert seen.scene_id != "fails"
        return driving.Control(-8.0, 0.0) if seen.scene_id == "brakes" else COAST


def test_every_scene_that_is_no_success_has_its_cause(tmp_path, capsys):
    agents = {"free": [], "brakes": [], "fails": [], "hits": [mover(20)]}
    scenes = [straight_scene(its, id=name, steps=30) for name, its in agents.items()]
    results = driving.bench(scenes, planner=ByScene, out=tmp_path, progress=False)
    causes = ["ended too far behind", "planner failed", "contact with a vehicle"]
    assert {scene["id"]: causes_of(scene) for scene in results["scenes"]} == {
        "free": [],
        **{name: [cause] for name, cause in zip(("brakes", "fails", "hits"), causes)},
    }
    assert results["success_rate"] == 25 == 100 * results["sub_scores"]["ds_success"]
    print_results(results)
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert all(cause in text.partition("Why no success")[2] for cause in causes) and "of 3 driven" in text


def test_a_failed_scene_counts_only_in_the_parts_that_it_would_have_had():
    whole = {"epdms": 1.0, "epdms_nc": 1.0, "epdms_ec": 1.0}
    entries = [
        {"id": "ok", "status": "ok", "scores": whole, "human": whole},
        {"id": "first moment", "status": "failed", "scores": {"epdms": 0.0}, "human": {"epdms": 1.0, "epdms_nc": 1.0}},
        {"id": "unreadable", "status": "failed", "scores": {"epdms": 0.0}},
        {"id": "skipped", "status": "skipped", "scores": {}},
    ]
    assert summarise(entries, ["epdms"])["sub_scores"] == {"epdms_nc": 1 / 3, "epdms_ec": 1 / 2}


@pytest.mark.parametrize(
    ("logs", "driver"),
    [(["demo-0-003"], "scripted driver"), (["demo-drive"], "human"), (["demo-7-000", "a"], "human or scripted driver")],
)
def test_a_generated_scenes_driver_is_no_human(logs, driver):
    assert driver_of([{"id": f"{log}@0.5", "log": log, "human": {"cls": 1.0}} for log in logs]) == driver
