"""Driving Score on logs, under both suite versions. The human drives 100 m in 10 s, unless a test says otherwise."""

from dataclasses import replace

import numpy as np
import pytest

import driving
from driving.eval.modes import closed_loop
from driving.eval.notes import versions_for
from driving.eval.rollout_scores import judge
from driving.planners.builtin import LogReplay
from driving.planners.guard import GuardedPlanner
from driving.scene.script import Script
from driving.support.worker import Link
from tests.builders import COAST, STEPS, TIME, drive, mover, straight_scene

SECONDS = TIME[20:]


def placed(scene, x, y=0.0):
    rollout = drive(scene, COAST)
    ego = rollout.ego.copy()
    ego[:, 0], ego[:, 1], ego[:, 3] = x, y, np.gradient(x, 0.1)
    return replace(rollout, ego=ego)


def both(scene, rollout):
    """Under versions 1 and 2."""
    return [driving.score_rollout(scene, rollout, suite_version=version)["driving_score"] for version in (1, 2)]


def causes(scene, rollout):
    return [event.cause for event in judge(scene, rollout).events]


@pytest.mark.parametrize(
    ("extras", "y", "score"),
    [
        ({"agents": [mover(150)]}, 0.0, 60.0),
        ({"agents": [mover(150)], "kinds": [driving.AgentKind.PEDESTRIAN]}, 0.0, 50.0),
        ({}, np.where(SECONDS > 7.5, 3.5, 0.0), 75.0),  # the last 50 of 200 m
    ],
)
def test_infractions_count_beyond_where_the_human_ended(extras, y, score):
    scene = straight_scene(**extras)
    sprint = placed(scene, 20 * SECONDS, y)
    assert both(scene, sprint) == pytest.approx([100.0, score], abs=1.0)
    assert judge(scene, sprint).scores["ds_success"] == 0


def test_a_red_light_counts_beyond_where_the_human_ended():
    scene = straight_scene(speed=3.0, signals=driving.Signals([1], [[driving.SignalState.RED]]))
    assert both(scene, placed(scene, 10 * SECONDS)) == pytest.approx([100.0, 70.0])


def test_a_replayed_car_that_runs_into_the_ego_is_free_and_a_hazards_actor_is_not():
    scene = straight_scene([mover(-20, vx=16)])
    rollout = drive(scene, COAST)
    assert both(scene, rollout) == [60.0, 100.0]
    unlogged = replace(scene.tracks, valid=np.zeros((1, STEPS), bool))
    assert both(replace(scene, tracks=unlogged, script=Script()), rollout) == [60.0, 60.0]


def test_being_hit_excuses_no_collision_on_that_spot_or_later_with_that_car():
    scene = straight_scene([mover(-20, vx=16), mover(34)])
    assert both(scene, drive(scene, COAST))[1] == 60.0
    overtaker = mover(-20, vx=16)
    overtaker[overtaker[:, 0] > 95] = [95, 0, 0, 0, 0]
    scene = straight_scene([overtaker])
    assert both(scene, drive(scene, COAST))[1] == 60.0


def test_reversing_into_a_car_and_creeping_into_one_are_the_egos_fault():
    scene = straight_scene([mover(-12, vx=1)])
    assert judge(scene, placed(scene, -2 * SECONDS)).scores["ds_collisions_vehicle"] == 1
    scene = straight_scene([mover(106.2)])
    found = judge(scene, placed(scene, np.interp(SECONDS, [0, 5, 10], [0, 100, 100.35]))).scores
    assert (found["cls_collisions"], found["ds_success"]) == (0, 0)  # at 0.07 m/s, which the leaderboard calls standing


@pytest.mark.parametrize(
    ("human", "driven", "completion"),
    [(100, 98, 100), (100, 90.5, 100), (100, 88.5, 88.9), (10, 8.5, 100), (10, 6.5, 66.7), (100, 0, 0), (100, -20, 0)],
)
def test_ending_a_little_behind_is_complete_and_further_behind_is_named(human, driven, completion):
    scene = straight_scene(speed=human / 10)
    rollout = placed(scene, driven / 10 * SECONDS)
    found = judge(scene, rollout).scores
    assert found["driving_score"] == pytest.approx(completion, abs=0.1) and found["ds_success"] == (completion == 100)
    assert ("fell_behind" in causes(scene, rollout)) == (completion < 100)
    assert both(scene, rollout)[0] < 100


def test_where_the_human_drove_is_not_outside_the_lanes():
    scene = straight_scene()
    ego = scene.ego.copy()
    ego[60:80, 1] = -2.6
    scene = replace(scene, ego=ego)
    assert both(scene, placed(scene, 10 * SECONDS, ego[20:, 1])) == pytest.approx([80.0, 100.0], abs=1.1)
    assert both(scene, placed(scene, 10 * SECONDS, np.roll(ego[20:, 1], 30))) == pytest.approx([80.0, 80.0], abs=1.1)


def test_waiting_as_long_as_the_human_is_not_being_blocked():
    x = np.interp(np.arange(-20, 701), [-20, 20, 650, 700], [-10, 10, 10, 35])
    scene = replace(straight_scene(), ego=np.column_stack([x, 0 * x, 0 * x]), steps=700)
    assert both(scene, placed(scene, x[20:])) == pytest.approx([28.0, 100.0], abs=2.0)


@pytest.mark.parametrize(
    ("rules", "first", "second"),
    [
        ([None], "Bench2Drive 0.0.3 rules", "Bench2Drive 0.0.3 rules, suite version 2"),
        (["bench2drive"], "Bench2Drive 0.0.3 rules", "Bench2Drive 0.0.3 rules"),
        (
            [None, "lb2.0"],
            "Leaderboard 2.0, Bench2Drive 0.0.3 rules",
            "Leaderboard 2.0, Bench2Drive 0.0.3 rules, suite version 2",
        ),
    ],
)
def test_the_version_is_named_but_not_for_route_files(rules, first, second):
    entries = [{"human": {}, **({"rules": name} if name else {})} for name in rules]
    assert [versions_for({"driving_score": ""}, entries, n)["driving_score"] for n in (1, 2)] == [first, second]


@pytest.mark.system
def test_on_real_logs_the_human_succeeds_and_no_at_fault_collision_does(data):
    with pytest.warns(UserWarning, match="skipped"):
        scenes = driving.load_scenes(data / "av2", other_egos=True)
    found = [judge(scene, rollout).scores for scene, rollout in zip(scenes, replayed(scenes))]
    found = [scores for scores in found if "ds_success" in scores]
    assert len(found) > 50 and np.mean([scores["ds_success"] for scores in found]) >= 0.9
    assert {scores["ds_success"] for scores in found if scores["cls_collisions"] < 1} == {0}


def replayed(scenes):
    return closed_loop.drive(driving.VectorSimulator(scenes), GuardedPlanner(LogReplay(), Link(print), 0.0))
