"""nuPlan's scenario filters select, cut and aggregate as the real devkit did in `benchmarks/nuplan_splits.py`."""

import json
import random

import numpy as np
import pytest

from driving import InputError
from driving.logs.navsim.splits import Split
from driving.logs.nuplan_filter import ScenarioFilter
from driving.logs.nuplan_scenario import read_scenario
from driving.logs.nuplan_selection import select_scenarios
from driving.runs.statistics import summarise
from driving.scenarios.splits import read_any_split, read_scenario_filter
from tests import nuplan_split_cases as cases
from tests.nuplan_files import write_map
from tests.nuplan_tagged_files import frame_token, write_filter

DEVKIT = json.loads(cases.GOLDEN.read_text())
VAL14_LIKE = """_target_: nuplan.planning.scenario_builder.scenario_filter.ScenarioFilter
_convert_: 'all'
scenario_types:
  - starting_left_turn  # a comment
scenario_tokens:
  - 1234567890123e45
  - "00AB567890123456"
log_names: ${splitter.log_splits.val}
map_names: null
num_scenarios_per_type: 100
timestamp_threshold_s: 15
ego_displacement_minimum_m: null
expand_scenarios: null
remove_invalid_goals: true
shuffle: false
"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nuplan")
    write_map(folder / "maps")
    return cases.write_logs(folder)


def test_filters_select_what_the_devkit_does(logs, tmp_path):
    found = [
        select_scenarios(logs[::-1], read_scenario_filter(write_filter(tmp_path / "f.yaml", **keys))).scenarios
        for keys in cases.filters()
    ]
    assert [cases.digest([(one.token, one.type) for one in its]) for its in found] == DEVKIT["selected"]


def test_scenarios_are_cut_as_the_devkit_simulates_them(logs):
    folder, cuts = logs[0].parent, [cut for cut in DEVKIT["cuts"] if cut["log"] != logs[-1].stem]
    assert {round(cut["states"], -1) for cut in cuts} == {150, 200}
    for cut in cuts:
        scene = read_scenario(folder / f"{cut['log']}.db", cut["token"], cut["type"], None)
        assert (scene.id, scene.start, scene.steps + 1) == (cut["token"], cut["history"], cut["states"])
        assert scene.nuplan.time_us[[0, scene.start, scene.start + scene.steps]].tolist() == cut["time_us"]
        np.testing.assert_allclose(scene.ego[scene.start, :7], cut["ego"], rtol=0, atol=1e-8)


def test_types_are_aggregated_as_the_devkit_does():
    results = summarise(cases.entries_of(cases.scored_scenarios()), ["cls"])
    ours = {name: [row["scenes"], row["cls"]] for name, row in results["scenario_types"].items()}
    ours["final_score"] = [results["counts"]["ok"], results["summary"]["cls"]]
    assert ours == {name: pytest.approx(row, abs=1e-12) for name, row in DEVKIT["aggregates"].items()}


def test_losing_scenarios_raises_no_mean():
    entries, rng = cases.entries_of(cases.scored_scenarios()), random.Random(0)
    whole = summarise(entries, ["cls"])
    worst_first = sorted(entries, key=lambda entry: entry["scores"]["cls"])
    for lost in [worst_first[:1], worst_first[:20], *(rng.sample(entries, 5) for _ in range(5))]:
        left = [{"id": e["id"], "status": "failed", "scores": {"cls": 0.0}} if e in lost else e for e in entries]
        results = summarise(left, ["cls"])
        assert results["summary"]["cls"] <= whole["summary"]["cls"]
        for name, row in results["scenario_types"].items():
            before = whole["scenario_types"][name]
            assert row["cls"] <= before["cls"] and row["missing"] == len(lost)
            assert all(value <= before["sub_scores"][key] for key, value in row["sub_scores"].items())


@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), lambda text: text.encode("utf-16")],
)
def test_a_filter_with_tokens_needs_no_file_of_the_devkit(saved, tmp_path):
    (path := tmp_path / "val14.yaml").write_bytes(saved(VAL14_LIKE))
    tokens = ("1234567890123e45", "00ab567890123456")
    assert read_any_split(path) == ScenarioFilter(("starting_left_turn",), tokens, None, None, 100, None, 15.0, True)


def test_a_filter_without_tokens_reads_the_devkits_logs(tmp_path, monkeypatch):
    path = write_filter(tmp_path / "f.yaml", log_names="${splitter.log_splits.val}")
    monkeypatch.setenv("NUPLAN_DEVKIT_ROOT", str(tmp_path))
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(InputError, match="Set NUPLAN_DEVKIT_ROOT"):
        read_any_split(path)
    (folder := tmp_path / "nuplan/planning/script/config/common/splitter").mkdir(parents=True)
    (folder / "nuplan.yaml").write_text("log_splits:\n  train: [a]\n  val: [b, c]\n")
    assert read_any_split(path).log_names == ("b", "c")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("scenario_types: null", ScenarioFilter),
        ("log_names: [a]\nshuffle: true", ScenarioFilter),
        ("log_names: [a]", Split),
        ("tokens: [a]\nlog_names: [a]", Split),
        ("_target_: navsim.common.dataclasses.SceneFilter\nlog_names: [a]", Split),
    ],
)
def test_the_content_tells_nuplans_file_from_navsims(text, kind, tmp_path):
    (path := tmp_path / "split.yaml").write_text(text)
    assert isinstance(read_any_split(path), kind)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ego_displacement_minimum_m: 0", "sets ego_displacement_minimum_m, which driving does not implement"),
        ("ego_route_radius: 50", "sets ego_route_radius, which"),
        ("expand_scenarios: true", "sets expand_scenarios, which"),
        ("shuffle: true\nlimit_total_scenarios: 5", "sets shuffle with limit_total_scenarios, which"),
        ("scenario_typs: [a]", "Did you mean scenario_types"),
        ("scenario_types: [a]\nweather: rain", "the key 'weather'"),
        ("scenario_types: stationary", "'stationary' as scenario_types. Give a list"),
        ("scenario_tokens: [[log, 00ab567890123456]]", "as scenario_tokens"),
        ("scenario_tokens: [abc]", "'abc' in scenario_tokens"),
        ("num_scenarios_per_type: 0", "as num_scenarios_per_type"),
        ("limit_total_scenarios: 1.0", "as limit_total_scenarios"),
        ("timestamp_threshold_s: nan", "as timestamp_threshold_s"),
        ("remove_invalid_goals: maybe", "as remove_invalid_goals"),
    ],
)
def test_a_key_that_we_cannot_follow_is_named(text, cause, tmp_path):
    (path := tmp_path / "f.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_any_split(path)


def test_any_damage_to_a_filter_gives_a_filter_or_a_message(tmp_path):
    rng, path, outcomes = random.Random(0), tmp_path / "f.yaml", set()
    for _ in range(300):
        place = rng.randrange(len(VAL14_LIKE))
        insert = rng.choice(["", ":", "[", "{a: b}", "- ", "\n", "'", "-1", "~", "? [a]\n"])
        path.write_text(VAL14_LIKE[:place] + insert + VAL14_LIKE[place + rng.randrange(12) :])
        try:
            outcomes.add(type(read_any_split(path)))
        except InputError:
            outcomes.add(InputError)
    assert outcomes == {ScenarioFilter, InputError}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"log_names": ("other",)}, "its log_names name none of the 4 logs"),
        ({"map_names": ("sg-one-north",)}, "its map_names match no log. The logs are on us-ma-boston, us-pa"),
        ({"scenario_types": ("left_turn",)}, "one of its scenario_types. They have a_type_of_ones_own, changing_lane"),
        ({"scenario_tokens": ("0" * 16,)}, "none of its 1 scenario_tokens (0000000000000000) is in the 4 logs"),
        ({"scenario_tokens": ()}, "scenario_tokens are an empty list"),
        ({"scenario_tokens": (frame_token(1, 799),)}, "first 2 and last 2 scenes"),
        ({"scenario_tokens": (frame_token(1, 1300),), "remove_invalid_goals": True}, "remove_invalid_goals drops all"),
    ],
)
def test_a_filter_that_selects_nothing_names_the_key(keys, cause, logs):
    selected = select_scenarios(logs, ScenarioFilter(**keys))
    assert not selected.scenarios and cause in selected.why_none


def test_the_real_samples_are_too_short_for_the_devkit(data):
    selected = select_scenarios(sorted(data.glob("nuplan/**/*.db")), ScenarioFilter(("starting_left_turn",)))
    assert not selected.scenarios and "all 10 frames that match lie there" in selected.why_none
