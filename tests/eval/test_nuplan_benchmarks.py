"""A run of a nuPlan scenario filter, and all that is done with it afterwards."""

import csv
import shutil

import pytest

import driving
from driving import InputError
from driving.eval.report.viewer.scene_list import read_run, rows_of, scene_list
from driving.runs.folder import read_results
from tests.nuplan_files import write_map
from tests.nuplan_tagged_files import frame_token, log_name, write_filter, write_tagged_log

QUIET = {"workers": 1, "progress": False}
LEFT, QUEUE = "starting_left_turn", "stationary_in_traffic"
TAGS = {0: [(900, LEFT), (910, LEFT), (1700, QUEUE), (1300, QUEUE)], 1: [(1750, LEFT)]}
CHOSEN = [frame_token(0, 900), frame_token(0, 1700), frame_token(1, 1750)]
TOO_SOON, WITHOUT_GOAL = frame_token(0, 910), frame_token(0, 1300)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("nuplan")
    write_map(root / "maps")
    for log, tags in TAGS.items():
        write_tagged_log(root / "logs", log, tags)
    keys = {"scenario_types": [LEFT, QUEUE], "timestamp_threshold_s": 15, "remove_invalid_goals": True}
    write_filter(root / "split.yaml", scenario_tokens=[*CHOSEN, TOO_SOON, WITHOUT_GOAL], **keys)
    return root


def bench(root, scenes, out, planner="constant-velocity", **options):
    options = {"split": root / "split.yaml", "maps": root / "maps", **options}
    return driving.bench(scenes, driving.load_planner(planner), out=out, **options, **QUIET)


def statuses(results):
    return {scene["id"]: scene["status"] for scene in results["scenes"]}


@pytest.fixture(scope="module")
def whole(root):
    return bench(root, root / "logs", root / "run")


def test_a_run_has_the_filters_scenarios_by_type(root, whole):
    assert statuses(whole) == {**dict.fromkeys(CHOSEN, "ok"), TOO_SOON: "skipped", WITHOUT_GOAL: "skipped"}
    reasons = {scene["id"]: scene["reason"] for scene in whole["scenes"]}
    assert "timestamp_threshold_s" in reasons[TOO_SOON] and "remove_invalid_goals" in reasons[WITHOUT_GOAL]
    assert {name: row["scenes"] for name, row in whole["scenario_types"].items()} == {LEFT: 2, QUEUE: 1}
    assert "derived_tags" not in whole and "By scenario type" in (root / "run/report.html").read_text()
    with (root / "run/scenes.csv").open() as table:
        assert [row["scenario_type"] for row in csv.DictReader(table)] == [LEFT, QUEUE, LEFT, "", ""]
    runs = [read_run(root / "run")]
    assert [row["types"] for row in scene_list(runs, rows_of(runs))["rows"][:3]] == [[LEFT], [QUEUE], [LEFT]]


def test_a_missing_scenario_is_named_and_counts_as_0_until_its_log_is_back(root, whole, cli, tmp_path):
    shutil.copytree(root / "logs", tmp_path / "logs", ignore=lambda *_: [f"{log_name(1)}.db"])
    command = ["bench", "logs", "--split", root / "split.yaml", "--maps", root / "maps", "--out", "run"]
    command += ["--planner", "constant-velocity", "--workers", 1]
    done, results = cli(*command), read_results(tmp_path / "run")
    assert done.returncode == 1 and f"failed {CHOSEN[2]}: --split has this scenario" in done.stdout
    assert "counts as 0 in every type" in done.stdout
    left, queue, lost = (scene["scores"]["cls"] for scene in whole["scenes"][:3])
    assert min(left, queue, lost) > 0 and results["summary"]["cls"] == pytest.approx((left + queue) / 3)
    assert [row["cls"] for row in results["scenario_types"].values()] == pytest.approx([left / 2, queue / 2])
    (compared,) = driving.compare(root / "run", tmp_path / "run", fail_below=0.01)
    changes = {name: row["difference"] for name, row in compared["scenario_types"].items()}
    assert not compared["passed"] and changes == pytest.approx({LEFT: -lost / 2, QUEUE: 0})

    shutil.copy(root / "logs" / f"{log_name(1)}.db", tmp_path / "logs")
    done = cli(*command)
    assert done.returncode == 0 and "2 are already in" in done.stderr
    assert read_results(tmp_path / "run")["scenario_types"] == whole["scenario_types"]


