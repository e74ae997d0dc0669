import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely

from driving.logs.route_files import read_route_file
from driving.scenarios.routes import planning, towns
from driving.scenarios.routes.lines import CHANGE_RIGHT, LANE_FOLLOW, LEFT, RIGHT, STRAIGHT
from driving.scenarios.routes.planning import plan_route
from driving.scene.lane_index import lane_index
from driving.support.errors import InputError
from tests import carla_files
from tests.carla_files import lane_xml, map_xml, road_xml, route_xml, scenario_xml, write_routes, write_town


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIVING_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def plan(tmp_path):
    write_town(tmp_path)

    def planned(*arguments, roads=None, **options):
        if roads:
            (tmp_path / "Town01.xodr").write_text(map_xml(roads))
        path = write_routes(tmp_path / "routes.xml", route_xml(7, *arguments, **options))
        return plan_route(read_route_file(path)[0], tmp_path)

    return planned


@pytest.fixture
def readings(monkeypatch):
    """The maps that were parsed."""
    paths, read = [], towns.read_town_arrays
    monkeypatch.setattr(towns, "read_town_arrays", lambda path: paths.append(path) or read(path))
    return paths


def length(points):
    return np.linalg.norm(np.diff(points[:, :3], axis=0), axis=1).sum()


def check_consistency(planned):
    lanes, route = planned.road_map.lanes, planned.route
    for lane, following in zip(planned.sequence, planned.sequence[1:]):
        assert following in [*lanes.successors[lane], *lanes.neighbours[lane]]
    assert set(planned.sequence) <= set(route.lanes)
    steps = np.hypot(*np.diff(route.centerline[:, :2], axis=0).T)
    assert steps.min() > 0.45 and steps.max() < 0.501
    assert np.abs(np.diff(np.unwrap(route.centerline[:, 2]))).max() < 0.25
    assert np.hypot(*(route.poses_at(planned.start)[:2] - planned.carla.points[0, :2])) < 0.2


@pytest.mark.parametrize(
    ("keypoints", "option", "across"),
    [
        (carla_files.STRAIGHT, STRAIGHT, 28),
        (carla_files.LEFT_TURN, LEFT, 15.75 * np.pi / 2),
        (carla_files.RIGHT_TURN, RIGHT, 8.75 * np.pi / 2),
    ],
)
def test_a_route_through_the_junction(plan, keypoints, option, across):
    planned = plan(keypoints)
    route, dense = planned.route, planned.carla
    check_consistency(planned)
    assert (planned.start, route.goal) == pytest.approx((40, 40 + 66 + across + 46), abs=0.1)
    assert route.poses_at(route.goal)[:2] == pytest.approx(keypoints[1], abs=0.05)
    assert route.progress(route.centerline[-1:, :2])[0] - route.goal == pytest.approx(150, abs=0.1)
    assert route.speed_limit * 3.6 == pytest.approx(40)
    assert planned.start_pose == pytest.approx([*keypoints[0], 0, 0], abs=1e-3)
    assert planned.sequence[1] in planned.signalled and planned.sequence[0] not in planned.signalled
    assert len(route.lanes) == (6 if option == STRAIGHT else 5)
    assert (dense.town, dense.route_id, dense.rules) == ("Town01", "7", "lb2.1")
    assert 0.99 <= np.hypot(*(dense.points[-1, :2] - keypoints[1])) <= 2
    assert np.hypot(*np.diff(dense.points[:, :2], axis=0).T) == pytest.approx(1, abs=0.01)
    inside = np.abs(dense.points[:, :2]).max(axis=1)
    assert set(dense.options[inside < 13.9]) == {option} and set(dense.options[inside > 14.1]) == {LANE_FOLLOW}


def test_a_lane_change_is_smooth_and_where_the_keypoints_ask(plan):
    planned = plan(carla_files.LANE_CHANGE)
    check_consistency(planned)
    x, y, heading = planned.route.centerline.T
    assert np.interp([-142, -127.5, -113], x, y) == pytest.approx([-1.75, -3.5, -5.25], abs=0.1)
    assert np.abs(np.diff(heading)).max() / 0.5 < 0.04
    marked = planned.carla.options != LANE_FOLLOW
    assert planned.carla.options[marked].tolist() == [CHANGE_RIGHT] * 2
    assert planned.carla.points[marked, :2].round(2).tolist() == [[-130, -1.75], [-125, -5.25]]


def test_changes_at_the_start_begin_under_the_ego_and_cross_one_lane_a_step(plan):
    road = road_xml(0, (0, 0, 0), 300, "".join(lane_xml(-i, mark='type="broken"') for i in (1, 2, 3)))
    planned = plan([(50, -1.75), (120, -8.75)], roads=road)
    check_consistency(planned)
    assert planned.carla.points[:4, :2].round(2).tolist() == [[50, -1.75], [55, -5.25], [60, -8.75], [61, -8.75]]
    assert planned.route.poses_at(planned.route.goal) == pytest.approx([120, -8.75, 0], abs=0.01)


