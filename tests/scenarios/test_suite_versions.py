"""Version 1 stays as it was released, and version 2 leaves no speed at which a blind driver gets through."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import driving
from driving.geometry.poses import to_local
from driving.metrics.driving_score import driving_score
from driving.scenarios.generated.suites import TYPES, suite_scene
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.files import flatten, load_scene, scene_hash

ROOT = Path(__file__).parents[2]
ROAD_END = ROOT / "tests/faults/route-to-road-end"


def rounded_hash(scene):
    """Of all that `scene_hash` reads, to three decimals: numpy's last bits depend on the processor."""
    header, arrays = flatten(scene)
    digest = hashlib.sha256(json.dumps(json.loads(json.dumps(header), parse_float=rounded), sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        values = np.floor(1000 * np.nan_to_num(array) + 0.3183).astype(np.int64) if array.dtype.kind == "f" else array
        digest.update(f"{name}{array.shape}{array.dtype}".encode() + values.tobytes())
    return digest.hexdigest()[:12]


def rounded(text):
    return round(1000 * float(text))


def follow(scene, speeds, steps=2000):
    """The rollouts of drivers who keep to the route at these speeds."""
    simulator = driving.VectorSimulator([scene] * len(speeds), threads=1)
    while not simulator.done.all() and (steps := steps - 1) >= 0:
        arcs = simulator.progress[:, None] + np.outer(speeds, NAVSIM_TIMES)
        poses = scene.route.poses_at(arcs.ravel()).reshape(-1, 8, 3)
        simulator.step(np.array([to_local(plan, ego) for plan, ego in zip(poses, simulator.ego)]))
    return [simulator.rollout(row) for row in range(len(speeds))]


def draw(kind, **options):
    return suite_scene("train", 0, TYPES.index(kind), **options)


@pytest.mark.parametrize(
    ("kind", "released", "metres"),
    [
        ("SignalizedJunctionLeftTurn", "cc04c969d414", 1253.595),
        ("ParkingCutIn", "09a9e1de3d0b", 1620.068),
        ("HardBreakRoute", "977d1a2b1ec8", 1581.324),
        ("VanillaNonSignalizedTurn", "5904b89dcd96", 2393.768),
    ],
)
def test_version_1_of_a_suite_is_as_released_and_its_traffic_drives_as_far(kind, released, metres):
    scene = draw(kind, version=1)
    agents = follow(scene, [3.0], 250)[0].agents
    assert rounded_hash(scene) == released
    assert (np.hypot(*agents.states[..., 3:].T) * agents.valid.T).sum() / 10 == pytest.approx(metres, abs=0.01)


def test_version_1_of_other_generated_scenes_is_as_released():
    scenes = [
        suite_scene("hazards", 3, TYPES.index("DynamicObjectCrossing"), (1, 2), version=1),
        draw("OppositeVehicleRunningRedLight", version=1),
        draw("VanillaSignalizedTurnEncounterRedLight", version=1),
        *driving.load_scenes(ROOT / "examples/school_run.scenario.toml", limit=1, suite_version=1),
        *driving.load_scenes(ROAD_END / "r.xml", maps=ROAD_END, suite_version=1),
    ]
    assert list(map(rounded_hash, scenes)) == [
        "180033e288bd",
        "4a54b40f78ae",
        "03003855a3f3",
        "2f4ec4359e7c",
        "4e918ca5634e",
    ]


@pytest.mark.parametrize(("version", "columns"), [(1, 19), (2, 22)])
def test_a_scene_file_opens_with_either_width_of_cues(tmp_path, version, columns):
    scene = draw("ParkingCutIn", version=version)
    driving.save_scene(scene, tmp_path / "a.scene.npz")
    again = load_scene(tmp_path / "a.scene.npz")
    assert again.script.cues.shape[1] == columns and scene_hash(again) == scene_hash(scene)
    assert replace(scene.script, cues=[], detours=[]).cues.shape == (0, 19)


@pytest.mark.parametrize(
    "kind",
    [
        "SignalizedJunctionLeftTurn",
        "NonSignalizedJunctionRightTurn",
        "EnterActorFlow",
        "CrossingBicycleFlow",
        "OppositeVehicleTakingPriority",
        "HighwayCutIn",
        "ParkingCutIn",
        "DynamicObjectCrossing",
        "HardBreakRoute",
    ],
)
def test_a_hazard_meets_a_blind_driver_at_any_speed(kind):
    scene, speeds = draw(kind), [2.0, 2.7, 3.4, 4.1, 5.5, 12.0]
    penalties = [driving_score(scene, rollout).scores["ds_penalty"] for rollout in follow(scene, speeds)]
    assert max(penalties) <= 0.6, penalties


def test_dawdling_runs_out_of_time():
    scenes = [draw("ControlLoss", version=version) for version in (1, 2)]
    speeds = [2.0, 0.45 * scenes[0].route.speed_limit[0]]
    old, new = (
        [driving_score(scene, one).scores["driving_score"] for one in follow(scene, speeds)] for scene in scenes
    )
    assert old == [100, 100] and new[0] < 80 and new[1] == 100


def test_the_time_limit_allows_for_lights_and_gaps(tmp_path):
    def seconds(signals, hazard=None):
        road = f'shape = "cross"\nturn = "far"\nlength = 120\nspeed_limit = 10\nsignals = {signals}'
        (tmp_path / "a.scenario.toml").write_text(f"[road]\n{road}\n" + f'[[hazard]]\ntype = "{hazard}"' * bool(hazard))
        return driving.load_scenes(tmp_path / "a.scenario.toml")[0].steps / 10

    green = seconds("true", "PriorityAtJunction")
    assert green == pytest.approx(10 + 120 / 4 + 20, abs=0.5)
    waits = [seconds("true"), seconds("false"), seconds("true", "SignalizedJunctionLeftTurn")]
    assert np.subtract(waits, green) == pytest.approx([40, 10, 50], abs=0.15)
    lane_change = draw("SequentialLaneChange")
    assert lane_change.steps / 10 > 10 + 150 / (0.4 * lane_change.route.speed_limit[0]) + 30


def test_a_route_file_keeps_its_official_time_limit():
    old, new = (driving.load_scenes(ROAD_END / "r.xml", maps=ROAD_END, suite_version=v)[0] for v in (1, 2))
    assert old.steps == new.steps > 3000
