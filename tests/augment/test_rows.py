"""What the rows hold, against the simulator, the public scorer and plain geometry."""

import runpy
import shutil
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
from augment import replay

import driving
from driving.augment import generate
from driving.augment.checks import SCORE_NAMES
from driving.augment.drives import main_drive
from driving.augment.reading import dataset_cameras, decode_images
from driving.geometry.boxes import corners
from driving.geometry.poses import to_local, to_world
from driving.logs.rigs import load_rig, load_sensor_log
from driving.planners.expert.planner import Expert
from driving.scene.camera import BirdsEye
from driving.scene.perturbation import perturbed_start
from driving.support.png import encode_png
from driving.support.pool import run_here
from tests.augment.reading import read_dataset
from tests.builders import mover, straight_scene, write_av2_forecasting

FEATURES = driving.Features._fields


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """Starting a worker takes longer than these tests do."""
    monkeypatch.setattr(generate, "run_in_workers", lambda *job: run_here(*job[:3]))


@pytest.fixture(scope="module")
def rows(made):
    return read_dataset(made[0])


@pytest.fixture(scope="module")
def hazard():
    return driving.load_scenes("train", only="train-0-002-*")[0]


def where(rows, **values):
    found = np.flatnonzero(np.all([rows[name] == value for name, value in values.items()], axis=0))
    assert len(found)
    return found


def dataset(folder, scenes, **settings):
    driving.augment_scenes(scenes, folder, progress=False, **settings)
    return read_dataset(folder, decode=True)


def test_shapes_and_counts(made, rows):
    summary, count = made[1], made[1]["rows"]
    shapes = {"target": (8, 3), "control": (2,), "segments": (128, 8), "ego_history": (21, 11), "scores": (8,)}
    assert all(rows[name].shape == (count, *shape) for name, shape in shapes.items())
    assert Counter(rows["kind"]) == summary["kinds"] and abs(summary["kinds"]["recovery"] / count - 0.5) < 0.01
    assert len(set(zip(rows["scene_id"], rows["row"]))) == count
    assert np.isnan(rows["rejected_target"]).all() and not rows["perturbation"][rows["kind"] != "recovery"].any()
    assert len(set(zip(rows["log"], rows["split"]))) == 3 and set(rows["split"]) == {"train", "validation"}


def test_logged_rows_are_the_log(rows, demo):
    for n in where(rows, scene_id=demo[0].id, kind="logged"):
        ego, step = demo[0].ego, rows["step"][n]
        assert np.allclose(to_world(rows["target"][n], ego[step]), ego[step + 5 : step + 41 : 5, :3], atol=1e-4)
        assert np.allclose(rows["ego_history"][n], to_local(ego[step - 20 : step + 1], ego[step]), atol=1e-4)
        assert rows["driver"][n] == "log" and rows["time"][n] == step / 10


def test_recoveries_have_the_simulators_features_and_a_control_that_tracks_them(rows, demo):
    for n in where(rows, scene_id=demo[1].id, kind="recovery")[::3]:
        start = perturbed_start(replace(demo[1], start=rows["step"][n], steps=10), rows["perturbation"][n])
        simulator = driving.VectorSimulator([start, start])
        assert np.array_equal(simulator.ego[0], rows["state"][n])
        assert all(np.array_equal(part[0], rows[name][n]) for name, part in zip(FEATURES, simulator.features))
        assert simulator.observe().command == rows["command"][n]
        simulator.step([rows["target"][n], driving.Control(*rows["control"][n])])
        assert np.allclose(*simulator.ego[:, [0, 1, 2, 3, 7]], atol=1e-5) or simulator.ego[0, 3] < 0


def test_without_a_human_the_rows_are_the_experts_live_drive(made, rows, hazard):
    by_step = {rows["step"][n] - hazard.start: n for n in where(rows, scene_id=hazard.id, kind="logged")}
    simulator, expert, step = driving.VectorSimulator([hazard]), Expert(), 0
    while not simulator.done[0]:
        if (n := by_step.pop(step, None)) is not None:
            assert rows["driver"][n] == "expert" and np.array_equal(rows["state"][n], simulator.ego[0])
            assert all(np.allclose(part[0], rows[k][n], atol=1e-5) for k, part in zip(FEATURES, simulator.features))
            assert rows["agents"][n, :, -1].any()
        simulator.step([expert.plan_privileged(hazard, simulator.rollout())])
        step += 1
    assert not by_step and "In 1 of the scenes there is no" in Path(made[1]["card"]).read_text(encoding="utf-8")


def test_sub_scores_are_the_scorers(rows, hazard):
    scene, chosen = main_drive(hazard, 40, "replay", 0).scene, where(rows, scene_id=hazard.id, kind="recovery")
    starts = [replace(scene, id=str(n), start=rows["step"][n], steps=1) for n in chosen]
    starts = [perturbed_start(start, change) for start, change in zip(starts, rows["perturbation"][chosen])]
    scorer = driving.Scorer(starts, "epdms", human_filter=False)
    parts = scorer.score([start.id for start in starts], rows["target"][chosen, None]).parts
    for column, name in enumerate(SCORE_NAMES):
        assert name == "ep" or np.array_equal(parts[name][:, 0], rows["scores"][chosen, column]), name
    assert parts["nc"].all() and parts["dac"].all() and not parts["lk"].all() and not parts["hc"].all()