def test_a_solid_line_is_crossed_only_when_nothing_else_leads_there(plan):
    road = road_xml(0, (0, 0, 0), 300, lane_xml(-1) + lane_xml(-2))
    assert CHANGE_RIGHT in plan([(50, -1.75), (120, -5.25)], roads=road).carla.options


def test_a_keypoint_where_lanes_fork_does_not_decide_the_turn(plan):
    direct = plan(carla_files.LEFT_TURN)
    assert plan([(-80, -1.75), (-12, -1.75), (1.75, 60)]).sequence == direct.sequence


def test_repeated_keypoints_change_nothing(plan):
    assert plan([(-80, -1.75), (-80, -1.75), (-50, -1.75), (-51, -1.75), (60, -1.75)]).route.goal == pytest.approx(180)


@pytest.mark.parametrize(("z", "height"), [(0.5, 0), (7, 8)])
def test_heights_tell_a_bridge_from_the_road_below(plan, z, height):
    bridge = '<elevationProfile><elevation s="0" a="8"/></elevationProfile>'
    roads = road_xml(0, (0, 0, 0), 99, lane_xml(-1)) + road_xml(1, (0, 1, 0), 99, lane_xml(-1), extra=bridge)
    assert plan([(10, -1, z), (60, -1, z)], roads=roads).route.z == pytest.approx(height)


def test_parking_exit_starts_in_the_parking_lane(plan):
    exit_ = scenario_xml("ParkingExit", (-80, -5.25, 0), direction="right")
    planned = plan([(-80, -5.25), (-30, -5.25)], [exit_])
    assert planned.start_pose == pytest.approx([-80, -8.25, 0, 0], abs=1e-3)
    assert planned.route.poses_at(planned.start) == pytest.approx([-80, -5.25, 0], abs=1e-3)


def test_the_map_is_cropped_and_renumbered(plan, monkeypatch):
    for name, metres in (("MAP_REACH", 20.0), ("LEAD_IN", 5.0), ("RUN_OUT", 5.0)):
        monkeypatch.setattr(planning, name, metres)
    planned = plan([(30, -1.75), (90, -5.25)])
    lanes = planned.road_map.lanes
    check_consistency(planned)
    assert 6 <= len(lanes) < 40 and not len(lane_index(lanes).near(np.array([[-100.0, 0]]), 20).lane)
    ends, starts = lanes.centre.offsets[lanes.links[:, 0] + 1] - 1, lanes.centre.offsets[lanes.links[:, 1]]
    assert lanes.centre.points[ends] == pytest.approx(lanes.centre.points[starts], abs=1e-3)


@pytest.mark.parametrize(
    ("keypoints", "message"),
    [
        ([(-80, -1.75), (-120, -1.75)], "no lanes lead to keypoint 2"),
        ([(-80, -1.75), (-40, -1.75), (-60, 1.75)], "no lanes lead to keypoint 3"),
        ([(-80, -1.75), (-80, -1.75)], "its keypoints are less than 1 m apart"),
    ],
)
def test_a_bad_keypoint_is_named(plan, keypoints, message):
    with pytest.raises(InputError, match=f"route 7 on Town01: {message}"):
        plan(keypoints)


def test_a_keypoint_off_the_road_goes_to_the_lane_that_carla_finds(plan, tmp_path):
    planned = plan([(-80, -1.75), (100, -60)])
    assert planned.route.poses_at(planned.route.goal)[:2] == pytest.approx((100, -5.25), abs=0.01)
    assert planned.warnings == ["keypoint 2 (x=100.0, y=60.0) is 55 m off the road, and was moved to the nearest lane"]
    carla = pytest.importorskip("carla")
    found = carla.Map("Town01", carla_files.town_xml()).get_waypoint(carla.Location(100, 60, 0)).transform.location
    assert (found.x, -found.y) == pytest.approx((100, -5.25), abs=0.01)


def test_keypoints_that_lead_round_and_round_pass_the_limit_of_length(plan):
    link = '<successor elementType="road" elementId="0" contactPoint="start"/>'
    lane = lane_xml(-1, link='<successor id="-1"/>')
    ring = road_xml(0, (0, 0, 0), 2000 * np.pi, lane, shape='<arc curvature="0.001"/>', link=link)
    with pytest.raises(InputError, match=r"passes the limit of 100 km before keypoint 3[0-9] "):
        plan([(20, -1.75), (10, -1.75)] * 5000, roads=ring)


def test_any_keypoints_give_a_sound_route_or_a_message(plan):
    rng, planned = random.Random(0), 0
    for _ in range(150):
        start = (rng.uniform(-214, -15), rng.choice([-1.75, -5.25]))
        along, beside = rng.uniform(-214, 214), rng.uniform(-9, 9)
        try:
            result = plan([start, rng.choice([(along, beside), (beside, along)])])
        except InputError as error:
            assert "keypoint" in str(error)
        else:
            check_consistency(result)
            planned += 1
    assert planned > 40


