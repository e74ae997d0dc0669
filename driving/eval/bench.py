"""Benchmark a planner."""

from __future__ import annotations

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
from driving.eval.leaderboard_files import write_leaderboard_files
from driving.eval.notes import image_sources, notes_on, versions_for
from driving.eval.report import write_report
from driving.eval.runner import MODES, Runner, problem_entry
from driving.planners.loading import fingerprint
from driving.runs import folder as run_folder
from driving.runs.rollouts import file_stem
from driving.runs.statistics import summarise
from driving.scenarios.listing import Listing, Problem, Sources, absolute_names, list_scenes, nothing_to_run
from driving.scenarios.loading import as_scene_objects
from driving.scene.files import SUFFIX, save_scene, scene_hash
from driving.scene.scene import Scene
from driving.simulators.carla.caretaker import Caretaker
from driving.simulators.carla.server import DEFAULT_HOST, DEFAULT_PORT, Server
from driving.simulators.vector.simulator import require_traffic
from driving.support.errors import InputError
from driving.support.files import PathLike, claim_folder
from driving.support.pool import run_here, run_in_workers
from driving.support.progress import Progress

IMAGES = ("auto", "real", "boxes")
_LONGEST_SERVER_TIMEOUT = 86_400  # s


def bench(
    scenes: Sources | Sequence[Scene] = "demo",
    planner: Any = "pdm-closed",
    *,
    mode: str = "closed-loop",
    traffic: str | None = None,
    maps: PathLike | None = None,
    images: str = "auto",
    simulator: str = "vector",
    host: str | None = None,
    port: int | None = None,
    server_timeout: float = 60.0,
    planner_args: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    only: str | None = None,
    limit: int | None = None,
    other_egos: bool = False,
    max_agents: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    batch_size: int = 32,
    plan_timeout: float = 30.0,
    progress: bool = True,
) -> dict[str, Any]:
    """Run a planner on scenes, write a run folder, and return the content of its `results.json` with `folder` added.

    A planner given by name runs in worker processes, which survive its hangs and crashes. One given as an object,
    class or factory runs in this process, without a time limit, and is never resumed: we cannot tell if it changed.
    On CARLA the planner must be given by name, and each route has a process of its own.
    `traffic` is by default "idm" in pseudo-simulation, and else "replay".
    """
    began = time.monotonic()
    traffic = _usual_traffic(mode) if traffic is None else traffic
    _check(mode, traffic, max_agents, batch_size, plan_timeout)
    _check_images(images, mode, simulator)
    count, named, arguments = worker_count(workers), isinstance(planner, str), dict(planner_args or {})
    server = _server(simulator, host, port, server_timeout, mode, named)
    objects = as_scene_objects(scenes)
    config = {
        "version": __version__,
        "scenes": [scene_hash(scene) for scene in objects] if objects else absolute_names(scenes),  # type: ignore[arg-type]
        "planner": planner if named else getattr(planner, "__name__", type(planner).__name__),
        "planner_code": fingerprint(planner) if named else os.urandom(16).hex(),
        "planner_args": json.loads(json.dumps(arguments, default=repr), parse_constant=str),
        "mode": mode,
        "traffic": traffic,
        "simulator": simulator,
        "images": images,
        "maps": None if maps is None else os.path.abspath(os.path.expanduser(maps)),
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
        limit=limit,
        seed=seed,
        maps=maps,
        progress=progress,
    )
    listing = None if objects else find(scenes)  # type: ignore[arg-type]
    folder = run_folder.default_folder(_run_name(config), config) if out is None else Path(out).expanduser()
    setup = folder.absolute(), config, planner, arguments, plan_timeout, server, batch_size
    start = functools.partial(run_in_workers, count=count, fresh=server is not None) if named else run_here
    with claim_folder(folder, run_folder.MARKER, "a run folder"):
        journal = run_folder.RunJournal(folder, config, overwrite)
        try:
            listing = listing or find(_save_objects(objects, folder.absolute() / run_folder.SCENES))
            dispatcher = Dispatcher(listing.refs, journal, MODES[mode].HEADLINE, caretaker)
            total, left = len(listing.refs), len(dispatcher.jobs)
            with Progress(config["planner"], total, total - left, visible=progress) as bar:
                resumed = f"; {total - left} are already in {folder} (--overwrite runs them again)" * (left < total)
                bar.say(f"Running {config['planner']} on {total} {mode} scenes{resumed}")
                share = max(math.ceil(left / (count if named else 1)), 1)  # so that no worker stands idle
                dispatcher.run(functools.partial(start, Runner, setup), min(batch_size, share), bar)
            results = _results(config, listing, dispatcher)
        except InputError:
            journal.discard_if_empty()
            raise
        finally:
            journal.close()
        with Progress("Writing the report", visible=progress):
            plan_ms = statistics.median(dispatcher.plan_ms) if dispatcher.plan_ms else None
            results["timing"] = {"seconds": time.monotonic() - began, "plan_ms": plan_ms}
            write_leaderboard_files(folder, results)
            write_report(folder, results)
            run_folder.write_results(folder, results)
    return {"format": run_folder.FORMAT, **results, "folder": str(folder)}


