"""The four rule sets on routes without a human, against values worked out by hand."""

import json
from dataclasses import replace

import numpy as np
import pytest

import driving
from driving import AgentKind
from driving.eval.rollout_scores import failure_details, judge
from driving.metrics.comfort import smoothness
from tests.metrics.routes import VEHICLE, places, rollout, route_scene, span

ALL_RULES = ("lb1", "lb2.0", "lb2.1", "bench2drive")
STEADY = places((10, 100))
STOP_SIGN = {"stop_lines": [[[80, 1.75, 0], [80, -1.75, 0]]], "stop_sign": [True]}


def causes(outcome):
    return [event.cause for event in outcome.events]


@pytest.mark.parametrize("rules", [None, *ALL_RULES])
def test_a_clean_drive(rules):
    scores, events, details = judge(route_scene(rules), rollout(STEADY))
    assert (scores["driving_score"], scores["ds_success"], scores["ds_comfort"], events) == (100, 1, 100, [])
    assert "cls" not in scores and ("record" in details) == bool(rules)
    if rules:
        record = json.loads(json.dumps(details["record"]))
        assert record["route_id"] == "RouteScenario_7" + "_rep0" * (rules != "lb1")
        # Bench2Drive logs every part's speed, so its routes are never perfect.
        assert record["status"] == ("Perfect" if rules.startswith("lb2") else "Completed")
        assert (record["meta"]["route_length"], record["meta"]["duration_game"]) == (100, 10)


@pytest.mark.parametrize(("rules", "score"), list(zip(ALL_RULES, (16.8, 16.8, 100 / 3.35, 16.8))))
def test_penalties_multiply_or_add(rules, score):
    """A pedestrian, a car, a red light and a stop sign: 0.5 x 0.6 x 0.7 x 0.8, or 1 / (1 + 1 + 0.7 + 0.4 + 0.25)."""
    drive = rollout(STEADY, agents=[(15, 0, 0), (35, 0, 0)], kinds=[AgentKind.PEDESTRIAN, 0], red=True)
    scores, _, details = judge(route_scene(rules, road=STOP_SIGN), drive)
    assert scores["driving_score"] == pytest.approx(score) and not scores["ds_success"]
    assert details["record"]["infractions"]["collisions_vehicle"][0].endswith("id=1 at (x=31.250, y=-0.000, z=0.000)")


@pytest.mark.parametrize(
    ("rules", "score", "parts"),
    [("lb1", 100, 0), ("lb2.0", 100 * 0.85**4, 4), ("lb2.1", 100 / 1.8, 4), ("bench2drive", 100, 17)],
)
def test_half_the_speed_of_traffic(rules, score, parts):
    """A part ends at the first point beyond its length: 26 m, or 6 m. The standing car is no background."""
    drive = rollout(STEADY, agents=[(0, 20, 15), (0, 30, 25), (0, 40, 0)])
    scores, _, details = judge(route_scene(rules, background=[0, 1]), drive)
    assert scores["driving_score"] == pytest.approx(score) and scores["ds_success"] == 1
    assert len(details["record"]["infractions"].get("min_speed_infractions", [])) == parts
    assert scores.get("ds_efficiency") == (50 if rules == "bench2drive" else None)


def test_speeds_are_compared_only_while_there_is_traffic():
    x = places((2, 100), (10, 80))
    drive = rollout(x, agents=[(0, 20, 10)], valid=[np.arange(len(x)) > 100])
    assert judge(route_scene("lb2.0", background=[0]), drive).scores["driving_score"] == 100


def test_the_last_part_counts_only_near_the_end():
    drive = rollout(places((10, 90)), agents=[(0, 20, 20)])
    scores = judge(route_scene("lb2.0", steps=90, background=[0]), drive).scores
    assert scores["driving_score"] == pytest.approx(90 * 0.85**3)


