"""Dual-clip PPO on the control head."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from driving.models.networks import steering_scale
from driving.models.policy import Inputs, Policy, finite
from driving.training.episodes import Episodes
from driving.training.objectives import dual_clip_loss, generalised_advantages
from driving.training.run import Run
from driving.training.settings import Ppo
from driving.training.sight import Sight

_VALUE_UNIT = 10.0  # of return


class Exploration(nn.Module):
    """The deviation of a Gaussian around the head's control. It steers less wildly at speed."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.log_deviation = nn.Parameter(torch.tensor([0.6, 0.25] if pretrained else [1.5, 0.6]).log())

    def forward(self, speed: Tensor) -> Tensor:
        return self.log_deviation.exp() * torch.stack([torch.ones_like(speed), steering_scale(speed)], dim=-1)


def _log_probs(controls: Tensor, means: Tensor, deviations: Tensor) -> Tensor:
    return (-0.5 * ((controls - means) / deviations) ** 2 - deviations.log()).sum(-1)


@torch.no_grad()
def collect(
    episodes: Episodes, policy: Policy, exploration: nn.Module, settings: Ppo, steps: int
) -> tuple[Inputs, Inputs]:
    """The inputs of so many steps of each row, and what was done and gained there."""
    simulator, sight = episodes.simulator, Sight(episodes.simulator, policy)
    seen, done = [], []
    noise = torch.randn(len(simulator), 2, device=policy.device)
    policy.network.eval()
    for _ in range(steps):
        inputs = policy.tensors(sight())
        speed = torch.tensor(simulator.features.ego[:, 0], device=policy.device)
        answer, deviations = policy(inputs, "control", "value"), exploration(speed)
        # The car's lags would swallow noise that is drawn anew at every step.
        noise = settings.persistence * noise + math.sqrt(1 - settings.persistence**2) * torch.randn_like(noise)
        controls = answer["control"] + deviations * noise
        simulator.step(finite(controls))
        earned = episodes.earn()
        ended, last_value = earned.failed | simulator.done, torch.zeros_like(speed)
        # A scene's end is a time limit, not a failure: the drive would have gone on earning.
        if len(cut := np.flatnonzero(ended & ~earned.failed)):
            last_value[cut] = policy(policy.tensors(sight(cut)), "value")["value"]
        episodes.restart(np.flatnonzero(ended))
        seen.append(inputs)
        done.append(
            {
                **policy.tensors({"reward": (earned.total / _VALUE_UNIT).astype(np.float32), "ended": ended}),
                "log_prob": _log_probs(controls, answer["control"], deviations),
                "control": controls,
                "speed": speed,
                "value": answer["value"],
                "last_value": last_value,
            }
        )
    taken = {key: torch.stack([step[key] for step in done]) for key in done[0]}
    following = torch.cat([taken["value"][1:], policy(policy.tensors(sight()), "value")["value"][None]])
    following = torch.where(taken["ended"], taken["last_value"], following)
    taken["advantage"] = generalised_advantages(
        taken["reward"], taken["value"], following, taken["ended"], settings.discount, settings.smoothing
    )
    inputs = {key: torch.cat([step[key] for step in seen]) for key in seen[0]}
    return inputs, {key: part.flatten(0, 1) for key, part in taken.items()}


def improve(run: Run, settings: Ppo, episodes: Episodes, reference: Policy | None) -> None:
    """`reference` is the pretrained policy, if there is one."""
    policy, exploration = run.policy, run.extras
    for _ in run:
        steps = min(settings.horizon, math.ceil(run.steps_left / len(episodes.simulator)))
        inputs, taken = collect(episodes, policy, exploration, settings, steps)
        returns, count = taken["advantage"] + taken["value"], len(taken["value"])
        advantages = (taken["advantage"] - taken["advantage"].mean()) / (taken["advantage"].std(unbiased=False) + 1e-8)
        warming_up = reference is not None and run.done < settings.warm_up <= 1 - count / settings.steps
        pull = 1.0 if warming_up else settings.kl
        if reference is not None and pull:
            with torch.no_grad():
                pieces = zip(*(part.split(settings.batch_size) for part in inputs.values()))
                anchors = torch.cat([reference(dict(zip(inputs, piece)), "control")["control"] for piece in pieces])
        policy.network.train()
        for _ in range(settings.epochs):
            for rows in torch.randperm(count, device=policy.device).split(settings.batch_size):
                answer = policy({key: part.index_select(0, rows) for key, part in inputs.items()}, "control", "value")
                deviations, old = exploration(taken["speed"][rows]), taken["log_prob"][rows]
                new = _log_probs(taken["control"][rows], answer["control"], deviations)
                gain = dual_clip_loss(new, old, advantages[rows], clip=settings.clip, dual_clip=settings.dual_clip)
                value = ((answer["value"] - returns[rows]) ** 2).mean()
                entropy = (deviations.log() + 0.5 * math.log(2 * math.pi * math.e)).sum(-1).mean()
                loss = settings.value_weight * value + (0.0 if warming_up else gain - settings.entropy_weight * entropy)
                if reference is not None and pull:
                    drift = 0.5 * (((answer["control"] - anchors[rows]) / deviations.detach()) ** 2).sum(-1).mean()
                    loss = loss + pull * drift
                    run.log({"kl_to_init": drift})
                run.update(loss)
                change = (new - old).detach()
                run.log({"loss/policy": gain, "loss/value": value, "entropy": entropy})
                run.log({"kl": (change.exp() - 1 - change).mean()})
                run.log({"clip_fraction": ((change.exp() - 1).abs() > settings.clip).float().mean()})
        explained = 1 - taken["advantage"].var(unbiased=False) / returns.var(unbiased=False)
        run.log({**episodes.figures(), "explained_variance": explained})
        run.steps += count
