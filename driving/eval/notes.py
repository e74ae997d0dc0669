"""What a reader must know before quoting a run's scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driving.eval.modes.pseudo.chained import HORIZON, STAGE_STEPS
from driving.metrics.rules import RULES, SUITE_RULES
from driving.models.traffic_files import NUPLAN_IDM, is_selfplay
from driving.planners.conventions import hint_notes
from driving.runs.labels import driver_of
from driving.runs.statistics import Entry, is_unofficial, mean
from driving.scene.versions import SUITE_VERSION

_SPLIT_NOTE = "Scenarios are selected, cut and aggregated as in nuplan-devkit. That was checked on synthetic maps only."
_IMAGES = {
    "splat": "a Gaussian splat",
    "real": "the log's real images",
    "carla": "CARLA's images",
    "boxes": "rasterized boxes",
}


def image_sources(entries: Sequence[Entry]) -> dict[str, int]:
    """In how many scenes the planner's cameras showed each source."""
    return dict(sorted(Counter(entry["images"] for entry in entries if "images" in entry).items()))


def wrapper_summary(config: Mapping[str, Any], entries: Sequence[Entry]) -> dict[str, Any]:
    """A wrapper's bases, and the share of its plans in which it acted. Other planners have none."""
    plans, acted = (sum(entry.get("wrapper", {}).get(key, 0) for entry in entries) for key in ("plans", "acted"))
    return {"bases": config.get("planner_bases", {}), "acted": acted / plans} if plans else {}


def answers_summary(entries: Sequence[Entry]) -> dict[str, Any]:
    """Of a planner that answers in words. Each scene counts alike in the scores, which go from 0 to 100."""
    spoken = [entry["answers"] for entry in entries if "answers" in entry]
    scored = [one["scores"] for one in spoken if one["scores"]]
    questions = {key: 100 * mean([one[key] for one in scored]) for key in (scored[0] if scored else ())}
    counts = {key: sum(one[key] for one in spoken) for key in ("exchanges", "texts", "unread", "views") if spoken}
    return {**counts, "score": mean([*questions.values()]), "questions": questions} if questions else counts


def _answer_notes(answers: Mapping[str, Any]) -> list[str]:
    notes = []
    if "score" in answers:
        parts = ", ".join(f"{key} {score:.0f}" for key, score in answers["questions"].items())
        notes.append(f"Answer score {answers['score']:.1f} of 100, against the commentator's rules: {parts}.")
    if answers:
        views = f" It asked for {answers['views']:,} views." * bool(answers["views"])
        notes.append(f"{answers['unread']:,} of its {answers['texts']:,} answers could not be read.{views}")
    return notes


