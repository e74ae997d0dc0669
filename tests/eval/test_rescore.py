import copy
import json
import random

import pytest

from driving import InputError
from driving.eval.rescore import rescore
from driving.runs import result_files

OUTSIDE = "Agent went outside its route lanes for about 9.0 meters (10.0% of the completed route)"


def slow(percent):
    return f"Average speed is {percent}% of the surrounding traffic's one"


def record(number, completion=100, status="Completed", hazard=None, stored=None, **infractions):
    return {
        "route_id": f"RouteScenario_{number}_rep0",
        "status": status,
        "scores": {"score_route": completion, "score_composed": stored},
        "infractions": {"min_speed_infractions": [], **infractions},
        **({"scenario_name": f"{hazard}_1"} if hazard else {}),
    }


@pytest.fixture
def shard(tmp_path):
    def write(name, *records, planned=0, encoding="utf-8", **extras):
        content = {"_checkpoint": {"records": records, "progress": [len(records), planned]}, **extras}
        (tmp_path / name).write_bytes(json.dumps(content, indent=1).replace("\n", "\r\n").encode(encoding))
        return tmp_path / name

    return write


def test_pdm_lite_without_its_stored_totals(data, shard):
    records = json.loads((data / "carla/results/b2d_pdm_lite.json").read_bytes())["_checkpoint"]["records"]
    assert rescore(data / "carla/results/b2d_pdm_lite.json")["differs_from_stored"] == []
    for each in records:
        each["scores"].update(score_composed=1.0, score_penalty=0.01)
    found = rescore(shard("a.json", *records[:100]), shard("b.json", *records[100:]), rules="bench2drive")
    assert found["driving_score"] == pytest.approx(97.0158, abs=5e-5)
    assert (found["success_rate"], found["efficiency"]) == pytest.approx((92.27, 250.04), abs=5e-3)
    counts = [tuple(count.values()) for count in found["ability_counts"].values()]
    assert counts == [(42, 45), (71, 80), (59, 60), (9, 10), (87, 95)]
    assert found["abilities"]["Traffic_Signs"] is None and "needs the map" in found["notes"][-1]


def test_a_published_shard(data):
    path = data / "carla/results/b2d_tfpp_shard0.json"
    found = rescore(path, routes=28)
    totals = found["driving_score"], found["route_completion"], found["penalty"]
    assert totals == pytest.approx((89.467693, 98.241429, 0.905228), abs=2e-4)
    found = rescore(path)
    assert found["driving_score"] == pytest.approx(89.467693 * 28 / 220, abs=1e-4) and found["missing_routes"] == 192


def test_longest6(data):
    path = data / "carla/results/lb1_autopilot_longest6.json"
    assert rescore(path, stop_factor=1.0)["driving_score"] == pytest.approx(74.48708, abs=1e-5)
    found = rescore(path)
    assert (found["rules"], found["routes"]) == ("lb1", 36) and "--stop-factor 1.0" in found["notes"][0]
    assert found["driving_score"] == pytest.approx(68.01920, abs=1e-5)


SCORES = {
    "lb1": 80 * 0.9 * 0.6**2,
    "lb2.0": 80 * 0.9 * 0.6**2 * 0.7 * 0.85,
    "lb2.1": 80 * 0.9 / (1 + 1.4 + 0.4 + 0.2),
    "bench2drive": 80 * 0.9 * 0.6**2 * 0.7,
}
EVENTFUL = {
    "collisions_vehicle": ["a", "b"],
    "scenario_timeouts": ["c"],
    "outside_route_lanes": [OUTSIDE],
    "min_speed_infractions": [slow(50.0), slow(150.0), slow(1000.01)],
    "vehicle_blocked": ["d"],
}


