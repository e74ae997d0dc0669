"""From SCENES to Scene objects."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from driving.scenarios.listing import list_scenes, nothing_to_run
from driving.scenarios.loader import Loader
from driving.scenarios.names import Sources
from driving.scenarios.refs import Problem, SceneRef
from driving.scenarios.sources.registry import new_sources
from driving.scenarios.splits import read_scenario_filter
from driving.scene.scene import Scene
from driving.scene.subsets import EmptySubsetError, checked_subset, subset_of
from driving.scene.versions import SUITE_VERSION
from driving.support.errors import InputError
from driving.support.files import PathLike


def files_behind(refs: Iterable[SceneRef]) -> Iterator[Path]:
    """Those that the scenes are read from, as far as they can be found."""
    sources = new_sources()
    for ref in {(ref.kind, ref.path, ref.settings): ref for ref in refs}.values():
        with contextlib.suppress(InputError):
            yield from sources[ref.kind].files(ref)


def as_scene_objects(scenes: Any, subset: str | None = None) -> list[Scene]:
    """The scenes, if they were given as objects; nothing, if they were named."""
    scenes = [scenes] if isinstance(scenes, Scene) else scenes
    if isinstance(scenes, (str, os.PathLike)) or not all(isinstance(scene, Scene) for scene in scenes):
        return []
    if len({scene.id for scene in scenes}) < len(scenes):
        raise InputError("two scenes have the same id. Give each its own.")
    subset = checked_subset(subset)
    kept = [scene for scene in scenes if subset is None or subset_of(scene.log) == subset]
    if subset and scenes and not kept:
        raise EmptySubsetError.of(subset)
    return kept


def warn_of(problems: Sequence[Problem]) -> None:
    for problem in problems:
        warnings.warn(f"{problem.id} {problem.status}: {problem.reason}", stacklevel=3)


def load_scenes(
    scenes: Sources = "suite:demo",
    *,
    other_egos: bool = False,
    only: str | None = None,
    subset: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    maps: PathLike | None = None,
    split: PathLike | None = None,
    rules: str | None = None,
    suite_version: int = SUITE_VERSION,
) -> list[Scene]:
    """The closed-loop scenes of a suite, log, file, store, run or folder. A warning names each that is left out.

    `split` is a nuPlan scenario filter.
    """
    listing = list_scenes(
        scenes,
        other_egos=other_egos,
        only=only,
        subset=subset,
        limit=limit,
        seed=seed,
        maps=maps,
        split=None if split is None else read_scenario_filter(split),
        rules=rules,
        suite_version=suite_version,
    )
    loader, loaded = Loader(), []
    for ref in listing.refs:
        try:
            loaded.append(loader.load(ref))
        except InputError as error:
            listing.problems.append(Problem.of(ref.id, error))
    if not loaded:
        raise nothing_to_run(listing.problems)
    warn_of(listing.problems)
    return loaded
