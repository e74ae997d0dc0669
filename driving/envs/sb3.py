"""Stable-Baselines3's own kind of batched environment."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from driving.envs.configured import ConfiguredEnv
from driving.envs.environments import checked_render_mode
from driving.envs.spaces import action_space
from driving.support.arrays import Array


class DriveVecEnv(VecEnv):
    """An episode's last step gives the next one's first observation, with its own in the info, as SB3 expects."""

    def __init__(self, num_envs: int, scenes: Any, render_mode: str | None = None, **options: Any) -> None:
        self._env, self.render_mode = ConfiguredEnv(num_envs, scenes, **options), checked_render_mode(render_mode)
        super().__init__(num_envs, self._env.observer.space, action_space())
        self.late_rewards = self._env.late_rewards
        self._returns, self._lengths, self._began = np.zeros(num_envs), np.zeros(num_envs, int), time.time()

    def reset(self) -> dict[str, Array]:
        observation = self._env.reset(np.random.default_rng(self._seeds[0]), self._seeds[0] is not None)
        self._reset_seeds()
        self._returns[:], self._lengths[:] = 0.0, 0
        return observation

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[dict[str, Array], Array, Array, list[dict[str, Any]]]:
        observation, rewards, terminated, truncated, info = self._env.step(self._actions)
        infos = [dict(zip(info, values)) for values in zip(*(column.tolist() for column in info.values()))]
        self._returns += rewards
        self._lengths += 1
        ended = np.flatnonzero(terminated | truncated)
        for row in ended:
            infos[row]["terminal_observation"] = {name: part[row].copy() for name, part in observation.items()}
            infos[row]["TimeLimit.truncated"] = bool(truncated[row])
            infos[row]["episode"] = {"r": self._returns[row], "l": self._lengths[row], "t": time.time() - self._began}
        self._returns[ended], self._lengths[ended] = 0.0, 0
        self._env.restart(ended, observation)
        return observation, rewards.astype(np.float32), terminated | truncated, infos

    def get_images(self) -> list[Array | None]:
        return list(self._env.pictures())

    def close(self) -> None:
        self._env.close()

    # There are no environments inside, so each row answers with this one's attributes.

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        raise AttributeError(f"the rows share one simulator, so they have no {method_name} of their own")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]  # it reports as one does
