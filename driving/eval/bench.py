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
from driving.eval.tokens import results as tokens
from driving.eval.tokens.stored import StoredRunner
from driving.logs.navsim.splits import Split, find_split, read_split
from driving.logs.navsim.submissions import TEAM
from driving.planners.loading import fingerprint
from driving.planners.remote import find_python
from driving.planners.saved import SavedPlans, plans_file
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
from driving.support.imports import uncollected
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
    split: PathLike | None = None,
    openscene: PathLike | None = None,
    team: Mapping[str, str] | None = None,
    images: str = "auto",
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
    batch_size: int = 32,
    plan_timeout: float = 30.0,
    progress: bool = True,
) -> dict[str, Any]:
    """Run a planner on scenes, write a run folder, and return the content of its `results.json` with `folder` added.

    A planner given by name runs in worker processes, which survive its hangs and crashes. One given as an object,
    class or factory runs in this process, without a time limit, and is never resumed: we cannot tell if it changed.
    On CARLA the planner must be given by name, and each route has a process of its own.
    `traffic` is by default "idm" in pseudo-simulation, and else "replay". `split`, `openscene` and `team` go with
    NAVSIM's tokens: see docs/navsim.md.
    """
    began = time.monotonic()
    traffic = _usual_traffic(mode) if traffic is None else traffic
    _check(mode, traffic, max_agents, batch_size, plan_timeout)
    _check_images(images, mode, simulator)
    _check_navsim_options(openscene, team or {})
    planner = os.fspath(planner) if isinstance(planner, os.PathLike) else planner
    split_file = None if split is None else find_split(split)
    chosen = None if split_file is None else _chosen(split_file, mode, only, limit)
    named, arguments, devices = isinstance(planner, str), dict(planner_args or {}), _devices(gpus)
    count = worker_count(len(devices) if devices and workers is None else workers)
    if not named and (devices or planner_python is not None):
        raise InputError("planner_python and gpus need a process for the planner, so name it, as in 'file.py:NAME'.")
    server = _server(simulator, host, port, server_timeout, mode, named)
    objects = as_scene_objects(scenes)
    config = {
        "version": __version__,
        "scenes": [scene_hash(scene) for scene in objects] if objects else absolute_names(scenes),  # type: ignore[arg-type]
        "planner": planner if named else getattr(planner, "__name__", type(planner).__name__),
        "planner_code": fingerprint(planner) if named else os.urandom(16).hex(),
        "planner_args": json.loads(json.dumps(arguments, default=repr), parse_constant=str),
        "planner_python": None if planner_python is None else find_python(planner_python),
        "mode": mode,
        "traffic": traffic,
        "simulator": simulator,
        "images": images,
        "maps": None if maps is None else os.path.abspath(os.path.expanduser(maps)),
        "split": split_file and str(split_file),
        "openscene": None if openscene is None else os.path.abspath(os.path.expanduser(openscene)),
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
        progress=progress,
    )
    listing = None if objects else find(scenes)  # type: ignore[arg-type]
    folder = run_folder.default_folder(_run_name(config), config) if out is None else Path(out).expanduser()
    start = (
        functools.partial(run_in_workers, count=count, fresh=server is not None, gpus=devices) if named else run_here
    )
    with claim_folder(folder, run_folder.MARKER, "a run folder"):
        journal = run_folder.RunJournal(folder, config, overwrite)
        try:
            listing = listing or find(_save_objects(objects, folder.absolute() / run_folder.SCENES))
            kinds, saved = _token_kinds(listing, config, chosen), plans_file(planner)
            plans = None if saved is None else _saved_plans(saved, listing, config, bool(kinds))
            setup = folder.absolute(), config, plans or planner, arguments, plan_timeout, server, batch_size, kinds
            handler: tuple[Any, Sequence[Any]] = Runner, setup
            if plans is not None and kinds == {"store"} and traffic == "replay":
                handler = StoredRunner, (plans,)
            dispatcher = Dispatcher(listing.refs, journal, MODES[mode].HEADLINE, caretaker)
            total, left = len(listing.refs), len(dispatcher.jobs)
            with Progress(config["planner"], total, total - left, visible=progress) as bar:
                resumed = f"; {total - left} are already in {folder} (--overwrite runs them again)" * (left < total)
                bar.say(f"Running {config['planner']} on {total} {mode} scenes{resumed}")
                share = max(math.ceil(left / (count if named else 1)), 1)  # so that no worker stands idle
                dispatcher.run(functools.partial(start, *handler), min(batch_size, share), bar)
            with uncollected():
                results = _results(config, listing, dispatcher, chosen, plans)
        except InputError:
            journal.discard_if_empty()
            raise
        finally:
            journal.close()
        with Progress("Writing the report", visible=progress), uncollected():
            plan_ms = statistics.median(dispatcher.plan_ms) if dispatcher.plan_ms else None
            results["timing"] = {"seconds": time.monotonic() - began, "plan_ms": plan_ms}
            write_leaderboard_files(folder, results)
            if "tokens" in results:
                tokens.write_navsim_files(folder, results, {**(plans.team if plans else {}), **(team or {})})
            write_report(folder, results)
            run_folder.write_results(folder, results)
    return {"format": run_folder.FORMAT, **results, "folder": str(folder)}


def _usual_traffic(mode: str) -> str:
    return "idm" if mode == "pseudo" else "replay"


