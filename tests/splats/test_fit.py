"""Fitting, and driving through what was fitted."""

import contextlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet
import pytest
import torch
from PIL import Image

import driving
import driving.envs
from driving.logs.nuplan_sensors import read_sensors
from driving.reconstruction import devices
from driving.reconstruction.loop import Fit
from driving.reconstruction.quality import ssim
from tests import nuplan_files
from tests.sensor_files import CAMERA
from tests.splats.logs import write_kitti, write_rendered_log

QUIET = {"workers": 1, "progress": False}
SMALL = {"settings": {"gaussians": 12_000}, "device": "cpu", **QUIET}
TINY = {"settings": {"gaussians": 2000}, "device": "cpu", "frames": (0, 8), **QUIET}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The log's folder, the splat's, and the fit's figures."""
    folder = tmp_path_factory.mktemp("a splat")
    log = write_rendered_log(folder / "log")
    return log, folder / "splat", driving.fit_splat(log, folder / "splat", hold_out=[30], steps=250, **SMALL)


def moved(scene, name, left):
    states = scene.tracks.states.copy()
    states[scene.tracks.ids == name, :, 1] += left
    return replace(scene, tracks=replace(scene.tracks, states=states))


def error(first, second, mask=...):
    return np.abs(first.astype(int) - second)[mask].mean()


def test_moving_a_cars_track_moves_it_and_leaves_no_ghost(fitted):
    log, folder, figures = fitted
    (scene,), cameras = driving.load_scenes(log), driving.load_rig(log)
    assert figures["objects"] == 1 and figures["held_out"]["psnr"] > 24
    boxes, splat = driving.Rasterizer(cameras, palette="natural"), driving.Rasterizer(cameras, splat=folder)
    scenes, car = (scene, moved(scene, "moving", -3.5)), scene.tracks.ids.tolist().index("moving")
    (was, _, _, old), (now, _, _, new) = (boxes.draw_layers(one, 36)[CAMERA] for one in scenes)
    drawn_was, drawn_now = (splat.draw(one, 36)[CAMERA] for one in scenes)
    old, new = old == car, new == car
    assert not (old & new).any() and min(old.sum(), new.sum()) > 200
    for mask in (old, new):
        assert max(error(drawn_was, was, mask), error(drawn_now, now, mask)) < 0.3 * error(was, now, mask)


def test_a_hazard_is_composed_by_depth_and_a_parked_car_is_not_drawn_twice(fitted):
    log, folder, _ = fitted
    (scene,), cameras = driving.load_scenes(log), driving.load_rig(log)
    boxes, splat = driving.Rasterizer(cameras, palette="natural"), driving.Rasterizer(cameras, splat=folder)
    plain, tracks = splat.draw(scene, 30)[CAMERA], scene.tracks
    assert (splat.draw(moved(scene, "parked", 3.0), 30)[CAMERA] == plain).all()
    for x, y, least, most in ((28.0, -2.5, 0.95, 1.0), (46.0, -6.8, 0.0, 0.3)):  # before the parked car, and behind
        more = tracks.select([*range(len(tracks)), 0])
        states, size = more.states.copy(), more.size.copy()
        states[-1], size[-1] = (x, y, 0, 0, 0), (1.0, 1.0, 1.2)
        hazard = driving.Tracks(states, size, [*tracks.kind, 4], z=more.z, ids=[*tracks.ids, "barrier"])
        alone = boxes.draw_layers(replace(scene, tracks=hazard.select([len(tracks)])), 30)[CAMERA]
        shown, mask = splat.draw(replace(scene, tracks=hazard), 30)[CAMERA], alone.instances == 0
        assert least <= (shown != plain).any(-1)[mask].mean() <= most and (shown == plain)[~mask].all()


