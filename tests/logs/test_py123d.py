import importlib
import importlib.util
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import shapely

import driving
from driving import AgentKind, AreaKind, InputError, SignalState
from driving.logs.readers import open_recording
from driving.reconstruction.footage import load_footage, survey_log
from driving.scene.road_map import LaneMark
from driving.support.progress import Progress

needs_py123d = pytest.mark.py123d


@pytest.fixture
def files():
    return importlib.import_module("tests.py123d_files")


@pytest.fixture
def root(files, tmp_path):
    """A data root with the city's map."""
    files.write_map(tmp_path / "data root")
    return tmp_path / "data root"


def bench(scenes, planner, tmp_path, **options):
    return driving.bench(scenes, planner, out=tmp_path / "run", overwrite=True, workers=1, progress=False, **options)


def track(scene, name):
    return scene.tracks.select(scene.tracks.ids == name)


def rewrite(path, change):
    with pa.OSFile(str(path)) as file:
        table = change(pa.ipc.open_file(file).read_all())
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)


def test_without_the_library_a_log_names_the_extra(tmp_path, monkeypatch):
    log, find_spec = tmp_path / "logs/val/one", importlib.util.find_spec
    log.mkdir(parents=True)
    (log / "sync.arrow").touch()
    monkeypatch.delitem(sys.modules, "py123d", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "py123d" else find_spec(name))
    for read, path in ((driving.load_scenes, tmp_path), (driving.load_rig, log), (driving.load_sensor_log, log)):
        with pytest.raises(InputError, match=r"pip install '\.\[py123d\]'"):
            read(path)


