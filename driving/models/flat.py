"""The network that SAC trains: the actor of Stable-Baselines3, on a flat observation."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from driving.models.embedding import Embedding
from driving.models.encoders.route_features import AGENT_SIZE, AGENTS, SCENE_SIZE, encode, urgency
from driving.scene.actions import BRAKE, THROTTLE
from driving.scene.observation import Features
from driving.support.arrays import Array

_AGENTS = 4
_COMPONENTS, _COMPONENT_SIZE = 32, 0.5  # of an embedding, and their deviation
# The first columns. FOLLOWING is the steering angle that follows the route, and ASIDE what a metre to the left adds.
_SPEED, _PUSH, _STEERING, _FOLLOWING, _ASIDE = range(5)
SIZE, WIDTH = 5 + SCENE_SIZE + _AGENTS * AGENT_SIZE, 128
_SPEED_UNIT, _PUSH_UNIT = 10.0, 3.0  # m/s and m/s² at 1
_MIDDLE_SPEED, _SPEED_SPAN, _OFFSET_SPAN = 6.0, 8.0, 4.0  # m/s, m/s and m
_EAGERNESS = 0.3  # the share of the way to the wanted control that a step goes
_STANDS = 0.3  # m/s
_WHEELBASE = 3.0  # m, roughly


class FlatNetwork(nn.Module):
    """An action is a speed and an offset from the route, each from -1 to 1.

    On pedals and wheel, SAC's noise leaves the road so soon that it learns to stand still.
    It sees the most urgent `agents`, and with `embedding` also that scorer's embedding of its view.
    """

    centre: Tensor
    basis: Tensor

    def __init__(self, agents: int = _AGENTS, embedding: str | None = None, shuffled: bool = False) -> None:
        super().__init__()
        if type(agents) is not int or not 0 <= agents <= AGENTS or (shuffled and not embedding):
            raise ValueError(f"agents must be from 0 to {AGENTS}, and shuffled needs an embedding")
        self._agents, self.size = agents, SIZE + (agents - _AGENTS) * AGENT_SIZE + _COMPONENTS * bool(embedding)
        self.embedding = Embedding(embedding, shuffled=shuffled) if embedding else None
        if self.embedding is not None:
            self.cameras, self.palette = [self.embedding.view], self.embedding.palette
            self.register_buffer("centre", torch.zeros(self.embedding.size))
            self.register_buffer("basis", torch.zeros(self.embedding.size, _COMPONENTS))
        self.body = nn.Sequential(nn.Linear(self.size, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.mean = nn.Linear(WIDTH, 2)

    def prepare(self, features: Features, images: Mapping[str, Array]) -> dict[str, Array]:
        state = flat_state(features, self._agents)
        if self.embedding is not None:
            embeddings = torch.as_tensor(self.embedding(images), device=self.basis.device)
            state = np.column_stack([state, ((embeddings - self.centre) @ self.basis).cpu().numpy()])
        return {"flat": state}

    def fit_components(self, frames: Array) -> None:
        """Embeddings differ little, and in few directions. So it reads their principal components in these frames."""
        assert self.embedding is not None
        embeddings = torch.as_tensor(self.embedding({self.embedding.view.name: frames}))
        _, sizes, directions = torch.linalg.svd(embeddings - embeddings.mean(0), full_matrices=False)
        deviations = (sizes / len(frames) ** 0.5).clamp(min=1e-4)[:_COMPONENTS]
        self.centre.copy_(embeddings.mean(0))
        self.basis[:, : len(deviations)] = _COMPONENT_SIZE * directions[:_COMPONENTS].T / deviations

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"control": as_controls(self.mean(self.body(inputs["flat"])).tanh(), inputs["flat"])}


def flat_state(features: Features, count: int = _AGENTS) -> Array:
    """(B, SIZE) what turns an action into a control, the scene, and the most urgent agents."""
    encoded, (speed, push, steering) = encode(features), features.ego[:, :3].T
    order = np.argsort(-urgency(encoded["agents"]), axis=1, kind="stable")[:, :count, None]
    agents = np.take_along_axis(encoded["agents"], order, axis=1).reshape(len(order), count * AGENT_SIZE)
    own = speed / _SPEED_UNIT, push / _PUSH_UNIT, steering, *_pursuit(features.route, speed)
    return np.column_stack([*own, encoded["scene"], agents])


def _pursuit(route: Array, speed: Array) -> tuple[Array, Array]:
    """FOLLOWING and ASIDE, by pure pursuit of a point 5 to 10 m along the route."""
    aim = route[:, 1] + np.clip((speed[:, None] - 4.0) / 8.0, 0.0, 1.0) * (route[:, 2] - route[:, 1])
    aside = 2.0 * _WHEELBASE / np.maximum(np.square(aim).sum(1), 16.0)
    return np.arctan(aside * aim[:, 1]), aside


def _scales(flat: Tensor) -> tuple[Tensor, Tensor]:
    """(B, 2) the control at an action of 0, and what an action of 1 adds to it."""
    now = torch.stack([_PUSH_UNIT * flat[:, _PUSH], flat[:, _STEERING]], dim=1)
    wanted = torch.stack([_MIDDLE_SPEED - _SPEED_UNIT * flat[:, _SPEED], flat[:, _FOLLOWING]], dim=1)
    spans = torch.stack([torch.full_like(flat[:, 0], _SPEED_SPAN), _OFFSET_SPAN * flat[:, _ASIDE]], dim=1)
    return now + _EAGERNESS * (wanted - now), _EAGERNESS * spans


def as_controls(actions: Tensor, flat: Tensor) -> Tensor:
    middle, spans = _scales(flat)
    push, steering = (middle + spans * actions).unbind(1)
    return torch.stack([push.clamp(-BRAKE, THROTTLE), steering], dim=1)


def as_actions(controls: Tensor, flat: Tensor) -> Tensor:
    """The nearest that there are."""
    middle, spans = _scales(flat)
    return ((controls - middle) / spans).clamp(-1.0, 1.0)


def actions_for(speeds: Array, offsets: Array) -> Array:
    """(B, 2) the nearest that there are to these m/s and m. One that is to stand brakes firmly."""
    wanted = np.where(speeds < _STANDS, -np.inf, speeds)
    return np.column_stack([(wanted - _MIDDLE_SPEED) / _SPEED_SPAN, offsets / _OFFSET_SPAN]).clip(-0.99, 0.99)
