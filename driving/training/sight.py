"""From a running simulator to a network's inputs."""

from __future__ import annotations

from typing import Any

from driving.models.policy import Policy
from driving.rasterizer.rasterizer import Rasterizer
from driving.scene.observation import Features
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.views import Views
from driving.support.arrays import Array


class Sight:
    def __init__(self, simulator: VectorSimulator, policy: Policy) -> None:
        self._simulator, self._policy = simulator, policy
        rasterizer = policy.cameras and Rasterizer(policy.cameras, splat=policy.splat, threads=simulator.threads)
        self._views = Views(simulator, rasterizer) if rasterizer else None

    def __call__(self, rows: Any = None) -> dict[str, Array]:
        """Of all rows, or of some (n,)."""
        features = self._simulator.features
        if rows is not None and len(rows) < len(self._simulator):
            features = Features(*(part[rows] for part in features))
        return self._policy.prepare(features, {} if self._views is None else self._views.draw(rows))