def _check(mode: str, traffic: str, max_agents: int | None, batch_size: int, plan_timeout: float) -> None:
    if mode not in MODES:
        raise InputError(f"unknown --mode {mode!r}. Use {' or '.join(MODES)}.")
    require_traffic(traffic)
    if max_agents is not None and max_agents < 0:
        raise InputError(f"--max-agents must be 0 or more, not {max_agents}")
    if batch_size < 1:
        raise InputError(f"--batch-size must be 1 or more, not {batch_size}")
    if not 0 < plan_timeout < math.inf:
        raise InputError(f"--plan-timeout must be a positive number of seconds, not {plan_timeout}")


def _devices(gpus: Sequence[int | str]) -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES. If that is set, as a scheduler does, numbers count within it."""
    names = [str(gpu).strip() for gpu in (gpus.split(",") if isinstance(gpus, str) else gpus)]
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    known = None if allowed is None else {str(i): name for i, name in enumerate(filter(None, allowed.split(",")))}
    for name in names:
        if not re.fullmatch(r"\d+|(GPU|MIG)-[\w/-]+", name):
            raise InputError(f"--gpus has {name!r}, which is no GPU's number or UUID. Write it as in --gpus 0,1.")
        if known is not None and name not in (*known, *(its for its in known.values() if not its.isdigit())):
            raise InputError(f"--gpus has {name}, but CUDA_VISIBLE_DEVICES leaves {len(known)} GPUs. Count from 0.")
    return [(known or {}).get(name, name) for name in names]


def _check_navsim_options(openscene: PathLike | None, team: Mapping[str, str]) -> None:
    if openscene is not None and not Path(openscene).expanduser().is_dir():
        raise InputError(f"--openscene {openscene} is no folder. Give the one that holds navsim_logs and sensor_blobs.")
    for key, value in team.items():
        if key not in TEAM or not isinstance(value, str):
            raise InputError(f"--team {key}={value} is not a field with its text. Use {', '.join(TEAM)}.")


def _chosen(path: Path, mode: str, only: str | None, limit: int | None) -> Split:
    """The split as this run takes it: by groups in two stages, and else by its real tokens."""
    split = read_split(path)
    if mode != "pseudo":
        return split._replace(groups=())
    if not split.groups:
        raise InputError(f"{path} pairs no second stage. Use --mode one-shot, or a split such as navhard_two_stage.")
    if only or (limit is not None and limit < 1):
        raise InputError("two stages are scored in whole groups. Drop --only, and give --limit N for N of them.")
    return split.of_groups(limit)


def _token_kinds(listing: Listing, config: Mapping[str, Any], split: Split | None) -> frozenset[str]:
    """The kinds of source in a run of NAVSIM's tokens. Any other run skips the tokens that it finds."""
    found, mode = [ref for ref in listing.refs if ref.is_token], config["mode"]
    if len(found) == len(listing.refs) and mode != "closed-loop":
        if mode == "pseudo" and split is None:
            raise InputError("a second stage of NAVSIM's tokens comes with its split. Add --split navhard_two_stage.")
        if config["max_agents"] is not None:
            raise InputError("--max-agents would change NAVSIM's scores of its tokens. Leave it out.")
        return frozenset(ref.kind for ref in found)
    if len(found) == len(listing.refs):
        raise InputError("NAVSIM's tokens are single frames, and cannot be driven in closed loop. Add --mode one-shot.")
    if split is not None:
        raise InputError("--split chooses among NAVSIM's tokens. Give only a metric cache or OpenScene logs with it.")
    if mode == "one-shot" and config["traffic"] != "replay":
        raise InputError("one-shot scores replay the log, as NAVSIM's do. Drop --traffic, or use --mode closed-loop.")
    listing.refs = [ref for ref in listing.refs if not ref.is_token]
    listing.problems += [Problem(ref.id, "skipped", "NAVSIM's tokens need a run of their own") for ref in found]
    return frozenset()


def _saved_plans(path: Path, listing: Listing, config: Mapping[str, Any], of_tokens: bool) -> SavedPlans:
    if config["mode"] != "one-shot" and not of_tokens:
        raise InputError(f"{path.name} holds one plan for each scene. Add --mode one-shot.")
    if config["planner_args"] or config["images"] == "real":
        raise InputError("saved plans take no arguments and see no images. Drop --planner-arg and --images.")
    plans = SavedPlans(path)
    plans.require_use_for([ref.id for ref in listing.refs])
    return plans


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


def _results(
    config: Mapping[str, Any], listing: Listing, dispatcher: Dispatcher, split: Split | None, plans: SavedPlans | None
) -> dict[str, Any]:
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
    versions, extras, notes = dict(zip(mode.HEADLINE, mode.VERSIONS)), {}, []
    groups = split.groups if split else ()
    if listing.refs[0].is_token:
        extras = tokens.close_tokens(entries, groups, config["traffic"] == "idm")
        versions = dict.fromkeys(versions, tokens.TWO_STAGE_VERSION) if groups else versions
    if listing.refs[0].is_token or plans is not None:
        extras["tokens"] = tokens.count_tokens(entries, None if plans is None else plans.ids)
        notes = tokens.token_notes(entries, extras["tokens"], bool(groups))
    return {
        "config": config,
        **summarise(entries, mode.HEADLINE),
        **extras,
        "privileged": dispatcher.privileged,
        "image_sources": image_sources(entries),
        "versions": versions_for(versions, entries),
        "notes": notes + notes_on(config, entries, dispatcher.privileged),
        "scenes": entries,
    }