def test_replayed_recoveries_are_safe_and_return(made, demo, hazard):
    replayed = replay(made[0], [*demo[:2], hazard])
    assert len(replayed["safe"]) == made[1]["kinds"]["recovery"]
    assert replayed["safe"].mean() >= 0.99 and (replayed["ends"] <= 0.5).mean() >= 0.95


def test_recoveries_keep_clear_of_parked_cars_and_the_kerb(tmp_path):
    cars = [mover(x, 3.0) for x in range(5, 120, 7)]
    scene = straight_scene(cars)
    summary = driving.augment_scenes([scene], tmp_path, mix={"recovery": 1}, progress=False)
    rows = read_dataset(tmp_path)
    assert min(summary["rejected"]["recovery"][cause] for cause in ("start_in_contact", "collision", "offroad")) > 0
    poses = np.array([to_world(target, state) for target, state in zip(rows["target"], rows["state"])])
    boxes = shapely.polygons(corners(scene.vehicle.centres(poses), scene.vehicle.length, scene.vehicle.width))
    parked = shapely.union_all([shapely.box(car[0, 0] - 2, 2, car[0, 0] + 2, 4) for car in cars])
    assert not shapely.intersects(boxes, parked).any() and shapely.bounds(boxes)[..., 1].min() > -3
    assert np.abs(poses[:, -1, 1]).max() <= 0.45 and rows["perturbation"][:, 0].min() < -1.3


def test_a_standing_drive_recovers_by_standing(tmp_path):
    rows = dataset(tmp_path, [straight_scene(speed=0.0)], mix={"recovery": 1}, density=5)
    assert 0.1 < np.abs(rows["perturbation"][:, 0]).max() <= 0.3 and np.abs(rows["target"]).max() < 1e-6


def test_cross_agent_rows_are_seen_from_the_other_seat(tmp_path):
    scene = straight_scene([mover(-20.0, vx=8.0), mover(30.0, 5.0)])
    rows = dataset(tmp_path, [scene], mix={"cross_agent": 1}, density=5)
    assert set(rows["track"]) == {"0"} and np.allclose(rows["target"][:, -1], [32, 0, 0], atol=0.01)
    recorder = rows["agents"][np.isclose(rows["agents"][..., 6], scene.vehicle.length)]
    gaps = scene.vehicle.centres(scene.ego[rows["step"]])[:, 0] - rows["state"][:, 0]
    assert np.allclose(recorder[:, 0], gaps, atol=1e-4) and gaps.min() > 20


def test_a_hazards_actors_are_no_examples(rows, hazard):
    tracks = set(rows["track"][where(rows, scene_id=hazard.id, kind="cross_agent")])
    assert tracks <= set(hazard.tracks.ids[hazard.script.background])


class Coasts:
    cameras = (driving.Camera("eye", 16, 8),)

    def plan(self, observation):
        assert observation.images["eye"].shape == (8, 16, 3)
        return driving.Control(0.0, 0.0)


@pytest.mark.parametrize("planner", ["constant-velocity", Coasts])
def test_takeovers_pair_a_crash_with_its_correction(tmp_path, planner):
    blocked = straight_scene([mover(50.0), mover(50.0, 3.5)])  # in both lanes, or the expert would pass
    rows = dataset(tmp_path, [blocked], mix={"takeover": 1}, planner=planner)
    assert set(rows["failure"]) == {"collision"} and set(rows["driver"]) == {"expert"} and len(rows["row"]) >= 3
    # The nose, 4.049 m ahead of the axle, meets the car's tail at x = 48.
    assert np.allclose(rows["state"][:, 0] + 10 * rows["failure_time"], 44.0, atol=1e-4)
    assert np.allclose(rows["rejected_target"][:, -1], [40, 0, 0], atol=0.1)
    assert (rows["state"][:, 0] + rows["target"][:, -1, 0] < 43.9).all()
    assert (rows["scores"][:, 0] == 1).all() and (rows["rejected_scores"][:, 0] == 0).all()


def test_the_planner_may_run_in_another_interpreter(tmp_path):
    (tmp_path / "apart.py").write_text(
        "import sys\nclass Blind:\n    def plan(self, seen):\n        assert 'numba' not in sys.modules\n"
        "        return [[5.0 * n, 0, 0] for n in range(1, 9)]\n"
    )
    given = {"mix": {"takeover": 1}, "planner": f"{tmp_path / 'apart.py'}:Blind", "planner_python": sys.executable}
    rows = dataset(tmp_path / "out", [straight_scene([mover(50.0)])], **given)
    assert set(rows["failure"]) == {"collision"}


def test_a_red_light_is_a_failure_too(tmp_path):
    scene = straight_scene(signals=driving.Signals([1], [[driving.SignalState.RED]]))
    rows = dataset(tmp_path, [scene], mix={"takeover": 1}, planner="constant-velocity")
    assert set(rows["failure"]) == {"red_light"} and (rows["state"][:, 0] + rows["target"][:, -1, 0] < 50).all()


