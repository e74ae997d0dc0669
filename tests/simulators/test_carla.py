"""The real client against the stand-in server."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import driving
from driving import InputError
from driving.geometry.vehicle import VX, YAW_RATE
from driving.runs.rollouts import read_rollout
from driving.simulators.carla.monitor import RETRIES
from driving.simulators.carla.server import Server
from driving.simulators.carla.weather import Weather
from tests.builders import mover, straight_scene
from tests.carla_files import route_xml, write_routes, write_town

pytest.importorskip("carla")

import carla_checks as checks

from tests.simulators.on_carla import fault_after_slow_tiles
from tests.stand_in import StandIn

PLANNERS = Path(__file__).with_name("planners_on_carla.py")
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return write_town(tmp_path_factory.mktemp("maps")).parent


@pytest.fixture
def stand_in(maps):
    with StandIn(maps) as started:
        yield started


@pytest.fixture
def server(stand_in):
    return Server("127.0.0.1", stand_in.port, 20.0)


@pytest.fixture(scope="module")
def folder(maps, tmp_path_factory):
    path = tmp_path_factory.mktemp("checks")
    with StandIn(maps) as started:
        checks.prepare(Server("127.0.0.1", started.port, 20.0), "Town01", path)
    return path


@pytest.fixture(scope="module")
def road(maps):
    """30 m eastwards from x = -100, with nobody else."""
    routes = write_routes(maps / "routes.xml", route_xml(1, [(-100.0, -1.75), (-70.0, -1.75)]))
    (scene,) = driving.load_scenes(routes, maps=maps)
    return driving.Scene(
        "road", scene.ego, scene.road_map, scene.route, vehicle=scene.vehicle, steps=80, carla=scene.carla
    )


def on_carla(scenes, planner, port, **options):
    return driving.bench(scenes, f"{PLANNERS}:{planner}", simulator="carla", port=port, progress=False, **options)


def notes():
    return [json.loads(line) for line in Path("steady.jsonl").read_text().splitlines()]


def test_a_whole_route_with_a_camera_and_a_hazard(server, folder):
    checks.check_route(server, folder)
    corners = [json.loads(line)["corner"] for line in (folder / "seen.jsonl").read_text().splitlines()]
    frames = [int.from_bytes(bytes(corner), "little") for corner in corners]
    assert set(np.diff(frames)) == {2}, "each step gets the image of its own frame"


def test_the_frame_is_mirrored(server, folder):
    found = checks.check_frame(server, folder)
    assert found["agent_m"] < 0.1 and {"GREEN", "RED"} <= set(found["lights"])


def test_an_interrupted_run_resumes(server, folder):
    checks.check_resume(server, folder)


@pytest.mark.system
def test_a_server_killed_in_mid_route_is_not_the_planners_fault(stand_in, server, folder):
    checks.check_restart(server, folder, stand_in.restart)
    process = checks.interfere(server._replace(timeout=2.0), folder, "killed", lambda _: stand_in.kill())
    assert f"server at 127.0.0.1:{server.port} failed" in checks.finish_bench(process, 2)
    assert (folder / "killed/journal.jsonl").read_text().count("\n") == 1
    stand_in.start()
    assert "1 are already in" in checks.finish_bench(checks.start_bench(server, folder, "short.xml", "killed"), 0)
    killed, restarted = (checks.completed_scenes(folder / name) for name in ("killed", "restarted"))
    assert [scene["scores"] for scene in killed] == [scene["scores"] for scene in restarted]


def test_retries_run_out(maps, road):
    with StandIn(maps, "--lose-images", 12) as faulty:
        with pytest.raises(InputError, match=rf"'front' sent nothing for frame .* {RETRIES} tries before"):
            on_carla([road], "Steady", faulty.port)
        checks.require_clean(Server("127.0.0.1", faulty.port))
    assert len({note["process"] for note in notes()}) == 1 + RETRIES


def test_a_planner_that_fails_with_a_hung_server_is_not_charged(stand_in, road):
    Path("server").write_text(str(stand_in.process.pid))
    with pytest.raises(InputError, match="was not back within 1 s"):
        on_carla([replace(road, id="freezes the server")], "Steady", stand_in.port, server_timeout=1.0)


def test_the_planners_own_faults_are_charged(server, road):
    results = on_carla([replace(road, id=name) for name in ("raises", "segfaults")], "Steady", server.port, workers=2)
    raised, crashed = results["scenes"]
    assert "ZeroDivisionError" in raised["reason"] and "signal 11" in crashed["reason"]
    assert results["summary"] == {"driving_score": 0} and len({note["process"] for note in notes()}) == 2
    checks.require_clean(server)


def test_contacts_that_only_carla_sees_count(maps, road):
    """The stand-in's bodies stop before our boxes overlap, and its wall is on no map."""
    parked = driving.Tracks([mover(-88.0, -1.75)], [(4.0, 2.0, 1.5)], ids=["parked"])
    aside = driving.Tracks([mover(-80.0, 4.0)], [(4.0, 2.0, 1.5)])
    scenes = [replace(road, id="car", tracks=parked), replace(road, id="wall", tracks=aside)]
    with StandIn(maps, "--wall", -78.0, 1.75) as walled:
        results = on_carla(scenes[1:], "Steady", walled.port, out="wall")["scenes"]
        first = notes()[0]
        results += on_carla(scenes[:1], "Steady", walled.port, out="car")["scenes"]
    hits = [[(e["cause"], e["agent"]) for e in scene["events"] if "agent" in e] for scene in results]
    assert hits == [[("collisions_layout", "static.wall")], [("collisions_vehicle", "parked")]]
    assert max(first["front"]) < 50 < min(first["left"]), "a car 16 degrees to the left"
    assert driving.score_rollout(scenes[0], read_rollout(Path("car"), scenes[0])) == results[1]["scores"]
    assert "<canvas" in Path("wall/report.html").read_text(encoding="utf-8")


