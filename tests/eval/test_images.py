"""What a planner's cameras show in each mode."""

import json
from dataclasses import replace

import numpy as np
import pytest

import driving
from driving import Camera, InputError
from driving.logs.rigs import load_rig
from driving.rasterizer.photos import enclosing_pinhole, retaken
from driving.scene.camera import BirdsEye
from tests.builders import mover, straight_scene
from tests.sensor_files import CAMERA, write_sensor_log

AHEAD = np.outer(0.5 * np.arange(1, 9), [5.0, 0.0, 0.0])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Watching:
    def __init__(self, *cameras):
        self.cameras, self.seen = cameras, {}

    def plan(self, observation):
        self.seen[observation.scene_id] = observation.images
        return AHEAD


class Braking:
    """It stops when a box's back, in RAP's cyan, is wide enough."""

    cameras = (Camera("front", 160, 90),)

    def plan_batch(self, observations):
        rows = [observation.images["front"][48].astype(int) for observation in observations]
        near = [(row[:, 1] > 2 * row[:, 0] + 20).sum() > 7 for row in rows]
        return [driving.Control(-6.0 * (stop and seen.speed > 0.5), 0.0) for stop, seen in zip(near, observations)]


def test_a_planner_drives_by_its_camera_in_closed_loop():
    scenes = [straight_scene([mover(60)], id="blocked"), straight_scene(id="free")]
    results = driving.bench(scenes, Braking(), progress=False)
    blocked, free = results["scenes"]
    assert (
        blocked["scores"]["cls_collisions"] == 1
        and 0.3 < blocked["scores"]["cls_progress"] < 0.6 < free["scores"]["cls_progress"]
    )
    assert results["image_sources"] == {"boxes": 2} and "rasterized boxes in 2 scenes" in " ".join(results["notes"])
    without = driving.bench(scenes[:1], "constant-velocity", workers=1, progress=False)
    assert without["scenes"][0]["scores"]["cls_collisions"] == 0
    assert without["image_sources"] == {} and "images" not in without["scenes"][0]


def test_one_shot_shows_the_logs_images_where_it_has_them(tmp_path):
    log = write_sensor_log(tmp_path / "log")
    camera = load_rig(log)[0].cropped(40, 20, 100, 80).resized(50)
    planner = Watching(camera, BirdsEye())
    results = driving.bench(log, planner, mode="one-shot", limit=3, out="run", progress=False)
    assert [entry["images"] for entry in results["scenes"]] == ["real", "real", "boxes"]
    assert json.loads((tmp_path / "run/results.json").read_text())["image_sources"] == {"boxes": 1, "real": 2}
    for name, step in (("log", 20), ("log@0.5", 25)):
        image = planner.seen[name][CAMERA]
        assert image.shape == (40, 50, 3) and planner.seen[name]["birds_eye"].any()
        np.testing.assert_allclose(image[10, 20], [40 + 40.5, 20 + 20.5, 8 * step], atol=2)
    drawn = driving.Rasterizer(camera).draw(driving.load_scenes(log)[0], 30)[CAMERA]
    assert (planner.seen["log@1.0"][CAMERA] == drawn).all() and drawn.any()

    def entries(planner, **options):
        return driving.bench(log, planner, mode="one-shot", limit=3, progress=False, **options)["scenes"]

    assert {entry["images"] for entry in entries(planner, images="boxes")} == {"boxes"}
    assert {entry["images"] for entry in entries(Watching(replace(camera, yaw=1.0)))} == {"boxes"}
    max(log.glob("sensors/cameras/*/*.jpg")).write_bytes(b"\xff\xd8 cut short")
    whole, corrupt, absent = entries(planner, images="real")
    assert (whole["status"], corrupt["status"], absent["status"]) == ("ok", "failed", "skipped")
    assert ".jpg is not a usable image" in corrupt["reason"] and "at this moment" in absent["reason"]


def test_a_photo_is_retaken_through_another_lens():
    wanted = Camera("a", 90, 60, fov=1.0, aspect=1.1, offset=(7, -4), distortion=(-0.3, 0.1), roll=0.1)
    source = enclosing_pinhole(wanted)
    column, row = np.meshgrid(np.arange(source.width), np.arange(source.height))
    image = retaken(np.stack([column, row, row], -1).astype(np.uint8), source, wanted)
    points = np.random.default_rng(0).uniform([20, -7, -2], [22, 7, 5], (50, 3))
    columns, rows = np.rint(wanted.project(points)[:, :2]).astype(int).T
    np.testing.assert_allclose(image[rows, columns, :2], source.project(points)[:, :2], atol=1.3)
    assert image[..., :2].min() > 0 and image[..., 0].max() < source.width - 1, "the source's edge was never needed"


def test_wishes_that_cannot_be_met_are_named():
    seeing = Watching(Camera("front", 16, 9))
    for planner, options, message in (
        (seeing, {"images": "splat"}, "auto, real, boxes"),
        (seeing, {"images": "real"}, "--mode one-shot"),
        (seeing, {"images": "real", "mode": "one-shot"}, "only Argoverse 2 sensor logs, nuPlan"),
        (Watching(), {"images": "real", "mode": "one-shot"}, "lists a driving.Camera"),
        (Watching("front"), {}, "list of driving.Camera"),
        (Watching(Camera("bent", distortion=(-2,))), {}, "folds the image"),
    ):
        with pytest.raises(InputError, match=message):
            driving.bench([straight_scene()], planner, progress=False, **options)
