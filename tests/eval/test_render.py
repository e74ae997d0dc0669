import sys

import numpy as np
import pytest
from PIL import Image

import driving
from driving import InputError
from driving.eval.report import video
from driving.eval.report.overlay import PLAN_COLOUR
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


def picture(scenes, **options):
    driving.render(scenes, "view.png", width=320, progress=False, **options)
    return np.asarray(Image.open("view.png"))


class ToTheLeft:
    def plan(self, observation):
        return np.outer(np.arange(1, 9), [2.5, 0.5, 0.0]) + np.array([0.0, 0.0, 0.2])


@pytest.mark.parametrize("mode", ["closed-loop", "one-shot"])
def test_the_plan_is_drawn_where_it_lies_in_each_view(mode):
    driving.bench([straight_scene(speed=5.0)], ToTheLeft(), mode=mode, limit=1, out="run", progress=False)
    for shift in (0.0, 2.0):  # the plan ends 20 m ahead and 4 m to the left of the drive
        rows, columns = np.nonzero((picture("run", view="birds-eye", shift=shift) == PLAN_COLOUR).all(2))
        end = columns[rows == rows.min()].mean(), rows.min()
        assert end == pytest.approx((159.5 - (4 - shift) * 320 / 70, 194.5 - 20 * 320 / 70), abs=2)
        rows, columns = np.nonzero((picture("run", view="camera", shift=shift) == PLAN_COLOUR).all(2))
        end = columns[rows == rows.min()].mean(), rows.min()
        assert end == pytest.approx(driving.load_rig("front")[0].resized(320).project([20, 4 - shift, 0])[:2], abs=2)
    assert not (picture("run", view="camera", yaw=180) == PLAN_COLOUR).all(2).any()


def test_the_overlay_adds_the_time_and_the_ids_of_agents_in_sight_and_can_be_left_out():
    def changed(agents, **options):
        scene = straight_scene(agents)
        bare = picture(scene, view="camera", overlay=False, **options)
        return bare, (picture(scene, view="camera", **options) != bare).any(2)

    bare, with_car = changed([mover(30)])
    camera = driving.load_rig("front")[0].resized(320)
    assert (bare == driving.Rasterizer(camera, palette="natural").draw(SCENE)[camera.name]).all()
    time = changed([])[1]
    assert time[:13, :20].all() and not time[13:].any()
    rows, columns = np.nonzero(with_car & ~time)
    assert columns.mean() == pytest.approx(159.5, abs=1) and 70 < rows.min() < rows.max() < 99
    assert (changed([mover(30), mover(-30)])[1] == with_car).all()
    assert (picture(SCENE, start=1)[:13, :20] != picture(SCENE)[:13, :20]).any()


def test_videos_have_a_frame_for_each_step(tmp_path):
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
