"""What a closed-loop run asks of a simulator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from driving.scene.observation import Observation
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array


class Simulator(Protocol):
    """A batch of running scenes, one a row."""

    scenes: Sequence[Scene]

    @property
    def done(self) -> Array:
        """(B,) the row has reached its end."""

    @property
    def ego(self) -> Array:
        """(B, 11) states."""

    def observe(self, row: int) -> Observation: ...

    def advance(self, actions: Any) -> None:
        """Advance each row by its Plan or Control; a row with None stays as it is."""

    def rollout(self, row: int, *, copy: bool = True) -> Rollout:
        """Without `copy` it is quick, but only good until the next step."""
