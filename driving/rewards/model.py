"""How slow reward terms plug into an environment."""

from __future__ import annotations

from typing import Protocol

from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.telemetry import Telemetry
from driving.support.arrays import Array


class RewardModel(Protocol):
    """It sees both sides of each step. Its answers may come much later, so the learner asks it for them itself."""

    def before(self, simulator: VectorSimulator, rows: Array | None, frames: Array | None) -> None:
        """`rows` (n,) are about to step, or all of them. `frames` is given where another simulator draws them."""

    def after(self, step: Telemetry, memory: Array, controls: Array | None, frames: Array | None) -> None:
        """`controls` (B, 2) is given where the actions of all rows were controls."""
