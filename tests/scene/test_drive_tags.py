"""Each derived tag holds on a drive that was made for it, and on no other."""

from dataclasses import replace

import numpy as np
import pytest

import driving
from driving import AgentKind, Tracks
from driving.geometry.poses import to_world
from driving.runs.folder import read_results
from driving.scene.drive_tags import derived_tags
from tests.builders import straight_scene

STEPS = 171
TIMES = np.arange(STEPS) / 10 - 2


def scene_of(speed=8.0, turn=0.0, other=None, frame=(0.0, 0.0, 0.0)):
    """The ego turns by `turn` degrees. `other` is a kind, a place (x, y), a speed along x, and a heading."""
    speeds, heading = np.broadcast_to(speed, STEPS), np.radians(turn) * np.clip(TIMES / 5 - 1, 0, 1)
    steps = 0.1 * speeds[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])
    poses = np.column_stack([np.cumsum(steps, 0) - steps[:21].sum(0), heading])
    scene = replace(straight_scene(), ego=to_world(poses, np.array(frame)), start=20, steps=150)
    if other is None:
        return scene
    kind, (x, y), along, facing = other
    path = to_world(np.column_stack([x + along * TIMES, np.full(STEPS, y), np.full(STEPS, facing)]), np.array(frame))
    states = np.column_stack([path, np.gradient(path[:, :2], 0.1, axis=0)])
    return replace(scene, tracks=Tracks(states[None], [[4.0, 2.0, 1.5]], [kind]))


CAR, WALKER, BIKE = AgentKind.VEHICLE, AgentKind.PEDESTRIAN, AgentKind.BICYCLE
CASES = [
    ({}, []),
    ({"turn": 60}, ["turning_left"]),
    ({"turn": -60}, ["turning_right"]),
    ({"turn": 35}, []),
    ({"speed": 0.0}, ["stationary"]),
    ({"speed": np.clip(TIMES - 3, 0, 8)}, ["starting"]),
    ({"speed": np.clip(9 - TIMES, 0, 8)}, ["stopping"]),
    ({"speed": np.clip(-4 * TIMES, 0, 8)}, ["stationary"]),  # it stopped before the scene began
    ({"speed": 15.0}, ["high_speed"]),
    ({"speed": 1.0, "other": (CAR, (12, 0), 1.0, 0)}, ["queueing"]),
    ({"speed": 1.0, "other": (CAR, (12, 3.5), 1.0, 0)}, []),
    ({"speed": 1.0, "other": (CAR, (-8, 0), 1.0, 0)}, []),
    ({"speed": 0.0, "other": (CAR, (12, 0), 0.0, np.pi / 2)}, ["stationary"]),
    ({"other": (CAR, (25, 0), 8.0, 0)}, ["following"]),
    ({"other": (CAR, (35, 0), 8.0, 0)}, []),
    ({"other": (WALKER, (60, 6), 0.0, 0)}, ["near_pedestrians"]),
    ({"other": (WALKER, (60, 9), 0.0, 0)}, []),
    ({"other": (WALKER, (-14, 3), 0.0, 0)}, []),  # passed in the history
    ({"other": (BIKE, (30, -3), 4.0, 0)}, ["near_cyclists"]),
    ({"other": (BIKE, (30, -3), 0.0, 0)}, []),
]


@pytest.mark.parametrize(("drive", "tags"), CASES)
def test_a_drive_has_its_tags_wherever_it_lies(drive, tags):
    frames = np.random.default_rng(0).uniform([-1e5, -1e5, -np.pi], [1e5, 1e5, np.pi], (6, 3))
    for frame in [(0.0, 0.0, 0.0), (0.0, 0.0, np.pi), *frames]:
        assert derived_tags(scene_of(**drive, frame=frame)) == tags


def test_results_break_down_by_tags_that_are_labelled_as_derived(tmp_path, cli):
    bike = (BIKE, (30, -3), 4.0, 0)
    drives = {"plain": {}, "fast": {"speed": 15.0}, "both": {"speed": 15.0, "other": bike}}
    for name, drive in drives.items():
        driving.save_scene(replace(scene_of(**drive), id=name, log=name), tmp_path / "logs" / f"{name}.scene.npz")
    done = cli("bench", "logs", "--planner", "idm", "--workers", 1, "--out", "run")
    assert "Derived tag" in done.stdout and "By derived tag" in (tmp_path / "run/report.html").read_text()
    results = read_results(tmp_path / "run")
    scores = {scene["id"]: scene["scores"]["cls"] for scene in results["scenes"]}
    assert scores["fast"] != scores["plain"]
    assert {name: (row["scenes"], row["cls"]) for name, row in results["derived_tags"].items()} == {
        "high_speed": (2, pytest.approx((scores["fast"] + scores["both"]) / 2)),
        "near_cyclists": (1, scores["both"]),
        "none": (1, scores["plain"]),
    }
    assert [scene.id for scene in driving.load_scenes(tmp_path / "logs", only="derived:high_speed")] == ["both", "fast"]
    assert [scene.id for scene in driving.load_scenes(tmp_path / "run", only="derived:near*")] == ["both"]
    with pytest.raises(driving.InputError, match="Did you mean derived:queueing"):
        driving.load_scenes(tmp_path / "logs", only="derived:queuing")
    with pytest.raises(driving.InputError, match="matches no scene"):
        driving.load_scenes(tmp_path / "logs", only="derived:stopping,d*")


def test_generated_scenes_get_no_tags(demo, tmp_path):
    assert "derived_tags" not in driving.bench(demo[:1], "idm", out=tmp_path, workers=1, progress=False)
