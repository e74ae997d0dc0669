"""To Stable-Baselines3 and PettingZoo, and from an environment's agent back to a planner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

from driving.envs.spaces import ObservationOption, SpaceObserver, as_agent_actions, as_controls
from driving.planners.selfplay import AgentPlanner
from driving.scene.actions import Control
from driving.scene.observation import Observation, stacked
from driving.simulators.vector.multi_agent.simulator import checked_action
from driving.support.arrays import Array, checked
from driving.support.plugins import require_extra


def make_vec_env(num_envs: int, scenes: Any = "suite:train", **options: Any) -> Any:
    """A Stable-Baselines3 VecEnv with all rows in one simulator. The options are DriveEnv's."""
    require_extra("train", "make_vec_env", "stable_baselines3")
    from driving.envs.sb3 import DriveVecEnv

    return DriveVecEnv(num_envs, scenes, **options)


class _AgentPlanner:
    def __init__(self, act: Callable[[dict[str, Array]], Any], observer: SpaceObserver) -> None:
        self._act, self._observer = act, observer
        self.cameras, self.palette, self.observation = observer.cameras, observer.palette, observer.observation

    def plan_batch(self, observations: Sequence[Observation]) -> list[Control]:
        actions = self._act(self._observer.prepare(*stacked(observations)))
        controls = as_controls(checked("the actions", actions, float, (len(observations), 2)))
        return [Control(*control) for control in controls]


def as_planner(act: Callable[[dict[str, Array]], Any], observation: ObservationOption = "vector") -> Any:
    """A planner from a function of an environment's batched observations, which gives actions (B, 2)."""
    return _AgentPlanner(act, SpaceObserver(observation))


def parallel_env(scenes: Any = "suite:city-train", agents: int = 16, **options: Any) -> Any:
    """A PettingZoo ParallelEnv, in which all agents drive in one world."""
    require_extra("train", "parallel_env", "pettingzoo")
    from driving.envs.parallel import DriveParallelEnv

    return DriveParallelEnv(scenes, agents, **options)


def agent_as_planner(act: Callable[[Array], Any], action: str = "control") -> Any:
    """A planner from a function of `parallel_env`'s observations (B, F), which gives its actions (B, 2)."""

    def in_units(features: Array) -> Array:
        return as_agent_actions(checked("the actions", act(features), float, (len(features), 2)), action)

    return AgentPlanner(in_units, checked_action(action) == "offset")
