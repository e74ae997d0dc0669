"""Nobody waits for ever: not traffic at a junction, nor the expert where the road ends."""

from pathlib import Path

import numpy as np
import pytest

import driving
from driving.metrics.driving_score import driving_score
from driving.planners.expert.planner import Expert
from driving.scenarios.hazards.timing import TIMINGS
from driving.traffic.cues import GIVE_WAY, Cue, Stop
from driving.traffic.step import run_traffic
from driving.traffic.tables import PRESENT, RED, Way, X, Y, make_traffic
from tests.scenarios.test_hazards import drive

FAULTS = Path(__file__).parents[1] / "faults"
STEPS = 400


def straight(heading, stops):
    """From 60 m before the origin to 60 m past it."""
    poses = [[along * np.cos(heading), along * np.sin(heading), heading, 0.0] for along in (-60, 60)]
    return Way(np.array([0.0, 120.0]), np.array(poses), stops)


def played(ways, cues):
    count, flat = len(cues), np.zeros((len(cues), STEPS))
    sizes, red = np.tile([4.6, 1.9], (count, 1)), np.full((1, 1), RED)
    return run_traffic(make_traffic(np.zeros((count, STEPS, 5)), flat, flat > 0, sizes, red, {}, ways, cues))


@pytest.mark.parametrize(("version", "crosses"), [(1, False), (2, True)])
def test_a_vehicle_gets_its_turn_across_steady_traffic(version, crosses):
    stop = Stop(40.0, GIVE_WAY, TIMINGS[version].turn_steps, 0.0, 0.0, 15.0)
    stream = [Cue(n, 0, 10.0, 10.0, 100.0 - 20 * n, appear=-1.0, period=120) for n in range(6)]
    agents = played(
        [straight(0.0, [stop]), straight(np.pi / 2, [stop])], [*stream, Cue(6, 1, 8.0, 5.0, 25.0, appear=-1.0)]
    )
    assert (agents[6, 200, Y] > 10.0) == crosses
    gaps = np.hypot(*(agents[:6, :, [X, Y]] - agents[6][:, [X, Y]]).T).T
    assert gaps[(agents[:6, :, PRESENT] * agents[6, :, PRESENT]) > 0].min() > 4.0


def test_a_red_light_excuses_a_queue_but_not_standing_nose_to_nose():
    red = Stop(100.0, 0, TIMINGS[2].turn_steps)
    ways = [straight(0.0, [red]), straight(np.pi, [red])]
    queue, facing = (
        [Cue(0, 0, 8.0, start=40.0, appear=-1.0), Cue(1, path, 8.0, start=30.0, appear=-1.0)] for path in (0, 1)
    )
    assert played(ways, queue)[:, -1, PRESENT].all()
    assert not played(ways, facing)[:, -1, PRESENT].all()


def test_the_expert_is_not_held_up_for_ever_behind_a_yielding_car(data):
    scenes = driving.load_scenes(FAULTS / "give-way-forever/r.xml", maps=data / "carla/maps", limit=3)
    assert [driving_score(one, drive(one, Expert()).rollout()).scores["driving_score"] for one in scenes] == [100] * 3


@pytest.mark.parametrize(("start", "end"), [(250, 400), (250, 396), (385, 400)])
def test_the_expert_drives_to_where_the_road_ends(tmp_path, start, end):
    text = (FAULTS / "route-to-road-end/r.xml").read_text()
    (tmp_path / "r.xml").write_text(text.replace('x="250"', f'x="{start}"').replace('x="400"', f'x="{end}"'))
    (scene,) = driving.load_scenes(tmp_path / "r.xml", maps=FAULTS / "route-to-road-end")
    scores = driving_score(scene, drive(scene, Expert()).rollout()).scores
    assert scores["ds_completion"] == 100 and scores["ds_success"] == 1
