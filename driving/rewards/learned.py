"""A reward model of whole plans, as `train reward-model` makes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from driving.models.devices import device_named
from driving.models.files import REWARD_MODEL, read_checkpoint, write_checkpoint
from driving.models.plan_scores import CameraScores, VectorScores
from driving.models.policy import finite
from driving.rewards.reward import MODEL_KIND, Reward
from driving.scene.camera import Camera
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line


class LearnedReward:
    """It predicts the terms of a one-shot `reward`, whose weights give its total. With `cameras` it reads those."""

    observation, splat = None, None

    def __init__(self, reward: Reward, cameras: Sequence[Camera], device: str) -> None:
        self.reward, self.cameras, self.device = reward, list(cameras), device_named(device)
        self.name, count = "camera" if cameras else "vector", len(reward.names)
        self.network = (CameraScores(count, self.cameras) if cameras else VectorScores(count)).to(self.device)
        self.prepare = self.network.prepare

    @torch.no_grad()
    def terms(self, seen: Mapping[str, Array], plans: Array) -> Array:
        """(B, n, K) of plans (B, n, 8, 3). A term that is no gate is predicted for a plan that passes the gates."""
        arrays = {**seen, **self.network.describe(seen, plans)}
        inputs = {name: torch.as_tensor(array, device=self.device) for name, array in arrays.items()}
        return finite(self.network.logits(inputs).sigmoid())

    def __call__(self, seen: Mapping[str, Array], plans: Array) -> Array:
        """(B, n) the predicted reward."""
        return self.reward.total(self.terms(seen, plans))

    def save_in(self, folder: Path, **about: Any) -> None:
        config = {"preset": self.reward.preset, "weights": self.reward.weights, "cameras": [*map(asdict, self.cameras)]}
        write_checkpoint(folder / REWARD_MODEL, MODEL_KIND, {**config, **about}, self.network.state_dict())

    @classmethod
    def load(cls, path: Path, device: str = "cpu") -> LearnedReward:
        config, weights = read_checkpoint(path, MODEL_KIND)
        try:
            if any(":" in name for name in config["weights"]):  # a file must not name code that is then run
                raise ValueError("it names a term of its own")
            cameras = [Camera(**camera) for camera in config["cameras"]]
            with torch.random.fork_rng([]):
                model = cls(Reward(config["preset"], config["weights"]), cameras, device)
            model.network.load_state_dict(weights)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is damaged ({one_line(error)}). Train it again.") from error
        return model
