import sys

import numpy as np
import pytest
from PIL import Image

import driving
from driving import InputError
from driving.eval.report import video
from tests.builders import mover, straight_scene

SCENE = straight_scene([mover(30)])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def box_in(scenes=SCENE, **options):
    """The middle column and the width of the car's back, through a lens whose focal length is 257.5 pixels."""
    driving.render(scenes, "view.png", view="camera", palette="rap", width=320, progress=False, **options)
    red, green, blue = np.asarray(Image.open("view.png"), int)[99].T
    (columns,) = np.nonzero((green > 2 * red) & (blue > 150))
    return columns.mean(), len(columns)


def test_shift_and_yaw_move_the_camera_to_the_left():
    assert box_in() == pytest.approx((159.5, 2 * 257.5 / 26), abs=1)
    assert box_in(shift=2)[0] == pytest.approx(159.5 + 2 * 257.5 / 26, abs=1)
    turn = np.radians(10)  # about the rear axle, 2 m behind the camera
    assert box_in(yaw=-10)[0] == pytest.approx(159.5 - 257.5 * 28 * np.sin(turn) / (28 * np.cos(turn) - 2), abs=1)
    assert box_in(start=1.3)[1] == pytest.approx(2 * 257.5 / 13, abs=1)


class Slow:
    def plan(self, observation):
        return np.outer(0.5 * np.arange(1, 9), [3.0, 0.0, 0.0])


@pytest.mark.parametrize("mode", ["closed-loop", "one-shot"])
def test_a_run_shows_the_planners_drive(mode):
    scene = straight_scene([mover(30, vx=5)], speed=5.0)
    driving.bench([scene], Slow(), mode=mode, limit=1, out="run", progress=False)
    assert box_in("run", start=0) == box_in(scene) and box_in("run", start=3)[1] < box_in(scene, start=3)[1] - 1
    assert driving.render("run", "run.png", progress=False)["driver"] == "Slow"


def test_films_have_a_frame_for_each_step(tmp_path):
    imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
    for name in ("a film.GIF", "new/-a film.mp4"):
        assert driving.render(SCENE, name, width=121, seconds=1.2, progress=False)["frames"] == 12
    with Image.open("a film.GIF") as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (12, (192, 71), 100)
        first = np.asarray(gif.convert("RGB"), int)
    header, *frames = imageio_ffmpeg.read_frames("new/-a film.mp4")
    assert (len(frames), header["size"], header["fps"]) == (12, (192, 72), 10)
    assert np.abs(np.frombuffer(frames[0], np.uint8).reshape(72, 192, 3)[:71] - first).mean() < 8
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["-a film.mp4", "a film.GIF"]


def test_the_command_lets_the_expert_drive_a_scene_without_a_log(cli, tmp_path):
    arguments = "--rig", "surround", "--camera", "Back", "--camera", "front", "--width", 120, "--start", 2
    done = cli("render", "hazards", "--only", "Accident", "--out", "a.png", *arguments)
    assert done.returncode == 0 and "Accident, driven by expert" in done.stdout
    assert Image.open(tmp_path / "a.png").size == (310, 70)


def test_bad_requests_are_named_and_write_nothing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    monkeypatch.setattr(video, "MAX_GIF_PIXELS", 1_000_000)
    for out, options, message in (
        ("a.jpg", {}, r"\.png, \.gif or \.mp4"),
        ("a.mp4", {}, r"pip install .*\[video\]"),
        ("a.gif", {}, "--seconds"),
        ("a.png", {"start": 11}, "at most 10"),
        ("a.png", {"shift": float("nan")}, "--shift"),
        ("a.png", {"view": "side"}, "birds-eye"),
        ("a.png", {"cameras": ["rear"]}, "no --camera 'rear'. Use front"),
        (f"{sys.executable}/a.png", {}, "cannot write"),
    ):
        with pytest.raises(InputError, match=message):
            driving.render(SCENE, out, progress=False, **options)
    assert not list(tmp_path.iterdir())
