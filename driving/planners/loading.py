"""From a PLANNER argument to an object that plans."""

from __future__ import annotations

import difflib
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.models.files import kind_of
from driving.planners.adapters.leaderboard.agent import LeaderboardAgent
from driving.planners.adapters.leaderboard.lifecycle import AgentLifecycle
from driving.planners.builtin import BUILT_IN, FAST_SLOW
from driving.planners.factory import CONFIG_SUFFIXES, ENTRY_POINT, find_maker, is_agent_file, make_planner
from driving.planners.learned import Learned, checkpoint_of, refuse_if_trained_here
from driving.planners.remote import RemotePlanner, find_python
from driving.planners.saved import SavedPlans, plans_file
from driving.planners.selfplay import SelfPlay
from driving.support.errors import InputError
from driving.support.file_reads import file_hash
from driving.support.files import PathLike
from driving.support.gpus import worker_device
from driving.support.plugins import is_module_name, require_extra, source_of

_FORMS = (
    f"Use {', '.join(BUILT_IN)}, your own as file.py:NAME or module:NAME, a training run's folder, a leaderboard "
    "agent's file, a NAVSIM agent's YAML, or a file of saved plans."
)


def _split(spec: str) -> tuple[Path | str, str]:
    """The file or module, and the name in it."""
    where, _, name = spec.rpartition(":")
    is_config = spec.lower().endswith(CONFIG_SUFFIXES)
    if is_config or spec.lower().endswith(".py"):
        where, name = spec, ENTRY_POINT
    if not where or not name.isidentifier():
        close = difflib.get_close_matches(spec, BUILT_IN, 1)
        raise InputError(f"unknown planner {spec!r}. {f'Did you mean {close[0]}? ' if close else ''}{_FORMS}")
    if not is_config and is_module_name(where):
        return where, name
    path = Path(where).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"the planner's file {path} does not exist. {_FORMS}")
    if where == spec and not is_config and not is_agent_file(path):
        raise InputError(
            f"the planner {spec!r} names no class or factory, and has no {ENTRY_POINT}() as a leaderboard agent "
            f"does. Write it as {spec}:NAME."
        )
    return path, name


def fingerprint(spec: str) -> str | None:
    """Check a planner's name without running its code. Gives a hash of its file, if that can be found."""
    if spec in BUILT_IN:
        refuse_if_trained_here(spec)
        return None
    file = plans_file(spec) or checkpoint_of(spec) or source_file(spec)
    return file_hash(file) if file else None


def source_file(spec: str) -> Path | None:
    """Of the user's own planner, if it can be found without running anything."""
    where, _ = _split(spec)
    return where if isinstance(where, Path) else source_of(spec)


def load_planner(
    planner: Any, planner_args: Mapping[str, Any] | None = None, planner_python: PathLike | None = None
) -> Any:
    """The object that `bench` drives with. `planner` is a name as on the command line, a class, a factory or a planner.

    With `planner_python`, the user's named code runs in that interpreter. What is ours runs here in any case, and a
    wrapper passes the interpreter on to its bases.
    """
    spec, arguments = os.fspath(planner) if isinstance(planner, os.PathLike) else planner, planner_args or {}
    label = spec if isinstance(spec, str) else getattr(spec, "__name__", type(spec).__name__)
    maker = _ours(spec) if isinstance(spec, str) else spec
    if planner_python is not None and maker is not None and isinstance(spec, str):
        roles = ("fast", "slow") if spec == FAST_SLOW else ("base",) * (getattr(maker, "func", None) is _wrapper)
        arguments = {**{f"{role}_python": planner_python for role in roles}, **arguments}
    if maker is None and planner_python is not None:
        remote = RemotePlanner(find_python(planner_python), *_split(spec), label, arguments)
        return LeaderboardAgent(remote) if remote.is_agent else remote
    planner = make_planner(find_maker(*_split(spec)) if maker is None else maker, label, arguments)
    return LeaderboardAgent(planner) if isinstance(planner, AgentLifecycle) else planner


def _ours(spec: str) -> Any:
    if spec in BUILT_IN:
        return BUILT_IN[spec]
    if saved := plans_file(spec):
        return SavedPlans(saved)
    if (checkpoint := checkpoint_of(spec)) is None:
        return None
    return functools.partial(_FROM_CHECKPOINT.get(str(kind_of(checkpoint)), Learned), checkpoint)


def _wrapper(checkpoint: Path, **arguments: Any) -> Any:
    require_extra("train", "a trained wrapper", "torch", "safetensors")
    from driving.planners.wrappers.checkpoints import load_wrapper  # it loads its base, so it imports this module

    return load_wrapper(checkpoint, **arguments)


def _dreamer(checkpoint: Path, device: str | None = None) -> Any:
    require_extra("dreamer", "a world model", "torch", "safetensors", "torchrl")
    from driving.models.world_model import WorldModel
    from driving.planners.dreamer import DreamerPlanner

    return DreamerPlanner(WorldModel.load(checkpoint, device or worker_device()))


def _language(checkpoint: Path, **arguments: Any) -> Any:
    from driving.planners.language.driver import tuned_driver

    return tuned_driver(checkpoint, **arguments)


_FROM_CHECKPOINT: dict[str, Any] = {
    "selfplay": SelfPlay,
    "wrapper": _wrapper,
    "dreamer": _dreamer,
    "language": _language,
}
