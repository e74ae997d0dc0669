"""GRPO on the plan head. Proposals compete through their scores, and noisy copies move the best one."""

from __future__ import annotations

import functools
from typing import Callable

import numpy as np
import torch
from torch import Tensor

from driving.models.policy import Inputs, Policy
from driving.rewards.reward import Reward
from driving.training.groups import Groups, movement
from driving.training.memory import Memory
from driving.training.objectives import dual_clip_loss, group_advantages
from driving.training.run import Run
from driving.training.settings import Grpo

_FAILURE = {False: 10.0, True: 1.0}  # roughly what one costs, in closed loop and in one shot
_FIRST = 3  # half seconds of a plan, by which its nudge is judged


def advantages_of(groups: Groups, columns: slice, weights: Tensor | None, reward: Reward, settings: Grpo) -> Tensor:
    """Of some members against each other."""
    baseline = "median" if settings.median_baseline else "mean"
    compare = functools.partial(group_advantages, baseline=baseline, weights=weights)
    floor = settings.floor * _FAILURE[reward.one_shot]
    if not settings.terms_apart:
        return compare(torch.tensor(groups.returns[:, columns]), floor=floor).float()
    # GDPO: each term is normalised within its group, and their weighted sum across the batch.
    parts = [
        reward.importance(name) * compare(torch.tensor(values[:, columns]), floor=0.1 * floor)
        for name, values in groups.terms.items()
    ]
    total = torch.stack(parts).sum(0)
    return (total / (total.std(unbiased=False) + 1e-5)).float()


def _samples(groups: Groups, reward: Reward, settings: Grpo, reference: Policy | None) -> Inputs:
    """What the updates need of each group."""
    (modes, nudges, count), scores = groups.members, groups.answer["scores"]
    rows, modes = torch.arange(len(modes)), modes[:, :count]
    weights = (scores.gather(1, modes) / settings.spread).softmax(1)
    kept = {
        "modes": modes,
        "weights": weights,
        "log_probs": scores.log_softmax(1).gather(1, modes),
        "advantages": advantages_of(groups, slice(count), weights.cpu().double(), reward, settings),
        "plan": groups.answer["plans"][rows, modes[:, 0]],
    }
    if nudges.shape[1] > count:
        kept["nudges"] = nudges[:, count:]
        kept["nudge_advantages"] = advantages_of(groups, slice(count, None), None, reward, settings)
    if reference is not None:
        with torch.no_grad():
            first = reference(groups.inputs, "plans")
        kept["first_log_probs"], kept["first_plan"] = first["scores"].log_softmax(1), first["plans"][rows, modes[:, 0]]
    return {**groups.inputs, **{f"group.{name}": part for name, part in kept.items()}}


def grpo_losses(answer: Inputs, group: Inputs, settings: Grpo) -> dict[str, Tensor]:
    surrogate = functools.partial(dual_clip_loss, clip=settings.clip, dual_clip=settings.dual_clip)
    log_probs, plan = (
        answer["scores"].log_softmax(1),
        answer["plans"][torch.arange(len(group["modes"])), group["modes"][:, 0]],
    )
    chosen = log_probs.gather(1, group["modes"])
    losses = {"scores": surrogate(chosen, group["log_probs"], group["advantages"], weights=group["weights"])}
    if "nudges" in group:
        moved = movement(plan, group["plan"])[:, None, :_FIRST].mean(2)
        old, new = (-0.5 * ((group["nudges"] - mean) / settings.noise).square().sum(-1) for mean in (0.0, moved))
        losses["plans"] = surrogate(new, old, group["nudge_advantages"])
    if "first_plan" in group:
        of_scores = (log_probs.exp() * (log_probs - group["first_log_probs"])).sum(1)
        of_plans = 0.5 * (movement(plan, group["first_plan"]) / settings.noise).square().mean(1).sum(1)
        losses["kl_to_init"] = settings.kl * (of_scores + of_plans).mean()
    return losses


def improve(
    run: Run,
    settings: Grpo,
    reward: Reward,
    make_groups: Callable[[int, np.random.Generator], tuple[Groups, dict[str, float]]],
    reference: Policy | None,
) -> None:
    """`reference` is the pretrained policy, if there is one."""
    policy, memory = run.policy, Memory(4000, settings.kept * settings.groups)
    cost = settings.scouting + settings.horizon * (settings.proposals + settings.samples)
    for _ in run:
        count = min(settings.groups, max(run.steps_left // cost, 8))
        groups, figures = make_groups(count, run.rng)
        samples = _samples(groups, reward, settings, reference if settings.kl else None)
        memory.add({name: part.detach().cpu().numpy() for name, part in samples.items()})
        policy.network.train()
        for _ in range(settings.updates):
            inputs = policy.tensors(memory.sample(settings.batch_size, run.rng))
            group = {name[6:]: inputs.pop(name) for name in list(inputs) if name.startswith("group.")}
            answer = policy(inputs, "plans")
            losses = grpo_losses(answer, group, settings)
            run.update(torch.stack(list(losses.values())).sum())
            run.log({f"loss/{name}": loss for name, loss in losses.items()})
        log_probs = answer["scores"].detach().log_softmax(1)
        change = log_probs.gather(1, group["modes"]) - group["log_probs"]
        run.log(
            {
                **figures,
                "regret": (groups.returns.max(1) - groups.returns[:, 0]).mean(),
                "entropy": -(log_probs.exp() * log_probs).sum(1).mean(),
                "kl": -(group["log_probs"].exp() * change).sum(1).mean(),
                "clip_fraction": (group["weights"] * ((change.exp() - 1).abs() > settings.clip)).sum(1).mean(),
            }
        )
        run.steps += groups.steps
