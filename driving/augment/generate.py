"""Make a dataset from scenes."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable

from driving import __version__
from driving.augment import folder as files
from driving.augment.card import card, summarise, terms_of
from driving.augment.commentary import KINDS as COMMENTARY_KINDS
from driving.augment.pictures import Pictures
from driving.augment.settings import Settings, shares
from driving.augment.sheet import contact_sheet
from driving.augment.unit import Augmenter, Recipe
from driving.compiled.cache import compile_listeners
from driving.compiled.threads import worker_count
from driving.eval.execution.ray_scenes import cluster_at, listing_workers, pack_work, run_scenes
from driving.language.task import CONTROLS, Task, make_task
from driving.logs.rigs import load_rig
from driving.models.traffic_files import traffic_config
from driving.planners.loading import fingerprint
from driving.planners.remote import find_python
from driving.planners.tracked import can_change, named_files, stored_arguments
from driving.rasterizer.splats.splat import splat_config
from driving.scenarios.listing import list_scenes, nothing_to_run
from driving.scenarios.loading import as_scene_objects
from driving.scenarios.names import Sources, absolute_names
from driving.scenarios.refs import Problem
from driving.scene.camera import View, checked_views
from driving.scene.files import scene_hash
from driving.scene.observation_spec import ObservationSpec
from driving.scene.scene import Scene
from driving.scene.subsets import checked_subset
from driving.support.cluster.connection import Cluster
from driving.support.dependencies import ANSWERS, ChangedError, answers_differ, our_code
from driving.support.errors import InputError
from driving.support.files import PathLike, write_atomically
from driving.support.pool import Message, run_here, run_in_workers
from driving.support.progress import Progress
from driving.support.replacing import claim_for_new_work


def augment_scenes(
    scenes: Sources | Sequence[Scene],
    out: PathLike,
    *,
    mix: Mapping[str, float] | None = None,
    density: float = 50.0,
    horizon: float = 4.0,
    rate: float = 2.0,
    max_offset: float = 1.5,
    max_yaw: float = 15.0,
    max_speed_change: float = 0.2,
    max_steering: float = 5.0,
    cameras: Sequence[View] | PathLike = (),
    observation: ObservationSpec | None = None,
    commentary: str | Mapping[str, Any] | None = None,
    image_history: int = 1,
    palette: str = "rap",
    splat: PathLike | None = None,
    validation: float = 0.1,
    planner: Any = None,
    planner_args: Mapping[str, Any] | None = None,
    planner_python: PathLike | None = None,
    plan_timeout: float = 30.0,
    traffic: str = "replay",
    maps: PathLike | None = None,
    only: str | None = None,
    subset: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    ray: str | None = None,
    ray_gpus: float = 0.0,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Write a dataset, or resume it, and return its counts with `folder` and `card` added. Angles are in degrees.

    A planner given as an object, class or factory runs in this process, without a time limit, and is never resumed.
    `commentary` is "text", "camera" or a task's settings, for prompts and answers in place of trajectories.
    `ray` is the address of a cluster to run the workers on: see docs/scaling.md.
    """
    if observation is not None and not isinstance(observation, ObservationSpec):
        raise InputError(f"observation must be a driving.ObservationSpec, not {observation!r}")
    ranges = max_offset, max_yaw, max_speed_change, max_steering
    settings = Settings(shares(mix, planner is not None), density, horizon, rate, *ranges, validation, traffic, seed)
    views = load_rig(cameras) if isinstance(cameras, (str, os.PathLike)) else cameras
    task = None
    if commentary is not None:
        others = mix, views, observation, planner, (horizon, rate, *ranges, image_history, palette) != _USUAL
        task = _commentary_task(commentary, any(others))
        views = task.lenses
    pictures = Pictures(
        checked_views(views, "the cameras"), image_history, settings.stride, palette, splat_config(splat).get("splat")
    )
    python = None if planner_python is None else find_python(planner_python)
    recipe = Recipe(settings, pictures, planner, dict(planner_args or {}), python, plan_timeout, observation, task)
    count, folder, objects = worker_count(workers), Path(out).expanduser(), as_scene_objects(scenes, subset)
    config = {
        "version": __version__,
        "driving_code": our_code(),
        "scenes": [scene.id for scene in objects] or absolute_names(scenes),  # type: ignore[arg-type]
        "maps": None if maps is None else os.path.abspath(os.path.expanduser(maps)),
        "only": only,
        **({"subset": checked_subset(subset)} if subset else {}),
        "limit": limit,
        **asdict(settings),
        **({} if observation is None else {"observation": asdict(observation)}),
        **({} if task is None else {"commentary": asdict(task)}),
        **traffic_config(traffic),
        **pictures.describe(),
        **_describe_planner(recipe),
    }
    config = json.loads(json.dumps(config, default=repr), parse_constant=str)
    if objects and (only or limit):
        raise InputError(
            "only and limit choose among named scenes. Drop them, and give just the Scene objects you want."
        )
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(cluster_at(ray, workers, ray_gpus, planner))
        stack.enter_context(claim_for_new_work(folder, files.MARKER, "a dataset"))
        sources: Sequence[Any] = objects
        problems: list[Problem] = []
        if not objects:
            selection = {"only": only, "subset": subset, "limit": limit, "seed": seed, "maps": maps}
            listing = list_scenes(scenes, **selection, workers=listing_workers(cluster, count), progress=progress)  # type: ignore[arg-type]
            sources, problems = listing.refs, listing.problems
        stamps = {source.id: scene_hash(source) if objects else source.revision for source in sources}
        writer = stack.enter_context(contextlib.closing(files.DatasetWriter(folder, config, stamps, overwrite)))
        if isinstance(planner, str):
            writer.dependencies.add(named_files(planner, recipe.planner_args))
        start = functools.partial(_start, recipe, count=count, cluster=cluster, maps=config["maps"])
        if can_change(planner, recipe.planner_args) and _planner_has_changed(writer.entries, sources, start):
            raise ChangedError(folder, files.WHAT, [ANSWERS])
        tasks = deque(source for source in sources if source.id not in writer.entries)
        with Progress("Augmenting", len(sources), len(writer.entries), visible=progress) as bar:
            if writer.entries:
                bar.say(f"{len(writer.entries)} scenes are already in {folder} (--overwrite makes them again)")
            problems += _fill(writer, start(tasks), bar)
        entries = [entry for _, entry in sorted(writer.entries.items())]
        summary = summarise(entries, settings.mix if task is None else COMMENTARY_KINDS, problems)
        if not summary["rows"]:
            raise nothing_to_run(problems) if not entries else InputError(_NO_ROWS)
        writer.begin()
        if task is None:
            write_atomically(folder / files.SHEET, contact_sheet(folder, entries))
        terms = {terms_of(source) for source in sources if source.id in writer.entries}
        write_atomically(folder / files.CARD, card(config, summary, terms).encode(errors="replace"))
        writer.finish(summary)
    return {**summary, "folder": str(folder), "card": str(folder / files.CARD)}


