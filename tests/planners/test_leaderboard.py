import contextlib
import json
import math
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import driving
from driving import InputError
from driving.geometry.vehicle import VX
from driving.planners.adapters.leaderboard import variables
from driving.simulators.pedals import PedalModel, Pedals
from driving.simulators.sensors import parse_sensors
from tests.builders import mover, straight_scene
from tests.carla_files import LEFT_TURN, route_xml, write_routes, write_town

pytest.importorskip("carla")

from tests.stand_in import StandIn

AGENTS = Path(__file__).with_name("leaderboard_agents.py")
CAMERA = {"type": "sensor.camera.rgb", "id": "rgb", "x": 1, "y": 0, "z": 2, "width": 32, "height": 18, "fov": 90}
RENDERED = [
    CAMERA,
    {"type": "sensor.lidar.ray_cast", "id": "lidar"},
    {"type": "sensor.other.radar", "id": "radar", "fov": 30},
    {"type": "sensor.opendrive_map", "id": "map"},
]
SCENARIO_RUNNER = {
    "carla_data_provider": "class CarlaDataProvider:\n    get_world = classmethod(lambda cls: cls._world)\n",
    "timer": "class GameTime:\n    def on_carla_tick(stamp):\n        GameTime.seconds = stamp.elapsed_seconds\n",
}


@pytest.fixture(autouse=True)
def with_scenario_runner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "srunner/scenariomanager").mkdir(parents=True)
    for module, code in SCENARIO_RUNNER.items():
        (tmp_path / f"srunner/scenariomanager/{module}.py").write_text(code)


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return write_town(tmp_path_factory.mktemp("maps"), control=None).parent


@pytest.fixture(scope="module")
def turn(town):
    """A left turn on an empty road."""
    routes = write_routes(town / "routes.xml", route_xml(1, [(-35.0, -1.75), (LEFT_TURN[1][0], 30.0)]))
    (scene,) = driving.load_scenes(routes, maps=town)
    return driving.Scene(
        scene.id, scene.ego, scene.road_map, scene.route, vehicle=scene.vehicle, steps=400, carla=scene.carla
    )


def run(scenes, name, config=None, noise=True, **options):
    Path("config.json").write_text(json.dumps(config or {}))
    arguments = {"config": "config.json", "noise": noise}
    results = driving.bench(scenes, f"{AGENTS}{name}", planner_args=arguments, workers=1, progress=False, **options)
    return results["scenes"], [json.loads(line) for line in Path("config.jsonl").read_text().splitlines()]


def column(notes, key):
    return np.array([tick[key] for tick in notes["ticks"]])


@pytest.mark.parametrize(("name", "had_plan"), [("", True), (":First", False), (":OwnCall", False)])
def test_each_kind_of_agent_drives_a_route_at_20_hz(turn, name, had_plan):
    scenes, notes = run([turn, replace(turn, id="without CARLA's route", carla=None)], name)
    assert [scene["scores"]["driving_score"] for scene in scenes] == [100, 100]
    for route in notes:
        assert route["had_plan"] == had_plan and route["turns"] == ["LEFT"]
        assert route["start"] == pytest.approx([-35.0, 1.75], abs=1.0)
        assert column(route, "time") == pytest.approx(0.05 * np.arange(1, len(route["ticks"]) + 1))
        assert 0.3 < np.diff(column(route, "place")[:40, 1]).std() / math.sqrt(2) < 0.7, "the leaderboard's noise"


@pytest.mark.parametrize("simulator", ["vector", "carla"])
def test_sensors_and_the_hero_agree(town, turn, simulator):
    if simulator == "vector":
        (scene,), (notes,) = run([turn], ":Bench2Drive", noise=False)
    else:
        with StandIn(town) as server:
            options = {"simulator": "carla", "port": server.port}
            (scene,), (notes,) = run([turn], ":Bench2Drive", {"sensors": RENDERED}, noise=False, **options)
        assert column(notes, "stamp").tolist() == column(notes, "frames")[:, 0].tolist()
        last = notes["ticks"][-1]
        assert last["shapes"] == [[18, 32, 4], [2, 4]] and last["map"] == "<?xml"
        assert last["radar"][0] == pytest.approx([25.0, 0.2, 0.1, -3.0])
    hero, imu = column(notes, "hero"), column(notes, "imu")
    assert scene["scores"]["driving_score"] == 100 and (np.diff(column(notes, "frames"), axis=0) == 1).all()
    assert column(notes, "place") + notes["start"] == pytest.approx(hero[:, :2], abs=0.02)
    assert column(notes, "speed") == pytest.approx(hero[:, 2], abs=0.01)
    assert imu[:, 0] == pytest.approx(hero[:, 3], abs=0.01) and imu[:, 0].max() > 2
    assert np.degrees(imu[:, 5]) == pytest.approx(hero[:, 4], abs=0.01)
    assert imu[:, 5].min() < -0.3 and imu[:, 1].min() < -2, "a left turn is negative in CARLA's frame"
    assert imu[0, 6] == pytest.approx(math.pi / 2, abs=1e-3) and math.cos(imu[-1, 6]) > 0.99, "from east to north"


