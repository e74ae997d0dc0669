"""From a benchmark's finished scenes to its results and their files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.eval.execution.runner import MODES, problem_entry
from driving.eval.leaderboard_files import write_leaderboard_files
from driving.eval.modes.tokens import results as tokens
from driving.eval.notes import answers_summary, image_sources, notes_on, versions_for, wrapper_summary
from driving.eval.report.page import write_report
from driving.logs.navsim.splits import Split
from driving.planners.saved import SavedPlans
from driving.runs import folder as run_folder
from driving.runs.navsim_tables import TWO_STAGE_VERSION
from driving.runs.statistics import summarise
from driving.scenarios.listing import Listing, nothing_to_run
from driving.scenarios.refs import Problem, SceneRef
from driving.scenarios.sources.nuplan_scenarios import KIND as NUPLAN_SCENARIO
from driving.scenarios.sources.nuplan_scenarios import scenario_type_of


def assemble_results(
    config: Mapping[str, Any],
    listing: Listing,
    finished: Mapping[str, dict[str, Any]],
    privileged: bool,
    split: Split | None,
    plans: SavedPlans | None,
) -> dict[str, Any]:
    """`finished` has an entry for each of the listing's scenes, by id."""
    mode = MODES[config["mode"]]
    entries = [_with_type(finished[ref.id], ref) for ref in listing.refs]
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
        versions = dict.fromkeys(versions, TWO_STAGE_VERSION) if groups else versions
    if listing.refs[0].is_token or plans is not None:
        extras["tokens"] = tokens.count_tokens(entries, None if plans is None else plans.ids)
        notes = tokens.token_notes(entries, extras["tokens"], bool(groups))
    if wrapper := wrapper_summary(config, entries):
        extras["wrapper"] = wrapper
    if answers := answers_summary(entries):
        extras["answers"] = answers
    return {
        "config": config,
        **summarise(entries, mode.HEADLINE),
        **extras,
        "privileged": privileged,
        "image_sources": image_sources(entries),
        "versions": versions_for(versions, entries, config.get("suite_version", 1)),
        "notes": notes + notes_on(config, entries, privileged),
        "scenes": entries,
    }


def _with_type(entry: dict[str, Any], ref: SceneRef) -> dict[str, Any]:
    """A nuPlan scenario that could not be loaded still counts under its type."""
    return {**entry, "scenario_type": scenario_type_of(ref)} if ref.kind == NUPLAN_SCENARIO else entry


def write_run(folder: Path, results: Mapping[str, Any], team: Mapping[str, str]) -> None:
    """`results.json` comes last, since it marks the run as finished."""
    write_leaderboard_files(folder, results)
    if "tokens" in results:
        tokens.write_navsim_files(folder, results, team)
    write_report(folder, results)
    run_folder.write_results(folder, results)
