"""A batch of episodes on either simulator, which all the environments wrap."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.threads import worker_count
from driving.envs.spaces import Senses, as_controls
from driving.models.scorer_names import view_of
from driving.models.traffic_files import load_traffic
from driving.rasterizer.rasterizer import Rasterizer
from driving.rasterizer.splats.splat import load_splat
from driving.rewards.reward import Reward, short_name
from driving.rewards.semantic.watcher import Watcher
from driving.scenarios.names import Sources
from driving.scenarios.stream import SceneStream, scene_sources
from driving.scene.actions import Control
from driving.scene.camera import BirdsEye, Camera, View
from driving.scene.observation import Features
from driving.scene.scene import Scene
from driving.simulators.carla.server import DEFAULT_HOST, DEFAULT_PORT, Server
from driving.simulators.carla.simulator import CarlaSimulator
from driving.simulators.vector.fleet import Fleet
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.telemetry import measure
from driving.simulators.views import Views
from driving.support.arrays import Array, checked
from driving.support.errors import InputError
from driving.support.files import PathLike

_MOST_ROWS = 1 << 16
_SERVER_TIMEOUT = 60.0  # s


class Outcome(NamedTuple):
    rewards: Array  # (B,)
    terminated: Array  # by a failure
    truncated: Array  # by the scene's end
    info: dict[str, Array]


class Drives:
    def __init__(
        self,
        rows: int,
        scenes: Sources | Sequence[Scene] = "suite:train",
        *,
        observation: str | Sequence[View] = "vector",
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
        limit: int | None = None,
        other_egos: bool = False,
        scene_seed: int = 0,
        threads: int | None = None,
    ) -> None:
        load_traffic(traffic)
        if simulator not in ("vector", "carla"):
            raise InputError(f"unknown simulator {simulator!r}. Use vector or carla.")
        if not 1 <= rows <= (_MOST_ROWS if simulator == "vector" else 1):
            raise InputError(f"num_envs must be from 1 to {_MOST_ROWS}, and 1 on CARLA, not {rows}")
        self.rows, self.senses = rows, Senses(observation)
        self._reward = Reward(preset, weights, {"synchronous": True, **(semantic or {})})
        if self._reward.one_shot:
            raise InputError(f"{preset} scores a whole plan, not a step. Use driving.Scorer, or another preset.")
        self._sources = scene_sources(scenes, maps=maps, only=only, limit=limit, other_egos=other_egos, seed=scene_seed)
        self._traffic, self._threads = traffic, worker_count(threads, "threads")
        self._server = Server(host, port, _SERVER_TIMEOUT) if simulator == "carla" else None
        if splat is not None and simulator == "carla":
            raise InputError("on CARLA the images are CARLA's. Drop splat or simulator.")
        self._splat = None if splat is None else load_splat(splat)
        # CARLA renders the cameras itself.
        self._drawn = [view for view in self.senses.views if self._server is None or isinstance(view, BirdsEye)]
        self._open = contextlib.ExitStack()
        self._stream: SceneStream | None = None
        self._carla: CarlaSimulator | None = None
        self._fleet: Fleet | None = None
        self._views: Views | None = None
        self._watcher: Watcher | None = None
        self._mounted = [view for view in self.senses.views if isinstance(view, Camera)]
        if self._reward.late:
            view = view_of(self._reward.semantics.scorer, self._reward.semantics.view)
            self._carla_draws = self._server is not None and isinstance(view, Camera)
            self._mounted += [view] if isinstance(view, Camera) else []

    @property
    def world(self) -> VectorSimulator:
        if self._carla is not None:
            return self._carla.vector
        if self._fleet is None:
            raise InputError("the environment has no episode. Call reset first.")
        return self._fleet.simulator

    def reset(self, rng: np.random.Generator, reseeded: bool) -> None:
        if reseeded or self._stream is None:
            self._end_episodes()
            self._stream, self._memory = SceneStream(self._sources, rng), self._reward.memory(self.rows)
        if self._reward.late and self._watcher is None:
            self._watcher = Watcher(
                self._reward.semantics, self._reward.late, self._threads, 0, self._carla_draws, self._splat
            )
        self.restart(np.arange(self.rows))

    def restart(self, rows: Array) -> None:
        if not len(rows) or self._stream is None:
            return
        self._memory[rows] = 0.0
        if self._fleet is not None:
            return self._fleet.restart(rows)
        if self._server is None:
            self._fleet = Fleet(self._stream, self.rows, traffic=self._traffic, threads=self._threads)
        else:
            self._open.close()
            self._carla, scene = None, self._stream.draw(fresh=True)
            self._carla = self._open.enter_context(CarlaSimulator(scene, self._server, traffic=self._traffic))
            self._carla.mount_cameras(self._mounted)
        self._views = (
            Views(self.world, Rasterizer(self._drawn, splat=self._splat, threads=self._threads))
            if self._drawn
            else None
        )

    def observe(self, rows: Array | None = None) -> dict[str, Array]:
        features = self.world.features if rows is None else Features(*(part[rows] for part in self.world.features))
        images = {} if self._views is None else self._views.draw(rows)
        if self._carla is not None:
            taken = self._carla.observe().images
            images.update({view.name: taken[view.name][None] for view in self.senses.views if view.name in taken})
        return self.senses(features, images)

    def step(self, actions: Any) -> Outcome:
        world, controls = self.world, as_controls(checked("the actions", actions, float, (self.rows, 2)))
        first = self._watcher.before(world, frames=self._carla_frames()) if self._watcher else 0
        if self._carla is None:
            world.step(controls)
        else:
            self._carla.step([Control(*controls[0])])
        now = measure(world)
        earned = self._reward.earn(now, self._memory)
        info = {f"reward_{short_name(name)}": values for name, values in earned.terms.items()}
        info.update(collision=now.collision > 0, blameless=now.blameless > 0, speed=now.speed, progress=now.progress)
        rewards = earned.total
        if self._watcher:
            self._watcher.after(now, self._memory, controls, self._carla_frames())
            if self._reward.semantics.synchronous:
                ids, values = self._watcher.collect()
                terms = np.zeros((self.rows, len(self._watcher.terms)))
                terms[ids - first], info["scored"] = values, np.isin(first + np.arange(self.rows), ids)
                info.update({f"reward_{name}": column for name, column in zip(self._watcher.terms, terms.T)})
                rewards = rewards + terms @ self._watcher.weights
            else:
                info["transition"] = first + np.arange(self.rows)
        return Outcome(rewards, earned.failed, world.done & ~earned.failed, info)

    def late_rewards(self) -> tuple[Array, Array]:
        if self._watcher is None:
            return np.zeros(0, np.int64), np.zeros(0)
        ids, values = self._watcher.collect()
        return ids, values @ self._watcher.weights

    def _carla_frames(self) -> Array | None:
        if self._carla is None or self._watcher is None or not self._carla_draws:
            return None
        return self._carla.observe().images[self._watcher.view.name][None]

    def pictures(self) -> Array:
        """(B, H, W, 3) from above."""
        return Views(self.world, Rasterizer(BirdsEye("top"), palette="natural", threads=self._threads)).draw()["top"]

    def close(self) -> None:
        self._end_episodes()
        if self._watcher:
            self._watcher.service.close()
            self._watcher = None

    def _end_episodes(self) -> None:
        self._open.close()
        self._stream = self._carla = self._fleet = self._views = None
