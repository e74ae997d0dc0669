"""What a reader must know before quoting a run's scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def notes_on(config: Mapping[str, Any], entries: Sequence[Mapping[str, Any]], privileged: bool) -> list[str]:
    if config["mode"] == "one-shot":
        notes = ["NAVSIM's formulas on these scenes, with their own ego vehicle: not comparable with navtest scores."]
    else:
        notes = ["nuPlan's and Bench2Drive's formulas on these scenes: not comparable with Val14 or CARLA scores."]
    if config["traffic"] == "idm":
        notes.append("Traffic follows its logged paths by IDM. That is not nuPlan's CLS-R.")
    if privileged:
        notes.append("The planner is privileged: it sees the log's future.")
    if config["max_agents"] is not None:
        notes.append(f"Only the {config['max_agents']} agents nearest the logged drive were kept.")
    guided = sum("note" in entry for entry in entries)
    if guided:
        notes.append(f"In {guided} scenes no lanes fit the logged drive, so the route gives that drive away.")
    return notes
