"""The config that a run stores, by which a later command is known to be the same run."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from driving.models.traffic_files import traffic_config
from driving.planners.tracked import stored_arguments
from driving.rasterizer.splats.splat import splat_config
from driving.scenarios.loading import as_scene_objects
from driving.scenarios.names import absolute_names
from driving.scene.files import scene_hash
from driving.support.secrets import without_secrets
from driving.training.common.settings import Settings
from driving.training.config import TrainConfig
from driving.training.registry import ALGORITHMS


def describe_run(config: TrainConfig, settings: Settings, own: Mapping[str, Any], held_out: bool) -> dict[str, Any]:
    """`own` is what the algorithm adds."""
    selection, reward = config.selection, config.reward
    objects, rewarded = as_scene_objects(selection.scenes), "preset" in ALGORITHMS[config.algorithm].supports
    # Left out where they are unset, so that runs from before these options are the same runs.
    optional = {
        "subset": selection.subset,
        "held_out": held_out,
        "simulator": selection.server and "carla",
        "perturb": selection.perturb,
        "network_args": stored_arguments(config.model.network_args),
        "semantic": reward.late and without_secrets(asdict(reward.semantics)),
    }
    described = {
        "algorithm": config.algorithm,
        "scenes": [scene_hash(scene) for scene in objects] if objects else absolute_names(selection.scenes),
        **selection.options,
        **traffic_config(selection.traffic),
        **splat_config(selection.splat),
        "preset": reward.preset if rewarded else None,
        "weights": reward.weights if rewarded else {},
        **own,
        **{key: value for key, value in optional.items() if value},
        "settings": asdict(settings),
    }
    return dict(
        json.loads(json.dumps(described, default=lambda one: one.item() if isinstance(one, np.generic) else str(one)))
    )