def test_a_damaged_log_and_other_choices_do_not_hide_a_scenario(root, tmp_path):
    logs = shutil.copytree(root / "logs", tmp_path / "logs")
    (logs / f"{log_name(1)}.db").write_bytes(b"cut short")
    results = bench(root, logs, tmp_path / "type", only=LEFT)
    assert statuses(results) == {CHOSEN[0]: "ok", CHOSEN[2]: "failed"}
    assert statuses(bench(root, logs, tmp_path / "token", only=CHOSEN[0])) == {CHOSEN[0]: "ok"}
    results = bench(root, logs, tmp_path / "moments", mode="one-shot", only=LEFT)
    assert results["counts"]["failed"] == results["counts"]["ok"] == 30


def test_a_store_keeps_the_scenarios_their_types_and_the_missing_ones(root, whole, tmp_path):
    options = {"split": root / "split.yaml", "maps": root / "maps", **QUIET}
    driving.convert(root / "logs" / f"{log_name(0)}.db", tmp_path / "store", **options)
    for name, split in (("bare", None), ("split", root / "split.yaml")):
        results = bench(root, tmp_path / "store", tmp_path / name, split=split)
        assert statuses(results) == dict(zip(CHOSEN, ("ok", "ok", "failed")))
        for ours, theirs in zip(results["scenes"][:2], whole["scenes"]):
            assert all(ours[key] == theirs[key] for key in ("hash", "scores", "scenario_type"))
    with pytest.warns(UserWarning, match=CHOSEN[2]):
        assert [scene.id for scene in driving.load_scenes(tmp_path / "store", only=QUEUE)] == [CHOSEN[1]]
    with pytest.raises(InputError, match="with this --split"):
        bench(root, tmp_path / "store", tmp_path / "other", split=write_filter(tmp_path / "other.yaml"))


def test_a_scenario_is_driven_again_from_its_run(root, whole, tmp_path):
    planner = driving.load_planner("constant-velocity")
    (again,) = driving.rerun(root / "run", CHOSEN[1], step=30, planner=planner, out=tmp_path, progress=False)["scenes"]
    assert again["scenario_type"] == QUEUE and again["scores"] == pytest.approx(whole["scenes"][1]["scores"])
    assert [scene.id for scene in driving.load_scenes(root / "run", only=LEFT)] == CHOSEN[::2]


def test_a_repeated_log_counts_once(root, tmp_path):
    split = write_filter(tmp_path / "f.yaml", scenario_types=[LEFT], num_scenarios_per_type=2)
    with pytest.warns(UserWarning, match="repeats"):
        scenes = driving.load_scenes([root / "logs", shutil.copytree(root / "logs", tmp_path / "mini")], split=split)
    assert [scene.id for scene in scenes] == [CHOSEN[0], TOO_SOON]


@pytest.mark.parametrize(
    ("scenes", "options", "cause"),
    [
        ("demo", {}, "not in the suite demo"),
        (None, {"other_egos": True}, "Drop --other-egos"),
        (None, {"subset": "val"}, "--subset would leave some out"),
        (None, {"maps": "nowhere"}, "needs the map us-pa-pittsburgh-hazelwood"),
    ],
)
def test_what_does_not_go_with_a_filter_is_refused(scenes, options, cause, root, tmp_path):
    with pytest.raises(InputError, match=cause):
        bench(root, scenes or root / "logs", tmp_path / "run", **options)


def test_a_filter_that_selects_nothing_stops_the_command(root, cli, tmp_path):
    done = cli("bench", root / "logs", "--split", write_filter(tmp_path / "f.yaml", map_names=["sg-one-north"]))
    assert done.returncode == 2 and "selects no scenario: its map_names match no log" in done.stderr