@pytest.mark.parametrize("simulator", ["vector", "carla"])
def test_an_agent_is_told_the_same_in_another_interpreter(town, turn, simulator):
    with StandIn(town) if simulator == "carla" else contextlib.nullcontext() as server:
        options = {"simulator": "carla", "port": server.port} if server else {}
        shorter, config = replace(turn, steps=20), {"sensors": RENDERED if server else []}
        (here,), _ = run([shorter], ":Bench2Drive", config, **options)
        (there,), notes = run([shorter], ":Bench2Drive", config, planner_python=sys.executable, **options)
    assert there["scores"] == here["scores"] and there["scores"]["ds_completion"] > 5
    for key in ("hero", "imu", "place"):
        assert column(notes[1], key).tolist() == column(notes[0], key).tolist()
    names = [path.name for path in Path("saved").iterdir()]
    assert len(names) == 2 and all(name.count(shorter.id) == 2 for name in names), "the file's stem, and a new name"


@pytest.mark.parametrize(("base", "seen"), [(None, "True"), ("def get_hero(): ...", "True"), ("", None)])
def test_only_bench2drives_agents_are_told_that_they_run_in_it(tmp_path, monkeypatch, base, seen):
    monkeypatch.setattr(os, "environ", {})
    if base is not None:
        (tmp_path / "leaderboard/autoagents").mkdir(parents=True)
        (tmp_path / "leaderboard/autoagents/autonomous_agent.py").write_text(base)
    with variables.while_importing():
        assert os.environ.get("IS_BENCH2DRIVE") == seen
    assert not os.environ


def test_routes_follows_the_scene_unless_the_user_set_it(monkeypatch):
    for environment, expected in (({}, "b.xml"), ({"ROUTES": "mine.xml"}, "mine.xml")):
        monkeypatch.setattr(os, "environ", environment)
        for name in ("a.xml", "b.xml"):
            variables.export("ROUTES", name)
        assert environment["ROUTES"] == expected


@pytest.mark.parametrize(("fault", "reason"), [("none", "not NoneType"), ("nan", "not finite"), ("other", "KeyError")])
def test_a_failing_agent_fails_its_route_and_is_destroyed(turn, fault, reason):
    (scene,), notes = run([turn], "", {"fault": fault})
    assert scene["status"] == "failed" and scene["scores"] == {"driving_score": 0} and len(notes) == 1
    assert reason in scene["reason"] and "at 0.45 s" in scene["reason"]


def test_an_agent_gets_boxes_in_carlas_frame_when_they_are_asked_for():
    to_the_right = {**CAMERA, "id": "right", "width": 320, "height": 180, "yaw": 45, "z": 1}
    scene = straight_scene([mover(20.0, -10.0, vx=4.0)], steps=12)
    (entry,), (notes,) = run([scene], ":Watcher", {"sensors": [to_the_right]}, images="boxes", noise=False)
    assert entry["images"] == "boxes" and notes["ticks"][0]["shape"] == [180, 320, 4]
    # The side's rear edge is 9 m to the right, and 18 m less the camera's 2.46 ahead.
    assert notes["ticks"][0]["last_blue"] == pytest.approx(
        159.5 + 160 * math.tan(math.atan2(9, 15.54) - math.pi / 4), abs=1
    )
    moves = np.diff(column(notes, "last_blue"))
    assert (moves >= 0).all() and moves[0::2].sum() > 2 and moves[1::2].sum() > 2, "it moves at every tick"


def test_what_the_vector_simulator_lacks_stops_the_run():
    with pytest.raises(InputError, match=r"'lidar' \(sensor.lidar.ray_cast\).*--simulator carla"):
        run([straight_scene()], "", {"sensors": RENDERED}, out="run", images="boxes")
    with pytest.raises(InputError, match=r"'rgb'.*--simulator carla.*--images boxes"):
        run([straight_scene()], "", {"sensors": [CAMERA]}, out="run")
    assert not Path("run").exists()
    with pytest.raises(InputError, match="one-shot scoring needs a plan"):
        run([straight_scene()], "", mode="one-shot")
    Path("real.py").write_text("import leaderboard.autoagents\ndef get_entry_point(): return 'A'\n")
    with pytest.raises(InputError, match="leaderboard's checkout on PYTHONPATH"):
        driving.bench([straight_scene()], "real.py", progress=False)


@pytest.mark.parametrize(
    ("sensors", "message"),
    [
        (None, "list of dicts"),
        ([CAMERA, CAMERA], "'rgb' twice"),
        ([{**CAMERA, "type": "sensor.sonar"}], "sensor.sonar"),
        ([{**CAMERA, "width": 0}], "no usable width"),
        ([{**CAMERA, "yaw": "left"}], "no usable yaw"),
    ],
)
def test_bad_sensors_are_named(sensors, message):
    with pytest.raises(InputError, match=message):
        parse_sensors(sensors)


def test_the_pedal_model_is_the_documented_one():
    def after(seconds, pedals, speed=0.0):
        state = np.zeros(11)
        state[VX] = speed
        model = PedalModel(2.85, state)
        for _ in range(round(20 * seconds)):
            state = model.move(state, pedals)
        return state

    assert after(90, Pedals(throttle=0.5))[VX] == pytest.approx((2.5 - 0.2) / 0.15, abs=0.01)
    assert after(90, Pedals(throttle=0.1, reverse=True))[VX] == pytest.approx(-2.0, abs=0.01)
    stopped = after(5, Pedals(brake=1.0), speed=10.0)
    assert stopped[VX] == 0 and 6.25 < stopped[0] < 8.0
    turning = after(1, Pedals(throttle=0.3, steer=0.25), speed=8.0)
    assert turning[1] < 0 and turning[9] / turning[VX] == pytest.approx(-math.tan(math.radians(15)) / 2.85, abs=1e-4)
