"""Train a policy: check what was asked for, before torch is loaded."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

from driving.compiled.threads import available_cores, worker_count
from driving.eval.execution.ray_scenes import cluster_at
from driving.models.traffic_files import load_traffic, traffic_config
from driving.planners.loading import fingerprint
from driving.planners.wrappers.records import BaseSpec
from driving.rewards.objectives import objectives_in
from driving.rewards.presets import MODELS_ALONE
from driving.rewards.reward import Reward, model_file
from driving.scenarios.loading import as_scene_objects
from driving.scenarios.names import SUITE, Sources, check_limit, source_names
from driving.scene.scene import Scene
from driving.scene.subsets import checked_subset
from driving.simulators.carla.server import DEFAULT_HOST, DEFAULT_PORT, server_for
from driving.simulators.vector.starts import checked_scale
from driving.support.errors import InputError
from driving.support.file_reads import FileReads
from driving.support.files import PathLike, cache_folder
from driving.support.plugins import require_extra
from driving.support.settings import ENDLESS, setting_name
from driving.training.config import ModelChoice, Output, Resources, SceneSelection, TrainConfig, read_config
from driving.training.registry import ALGORITHMS

# By option: what is said if the algorithm does not take it. {others} are those that do.
_REFUSALS = {
    "weights": "{algorithm} has no reward, so weights would do nothing. Use them with {others}.",
    "preset": "{algorithm} has no reward that a preset could choose. Drop --preset, or use {others}.",
    "one_shot": "that reward scores a whole plan, and {algorithm} learns from each step. Use grpo.",
    "teacher": "only {others} has a --teacher, and --planner-arg is that teacher's. Drop them, or use {others}.",
    "base": "{algorithm} wraps no planner. Drop --base and --planner-python, or use {others}.",
    "order": "{algorithm} weighs its reward's terms, and does not rank them. Drop --order, or use {others}.",
    "semantic": "{algorithm} has no semantic terms. Drop their weights, or use {others}.",
    "network": "{algorithm} has a network of its own. Drop --network and --network-arg.",
    "splat": "{algorithm} cannot show a splat. Drop --splat, or use {others}.",
    "traffic": "{algorithm} drives the traffic itself. Drop --traffic.",
    "perturb": "{algorithm} has no perturbed starts. Drop --perturb, or use {others}.",
    "carla": "{algorithm} drives our own simulator. Drop --simulator, or use {others}.",
    "ray": "{algorithm} spends its time in updates, which Ray would not spread. Drop --ray.",
    "ranks": "{algorithm} runs in one process. Start it without a launcher, or use {others}.",
}


def train(
    algorithm: str,
    scenes: Sources | Sequence[Scene] | None = None,
    *,
    out: PathLike,
    init: PathLike | None = None,
    network: Any = None,
    network_args: Mapping[str, Any] | None = None,
    preset: str | None = None,
    weights: Mapping[Any, float] | None = None,
    semantic: Mapping[str, Any] | None = None,
    teacher: Any = None,
    base: Any = None,
    planner_args: Mapping[str, Any] | None = None,
    planner_python: PathLike | None = None,
    order: str | Sequence[str] | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    eval_scenes: Sources | Sequence[Scene] | None = None,
    traffic: str = "replay",
    perturb: float = 0.0,
    simulator: str = "vector",
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    splat: PathLike | None = None,
    maps: PathLike | None = None,
    only: str | None = None,
    subset: str | None = None,
    limit: int | None = None,
    other_egos: bool = False,
    seed: int = 0,
    workers: int | None = None,
    ray: str | None = None,
    device: str = "auto",
    log: str | Sequence[str] = (),
    callback: Callable[[dict[str, float]], Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Train a planner, a wrapper around a `base` planner, a scorer or traffic, into `out`.

    Repeating the call resumes. `callback` gets each point of the curves, and stops the run by returning False.
    Returns `folder`, `steps`, `seconds`, the last `evaluation`, `faults`: the labels that a model failed to give, by
    cause, and `stopped`: why it ended early, or None.
    """
    if algorithm not in ALGORITHMS:
        raise InputError(f"unknown algorithm {algorithm!r}. Use {', '.join(ALGORITHMS)}.")
    scenes = SUITE + ALGORITHMS[algorithm].scenes if scenes is None else scenes
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"--minutes must be a positive number, not {minutes}")
    if limit is not None and not as_scene_objects(scenes):
        check_limit(source_names(scenes), limit)  # type: ignore[arg-type]
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of one point of the curves, not {callback!r}")
    load_traffic(traffic)
    spec, filed = (
        ALGORITHMS[algorithm],
        (None, {}, {}, {}) if config is None else read_config(Path(config).expanduser()),
    )
    preset, weights = preset or filed[0], {**filed[1], **(weights or {})}
    semantic = {**filed[2], **(semantic or {})}
    values = {**({} if minutes is None else {"steps": ENDLESS}), **filed[3], **(settings or {})}
    values = {
        **{setting_name(key): value for key, value in values.items()},
        **({} if steps is None else {"steps": steps}),
    }
    chosen = preset or (MODELS_ALONE if "preset" in spec.supports and any(map(model_file, weights)) else spec.preset)
    usual, server = spec.default_weights if chosen.lower() == "default" else {}, server_for(simulator, host, port)
    with FileReads([cache_folder()], users_only=True) as reads:
        own = {**usual, **weights} if "preset" in spec.supports else {}
        reward = Reward(chosen, own, {**semantic, **({"synchronous": True} if ray else {})})
    given = {
        "weights": weights,
        "preset": preset,
        "one_shot": reward.one_shot,
        "teacher": teacher is not None,
        "base": base is not None or planner_python is not None,
        "order": order is not None,
        "semantic": reward.late,
        "network": network is not None or (network_args and "network_args" not in spec.supports),
        "splat": splat is not None,
        "traffic": traffic != "replay",
        "perturb": checked_scale(perturb),
        "carla": server is not None,
        "ray": ray is not None,
        "ranks": int(os.environ.get("WORLD_SIZE", "1")) > 1,
    }
    for option in (option for option, value in given.items() if value and option not in spec.supports):
        others = " or ".join(name for name, other in ALGORITHMS.items() if option in other.supports)
        raise InputError(_REFUSALS[option].format(algorithm=algorithm, others=others))
    if semantic and not reward.late and (teacher != "vlm" or set(semantic) != {"synchronous"}):
        raise InputError("no semantic term has a weight, so its settings would do nothing. Add --reward semantic=1.")
    if "base" in spec.supports and base is None:
        raise InputError(f"{algorithm} wraps a planner. Name it, as in --base pdm-closed or --base file.py:NAME.")
    if planner_args and teacher is None and base is None:
        raise InputError("--planner-arg is for a --teacher or a --base. A network's are given by --network-arg.")
    wrapped = None if base is None else BaseSpec.given("base", base, planner_args, planner_python)
    if wrapped is not None and isinstance(wrapped.planner, str):
        fingerprint(wrapped.planner)
    ranks = objectives_in(order, reward) if "order" in spec.supports else ()
    if ray is not None and splat is not None:
        raise InputError("--splat does not work with --ray. Drop one of them.")
    if ray is not None and any(map(callable, weights)):
        raise InputError("with ray each worker loads the reward terms, so name yours, as in 'file.py:function'.")
    options = {"maps": maps, "only": only, "limit": limit, "other_egos": other_egos, "seed": seed}
    traffic, trackers = traffic_config(traffic)["traffic"], map(str.lower, [log] if isinstance(log, str) else log)
    cores = max(available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1)  # ranks share a machine's
    whole = TrainConfig(
        algorithm=algorithm,
        seed=seed,
        minutes=minutes,
        settings=values,
        selection=SceneSelection(scenes, eval_scenes, options, checked_subset(subset), traffic, perturb, splat, server),
        model=ModelChoice(
            None if init is None else str(init),
            network,
            network_args or {},
            teacher,
            planner_args or {},
            wrapped,
            ranks,
        ),
        reward=reward,
        weights=weights,
        resources=Resources(worker_count(cores if workers is None else workers), device),
        output=Output(Path(out).expanduser(), overwrite, progress, sorted({*trackers} - {"tensorboard"}), callback),
        reads=reads,
    )
    require_extra(spec.extra, "training", "torch", "safetensors", "tensorboard", *spec.requires)
    if server is not None and perturb:
        raise InputError("on CARLA the starts are CARLA's. Drop --perturb, or --simulator.")
    with cluster_at(ray, None) as cluster:
        from driving.training.launch import launch

        with reads:
            return launch(replace(whole, resources=replace(whole.resources, cluster=cluster)))
