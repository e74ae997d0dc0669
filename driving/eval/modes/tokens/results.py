"""The end of a run of tokens: its paired scores, its counts and notes, and NAVSIM's own files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from driving.eval.modes.one_shot import at_every_step
from driving.eval.modes.tokens.pairing import Entry, pair_neighbours, pair_stages
from driving.eval.modes.tokens.scoring import plan_from
from driving.geometry.poses import DT
from driving.logs.navsim import submissions
from driving.logs.navsim.splits import Pair
from driving.metrics.pdm.scoring import METRICS
from driving.runs.folder import SUBMISSION
from driving.runs.navsim_tables import TWO_STAGES, write_table, write_two_stage_table
from driving.runs.rollouts import load_plan, save_all_plans
from driving.scene.actions import NAVSIM_TIMES, Plan
from driving.scene.navsim_token import METRICS_OF, REBUILT, UNLABELLED
from driving.support.errors import InputError

_MOST_NAMED = 5
_FOR_PAIRING = ("token", "plan")


def close_tokens(entries: Sequence[Entry], groups: Sequence[Sequence[Pair]], reactive: bool) -> dict[str, Any]:
    """Complete the entries' scores in place. Returns what joins the results."""
    read = [entry for entry in entries if "token" in entry]
    labelled = [entry for entry in read if entry["token"]["origin"] != UNLABELLED]
    metrics = {entry["id"]: ("epdms",) if reactive else METRICS_OF[entry["token"]["origin"]] for entry in labelled}
    present = [metric for metric in METRICS if any(metric in its for its in metrics.values())]
    for entry in read if labelled else ():
        if entry["id"] not in metrics:  # or a log that lost its labels would drop out of the mean
            entry.update(status="failed", reason="its log has no annotations. Give a private split a run of its own")
    if groups and not labelled:
        raise InputError("these tokens have no annotations, so only NAVSIM's server scores them. Use --mode one-shot.")
    if groups and "epdms" not in present:
        raise InputError("NAVSIM 1.1 has no second stage. Give a cache of NAVSIM 2.2, or use --mode one-shot.")
    for entry in entries:
        if entry["status"] == "failed":
            entry["scores"] = dict.fromkeys(metrics.get(entry["id"], present), 0.0)
    for entry in read:
        entry.update(origin=entry["token"]["origin"], **({"synthetic": True} if entry["token"]["synthetic"] else {}))
    if groups:
        return {"stages": dict(zip(("one", "two", "combined"), pair_stages(entries, groups)))}
    pair_neighbours(entries)
    return {}


def count_tokens(entries: Sequence[Entry], planned: Sequence[str] | None) -> dict[str, Any]:
    """`planned` has the ids of the saved plans, if the planner is a file of them."""
    expected = [entry for entry in entries if entry["status"] != "skipped"]
    ids, known = {entry["id"] for entry in entries}, set(planned or ())
    return {
        "expected": len(expected),
        "scored": sum(entry["status"] == "ok" for entry in expected),
        "missing": [entry["id"] for entry in expected if entry["status"] != "ok"],
        "without_plan": [entry["id"] for entry in expected if planned is not None and entry["id"] not in known],
        "unknown": [token for token in planned or () if token not in ids],
    }


def token_notes(entries: Sequence[Entry], counts: Mapping[str, Any], two_stages: bool) -> list[str]:
    origins = sorted({entry["origin"] for entry in entries if "origin" in entry})
    missing, unknown = len(counts["missing"]), counts["unknown"]
    notes = [f"Tokens: {counts['expected']} expected, {counts['scored']} scored, {missing} missing."]
    if origins == [UNLABELLED]:
        return _private_notes(entries, counts)
    if missing:
        notes[0] += " A missing one counts as 0, where NAVSIM's own average would leave it out."
    if unknown:
        named = ", ".join(unknown[:_MOST_NAMED]) + (", ..." if len(unknown) > _MOST_NAMED else "")
        notes.append(f"Plans for unknown tokens were not used ({len(unknown)}): {named}")
    for origin in (origin for origin in origins if origin != UNLABELLED):
        notes.append(
            "Rebuilt from raw logs, with our own route and reference plan: not verified against the official scores. "
            "A metric cache gives those."
            if origin == REBUILT
            else f"From a NAVSIM {origin} metric cache, with its own reference plans, centerlines and polygons."
        )
    synthetic = sum("synthetic" in entry for entry in entries)
    if synthetic and not two_stages:
        notes.append(f"{synthetic} tokens are synthetic. For the two-stage score add --mode pseudo and --split.")
    guessed = sum("derived_input" in entry for entry in entries)
    if guessed:
        notes.append(
            f"For {guessed} tokens the agent's command and history were derived, not logged, so NAVSIM's loader may "
            "give it other plans. Add --openscene DIR."
        )
    return notes


def _private_notes(entries: Sequence[Entry], counts: Mapping[str, Any]) -> list[str]:
    notes = [
        f"Tokens: {counts['expected']} expected, {counts['scored']} planned, {len(counts['missing'])} missing.",
        f"They have no annotations, so there is no score, and the planner saw no agents. Send {SUBMISSION} to "
        "NAVSIM's server.",
    ]
    if any("without_map" in entry for entry in entries):
        notes.append("No map was found. NAVSIM's agents need none; give any other planner its route with --maps DIR.")
    return notes


def write_navsim_files(folder: Path, results: Mapping[str, Any], team: Mapping[str, str]) -> None:
    """The result tables and the submission. What the entries held only for this is taken out of them."""
    entries = [entry for entry in results["scenes"] if entry["status"] != "skipped"]
    if TWO_STAGES in results["summary"]:
        write_two_stage_table(folder, entries, list(results["stages"].values()))
    for metric in set(METRICS).intersection(results["summary"]):
        write_table(folder, metric, [entry for entry in entries if metric in entry["scores"]])
    if any("token" in entry for entry in entries):
        save_all_plans(folder, {entry["id"]: np.array(entry["plan"]) for entry in entries if "plan" in entry})
    real: dict[str, submissions.Trajectory] = {}
    synthetic: dict[str, submissions.Trajectory] = {}
    for entry in entries:
        if entry["status"] == "ok" and (plan := _plan_of(folder, entry)):
            (synthetic if "synthetic" in entry else real)[entry["id"]] = _as_trajectory(plan)
        for key in _FOR_PAIRING:
            entry.pop(key, None)
    stages = (
        {submissions.ONE_STAGE: real} if "pdms" in results["summary"] or not (results["summary"] or synthetic) else {}
    )
    if set(results["summary"]) != {"pdms"}:
        stages.update({submissions.FIRST_STAGE: real, submissions.SECOND_STAGE: synthetic})
    submissions.write_submission(folder / SUBMISSION, stages, team)


def _plan_of(folder: Path, entry: Entry) -> Plan | None:
    return plan_from(entry["plan"]) if "plan" in entry else load_plan(folder, entry["id"])


def _as_trajectory(plan: Plan) -> submissions.Trajectory:
    """NAVSIM's poses are evenly spaced, and start after now."""
    return (plan.poses, 0.5) if np.array_equal(plan.times, NAVSIM_TIMES) else (at_every_step(plan).poses[1:], DT)
