"""What `load_rollout` gives in each mode."""

from pathlib import Path

import numpy as np
import pytest

import driving
from driving import InputError
from driving.eval.stored_run import two_stage_drive
from tests import navsim_files
from tests.builders import drive, mover, straight_scene
from tests.eval.viewer.planners import AHEAD, Straight

pytestmark = pytest.mark.usefixtures("without_navsim_data")


def test_a_closed_loop_rollout_is_the_drive_with_its_answers(run, other_run, scenes):
    rollout, expected = driving.load_rollout(run, "crash"), drive(scenes[1], driving.Plan(AHEAD))
    np.testing.assert_array_equal(rollout.ego, expected.ego)
    np.testing.assert_array_equal(rollout.agents.states, expected.agents.states)
    assert len(rollout.plans) == rollout.step == 50 and np.array_equal(rollout.plans[7].poses, AHEAD)
    assert driving.score_rollout(scenes[1], rollout)["ds_collisions_vehicle"] == 1
    assert set(driving.load_rollout(str(other_run / "results.json"), "crash").plans) == {driving.Control(-4.0, 0.0)}


@pytest.mark.parametrize(
    ("scene_id", "message"),
    [
        ("crahs", "no scene 'crahs'. Did you mean 'crash'?"),
        ("zzz", "no scene 'zzz'. Its scenes.csv"),
        (3, "id is text"),
        ("raises", "since it failed: plan raised ValueError"),
        ("short", "since it was skipped: no future"),
    ],
)
def test_a_scene_without_a_drive_is_refused_with_the_reason(run, scene_id, message):
    with pytest.raises(InputError, match=message):
        driving.load_rollout(run, scene_id)


def test_a_source_that_has_changed_or_gone_is_named():
    driving.save_scene(straight_scene(steps=12), "road.scene.npz")
    driving.bench("road.scene.npz", Straight, out="run", progress=False)
    driving.save_scene(straight_scene(steps=13), "road.scene.npz")
    with pytest.raises(InputError, match="has changed since that run"):
        driving.load_rollout("run", "straight")
    Path("road.scene.npz").unlink()
    with pytest.raises(InputError, match=r"road.scene.npz no longer exists"):
        driving.load_rollout("run", "straight")
    with pytest.raises(InputError, match="not a run folder"):
        driving.load_rollout("nowhere", "straight")


def test_one_shot_gives_the_plan_and_the_drive_that_followed_it():
    driving.bench([straight_scene([mover(60, vx=5)])], Straight, mode="one-shot", limit=2, out="run", progress=False)
    rollout = driving.load_rollout("run", "straight@0.5")
    assert np.array_equal(rollout.plans[0].poses, AHEAD) and rollout.plans[1:] == (None,) * 39
    np.testing.assert_allclose(rollout.ego[:, 0], 5 + np.arange(41), atol=0.05)
    np.testing.assert_allclose(rollout.agents.states[0, :, 0], 62.5 + 0.5 * np.arange(41))


def test_pseudo_simulation_gives_the_first_stage_among_traffic_that_reacts():
    scene = straight_scene([mover(40, 3.5, -8), mover(-12, vx=10)])
    planner = Straight()
    planner.plan = lambda observation: AHEAD / 4
    driving.bench([scene], planner, mode="pseudo", out="run", progress=False)
    rollout, shown = driving.load_rollout("run", scene.id), two_stage_drive(Path("run"), scene, "idm")
    follower = rollout.agents.states[1, :, 0]
    assert rollout.step == 40 and (follower < rollout.ego[:, 0]).all() and follower[-1] < mover(-12, vx=10)[60, 0] - 5
    np.testing.assert_allclose(rollout.plans[0].poses[-1], AHEAD[-1] / 4)
    np.testing.assert_allclose(shown.rollout.ego[:40, 0] + 5 * shown.side, rollout.ego[:40, 0], atol=1e-6)


@pytest.mark.parametrize("traffic", ["replay", "idm"])
def test_a_token_has_the_traffic_that_it_was_scored_in(traffic):
    log = navsim_files.write_dataset(Path("data"), traffic={"follower": (-32.0, 0.0, 0.0, 8.0)})
    planner = Straight()
    planner.plan = lambda observation: AHEAD / 100
    driving.bench(log, planner, mode="one-shot", traffic=traffic, limit=1, out="run", progress=False)
    rollout = driving.load_rollout("run", navsim_files.token(3))
    covered = np.linalg.norm(rollout.agents.states[0, 40, :2] - rollout.agents.states[0, 0, :2])
    assert np.array_equal(rollout.plans[0].poses, AHEAD / 100)
    assert covered == pytest.approx(32) if traffic == "replay" else 0 < covered < 25
