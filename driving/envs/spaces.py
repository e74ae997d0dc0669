"""What an agent sees, and what its actions mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Union

import numpy as np
from gymnasium import spaces

from driving.models.embedding import Embedding
from driving.rasterizer.lenses import image_shape
from driving.scene.actions import BRAKE, THROTTLE
from driving.scene.camera import SMALL_CAMERA, BirdsEye, View, checked_views
from driving.scene.observation import FEATURE_SHAPES, Features
from driving.scene.observation_spec import ObservationSpec
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.traffic.steered.features import OFFSETS

_LOCK = 0.8  # rad at an action of 1
_BOUND = 1e4
_MASK: Any = bool  # Gymnasium takes it, though its annotations do not
_NAMED: dict[str, list[View]] = {
    "vector": [],
    "birdseye": [BirdsEye("birdseye", channels=True)],
    "camera": [SMALL_CAMERA],
}


ObservationOption = Union[str, ObservationSpec, Embedding, Sequence[Union[View, ObservationSpec, Embedding]]]


class SpaceObserver:
    """`observation` is "vector", "birdseye", "camera", an ObservationSpec, or a list of views and such a spec.

    Pictures replace `agents` and `segments`. An Embedding, alone or in the list, replaces nothing.
    """

    def __init__(self, observation: ObservationOption) -> None:
        if isinstance(observation, str) and observation not in _NAMED:
            raise InputError(
                f"unknown observation {observation!r}. Use {', '.join(_NAMED)}, an ObservationSpec, or a list of views."
            )
        given: Any = _NAMED[observation] if isinstance(observation, str) else observation
        given = list(given) if isinstance(given, (list, tuple)) else [given]
        self.observation = next((one for one in given if isinstance(one, ObservationSpec)), None)
        self.embedding = embedding = next((one for one in given if isinstance(one, Embedding)), None)
        views = [one for one in given if one is not self.observation and one is not embedding]
        drawn = [*views, embedding.view] if embedding else views
        self.cameras: list[View] = list(checked_views(drawn, "observation")) if drawn else []
        self.palette = embedding.palette if embedding else "rap"
        self.splat: Any = None
        shapes = {name: FEATURE_SHAPES[name] for name in (("ego", "route") if views else Features._fields)}
        self._shapes = {**shapes, **(self.observation.shapes if self.observation else {})}
        if clash := [view.name for view in self.cameras if view.name in self._shapes]:
            raise InputError(f"a camera cannot be named {clash[0]} here. Rename it.")
        boxes = {
            name: spaces.Box(0, 1, shape, _MASK) if name.endswith("_mask") else spaces.Box(-_BOUND, _BOUND, shape)
            for name, shape in self._shapes.items()
        }
        pictures = {view.name: spaces.Box(0, 255, image_shape(view), np.uint8) for view in views}
        if embedding is not None:
            boxes["embedding"] = spaces.Box(-1.0, 1.0, (embedding.size,))
        self.space = spaces.Dict({**boxes, **pictures})

    def prepare(self, features: Any, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        seen = {**{name: getattr(features, name).copy() for name in self._shapes}, **images}
        if self.embedding is not None:
            seen["embedding"] = self.embedding(images)
            del seen[self.embedding.view.name]
        return seen


def action_space() -> spaces.Box:
    return spaces.Box(-1.0, 1.0, (2,), np.float32)


def as_controls(actions: Any) -> Array:
    """(..., 2) m/s² and rad. Steering is squared, since most driving needs a small part of the lock."""
    pedal, wheel = np.moveaxis(np.clip(actions, -1.0, 1.0), -1, 0)
    return np.stack([pedal * np.where(pedal > 0, THROTTLE, BRAKE), _LOCK * wheel * np.abs(wheel)], axis=-1)


def as_agent_actions(actions: Array, kind: str) -> Array:
    """From actions (n, 2) in -1..1 to those of a MultiAgentSimulator."""
    controls = as_controls(actions)
    if kind == "offset":
        controls[:, 1] = OFFSETS[-1] * np.clip(actions[:, 1], -1.0, 1.0)
    return controls
