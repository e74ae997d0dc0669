import numpy as np
import pytest
from rasterizer_geometry import DEPTH_SLACK, PIXEL_SLACK, Check, spoilt

import driving
from driving.logs.rigs import load_sensor_log

LOG = "av2/sensor/val/7fab2350-7eaf-3b7e-a39d-6937a4c1bede"


@pytest.fixture(scope="module")
def check(data):
    return Check(data / LOG)


def test_depth_reaches_no_further_than_the_lidar(check):
    excess = check.depth_excess(check.scene)
    assert len(excess) > 10_000 and (excess <= DEPTH_SLACK).mean() >= 0.95
    assert (check.depth_excess(spoilt(check.scene, turn=np.pi / 2)) <= DEPTH_SLACK).mean() < 0.95


def test_masks_end_at_the_projected_corners(check):
    errors = check.bound_errors(check.scene, 25)
    assert len(errors) > 100 and (errors <= PIXEL_SLACK).mean() >= 0.95


@pytest.mark.parametrize("change", [{"scale": 2.0}, {"turn": np.pi / 2}, {"turn": 0.2}])
def test_wrong_boxes_fail(check, change):
    assert (check.bound_errors(spoilt(check.scene, **change), 100) <= PIXEL_SLACK).mean() < 0.95


def test_a_planar_pose_stands_about_as_the_real_car_did(data, check):
    scene, sensors = check.scene, load_sensor_log(data / LOG)
    steps, draw = range(20, len(scene.ego), 10), driving.Rasterizer(driving.Camera("front", 160, 90)).draw_layers
    planar, real = draw(scene, steps), draw(scene, steps, sensors.poses_at(sensors.times_of(scene)[steps]))
    ratio = planar["front"].depth[:, 70, 80] / real["front"].depth[:, 70, 80]
    assert np.abs(ratio - 1).max() < 0.1
