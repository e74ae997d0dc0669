"""Route files as their users lay them out, from a folder to scenes under one rule set."""

import json
from pathlib import Path

import pytest

from driving import InputError, bench, load_scenes
from driving.scenarios.listing import list_scenes
from driving.scenarios.loader import Loader
from driving.scenarios.sources.routes import under_one_rule_set
from driving.scene.files import scene_hash
from driving.scene.scene import start_arc
from tests.carla_files import LEFT_TURN, route_xml, scenario_xml, town_xml, write_routes, write_town

FAULTS = Path(__file__).parents[1] / "faults"
HAZARD = scenario_xml("ControlLoss")
ROUTES = {
    "dense": {"keypoints": [(x, -1.75) for x in range(-80, -20, 2)], "scenarios": [HAZARD]},
    "sparse": {"scenarios": [HAZARD]},
    "long": {"scenarios": [HAZARD, HAZARD]},
    "old": {"lb1": True},
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIVING_HOME", str(tmp_path / "home"))


def fault(name, maps="."):
    return load_scenes(FAULTS / name / "r.xml", maps=FAULTS / name / maps)


def metres(scene):
    return scene.route.goal - start_arc(scene) - scene.vehicle.centre_offset


@pytest.fixture
def refs_of(tmp_path):
    """Each file is named by its path, whose last word is its kind of route."""

    def listed(*names):
        write_town(tmp_path)
        files = [
            write_routes(tmp_path / f"{name}.xml", route_xml(number, **ROUTES[name.replace("/", "_").split("_")[-1]]))
            for number, name in enumerate(names)
        ]
        refs = [list_scenes(file, maps=tmp_path).refs[0] for file in files]
        return [without(ref, "rules") for ref in refs]

    return listed


def without(ref, *keys):
    return ref._replace(settings=json.dumps({k: v for k, v in json.loads(ref.settings).items() if k not in keys}))


def rules_in(refs):
    return [Loader().load(ref).carla.rules for ref in refs]


def test_a_split_bench2drive_scores_alike(tmp_path):
    folder = FAULTS / "split-bench2drive"
    bench(folder / "bench2drive", "expert", maps=folder, out=tmp_path / "run", workers=1)
    entries = json.loads((tmp_path / "run/results.json").read_text())["scenes"]
    assert [(one["rules"], one["record"]["scores"]["score_composed"]) for one in entries] == [("bench2drive", 100)] * 2


@pytest.mark.parametrize(
    ("names", "rules"),
    [
        (["dense", "sparse"], "bench2drive"),
        (["Bench2Drive/sparse"], "bench2drive"),
        (["b2d_sparse", "a_sparse", "b_sparse"], "bench2drive"),
        (["Bench2Drive/long"], "lb2.1"),
        (["dense", "a_sparse", "b_sparse", "long"], "lb2.1"),
        (["sparse", "long"], "lb2.1"),
        (["a_old", "b_old"], "lb1"),
    ],
)
def test_a_run_has_one_rule_set(refs_of, names, rules):
    assert rules_in(under_one_rule_set(refs_of(*names), None)) == [rules] * len(names)


@pytest.mark.parametrize("names", [["dense", "long"], ["old", "sparse"], ["b2d_sparse", "old"]])
def test_files_that_disagree_need_rules(refs_of, tmp_path, names):
    refs = refs_of(*names)
    with pytest.raises(InputError, match=r"\.xml has .* routes, and .*--rules"):
        bench([ref.path for ref in refs], "expert", maps=tmp_path, out=tmp_path / "run", workers=1)
    assert rules_in(under_one_rule_set(refs, "lb2.0")) == ["lb2.0"] * 2
    assert len({scene.carla.rules for scene in load_scenes([ref.path for ref in refs], maps=tmp_path)}) == 2


def test_rules_are_checked(refs_of):
    with pytest.raises(InputError, match="unknown --rules 'lb3'"):
        under_one_rule_set(refs_of("dense"), "lb3")
    with pytest.raises(InputError, match=r"--rules is for CARLA route files"):
        list_scenes("demo", rules="lb1")


def test_refs_that_were_stored_without_rules_load_as_they_did(refs_of):
    stored = [without(ref, "style", "version") for ref in refs_of("dense", "Bench2Drive/sparse", "old")]
    assert under_one_rule_set(stored, None) == stored
    assert rules_in(stored) == ["bench2drive", "lb2.1", "lb1"]


def test_routes_with_one_name_in_two_folders_both_run(tmp_path):
    write_town(tmp_path)
    for folder, route in {"a": route_xml(0), "b": route_xml(0, LEFT_TURN), "copy": route_xml(0)}.items():
        write_routes(tmp_path / folder / "r.xml", route)
    with pytest.warns(UserWarning, match="copy.*repeats"):
        assert [scene.id for scene in load_scenes(tmp_path, maps=tmp_path)] == ["r-0", "b-r-0"]


def test_a_broken_route_fails_alone(tmp_path):
    write_town(tmp_path)
    listing = list_scenes(write_routes(tmp_path / "r.xml", route_xml(1, []), route_xml(2)), maps=tmp_path)
    assert [ref.id for ref in listing.refs] == ["r-2"]
    assert [(one.id, one.status) for one in listing.problems] == [("r-1", "failed")]


def test_an_empty_part_of_a_split_is_no_failed_route(tmp_path):
    write_town(tmp_path)
    write_routes(tmp_path / "b2d_0.xml", route_xml(1))
    (tmp_path / "b2d_1.xml").write_text("<routes />")
    assert [problem.status for problem in list_scenes(tmp_path, maps=tmp_path).problems] == ["skipped"]


def test_waypoints_in_weather():
    (scene,) = fault("waypoints-in-weather")
    assert metres(scene) == pytest.approx(180, abs=0.5) and scene.carla.rules == "lb1"


def test_scenario_parameter():
    plain, braking = fault("scenario-parameter")
    assert plain.warnings == braking.warnings == () and list(braking.script.hazards) == ["HardBreakRoute"]


def test_unknown_scenario_type():
    (scene,) = fault("unknown-scenario-type")
    assert scene.warnings == ("a was left out: there is no hazard of the type 'MyOwnHazard'",)


@pytest.mark.parametrize(
    ("scenario", "placed", "warning"),
    [
        (scenario_xml("Acident"), 0, "did you mean Accident?"),
        ('<scenario type="Accident"/>', 0, "no <trigger_point>"),
        (scenario_xml("Accident", distance="far"), 1, "<distance> that cannot be read"),
        (scenario_xml("Accident", distance=30, speed=3255), 1, "speed 200.0, the nearest allowed to 3255.0"),
    ],
)
def test_a_route_runs_whatever_its_scenario_asks(tmp_path, scenario, placed, warning):
    write_town(tmp_path)
    route = route_xml(1, [(-210, -1.75), (-20, -1.75)], [scenario.replace("-75.0", "-205.0")])
    (scene,) = load_scenes(write_routes(tmp_path / "r.xml", route), maps=tmp_path)
    assert len(scene.script.hazards) == placed and len(scene.warnings) == 1 and warning in scene.warnings[0]


def test_keypoint_off_road():
    (scene,) = fault("keypoint-off-road")
    assert metres(scene) == pytest.approx(180, abs=0.5) and "28 m off the road" in scene.warnings[0]


def test_speed_records():
    assert fault("speed-records")[0].road_map.lanes.speed_limit * 3.6 == pytest.approx(120)


def test_arrow_lights():
    (arrow,), (round_,) = fault("arrow-lights", "arrow"), fault("arrow-lights", "round")
    assert len(arrow.signals.lane) == 1 and scene_hash(arrow) == scene_hash(round_)


def test_version_1_has_no_arrow_lights_in_carlas_own_towns(tmp_path):
    town = town_xml().replace("1000001", "1000011").replace("<header>", '<header vendor="MathWorks">')
    (tmp_path / "Town01.xodr").write_text(town)
    routes = write_routes(tmp_path / "r.xml", route_xml(1))
    scenes = [load_scenes(routes, maps=tmp_path, suite_version=version)[0] for version in (1, 2)]
    assert [len(scene.road_map.stop_lines) for scene in scenes] == [0, 8]


def test_banked_road():
    assert fault("banked-road")[0].road_map.lanes.centre[0][0] == pytest.approx((0, -1.536, -0.839), abs=1e-3)
