import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import driving
import driving.envs


@pytest.mark.parametrize("action", ["control", "offset"])
def test_pettingzoos_api_test_passes(action):
    parallel_api_test(driving.envs.parallel_env("suite:city", 6, action=action, limit=2), num_cycles=300)


def test_a_seed_repeats_an_episode():
    parallel_seed_test(lambda: driving.envs.parallel_env("suite:city", 6, limit=2))


def test_each_agent_earns_its_own_weighted_terms_until_it_ends():
    env = driving.envs.parallel_env("suite:city", 8, weights={"comfort": 3}, limit=1)
    seen, _ = env.reset(seed=0)
    assert len(env.agents) == 8 and all(env.observation_space(name).contains(seen[name]) for name in env.agents)
    endings = {}
    while env.agents:
        _, rewards, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, np.array([1.0, 0.5])))
        for name, info in infos.items():
            terms = sum(value for key, value in info.items() if key.startswith("reward_"))
            assert rewards[name] == pytest.approx(terms + 2 * info["reward_comfort"]) and not truncated[name]
            assert terminated[name] == (name not in env.agents) == (info["status"] != "driving")
            endings[name] = info["status"], rewards[name]
    assert all(status in ("offroad", "collision") and reward < -2 for status, reward in endings.values())


def test_bad_input_is_named():
    with pytest.raises(driving.InputError, match="comfort"):
        driving.envs.parallel_env(weights={"confort": 1})
    env = driving.envs.parallel_env("suite:city", 2, limit=1)
    with pytest.raises(driving.InputError, match="reset"):
        env.step({})
    env.reset()
    with pytest.raises(driving.InputError, match="car_1 has none"):
        env.step({"car_0": [0, 0]})


def test_a_planner_sees_what_the_first_agent_sees():
    scene, seen = driving.load_scenes("suite:city", limit=1)[0], []
    planner = driving.envs.agent_as_planner(lambda features: seen.append(features) or np.full((len(features), 2), 0.5))
    control = planner.plan(driving.VectorSimulator([scene]).observe())
    assert (control.acceleration, control.steering) == pytest.approx((1.5, 0.2))
    own_and_road = slice(0, 34)
    expected = driving.MultiAgentSimulator([scene], 1).features[0, 0, own_and_road]
    np.testing.assert_allclose(seen[0][0, own_and_road], expected, atol=0.16)
