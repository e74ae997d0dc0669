"""Benchmark a planner."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import re
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driving import __version__
from driving.compiled.threads import worker_count
from driving.eval.dispatch import Dispatcher
from driving.eval.on_nodes import NodeRunner, jobs_in_a_task, run_on_nodes
from driving.eval.options import carla_server, check_images, check_options, check_ray_options, usual_traffic
from driving.eval.results import assemble_results, write_run
from driving.eval.runner import MODES, Runner
from driving.eval.spreading import cluster_at, pack_work
from driving.eval.tokens.options import check_navsim_options, chosen_split, saved_plans, token_kinds
from driving.eval.tokens.stored import StoredRunner
from driving.logs.navsim.splits import find_split
from driving.models.traffic_files import traffic_config
from driving.planners.loading import fingerprint
from driving.planners.remote import find_python
from driving.planners.saved import plans_file
from driving.rasterizer.splats.splat import splat_config
from driving.runs import folder as run_folder
from driving.runs.rollouts import file_stem
from driving.scenarios.listing import Sources, absolute_names, list_scenes
from driving.scenarios.loading import as_scene_objects
from driving.scene.files import SUFFIX, save_scene, scene_hash
from driving.scene.scene import Scene
from driving.scene.versions import SUITE_VERSION
from driving.simulators.carla.caretaker import Caretaker
from driving.support.errors import InputError
from driving.support.files import PathLike, claim_folder
from driving.support.gpus import devices_for
from driving.support.imports import uncollected
from driving.support.pool import run_here, run_in_workers
from driving.support.progress import Progress
from driving.support.secrets import without_secrets


def bench(
    scenes: Sources | Sequence[Scene] = "demo",
    planner: Any = "pdm-closed",
    *,
    mode: str = "closed-loop",
    traffic: str | None = None,
    maps: PathLike | None = None,
    split: PathLike | None = None,
    openscene: PathLike | None = None,
    rules: str | None = None,
    suite_version: int = SUITE_VERSION,
    team: Mapping[str, str] | None = None,
    images: str = "auto",
    splat: PathLike | None = None,
    simulator: str = "vector",
    host: str | None = None,
    port: int | None = None,
    server_timeout: float = 60.0,
    planner_args: Mapping[str, Any] | None = None,
    planner_python: PathLike | None = None,
    gpus: Sequence[int | str] = (),
    out: PathLike | None = None,
    overwrite: bool = False,
    only: str | None = None,
    limit: int | None = None,
    other_egos: bool = False,
    max_agents: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    ray: str | None = None,
    ray_gpus: float = 0.0,
    batch_size: int = 32,
    plan_timeout: float = 30.0,
    progress: bool = True,
) -> dict[str, Any]:
    """Run a planner on scenes, write a run folder, and return the content of its `results.json` with `folder` added.

    A planner given by name runs in worker processes, which survive its hangs and crashes. One given as an object,
    class or factory runs in this process, without a time limit, and is never resumed: we cannot tell if it changed.
    On CARLA the planner must be given by name, and each route has a process of its own.
    `traffic` is by default "idm" in pseudo-simulation, and else "replay". `split`, `openscene` and `team` go with
    NAVSIM's tokens: see docs/navsim.md. `ray` is the address of a cluster to run the workers on: see docs/scaling.md.
    """
    began = time.monotonic()
    traffic = usual_traffic(mode) if traffic is None else traffic
    check_options(mode, traffic, max_agents, batch_size, plan_timeout)
    check_images(images, mode, simulator, splat)
    check_ray_options(ray, gpus, simulator)
    check_navsim_options(openscene, team or {})
    planner = os.fspath(planner) if isinstance(planner, os.PathLike) else planner
    split_file = None if split is None else find_split(split)
    chosen = None if split_file is None else chosen_split(split_file, mode, only, limit)
    named, arguments, devices = isinstance(planner, str), dict(planner_args or {}), devices_for(gpus)
    count = worker_count(len(devices) if devices and workers is None else workers)
    if not named and (devices or planner_python is not None):
        raise InputError("planner_python and gpus need a process for the planner, so name it, as in 'file.py:NAME'.")
    server = carla_server(simulator, host, port, server_timeout, mode, named)
    objects = as_scene_objects(scenes)
    config = {
        "version": __version__,
        "scenes": [scene_hash(scene) for scene in objects] if objects else absolute_names(scenes),  # type: ignore[arg-type]
        "planner": planner if named else getattr(planner, "__name__", type(planner).__name__),
        "planner_code": fingerprint(planner) if named else os.urandom(16).hex(),
        "planner_args": json.loads(json.dumps(without_secrets(arguments), default=repr), parse_constant=str),
        "planner_python": None if planner_python is None else find_python(planner_python),
        "mode": mode,
        **traffic_config(traffic),
        "simulator": simulator,
        "images": images,
        **splat_config(splat),
        "maps": None if maps is None else os.path.abspath(os.path.expanduser(maps)),
        "split": split_file and str(split_file),
        "openscene": None if openscene is None else os.path.abspath(os.path.expanduser(openscene)),
        "rules": rules,
        "suite_version": suite_version,
        "only": only,
        "limit": limit,
        "other_egos": other_egos,
        "max_agents": max_agents,
        "seed": seed,
    }
    caretaker = None if server is None else Caretaker(server)
    if caretaker is not None:
        caretaker.require_server()
        count = batch_size = 1  # a server runs one world
    find = functools.partial(
        list_scenes,
        one_shot=mode == "one-shot",
        other_egos=other_egos,
        only=only,
        limit=None if chosen and chosen.groups else limit,
        seed=seed,
        maps=maps,
        split=chosen,
        rules=rules,
        suite_version=suite_version,
        progress=progress,
    )
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(cluster_at(ray, workers, ray_gpus, planner))
        listing = None if objects else find(scenes)  # type: ignore[arg-type]
        folder = run_folder.default_folder(_run_name(config), config) if out is None else Path(out).expanduser()
        stack.enter_context(claim_folder(folder, run_folder.MARKER, "a run folder"))
        journal = run_folder.RunJournal(folder, config, overwrite)
        try:
            listing = listing or find(_save_objects(objects, folder.absolute() / run_folder.SCENES))
            kinds, saved = token_kinds(listing, config, chosen), plans_file(planner)
            plans = None if saved is None else saved_plans(saved, listing, config, bool(kinds))
            start: Any = functools.partial(run_in_workers, count=count, fresh=server is not None, gpus=devices)
            if not named:
                start, count = run_here, 1
            elif cluster is not None:
                present = [config.get(key) for key in ("maps", "openscene", "planner_python", "splat")]
                present += [config["traffic"]] * ("traffic_hash" in config)
                parcel, planner, arguments = pack_work(listing.refs, present, None if plans else planner, arguments)
                start, count = functools.partial(run_on_nodes, cluster, parcel, folder.absolute()), cluster.workers
            setup = folder.absolute(), config, plans or planner, arguments, plan_timeout, server, batch_size, kinds
            handler: tuple[Any, Sequence[Any]] = NodeRunner if cluster else Runner, setup
            if plans is not None and kinds == {"store"} and traffic == "replay":
                handler = StoredRunner, (plans,)
            dispatcher = Dispatcher(listing.refs, journal, MODES[mode].HEADLINE, caretaker)
            total, left = len(listing.refs), len(dispatcher.jobs)
            with Progress(config["planner"], total, total - left, visible=progress) as bar:
                resumed = f"; {total - left} are already in {folder} (--overwrite runs them again)" * (left < total)
                bar.say(f"Running {config['planner']} on {total} {mode} scenes{resumed}")
                share = max(math.ceil(left / count), 1)  # so that no worker stands idle
                least_jobs = jobs_in_a_task(share) if cluster else 1
                dispatcher.run(functools.partial(start, *handler), min(batch_size, share), bar, least_jobs)
            with uncollected():
                results = assemble_results(config, listing, dispatcher.entries, dispatcher.privileged, chosen, plans)
        except InputError:
            journal.discard_if_empty()
            raise
        finally:
            journal.close()
        with Progress("Writing the report", visible=progress), uncollected():
            plan_ms = statistics.median(dispatcher.plan_ms) if dispatcher.plan_ms else None
            results["timing"] = {"seconds": time.monotonic() - began, "plan_ms": plan_ms}
            write_run(folder, results, {**(plans.team if plans else {}), **(team or {})})
    return {"format": run_folder.FORMAT, **results, "folder": str(folder)}


def _save_objects(scenes: list[Scene], folder: Path) -> list[Path]:
    """Workers and the report read scenes from files. A file that is there already has this content."""
    paths = [folder / f"{file_stem(scene.id)}-{scene_hash(scene)[:10]}{SUFFIX}" for scene in scenes]
    for scene, path in zip(scenes, paths):
        if not path.exists():
            save_scene(scene, path)
    return paths


def _run_name(config: Mapping[str, Any]) -> str:
    parts = [Path(config["scenes"][0]).name[:24], Path(config["planner"].rpartition(":")[2]).name]
    parts += ["carla"] * (config["simulator"] == "carla")
    parts += [config["mode"]] * (config["mode"] != "closed-loop")
    parts += [f"{'learned' if 'traffic_hash' in config else config['traffic']}-traffic"] * (
        config["traffic"] != usual_traffic(config["mode"])
    )
    return re.sub(r"[^\w.-]", "_", "-".join(parts))