@pytest.mark.parametrize("rules", SCORES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_each_rule_set(shard, rules, encoding):
    found = rescore(shard("a.json", record(1, 80, "Failed", **EVENTFUL), encoding=encoding), rules=rules, routes=1)
    assert found["driving_score"] == pytest.approx(SCORES[rules])
    assert found["efficiency"] == (100 if rules == "bench2drive" else None)


@pytest.mark.parametrize("rules", ["lb2.0", "lb2.1"])
def test_the_two_leaderboards_are_told_apart(shard, rules):
    assert rescore(shard("a.json", record(1, 80, stored=SCORES[rules], **EVENTFUL)))["rules"] == rules


def test_merging(shard, tmp_path):
    first = shard("a.json", record(1), record(2, 0, "Failed - Simulation crashed"), planned=3)
    shard("b.json", record(1, 10, "Failed"), record(2, 50, "Failed"), planned=3)
    shard("c.json", record(4, red_light=["x"]), planned=2)
    (tmp_path / "abilities.json").write_text("{}")
    found = rescore(tmp_path)
    assert (found["driving_score"], found["success_rate"]) == pytest.approx(((100 + 50 + 70) / 5, 20))
    assert found["missing_routes"] == 2 and len(found["repeated_routes"]) == 2 and "abilities.json" in found["notes"][0]
    assert rescore(first, first)["driving_score"] == pytest.approx(100 / 3)


def test_a_folder_for_each_route(shard, tmp_path):
    for number in (1, 2):
        (tmp_path / f"run/{number}").mkdir(parents=True)
        shard(f"run/{number}/checkpoint_endpoint.json", record(number, 40 * number), planned=1)
        (tmp_path / f"run/{number}/infractions.json").write_text("[]")
    (tmp_path / "run/2/started.json").touch()
    found = rescore(tmp_path)
    assert found["driving_score"] == 60 and "left out, like 2 more" in found["notes"][0]


def test_shards_outrank_a_merged_file_of_any_name(shard, tmp_path):
    shard("all.json", record(1, 10), record(2, 50), **{"driving score": 0})
    shard("eval_0.json", record(1, 90, hazard="Accident"))
    (tmp_path / "merged.json").write_text('{"_checkpoint": ')
    found = rescore(tmp_path, routes=2)
    assert (found["driving_score"], found["repeated_routes"]) == (70, [])


@pytest.mark.parametrize("name", [-1, "average", "Total"])
def test_a_summary_among_the_records_is_no_route(shard, name):
    summary = {**record(0, 75), "route_id": name, "infractions": {"red_light": 0.2, "route_dev": 0}}
    found = rescore(shard("a.json", record(1, 50), record(2), summary, planned=2))
    assert (found["driving_score"], found["routes"]) == (75, 2)


def test_repetitions_of_leaderboard_1_all_count(shard):
    records = [
        {**record(0, c), "route_id": "RouteScenario_0", "index": i, "infractions": {}} for i, c in enumerate((90, 30))
    ]
    path = shard("a.json", *records, planned=2)
    assert rescore(path)["driving_score"] == rescore(path, path)["driving_score"] == 60


def test_different_routes_that_share_an_id_all_count(shard):
    drives = {"a": (90, 200.0), "b": (30, 340.0), "c": (10, 200.4)}
    files = [shard(f"{name}.json", {**record(0, c), "meta": {"route_length": m}}) for name, (c, m) in drives.items()]
    found = rescore(*files)
    assert (found["driving_score"], found["repeated_routes"]) == (60, ["RouteScenario_0_rep0"])


def test_an_early_speed_message_has_no_percent_sign(shard):
    path = shard("a.json", record(1, min_speed_infractions=[slow(50.0).replace("%", "")]))
    assert rescore(path, rules="lb2.0")["driving_score"] == pytest.approx(85)


def test_an_unknown_infraction_is_named(shard):
    found = rescore(shard("a.json", record(1, honking=["x"])))
    assert (found["driving_score"], found["success_rate"]) == (100, 0) and "honking" in found["notes"][-1]


def test_refusals(shard, tmp_path, monkeypatch):
    good = shard("good.json", record(1), record(2))
    (tmp_path / "cut.json").write_bytes(good.read_bytes()[:-9])
    (tmp_path / "results.json").write_text('{"summary": {}, "scenes": []}')
    (tmp_path / "empty").mkdir()
    cases = [
        ([tmp_path / "none.json"], {}, "none.json is not a file"),
        ([tmp_path / "cut.json"], {}, "cut.json is not readable JSON"),
        ([tmp_path / "results.json"], {}, "Give the leaderboard.json"),
        ([tmp_path / "empty"], {}, "holds no leaderboard result"),
        ([shard("new.json")], {}, "new.json: no route has a record"),
        ([shard("far.json", record(5, 101))], {}, "far.json: record 0 .*RouteScenario_5.* from 0 to 100"),
        ([shard("q.json", record(5, outside_route_lanes=["?"]))], {}, "without its percentage"),
        ([good, shard("ours.json", {**record(3), "unofficial": True})], {}, "ours.json has unofficial"),
        ([good, shard("b2d.json", record(3, hazard="Accident"))], {}, "b2d.json looks like bench2drive"),
        ([good], {"routes": 1}, "--routes 2"),
        ([good], {"routes": 0}, "--routes must"),
        ([good], {"rules": "lb3"}, "unknown --rules"),
        ([good], {"stop_factor": float("nan")}, "--stop-factor must"),
        ([good], {"rules": "lb2.1", "stop_factor": 1.0}, "no stop factor"),
    ]
    for files, options, message in cases:
        with pytest.raises(InputError, match=message):
            rescore(*files, **options)
    monkeypatch.setattr(result_files, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="is over"):
        rescore(good)


def test_damaged_files_score_or_are_refused_by_name(tmp_path):
    records = [record(1, 80, hazard="T_Junction", stored=3.0, **EVENTFUL), {**record(2), "meta": {}}]
    whole = {"_checkpoint": {"records": records, "progress": [2, 2]}, "unofficial": {"rules": "lb2.1"}}
    junk = [None, True, -1, 0, 1e308, 10**400, float("nan"), float("inf"), "", "inf%", "9e999%", "\ud800", [], {}, [[]]]
    rng, path, scored = random.Random(0), tmp_path / "fuzzed.json", 0

    def slots(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], (dict, list)):
                yield from slots(node[key])

    for _ in range(1000):
        content = copy.deepcopy(whole)
        for _ in range(rng.randint(1, 2)):
            node, key = rng.choice(list(slots(content)))
            if rng.random() < 0.3:
                del node[key]
            else:
                node[key] = copy.deepcopy(rng.choice(junk))
        path.write_text(json.dumps(content))
        try:
            found = rescore(path)
        except InputError as error:
            assert "fuzzed.json" in str(error)
        else:
            scored += 1
            assert 0 <= json.loads(json.dumps(found, allow_nan=False))["driving_score"] <= 100
    assert 200 < scored < 800


def test_the_command(cli, shard):
    path = shard("a.json", record(1, hazard="Accident"), record(2, hazard="Accident", red_light=["x"]))
    found = json.loads(cli("rescore", path, "--json").stdout)
    assert (found["driving_score"], found["success_rate"]) == pytest.approx((170 / 220, 100 / 220))
    assert found["abilities"]["Overtaking"] == 50
    done = cli("rescore", path, "--routes", 4)
    assert done.returncode == 0 and "42.5000" in done.stdout and "2 of 4 routes are missing" in done.stdout
    done = cli("rescore", "nothing.json")
    assert done.returncode == 2 and "nothing.json" in done.stderr and len(done.stderr.splitlines()) == 1
