"""Scenarios that users write in TOML."""

import random
import re
from pathlib import Path

import pytest

import driving
from driving.scene.files import scene_hash

EXAMPLE = Path(__file__).parents[2] / "examples" / "school_run.scenario.toml"


def load(folder, content, **options):
    path = folder / "my road.scenario.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return driving.load_scenes(path, **options)


def test_the_example_bites(tmp_path):
    expert = driving.bench(EXAMPLE, "expert", out=tmp_path / "a", workers=1, progress=False)
    blind = driving.bench(EXAMPLE, "expert", planner_args={"blind": True}, out=tmp_path / "b", progress=False)
    assert [scene["hazards"] for scene in expert["scenes"]] == [
        ["ParkingCrossingPedestrian", "ParkedObstacleTwoWays"]
    ] * 4
    assert expert["summary"]["driving_score"] > 90 and blind["summary"]["driving_score"] < 50


@pytest.mark.parametrize("encoding", ["utf-8-sig"])
def test_it_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = EXAMPLE.read_text()
    shouted = text.replace("[road]", "[Road]").replace("lanes", "LANES").replace("ParkedObstacle", "parkedobstacle")
    plain, saved = (
        load(tmp_path, content, limit=1)[0] for content in (text, shouted.replace("\n", "\r\n").encode(encoding))
    )
    assert scene_hash(plain) == scene_hash(saved)


def test_the_road_is_as_asked(tmp_path):
    (scene,) = load(tmp_path, '[road]\nshape = "cross"\nturn = "far"\nside = "left"\nsignals = true\nspeed_limit = 7.0')
    turned = (scene.route.centerline[-1, 2] - scene.route.centerline[0, 2] + 3.14) % 6.28 - 3.14
    assert turned < -0.5 and len(scene.signals.lane) and scene.route.speed_limit.max() == 7.0


def test_a_hazard_on_a_real_log(data, tmp_path):
    (logged,) = driving.load_scenes(data / "av2/motion-forecasting/val")
    hazard = '[[hazard]]\ntype = "DynamicObjectCrossing"\nat = 0\ndistance = 30'
    text = f"log = '{data / 'av2/motion-forecasting'}'\nscene = '{logged.id}'\n{hazard}"
    (scene,) = load(tmp_path, text)
    assert len(scene.tracks) == len(logged.tracks) + 2
    runs = {
        planner: driving.bench(tmp_path / "my road.scenario.toml", planner, out=tmp_path / planner, progress=False)
        for planner in ("log-replay", "expert")
    }
    assert [run["scenes"][0]["scores"]["ds_collisions_pedestrian"] for run in runs.values()] == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[hazard]]\ntype = "ParkingCutOut"', "Did you mean ParkingCutIn"),
        ("[[hazard]]\nat = 3", "needs a type"),
        ('[[hazard]]\ntype = "Accident"\ndistanse = 3', "Did you mean distance"),
        ('[[hazard]]\ntype = "Accident"\ndistance = nan', "distance must be"),
        ('[[hazard]]\ntype = "Accident"\nat = 5000', "beyond"),
        ('[road]\nshape = "bend"\n[[hazard]]\ntype = "BlockedIntersection"', "junction"),
        ('[road]\nshape = "bend"\nturn = "far"', "no turn 'far'"),
        ("[road]\nlanes = 1.5", "whole number"),
        ('log = "absent"\n[[hazard]]\ntype = "Accident"', "absent"),
        ("draws = 2", "must have a [road]"),
        ("[road", "not readable TOML"),
        ("draws = 1000000000\n[road]", "from 1 to 100000"),
        pytest.param("[road]\nlength = " + "9" * 400, "from 20 to 250, not a number of over 20 digits", id="digits"),
        pytest.param('[[hazard]]\ntype = "Accident"\ndistance = 0x' + "f" * 9000, "from 0 to 1000", id="hexadecimal"),
        pytest.param(f'log = "{"a" * 9000}"\n[[hazard]]\ntype = "Accident"', "at most 1000 characters", id="path"),
        ('log = "~nobody-has-this-name/a"\n[[hazard]]\ntype = "Accident"', "nobody-has-this-name"),
        (
            '[[hazard]]\ntype = "CrossingBicycleFlow"\nstart_actor_flow = [-9e6, 0, 0]\nend_actor_flow = [9e6, 0, 0]',
            "at most 5000 m apart",
        ),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(driving.InputError, match=re.escape(message)) as error:
        load(tmp_path, text)
    assert "my road" in str(error.value) and len(str(error.value)) < 2000


def test_any_allowed_road_gives_a_scene_or_a_clear_error(tmp_path):
    from driving.scenarios.generated.suites import TYPES

    rng, made = random.Random(0), 0
    for _ in range(60):
        road = {
            "shape": repr(rng.choice(["bend", "t", "cross", "ramp"])),
            "turn": repr(rng.choice(["straight", "near", "far", "merge", "exit", "change"])),
            "lanes": rng.randint(1, 4),
            "speed_limit": rng.choice([2.0, 12.0, 40.0]),
            "length": rng.choice([20.0, 150.0, 250.0]),
            "density": rng.choice([0.0, 3.0]),
        }
        hazard = {
            "type": repr(rng.choice(TYPES)),
            "at": rng.choice([0, 15, 140]),
            "distance": rng.choice([0, 40, 1000]),
        }
        tables = [
            [f"{key} = {value}" for key, value in table.items() if key == "type" or rng.random() < 0.5]
            for table in (road, hazard)
        ]
        try:
            (scene,) = load(tmp_path, "\n".join(["[road]", *tables[0], "[[hazard]]", *tables[1]]))
        except driving.InputError as error:
            assert "my road" in str(error)
        else:
            made += 1
            driving.VectorSimulator([scene]).step([driving.Control(1.0, 0.0)])
    assert made > 15
