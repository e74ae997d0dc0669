"""A vector simulator whose rows go on to new scenes, for training."""

from __future__ import annotations

import weakref
from typing import Any

from driving.scenarios.stream import SceneStream
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.state import Staged
from driving.support.arrays import Array


class Fleet:
    def __init__(
        self, stream: SceneStream, rows: int, *, traffic: Any, threads: int | None, record: bool = False
    ) -> None:
        self.stream = stream
        scenes = [stream.draw(fresh=True) for _ in range(rows)]
        self.simulator = VectorSimulator(scenes, traffic=traffic, threads=threads, record=record)
        self._staged: weakref.WeakKeyDictionary[Scene, Staged] = weakref.WeakKeyDictionary(
            zip(scenes, self.simulator.staged)
        )

    def restart(self, rows: Array) -> None:
        """Give these rows (n,) their next scenes."""
        if not len(rows):
            return
        scenes = [self.stream.draw() for _ in rows]
        for scene in scenes:
            if scene not in self._staged:
                self._staged[scene] = self.simulator._stage(scene)
        self.simulator._replace(rows.tolist(), scenes, [self._staged[scene] for scene in scenes])
