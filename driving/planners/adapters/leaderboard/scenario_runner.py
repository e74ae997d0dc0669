"""Filling the globals of CARLA's scenario runner, which agents read, as the leaderboard's evaluator does."""

from __future__ import annotations

import contextlib
from importlib import import_module
from types import SimpleNamespace
from typing import Any

_TICK = 0.05  # s; the leaderboard runs at 20 Hz


def _find(module: str, name: str) -> Any:
    """None for an agent that does without the scenario runner."""
    with contextlib.suppress(ImportError):
        return getattr(import_module(f"srunner.scenariomanager.{module}"), name, None)
    return None


class ScenarioRunner:
    def __init__(self, client: Any, world: Any, hero: Any) -> None:
        self._clock, self._provider = _find("timer", "GameTime"), _find("carla_data_provider", "CarlaDataProvider")
        _call(self._clock, "restart")
        provider = self._provider
        if provider is not None:
            # Not by `set_world`, which builds a route planner over the whole town.
            provider._client, provider._world, provider._map, provider._sync_flag = client, world, None, True
            provider._carla_actor_pool, provider._all_actors = {hero.id: hero}, None
            provider._actor_velocity_map = {hero: 0.0}
            provider._actor_location_map = {hero: hero.get_location()}
            provider._actor_transform_map = {hero: hero.get_transform()}

    def tick(self, frame: int, seconds: float) -> None:
        _call(self._clock, "on_carla_tick", SimpleNamespace(frame=frame, delta_seconds=_TICK, elapsed_seconds=seconds))
        _call(self._provider, "on_carla_tick")


def _call(owner: Any, method: str, *arguments: Any) -> None:
    """Agents bring their own forks of the scenario runner, which may lack a method."""
    if hasattr(owner, method):
        getattr(owner, method)(*arguments)