@needs_py123d
def test_other_scenes_do_not_import_the_library(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = cli("data", "info", "demo", "--limit", 1)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (
        result.returncode == 0 and "driving.logs.readers" in imported and not imported & {"py123d", "scipy.interpolate"}
    )


@needs_py123d
def test_a_log_on_a_citys_map(files, root):
    log = files.write_log(root)
    for scenes in (root, root / "logs", log.parent, log, log / "sync.arrow"):
        (scene,) = driving.load_scenes(scenes)
        assert (scene.id, scene.steps) == ("log", 100)
    car, origin = scene.vehicle, files.ORIGIN[:2]
    assert (car.width, car.front, car.rear, car.wheelbase, car.height) == pytest.approx((1.9, 3.7, 0.9, 2.8, 1.6))
    assert scene.ego[20, :4] == pytest.approx([origin[0] + 16, origin[1], 0, 8], abs=1e-6)
    assert scene.tracks.ids.tolist() == ["cone", "truck"] and not scene.tracks.z.any()
    assert scene.tracks.kind.tolist() == [AgentKind.CONE, AgentKind.VEHICLE]
    assert scene.tracks.valid.sum(1).tolist() == [71, 121] and scene.tracks.size[1].tolist() == [7, 2.5, 3]

    lanes, road_map = scene.road_map.lanes, scene.road_map  # 1, 2, 3, 4, 5, 11 and 12; lane 9 is too far
    assert lanes.links.tolist() == [[0, 5], [1, 6], [5, 2], [6, 3]]
    assert lanes.neighbours.tolist() == [[-1, 1], [0, -1], [-1, 3], [2, -1], [-1, -1], [-1, 6], [5, -1]]
    assert np.flatnonzero(lanes.in_junction).tolist() == [5, 6]
    assert np.nan_to_num(lanes.speed_limit, nan=-1).tolist() == [-1, 11, -1, 13, -1, -1, -1]
    assert lanes.marks[:2].tolist() == [[LaneMark.SOLID_YELLOW, LaneMark.DASHED_WHITE], [LaneMark.DASHED_WHITE, 0]]
    stops = [[[57, 5.25], [57, 1.75]], [[57, 1.75], [57, -1.75]], [[83, 5.25], [83, 8.75]]]
    assert np.allclose(road_map.stop_lines[..., :2] - origin, stops) and road_map.stop_sign.tolist() == [0, 0, 1]
    areas = road_map.shapes[len(lanes) :]
    places = {(0, 7): {AreaKind.ROAD}, (70, -8): {AreaKind.JUNCTION}, (20, -20): {AreaKind.CAR_PARK}, (0, -3): set()}
    for place, kinds in {**places, (61, 10): {AreaKind.CROSSWALK}}.items():
        assert set(road_map.area_kind[shapely.contains_xy(areas, *(origin + place))].tolist()) == kinds
    assert scene.signals.lane.tolist() == [6]
    assert scene.signals.states[0].tolist() == [SignalState.RED] * 30 + [SignalState.GREEN] * 70 + [0] * 21


@needs_py123d
def test_a_logs_own_map_with_heights_and_only_lanes(files, tmp_path):
    about = files.about_map("log", heights=True)
    files.write_map(tmp_path, about, files.map_objects(bare=True))
    (scene,) = driving.load_scenes(files.write_log(tmp_path, about=about))
    lanes = scene.road_map.lanes
    assert lanes.links.tolist() == [[0, 5], [1, 6], [5, 2], [6, 3]] and lanes.neighbours[1].tolist() == [0, -1]
    assert np.allclose(track(scene, "truck").z, 230) and np.allclose(scene.route.z, 230)
    assert bench(tmp_path / "logs", "log-replay", tmp_path)["summary"]["cls"] > 0.99


@needs_py123d
def test_only_a_centre_line_that_py123d_derived_is_derived_again(files, tmp_path):
    def lane(name, y, bulge):
        share = np.linspace(0, 1, 1500)
        lines = [[[-50, y + side, 0], [100, y + side, 0]] for side in (1.75, -1.75)]
        lines.append(np.column_stack([150 * share - 50, y + bulge * np.sin(np.pi * share), 0 * share]))
        lines = [files.Polyline3D.from_array(files.ORIGIN + line) for line in lines]
        return files.types.Lane(name, files.types.LaneType.UNDEFINED, *lines)

    files.write_map(tmp_path, objects=[lane(1, 0.0, 0.0), lane(2, 3.5, 0.5)])
    _, road_map = open_recording("py123d", files.write_log(tmp_path)).read(0)
    assert [len(line) for line in road_map.lanes.centre] == [100, 1500]


@needs_py123d
@pytest.mark.parametrize(("rate", "jitter"), [(2, 0.0), (2, 0.05), (10, 0.002), (12, 0.0), (20, 0.0), (25, 0.005)])
def test_any_rate_gives_steps_of_a_tenth(files, root, rate, jitter):
    times = np.arange(12 * rate + 1) / rate
    times[1:-1] += np.random.default_rng(rate).uniform(-jitter, jitter, len(times) - 2)
    (scene,) = driving.load_scenes(files.write_log(root, times=times, travel=lambda t: 2 * t + 0.25 * t * t))
    seconds, truck = np.arange(121) / 10, track(scene, "truck").states[0]
    assert np.abs(scene.ego[:, 0] - files.ORIGIN[0] - 2 * seconds - 0.25 * seconds**2).max() < 0.02
    assert np.abs(truck[:, 0] - files.ORIGIN[0] - 30 - 8 * seconds).max() < 0.02
    assert np.abs(truck[:, 3] - 8).max() < 0.15
    assert np.abs(scene.ego[10:-10, 3] - 2 - 0.5 * seconds[10:-10]).max() < (0.1 if rate == 10 else 0.01)
    assert scene.signals.states[0, [24, 36]].tolist() == [SignalState.RED, SignalState.GREEN]


@needs_py123d
def test_poses_on_a_clock_of_their_own(files, root):
    (scene,) = driving.load_scenes(files.write_log(root, own_clock=np.arange(-1, 13, 0.013)))
    assert np.allclose(scene.ego[:, 0] - files.ORIGIN[0], 0.8 * np.arange(121), atol=1e-4)


@needs_py123d
@pytest.mark.parametrize(("stored", "expected"), [(None, 8.0), (0.0, 8.0), (np.nan, 8.0), (7.5, 7.5)])
def test_velocities_are_the_datasets_own_or_else_derived(files, root, stored, expected):
    (scene,) = driving.load_scenes(files.write_log(root, velocity=stored))
    assert np.allclose(track(scene, "truck").states[0, :, 3:], [expected, 0])
    assert not track(scene, "cone").states[..., 3:].any()


@needs_py123d
def test_every_datasets_labels_have_a_kind():
    from py123d.datatypes.detections.box_detection_label import BOX_DETECTION_LABEL_REGISTRY

    from driving.logs.py123d.boxes import kind_of

    for module in ("registry", "truckdrive.truckdrive_labels"):
        importlib.import_module(f"py123d.parser.{module}")
    kinds = {label: kind_of(label) for label in BOX_DETECTION_LABEL_REGISTRY["DefaultBoxDetectionLabel"]}
    assert list(kinds.values())[1:] == [0, 0, 2, 1, 1, 5, 3, 5, 4, 6, 6]
    for labels in BOX_DETECTION_LABEL_REGISTRY.values():
        for label in labels:
            if "RIDER" in label.name or "CYCLIST" in label.name:
                assert kind_of(label) == AgentKind.BICYCLE, label
            elif "STROLLER" in label.name or label.to_default().name == "PERSON":
                assert kind_of(label) == AgentKind.PEDESTRIAN, label
            elif label.to_default().name == "VEHICLE" and "TRAILER" not in label.name:
                assert kind_of(label) == AgentKind.VEHICLE, label


@needs_py123d
def test_a_long_log_is_read_in_parts_and_a_gap_costs_only_its_scene(files, root, tmp_path):
    times = np.arange(501) / 10
    log = files.write_log(root, times=times[((times < 44) | (times > 47)) & ((times < 5) | (times > 6))])
    (row,) = driving.info(log)
    assert (row["seconds"], row["ego_metres"], row["agents"], row["lanes"], row["scenes"]) == (50, 400, 3, 8, 3)
    results = {scene["id"]: scene for scene in bench(log, "log-replay", tmp_path)["scenes"]}
    assert results["log"]["scores"]["cls"] > 0.99 and results["log+1"]["scores"]["cls"] > 0.99
    assert results["log+2"]["status"] == "skipped" and "no poses or boxes for over 2 s" in results["log+2"]["reason"]
    first, second = (open_recording("py123d", log).read(part)[0].tracks for part in (0, 1))
    assert np.allclose(first.states[:, 150:], second.states[:, :71], rtol=0, atol=1e-6)


@needs_py123d
def test_commands_take_a_data_root(files, root, cli, tmp_path):
    files.write_log(root)
    for command in (("data", "convert", root, "--out", "store"), ("render", root, "--out", "view.png")):
        result = cli(*command)
        assert result.returncode == 0, result.stderr
    assert (tmp_path / "view.png").stat().st_size
    assert np.array_equal(driving.load_scenes(tmp_path / "store")[0].ego, driving.load_scenes(root)[0].ego)
    assert [scene.id for scene in driving.load_scenes(root, other_egos=True)] == ["log", "log_truck"]

    class Stands:
        def plan(self, observation):
            return np.zeros((8, 3))

    assert bench(root, Stands, tmp_path)["summary"]["cls"] == 0


@needs_py123d
def test_a_log_without_a_map_names_the_cause(files, tmp_path, monkeypatch):
    monkeypatch.delenv("PY123D_DATA_ROOT", raising=False)
    root = tmp_path / "root"
    causes = {
        files.write_log(root, "city"): r"has no map: it needs py123d's map of town.*maps/nuplan/nuplan_town\.arrow",
        files.write_log(root, "own", about=files.about_map("own")): r"has no map: its map\.arrow is missing",
        files.write_log(root, "none", about=False, boxes=False): "has no map: py123d recorded none",
    }
    for log, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            bench(log, "idm", tmp_path)
    assert {(row["status"], row["seconds"], "has no map" in row["reason"]) for row in driving.info(root)} == {
        ("skipped", 12, True)
    }
    files.write_map(tmp_path / "elsewhere")
    assert len(driving.load_scenes(root / "logs/val/city", maps=tmp_path / "elsewhere/maps")) == 1
    monkeypatch.setenv("PY123D_DATA_ROOT", str(tmp_path / "elsewhere"))
    assert len(driving.load_scenes(root / "logs/val/city")) == 1
    for objects, cause in (([], "has no lanes"), (list(files.map_objects(bare=True))[-1:], "no lane near the drive")):
        files.write_map(tmp_path / "elsewhere", objects=objects)
        with pytest.raises(InputError, match=cause):
            driving.load_scenes(root / "logs/val/city")


@needs_py123d
def test_logs_that_cannot_be_scored_are_skipped(files, root):
    drone = files.types.EgoStateSE3Metadata("drone", 0.4, 0.4, 0.2, 0.0, files.pose(0, 0, 0), files.pose(0, 0, 0))
    files.write_log(root, "a", boxes=False)
    files.write_log(root, "b", car=drone)
    files.write_log(root, "c", times=np.arange(91) / 10)
    files.write_log(root, "d", times=[0.0])
    causes = ("has no boxes", "drone is not a car", "lasts 9 s", "fewer than two frames")
    found = [(row["status"], cause in row["reason"]) for row, cause in zip(driving.info(root), causes)]
    assert found == [("skipped", True)] * 4


@needs_py123d
def test_damaged_logs_are_named_and_do_not_stop_the_others(files, root, tmp_path):
    about = files.about_map("good")
    files.write_map(root, about)
    good, damaged = files.write_log(root, "good", about=about), {}
    for name in ("sync", "ego_state_se3", "box_detections_se3", "traffic_light_detections", "map"):
        for harm in ("cut", "empty", "lost")[: 2 if name == "map" else 3]:
            file = shutil.copytree(good, good.parent / f"{name}-{harm}") / f"{name}.arrow"
            content, damaged[file.parent.name] = file.read_bytes(), file
            file.unlink() if harm == "lost" else file.write_bytes(content[: len(content) // 2 * (harm == "cut")])
    file = damaged["only a map"] = good.parent / "only a map/sync.arrow"
    file.parent.mkdir()
    shutil.copy(good / "map.arrow", file.parent)
    results = {scene["id"]: scene for scene in bench(root, "log-replay", tmp_path)["scenes"]}
    assert results.pop("good")["scores"]["cls"] > 0.99 and set(results) == set(damaged)
    for name, file in damaged.items():
        assert results[name]["status"] == "failed" and str(file) in results[name]["reason"], results[name]


@needs_py123d
def test_changed_bytes_give_a_scene_or_a_message(files, root):
    log, rng, refused = files.write_log(root), np.random.default_rng(0), 0
    for file in (*log.glob("[sebt]*.arrow"), *root.glob("maps/*/*.arrow")):
        content = file.read_bytes()
        for _ in range(12):
            changed = np.frombuffer(content, np.uint8).copy()
            changed[rng.integers(len(changed), size=6)] = rng.integers(256, size=6)
            file.write_bytes(changed.tobytes())
            try:
                assert np.isfinite(driving.load_scenes(log)[0].ego).all()
            except InputError:
                refused += 1
        file.write_bytes(content)
    assert refused > 10 and len(driving.load_scenes(log)) == 1


@needs_py123d
def test_a_module_that_a_file_names_is_not_imported(files, root, tmp_path, monkeypatch):
    import msgpack

    log = files.write_log(root)
    (tmp_path / "their_labels.py").write_text("Label = None")
    monkeypatch.syspath_prepend(tmp_path)
    about = {b"metadata": msgpack.packb({"box_detection_label_class": "their_labels.Label"})}
    rewrite(log / "box_detections_se3.arrow", lambda table: table.replace_schema_metadata(about))
    with pytest.raises(InputError, match=r"takes its labels from 'their_labels\.Label'"):
        driving.load_scenes(log)
    assert "their_labels" not in sys.modules


@pytest.fixture
def sensor_root(monkeypatch):
    """Sets where py123d looks for nuPlan's own files."""
    from py123d.common.runtime import dataset_paths

    def point_to(folder):
        paths = dataset_paths.DatasetPaths(nuplan_sensor_root=folder)
        monkeypatch.setattr(dataset_paths, "_global_dataset_paths", paths)

    return point_to


class Watcher:
    def __init__(self, camera):
        self.cameras, self.seen = [camera], []

    def plan(self, observation):
        self.seen.append(observation.images["front"])
        return observation.route_ahead(8 * np.arange(1, 9) / 2)


@needs_py123d
@pytest.mark.parametrize(
    ("images", "lidar"), [("path", "ipc_zstd"), ("jpeg_binary", "laz"), ("png_binary", "draco"), ("mp4", "ipc")]
)
def test_images_and_lidar_however_they_are_stored(files, root, tmp_path, sensor_root, images, lidar):
    log = files.write_log(root, photographed=range(18, 26), camera_store_option=images, lidar_codec=lidar)
    sensor_root(root / "originals" if images == "path" else None)
    (camera,) = driving.load_rig(log)
    assert (camera.x, camera.y, camera.z, camera.yaw, camera.pitch) == pytest.approx((1.6, 0, 1.7, 0, 0))
    assert np.allclose(camera.intrinsics, files.LENS.intrinsics.camera_matrix) and camera.distortion == (-0.1, 0.02)

    planner = Watcher(camera)
    sources = [scene["images"] for scene in bench(log, planner, tmp_path, mode="one-shot")["scenes"]]
    assert sources[:3] == ["real", "real", "boxes"]
    for image, step in zip(planner.seen, (20, 25)):
        assert np.abs(image[40, 100].astype(int) - [100, 40, 8 * step]).max() <= (7 if images == "mp4" else 2)

    footage = load_footage(survey_log(log, (), None, (), None), Progress("", visible=False))
    assert [round(photo[..., 2].mean() / 8) for photo in footage.photos] == list(range(18, 26))
    assert [mover.id for mover in footage.survey.movers.moving] == ["truck"] and len(footage.sweeps) == 8
    for points in footage.sweeps.values():
        assert np.abs(points[points[:, 2].argsort()] + footage.survey.origin - files.ORIGIN - files.POST).max() < 0.02


@needs_py123d
@pytest.mark.parametrize(("images", "named"), [("path", ["20.jpg", "21.jpg", "22.jpg"]), ("jpeg_binary", [])])
def test_recovery_data_names_the_real_images_that_are_files(files, root, tmp_path, monkeypatch, images, named):
    log = files.write_log(root, photographed=range(18, 23), camera_store_option=images)
    monkeypatch.setenv("NUPLAN_SENSOR_ROOT", str(root / "originals"))  # for the worker process
    cameras = [driving.load_rig(log)[0].resized(32)]
    driving.augment_scenes(
        log, tmp_path / "data", cameras=cameras, mix={"logged": 1}, density=10, workers=1, progress=False
    )
    tables = map(pyarrow.parquet.read_table, (tmp_path / "data").rglob("*.parquet"))
    paths = [path for table in tables for row in table["real_image_front"].to_pylist() for path in row]
    assert paths and sorted({Path(path).name for path in paths if path}) == named


@needs_py123d
def test_images_that_are_absent_or_damaged_are_named(files, root, tmp_path, sensor_root):
    log = files.write_log(root, photographed=range(18, 26))
    planner = Watcher(driving.load_rig(log)[0])
    for folder, cause in ((None, "in its dataset's folder"), (tmp_path, "which is not in")):
        sensor_root(folder)
        with pytest.raises(InputError, match=rf"18\.jpg, {cause}.*NUPLAN_SENSOR_ROOT"):
            load_footage(survey_log(log, (), None, (), None), Progress("", visible=False))
    assert set(bench(log, planner, tmp_path, mode="one-shot")["image_sources"]) == {"boxes"}

    log = files.write_log(root, "stored", photographed=range(18, 26), camera_store_option="jpeg_binary")
    file, column = log / "camera.pcam_f0.arrow", "camera.pcam_f0.data"
    rewrite(file, lambda table: table.set_column(1, column, pa.array([b"\xff\xd8 lost \xff\xd9"] * len(table))))
    sensors = driving.load_sensor_log(log)
    with pytest.raises(InputError, match=r"camera\.pcam_f0\.arrow is truncated or damaged"):
        sensors.image_at("front", sensors.step_times[20]).read()
    with pytest.raises(InputError, match="has no pinhole camera"):
        driving.load_rig(files.write_log(root, "plain"))
