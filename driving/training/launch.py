"""Set up ranks, settings and scenes, and hand the run to its algorithm."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from driving.models.devices import torch_threads
from driving.models.policy import NotFiniteError
from driving.scene.versions import SUITE_VERSION
from driving.simulators.carla.server import ServerFault
from driving.support.settings import checked_settings
from driving.training.common.folder import resumed_config
from driving.training.common.ranks import RankLostError, Ranks
from driving.training.common.settings import Settings
from driving.training.config import TrainConfig
from driving.training.data.scenes import training_scenes
from driving.training.registry import ALGORITHMS
from driving.training.run import Run


def launch(config: TrainConfig) -> dict[str, Any]:
    spec, output = ALGORITHMS[config.algorithm], config.output
    ranks = Ranks(config.resources.device, output.trackers)
    stored = ranks.broadcast(resumed_config(output.folder, output.overwrite))
    options = {**config.selection.options, "suite_version": (stored or {}).get("suite_version", SUITE_VERSION)}
    config = replace(
        config,
        selection=replace(config.selection, options=options),
        resources=replace(config.resources, device=str(ranks.device)),
    )
    settings = _settings(config, ranks.count, (stored or {}).get("settings", {}))
    scenes = training_scenes(config, evaluates=settings.evaluations > 0, stored=stored)
    # Once glibc has freed a block of this size it reuses smaller ones. Without that, page faults slow an update.
    np.empty(31 << 20, np.uint8)
    stack = contextlib.ExitStack()
    run = Run(config, settings, scenes, ranks, stack)
    try:
        # The caller gets its threads and its random numbers back.
        with ranks.watching(), torch_threads(config.resources.threads), torch.random.fork_rng([]), stack:
            torch.manual_seed(config.seed % 2**63)
            spec.train(run, settings)
    except NotFiniteError as error:
        kept = "is as it was" if ranks.is_main and run.folder.is_staged else "keeps the last good checkpoint"
        run.stopped = f"{error} at step {run.budget.steps:,}. The folder {kept}; lower learning_rate."
    except (RankLostError, ServerFault) as error:
        cause = f"{config.selection.server} failed ({error})" if isinstance(error, ServerFault) else error
        run.stopped = f"{cause} at step {run.budget.steps:,}. Repeat the command to resume from the last checkpoint."
    return {
        "folder": str(output.folder),
        "steps": run.budget.steps,
        "seconds": run.budget.seconds,
        "evaluation": run.evaluation,
        "faults": dict(sum(run.faults, Counter())),
        "stopped": run.stopped,
    }


def _settings(config: TrainConfig, ranks: int, stored: Mapping[str, Any]) -> Settings:
    kind = ALGORITHMS[config.algorithm].config
    given = {**{key: stored[key] for key in kind.KEPT_ON_RESUME if key in stored}, **config.settings}
    defaults = checked_settings(kind, config.algorithm, given).defaults_for(config, ranks)
    return checked_settings(kind, config.algorithm, {**defaults, **given})
