"""The Gymnasium environments. Their arguments are those of `ConfiguredEnv`; docs/environments.md lists them."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from driving.envs.configured import ConfiguredEnv
from driving.envs.observations import rows_of
from driving.envs.spaces import action_space
from driving.support.arrays import Array
from driving.support.errors import InputError

_METADATA = {"render_modes": ["rgb_array"], "render_fps": 10}


def checked_render_mode(mode: str | None) -> str | None:
    if mode not in (None, "rgb_array"):
        raise InputError(f"render_mode must be None or 'rgb_array', not {mode!r}")
    return mode


class DriveEnv(gymnasium.Env):
    """One scene an episode."""

    metadata = _METADATA

    def __init__(self, scenes: Any = "suite:train", *, render_mode: str | None = None, **options: Any) -> None:
        self.render_mode, self._env = checked_render_mode(render_mode), ConfiguredEnv(1, scenes, **options)
        self.observation_space, self.action_space = self._env.observer.space, action_space()
        self.late_rewards = self._env.late_rewards

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        observation = self._env.reset(self.np_random, seed is not None)
        return rows_of(observation, 0), {"scene_id": self._env.env.simulator.scenes[0].id}

    def step(self, action: Any) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        observation, rewards, terminated, truncated, info = self._env.step(np.asarray(action)[None])
        info = {key: values[0].item() for key, values in info.items()}
        return rows_of(observation, 0), rewards.item(), terminated.item(), truncated.item(), info

    def render(self) -> Any:
        return self._env.pictures()[0] if self.render_mode else None

    def close(self) -> None:
        self._env.close()


class DriveVectorEnv(VectorEnv):
    """All rows in one simulator. The step after an episode's end starts the next, and ignores its action."""

    metadata = {**_METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self, num_envs: int = 1, scenes: Any = "suite:train", *, render_mode: str | None = None, **options: Any
    ) -> None:
        self.num_envs, self.render_mode = num_envs, checked_render_mode(render_mode)
        self._env = ConfiguredEnv(num_envs, scenes, **options)
        self.single_observation_space, self.single_action_space = self._env.observer.space, action_space()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._ended, self.late_rewards = np.zeros(num_envs, bool), self._env.late_rewards

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._ended[:] = False
        return self._env.reset(self.np_random, seed is not None), {}

    def step(self, actions: Any) -> tuple[dict[str, Array], Array, Array, Array, dict[str, Any]]:
        observation, rewards, terminated, truncated, info = self._env.step(actions)
        going = ~self._ended
        self._env.restart(np.flatnonzero(self._ended), observation)
        self._ended = (terminated | truncated) & going
        masks = {f"_{key}": going for key in info}
        return observation, rewards * going, terminated & going, truncated & going, {**info, **masks}

    def render(self) -> Any:
        return tuple(self._env.pictures()) if self.render_mode else None

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_env"):
            self._env.close()