class Looker:
    """Its speed depends on what it sees."""

    cameras = (driving.Camera("front", 64, 32, fov=1.0, distortion=(-0.1,)),)

    def plan(self, observation):
        speed = observation.speed * (0.8 + observation.images["front"].mean() / 500)
        return observation.route_ahead(0.5 * speed * np.arange(1, 9))


def test_a_run_records_each_frames_coverage_and_warns_when_the_ego_leaves(fitted, tmp_path):
    log, folder, _ = fitted
    results = driving.bench([log, "demo"], Looker, splat=folder, limit=2, out=tmp_path, **QUIET)
    ours, other = sorted(results["scenes"], key=lambda scene: scene["status"])
    shares = ours["coverage"]["front"]
    assert results["image_sources"] == {"splat": 1} and len(shares) == 89 and shares[0] > 0.95
    assert "the ego left the splat" in ours["warnings"][0] and "m from the splat" in other["reason"]


def test_augment_render_and_semantic_rewards_see_the_splat(fitted, tmp_path, monkeypatch):
    log, folder, _ = fitted
    (scene,), views = driving.load_scenes(log), list(Looker.cameras)
    driving.augment_scenes(log, tmp_path / "set", cameras=views, splat=folder, mix={"logged": 1}, density=1, **QUIET)
    table = pyarrow.parquet.read_table(next((tmp_path / "set").rglob("*.parquet")))
    assert 0 < max(map(max, table["coverage_front"].to_pylist())) <= 1
    drawn = driving.render(
        log, tmp_path / "a.png", splat=folder, rig=log, view="camera", width=160, overlay=False, progress=False
    )
    expected = driving.Rasterizer(driving.load_rig(log), splat=folder).draw(scene)[CAMERA]
    assert error(np.array(Image.open(tmp_path / "a.png")), expected) < 0.1 and drawn["coverage"][0] > 0.95
    with pytest.warns(UserWarning, match="left the splat"):
        driving.render(log, tmp_path / "b.png", splat=folder, yaw=180, width=32, progress=False)

    from tests.semantic.stand_ins import write_tiny_model

    # Only the lower half of the range is charged, and every contrast falls in this one's.
    semantic = {"scorer": write_tiny_model(tmp_path / "model", "Siglip"), "view": "camera", "range": [-2, 6]}
    rewards = set()
    for splat in (None, folder):
        with driving.envs.DriveEnv([scene], weights={"semantic": 1}, semantic=semantic, splat=splat) as env:
            env.reset()
            rewards.add(env.step([0.0, 0.0])[-1]["reward_semantic"])
    assert len(rewards) == 2 and max(rewards) < 0


def test_drawing_needs_no_torch(fitted):
    script = "import sys; sys.modules['torch'] = None; import driving; "
    script += f"driving.render({str(fitted[0])!r}, 'a.png', splat={str(fitted[1])!r}, width=32)"
    subprocess.run([sys.executable, "-c", script], cwd=fitted[1].parent, check=True)


