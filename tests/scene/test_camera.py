from dataclasses import asdict, astuple

import numpy as np
import pytest

from driving import Camera, InputError
from driving.scene.camera import BirdsEye


def random_camera(seed):
    random = np.random.default_rng(seed)
    numbers = random.uniform([0.5, -2, -2, 0, -3, -1.5, -3, 0.7], [2.5, 2, 2, 3, 3, 1.5, 3, 1.4])
    return Camera("any", 640, 400, *numbers, tuple(random.uniform(-30, 30, 2)), tuple(random.uniform(-0.1, 0.1, 8)))


def test_projection_by_hand():
    camera = Camera("left", 201, 101, yaw=np.pi / 2, x=1, y=0, z=2)
    np.testing.assert_allclose(camera.project([[1, 10, 2], [6, 10, 0]]), [[100, 50, 10], [150.25, 70.1, 10]])
    assert Camera("down", pitch=0.1).project([100, 0, 1.6])[1] < 224.5
    assert Camera("rolled", roll=0.1).project([100, -20, 1.6])[1] < 224.5, "with its right side down, the right rises"
    bent = Camera("bent", 201, 101, x=0, z=0, distortion=(-0.4, 0, 0.01))
    np.testing.assert_allclose(bent.project([10, -5, 0])[:2], [100 + 100.5 * 0.45, 50 + 100.5 * 0.0025])


@pytest.mark.parametrize("camera", [*map(random_camera, range(20)), Camera("down", yaw=0.4, pitch=np.pi / 2)])
def test_matrices_and_fields_give_the_same_camera(camera):
    again = Camera.from_matrices(
        "any", camera.width, camera.height, camera.intrinsics, camera.extrinsics, camera.distortion
    )
    np.testing.assert_allclose(np.hstack(astuple(again)[1:]), np.hstack(astuple(camera)[1:]), atol=1e-9)
    assert {Camera(**asdict(camera))} == {camera}


@pytest.mark.parametrize("seed", range(5))
def test_cropping_and_resizing_move_pixels_as_an_image_library_would(seed):
    camera = random_camera(seed)
    points = np.random.default_rng(seed).uniform([-2, -2, 5], [2, 2, 9], (20, 3))
    points = points @ camera.extrinsics[:3, :3].T + camera.extrinsics[:3, 3]
    expected = (camera.project(points)[:, :2] - (40, 100) + 0.5) * (0.25, 0.5) - 0.5
    np.testing.assert_allclose(camera.cropped(40, 100, 400, 200).resized(100, 100).project(points)[:, :2], expected)
    assert camera.resized(320).height == 200


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Camera("a", 0), "from 1 to 8192"),
        (lambda: Camera("a", 10.5), "whole width"),
        (lambda: Camera("a", fov=90), "radians"),
        (lambda: Camera("a", z="high"), "'a': z"),
        (lambda: Camera(""), "needs a name"),
        (lambda: Camera("a", distortion=[0.1] * 9), "at most k1"),
        (lambda: Camera("a").cropped(700, 0, 200, 100), "does not fit in 800 x 450"),
        (lambda: Camera.from_matrices("a", 9, 9, np.eye(3), np.diag([1, 1, -1, 1])), "rotation"),
        (lambda: Camera.from_matrices("a", 9, 9, np.ones((3, 3)), np.eye(4)), "fx, 0, cx"),
        (lambda: BirdsEye(scale=0), "pixels a metre"),
    ],
)
def test_bad_views_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