def test_controls_give_about_the_same_drive_on_both_simulators(server, road):
    scene = replace(road, route=replace(road.route, goal=road.route.goal + 60))
    on_carla([scene], "Weaving", server.port, out="carla")
    driving.bench([scene], f"{PLANNERS}:Weaving", progress=False, out="vector")
    theirs, ours = (read_rollout(Path(name), scene).ego for name in ("carla", "vector"))
    assert theirs.shape == ours.shape and theirs[0].tolist() == ours[0].tolist()
    assert np.abs(theirs - ours)[:, VX].max() < 0.7 and ours[:, VX].max() > 7
    assert np.abs(theirs - ours)[25:, YAW_RATE].max() < 0.04 and np.abs(ours[:, YAW_RATE]).max() > 0.2


def test_a_plan_can_reverse(server, road):
    on_carla([replace(road, steps=50)], "Steady", server.port, planner_args={"speed": -2.0}, out="run")
    assert read_rollout(Path("run"), road).ego[-1, VX] == pytest.approx(-2.0, abs=0.3)


def test_weather_changes_along_the_route(road):
    class World:
        def set_weather(self, weather):
            shown.append((weather.precipitation, weather.cloudiness, weather.sun_altitude_angle))

    rows = (
        '<weather route_percentage="100" precipitation="80" sun_altitude_angle="-10"/><weather route_percentage="0"/>'
    )
    shown, weather = [], Weather(replace(road.carla, xml=f"<route><weathers>{rows}</weathers></route>"))
    for percentage in (0, 0.2, 25, 140):
        weather.show(World(), percentage)
    assert shown == [(0, 50, 70), (20, 50, 50), (80, 50, -10)] and weather.needs_headlights
    with pytest.raises(InputError, match="weather of route 1"):
        Weather(replace(road.carla, xml='<route><weather wetness="very"/></route>'))