@pytest.mark.parametrize(("rules", "limit"), [("bench2drive", 600), ("lb2.1", 1800)])
def test_blocked(rules, limit):
    scene = route_scene(rules, patience=5000)
    assert judge(scene, rollout(places((10, 30), (0, limit), (10, 70)))).scores["driving_score"] == 100
    outcome = judge(scene, rollout(places((10, 30), (0, limit + 1), (10, 70))))
    assert (outcome.scores["driving_score"], causes(outcome)) == (30, ["vehicle_blocked"])
    assert outcome.details["record"]["status"] == "Failed - Agent got blocked"


@pytest.mark.parametrize(
    ("rules", "completion", "seconds", "status"),
    [
        ("lb1", 17, 85.1, "Agent timed out"),  # 0.8 s/m and 5 s
        ("lb2.0", 74, 374.1, "Agent timed out"),  # 300 s, and 1 s for each metre at a tenth of 10 m/s
        ("bench2drive", 40, 200, "TickRuntime"),
    ],
)
def test_crawling_times_out(rules, completion, seconds, status):
    record = judge(route_scene(rules), rollout(places((0.199, 5100)))).details["record"]
    assert (record["scores"]["score_composed"], record["meta"]["duration_game"]) == (completion, seconds)
    assert record["status"] == f"Failed - {status}"
    assert len(record["infractions"]["route_timeout"]) == (rules != "bench2drive")


def test_an_early_end_of_the_rollout_is_explained():
    scene = route_scene(patience=50)
    assert causes(judge(scene, rollout(places((10, 30), (0, 50))))) == ["vehicle_blocked"]
    assert causes(judge(replace(scene, steps=30), rollout(places((10, 30))))) == ["tick_limit"]
    x = places((10, 60))
    assert causes(judge(scene, rollout(x, np.where(x > 60, -30.1, 0))))[-1] == "route_dev"


def test_arriving_at_a_goal_just_short_of_the_last_point():
    points = np.column_stack([np.append(np.arange(50.0), 50.3), np.zeros((51, 3))])
    assert judge(route_scene("bench2drive", 50, points), rollout(places((10, 50)))).scores["ds_completion"] == 100


@pytest.mark.parametrize(("steps", "score"), [(2390, 100), (2410, 70)])
def test_a_hazard_times_out_and_the_route_goes_on(steps, score):
    x = places((10, 20), (300 / steps, steps), (10, 50))
    assert judge(route_scene("lb2.0", blocking=[span(20, 50.5)]), rollout(x)).scores["driving_score"] == score


def test_emergency_vehicle():
    def score(its_x, valid=None, last=70):
        scene = route_scene("bench2drive", emergencies=[[*span(10, last), 0]])
        return judge(scene, rollout(STEADY, agents=[(its_x, 3.5, 10)], valid=valid)).scores["driving_score"]

    assert score(STEADY - 10) == score(STEADY - 10, last=200) == 70
    assert score(2 * STEADY - 60) == 100 and score(2 * STEADY - 80) == 70  # it passes at 60 m, or at 80 m
    assert score(STEADY - 10, [STEADY > 75]) == 100  # it never came
    assert score(np.where(STEADY < 40, STEADY - 10, 200), [np.abs(STEADY - 40) > 2]) == 70  # its track was reused


def test_two_way_spans_allow_the_oncoming_lane_but_not_the_verge():
    def outside(y, **script):
        drive = rollout(STEADY, np.where((STEADY > 20) & (STEADY < 40), y, 0))
        return judge(route_scene(script.pop("rules", "lb2.0"), **script), drive).scores["ds_outside_lanes"]

    assert (outside(3.5), outside(3.5, two_way=[span(10, 45)]), outside(3.5, two_way=[span(10, 30)])) == (20, 0, 10)
    assert outside(-2.3, two_way=[span(10, 45)]) == 20 and outside(-2.2) == 0
    assert (outside(-3.0, rules="lb1"), outside(-3.1, rules="lb1")) == (0, 20)


