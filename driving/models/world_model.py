"""DreamerV3's networks (Hafner et al. 2023, arXiv:2301.04104), from TorchRL's layers, on SAC's observation.

A state (..., STATE) is the recurrent belief, and then the one-hot latents.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchrl.modules import DreamerV3MLP, RSSMPosteriorV3, RSSMPriorV3, SymExpTwoHot, symlog

from driving.models import flat
from driving.models.devices import device_named
from driving.models.files import POLICY, read_checkpoint, write_checkpoint
from driving.models.policy import finite
from driving.scene.observation import Features
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line

KIND = "dreamer"
SPEEDS, OFFSETS = (0.0, 2.5, 5.0, 8.0, 11.0, 14.0), (-3.0, -0.7, 0.0, 0.7, 3.0)  # m/s, and m to the left of the route
_ACTIONS = flat.actions_for(*np.array(list(itertools.product(SPEEDS, OFFSETS))).T)
ACTIONS, UNIMIX = len(_ACTIONS), 0.01
MOTION_UNITS = np.array([0.5, 0.1, 0.03], np.float32)  # m ahead, m to the left and rad, during an action
_BELIEF, _LATENTS, _CLASSES, _UNITS, _BINS = 256, 16, 8, 128, 255
STATE, _ACTION_SIZE = _BELIEF + _LATENTS * _CLASSES, len(SPEEDS) + len(OFFSETS)


def _head(outputs: int, depth: int = 1, scale: float = 1.0) -> nn.Module:
    return DreamerV3MLP(STATE, outputs, depth, _UNITS, scale)


class Networks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {"hidden_dim": _UNITS, "rnn_hidden_dim": _BELIEF, "num_categoricals": _LATENTS, "num_classes": _CLASSES}
        self.encoder = DreamerV3MLP(flat.SIZE, None, 2, _UNITS)
        self.prior = RSSMPriorV3(
            **sizes, action_dim=_ACTION_SIZE, recurrent_model="block_gru", prior_num_layers=1, unimix=UNIMIX
        )
        self.posterior = RSSMPosteriorV3(**sizes, obs_embed_dim=_UNITS, use_rms_norm=True, unimix=UNIMIX)
        self.decoder, self.motion, self.goes_on = _head(flat.SIZE, 2), _head(3), _head(1)
        self.reward, self.critic, self.actor = _head(_BINS, 1, 0.0), _head(_BINS, 2, 0.0), _head(ACTIONS, 2, 0.01)
        self.two_hot = SymExpTwoHot(_BINS)

    def embed(self, observations: Tensor) -> Tensor:
        return self.encoder(symlog(observations))

    def imagine(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The states that are drawn after actions (B,), and the logits of their latents. An action of -1 is none."""
        speeds, offsets = actions.clamp(min=0) // len(OFFSETS), actions % len(OFFSETS)
        taken = torch.cat([functional.one_hot(speeds, len(SPEEDS)), functional.one_hot(offsets, len(OFFSETS))], dim=1)
        logits, latents, beliefs = self.prior(states[:, _BELIEF:], states[:, :_BELIEF], taken * (actions[:, None] >= 0))
        return torch.cat([beliefs, latents], dim=1), logits

    def observe(self, states: Tensor, actions: Tensor, embedded: Tensor, draws: bool = True) -> tuple[Tensor, ...]:
        """The next states, and the prior's and the posterior's logits. Where the action is -1, an episode begins.

        Unless it `draws` the latents, it takes the likeliest.
        """
        imagined, prior = self.imagine(states * (actions[:, None] >= 0), actions)
        posterior, latents = self.posterior(imagined[:, :_BELIEF], embedded)
        latents = latents if draws else functional.one_hot(posterior.argmax(2), _CLASSES).flatten(1)
        return torch.cat([imagined[:, :_BELIEF], latents], dim=1), prior, posterior

    def log_probs(self, states: Tensor) -> Tensor:
        """(..., ACTIONS) the actor's."""
        return ((1 - UNIMIX) * self.actor(states).softmax(-1) + UNIMIX / ACTIONS).log()


class WorldModel:
    """The networks, and the steps that an action lasts. It is also the `Observer` of its environments."""

    name, cameras, observation, splat = KIND, (), None, None

    def __init__(self, hold: int, device: str) -> None:
        self.hold, self.device = hold, device_named(device)
        self.network = Networks().to(self.device)

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        return {"flat": flat.flat_state(features)}

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    @staticmethod
    def controls(actions: Array, observations: Array) -> Array:
        """(B, 2) for one step of actions (B,)."""
        return finite(flat.as_controls(torch.as_tensor(_ACTIONS[actions]), torch.as_tensor(observations)))

    def save_in(self, folder: Path, **about: Any) -> None:
        write_checkpoint(folder / POLICY, KIND, {"hold": self.hold, **about}, self.network.state_dict())

    @classmethod
    def load(cls, path: Path, device: str = "cpu") -> WorldModel:
        config, weights = read_checkpoint(path, KIND)
        try:
            model = cls(max(int(config["hold"]), 1), device)
            model.network.load_state_dict(weights)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is damaged ({one_line(error)}). Train it again.") from error
        return model