_USUAL = (4.0, 2.0, 1.5, 15.0, 0.2, 5.0, 1, "rap")  # the defaults of the options that commentary does not read
_NO_ROWS = (
    "these scenes gave no row of the kinds in --mix: a takeover needs a failure that the expert can mend, and "
    "cross_agent a vehicle that is seen for 10 s. Add other kinds or scenes."
)


def _commentary_task(given: str | Mapping[str, Any], has_other_options: bool) -> Task:
    if has_other_options:
        raise InputError(
            "--commentary has its own rows and cameras. Drop --mix, --rig, --observation, --planner, and the options "
            "of images, targets and perturbations."
        )
    task = make_task(given if isinstance(given, Mapping) else {"input": given}, Task())
    if task.answer == CONTROLS:
        raise InputError("the commentator gives no controls. Use answer=decisions or answer=waypoints.")
    return task


def _describe_planner(recipe: Recipe) -> dict[str, Any]:
    planner = recipe.planner
    if not 0 < recipe.plan_timeout < math.inf:
        raise InputError(f"--plan-timeout must be a positive number of seconds, not {recipe.plan_timeout}")
    if planner is None:
        if recipe.planner_args or recipe.planner_python:
            raise InputError("--planner-arg and --planner-python need a planner. Add --planner, or drop them.")
        return {}
    named = isinstance(planner, str)
    if recipe.planner_python and not named:
        raise InputError("planner_python needs a process for the planner, so name it, as in 'file.py:NAME'.")
    return {
        "planner": planner if named else getattr(planner, "__name__", type(planner).__name__),
        "planner_code": fingerprint(planner) if named else os.urandom(16).hex(),
        "planner_args": stored_arguments(recipe.planner_args),
        **({"planner_python": recipe.planner_python} if recipe.planner_python else {}),
    }