def test_a_reused_track_is_another_actor():
    its_x = np.where(STEADY < 30, 20, 40)
    found = [
        judge(route_scene(), rollout(STEADY, agents=[(its_x, 0, 0)], valid=valid)).scores["ds_collisions_vehicle"]
        for valid in (None, [np.abs(STEADY - 30) > 1])
    ]
    assert found == [1, 2]


def test_leaderboard_1_counts_more_collisions():
    x = places((10, 20), (0, 20), (10, 80))
    standing = rollout(x, agents=[(20, np.where(np.arange(len(x)) == 30, 1, 9), 0)])
    close = rollout(STEADY, agents=[(20, 0, 0), (24, 0, 0)], valid=[STEADY == 20.25, STEADY == 24.25])
    for drive, counts in ((standing, [1, 0]), (close, [2, 1])):
        assert [judge(route_scene(rules), drive).scores["ds_collisions_vehicle"] for rules in ALL_RULES[:2]] == counts


def test_leaderboard_1_accepts_an_early_stop():
    drive = rollout(places((10, 65), (0, 5), (10, 35)))
    assert [judge(route_scene(rules, road=STOP_SIGN), drive).scores["driving_score"] for rules in ALL_RULES[:2]] == [
        100,
        80,
    ]


def test_completion_is_by_length_across_repeated_points_and_jumps():
    x = np.concatenate([np.arange(21.0), np.full(8, 20.0), np.arange(30.0, 101)])
    scene = route_scene("bench2drive", points=np.column_stack([x, np.zeros((len(x), 3))]))
    assert [judge(scene, rollout(places((10, n)))).scores["ds_completion"] for n in (25, 40, 100)] == [20, 40, 100]


def test_a_route_that_passes_the_same_place_twice():
    def circle(metres):
        return np.column_stack([30 * np.sin(metres / 30), 30 - 30 * np.cos(metres / 30), metres / 30])

    lap = 60 * np.pi
    line = circle(np.arange(-10, 2 * lap + 20, 0.5))
    road_map = driving.RoadMap(driving.Lanes([line[:, :2]]))
    route = driving.Route(line, [0], goal=10 + 2 * lap)
    scene = replace(route_scene(), road_map=road_map, route=route, vehicle=VEHICLE)
    for laps, completion in ((1, 50), (2, 100)):
        x, y, heading = circle(np.arange(0, laps * lap + 1)).T
        scores = judge(scene, replace(rollout(x, y, heading=heading), signals=scene.signals)).scores
        assert scores["driving_score"] == pytest.approx(completion, abs=0.3)


@pytest.mark.parametrize(
    ("column", "inside", "beyond"), [(5, 2.39, 2.41), (5, -4.04, -4.06), (9, 0.48, 0.50)], ids=["ax", "brake", "turn"]
)
def test_comfort_is_the_share_of_whole_blocks(column, inside, beyond):
    ego = np.zeros((99, 11))
    ego[:, 3], ego[:20, column], ego[20:40, column], ego[80:, column] = 10.0, inside, beyond, beyond
    assert smoothness(ego) == 0.75 and smoothness(ego[20:22]) == 0


def test_comfort_bounds_jerk():
    ego = np.zeros((10, 11))
    for jerk, share in ((4.1, 1), (4.2, 0)):
        ego[:, 5] = jerk * np.arange(10) / 10 - 2
        assert smoothness(ego) == share


def test_details_of_a_failed_planner():
    scene = route_scene("bench2drive", hazards=["T_Junction"], junction=49.5)
    details = failure_details(scene)
    assert details["record"]["status"] == "Failed - Agent crashed" and details["hazards"] == ["T_Junction"]
    assert details["junction_completion"] == pytest.approx(100 * (51 + 8) / 101, abs=1e-3)
    assert set(details) == set(judge(scene, rollout(STEADY)).details)
