"""Gymnasium, Stable-Baselines3 and PettingZoo environments. Importing this registers `driving/Drive-v0`."""

from __future__ import annotations

from driving.support.plugins import require_extra

require_extra("train", "driving.envs", "gymnasium")

import gymnasium  # noqa: E402

from driving.envs.adapters import agent_as_planner, as_planner, make_vec_env, parallel_env  # noqa: E402
from driving.envs.environments import DriveEnv, DriveVectorEnv  # noqa: E402

__all__ = ["DriveEnv", "DriveVectorEnv", "agent_as_planner", "as_planner", "make_vec_env", "parallel_env"]

gymnasium.register("driving/Drive-v0", "driving.envs:DriveEnv", vector_entry_point="driving.envs:DriveVectorEnv")
