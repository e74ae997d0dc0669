"""Train a policy: check what was asked for, before torch is loaded."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from driving.compiled.threads import worker_count
from driving.eval.spreading import cluster_at
from driving.models.scorer_names import SIGLIP, scorer_file
from driving.models.traffic_files import load_traffic, traffic_config, traffic_file
from driving.planners.learned import weights_of
from driving.rewards.reward import Reward
from driving.scenarios.loading import as_scene_objects
from driving.scenarios.names import Sources, check_limit, source_names
from driving.scene.scene import Scene
from driving.support.errors import InputError
from driving.support.file_reads import FileReads
from driving.support.files import PathLike, cache_folder
from driving.support.plugins import require_extra
from driving.support.settings import ENDLESS
from driving.training.job import Job
from driving.training.settings import (
    ALGORITHMS,
    IN_ONE_SHOT,
    WEIGHTS_IN_SAC,
    WITH_A_VLM,
    make_settings,
    read_config,
)
from driving.training.traffic.rewards import style_of

_USUAL_SHARDS = 8  # on a cluster; more would wait for the learner


def train(
    algorithm: str,
    scenes: Sources | Sequence[Scene] = "suite:train",
    *,
    out: PathLike,
    init: PathLike | None = None,
    network: Any = None,
    preset: str | None = None,
    weights: Mapping[Any, float] | None = None,
    semantic: Mapping[str, Any] | None = None,
    teacher: Any = None,
    planner_args: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    eval_scenes: Sources | Sequence[Scene] = "suite:hazards",
    traffic: str = "replay",
    splat: PathLike | None = None,
    maps: PathLike | None = None,
    only: str | None = None,
    limit: int | None = None,
    other_egos: bool = False,
    seed: int = 0,
    workers: int | None = None,
    ray: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Train a planner by "il", "grpo", "ppo" or "sac", a scorer by "clip", or "traffic", into the folder `out`.

    Repeating the call resumes.
    Returns `folder`, `steps`, `seconds`, the last `evaluation`, `faults`: the labels that a model failed to give, by
    cause, and `stopped`: why it ended early, or None.
    """
    if algorithm not in ALGORITHMS:
        raise InputError(f"unknown algorithm {algorithm!r}. Use {', '.join(ALGORITHMS)}.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"--minutes must be a positive number, not {minutes}")
    if limit is not None and not as_scene_objects(scenes):
        check_limit(source_names(scenes), limit)  # type: ignore[arg-type]
    load_traffic(traffic)
    filed = (None, {}, {}, {}) if config is None else read_config(Path(config).expanduser())
    filed_preset, filed_weights, filed_semantic, values = filed
    values = {**({} if minutes is None else {"steps": ENDLESS}), **values, **(settings or {})}
    preset, weights = preset or filed_preset, {**filed_weights, **(weights or {})}
    semantic = {**filed_semantic, **(semantic or {})}
    style = {}
    if algorithm == "traffic":
        if preset or splat or traffic != "replay":
            raise InputError("traffic has a reward of its own, and no camera. Drop --preset, --splat and --traffic.")
        style, weights = style_of(weights), {}
    if algorithm == "sac" and (preset or "default").lower() == "default":
        weights = {**WEIGHTS_IN_SAC, **weights}
    with FileReads([cache_folder()], users_only=True) as reads:
        reward = Reward(preset or "default", weights, {**semantic, **({"synchronous": True} if ray else {})})
    if algorithm in ("il", "clip") and (preset or weights):
        raise InputError(f"{algorithm} has no reward, so weights would do nothing. Use them with grpo, ppo or sac.")
    if semantic and not reward.late and (teacher != "vlm" or set(semantic) != {"synchronous"}):
        raise InputError("no semantic term has a weight, so its settings would do nothing. Add --reward semantic=1.")
    if algorithm in ("ppo", "sac") and reward.one_shot:
        raise InputError(f"{reward.preset} scores a whole plan, and {algorithm} trains controls. Use grpo.")
    if (teacher is not None and algorithm != "sac") or (planner_args and teacher is None):
        raise InputError("only sac has a --teacher, and --planner-arg is that teacher's. Drop them, or use sac.")
    if splat is not None and (ray is not None or algorithm == "clip"):
        raise InputError("--splat works neither with --ray nor for clip, which moves cars about. Drop it.")
    if network is not None and algorithm in ("sac", "clip", "traffic"):
        raise InputError(f"{algorithm} has a network of its own. Drop --network.")
    if ray is not None and algorithm not in ("grpo", "ppo"):
        raise InputError(f"{algorithm} spends its time in updates, which Ray would not spread. Drop --ray.")
    if ray is not None and any(map(callable, weights)):
        raise InputError("with ray each worker loads the reward terms, so name yours, as in 'file.py:function'.")
    if reward.one_shot:
        values = {**IN_ONE_SHOT, **values}
    if teacher == "vlm":
        values = {**WITH_A_VLM, **values}
    job = Job(
        algorithm=algorithm,
        scenes=scenes,
        selection={"maps": maps, "only": only, "limit": limit, "other_egos": other_egos, "seed": seed},
        eval_scenes=eval_scenes,
        folder=Path(out).expanduser(),
        init=None if init is None or algorithm == "clip" else _checkpoint(str(init), algorithm),
        base=_pretrained(str(init or SIGLIP)) if algorithm == "clip" else "",
        teacher=teacher,
        teacher_arguments=planner_args or {},
        network=network,
        reward=reward,
        style=style,
        settings=make_settings(algorithm, {**values, **({} if steps is None else {"steps": steps})}),
        minutes=minutes,
        traffic=traffic_config(traffic)["traffic"],
        splat=splat,
        threads=worker_count(workers),
        cluster=None,
        device=device,
        overwrite=overwrite,
        progress=progress,
        terms=[key for key in weights if callable(key)],
        reads=reads,
    )
    require_extra("train", "training", "torch", "safetensors", "tensorboard")
    with cluster_at(ray, None) as cluster:
        from driving.training.launch import launch

        if cluster is not None and "shards" not in map(str.lower, values):
            shards = min(cluster.workers, _USUAL_SHARDS, job.settings.most_shards)
            job = job._replace(settings=replace(job.settings, shards=shards))
        with reads:
            return launch(job._replace(cluster=cluster))


def _pretrained(init: str) -> str:
    if scorer_file(init) is not None:
        raise InputError(f"--init {init} is tuned already. Name a pretrained model, as in {SIGLIP}.")
    return str(path.absolute()) if (path := Path(init).expanduser()).is_dir() else init


def _checkpoint(init: str, algorithm: str) -> Path:
    if algorithm == "traffic":
        return traffic_file(init)
    path = weights_of(init)
    if path is None:
        raise InputError(f"--init {init} is no checkpoint. Name a training run's folder, its .safetensors, or learned.")
    return path