def test_an_unreachable_server_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    done = cli("bench", "--simulator", "carla", "--host", "127.0.0.1", "--port", port)
    assert done.returncode == 2 and f"Error: cannot reach the CARLA server at 127.0.0.1:{port}" in done.stderr
    assert "Traceback" not in done.stderr and not os.listdir()
    Path("carla.py").write_text("raise ImportError('no wheel')\n")
    assert "pip install '.[carla]'" in cli("bench", "--simulator", "carla", "--port", port).stderr


def test_what_a_server_cannot_run_is_named(maps, server, road):
    with StandIn(maps, "--version", "0.9.15") as older, pytest.raises(InputError, match=r"0\.9\.15, but .* 0\.9\.16"):
        on_carla([road], "Steady", older.port)
    with pytest.raises(InputError, match="lacks the town Town12; it has Town01"):
        on_carla([replace(road, carla=replace(road.carla, town="Town12"))], "Steady", server.port)
    with pytest.raises(InputError, match="straight is not in a CARLA town"):
        on_carla([straight_scene()], "Steady", server.port)
    with pytest.raises(InputError, match="on CARLA the images are CARLA's"):
        on_carla([road], "Steady", server.port, images="boxes")


@pytest.mark.parametrize(
    ("client", "server", "fits"),
    [
        ("0.9.15", "0.9.15", True),
        ("0.9.16", "0.9.16-3-gabc123-dirty", True),
        ("0.9.15", "d7b45c1e1", True),
        ("1234567-dirty", "0.9.15", True),
        ("294096eb1", "d7b45c1e1", True),
        ("0.9.15-2-gabc", "0.9.16", False),
    ],
)
def test_only_two_known_releases_that_differ_are_refused(monkeypatch, client, server, fits):
    made = Mock(**{"get_client_version.return_value": client, "get_server_version.return_value": server})
    monkeypatch.setattr("carla.Client", lambda *_: made)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        refusal = contextlib.nullcontext() if fits else pytest.raises(InputError, match=r"carla==0\.9\.16")
        with refusal:
            assert Server("127.0.0.1", listener.getsockname()[1]).connect() is made


def test_all_towns_are_checked_before_the_first_route(maps, server, tmp_path):
    towns = ["Town01", "Town12", "Town12", "Town13"]
    for town in towns:
        shutil.copy(next(maps.glob("Town01.*")), tmp_path / f"{town}.xodr")
    routes = [route_xml(i, [(-100.0, -1.75), (-70.0, -1.75)]).replace("Town01", town) for i, town in enumerate(towns)]
    with pytest.raises(InputError, match=r"lacks the towns of 3 of the 4 routes: Town12 \(2\), Town13 \(1\)"):
        on_carla(write_routes(tmp_path / "r.xml", *routes), "Steady", server.port, maps=tmp_path, out="run")
    assert not Path("steady.jsonl").exists() and not Path("run").exists()


def test_a_large_map_has_the_long_timeout_until_the_ego_drives(maps, road):
    assert "time-out of 1000ms" in checks.in_child(fault_after_slow_tiles, maps, road)


def test_other_lenses_are_cut_from_carlas_and_the_view_from_above_is_drawn(server, road):
    beside = driving.Tracks(np.tile([-80.0, 4.0, 0.0, 0.0, 0.0], (1, 120, 1)), [(4.0, 2.0, 1.5)])
    results = on_carla([replace(road, tracks=beside, steps=10)], "Lenses", server.port)
    assert results["image_sources"] == {"carla": 1} and results["scenes"][0]["status"] == "ok"
    first = notes()[0]
    assert first["whole"] and [column + 10 for column in first["cropped"]] == first["whole"]
    assert first["vehicles_from_above"] > 0


def test_the_benchmark_script_does_not_hide_the_client():
    code = "import carla; print(carla.Location(1, 2).y)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "benchmarks", text=True).strip() == "2.0"
