"""Train with Stable-Baselines3, and benchmark the result.

python examples/train_with_sb3.py [STEPS]
"""

import sys

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import driving
import driving.envs


class EgoAndRoute(BaseFeaturesExtractor):
    """Enough to follow a road. It does not look at traffic."""

    def __init__(self, space: gymnasium.spaces.Dict):
        super().__init__(space, features_dim=8 + 12)

    def forward(self, seen):
        route = seen["route"][:, 1:7] / seen["route"][:, 1:7].norm(dim=2, keepdim=True).clamp(min=1.0)
        return torch.cat([seen["ego"] * torch.tensor([0.2, 0.3, 3, 3, 0.1, 0, 1, 5]), 3 * route.flatten(1)], dim=1)


def main(steps=300_000, scenes=46):
    env = driving.envs.make_vec_env(32, "train", limit=scenes, weights={"progress": 2})
    options = {"features_extractor_class": EgoAndRoute, "log_std_init": -1.5}
    model = PPO("MultiInputPolicy", env, n_steps=64, batch_size=256, policy_kwargs=options, device="cpu", seed=0)
    model.learn(steps)
    env.close()
    planner = driving.envs.as_planner(lambda seen: model.predict(seen, deterministic=True)[0])
    return driving.bench("hazards", planner, limit=scenes, out="runs/sb3", overwrite=True)


if __name__ == "__main__":
    results = main(*map(int, sys.argv[1:]))
    print(results["summary"], results["folder"])
