import copy
import dataclasses
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import driving
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.planners.builtin import LogReplay, logged_poses
from driving.simulators.vector import simulator as simulator_module

STEER = [driving.Control(0.5, 0.02)] * 2


def parts(seen):
    return [seen.agents.states, seen.agents.valid, seen.agents.ids, seen.signals.states, seen.command, *seen.features]


def same(first, second):
    return all(np.array_equal(one, other) for one, other in zip(first, second))


@pytest.mark.parametrize("change", ["advance", "step", "reset", "restore"])
def test_an_observation_that_is_read_late_shows_its_own_step(demo, change):
    eager, lazy = (driving.VectorSimulator(demo[:2], traffic="idm") for _ in range(2))
    start = lazy.snapshot()
    for _ in range(25):
        eager.step(STEER)
        lazy.advance(STEER)
    expected, kept = parts(eager.observe(1)), lazy.observe(1)
    getattr(lazy, change)(*{"reset": [], "restore": [start]}.get(change, [STEER]))
    assert same(parts(kept), expected) and not same(parts(lazy.observe(1)), expected)


def test_what_is_not_read_is_not_built(demo, monkeypatch):
    for name in ("segments_of", "agents_in_sight"):
        monkeypatch.setattr(simulator_module, name, lambda *_: pytest.fail("a part was built"))
    simulator = driving.VectorSimulator(demo[:2])
    for _ in range(3):
        assert simulator.observe(0).speed > 0 and simulator.observe(1).command in driving.Command
        simulator.advance(STEER)


def test_copies_and_threads_get_whole_observations_and_none_leads_to_the_future(demo):
    simulator = driving.VectorSimulator(demo[:1])
    expected = parts(driving.VectorSimulator(demo[:1]).observe())
    for duplicate in (copy.deepcopy, dataclasses.replace, lambda seen: pickle.loads(pickle.dumps(seen))):
        assert same(parts(duplicate(simulator.observe())), expected)
    with ThreadPoolExecutor(4) as pool:
        assert all(same(one, expected) for one in pool.map(parts, [simulator.observe() for _ in range(8)] * 2))
    reached = [simulator.observe()]
    for _ in range(4):
        reached += [one for one in gc.get_referents(*reached) if not isinstance(one, type)]
    assert not any(isinstance(one, (driving.Scene, driving.VectorSimulator)) for one in reached)


def test_agents_have_the_logs_steps_before_the_simulators(demo):
    scene, simulator = demo[0], driving.VectorSimulator(demo[:1])
    for step in range(23):
        agents, centre = simulator.observe().agents, scene.vehicle.centres(simulator.ego[0])
        logged = scene.tracks.select(steps=slice(scene.start + step - 20, scene.start + step + 1))
        logged = logged.select(logged.valid[:, -1] & (np.hypot(*(logged.states[:, -1, :2] - centre[:2]).T) <= 100))
        assert len(agents) and all(np.array_equal(vars(agents)[name], part) for name, part in vars(logged).items())
        simulator.step(STEER[:1])


@pytest.mark.parametrize("traffic", ["replay", "idm"])
def test_humans_that_drive_together_drive_as_log_replay_does(demo, traffic):
    scenes = [demo[0], dataclasses.replace(demo[1], steps=40), demo[2]]
    together = driving.VectorSimulator(scenes, traffic=traffic)
    together.drive_along(np.array([logged_poses(scene, 0, 191) for scene in scenes]), DENSE_TIMES)
    for row, scene in enumerate(scenes):
        alone = driving.VectorSimulator([scene], traffic=traffic)
        while not alone.done[0]:
            alone.step([LogReplay().plan_privileged(scene, alone.rollout())])
        assert np.array_equal(together.rollout(row).ego, alone.rollout().ego)


def test_spinning_threads_step_each_row_once_also_for_several_callers(demo):
    def drive(threads):
        simulator, rng = driving.VectorSimulator(demo * 25, threads=threads, record=False), np.random.default_rng(0)
        for step in range(120):
            simulator.step(rng.normal(0, 0.3, (100, 2)))
            simulator.reset(np.arange(100) == step)
        return [*simulator.features, *simulator.snapshot().values()]

    expected = drive(1)
    with ThreadPoolExecutor(3) as pool:
        assert all(same(found, expected) for found in pool.map(drive, [2, 3, 2]))
