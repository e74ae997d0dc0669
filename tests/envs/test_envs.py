"""Gymnasium's and Stable-Baselines3's interfaces."""

import gc
import runpy
import shutil
import socket
import threading
import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common import env_checker

import driving
import driving.envs
from tests.builders import mover, straight_scene

COAST = np.zeros((2, 2), np.float32)


@pytest.fixture(scope="module")
def roads():
    return [straight_scene(id="free"), straight_scene([mover(41.0)], id="blocked")]


@pytest.mark.filterwarnings("ignore:.*unconventional shape")
@pytest.mark.parametrize("observation", ["vector", "birdseye", "camera"])
def test_the_checkers_pass(observation):
    env = gymnasium.make("driving/Drive-v0", limit=3, observation=observation, render_mode="rgb_array")
    check_env(env.unwrapped)
    env_checker.check_env(env.unwrapped)
    first, later = env.reset(seed=1)[0], [env.step(np.array([1.0, 0.2], np.float32))[0] for _ in range(10)][-1]
    assert all((first[key] != later[key]).any() for key in first if key != "agents") and env.render().std() > 0


def test_a_crash_terminates_and_the_end_truncates(roads):
    envs = gymnasium.make_vec("driving/Drive-v0", 2, scenes=roads, weights={"collision": 2, "ttc": 0})
    assert isinstance(envs, driving.envs.DriveVectorEnv)
    blocked = int(envs.reset(seed=0)[0]["agents"][:, 0, 9].argmax())
    seen, rewards, terminated, truncated, _ = zip(*(envs.step(COAST) for _ in range(100)))
    assert np.argmax(terminated, axis=0)[blocked] == 34 and np.argmax(truncated, axis=0)[1 - blocked] == 99
    assert np.array(rewards)[33:37, blocked] == pytest.approx([0.1, -99.9, 0.0, 0.1], abs=1e-6)
    assert all(one in envs.observation_space for one in seen[::9]) and seen[34]["agents"][
        blocked, 0, 0
    ] == pytest.approx(6)


def test_the_vec_env_reports_ends_as_sb3_expects(roads):
    envs = driving.envs.make_vec_env(2, roads)
    envs.seed(0)
    blocked = int(envs.reset()["agents"][:, 0, 9].argmax())
    steps = [envs.step(COAST) for _ in range(100)]
    crash, end = steps[34][3][blocked], steps[99][3][1 - blocked]
    assert not crash["TimeLimit.truncated"] and crash["terminal_observation"]["agents"][0, 0] == pytest.approx(6)
    assert end["TimeLimit.truncated"] and end["episode"]["l"] == 100 and end["episode"]["r"] == pytest.approx(10)
    assert steps[34][2][blocked] and steps[34][0]["agents"][blocked, 0, 0] in (0, 41)


def test_rows_that_go_on_to_larger_scenes_drive_as_new_simulators_do():
    env, action = driving.envs.DriveEnv("train", limit=8), np.array([0.4, 0.0], np.float32)
    scenes = {scene.id: scene for scene in driving.load_scenes("train", limit=8)}
    env.reset(seed=0)
    for _ in range(12):
        fresh = driving.VectorSimulator([scenes[env.reset()[1]["scene_id"]]])
        for _ in range(30):
            seen, expected = env.step(action)[0], fresh.step(np.array([[3.0 * float(action[0]), 0.0]]))
        assert all(np.allclose(seen[name], part[0], atol=1e-4) for name, part in expected._asdict().items())


def test_a_hundred_cycles_leak_nothing(tmp_path):
    driving.save_scene(straight_scene([mover(41.0)]), tmp_path / "a.scene.npz")

    def cycles(count):
        for _ in range(count):
            env = driving.envs.DriveVectorEnv(2, tmp_path / "a.scene.npz", observation="camera")
            env.reset(seed=0)
            env.step(COAST)
            env.close()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    cycles(3)
    threads = threading.active_count()
    tracemalloc.start()
    try:
        grown = -cycles(10) + cycles(100)
    finally:
        tracemalloc.stop()
    assert grown < 300_000 and threading.active_count() <= threads  # one environment holds more than that


def test_the_sb3_example_trains_and_benchmarks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = runpy.run_path(str(Path(__file__).parents[2] / "examples/train_with_sb3.py"))["main"](2048, 2)
    assert results["counts"] == {"ok": 2, "failed": 0, "skipped": 0}


@pytest.mark.system
def test_on_carla(tmp_path):
    pytest.importorskip("carla")
    import carla_checks as checks

    from driving.simulators.carla.server import Server
    from tests.carla_files import write_town
    from tests.envs.on_carla import dreamer_steps, semantic_steps, two_episodes
    from tests.semantic.stand_ins import write_tiny_model
    from tests.stand_in import StandIn

    with StandIn(write_town(tmp_path / "maps").parent) as stand_in:
        checks.prepare(Server("127.0.0.1", stand_in.port, 20.0), "Town01", tmp_path)
        for reward, truncated, picture in checks.in_child(two_episodes, tmp_path, stand_in.port):
            assert truncated and reward > 0 and picture == (64, 128, 3)
        points, stopped = checks.in_child(dreamer_steps, tmp_path, stand_in.port)
        assert sum("episode/return" in point for point in points) > 1 and "loss/dynamics" in points[-1] and not stopped
        scorer = write_tiny_model(tmp_path / "model", "Siglip")
        # From above, which we draw; and through a camera of the server's.
        for semantic in ({"range": [-1, 1]}, {"scorer": scorer, "view": "camera", "range": [-1, 1]}):
            info = checks.in_child(semantic_steps, tmp_path, stand_in.port, semantic)
            assert info["scored"] and 0 < info["reward_vlm_rl"] < 1
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        shutil.rmtree(tmp_path / "run")
        assert "the CARLA server at 127.0.0.1" in checks.in_child(dreamer_steps, tmp_path, unused.getsockname()[1])[1]


@pytest.mark.parametrize("options", [{"observation": "lidar"}, {"preset": "pdms"}, {"simulator": "sumo"}])
def test_bad_options_are_named(options):
    with pytest.raises(driving.InputError, match=next(iter(options.values()))):
        driving.envs.DriveEnv(**options)
