"""IRL-VLA's reward model (Jiang et al. 2025, arXiv:2508.06571): a plan's sub-scores, from the observation alone.

The scorer labels plans around the logged one. RL against the model then needs no map and no agent's future.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driving.envs.observations import Arrays, ObservationBuilder
from driving.eval.modes.tokens.scoring import reference_plan
from driving.metrics.pdm.prepare import human_plan
from driving.models.generative.curves import SIZE, as_codes
from driving.models.generative.waypoints import codes_of, lay_waypoints
from driving.models.heads.proposals import perturbed
from driving.models.profiles import INTERVAL, to_poses
from driving.models.route.plans import lay_plans, motion_of
from driving.rewards.learned import LearnedReward
from driving.rewards.reward import model_file
from driving.scenarios.stream import SceneStream
from driving.scene.camera import SMALL_CAMERA
from driving.scene.observation import Features
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.settings import setting
from driving.training.common.buffer import SampleBuffer
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import LARGEST_BATCH, Settings
from driving.training.data.moments import Moments
from driving.training.data.scenes import in_one_shot
from driving.training.evaluation import Evaluation
from driving.training.run import Run

TERMS = "label.terms"  # (n, K) the scorer's
_HEAD_START, _AT_ONCE, _MOST_VALIDATED = 8, 32, 256  # batches before the first update; states; states


@dataclass(frozen=True)
class Config(Settings):
    steps: int = setting(10_000, 1, 1e15)  # updates
    learning_rate: float = setting(1.5e-3, 1e-12)
    batch_size: int = setting(64, 1, LARGEST_BATCH // 32)  # states
    weight_decay: float = setting(0.1)
    plans: int = setting(32, 8, 1024)  # in a state
    reuse: float = setting(16.0, 0.1)  # times that a state is learned from, on average
    memory_mb: int = setting(1000, 1)


def train(run: Run, settings: Config) -> None:
    model, threads = _initial_model(run), run.config.resources.threads
    reward, optimiser = model.reward, Optimiser(run, model.network)
    labelled = functools.partial(labelled_plans, model, threads=threads, count=settings.plans)
    if settings.evaluations:
        run.scenes = in_one_shot(run.scenes, run.config)
    held_out = functools.cache(lambda: labelled(Evaluation(run).scenes[:_MOST_VALIDATED], rng=np.random.default_rng(0)))
    init = run.config.model.init and model_file(run.config.model.init)
    run.start(model, lambda: accuracy(model, held_out()), {"optimiser": optimiser}, init=init or None)

    stream, buffer, learned = SceneStream(run.scenes.train, run.rng), SampleBuffer(settings.memory_mb), 0
    gates = torch.tensor([name not in reward.weights for name in reward.names], device=model.device)
    for _ in run.iterations():
        while buffer.added < min(_HEAD_START, settings.steps) * settings.batch_size + learned / settings.reuse:
            buffer.add(labelled([stream.draw(fresh=True) for _ in range(_AT_ONCE)], rng=run.rng))
        batch = buffer.tensors(settings.batch_size, run.rng, model.device)
        optimiser.step(dict(zip(reward.names, term_losses(model.network.logits(batch), batch[TERMS], gates))))
        run.budget.steps += 1
        learned += settings.batch_size


def term_losses(logits: Tensor, terms: Tensor, gates: Tensor) -> Tensor:
    """(K,) cross-entropies against terms (B, n, K). The other terms count as far as a plan passes the `gates` (K,).

    Failures come together, so only then is the product of the predictions the expected score.
    """
    weights = torch.where(gates, 1.0, terms[..., gates].prod(2, keepdim=True))
    return functional.binary_cross_entropy_with_logits(logits, terms, weights, reduction="none").mean((0, 1))


def _initial_model(run: Run) -> LearnedReward:
    config, choice = run.config, run.config.model
    if config.reward.preset not in ("pdms", "epdms") or config.reward.own or config.reward.models:
        raise InputError("a reward model predicts the scorer's own terms. Use --preset pdms or epdms, and no others.")
    if choice.network not in (None, "vector", "camera") or choice.network_args:
        raise InputError("a reward model's --network is vector or camera, and takes no arguments.")
    model = LearnedReward(config.reward, [SMALL_CAMERA] * (choice.network == "camera"), config.resources.device)
    if choice.init is not None:
        if (path := model_file(choice.init)) is None:
            raise InputError(f"--init {choice.init} is no reward model. Name a run of train reward-model.")
        model = LearnedReward.load(path, config.resources.device)
        if model.reward.preset != config.reward.preset or choice.network not in (None, model.name):
            raise InputError(
                f"--init {choice.init} has --preset {model.reward.preset} --network {model.name}. Use those."
            )
        model.reward = config.reward
    return model


class _WithRoute:
    """An `Observer` for a model, and for laying plans."""

    observation, splat = None, None

    def __init__(self, model: LearnedReward) -> None:
        self._model, self.cameras = model, model.cameras

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> Arrays:
        laying = {"route": features.route.copy(), "motion": motion_of(features.ego, vehicles)}
        return {**laying, **self._model.prepare(features, images, vehicles)}


def labelled_plans(
    model: LearnedReward, scenes: Sequence[Scene], count: int, threads: int, rng: np.random.Generator
) -> Arrays:
    """The model's inputs for `count` plans in each one-shot scene, with their TERMS."""
    if not scenes:
        return {}
    moments = Moments(ObservationBuilder(_WithRoute(model), threads), model.reward.preset, threads)
    seen, _ = moments.seen(scenes), moments.prepared(scenes)
    logged = np.array([human_plan(one) if one.has_human else reference_plan(one)[5::5] for one in scenes])
    plans = varied_plans(seen["route"], seen["motion"], logged, count, rng)
    terms = model.reward.of_sub_scores(moments.sub_scores(scenes, plans))
    return {**seen, **model.network.describe(seen, plans), TERMS: terms.astype(np.float32)}


