import json
from pathlib import Path

import numpy as np
import pytest

import driving
from driving.runs.navsim_tables import read_table
from driving.runs.statistics import interval

FAULT = Path(__file__).parents[1] / "faults" / "navhard-compare"
TOKENS = ["d715fbc6ea0551f8", "4a919f7ea2f65200", "1bc64f4db46ec4c9f"]


def write_run(folder, values, mode="closed-loop"):
    folder.mkdir()
    scenes = [{"id": name, "status": "ok", "scores": {"cls": value}} for name, value in values.items()]
    results = {"format": 1, "config": {"mode": mode}, "summary": {"cls": 0}, "scenes": scenes}
    (folder / "results.json").write_text(json.dumps(results), encoding="utf-8-sig")
    return folder


def test_regressions_are_named(tmp_path, cli):
    old = write_run(tmp_path / "old", {"a": 1.0, "b": 0.9, "c": 0.5, "d": 0.7})
    new = write_run(tmp_path / "new", {"a": 0.98, "b": 0.0, "c": 0.82, "d": 0.5})
    (found,) = driving.compare(old, new, fail_below=0.05)
    assert found["differences"]["cls"]["difference"] == pytest.approx(-0.2)
    assert [scene["id"] for scene in found["regressed"]] == ["b", "d"] and not found["passed"]
    failed = cli("compare", old, new, "--fail-below", "-0.05")
    assert failed.returncode == 1 and "regressed b" in failed.stdout and "regressed a" not in failed.stdout
    assert [cli("compare", *rest).returncode for rest in ((old, new), (old, new, "--fail-below", 0.3))] == [0, 0]
    assert driving.compare(old, old, fail_below=0)[0]["passed"]


def test_dropping_scenes_does_not_pass(tmp_path):
    old, new = write_run(tmp_path / "old", {"a": 1.0, "b": 1.0}), write_run(tmp_path / "new", {"a": 1.0})
    (found,) = driving.compare(old, new, fail_below=0.1)
    assert found["missing"] == ["b"] and not found["passed"]
    for other in (write_run(tmp_path / "x", {"z": 1.0}), write_run(tmp_path / "y", {"a": 1.0}, "one-shot"), tmp_path):
        with pytest.raises(driving.InputError):
            driving.compare(old, other)


