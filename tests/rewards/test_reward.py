"""Telemetry, terms and presets, against values worked out by hand."""

import re

import numpy as np
import pytest

import driving
from driving.rewards.presets import PRESETS, TERMS
from driving.rewards.reward import Reward
from driving.simulators.vector.telemetry import measure
from tests.builders import STEPS, mover, straight_road, straight_scene


def step(**values):
    calm = {
        "progress": 1.0,
        "speed": 10.0,
        "speed_limit": 10.0,
        "ttc": np.inf,
        "clearance": np.inf,
        "route_length": 200.0,
        "at_fault": values.get("collision", 0.0),
    }
    return driving.Telemetry(*(np.array([{**calm, **values}.get(name, 0.0)]) for name in driving.Telemetry._fields))


def total(reward, **values):
    return reward.total(reward.compute(step(**values), reward.memory(1)))[0]


def coast(scene, steps, push=0.0):
    simulator, seen = driving.VectorSimulator([scene], record=False), []
    for _ in range(steps):
        simulator.step(np.array([[push, 0.0]]))
        seen.append([part[0].copy() for part in measure(simulator)])
    return driving.Telemetry(*map(np.array, zip(*seen)))


def test_telemetry_of_a_drive_into_a_parked_car():
    plain, junction = straight_road(8.0), np.array([[50, -3.0], [70, -3.0], [70, 6.0], [50, 6.0]])
    road_map = driving.RoadMap(plain.lanes, [plain.areas[0], junction], [0, driving.AreaKind.JUNCTION])
    seen = coast(straight_scene([mover(41.0)], road_map=road_map), 60)
    assert np.allclose(seen.progress, 1.0) and np.allclose(seen.speed_limit, 8.0) and not seen.offroad.any()
    # The nose is 4.049 m ahead of the axle, and the car's tail is at 39 m.
    assert np.argmax(seen.collision) == 34 and seen.ttc[13] == np.inf and seen.ttc[24] == pytest.approx(1.0)
    assert seen.clearance[31:35] == pytest.approx([np.inf, 1.951, 0.951, 0.0])
    assert np.argmax(seen.in_junction) == 48


def test_a_term_sees_the_pose_the_agents_the_log_and_the_fault():
    seen = coast(straight_scene([mover(41.0)]), 40, push=-0.2)
    assert (
        seen.log_distance == pytest.approx(np.arange(1, 41) - seen.pose[:, 0], abs=1e-6) and seen.log_distance[-1] > 1
    )
    assert seen.agents[:, 0, 0] == pytest.approx(41 - seen.pose[:, 0], abs=1e-4) and not seen.agents[:, 1].any()
    assert np.argmax(seen.at_fault) == np.argmax(seen.collision) > 34


def test_jerk_follows_the_lag():
    seen = coast(straight_scene(), 2, push=3.0)
    assert np.allclose(seen.acceleration, [1.0, 5 / 3], atol=1e-6) and np.allclose(seen.jerk, [10.0, 20 / 3], atol=1e-5)


@pytest.mark.parametrize("state", [driving.SignalState.RED, driving.SignalState.GREEN])
def test_a_red_light_counts_once(state):
    seen = coast(straight_scene(signals=driving.Signals([1], np.full((1, STEPS), state))), 80)
    assert np.flatnonzero(seen.red_light).tolist() == [51] * (state == driving.SignalState.RED)


def test_a_stop_sign_counts_unless_the_ego_stood():
    road_map = straight_road(stop_lines=[[[4.0, 1.75, 0], [4.0, -1.75, 0]]], stop_sign=[True])
    assert coast(straight_scene(road_map=road_map), 30).stop_sign.sum() == 1
    from_rest = coast(straight_scene(road_map=road_map, speed=0.05), 60, push=1.0)
    assert from_rest.progress.sum() > 10 and not from_rest.stop_sign.any()


def test_default_by_hand():
    assert total(Reward()) == pytest.approx(0.1) and total(Reward(), clearance=0.35) == pytest.approx(-0.4)
    assert total(Reward(weights={"Progress": 2, "collision": 3}), collision=1, speed=12) == pytest.approx(
        0.2 - 150 - 0.08
    )