def varied_plans(routes: Array, motion: Array, logged: Array, count: int, rng: np.random.Generator) -> Array:
    """(B, count, 8, 3) as policies give them: waypoints near the logged plan (B, 8, 3), a grid's plans, and plans
    that do not follow the route."""
    some = len(logged), count // 5 + 1
    near = len(logged), count - 2 * some[1]
    sizes = rng.uniform(0.2, [2.0, 1.3], (*near, 2)).repeat(SIZE // 2, axis=2) * np.tile([1.0, 0.7, 0.5, 0.5], 2)
    codes = codes_of(routes, motion, logged[:, None]) + as_codes(sizes * rng.standard_normal((*near, SIZE)))
    choices = np.stack([rng.laplace(0.0, 0.7, some), rng.normal(0.0, 1.7, some), rng.uniform(-2, 1.2, some)], axis=2)
    changes = rng.normal(0.0, [1.0, 0.4], (*some, 2, 2)).swapaxes(2, 3) @ [np.ones(8), np.linspace(0.0, 2.0, 8)]
    changes[:, 0] *= 5.0
    free = perturbed(torch.as_tensor(logged[:, None]), torch.as_tensor(0.6 * changes).mT).numpy()
    # No driver would race or reverse, but a policy would if the model had never been told.
    speeds, turning = rng.uniform(-8.0, 45.0, (len(logged), 1)), rng.laplace(0.0, 0.03, (len(logged), 1))
    free[:, -1] = to_poses(*(torch.as_tensor(INTERVAL * one.repeat(8, axis=1)) for one in (speeds, turning))).numpy()
    return np.concatenate([lay_waypoints(routes, motion, codes), lay_plans(routes, motion, choices)[0], free], axis=1)


def accuracy(model: LearnedReward, samples: Arrays) -> dict[str, float]:
    """The mean `error` of the total, and the true score of the plan that the model, chance or the scorer picks."""
    if not samples:
        return {}
    predicted, true = model(samples, samples["plans"]), model.reward.total(samples[TERMS])
    chosen = true[np.arange(len(true)), predicted.argmax(1)]
    found = {"error": np.abs(predicted - true), "chosen": chosen, "by_chance": true, "best": true.max(1)}
    return {key: float(values.mean()) for key, values in found.items()}