def test_towns_are_found_in_any_case_and_packing(tmp_path):
    packed, plain = write_town(tmp_path, "town10hd", gzipped=True), write_town(tmp_path, "Town02")
    assert towns.find_town("Town10HD_Opt", tmp_path) == packed and towns.find_town("TOWN02", tmp_path) == plain
    assert len(towns.load_town(packed).road_map.lanes) == len(towns.load_town(plain).road_map.lanes) == 40
    with pytest.raises(InputError, match=r"the town Town12 is not in .*Put Town12\.xodr"):
        towns.find_town("Town12", tmp_path)
    with pytest.raises(InputError, match=r"the town Town12 in .*absent.*--maps"):
        towns.find_town("Town12", tmp_path / "absent")


def test_towns_are_found_in_carlas_own_folder(tmp_path):
    small, large = write_town(tmp_path / "OpenDrive"), write_town(tmp_path / "Town12/OpenDrive", "Town12")
    assert (towns.find_town("Town01", tmp_path), towns.find_town("Town12", tmp_path)) == (small, large)


def test_a_town_is_parsed_once_and_again_when_it_changes(tmp_path, readings):
    path = write_town(tmp_path)
    fresh = towns.load_town(path)
    assert towns.load_town(path) is fresh
    cached = towns.load_town(write_town(tmp_path / "elsewhere"))
    assert len(readings) == 1 and cached is not fresh
    assert np.array_equal(cached.road_map.lanes.centre.points, fresh.road_map.lanes.centre.points)
    assert not towns.load_town(write_town(tmp_path, control="stop")).signalled.any()


def test_a_damaged_cache_is_rebuilt(tmp_path, home, readings):
    path = write_town(tmp_path)
    towns.load_town(path)
    (cached,) = home.rglob("*.npz")
    cached.write_bytes(cached.read_bytes()[:-100])
    for _ in range(2):
        towns.forget_towns()
        assert towns.load_town(path).signalled.sum() == 16
    assert len(readings) == 2


def test_the_cache_need_not_be_writable(tmp_path, home):
    home.write_text("a file, so no folder can be made here")
    assert towns.load_town(write_town(tmp_path)).signalled.sum() == 16


@pytest.mark.skipif(os.name == "nt", reason="Windows has no flock, so each worker parses the map")
def test_workers_that_want_the_same_town_share_the_work(tmp_path, readings):
    with ThreadPoolExecutor(3) as pool:
        loaded = list(pool.map(towns.load_town, [write_town(tmp_path)] * 3))
    assert len(readings) == 1 and [town.signalled.sum() for town in loaded] == [16] * 3


@pytest.fixture
def small_town_routes(data, home, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DRIVING_HOME", str(tmp_path_factory.getbasetemp() / "real_towns"))

    def routes_in(name):
        routes = read_route_file(data / f"carla/routes/{name}.xml")
        return sorted((route for route in routes if route.town < "Town11"), key=lambda route: route.town)

    return routes_in


def test_bench2drive_lengths_and_triggers_are_carlas(data, small_town_routes):
    records = json.loads((data / "carla/results/b2d_pdm_lite.json").read_text())["_checkpoint"]["records"]
    official = {record["route_id"].split("_")[1]: record["meta"]["route_length"] for record in records}
    specs = small_town_routes("bench2drive220")
    assert len(specs) == 55
    for spec in specs:
        planned = plan_route(spec, data / "carla/maps")
        check_consistency(planned)
        assert length(planned.carla.points) == pytest.approx(official[spec.id], abs=5), spec.id
        assert np.hypot(*(planned.carla.points - spec.scenarios[0].trigger)[:, :2].T).min() < 2
        line, road_map = shapely.LineString(planned.carla.points[:, :2]), planned.road_map
        crossed = shapely.intersects(shapely.linestrings(road_map.stop_lines[:, :, :2]), line)
        if spec.scenarios[0].type.startswith(("Signalized", "VanillaSignalized")):
            assert not road_map.stop_sign[crossed].all() and set(planned.sequence) & set(planned.signalled)
        elif spec.scenarios[0].type.endswith("Stopsign"):
            assert road_map.stop_sign[crossed].any()


@pytest.mark.parametrize("name", ["lb1_routes_training", "lb1_routes_testing", "longest6_v2", "lb2_routes_town10"])
def test_long_routes_pass_their_keypoints(data, small_town_routes, name):
    for spec in small_town_routes(name):
        planned = plan_route(spec, data / "carla/maps")
        check_consistency(planned)
        line = shapely.LineString(planned.route.centerline[:, :2])
        assert shapely.distance(shapely.points(spec.keypoints[:, :2]), line).max() < 10, spec.id
