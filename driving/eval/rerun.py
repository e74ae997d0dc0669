"""Drive one scene of a closed-loop run again, from any of its steps."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driving.eval.bench import bench
from driving.eval.modes.closed_loop import Takeover
from driving.eval.stored_run import entry_named, stored_scene
from driving.planners.builtin import BUILT_IN
from driving.planners.learned import checkpoint_of
from driving.planners.loading import source_file
from driving.planners.tracked import can_change
from driving.runs.folder import read_results
from driving.runs.rollouts import read_rollout
from driving.scenarios.loader import Loader
from driving.scenarios.refs import SceneRef
from driving.scene.identity import expected_hash
from driving.support.errors import InputError
from driving.support.file_reads import is_users
from driving.support.files import PathLike
from driving.support.secrets import HIDDEN

_KEPT = ("traffic", "seed", "max_agents", "perturb", "images", "splat")


def rerun(
    run: PathLike,
    scene_id: str,
    *,
    step: int = 0,
    planner: Any = None,
    planner_args: Mapping[str, Any] | None = None,
    planner_python: PathLike | None = None,
    gpus: Sequence[int | str] = (),
    out: PathLike | None = None,
    overwrite: bool = False,
    plan_timeout: float = 30.0,
    progress: bool = True,
) -> dict[str, Any]:
    """The ego repeats the run's drive up to `step`, and there a planner takes over. Returns what `bench` does.

    The traffic, the seed and the other settings are the run's. So is the planner, unless another is given, and then
    `planner_args` change only the arguments that they name.
    """
    path = Path(run).expanduser().absolute()
    folder, results = path.parent if path.is_file() else path, read_results(path)
    config, entry = results["config"], entry_named(results["scenes"], scene_id, folder)
    if config["mode"] != "closed-loop" or config.get("simulator", "vector") != "vector":
        raise InputError(f"{folder} is no closed-loop run in the vector simulator. Use `driving bench RUN --only ID`.")
    if "hash" not in entry:
        raise InputError(f"the run {folder} could not use {scene_id}: {entry['reason']}")
    if out is not None and Path(out).expanduser().resolve() == folder.resolve():
        raise InputError(f"--out {out} is the run itself, whose other scenes would be lost. Give another folder.")
    scene = stored_scene(config, entry, Loader())
    steps = read_rollout(folder, scene).step if entry["status"] == "ok" else 1  # a failed scene has no rollout
    if isinstance(step, bool) or not isinstance(step, int) or not 0 <= step < steps:
        kept = "" if entry["status"] == "ok" else ", since its planner failed and the run kept no drive"
        raise InputError(f"--step must be from 0 to {steps - 1} in {scene_id}{kept}, not {step!r}")
    if planner is None:
        planner = _own_planner(config, folder, planner_python)
    arguments = dict(planner_args or {})
    if isinstance(planner, str) and planner == config["planner"]:
        arguments = _with_stored(arguments, config["planner_args"])
    return bench(
        folder,
        planner,
        **{key: config[key] for key in _KEPT if key in config},
        suite_version=config.get("suite_version", 1),
        planner_args=arguments,
        planner_python=planner_python,
        gpus=gpus,
        out=out,
        overwrite=overwrite,
        plan_timeout=plan_timeout,
        progress=progress,
        takeover=Takeover(folder, SceneRef(**entry["source"], expected_hash=expected_hash(entry)), step),
    )


def _own_planner(config: Mapping[str, Any], folder: Path, planner_python: PathLike | None) -> str:
    """A run may come from someone else, so it must not choose a library's code, its own files or a program to run."""
    planner: str = config["planner"]
    if config.get("planner_python") and planner_python is None:
        raise InputError(f"the run's planner ran in {config['planner_python']}. Give that as --planner-python.")
    try:
        if not can_change(planner, config["planner_args"]):
            return planner
        file = None if planner in BUILT_IN else checkpoint_of(planner) or source_file(planner)
    except InputError:
        file = None
    if file is None or not is_users(os.path.abspath(file)) or folder.resolve() in file.resolve().parents:
        raise InputError(
            f"the run's planner {planner!r} is none of your files here. Name it, or another, as --planner."
        )
    return planner


def _with_stored(arguments: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in stored.items():
        if key not in arguments and HIDDEN in json.dumps(value):
            raise InputError(f"the run did not store the secret in its argument {key}. Give --planner-arg {key}=VALUE.")
    return {**stored, **arguments}
