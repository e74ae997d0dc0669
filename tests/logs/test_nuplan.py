import shutil
import tracemalloc

import numpy as np
import pytest
import shapely

import driving
from driving import AreaKind, InputError, LaneKind, LaneMark, SignalState
from driving.geometry.poses import to_local
from driving.logs.nuplan_log import NuplanRecording
from driving.logs.nuplan_map import CityMap
from driving.logs.nuplan_sensors import read_sensors
from driving.logs.utm import to_utm
from driving.scenarios.listing import list_scenes
from driving.scenarios.loader import Loader
from driving.scene.files import scene_hash
from tests.nuplan_files import (
    CITY,
    FIRST_STAMP,
    LOG,
    ORIGIN,
    VERSION,
    change,
    token,
    write_log,
    write_map,
    write_tables,
)


@pytest.fixture(autouse=True)
def no_maps_root(monkeypatch):
    monkeypatch.delenv("NUPLAN_MAPS_ROOT", raising=False)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("nuplan")
    write_map(root / "maps")
    write_log(root / "nuplan-v1.1" / "splits" / "mini")
    return root


@pytest.fixture
def files(written, tmp_path):
    """A log and its map, in the devkit's layout, under a name that a careless URI would cut short."""
    root = shutil.copytree(written, tmp_path / "my 100% #1 data")
    return root / "nuplan-v1.1" / "splits" / "mini" / f"{LOG}.db", root / "maps" / CITY / VERSION / "map.gpkg"


def first_scene(path, **options):
    return driving.load_scenes(path, limit=1, **options)[0]


def local(points):
    return to_local(np.asarray(points)[..., :2], ORIGIN)


def test_a_log_is_cut_into_scenes(files):
    scenes = driving.load_scenes(files[0].parent)
    assert [(scene.id, scene.log, scene.steps) for scene in scenes] == [(LOG, LOG, 150), (f"{LOG}+1", LOG, 150)]
    first, second = scenes
    np.testing.assert_allclose(to_local(first.ego[20, :3], ORIGIN), [16, 0, 0], atol=1e-6)
    np.testing.assert_allclose(second.human[0], first.human[-1], atol=1e-6)
    np.testing.assert_allclose(first.ego[:, 3], 8.0, atol=1e-6)
    tracks = first.tracks
    assert tracks.ids.tolist() == ["00000000000000a1", "00000000000000b2"] and tracks.kind.tolist() == [0, 3]
    assert tracks.size.tolist() == [[7.0, 2.5, 3.0], [0.4, 0.3, 0.7]] and tracks.valid.sum(1).tolist() == [221, 171]
    np.testing.assert_allclose(to_local(tracks.states[:, 50, :3], ORIGIN), [[70, 0, 0], [100, -3, 1]], atol=1e-6)
    np.testing.assert_allclose(tracks.states[:, 50, 3:], [[8 * np.cos(0.5), 8 * np.sin(0.5)], [0, 0]])


def test_signals_guard_their_connectors(files):
    scene = first_scene(files[0])
    (lane,) = scene.signals.lane
    np.testing.assert_allclose(local(scene.road_map.lanes.centre[lane]), [[60, 0], [80, 0]], atol=1e-4)
    expected = [SignalState.RED, SignalState.GREEN, SignalState.GREEN, SignalState.UNKNOWN]
    assert scene.signals.states[0, [19, 20, 99, 100]].tolist() == expected


