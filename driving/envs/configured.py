"""From the options of the Gymnasium and Stable-Baselines3 environments to a BatchEnv, and its steps in their terms."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.threads import worker_count
from driving.envs.batch import BatchEnv
from driving.envs.observations import Arrays, ObservationBuilder
from driving.envs.on_carla import CarlaEnv
from driving.envs.spaces import ObservationOption, SpaceObserver, as_controls
from driving.models.scorer_names import view_of
from driving.models.traffic_files import load_traffic
from driving.rasterizer.rasterizer import Rasterizer
from driving.rasterizer.splats.splat import load_splat
from driving.rewards.reward import Reward, short_name
from driving.rewards.semantic.client import AsyncRewardClient
from driving.scenarios.names import Sources
from driving.scenarios.stream import SceneStream, scene_sources
from driving.scene.camera import BirdsEye, Camera
from driving.scene.scene import Scene
from driving.simulators.carla.server import DEFAULT_HOST, DEFAULT_PORT, server_for
from driving.simulators.vector.scheduler import SceneScheduler
from driving.simulators.vector.starts import checked_scale
from driving.simulators.views import Views
from driving.support.arrays import Array, checked
from driving.support.errors import InputError
from driving.support.files import PathLike

_MOST_ROWS = 1 << 16


class Step(NamedTuple):
    observation: Arrays
    rewards: Array  # (B,)
    terminated: Array
    truncated: Array
    info: Arrays


class ConfiguredEnv:
    """docs/environments.md explains the options."""

    def __init__(
        self,
        rows: int,
        scenes: Sources | Sequence[Scene] = "suite:train",
        *,
        observation: ObservationOption = "vector",
        preset: str = "default",
        weights: Mapping[Any, float] | None = None,
        semantic: Mapping[str, Any] | None = None,
        traffic: str = "replay",
        simulator: str = "vector",
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        splat: PathLike | None = None,
        maps: PathLike | None = None,
        only: str | None = None,
        subset: str | None = None,
        limit: int | None = None,
        other_egos: bool = False,
        perturb: float = 0.0,
        scene_seed: int = 0,
        threads: int | None = None,
    ) -> None:
        load_traffic(traffic)
        self._server = server_for(simulator, host, port)
        if not 1 <= rows <= (_MOST_ROWS if simulator == "vector" else 1):
            raise InputError(f"num_envs must be from 1 to {_MOST_ROWS}, and 1 on CARLA, not {rows}")
        self.rows, self.observer, self._perturb = rows, SpaceObserver(observation), checked_scale(perturb)
        self._reward = reward = Reward(preset, weights, {"synchronous": True, **(semantic or {})})
        if reward.one_shot:
            raise InputError(f"{preset} scores a whole plan, not a step. Use driving.Scorer, or another preset.")
        selection = {"maps": maps, "only": only, "subset": subset, "limit": limit, "other_egos": other_egos}
        self._sources = scene_sources(scenes, seed=scene_seed, **selection)
        self._traffic, self._threads = traffic, worker_count(threads, "threads")
        if self._server is not None and (splat is not None or perturb):
            raise InputError("on CARLA the images and the starts are CARLA's. Drop splat and perturb, or simulator.")
        self.observer.splat = None if splat is None else load_splat(splat)
        self._mounted: list[Camera] = []  # those that CARLA renders
        self._scored: Camera | None = None
        if self._server is not None:
            self._mounted = [view for view in self.observer.cameras if isinstance(view, Camera)]
            if self.observer.embedding is not None and self.observer.embedding.view in self._mounted:
                raise InputError("on CARLA an Embedding must see from above. Use a scorer whose view is birdseye.")
            self.observer.cameras = [view for view in self.observer.cameras if isinstance(view, BirdsEye)]
        view = view_of(reward.semantics.scorer, reward.semantics.view) if reward.late else None
        if self._server is not None and isinstance(view, Camera):
            self._scored = view
        self._open = contextlib.ExitStack()
        self._stream: SceneStream | None = None
        self._env: BatchEnv | None = None
        self._client: AsyncRewardClient | None = None

    @property
    def env(self) -> BatchEnv:
        if self._env is None:
            raise InputError("the environment has no episode. Call reset first.")
        return self._env

    def reset(self, rng: np.random.Generator, reseeded: bool) -> Arrays:
        """Start an episode in every row."""
        if reseeded or self._stream is None:
            self._env, self._stream = None, SceneStream(self._sources, rng)
        reward = self._reward
        if reward.late and self._client is None:
            own_frames, splat = self._scored is not None, self.observer.splat
            self._client = AsyncRewardClient(reward.semantics, reward.late, self._threads, 0, own_frames, splat)
        env, self._env = self._env, None  # it has no episode if CARLA fails now
        if env is None:
            env = self._make_env(self._stream)
        else:
            env.reset(np.arange(self.rows))
        self._env = env
        return env.observe()

    def restart(self, rows: Array, observation: Arrays) -> None:
        """Start new episodes in these rows (n,), and write their first observations into `observation`."""
        self.env.reset(rows, observation)

    def _make_env(self, stream: SceneStream) -> BatchEnv:
        parts = self._reward, ObservationBuilder(self.observer, self._threads), self._client
        if self._server is None:
            options: dict[str, Any] = {"traffic": self._traffic, "threads": self._threads, "perturb": self._perturb}
            return BatchEnv(SceneScheduler(stream, self.rows, **options), *parts)
        return CarlaEnv(stream, self._server, self._traffic, self._open, *parts, self._mounted, self._scored)

    def step(self, actions: Any) -> Step:
        reward, client = self._reward, self._client
        transition = self.env.step(as_controls(checked("the actions", actions, float, (self.rows, 2))))
        now, rewards = self.env.telemetry, reward.total(transition.reward_terms)
        info = {f"reward_{short_name(name)}": one for name, one in zip(reward.names, transition.reward_terms.T)}
        info.update(collision=now.collision > 0, blameless=now.blameless > 0, speed=now.speed, progress=now.progress)
        if client is not None and reward.semantics.synchronous:
            ids, values = client.collect()
            terms, rows = np.zeros((self.rows, len(client.terms))), ids - client.first_id
            terms[rows], info["scored"] = values, np.isin(np.arange(self.rows), rows)
            info.update({f"reward_{name}": column for name, column in zip(client.terms, terms.T)})
            rewards = rewards + terms @ client.weights
        elif client is not None:
            info["transition"] = client.first_id + np.arange(self.rows)
        return Step(transition.observation, rewards, transition.terminated, transition.truncated, info)

    def late_rewards(self) -> tuple[Array, Array]:
        if self._client is None:
            return np.zeros(0, np.int64), np.zeros(0)
        ids, values = self._client.collect()
        return ids, values @ self._client.weights

    def pictures(self) -> Array:
        """(B, H, W, 3) from above."""
        rasterizer = Rasterizer(BirdsEye("top"), palette="natural", threads=self._threads)
        return Views(self.env.simulator, rasterizer).draw()["top"]

    def close(self) -> None:
        self._open.close()
        self._stream = self._env = None
        if self._client is not None:
            self._client.service.close()
            self._client = None
