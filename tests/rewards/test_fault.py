"""Rewards charge the collisions that the ego causes, and end its episode only for those."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from driving.rewards.reward import Reward
from driving.scene.script import Script
from driving.traffic.cues import NOBODY, Cue
from tests.builders import STEPS, mover, straight_scene
from tests.rewards.test_reward import coast

PRESETS = {"default": -50.0, "carl": -1.0, "rift": -20.0}


def earned(preset, seen):
    """Every step as a row."""
    reward = Reward(preset)
    terms = reward.compute(seen, reward.memory(len(seen.speed)))
    return SimpleNamespace(
        total=reward.total(terms), terms=dict(zip(reward.names, terms.T)), failed=reward.failed(seen)
    )


def at(speed, *agents, y=0.0):
    scene = straight_scene(agents)
    return replace(scene, ego=mover(0.0, y, vx=speed)[:, :3])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("speed", "agent"),
    [
        (0.0, mover(-20, vx=10)),
        (0.0, mover(30, vx=-10)),
        (0.0, mover(2, -20, vy=10)),
        (3.0, mover(-20, vx=10)),
        (10.0, mover(1.0, 2.5, vx=10, vy=-0.2)),
    ],
    ids=["standing", "head on", "crossing", "slow", "drifting in"],
)
def test_being_hit_by_replayed_traffic_costs_nothing_and_ends_nothing(preset, speed, agent):
    seen = coast(at(speed, agent), 60)
    hit, alone = earned(preset, seen), earned(preset, coast(at(speed), 60))
    touching = seen.collision > 0
    assert touching.any() and not hit.failed.any()
    assert np.array_equal(hit.total[touching], alone.total[touching])


@pytest.mark.parametrize("preset", PRESETS)
def test_a_replayed_car_that_closes_in_from_behind_costs_nothing(preset):
    seen = coast(at(3.0, mover(-8, vx=5)), 24)
    assert not seen.collision.any()
    assert np.array_equal(earned(preset, seen).total, earned(preset, coast(at(3.0), 24)).total)


@pytest.mark.parametrize(("preset", "cost"), PRESETS.items())
@pytest.mark.parametrize(
    "scene",
    [
        at(10.0, mover(30)),
        at(10.0, mover(15, vx=5)),
        at(0.3, mover(7)),
        at(10.0, mover(1.0, 3.5, vx=10, vy=-0.2), y=1.0),
        at(10.0, mover(-10, vx=12), mover(42)),
    ],
    ids=["parked", "slower", "creeping", "astride two lanes", "while being hit"],
)
def test_a_collision_that_the_ego_causes_is_charged_and_ends_the_episode(preset, cost, scene):
    found = earned(preset, coast(scene, 60))
    assert found.failed.any() and found.terms["collision"][np.argmax(found.failed)] <= cost


@pytest.mark.parametrize(("speed", "y", "charged"), [(1.0, 0.0, True), (0.0, 2.0, True), (0.0, 0.0, False)])
def test_a_hazards_actor_is_charged_unless_the_ego_stands_in_its_lane(speed, y, charged):
    scene = at(speed, mover(0), y=y)
    script = Script(paths=[np.array([[3.0, -20, 0], [3.0, 40, 0]])], cues=[Cue(0, 0, 10.0, 10.0, heeds=NOBODY)])
    seen = coast(replace(scene, tracks=replace(scene.tracks, valid=np.zeros((1, STEPS), bool)), script=script), 40)
    assert seen.collision.any() and earned("default", seen).failed.any() == charged


def test_an_environment_goes_on_after_a_hit_from_behind():
    pytest.importorskip("gymnasium")
    from driving.envs import DriveEnv

    env = DriveEnv([at(0.0, mover(-10, vx=10))])
    env.reset(seed=0)
    _, rewards, ended, _, infos = zip(*(env.step(np.zeros(2, np.float32)) for _ in range(20)))
    assert any(info["collision"] for info in infos) and min(rewards) > -0.1 and not any(ended)
