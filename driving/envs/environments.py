"""The Gymnasium environments. Their arguments are those of `Drives`; docs/environments.md lists them."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from driving.envs.drives import Drives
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
        self.render_mode, self._drives = checked_render_mode(render_mode), Drives(1, scenes, **options)
        self.observation_space, self.action_space = self._drives.senses.space, action_space()
        self.late_rewards = self._drives.late_rewards

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._drives.reset(self.np_random, seed is not None)
        return self._observe(), {"scene_id": self._drives.world.scenes[0].id}

    def step(self, action: Any) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        rewards, terminated, truncated, info = self._drives.step(np.asarray(action)[None])
        info = {key: values[0].item() for key, values in info.items()}
        return self._observe(), rewards.item(), terminated.item(), truncated.item(), info

    def _observe(self) -> dict[str, Array]:
        return {name: part[0] for name, part in self._drives.observe().items()}

    def render(self) -> Any:
        return self._drives.pictures()[0] if self.render_mode else None

    def close(self) -> None:
        self._drives.close()


class DriveVectorEnv(VectorEnv):
    """All rows in one simulator. The step after an episode's end starts the next, and ignores its action."""

    metadata = {**_METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self, num_envs: int = 1, scenes: Any = "suite:train", *, render_mode: str | None = None, **options: Any
    ) -> None:
        self.num_envs, self.render_mode = num_envs, checked_render_mode(render_mode)
        self._drives = Drives(num_envs, scenes, **options)
        self.single_observation_space, self.single_action_space = self._drives.senses.space, action_space()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._ended, self.late_rewards = np.zeros(num_envs, bool), self._drives.late_rewards

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._drives.reset(self.np_random, seed is not None)
        self._ended[:] = False
        return self._drives.observe(), {}

    def step(self, actions: Any) -> tuple[dict[str, Array], Array, Array, Array, dict[str, Any]]:
        rewards, terminated, truncated, info = self._drives.step(actions)
        going = ~self._ended
        self._drives.restart(np.flatnonzero(self._ended))
        self._ended = (terminated | truncated) & going
        masks = {f"_{key}": going for key in info}
        return self._drives.observe(), rewards * going, terminated & going, truncated & going, {**info, **masks}

    def render(self) -> Any:
        return tuple(self._drives.pictures()) if self.render_mode else None

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_drives"):
            self._drives.close()
