"""The multi-agent simulator as a PettingZoo parallel environment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

from driving.envs.spaces import action_space, as_agent_actions
from driving.models.selfplay_files import TERMS
from driving.scenarios.stream import SceneStream, scene_sources
from driving.simulators.vector.multi_agent.simulator import MultiAgentSimulator, checked_action, checked_agents
from driving.simulators.vector.multi_agent.stepping import DRIVING, TIMEOUT, AgentStatus
from driving.support.arrays import Array, checked
from driving.support.errors import InputError, unknown_name
from driving.support.files import PathLike
from driving.traffic.steered.features import SIZE

Answers = dict[str, Any]  # by agent


class DriveParallelEnv(ParallelEnv):
    """One world an episode. docs/selfplay.md explains the options."""

    metadata = {"name": "driving_v0", "render_modes": []}  # noqa: RUF012
    render_mode = None

    def __init__(
        self,
        scenes: Any = "suite:city-train",
        agents: int = 16,
        *,
        action: str = "control",
        weights: Mapping[str, float] | None = None,
        maps: PathLike | None = None,
        only: str | None = None,
        subset: str | None = None,
        limit: int | None = None,
        other_egos: bool = False,
        scene_seed: int = 0,
    ) -> None:
        self._action, given = checked_action(action), dict(weights or {})
        for name in given.keys() - set(TERMS):
            raise unknown_name("a world has no reward term", str(name), TERMS)
        self._weights = checked("weights", [given.get(name, 1.0) for name in TERMS], float, (len(TERMS),))
        self.possible_agents, self.agents = [f"car_{n}" for n in range(checked_agents(agents))], []  # type: ignore[var-annotated]
        self._numbers = {name: n for n, name in enumerate(self.possible_agents)}
        self.observation_spaces = {name: Box(-np.inf, np.inf, (SIZE,), np.float32) for name in self.possible_agents}
        self.action_spaces = {name: action_space() for name in self.possible_agents}
        selection = {"maps": maps, "only": only, "subset": subset, "limit": limit, "other_egos": other_egos}
        self._sources = scene_sources(scenes, seed=scene_seed, **selection)
        self._stream: SceneStream | None = None

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Array], Answers]:
        if seed is not None or self._stream is None:
            self._stream = SceneStream(self._sources, np.random.default_rng(seed))
        scene, draw = self._stream.draw(), int(self._stream.rng.integers(2**31))
        self.simulator = MultiAgentSimulator([scene], len(self._numbers), action=self._action, seed=draw, threads=1)
        self.agents = [self.possible_agents[n] for n in np.flatnonzero(self.simulator.status[0] == DRIVING)]
        return self._by_agent(self.simulator.features[0].copy()), {name: {"scene_id": scene.id} for name in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Array], Answers, Answers, Answers, Answers]:
        if not self.agents:
            raise InputError("no agent is driving. Call reset first.")
        commands = np.zeros((len(self._numbers), 2))
        for name in self.agents:
            if name not in actions:
                raise InputError(f"step needs an action for each of env.agents, and {name} has none")
            commands[self._numbers[name]] = checked(f"the action of {name}", actions[name], float, (2,))
        simulator = self.simulator
        seen = simulator.step(as_agent_actions(commands, self._action)[None])[0].copy()
        status, terms = simulator.status[0], simulator.reward_terms[0]
        infos = [
            {"status": AgentStatus(one).name.lower(), **{f"reward_{name}": value for name, value in zip(TERMS, its)}}
            for one, its in zip(status.tolist(), terms.tolist())
        ]
        failed_or_arrived, is_late = (status != DRIVING) & (status != TIMEOUT), status == TIMEOUT
        columns = seen, (terms @ self._weights).tolist(), failed_or_arrived.tolist(), is_late.tolist(), infos
        observations, rewards, terminated, truncated, info = map(self._by_agent, columns)
        self.agents = [name for name in self.agents if status[self._numbers[name]] == DRIVING]
        return observations, rewards, terminated, truncated, info

    def _by_agent(self, values: Any) -> Answers:
        return {name: values[self._numbers[name]] for name in self.agents}
