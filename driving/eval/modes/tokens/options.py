"""Checks of the options that go with NAVSIM's tokens and with saved plans."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.logs.navsim.splits import Split
from driving.logs.navsim.submissions import TEAM
from driving.logs.nuplan_filter import ScenarioFilter
from driving.planners.saved import SavedPlans
from driving.scenarios.listing import Listing
from driving.scenarios.refs import Problem
from driving.scenarios.splits import AnySplit, read_any_split
from driving.support.errors import InputError
from driving.support.files import PathLike


def check_navsim_options(openscene: PathLike | None, team: Mapping[str, str]) -> None:
    if openscene is not None and not Path(openscene).expanduser().is_dir():
        raise InputError(f"--openscene {openscene} is no folder. Give the one that holds navsim_logs and sensor_blobs.")
    for key, value in team.items():
        if key not in TEAM or not isinstance(value, str):
            raise InputError(f"--team {key}={value} is not a field with its text. Use {', '.join(TEAM)}.")


def chosen_split(path: Path, mode: str, only: str | None, limit: int | None) -> AnySplit:
    """The split as this run takes it. NAVSIM's goes by groups in two stages, and else by its real tokens."""
    split = read_any_split(path)
    if isinstance(split, ScenarioFilter):
        return split
    if mode != "pseudo":
        return split._replace(groups=())
    if not split.groups:
        raise InputError(f"{path} pairs no second stage. Use --mode one-shot, or a split such as navhard_two_stage.")
    if only or (limit is not None and limit < 1):
        raise InputError("two stages are scored in whole groups. Drop --only, and give --limit N for N of them.")
    return split.of_groups(limit)


def token_kinds(listing: Listing, config: Mapping[str, Any], split: Split | None) -> frozenset[str]:
    """The kinds of source in a run of NAVSIM's tokens. Any other run skips the tokens that it finds."""
    found, mode = [ref for ref in listing.refs if ref.is_token], config["mode"]
    if len(found) == len(listing.refs) and mode != "closed-loop":
        if mode == "pseudo" and split is None:
            raise InputError("a second stage of NAVSIM's tokens comes with its split. Add --split navhard_two_stage.")
        if config["max_agents"] is not None:
            raise InputError("--max-agents would change NAVSIM's scores of its tokens. Leave it out.")
        if config["traffic"] not in ("replay", "idm"):
            raise InputError("NAVSIM's tokens have its own traffic. Use --traffic replay or idm.")
        return frozenset(ref.kind for ref in found)
    if len(found) == len(listing.refs):
        raise InputError("NAVSIM's tokens are single frames, and cannot be driven in closed loop. Add --mode one-shot.")
    if split is not None:
        raise InputError(
            "this --split chooses among NAVSIM's tokens. Give only a metric cache or OpenScene logs with it. "
            "A nuPlan filter has one of nuPlan's own keys, such as scenario_types."
        )
    if mode == "one-shot" and config["traffic"] != "replay":
        raise InputError("one-shot scores replay the log, as NAVSIM's do. Drop --traffic, or use --mode closed-loop.")
    listing.refs = [ref for ref in listing.refs if not ref.is_token]
    listing.problems += [Problem(ref.id, "skipped", "NAVSIM's tokens need a run of their own") for ref in found]
    return frozenset()


def saved_plans(path: Path, listing: Listing, config: Mapping[str, Any], of_tokens: bool) -> SavedPlans:
    if config["mode"] != "one-shot" and not of_tokens:
        raise InputError(f"{path.name} holds one plan for each scene. Add --mode one-shot.")
    if config["planner_args"] or config["images"] == "real":
        raise InputError("saved plans take no arguments and see no images. Drop --planner-arg and --images.")
    plans = SavedPlans(path)
    plans.require_use_for([ref.id for ref in listing.refs])
    return plans
