"""Imitation of a logged human or of the expert, with DAgger (Ross et al. 2011, arXiv:1011.0686) for the expert."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from driving.envs.observations import Arrays, rows_of
from driving.models.decoder import CONTROL, TARGET, LaidNetwork
from driving.models.heads.head import Tensors
from driving.models.policy import Policy
from driving.models.profiles import INTERVAL, steering_scale, to_profile, turn_scale
from driving.scenarios.stream import PREPARING
from driving.support.errors import InputError
from driving.support.settings import setting
from driving.training.common.alignment import alignment_losses, domain_classifier
from driving.training.common.buffer import SampleBuffer
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import PolicySettings
from driving.training.data.datasets import DatasetRows
from driving.training.data.demonstrations import Teaching, demonstrations
from driving.training.data.prefetch import prefetched
from driving.training.evaluation import Evaluation
from driving.training.policies import init_file, initial_policy, route_settings, set_precision
from driving.training.run import Run

_BY_TIME = (0.3, 0.3, 0.2, 0.08, 0.04, 0.03, 0.03, 0.02)  # the tracker reads little beyond the first second
_HEAD_START = 20  # batches of samples before the first update
_VALIDATION_SAMPLES, _VALIDATION_ROWS, _VALIDATION_STEPS = 2048, 64, 96
# The defaults that differ for a network whose plans lie along the route.
_ALONG_THE_ROUTE = {"batch_size": 256, "reuse": 12.0}


@dataclass(frozen=True)
class Config(PolicySettings):
    steps: int = setting(30_000, 1, 1e15)  # updates
    learning_rate: float = setting(1.5e-3, 1e-12)
    weight_decay: float = setting(0.05)
    reuse: float = setting(8.0, 0.1)  # times that a sample is learned from, on average
    memory_mb: int = setting(1000, 1)
    expert_share: float = setting(0.1, 0, 1)  # of the drives; the network makes the others, as in DAgger
    dagger: bool = False  # the expert teaches also where there is a logged drive
    spatial_alignment: float = setting(0.002)
    global_alignment: float = setting(0.001)


def train(run: Run, settings: Config) -> None:
    datasets, ranks = run.scenes.datasets, run.ranks
    policy = initial_policy(run, cameras=datasets[0].cameras if datasets else ())
    if not policy.kinds:
        raise InputError(f"imitation needs the forward of {policy.name} to give 'plans' and 'scores', or 'control'.")
    policy.use_head(policy.kinds[0])
    settings = route_settings(run, policy, settings, _ALONG_THE_ROUTE)
    if settings.batch_size % ranks.count:
        raise InputError(f"a batch_size of {settings.batch_size} does not divide among {ranks.count} ranks.")
    set_precision(run, policy, settings, pays=isinstance(policy.network, LaidNetwork))
    rows = DatasetRows(datasets, policy) if datasets else None
    aligns = rows is not None and rows.has_real_images and "image_features" in policy.output_shapes
    classifier = (domain_classifier(policy.output_shapes["image_features"][1]) if aligns else nn.Module()).to(
        policy.device
    )
    optimiser, evaluation = Optimiser(run, policy.network, classifier), Evaluation(run)
    held_out = functools.cache(lambda: _validation_samples(run, policy, rows, evaluation, settings.dagger))

    def evaluate() -> dict[str, float]:
        with PREPARING:  # the thread that makes samples may have the same scenes
            return {**evaluation(policy), **_validation_loss(policy, held_out(), settings.batch_size)}

    run.start(policy, evaluate, {"optimiser": optimiser}, extras=classifier, init=init_file(run))
    samples = _demonstrations(run, policy, settings) if rows is None else rows.stream(settings.memory_mb, run.rng)

    buffer, learned = SampleBuffer(settings.memory_mb), 0
    for _ in run.iterations():
        wanted = min(_HEAD_START, settings.steps) * settings.batch_size + learned / settings.reuse
        while buffer.added < wanted and (more := next(samples, None)) is not None:  # it ends if all fit the buffer
            buffer.add(_with_labels(policy, more, run.rng))
        # Every rank draws the same batch, and learns from its own part.
        batch = rows_of(buffer.sample(settings.batch_size, run.rng), slice(ranks.index, None, ranks.count))
        with policy.train_mode():
            optimiser.step(_batch_losses(policy, policy.tensors(batch), classifier, settings, run.budget.done))
        run.budget.steps += 1
        learned += settings.batch_size


def _demonstrations(run: Run, policy: Policy, settings: Config) -> Iterator[Arrays]:
    config, count, rng = (
        run.config,
        min(settings.rows, max(run.budget.steps_left, 16)),
        np.random.default_rng(run.rng.integers(2**62)),
    )
    teaching = Teaching(settings.expert_share, settings.dagger, config.selection.perturb)

    def samples_of(acting: Policy, threads: int) -> Iterator[Arrays]:
        return demonstrations(config, run.scenes.train, count, acting, teaching, threads, rng)

    if policy.is_built_in and config.resources.threads > 1:
        return prefetched(run, policy, samples_of)
    return samples_of(policy, config.resources.threads)


def _with_labels(policy: Policy, samples: Arrays, rng: np.random.Generator) -> Arrays:
    if isinstance(policy.network, LaidNetwork):
        return {**samples, **policy.network.labels(samples, rng)}
    return samples


def _losses(policy: Policy, samples: Tensors) -> tuple[Tensors, Tensors]:
    """The losses, and the network's outputs."""
    if isinstance(policy.network, LaidNetwork):
        outputs = policy.run(samples, "imitation").outputs
        return policy.network.imitation_losses(outputs, samples), outputs
    outputs = policy.run(samples, "plans", "control").outputs
    return imitation_losses(outputs, samples[TARGET], samples[CONTROL]), outputs