def test_carl_by_hand_and_its_lingering_penalty():
    reward = Reward("carl", {"ttc": 2})
    assert total(reward, offset=0.875, speed=11.115) == pytest.approx(0.5 * 0.5 * 0.5)
    assert total(reward, offset=0.875, in_junction=1, red_light=1) == pytest.approx(0.5 - 1)
    memory = reward.memory(1)
    totals = [reward.total(reward.compute(step(ttc=0.4 if k == 0 else np.inf), memory))[0] for k in range(502)]
    assert np.allclose(totals, [0.125] * 500 + [0.5] * 2)


def test_rift_by_hand():
    lane = 0.5 * 0.25 - 0.6 * (0.5 - 0.05)
    assert total(Reward("rift"), offset=0.5, collision=1, acceleration=-5) == pytest.approx(1.0 - 0.1 - 30 - 0.8 + lane)


@pytest.mark.parametrize("metric", ["pdms", "epdms"])
def test_the_one_shot_presets_are_the_official_scores(demo, metric):
    scorer = driving.Scorer(demo, metric)
    plans = np.random.default_rng(0).normal([3.0, 0, 0], [1.5, 0.2, 0.02], (8, 32, 8, 3)).cumsum(2)
    official, parts = scorer.score(scorer.ids[::7][:8], plans)
    usual, own = (
        reward.total(reward.of_sub_scores(parts)) for reward in (Reward(metric), Reward(metric, {"comfort": 9}))
    )
    assert official.std() > 0.1 and np.allclose(usual, official, atol=1e-12) and not np.allclose(own, official)


WORSE = {
    "progress": {"progress": 0.5, "speed": 5.0},
    "collision": {"collision": 1},
    "offroad": {"offroad": 1, "centre_offroad": 1},
    "red_light": {"red_light": 1},
    "ttc": {"ttc": 0.4},
    "comfort": {"acceleration": -5.0, "jerk": 40.0},
    "lane_keeping": {"offset": 1.0},
    "speed_limit": {"speed_limit": 9.0},
}


@pytest.mark.parametrize("preset", [name for name, preset in PRESETS.items() if not preset.one_shot])
def test_a_larger_weight_always_asks_for_better(preset):
    for name in Reward(preset).weights:
        gaps = [total(reward) - total(reward, **WORSE[name]) for reward in (Reward(preset, {name: w}) for w in (1, 3))]
        assert 0 < gaps[0] < gaps[1], name


def test_a_hazard_excuses_leaving_the_lane_but_not_standing_astride_it():
    def cost(**step):
        return total(Reward(weights={"lane_keeping": 0}), detour=1, **step) - total(Reward(), detour=1, **step)

    assert cost(offset=3.5) == cost(speed=0.0, offset=0.4) == 0
    assert cost(speed=0.0, offset=3.5) == cost(speed=0.0, offset=0.8, heading_error=0.3) == pytest.approx(0.3)


def test_a_users_term(tmp_path):
    (tmp_path / "my terms.py").write_text("def slow(t):\n    return -t.speed\ndef wide(t):\n    return [1, 2]\n")
    reward = Reward(weights={f"{tmp_path}/my terms.py:slow": 0.5})
    assert total(reward) == pytest.approx(0.1 - 5)
    with pytest.raises(driving.InputError, match=r"wide gave shape \(2,\)"):
        total(Reward(weights={f"{tmp_path}/my terms.py:wide": 1}))


@pytest.mark.parametrize(
    ("preset", "weights", "message"),
    [
        ("default", {"confort": 1}, ", ".join(TERMS)),
        ("default", {"comfort": float("nan")}, "finite"),
        ("default", {"collision": -1}, "sign already"),
        ("default", dict.fromkeys(TERMS, 0), "every reward 0"),
        ("pdms", {"collision": 2}, "would do nothing"),
        ("pdms", {"speed_limit": 2}, "would do nothing"),
        ("carl", {"offroad": 2}, "would do nothing"),
        ("carl", {"progress": 0, "ttc": 2}, "only scales progress"),
        ("carla", {}, "Use default, carl"),
    ],
)
def test_refusals(preset, weights, message):
    with pytest.raises(driving.InputError, match=re.escape(message)):
        Reward(preset, weights)
