"""The flags that choose a board, as the arguments of `bench` that run it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving import __version__
from driving.eval.execution.runner import MODES
from driving.eval.options import check_options, usual_traffic
from driving.leaderboards.keys import digest_of
from driving.models.selfplay_files import KIND as SELFPLAY
from driving.models.traffic_files import RULES, traffic_config
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.names import SUITE, Sources, absolute_names
from driving.scene.versions import SUITE_VERSION
from driving.support.errors import InputError
from driving.support.files import PathLike

IMAGES = ("boxes", "real")


def board_settings(
    suite: Sources | None = None,
    *,
    mode: str | None = None,
    traffic: str | None = None,
    images: str | None = None,
    seed: int | None = None,
    limit: int | None = None,
    only: str | None = None,
    other_egos: bool | None = None,
    maps: PathLike | None = None,
    split: PathLike | None = None,
    openscene: PathLike | None = None,
    rules: str | None = None,
) -> dict[str, Any]:
    """Unlike `bench`, a board has no images "auto": all its entries must see the same."""
    mode, images = mode or "closed-loop", images or "boxes"
    traffic = traffic or usual_traffic(mode)
    # Only the shipped policy: every installation has it, and a request must not name a file of the server.
    if traffic not in RULES and traffic.partition(":")[0] != SELFPLAY:
        raise InputError(
            f"unknown traffic {traffic!r}. A board has replay, idm, nuplan-idm or selfplay; bench takes your own."
        )
    if mode == "chained":
        raise InputError("a board has no --mode chained. Use closed-loop, one-shot or pseudo.")
    check_options(mode, traffic, max_agents=None, batch_size=1, plan_timeout=1.0)
    if images not in IMAGES:
        raise InputError(f"unknown --images {images!r}. A board has {' or '.join(IMAGES)}.")
    if images == "real" and mode != "one-shot":
        raise InputError("a log has real images only where its own vehicle drove. Add --mode one-shot.")
    return {
        "scenes": absolute_names(f"{SUITE}demo" if suite is None else suite),
        "mode": mode,
        "traffic": traffic_config(traffic)["traffic"],
        "images": images,
        "seed": seed or 0,
        "limit": limit,
        "only": only,
        "other_egos": bool(other_egos),
        "maps": _absolute(maps),
        "split": _absolute(split) if split is not None and os.path.exists(split) else split and os.fspath(split),
        "openscene": _absolute(openscene),
        "rules": rules,
        "suite_version": SUITE_VERSION,
    }


def _absolute(path: PathLike | None) -> str | None:
    return None if path is None else os.path.abspath(os.path.expanduser(path))


def scorer_versions(settings: Mapping[str, Any]) -> list[str]:
    """The versions of this installation's scores. A server that knows only suite version 1 refuses any other by it."""
    return [*MODES[settings["mode"]].VERSIONS, *suite_mark(settings), *traffic_mark(settings)]


def traffic_mark(settings: Mapping[str, Any]) -> list[str]:
    """Entries that met another release's self-play traffic are not comparable."""
    if settings["traffic"] in RULES:
        return []
    return [f"traffic {traffic_config(settings['traffic'])['traffic_hash'][:12]}"]


def suite_mark(settings: Mapping[str, Any]) -> list[str]:
    """Empty for version 1, whose boards were hashed before suites had versions."""
    version = settings["suite_version"]
    return [f"suite version {version}"] * (version > 1)


def settings_digest(settings: Mapping[str, Any]) -> str:
    """Finds a board without reading its scenes. Only their hashes say whether it is still the right one."""
    return digest_of([settings, scorer_versions(settings), __version__])


def is_generated(settings: Mapping[str, Any]) -> bool:
    return all(name in SIZES for name in settings["scenes"])


def suite_label(settings: Mapping[str, Any]) -> str:
    return "+".join(Path(name).name for name in settings["scenes"][:3]) + "+..." * (len(settings["scenes"]) > 3)


def usual_name(settings: Mapping[str, Any]) -> str:
    mode, traffic = settings["mode"], settings["traffic"]
    parts = [suite_label(settings)[:24], *[mode] * (mode != "closed-loop")]
    parts += [f"{traffic.partition(':')[0]}-traffic"] * (traffic != usual_traffic(mode))
    parts += ["real"] * (settings["images"] == "real")
    parts += [f"seed{settings['seed']}"] * bool(settings["seed"])
    parts += [f"first{settings['limit']}"] * bool(settings["limit"])
    return "-".join(parts)


def require_agreement(board: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    """A board that is named brings its own settings. `board` is as `Board.described` gives it."""
    for key, value in options.items():
        if value != board.get(key):
            flag = f"--{key.replace('_', '-')}"
            raise InputError(f"the board {board['name']} has its own scenes and settings. Drop {flag}.")
