import json

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import driving
from driving import InputError
from driving.scene.files import scene_hash
from tests.builders import write_av2_forecasting, write_av2_map


def test_forecasting(tmp_path):
    (scene,) = driving.load_scenes(write_av2_forecasting(tmp_path))
    assert (scene.id, scene.start, scene.steps, scene.tracks.ids.tolist()) == ("log", 20, 89, ["17", "4"])
    np.testing.assert_allclose(scene.ego[20, :4], [16, 0, 0, 8], atol=1e-9)
    assert scene.tracks.valid.sum(1).tolist() == [110, 80] and scene.tracks.kind.tolist() == [0, 1]
    assert scene.tracks.z[0, 0] == scene.route.z[0] == 20
    assert scene.route.lanes.tolist() == [0, 1], "the neighbour runs the other way"


def test_other_egos(tmp_path):
    first, second = driving.load_scenes(write_av2_forecasting(tmp_path), other_egos=True)
    assert (second.id, second.log, second.tracks.ids.tolist()) == ("log_17", first.log, ["4", "AV"])
    np.testing.assert_allclose(second.vehicle.centres(second.ego)[:, :2], first.tracks.states[0, :, :2], atol=1e-6)


def test_long_logs_are_cut_back_to_back(tmp_path):
    scenes = driving.load_scenes(write_av2_forecasting(tmp_path, steps=260))
    assert [(scene.id, scene.steps) for scene in scenes] == [("log", 150), ("log+1", 89)]
    assert scenes[0].human[-1, 0] == pytest.approx(scenes[1].human[0, 0])


def test_the_slowed_ends_of_tracks_are_mended(tmp_path):
    path = write_av2_forecasting(tmp_path)
    table = pyarrow.parquet.read_table(path).to_pydict()
    table["position_x"][105:110] = 83.2 + 0.4 * np.arange(1, 6)
    table["velocity_x"][109] = 0.0
    pyarrow.parquet.write_table(pa.table(table), path)
    np.testing.assert_allclose(driving.load_scenes(path)[0].ego[:, 3], 8.0, atol=1e-6)


def test_sensor_boxes_move_from_the_ego_frame_to_the_city(tmp_path):
    """The ego drives west, so a box that is 20 m ahead and 3 m to its right is west and north of it."""
    stamps = 315_000_000_000_000_000 + 100_000_000 * np.arange(120)
    rotation = {"qw": 0.0, "qx": 0.0, "qy": 0.0, "qz": 1.0}
    poses = [
        {"timestamp_ns": t, **rotation, "tx_m": 200.0 - k, "ty_m": 3.5, "tz_m": 20.32} for k, t in enumerate(stamps)
    ]
    box = {"qw": 1.0, "qx": 0.0, "qy": 0.0, "qz": 0.0, "tx_m": 20.0, "ty_m": -3.0, "tz_m": 0.68}
    box |= {"length_m": 9.0, "width_m": 2.5, "height_m": 2.0}
    boxes = [
        {"timestamp_ns": t, "track_uuid": category, "category": category, **box}
        for t in np.delete(stamps, 40)
        for category in ("BUS", "EGO_VEHICLE")
    ]
    write_av2_map(tmp_path / "map" / "log_map_archive_x____PIT_city_1.json")
    pyarrow.feather.write_feather(pa.Table.from_pylist(poses), tmp_path / "city_SE3_egovehicle.feather")
    with pytest.raises(InputError, match="no future"):
        driving.load_scenes(tmp_path)
    pyarrow.feather.write_feather(pa.Table.from_pylist(boxes), tmp_path / "annotations_with_ego.feather")
    (scene,) = driving.load_scenes(tmp_path)
    assert scene.tracks.ids.tolist() == ["BUS"] and scene.tracks.valid.all() and scene.route.lanes.tolist() == [2]
    np.testing.assert_allclose(scene.tracks.states[0, 40, [0, 1, 3, 4]], [140, 6.5, -10, 0], atol=1e-6)
    np.testing.assert_allclose(scene.tracks.z, 20.0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    folder = tmp_path / "my logs"
    path = write_av2_forecasting(folder)
    expected, road = scene_hash(driving.load_scenes(path)[0]), folder / "log_map_archive_log.json"
    text = road.read_text().replace("\n", "\r\n")
    road.unlink()
    (folder / "LOG_MAP_ARCHIVE_log.JSON").write_bytes(text.encode(encoding))
    path.rename(folder / "Scenario_log.PARQUET")
    (folder / "._scenario_log.parquet").write_bytes(b"resource fork")
    (folder / "loop").symlink_to(tmp_path)
    assert [scene_hash(scene) for scene in driving.load_scenes(tmp_path)] == [expected]


def test_damaged_tables_are_named_or_read(tmp_path):
    path, rng = write_av2_forecasting(tmp_path), np.random.default_rng(0)
    whole, refused = path.read_bytes(), 0
    for _ in range(150):
        content, at = bytearray(whole), rng.integers(len(whole))
        content[at] ^= 1 + rng.integers(255)
        path.write_bytes(content[: at if rng.random() < 0.2 else None])
        try:
            driving.load_scenes(path)
        except InputError as error:
            assert path.name in str(error) or "no scene can be scored" in str(error)
            refused += 1
    assert refused > 30


def test_damaged_maps_are_named_or_read(tmp_path):
    path, rng = write_av2_forecasting(tmp_path), np.random.default_rng(0)
    road = tmp_path / "log_map_archive_log.json"
    whole, refused = road.read_text(), 0
    for _ in range(200):
        node = content = json.loads(whole)
        while True:
            key = rng.choice(list(node)).item() if isinstance(node, dict) else int(rng.integers(len(node)))
            if not isinstance(node[key], (dict, list)) or not node[key] or rng.random() < 0.2:
                break
            node = node[key]
        node[key] = [None, [], {}, "text", 1e300, 3e6, -7, float("nan")][rng.integers(8)]
        road.write_text(json.dumps(content))
        try:
            driving.load_scenes(path)
        except InputError as error:
            assert road.name in str(error) or "no route" in str(error)
            refused += 1
    assert refused > 80


def test_real_logs(data):
    rows = {row["id"][:8]: row for row in driving.info(data / "av2")}
    assert {key for key, row in rows.items() if row["status"] != "ok"} == {"0a0af725", "98bbb3ab"}
    assert [rows[key]["lanes"] for key in ("0a1e6f0a", "3b3570b4", "7fab2350")] == [71, 150, 183]
    sizes = [(rows[key]["seconds"], rows[key]["agents"]) for key in ("0a1e6f0a", "7fab2350", "adcf7d18")]
    assert sizes == [(10.9, 57), (15.5, 114), (15.5, 146)]


def test_real_benchmark(data, tmp_path):
    means = {}
    for planner in ("log-replay", "pdm-closed", "constant-velocity"):
        results = driving.bench(data / "av2", planner, out=tmp_path / planner, progress=False)
        assert results["counts"] == {"ok": 9, "failed": 0, "skipped": 2}
        means[planner] = results["summary"]["cls"]
    assert means["log-replay"] >= 0.85 and means["pdm-closed"] >= 0.80 and means["constant-velocity"] < 0.65
