"""A policy and the reward models that judge its plans, which all look at one observation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from driving.envs.observations import Arrays
from driving.models.policy import Policy
from driving.rewards.learned import LearnedReward
from driving.rewards.reward import Reward
from driving.support.arrays import Array
from driving.support.errors import InputError

_OF_A_MODEL = "reward model "  # begins the names of a model's inputs


class WithRewardModels:
    """An `Observer` for the policy, and for the models of a reward."""

    def __init__(self, policy: Policy, reward: Reward) -> None:
        self._policy, self.observation, self.splat = policy, policy.observation, policy.splat
        self._models = {name: LearnedReward.load(path, str(policy.device)) for name, path in reward.models.items()}
        cameras = [*policy.cameras, *(camera for model in self._models.values() for camera in model.cameras)]
        self.cameras = list({camera.name: camera for camera in cameras}.values())
        self.palette = policy.palette
        if other := [camera.name for camera in cameras if camera not in self.cameras]:
            raise InputError(f"the policy and a reward model have different cameras named {other[0]!r}. Use one rig.")

    def prepare(self, features: Any, images: Mapping[str, Array], vehicles: Array) -> Arrays:
        seen = self._policy.prepare(features, {one.name: images[one.name] for one in self._policy.cameras}, vehicles)
        for name, model in self._models.items():
            own = model.prepare(features, images, vehicles)
            seen.update({f"{_OF_A_MODEL}{name}\0{key}": part for key, part in own.items()})
        return seen

    def of_policy(self, seen: Arrays) -> Arrays:
        return {key: part for key, part in seen.items() if not key.startswith(_OF_A_MODEL)}

    def predict(self, seen: Arrays, plans: Array) -> Arrays:
        """By model, (B, n) the rewards of plans (B, n, 8, 3)."""
        found = {}
        for name, model in self._models.items():
            prefix = f"{_OF_A_MODEL}{name}\0"
            found[name] = model({key[len(prefix) :]: one for key, one in seen.items() if key.startswith(prefix)}, plans)
        return found
