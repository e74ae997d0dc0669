"""Imitation of a teacher's plan and control."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from driving.models.networks import steering_scale
from driving.models.profiles import INTERVAL, to_profile, turn_scale
from driving.support.arrays import Array
from driving.training.alignment import alignment_losses
from driving.training.demonstrations import CONTROL, TARGET
from driving.training.memory import Memory
from driving.training.run import Run
from driving.training.settings import Imitation

_BY_TIME = (0.3, 0.3, 0.2, 0.08, 0.04, 0.03, 0.03, 0.02)  # the tracker reads little beyond the first second
_HEAD_START = 20  # batches of samples before the first update


def imitation_losses(answer: Mapping[str, Tensor], target: Tensor, control: Tensor) -> dict[str, Tensor]:
    """The nearest proposal moves to the target (B, 8, 3), and its score rises. Errors are in m/s, or the like."""
    losses, (distances, turns) = {}, to_profile(target)
    if "plans" in answer:
        by_time, rows = target.new_tensor(_BY_TIME), torch.arange(len(target))

        def errors(plans: Tensor) -> Tensor:
            its_distances, its_turns = to_profile(plans)
            bending = (its_turns - turns[:, None]).abs() / turn_scale(distances)[:, None]
            return ((its_distances - distances[:, None]).abs() / INTERVAL + 0.5 * bending) @ by_time

        nearest = errors(answer["plans"].detach()).argmin(1)
        plans = answer["plans"][rows, nearest]
        losses["plan"] = errors(plans[:, None]).mean() + 0.02 * (plans - target)[..., :2].abs().mean()
        losses["score"] = 0.5 * functional.cross_entropy(answer["scores"], nearest)
    if "control" in answer:
        push, turn = (answer["control"] - control).abs().unbind(1)
        losses["control"] = (0.5 * push + turn / steering_scale(distances[:, 0] / INTERVAL)).mean()
    return losses


def imitate(run: Run, settings: Imitation, samples: Iterator[Mapping[str, Array]]) -> None:
    """`samples` may end, if all of them fit the memory."""
    policy, memory, learned = run.policy, Memory(settings.memory_mb), 0
    for _ in run:
        wanted = min(_HEAD_START, settings.steps) * settings.batch_size + learned / settings.reuse
        while memory.added < wanted and (more := next(samples, None)) is not None:
            memory.add(more)
        batch = policy.tensors(memory.sample(settings.batch_size, run.rng))
        target, control = batch.pop(TARGET), batch.pop(CONTROL)
        real = {name: batch.pop(name) for name in list(batch) if name.startswith("real.")}
        policy.network.train()
        answer = policy(batch, "plans", "control")
        losses = imitation_losses(answer, target, control)
        if real and (rows := real.pop("real.present")).any():
            photos = {name.replace("real.", "image."): image for name, image in real.items()}
            seen = policy({name: part[rows] for name, part in {**batch, **photos}.items()}, "plans", "control")
            on_photos = imitation_losses(seen, target[rows], control[rows])
            losses["real"] = torch.stack(list(on_photos.values())).sum() * rows.float().mean()
            if "image_features" in seen:
                paired = seen["image_features"], answer["image_features"][rows]
                spatial, overall = alignment_losses(*paired, run.extras, run.done)
                losses["spatial"] = settings.spatial_alignment * spatial
                losses["global"] = settings.global_alignment * overall
        run.update(torch.stack(list(losses.values())).sum())
        run.log({f"loss/{name}": loss for name, loss in losses.items()})
        run.steps += 1
        learned += settings.batch_size
