"""The output layers that the built-in networks share."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from driving.models.profiles import INTERVAL, POSES, steering_scale, to_poses
from driving.support.arrays import Array

# Each proposal but the first keeps its first second's change of speed (m/s) within a range, so that they stay
# different choices. The first is an emergency stop, whose range is in shares of the present speed.
_CHANGES = ((-1.0, -0.4), (-3.6, -1.6), (-1.8, -0.3), (-0.5, 0.5), (0.3, 1.6), (1.4, 2.8))
_WHEELBASE = 3.0  # m, roughly; the heads learn the rest
WIDTH = 256
LABEL = "label."  # begins the names of what a sample holds beside the inputs, and no network is shown
TARGET, CONTROL = f"{LABEL}target", f"{LABEL}control"  # (8, 3) and (2,), the teacher's
PAIR = f"{LABEL}pair"  # (2, ...) a chosen action, and a rejected one
PADDED = 16  # rows of the batch that a planner runs, because a matrix product's bits depend on its size


def mlp(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in zip(sizes, sizes[1:]):
        layers += [nn.Linear(before, after), nn.ReLU(inplace=True)]
        nn.init.kaiming_uniform_(layers[-2].weight, a=1.0)  # type: ignore[arg-type]
    return nn.Sequential(*layers)


def output_layer(before: int, after: int) -> nn.Linear:
    layer = nn.Linear(before, after)
    with torch.no_grad():
        layer.weight *= 0.1
        layer.bias.zero_()
    return layer


class Decoder(nn.Module):
    """From a state's embedding to scored proposals, a control and a value."""

    low: Tensor
    high: Tensor
    fading: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.proposals = output_layer(WIDTH, len(_CHANGES) * 2 * POSES + POSES)
        self.control = nn.Sequential(*mlp(WIDTH, 64), output_layer(64, 2))
        self.value = nn.Sequential(*mlp(WIDTH, 64), output_layer(64, 1))
        low, high = torch.tensor(_CHANGES).T
        for name, constant in {"low": low, "high": high, "fading": 0.7 ** torch.arange(0.5, POSES)}.items():
            self.register_buffer(name, constant.clone(), persistent=False)

    def forward(self, state: Tensor, motion: Tensor, wanted: tuple[str, ...]) -> dict[str, Tensor]:
        """`motion` (B, 2) is the speed and the steering angle now. Poses need float32, also in mixed precision."""
        with torch.autocast(state.device.type, enabled=False):
            return self._decode(state.float(), motion, wanted)

    def _decode(self, state: Tensor, motion: Tensor, wanted: tuple[str, ...]) -> dict[str, Tensor]:
        speed, steering, answer = motion[:, :1].clamp(min=0.0), motion[:, 1:], {}
        if "plans" in wanted:
            answer["plans"], answer["scores"] = self._propose(state, speed, steering)
        if "control" in wanted:
            push, turn = self.control(state).split(1, dim=1)
            answer["control"] = torch.cat([2.0 * push, steering + steering_scale(speed) * turn], dim=1)
        if "value" in wanted:
            answer["value"] = self.value(state)[:, 0]
        return answer

    def _propose(self, state: Tensor, speed: Tensor, steering: Tensor) -> tuple[Tensor, Tensor]:
        output = self.proposals(state)
        shared, own = output[:, None, :POSES], output[:, POSES:].unflatten(1, (len(_CHANGES), 2 * POSES))
        change = torch.lerp(self.low, self.high, (2.0 * own[..., 1]).sigmoid())
        change = torch.cat([change[:, :1] * speed, change[:, 1:]], dim=1)
        change = torch.maximum(change, -speed)[..., None] / 2
        steps = torch.cat([change, change, own[..., 2:POSES]], dim=-1)  # m/s gained in each half second
        distances = INTERVAL * (speed[..., None] + steps.cumsum(-1) - steps / 2).clamp(min=0.0)
        # Proposals share their steering, so that one which is seldom chosen still knows where the road goes.
        bends = (shared + 0.3 * own[..., POSES:]) * (0.2 / (2.0 + speed))[..., None]
        curvatures = bends + (steering.tan() / _WHEELBASE)[..., None] * self.fading
        return to_poses(distances, curvatures * distances.detach()), 4.0 * own[..., 0]


class BuiltInNetwork(nn.Module):
    """Its `forward(inputs, wanted)` computes only the outputs that are wanted.

    Its `prepare(features, images, vehicles)` also gets the ego's `dimensions`.
    """


class LaidNetwork(BuiltInNetwork):
    """A kernel lays its plans along a line. It brings its own labels and losses to imitation."""

    def labels(self, samples: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        """What `imitation_losses` needs, beside the teacher's plans and controls."""
        raise NotImplementedError

    def imitation_losses(self, outputs: dict[str, Tensor], samples: dict[str, Tensor]) -> dict[str, Tensor]:
        """From the outputs that `forward` gives when "imitation" is wanted, and the inputs and labels."""
        raise NotImplementedError