def _usual_traffic(mode: str) -> str:
    return "idm" if mode == "pseudo" else "replay"


def _check(mode: str, traffic: str, max_agents: int | None, batch_size: int, plan_timeout: float) -> None:
    if mode not in MODES:
        raise InputError(f"unknown --mode {mode!r}. Use {' or '.join(MODES)}.")
    require_traffic(traffic)
    if mode == "one-shot" and traffic != "replay":
        raise InputError("one-shot scores replay the log, as NAVSIM's do. Drop --traffic, or use --mode closed-loop.")
    if max_agents is not None and max_agents < 0:
        raise InputError(f"--max-agents must be 0 or more, not {max_agents}")
    if batch_size < 1:
        raise InputError(f"--batch-size must be 1 or more, not {batch_size}")
    if not 0 < plan_timeout < math.inf:
        raise InputError(f"--plan-timeout must be a positive number of seconds, not {plan_timeout}")


def _check_images(images: str, mode: str, simulator: str) -> None:
    if images not in IMAGES:
        raise InputError(f"unknown --images {images!r}. Use {', '.join(IMAGES)}.")
    if images != "auto" and simulator == "carla":
        raise InputError("on CARLA the images are CARLA's. Drop --images or --simulator.")
    if images == "real" and mode != "one-shot":
        raise InputError(
            "a log has real images only where its own vehicle drove. Add --mode one-shot, or drop --images."
        )


def _server(
    simulator: str, host: str | None, port: int | None, timeout: float, mode: str, named: bool
) -> Server | None:
    if simulator not in ("vector", "carla"):
        raise InputError(f"unknown --simulator {simulator!r}. Use vector or carla.")
    if simulator == "vector":
        if host is not None or port is not None:
            raise InputError("--host and --port name a CARLA server. Add --simulator carla, or drop them.")
        return None
    if mode != "closed-loop":
        raise InputError(f"CARLA runs only in closed loop. Drop --mode {mode} or --simulator.")
    if not named:
        raise InputError("on CARLA each route runs in a child process, so name the planner, as in 'file.py:NAME'.")
    if port is not None and not 0 < port < 2**16:
        raise InputError(f"--port must be from 1 to 65535, not {port}")
    if not 0 < timeout <= _LONGEST_SERVER_TIMEOUT:
        raise InputError(f"--server-timeout must be above 0 and at most {_LONGEST_SERVER_TIMEOUT} s, not {timeout}")
    return Server(host or DEFAULT_HOST, port or DEFAULT_PORT, timeout)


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
    parts += [f"{config['traffic']}-traffic"] * (config["traffic"] != _usual_traffic(config["mode"]))
    return re.sub(r"[^\w.-]", "_", "-".join(parts))


def _results(config: Mapping[str, Any], listing: Listing, dispatcher: Dispatcher) -> dict[str, Any]:
    mode = MODES[config["mode"]]
    entries = [dispatcher.entries[ref.id] for ref in listing.refs]
    entries += [problem_entry(problem, mode.HEADLINE) for problem in listing.problems]
    read = [entry for entry in entries if "human" in entry]
    if not read:
        raise nothing_to_run([Problem(entry["id"], entry["status"], entry["reason"]) for entry in entries])
    # An unreadable scene must not bring in a score, such as CLS among routes, that no other scene has.
    zeros = {key: 0.0 for key in mode.HEADLINE if any(key in entry["scores"] for entry in read)}
    entries = [
        {**entry, "scores": zeros} if entry["status"] == "failed" and "human" not in entry else entry
        for entry in entries
    ]
    return {
        "config": config,
        **summarise(entries, mode.HEADLINE),
        "privileged": dispatcher.privileged,
        "image_sources": image_sources(entries),
        "versions": versions_for(dict(zip(mode.HEADLINE, mode.VERSIONS)), entries),
        "notes": notes_on(config, entries, dispatcher.privileged),
        "scenes": entries,
    }