def notes_on(config: Mapping[str, Any], entries: Sequence[Entry], privileged: bool) -> list[str]:
    logged = [entry for entry in entries if entry.get("human")]
    others = [entry for entry in entries if entry.get("human") == {}]
    notes = hint_notes(entries) + _answer_notes(answers_summary(entries))
    of_tokens = any("origin" in entry for entry in entries)
    if of_tokens:
        notes += ["Vehicles react as in NAVSIM's reactive traffic."] * (config["traffic"] == "idm")
    elif config["mode"] == "one-shot":
        notes.append(
            "NAVSIM's formulas on these scenes, with their own ego vehicle: not comparable with navtest scores."
        )
    elif config["mode"] == "pseudo":
        notes.append("NAVSIM's two stages with our own start states and traffic: not comparable with navhard scores.")
    elif config["mode"] == "chained":
        notes.append(
            f"nuPlan's formula over the first {HORIZON / 10:g} s, with a new plan only every {STAGE_STEPS / 10:g} s: "
            "an estimate of closed-loop CLS, not comparable with Val14 scores."
        )
    else:
        if any("scenario_type" in entry for entry in entries):
            notes.append(_SPLIT_NOTE)
        elif logged:
            notes.append(
                "nuPlan's and Bench2Drive's formulas on these scenes: not comparable with Val14 or CARLA scores."
            )
        if logged and others:
            notes.append(f"CLS and the {driver_of(logged)}'s scores are over the {len(logged)} scenes that have one.")
        notes += _route_notes(config, entries)
    if config["traffic"] == "idm" and logged and not of_tokens:
        unlike = "NAVSIM's reactive traffic" if config["mode"] == "pseudo" else "nuPlan's CLS-R"
        notes.append(f"Traffic follows its logged paths by IDM. That is not {unlike}.")
    if config["traffic"] == NUPLAN_IDM:
        notes.append("As in nuPlan's CLS-R, the vehicles that start in a lane follow it by IDM, and no others appear.")
    if is_selfplay(config["traffic"]):
        notes.append("A self-play policy steers the moving vehicles. Hazards keep their scripts.")
    elif "traffic_hash" in config:
        notes.append("A learned policy drives the vehicles near the ego, and IDM the others.")
    if privileged:
        scripted = not of_tokens and bool(others or is_unofficial(entries))
        seen = ["the log's future"] * bool(logged or of_tokens) + ["the hazards' scripts"] * scripted
        notes.append(f"The planner is privileged: it sees {' and '.join(seen)}.")
    if wrapper := wrapper_summary(config, entries):
        names = {role: Path(base["planner"]).name for role, base in wrapper["bases"].items()}
        doing = f"asked {names['slow']} for" if "slow" in names else f"overruled {names.get('base', 'its base')} in"
        notes.append(f"The planner is a wrapper, and {doing} {wrapper['acted']:.1%} of its plans.")
    sources = image_sources(entries)
    if sources:
        shown = [f"{_IMAGES[name]} in {count} {'scene' if count == 1 else 'scenes'}" for name, count in sources.items()]
        notes.append(f"The planner's cameras showed {' and '.join(shown)}.")
    if config.get("from_step"):
        notes.append(
            f"The first {config['from_step'] / 10:g} s are the drive of {config['from_run']}, and count in the scores."
        )
    if config["max_agents"] is not None:
        notes.append(f"Only the {config['max_agents']} agents nearest the logged drive were kept.")
    guided = sum("note" in entry for entry in entries)
    if guided:
        notes.append(f"In {guided} scenes no lanes fit the logged drive, so the route gives that drive away.")
    return notes


def _route_notes(config: Mapping[str, Any], entries: Sequence[Entry]) -> list[str]:
    notes = []
    if is_unofficial(entries):
        ours = "hazards and traffic" if config.get("simulator") == "carla" else "hazards, traffic and physics"
        notes.append(f"Unofficial: the {ours} are ours, not the official code. Do not compare with published scores.")
    old = sum(map(_is_of_leaderboard_1, entries))
    if old:
        routes = "route ran without its" if old == 1 else "routes ran without their"
        notes.append(f"{old} leaderboard 1.0 {routes} scenario file: background traffic and signals, but no hazards.")
    if len(_rule_titles(entries)) > 1:
        notes.append("The scenes have different rule sets, so the mean Driving Score follows none of them alone.")
    return notes


def _is_of_leaderboard_1(entry: Entry) -> bool:
    """By the file's format, since --rules can score it under another leaderboard's."""
    xml = entry.get("route_xml", "")
    return "<position " not in xml and ("<waypoint " in xml or entry.get("rules") == "lb1")


def _rule_titles(entries: Sequence[Entry]) -> list[str]:
    names = {entry.get("rules", "bench2drive") for entry in entries if "human" in entry}
    return [rules.title for name, rules in RULES.items() if name in names]


def versions_for(
    defaults: Mapping[str, str], entries: Sequence[Entry], suite_version: int = SUITE_VERSION
) -> dict[str, str]:
    """What each score follows. Driving Score's rule set comes with route files, and is ours for other scenes."""
    titles = _rule_titles(entries) if "driving_score" in defaults else []
    is_ours = any("human" in entry and "rules" not in entry for entry in entries)
    version = f"{', '.join(titles)} rules{SUITE_RULES[suite_version].suffix * is_ours}"
    return {**defaults, **({"driving_score": version} if titles else {})}
