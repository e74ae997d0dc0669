"""Real Argoverse 2 sensor logs, after py123d's own converter, against our reader."""

from dataclasses import astuple

import numpy as np
import pytest
from py123d_scores import convert, scores

import driving
from driving.logs.lidar import read_sweep

pytestmark = pytest.mark.py123d
WITH_SENSORS = "7fab2350-7eaf-3b7e-a39d-6937a4c1bede"


@pytest.fixture(scope="module")
def logs(data):
    return data / "av2/sensor/val"


@pytest.fixture(scope="module")
def converted(logs, tmp_path_factory):
    return convert(logs, tmp_path_factory.mktemp("converted"))


def test_the_scenes_are_ours(logs, converted):
    ours, theirs = driving.load_scenes(logs), driving.load_scenes(converted)
    assert len(ours) == 3 and [scene.id for scene in ours] == [scene.id for scene in theirs]
    for one, other in zip(ours, theirs):
        assert astuple(other.vehicle) == pytest.approx(astuple(one.vehicle))
        assert np.abs(one.ego - other.ego).max() < 1e-6
        assert np.abs(one.road_map.lanes.centre.points - other.road_map.lanes.centre.points).max() < 1e-6
        assert np.abs(one.tracks.states - other.tracks.states)[one.tracks.kind < driving.AgentKind.CONE].max() < 1e-6
        for name in ("ids", "kind", "size", "valid"):
            assert np.array_equal(getattr(one.tracks, name), getattr(other.tracks, name)), name
        for name in ("links", "neighbours", "in_junction", "kind"):
            assert np.array_equal(getattr(one.road_map.lanes, name), getattr(other.road_map.lanes, name)), name


def test_each_log_has_our_scores(logs, converted, tmp_path):
    planners = ("log-replay", "pdm-closed", "idm", "constant-velocity")
    ours, theirs = (scores(scenes, planners, tmp_path / "run") for scenes in (logs, converted))
    assert len(ours) == 48 and min(ours.values()) < 0.3 and theirs == pytest.approx(ours, abs=0.02)


def test_calibration_and_lidar_are_ours(logs, converted, monkeypatch):
    from py123d.common.runtime import dataset_paths

    monkeypatch.setattr(
        dataset_paths, "_global_dataset_paths", dataset_paths.DatasetPaths(av2_data_root=logs.parents[1])
    )
    ours = driving.load_sensor_log(logs / WITH_SENSORS)
    theirs = driving.load_sensor_log(converted / "logs/av2-sensor_val" / WITH_SENSORS)
    cameras = {camera.name: camera for camera in ours.cameras}
    assert len(theirs.cameras) >= 8
    for camera in theirs.cameras:
        assert np.allclose(camera.intrinsics, cameras[camera.name].intrinsics) and not camera.distortion
        assert np.abs(camera.extrinsics - cameras[camera.name].extrinsics).max() < 0.021  # in the ground's height
    assert len(ours.lidar) == 2 and list(theirs.lidar) == list(ours.lidar)
    for time in ours.lidar:
        assert np.array_equal(read_sweep(ours.lidar[time])[0], read_sweep(theirs.lidar[time])[0])
        one, other = (log.poses_at([time]) @ log.lidar_pose for log in (ours, theirs))
        assert np.abs(one - other).max() < 1e-6