def test_a_planner_that_never_fails_gives_no_rows_and_no_folder(tmp_path):
    with pytest.raises(driving.InputError, match="takeover needs a failure"):
        dataset(tmp_path / "out", [straight_scene()], mix={"takeover": 1}, planner="constant-velocity")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("horizon", "rate", "poses"), [(2, 10, 20), (6, 1, 6)])
def test_horizon_rate_and_ranges(tmp_path, horizon, rate, poses):
    ranges = {"max_offset": 0.5, "max_yaw": 0, "max_speed_change": 0, "max_steering": 0}
    rows = dataset(tmp_path, [straight_scene()], horizon=horizon, rate=rate, density=10, **ranges)
    assert rows["target"].shape[1:] == (poses, 3) and np.allclose(rows["target"][:, -1, 0], 10 * horizon, atol=0.1)
    assert 0.3 < np.abs(rows["perturbation"][:, 0]).max() <= 0.5 and not rows["perturbation"][:, 1:].any()


def test_images_are_drawn_from_the_rows_own_past(tmp_path, demo):
    views = [driving.Camera("Front cam", 64, 40), BirdsEye("above", 32, 24, channels=True)]
    rows = dataset(tmp_path, demo[:1], cameras=views, image_history=3, palette="natural", density=2)
    assert dataset_cameras(tmp_path) == views and not any(rows["real_image_Front cam"].ravel())
    rasterizer = driving.Rasterizer(views, palette="natural")
    for n in where(rows, kind="recovery"):
        step = rows["step"][n]
        start = perturbed_start(replace(demo[0], start=step, steps=1), rows["perturbation"][n])
        expected = rasterizer.draw(start, [step - 10, step - 5, step])
        assert all(np.array_equal(rows[f"image_{view.name}"][n], expected[view.name]) for view in views)
    (calibration,) = pq.read_table(tmp_path, columns=["calibration"])["calibration"][0].as_py()
    assert calibration["intrinsics"] == views[0].intrinsics.tolist() and calibration["width"] == 64


@pytest.mark.parametrize("seed", range(5))
def test_pillow_reads_our_png(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (*rng.integers(1, 50, 2), 3), np.uint8)[::-1]
    assert np.array_equal(decode_images(np.array(encode_png(image), object)), image)


def test_time_counts_from_the_logs_start(tmp_path):
    write_av2_forecasting(tmp_path / "log", steps=300)
    rows = dataset(tmp_path / "out", tmp_path / "log", density=5)
    own = rows["kind"] != "cross_agent"
    assert set(rows["scene_id"]) == {"log", "log+1"} and set(rows["log"]) == {"log"}
    assert np.allclose(rows["state"][own, 0], 8 * rows["time"][own], atol=0.01) and rows["time"].max() > 20
    assert np.allclose(np.diff(rows["state"][~own, 0] - 8 * rows["time"][~own]), 0, atol=0.01)
    assert "© 2022 Argo AI, LLC" in (tmp_path / "out" / "_README.md").read_text(encoding="utf-8")


def test_logged_rows_name_the_logs_real_images(tmp_path, data):
    log = shutil.copytree(next(data.glob("av2/sensor/val/7fab2350*")), tmp_path / "log", copy_function=shutil.copyfile)
    for folder in [log, *filter(Path.is_dir, log.rglob("*"))]:
        folder.chmod(0o755)
    camera = next(camera for camera in load_rig(log) if camera.name == "ring_front_center")
    times, folder = load_sensor_log(log).step_times, log / "sensors" / "cameras" / camera.name
    folder.mkdir(parents=True)
    for time in times[:60]:
        (folder / f"{time + 1000}.jpg").touch()
    rows = dataset(tmp_path / "out", log, cameras=[camera.resized(32)], image_history=2, density=5)
    for kind, step, paths in zip(rows["kind"], rows["step"], rows["real_image_ring_front_center"]):
        expected = [
            str(folder / f"{times[k] + 1000}.jpg") * bool(kind == "logged" and k < 60) for k in (step - 5, step)
        ]
        assert paths.tolist() == expected
    assert any(rows["real_image_ring_front_center"].ravel())


def test_real_recoveries(tmp_path, data):
    summary = driving.augment_scenes(data / "av2", tmp_path, mix={"recovery": 1}, density=12, progress=False)
    with pytest.warns(UserWarning, match="no future"):
        replayed = replay(tmp_path, driving.load_scenes(data / "av2"))
    assert summary["far_kept"] >= 0.6 * summary["far_draws"] > 60
    assert replayed["safe"].mean() >= 0.99 and (replayed["ends"] <= 0.5).mean() >= 0.95


def test_the_example_mixes_recoveries_in(tmp_path, demo, monkeypatch, capsys):
    pytest.importorskip("torch")
    dataset(tmp_path, demo[:1], cameras=[driving.Camera("front", 16, 8)], density=2, validation=0)
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "mix_recoveries.py"), run_name="__main__")
    assert "3, 8, 16)" in capsys.readouterr().out