def test_intervals_count_logs_not_scenes():
    values = np.random.default_rng(0).normal(size=100)
    low, high = interval(values, [str(i) for i in range(100)])
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)
    assert interval(values.repeat(9), [str(i // 9) for i in range(900)]) == pytest.approx([low, high])
    assert interval(values, ["one"] * 100) is None


def test_two_stage_tables_compare_by_their_two_stage_score():
    (found,) = driving.compare(FAULT / "good.csv", FAULT / "worse.csv", fail_below=0.01)
    assert found["metric"] == "pseudo_epdms" and not found["passed"] and list(found["differences"]) == ["pseudo_epdms"]
    assert totals(found) == (0.5, 0.36) and found["differences"]["pseudo_epdms"]["interval"] is None
    assert driving.compare(FAULT / "worse.csv", FAULT / "good.csv", fail_below=0.01)[0]["passed"]
    (by_token,) = driving.compare(FAULT / "good.csv", FAULT / "worse.csv", metric="epdms")
    assert totals(by_token) == pytest.approx((2 / 3, 2.2 / 3))


def totals(found):
    return tuple(found["differences"][found["metric"]][side] for side in ("baseline", "run"))


def test_published_navhard_results_rank_as_published(data):
    (found,) = driving.compare(*sorted((data / "navsim_results").glob("*navhard.csv")), fail_below=0.01)
    assert totals(found) == pytest.approx((0.326, 0.303), abs=5e-4) and not found["passed"]


def write_table(path, scores, summaries, tokens=TOKENS):
    rows = [*zip(tokens, scores), *summaries.items()]
    lines = [f"{i},{token},{score != ''},1.0,{score}" for i, (token, score) in enumerate(rows)]
    path.write_text("\n".join([",token,valid,lane_keeping,score", *lines]))
    return path


@pytest.mark.parametrize(
    ("summaries", "expected"),
    [
        ({"average": 0.6}, {"epdms": 0.6}),
        ({"Mittelwert": 0.6, "my result 2025": 0.6, "": 0.6}, {"epdms": 0.6}),
        ({"average_all_frames": 0.6, "pseudo_closed_loop": "", "average_expert_frames": 0.6}, {"epdms": 0.6}),
        ({"average_all_frames": 0.6, "pseudo_closed_loop": 0.3, "average_expert_frames": 0.9}, {"pseudo_epdms": 0.3}),
        ({"average_all_frames_extended_pdm_score": 0.6, "extended_pdm_score": 0.3}, {"pseudo_epdms": 0.3}),
    ],
)
def test_summary_rows_of_any_name_are_no_tokens(tmp_path, summaries, expected):
    table = read_table(write_table(tmp_path / "a.csv", [0.9, 0.5, 0.4], summaries))
    assert [scene["id"] for scene in table["scenes"]] == TOKENS and table["summary"] == pytest.approx(expected)


def test_the_row_that_fills_both_stages_is_the_two_stage_score(tmp_path):
    text = (FAULT / "worse.csv").read_text()
    (tmp_path / "a.csv").write_text(text.replace("extended_pdm_score_combined", "final") + "4,mean,True,1,1,0.73\n")
    assert totals(driving.compare(FAULT / "good.csv", tmp_path / "a.csv")[0]) == (0.5, 0.36)
    (tmp_path / "a.csv").write_text(text.rpartition("3,extended")[0])
    with pytest.raises(driving.InputError, match="no summary row"):
        driving.compare(FAULT / "good.csv", tmp_path / "a.csv")


@pytest.mark.parametrize("change", [("2,t3,True,,1.0,0.5\n", ""), ("t3,True,,1.0,0.5", "t3,False,,,")])
def test_a_two_stage_score_over_fewer_tokens_does_not_pass(tmp_path, change):
    (tmp_path / "a.csv").write_text((FAULT / "good.csv").read_text().replace(*change))
    assert not driving.compare(FAULT / "good.csv", tmp_path / "a.csv", fail_below=0.1)[0]["passed"]


def test_a_table_that_a_spreadsheet_saved_compares_with_its_original(tmp_path):
    tokens = ["1234567890123456", "0000000000012e45", "00ab567890123456"]
    original = write_table(tmp_path / "a.csv", [0.875, 0.5, ""], {"average_all_frames": 0.6875}, tokens)
    rows = ["sep=;", ";token;valid;lane_keeping;score", "3;average_all_frames;FALSCH;1;68,75%"]
    rows += ["0;1,23457E+15;WAHR;1;87,5%", "1;1,2E+46;WAHR;1;0,5", "2;00ab567890123456;FALSCH;;#NV", ";;;;"]
    (tmp_path / "b.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    for pair in ((original, tmp_path / "b.csv"), (tmp_path / "b.csv", original)):
        (found,) = driving.compare(*pair, fail_below=0)
        assert found["passed"] and not found["extra"] and totals(found) == pytest.approx((1.375 / 3,) * 2)


def edited(folder, change):
    results = json.loads((folder / "results.json").read_text(encoding="utf-8-sig"))
    change(results)
    (folder / "results.json").write_text(json.dumps(results))
    return folder


def test_scores_of_different_versions_are_not_compared(tmp_path):
    def with_version(version):
        def change(results):
            results.update(versions={"cls": "1.2", "driving_score": version}, summary={"cls": 0, "driving_score": 0})
            results["scenes"][0]["scores"].update(driving_score=50.0, ds_success=1.0)
            results["config"].update({"suite_version": 2} if version == "second" else {})

        return edited(write_run(tmp_path / version, {"a": 1.0}), change)

    old, new = with_version("first"), with_version("second")
    (found,) = driving.compare(old, new)
    assert list(found["differences"]) == ["cls"] and "suite_version differs: 1 and 2" in found["notes"]
    for metric in ("driving_score", "ds_success"):
        with pytest.raises(driving.InputError, match="version differs: first and second"):
            driving.compare(old, new, metric=metric)


def test_other_scenes_under_the_same_ids_are_not_paired(tmp_path):
    def with_hashes(name, values):
        def change(results):
            for scene, content in zip(results["scenes"], name):
                scene["hash"] = content

        return edited(write_run(tmp_path / name, values), change)

    old = with_hashes("xx", {"a": 0.5, "b": 0.0})
    (found,) = driving.compare(old, with_hashes("xy", {"a": 0.5, "b": 1.0}), fail_below=0.1)
    assert totals(found) == (0.5, 0.5) and found["missing"] == ["b"] and not found["passed"]
    with pytest.raises(driving.InputError, match="differ in content"):
        driving.compare(old, with_hashes("yy", {"a": 1.0, "b": 1.0}))


def test_a_failed_scene_does_not_drop_out_of_a_sub_score(tmp_path):
    def change(results):
        for scene in results["scenes"]:
            scene.update(status="ok" if scene["scores"]["cls"] else "failed")
            scene["scores"].update({"ds_success": 1.0, "ds_red_light": 0.0} if scene["scores"]["cls"] else {})

    old, new = (edited(write_run(tmp_path / str(b), {"a": 1.0, "b": b}), change) for b in (1.0, 0.0))
    (found,) = driving.compare(old, new, metric="ds_success", fail_below=0.1)
    assert totals(found) == (1.0, 0.5) and not found["passed"] and [one["id"] for one in found["regressed"]] == ["b"]
    assert driving.compare(old, new, metric="ds_red_light", fail_below=0.1)[0]["missing"] == ["b"]