@pytest.mark.parametrize("srs", [4326, 32617])
def test_the_map(tmp_path, srs):
    road_map, connectors = CityMap(write_map(tmp_path, srs)).around(ORIGIN[None])
    lanes = road_map.lanes
    assert connectors == {11: 6, 12: 7, 13: 8} and lanes.in_junction.tolist() == [False] * 6 + [True] * 3
    assert lanes.links.tolist() == [[0, 6], [1, 7], [1, 8], [6, 2], [7, 3], [8, 5]]
    assert lanes.neighbours.T.tolist() == [[-1, 0, -1, 2, -1, -1, -1, 6, -1], [1, -1, 3, -1, -1, -1, 7, -1, -1]]
    np.testing.assert_array_equal(lanes.speed_limit, [11, 11, 13, 13, np.nan, 5, 12, 12, np.nan])
    assert np.flatnonzero(lanes.kind == LaneKind.BICYCLE).tolist() == [5, 8]
    assert lanes.marks[[1, 7]].tolist() == [[LaneMark.DASHED_WHITE, LaneMark.SOLID_WHITE], [LaneMark.NONE] * 2]
    np.testing.assert_allclose(local(lanes.right[1]), [[-50, -1.75], [60, -1.75]], atol=1e-4)
    stops = [[[57, 5.25], [57, 1.75]], [[57, 1.75], [57, -1.75]], [[83, 5.25], [83, 8.75]]]
    np.testing.assert_allclose(local(road_map.stop_lines), stops, atol=1e-4)
    assert road_map.stop_sign.tolist() == [False, False, True]

    def kinds_at(x, y):
        inside = shapely.contains_xy([shapely.Polygon(local(ring)) for ring in road_map.areas], x, y)
        return set(road_map.area_kind[inside].tolist())

    assert kinds_at(5, 15) == {AreaKind.ROAD} and kinds_at(61, 0) == {AreaKind.JUNCTION, AreaKind.CROSSWALK}
    assert kinds_at(15, -15) == {AreaKind.CAR_PARK} and kinds_at(24, -15) == set(), "the car park has an island"
    assert kinds_at(250, 0) == {AreaKind.ROAD} and kinds_at(400, 0) == set(), "the map is cropped"


def test_projection_against_pyproj():
    """The values are from pyproj 3.7.2: a place in each of nuPlan's cities, and one south of the equator."""
    cases = [
        (32617, (-79.95, 40.41), (589090.14393, 4473794.045508)),
        (32619, (-71.04, 42.34), (331951.039931, 4689542.580412)),
        (32611, (-115.17, 36.11), (664712.824115, 3997699.687481)),
        (32648, (103.79, 1.3), (365381.654777, 143721.56048)),
        (32756, (151.2, -33.87), (333510.650081, 6250800.241184)),
    ]
    for epsg, degrees, metres in cases:
        np.testing.assert_allclose(to_utm(np.array([degrees]), epsg)[0], metres, rtol=0, atol=1e-5)


def test_benchmark(files, tmp_path):
    maps = files[1].parents[2].rename(tmp_path / "elsewhere")
    results = driving.bench(files[0], "log-replay", maps=maps, out=tmp_path / "run", workers=1, progress=False)
    assert results["counts"]["ok"] == 2 and results["summary"]["cls"] > 0.95
    assert [scene.id for scene in driving.load_scenes(tmp_path / "run")] == [LOG, f"{LOG}+1"]


def test_other_egos(files):
    scenes = driving.load_scenes(files[0], other_egos=True, only="a1")
    assert [(scene.id, scene.log) for scene in scenes] == [(f"{LOG}{k}_00000000000000a1", LOG) for k in ("", "+1")]
    assert scenes[0].vehicle.length == pytest.approx(7.0) and "ego" in scenes[0].tracks.ids


def test_sensors(files):
    log = files[0]
    blobs = log.parents[2] / "sensor_blobs" / LOG
    image, sweep = blobs / "CAM_F0" / "340.jpg", blobs / "MergedPointCloud" / "3.pcd"
    for file in (image, sweep):
        file.parent.mkdir(parents=True)
        file.touch()
    sensors, scene = read_sensors(log), driving.load_scenes(log)[1]
    times = sensors.times_of(scene)
    assert sensors.image_at("CAM_F0", times[20]) == image and sensors.image_at("CAM_F0", times[21]) is None
    assert sensors.lidar == {1000 * (FIRST_STAMP + 150_000): sweep}
    (camera,) = sensors.cameras
    np.testing.assert_allclose(camera.project([11.7, 0, 1.85]), [960, 560, 10], atol=1e-6)
    lidar = sensors.poses_at(times[20:21])[0] @ sensors.lidar_pose
    np.testing.assert_allclose(lidar[:3, 3], [*scene.ego[20, :2], 230], atol=1e-6, rtol=0)
    change(log, ("UPDATE camera SET rotation = ?", (b"cos\ngetcwd\n(tR.",)))
    with pytest.raises(InputError, match=rf"{LOG}\.db .* names 'os\.getcwd'"):
        read_sensors(log)