def _batch_losses(policy: Policy, batch: Tensors, classifier: nn.Module, settings: Config, done: float) -> Tensors:
    """Rows that have real images are also learned from on those, with RAP's alignment."""
    real = {name: batch.pop(name) for name in list(batch) if name.startswith("real.")}
    losses, outputs = _losses(policy, batch)
    if real and (rows := real.pop("real.present")).any():
        photos = {name.replace("real.", "image."): image for name, image in real.items()}
        of_photos, on_photos = _losses(policy, rows_of({**batch, **photos}, rows))
        losses["real"] = torch.stack(list(of_photos.values())).sum() * rows.float().mean()
        if "image_features" in on_photos:
            paired = on_photos["image_features"], outputs["image_features"][rows]
            spatial, overall = alignment_losses(*paired, classifier, done)
            losses.update(
                {"spatial": settings.spatial_alignment * spatial, "global": settings.global_alignment * overall}
            )
    return losses


def imitation_losses(outputs: Mapping[str, Tensor], target: Tensor, control: Tensor) -> dict[str, Tensor]:
    """The nearest proposal moves to the target (B, 8, 3), and its score rises. Errors are in m/s, or the like."""
    losses, (distances, turns) = {}, to_profile(target)
    if "plans" in outputs:
        by_time, rows = target.new_tensor(_BY_TIME), torch.arange(len(target))

        def errors(plans: Tensor) -> Tensor:
            its_distances, its_turns = to_profile(plans)
            bending = (its_turns - turns[:, None]).abs() / turn_scale(distances)[:, None]
            return ((its_distances - distances[:, None]).abs() / INTERVAL + 0.5 * bending) @ by_time

        nearest = errors(outputs["plans"].detach()).argmin(1)
        plans = outputs["plans"][rows, nearest]
        losses["plan"] = errors(plans[:, None]).mean() + 0.02 * (plans - target)[..., :2].abs().mean()
        losses["score"] = 0.5 * functional.cross_entropy(outputs["scores"], nearest)
    if "control" in outputs:
        push, turn = (outputs["control"] - control).abs().unbind(1)
        losses["control"] = (0.5 * push + turn / steering_scale(distances[:, 0] / INTERVAL)).mean()
    return losses


def _validation_samples(
    run: Run, policy: Policy, rows: DatasetRows | None, evaluation: Evaluation, dagger: bool
) -> Arrays:
    """From the datasets' validation split, or else from the teacher's drives in the evaluation's scenes."""
    rng, buffer = np.random.default_rng(0), SampleBuffer(256, 2 * _VALIDATION_SAMPLES)
    if rows is not None and rows.has_validation:
        samples: Iterator[Arrays] = rows.validation(rng)
    else:
        count = min(len(evaluation.scenes), _VALIDATION_ROWS)
        teaching, threads = Teaching(1.0, dagger, 0.0), run.config.resources.threads
        endless = demonstrations(run.config, evaluation.scenes, count, policy, teaching, threads, rng)
        samples = itertools.islice(endless, _VALIDATION_STEPS)
    while buffer.added < min(_VALIDATION_SAMPLES, buffer.capacity) and (more := next(samples, None)) is not None:
        labelled = _with_labels(policy, more, rng)
        buffer.add({name: part for name, part in labelled.items() if not name.startswith("real.")})
    return buffer.contents()


@torch.no_grad()
def _validation_loss(policy: Policy, samples: Arrays, batch_size: int) -> dict[str, float]:
    if not samples:
        return {}
    total, count = 0.0, len(samples[TARGET])
    for first in range(0, count, batch_size):
        batch = policy.tensors(rows_of(samples, slice(first, first + batch_size)))
        total += len(batch[TARGET]) * float(sum(_losses(policy, batch)[0].values()))
    return {"validation_loss": total / count}