def _start(
    recipe: Recipe, tasks: deque[Any], count: int, cluster: Cluster | None, maps: str | None
) -> Iterator[Message]:
    if cluster is not None:
        bundle, planner, arguments = pack_work(
            tasks, [maps, recipe.planner_python], recipe.planner, recipe.planner_args
        )
        recipe = recipe._replace(planner=planner, planner_args=arguments)
        return run_scenes(cluster, Augmenter, [recipe, True], bundle, tasks)
    if recipe.planner is None or isinstance(recipe.planner, str):
        return run_in_workers(Augmenter, [recipe], tasks, count)
    return run_here(Augmenter, [recipe], tasks)


def _planner_has_changed(
    entries: Mapping[str, Mapping[str, Any]], sources: Sequence[Any], start: Callable[[deque[Any]], Iterator[Message]]
) -> bool:
    """Makes the first finished scene again, in a new worker. That shows what no file does."""
    if not entries:
        return False
    entry = next(iter(entries.values()))
    source = next(source for source in sources if source.id == entry["id"])

    def answer_again() -> Sequence[float]:
        with contextlib.closing(start(deque([source]))) as messages:  # type: ignore[type-var]
            return next((content["answers"] for _, kind, content in messages if kind == "done"), [-1.0])

    return answers_differ(entry["answers"], answer_again)


def _fill(writer: files.DatasetWriter, messages: Iterator[Message], bar: Progress) -> list[Problem]:
    problems: dict[str, Problem] = {}
    rows = sum(sum(entry["rows"].values()) for entry in writer.entries.values())
    try:
        with contextlib.closing(messages):  # type: ignore[type-var]
            for source, kind, content in messages:
                if kind == "status":
                    bar.update(status=content)
                elif kind == "files":
                    writer.dependencies.add(*content)
                elif source is None:
                    raise InputError(f"a worker {content} as it started. Check that --planner can be made on its own.")
                elif source.id in writer.entries or source.id in problems:  # its worker was lost after its last word
                    continue
                elif kind == "shard":
                    writer.add(source.id, *content)
                elif kind == "done":
                    writer.commit(source.id, content)
                    rows += sum(content["rows"].values())
                    bar.update(1, f"{rows:,} rows")
                elif kind == "again":
                    writer.drop(source.id)
                else:
                    writer.drop(source.id)
                    problems[source.id] = content if kind == "problem" else _lost(source.id, content)
                    bar.update(1, f"{rows:,} rows")
    finally:
        compile_listeners.clear()
    return list(problems.values())


def _lost(scene_id: str, verdict: Any) -> Problem:
    hint = " (--plan-timeout raises the limit)" if "answer" in verdict else ""
    return Problem(scene_id, "failed", f"the {'planner' if verdict.guarded else 'worker'} {verdict}{hint}")