def test_missing_frames(files):
    whole = first_scene(files[0])
    change(files[0], ("DELETE FROM lidar_pc WHERE token BETWEEN ? AND ?", (token(60), token(63))))
    bridged = first_scene(files[0])
    np.testing.assert_allclose(bridged.ego, whole.ego, atol=1e-6, rtol=0)
    np.testing.assert_allclose(bridged.tracks.states, whole.tracks.states, atol=1e-6, rtol=0)
    change(files[0], ("DELETE FROM lidar_pc WHERE token BETWEEN ? AND ?", (token(60), token(90))))
    with pytest.warns(UserWarning, match="skipped: no future: the log has no frames for over 1 s"):
        assert [scene.id for scene in driving.load_scenes(files[0])] == [f"{LOG}+1"]


def test_a_long_log_with_many_tracks_is_read_in_parts(tmp_path):
    """Whole, its 3,000 steps of 6,000 tracks would take 700 MB."""
    write_map(tmp_path / "maps")
    path = write_log(tmp_path, seconds=300)
    change(
        path,
        ("INSERT INTO track SELECT ego_pose_token, ?, 1, 1, 1 FROM lidar_pc", (token(2),)),
        "INSERT INTO lidar_box SELECT token, ego_pose_token, 588000, 4475100, 0, 0, 0, 0 FROM lidar_pc",
    )
    tracemalloc.start()
    refs = list_scenes(path).refs
    scene = Loader().load(refs[3])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(refs) == 20 and len(scene.tracks) == 223 and peak < 30e6


def test_a_missing_map_is_named_with_its_place(files, cli):
    log, road = files
    hidden = road.rename(road.with_name("hidden"))
    refused = cli("bench", log.parent)
    assert refused.returncode == 2 and f"needs the map {CITY}" in refused.stderr and f"at {road}," in refused.stderr
    (row,) = driving.info(log)
    assert (row["status"], row["seconds"], row["ego_metres"], row["lanes"]) == ("skipped", 40.0, 319.6, None)
    hidden.rename(road)
    (row,) = driving.info(log)
    assert (row["status"], row["lanes"], row["scenes"], row["agents"]) == ("ok", 9, 2, 2)


def test_where_maps_are_found(files, tmp_path, monkeypatch):
    log, road = files
    expected, maps = scene_hash(first_scene(log)), road.parents[2]
    moved = tmp_path / "download" / "nuplan-maps-v1.0" / CITY.upper() / "10.1" / "MAP.GPKG"
    moved.parent.mkdir(parents=True)
    shutil.copy(road, moved)
    with pytest.raises(InputError, match="needs the map"):
        first_scene(log, maps=tmp_path / "nothing")
    shutil.rmtree(maps)
    assert scene_hash(first_scene(log, maps=tmp_path / "download")) == expected
    monkeypatch.setenv("NUPLAN_MAPS_ROOT", str(moved.parents[2]))
    assert scene_hash(first_scene(log)) == expected


def test_maps_that_do_not_fit(files):
    log, road = files
    change(log, "UPDATE ego_pose SET x = x + 5000")
    with pytest.raises(InputError, match=r"map\.gpkg has no lane near the drive"):
        first_scene(log)
    change(road, "UPDATE gpkg_spatial_ref_sys SET organization_coordsys_id = 3857")
    assert len(CityMap(road)) == 9, "its definition still says longitude and latitude"
    change(road, "UPDATE gpkg_spatial_ref_sys SET definition = 'PROJCS[]'")
    with pytest.raises(InputError, match=r"map\.gpkg .* is in EPSG:3857"):
        CityMap(road)


def test_other_databases_are_passed_over(files):
    log = files[0].rename(files[0].with_name("Drive.DB"))
    write_tables(log.with_name("notes.db"), {"notes": ("text", [])})
    log.with_name("Thumbs.db").write_bytes(b"thumbnails")
    before = sorted(log.parent.iterdir())
    assert [row["id"] for row in driving.info(log.parent)] == ["Drive"]
    assert sorted(log.parent.iterdir()) == before
    with pytest.raises(InputError, match=r"notes\.db is truncated, damaged or not a nuPlan log"):
        driving.info(log.with_name("notes.db"))