def test_nothing_is_fitted_to_held_out_frames_or_to_the_right_camera(tmp_path):
    drive = write_kitti(tmp_path / "day")
    driving.fit_splat(drive, tmp_path / "a", hold_out=[4], steps=30, **TINY)
    for name in ("image_02/data/0000000004.png", "image_03/data/0000000005.png"):
        Image.new("RGB", (64, 32), "red").save(drive / name)
    driving.fit_splat(drive, tmp_path / "b", hold_out=[4], steps=30, **TINY)
    for name in ("splat.ply", "splat.json", "views/held_out/0000000004.png", "views/shifted/0000000005.png"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_a_fit_resumes_and_refuses_other_settings(tmp_path):
    drive, out = write_kitti(tmp_path / "day"), tmp_path / "out"
    first, again = (driving.fit_splat(drive, out, steps=20, **TINY) for _ in range(2))
    more = driving.fit_splat(drive, out, steps=25, **TINY)
    assert first == again and more["steps"] == 25 and more["seconds"] > first["seconds"]
    with pytest.raises(driving.InputError, match="differs in images"):
        driving.fit_splat(drive, out, hold_out=[3], steps=25, **TINY)
    with pytest.raises(driving.InputError, match="differs in seed"):
        driving.fit_splat(drive, out, seed=1, steps=25, **TINY)
    Image.new("RGB", (64, 32), "red").save(drive / "image_02/data/0000000003.png")
    with pytest.raises(driving.InputError, match="differs in the log's images, lidar or poses"):
        driving.fit_splat(drive, out, steps=25, **TINY)


def test_a_fit_without_a_hash_of_its_log_resumes_unless_a_file_is_newer(tmp_path):
    drive, out = write_kitti(tmp_path / "day"), tmp_path / "out"
    first = driving.fit_splat(drive, out, steps=1, **TINY)
    marker = json.loads((out / "driving-splat.json").read_text())
    del marker["config"]["log_content"]
    (out / "driving-splat.json").write_text(json.dumps(marker))
    assert driving.fit_splat(drive, out, steps=1, **TINY) == first
    (drive / "image_02/data/0000000003.png").touch()
    with pytest.raises(driving.InputError, match="differs in the log's"):
        driving.fit_splat(drive, out, steps=1, **TINY)


def test_overwrite_keeps_the_old_fit_until_the_new_has_a_checkpoint(tmp_path, monkeypatch):
    drive, out = write_kitti(tmp_path / "day"), tmp_path / "out"

    def files():
        return {path.relative_to(out).as_posix(): path.read_bytes() for path in out.rglob("*") if path.is_file()}

    def interrupted_in(method):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Fit, method, Mock(side_effect=KeyboardInterrupt))
            driving.fit_splat(drive, out, steps=3, seed=1, overwrite=True, **TINY)
        return files()

    driving.fit_splat(drive, out, steps=2, **TINY)
    old = files()
    assert interrupted_in("_step") == old == interrupted_in("save")
    assert set(interrupted_in("splat")) == {".lock", "driving-splat.json", "resume.safetensors"}
    assert driving.fit_splat(drive, out, steps=3, seed=1, **TINY)["steps"] == 3


@pytest.mark.parametrize("kernels", [None, "built"])
def test_a_gpu_is_used_only_with_gsplats_kernels(monkeypatch, kernels):
    monkeypatch.setattr(devices, "device_named", lambda name: torch.device("cuda"))
    monkeypatch.setitem(sys.modules, "gsplat.cuda._backend", SimpleNamespace(_C=kernels))
    said = []
    assert devices.fitting_device("auto", said.append).type == ("cuda" if kernels else "cpu")
    assert ["nvcc" in line for line in said] == [True] * (not kernels)
    with contextlib.nullcontext() if kernels else pytest.raises(driving.InputError, match=r"no nvcc.*--device cpu"):
        devices.fitting_device("cuda", said.append)


def test_a_machine_with_a_gpu_and_no_nvcc_fits_on_its_cpu(tmp_path, monkeypatch):
    """With gsplat itself. Where that has its kernels, the fit runs on the real GPU."""
    monkeypatch.setattr(devices, "device_named", lambda name: torch.device("cuda"))
    options = {**TINY, "device": "auto"}
    assert driving.fit_splat(write_kitti(tmp_path / "day"), tmp_path / "out", steps=1, **options)["steps"] == 1


@pytest.mark.parametrize(
    ("harm", "flags", "named"),
    [
        (lambda drive: shutil.rmtree(drive / "image_02"), [], "has no images"),
        (lambda drive: (drive.parent / "calib_cam_to_cam.txt").unlink(), [], "no camera calibration"),
        (lambda drive: (drive / "image_02/data/0000000017.png").write_text("x"), [], "0000000017.png is not a usable"),
        (None, ["--set", "gaussians=1e8"], "GB of memory"),
        (None, ["--hold-out", "4,99"], "frame 99"),
        (None, ["--hold-out", "four"], "no list of frames"),
    ],
)
def test_bad_input_is_named_before_the_work(cli, tmp_path, harm, flags, named):
    drive = write_kitti(tmp_path / "day")
    harm and harm(drive)
    done = cli("splat", "fit", drive, "--out", "out", *flags)
    assert done.returncode == 2 and named in done.stderr and not (tmp_path / "out").exists()


