"""What a run keeps in the cache gives the same results, and is not used once its inputs have changed."""

import dataclasses
import shutil

import numpy as np
import pytest

import driving
from driving.eval.modes import human_results
from driving.logs import av2_forecasting, log_cache
from driving.scene.files import scene_hash


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The kernels stay where they are."""
    monkeypatch.chdir(tmp_path)
    for module in (human_results, log_cache):
        monkeypatch.setattr(module, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def test_a_human_drives_once_for_each_scene_and_setting(cache, demo, monkeypatch):
    drives, drive_along = [], driving.VectorSimulator.drive_along
    monkeypatch.setattr(driving.VectorSimulator, "drive_along", lambda *a: (drives.append(len(a[0])), drive_along(*a)))
    planner = driving.load_planner("constant-velocity")

    def humans(scenes, **options):
        drives.clear()
        results = driving.bench(scenes, planner, progress=False, **options)
        return [(entry["human"], entry["human_events"]) for entry in results["scenes"]], sum(drives)

    first, count = humans(demo[:2])
    assert count == 2 and humans(demo[:2], seed=5, perturb=1.0) == (first, 0)
    for options in ({"traffic": "idm"}, {"suite_version": 1}, {"max_agents": 3}):
        assert humans(demo[:2], **options)[1] == 2
    shifted = dataclasses.replace(demo[0], ego=demo[0].ego + 30 * np.eye(1, 11, 1))
    changed, count = humans([shifted, demo[1]])
    assert count == 1 and changed[0] != first[0] and changed[0][1] and humans([shifted]) == (changed[:1], 0)
    for file in cache.rglob("*.json"):
        file.write_text("[1,")
    assert humans(demo[:2]) == (first, 2)


def test_a_slow_log_is_read_once_until_its_files_change(cache, data, monkeypatch):
    shutil.copytree(data / "av2/motion-forecasting/val", "logs", copy_function=shutil.copyfile)
    reads, read = [], av2_forecasting.read
    monkeypatch.setattr(av2_forecasting, "read", lambda path: (reads.append(path), read(path))[1])
    monkeypatch.setattr(log_cache, "_WORTH_KEEPING", 0.0)

    def hashes():
        return [scene_hash(scene) for scene in driving.load_scenes("logs")]

    first = hashes()
    assert hashes() == first and len(reads) == 1
    (road_map,) = reads[0].parent.glob("*.json")
    road_map.write_text(road_map.read_text().replace('"VEHICLE"', '"BUS"'))
    assert hashes() != first and len(reads) == 2 and len(list(cache.rglob("*.npz"))) == 2
    monkeypatch.setattr(log_cache, "_MOST_BYTES", int(1.5 * next(cache.rglob("*.npz")).stat().st_size))
    road_map.write_text(road_map.read_text().replace('"BUS"', '"VEHICLE"'))
    assert hashes() == first and len(list(cache.rglob("*.npz"))) == 1
