"""Pictures of a running vector simulator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driving.rasterizer.frames import Frames, on_road
from driving.rasterizer.rasterizer import Rasterizer
from driving.rasterizer.scenery import Scenery, scenery_of
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.traffic.tables import VX, VY, X, Y


class Views:
    """What each row's ego sees now. It reads the live state, so the simulator need not record."""

    def __init__(self, simulator: VectorSimulator, rasterizer: Rasterizer) -> None:
        self.simulator, self.rasterizer = simulator, rasterizer
        self._scenes: Sequence[Scene] = ()
        self._sceneries: list[Scenery] = []
        self._addresses = np.zeros(0, np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy's sceneries live at other addresses.
        return Views, (self.simulator, self.rasterizer)

    def draw(self, rows: Any = None, *, out: Mapping[str, Any] | None = None) -> dict[str, Array]:
        """Each camera's images (B, ...) by name, of all rows or of some (indices or a mask)."""
        return self.rasterizer.draw_frames(self.frames(rows), out)

    def _between_steps(self, ego: Array, seconds: float) -> dict[str, Array]:
        """The one row's images, with its ego in this state (11,) and the agents coasting on for a moment."""
        frames = self.frames([0])
        frames.agents[..., [X, Y]] += seconds * frames.agents[..., [VX, VY]]
        progress = self.simulator.progress + np.hypot(*(ego[:2] - self.simulator.ego[0, :2]))
        return self.rasterizer.draw_frames(
            frames._replace(poses=on_road(frames.addresses, ego[None].copy(), progress)), many=False
        )

    def frames(self, rows: Any) -> Frames:
        simulator, state = self.simulator, self.simulator.state
        if simulator.scenes is not self._scenes:
            self._scenes, self._sceneries = simulator.scenes, [scenery_of(scene) for scene in simulator.scenes]
            self._addresses = np.array([scenery.address for scenery in self._sceneries], np.int64)
        sceneries, parts = self._sceneries, [self._addresses, state.ego, state.progress, state.agents, state.signals]
        if rows is not None:
            chosen = np.arange(len(simulator))[rows].reshape(-1)
            sceneries, parts = [sceneries[row] for row in chosen], [part[chosen] for part in parts]
        addresses, ego, progress, agents, signals = parts
        return Frames(sceneries, addresses, on_road(addresses, ego, progress), agents, signals)