@pytest.mark.parametrize("which", [0, 1])
def test_truncated_files_are_named(files, which):
    path = files[which]
    whole = path.read_bytes()
    for size in (0, 50, 5000, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"{path.name} is truncated"):
            first_scene(files[0].parent)


@pytest.mark.parametrize("which", [0, 1])
def test_damaged_files_are_named_or_read(files, which):
    path, rng = files[which], np.random.default_rng(which)
    whole, refused = path.read_bytes(), 0
    for _ in range(24):
        content = np.frombuffer(whole, np.uint8).copy()
        content[rng.integers(len(whole), size=20)] = rng.integers(256, size=20)
        path.write_bytes(content.tobytes())
        try:
            first_scene(files[0])
        except InputError as error:
            assert path.name in str(error) or "no scene can be scored" in str(error) or "near the drive" in str(error)
            refused += 1
    assert refused > 6


def test_wrong_values_are_named_or_read(files):
    rng, refused = np.random.default_rng(0), 0
    columns = [
        {"ego_pose": "x qw", "lidar_pc": "timestamp", "lidar_box": "x yaw vx", "track": "width", "category": "name"}
        | {"traffic_light_status": "lane_connector_id status"},
        {"lanes_polygons": "geom lane_index speed_limit_mps left_boundary_fid", "meta": "value", "boundaries": "geom"}
        | {"baseline_paths": "geom lane_fid", "stop_polygons": "geom lane_fids", "lane_connectors": "exit_lane_fid"},
    ]
    values = [None, "text", b"GP\0\1", -7, 1e300, float("inf"), FIRST_STAMP, 3e6]
    for _ in range(42):
        which = rng.integers(2)
        path, table = files[which], rng.choice(list(columns[which]))
        whole, column, value = path.read_bytes(), rng.choice(columns[which][table].split()), values[rng.integers(8)]
        change(path, (f"UPDATE {table} SET {column} = ? WHERE rowid % 10 = 1", (value,)))
        try:
            first_scene(files[0])
        except InputError as error:
            assert path.name in str(error) or "no scene can be scored" in str(error)
            refused += 1
        path.write_bytes(whole)
    assert refused > 12


def test_real_logs(data):
    rows = {row["id"][-11:]: row for row in driving.info(data / "nuplan")}
    expected = {"00441_00502": (61, 764, 48), "00781_00843": (62, 537, 57), "00808_00872": (64, 387, 35)}
    for key, (seconds, metres, tracks) in (expected | {"01860_01929": (69, 859, 45)}).items():
        row = rows.pop(key)
        assert row["seconds"] == pytest.approx(seconds, abs=0.11) and row["agents"] == tracks
        assert row["ego_metres"] == pytest.approx(metres, abs=0.5) and "needs the map" in row["reason"]
    assert not rows


def test_real_sensors(data):
    sensors = read_sensors(next((data / "nuplan").rglob("*_00808_00872.db")))
    cameras = {camera.name: camera for camera in sensors.cameras}
    assert len(cameras) == 8 and len(sensors.step_times) == 640 and cameras["CAM_F0"].distortion[0] == -0.356123
    yaws = np.degrees([cameras[name].yaw for name in ("CAM_F0", "CAM_L0", "CAM_R0")])
    np.testing.assert_allclose(yaws, [0, 55, -55], atol=3)


def test_real_tracks_move_as_their_velocities_say(data):
    for path in sorted((data / "nuplan").rglob("*.db")):
        recording, errors = NuplanRecording(path, None), []
        for part in range(recording.parts):
            tracks = recording.outline(part, other_egos=True).tracks
            both = tracks.valid[:, 1:] & tracks.valid[:, :-1] & (np.hypot(*tracks.states[:, 1:, 3:].T).T > 5)
            errors += np.hypot(
                *(np.diff(tracks.states[..., :2], axis=1) * 10 - tracks.states[:, 1:, 3:])[both].T
            ).tolist()
            ego = tracks.states[-1][np.hypot(*tracks.states[-1, :, 3:].T) > 5]
            assert np.cos(np.arctan2(ego[:, 4], ego[:, 3]) - ego[:, 2]).min(initial=1) > 0.98
        assert np.percentile(errors, 90) < 2.0