def test_ssim_by_its_definition():
    first, second = torch.rand(2, 3, 11, 11, generator=torch.Generator().manual_seed(0)).double()
    weights = torch.exp(-(torch.arange(-5.0, 6) ** 2) / 4.5).double()
    weights = weights.outer(weights) / weights.sum() ** 2
    a, b, aa, bb, ab = ((weights * one).sum((1, 2)) for one in (first, second, first**2, second**2, first * second))
    expected = (
        (2 * a * b + 1e-4) * (2 * (ab - a * b) + 9e-4) / (a * a + b * b + 1e-4) / (aa - a * a + bb - b * b + 9e-4)
    )
    assert ssim(first, second).item() == pytest.approx(expected.mean().item(), abs=1e-5)


def test_a_camera_planner_drives_through_the_real_kitti_drive(data, tmp_path):
    done = driving.fit_splat(data / "kitti_raw", tmp_path / "splat", hold_out=[9], width=155, steps=150, **SMALL)
    assert done["held_out"]["psnr"] > 18 and len(done["shifted"]["images"]) == 3
    assert json.loads((tmp_path / "splat/metrics.json").read_text())["shifted"] == done["shifted"]
    for mode in ("closed-loop", "pseudo", "chained"):
        results = driving.bench(
            data / "kitti_raw", Looker, mode=mode, splat=done["folder"], out=tmp_path / mode, **QUIET
        )
        (scene,) = results["scenes"]
        assert scene["status"] == "ok" and scene["images"] == "splat" and "synthetic map" in scene["warnings"][0]
        frames = 2 * (1 + len(scene["starts"])) if mode == "pseudo" else {"closed-loop": 25, "chained": 3}[mode]
        assert abs(len(scene["coverage"]["front"]) - frames) <= 1 and min(scene["coverage"]["front"]) > 0.8


def test_a_nuplan_log_is_fitted_with_its_lidar_and_its_moving_truck(tmp_path):
    log = nuplan_files.write_log(tmp_path / "nuplan-v1.1/splits/mini", seconds=12)
    blobs = tmp_path / "nuplan-v1.1/sensor_blobs" / nuplan_files.LOG
    for folder in ("CAM_F0", "MergedPointCloud"):
        (blobs / folder).mkdir(parents=True)
    wall = np.stack(np.meshgrid([60.0], np.arange(-40, 40, 0.5), np.arange(-1, 20, 0.5)), -1).reshape(-1, 3)
    header = f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nPOINTS {len(wall)}\nDATA binary\n".encode()
    for k in range(40, 60, 2):
        Image.new("RGB", (1920, 1080), (200, 40, 40)).save(blobs / f"CAM_F0/{k}.jpg")
        (blobs / f"MergedPointCloud/{k}.pcd").write_bytes(header + (wall - [0.4 * k, 0, 0]).astype("<f4").tobytes())
    figures = driving.fit_splat(log, tmp_path / "splat", hold_out=[25], steps=30, width=96, **SMALL)
    assert figures["objects"] == 1 and figures["held_out"]["psnr"] > 20
    camera = replace(driving.load_rig(log)[0], distortion=()).resized(96)
    pose = read_sensors(log).poses_at(np.array([1000 * nuplan_files.FIRST_STAMP + 2_500_000_000]))[0]
    _, depth, _ = driving.load_splat(tmp_path / "splat").render(camera, pose)
    assert np.median(depth[15:25, 20:40]) == pytest.approx(60 - 20 - 1.7, abs=2)
