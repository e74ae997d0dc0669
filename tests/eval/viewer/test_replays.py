"""The player's numbers, and which replays the report shows."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import shapely

import driving
from driving.eval.report.page import worth_replaying
from driving.eval.report.replay import replay_of, short_replay
from driving.eval.report.time_to_collision import HORIZON, times_to_collision
from driving.eval.stored_run import stored_rollout
from driving.geometry.poses import to_world
from driving.runs.labels import main_cause, what_happened
from driving.runs.rollouts import save_plan
from tests.builders import mover, straight_scene
from tests.eval.viewer.planners import AHEAD, Straight
from tests.metrics.routes import places, rollout, route_scene


def box(pose, length, width):
    return shapely.Polygon(to_world(np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * [length / 2, width / 2], pose))


def test_the_time_to_collision_is_when_moving_polygons_first_meet():
    rng, vehicle, count = np.random.default_rng(0), driving.Vehicle(), 80
    ego = np.array([[0, 0, 0.3, 6.0, *[0] * 7]])
    poses, speeds = rng.uniform([-8, -8, -3], [30, 16, 3], (count, 3)), rng.uniform(0, 6, count)
    velocities = speeds[:, None] * np.column_stack([np.cos(poses[:, 2]), np.sin(poses[:, 2])])
    agents = driving.Tracks(np.hstack([poses, velocities])[:, None], np.tile([4.0, 2.0, 1.5], (count, 1)))
    found = times_to_collision(vehicle, ego, np.zeros(1), agents)[:, 0]
    times, forward = np.arange(0, HORIZON, 0.05), np.array([np.cos(0.3), np.sin(0.3), 0])
    ours = [box(vehicle.centres(ego[0]) + 6 * time * forward, vehicle.length, vehicle.width) for time in times]
    for pose, velocity, time in zip(poses, velocities, found):
        met = times[shapely.intersects(ours, [box(pose + its * np.append(velocity, 0), 4, 2) for its in times])]
        counts = len(met) and (met[0] == 0 or pose @ forward > 0)
        assert time == pytest.approx(met[0] - 0.025, abs=0.026) if counts else time == np.inf
    assert np.isfinite(found).sum() > 10 and (found == 0).any()
    assert np.isinf(times_to_collision(vehicle, ego, np.full(1, 8.0), agents)).all()


def test_a_replay_has_plans_in_the_world_and_what_is_plotted(run, scenes):
    driven = driving.load_rollout(run, "crash")
    data = replay_of(scenes[1], driven, [{"cause": "collisions_vehicle", "agent": "0", "step": 24}], np.arange(10, 51))
    assert (data["from"], data["seconds"], len(data["plans"]), data["plans"][-1]) == (1, 0.1, 41, None)
    plan = np.reshape(data["plans"][5], (-1, 2)) / 100 + data["origin"]
    np.testing.assert_allclose(plan, to_world(np.vstack([np.zeros(3), AHEAD]), driven.ego[15])[:, :2], atol=0.01)
    assert [(agent["id"], agent["blamed"], agent["speeds"][0]) for agent in data["agents"]] == [
        ("0", True, 0),
        ("1", False, 80),
    ]
    gap = 30 - 2 - 10 - scenes[1].vehicle.front
    assert data["speed"][0] == 1000 and data["ttc"][0] == pytest.approx(10 * gap, abs=1) and data["ttc"][-1] is None


@pytest.mark.parametrize(
    ("legs", "moments"),
    [
        ([(8, 100), (0, 1800)], {"vehicle_blocked": 1900}),
        ([(8, 4000)], {"red_light": 301, "collisions_vehicle": 2503, "route_dev": 4000}),
    ],
)
def test_a_short_replay_has_the_moment_of_each_cause(legs, moments):
    events = [{"cause": cause, "step": step} for cause, step in moments.items()]
    steps = short_replay(route_scene(length=4000, slots=0), rollout(places(*legs)), events)["steps"]
    assert {*moments.values()} <= {*steps} and {*range(101, 140, 2)} <= {*steps} and len(steps) < 400


def test_a_replay_has_the_stop_signs_in_sight():
    lines = [[[x, 1.75, 0], [x, -1.75, 0]] for x in (20, 40, 900)]
    scene = route_scene(length=1000, slots=0, road={"stop_lines": lines, "stop_sign": [False, True, True]})
    data = short_replay(scene, rollout(places((8, 20))), [])
    assert (np.reshape(data["stop_signs"], (-1, 2)) / 100 + data["origin"]).round(1).tolist() == [[40, 1.8], [40, -1.8]]


def test_a_metric_caches_replay_has_its_red_lights_and_its_human(data, tmp_path):
    (scene,) = driving.load_scenes(data / "pdm/metric_cache/v2", only="310a1e6f0a000000")
    save_plan(tmp_path, scene.id, {}, driving.Plan(AHEAD))
    replay = short_replay(scene, stored_rollout(tmp_path, {"mode": "one-shot", "traffic": "replay"}, scene), [])
    end = scene.vehicle.centres(to_world(scene.navsim.human_plan[-1], scene.ego[scene.start]))
    np.testing.assert_allclose(np.array(replay["human"][-3:-1]) / 100 + replay["origin"], end[:2], atol=0.01)
    assert any(driving.SignalState.RED in states for _, states in replay["signals"])


def entry(name, score, *causes):
    events = [{"cause": cause, "step": step} for step, cause in enumerate(causes)]
    return {"id": name, "status": "ok", "scores": {"cls": score}, "events": events, "source": {"key": name}}


def test_replays_cover_the_causes_and_are_among_those_of_their_batches():
    scenes = [entry(f"crash {n}", n / 100, "discomfort", "collisions_vehicle") for n in range(8)]
    scenes += [entry("light", 0.7, "red_light"), entry("off", 0.5, "off road"), entry("fine", 0.4)]
    assert [scene["id"] for scene in worth_replaying(scenes, ["cls"], 4)] == ["crash 0", "crash 1", "off", "light"]
    assert main_cause(scenes[0]) == "contact with a vehicle" and main_cause(scenes[-1]) is None
    assert what_happened(scenes[0]) == "contact with a vehicle at 0.1 s; discomfort at 0.0 s"
    rng = np.random.default_rng(0)
    for _ in range(50):
        scenes = [entry(str(n), rng.random(), *rng.choice([*"abcdefg"], rng.integers(2))) for n in range(30)]
        kept = [scene for first in (0, 10, 20) for scene in worth_replaying(scenes[first : first + 10], ["cls"], 5)]
        assert all(scene in kept for scene in worth_replaying(scenes, ["cls"], 5))


def test_the_report_counts_successes_and_scenes_by_score(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "1 of 4 scenes succeeded" in page and page.count("Mean of 4 scenes") == 2 and "driving view" in page
    tenths = re.findall(r'title="(\d+) to \d+0: (\d) scenes?"', page)
    assert {low: count for low, count in tenths if count != "0"} == {"0": "1", "50": "1", "60": "1", "90": "1"}
    assert re.findall(r'class="cause">(.*?)<', page) == ["contact with a pedestrian", "contact with a vehicle"]


def test_a_one_shot_collision_gets_its_moment(tmp_path):
    scene = straight_scene([mover(30, 0.0)])
    swerving = scene.ego[:, :3] + np.outer(np.clip(scene.ego[:, 0] / 5, 0, 3.5), [0, 1, 0])
    driving.bench([replace(scene, ego=swerving)], Straight, mode="one-shot", limit=1, out=tmp_path, progress=False)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    data = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert data["contact"] == {"step": 24, "agent": "0"} and data["agents"][0]["blamed"]
    assert "0 of 1 scene succeeded" in page
