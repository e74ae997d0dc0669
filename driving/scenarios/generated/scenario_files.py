"""A user's scenario: hazards on a generated road or a real log, in a short TOML file."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from driving.scenarios.generated.hazard_scene import SHAPES, TURNS, draw_setting, generated_scene
from driving.scenarios.hazards.catalogue import known_type
from driving.scenarios.hazards.compose import add_hazards
from driving.scenarios.hazards.hazard import RANGES, Hazard, is_number, shown
from driving.scene.scene import Scene
from driving.scene.versions import SUITE_VERSION
from driving.support.errors import InputError
from driving.support.toml_files import read_toml

SUFFIX = ".scenario.toml"
MAX_HAZARDS, MAX_DRAWS, MAX_TEXT = 100, 100_000, 1000
# What each key of [road] may be: a kind, some words, or the least and greatest number.
_ROAD: dict[str, Any] = {
    "shape": list(SHAPES),
    "turn": list(TURNS),
    "side": ["right", "left"],
    "signals": bool,
    "lanes": range(1, 5),
    "speed_limit": (2.0, 40.0),
    "bend": (0.0, 1.3),
    "density": (0.0, 3.0),
    "start_speed": (0.0, 1.0),
    "length": (20.0, 250.0),
}
_TOP: dict[str, Any] = {"draws": range(1, MAX_DRAWS + 1), "log": str, "scene": str, "road": dict, "hazard": object}


@dataclass(frozen=True)
class Scenario:
    path: Path
    draws: int
    hazards: tuple[Hazard, ...]
    road: Mapping[str, Any]
    log: Path | None
    scene: str | None  # which of the log's scenes

    def scene_id(self, draw: int) -> str:
        name = self.path.name[: -len(SUFFIX)] if self.path.name.lower().endswith(SUFFIX) else self.path.stem
        return f"{name}-{draw:03d}"

    def build(self, seed: int, draw: int, logged: Scene | None, version: int = SUITE_VERSION) -> Scene:
        """`logged` is the scene that `log` and `scene` name, if they do."""
        rng = np.random.default_rng([seed, draw, 4])
        try:
            if logged is None:
                setting = replace(draw_setting(rng, self.hazards[0].type if self.hazards else None), **self.road)
                scene = generated_scene(
                    self.scene_id(draw), rng, _consistent(setting, self.road), self.hazards, version
                )
            else:
                scene = replace(add_hazards(logged, self.hazards, rng, version), id=self.scene_id(draw))
        except InputError as error:
            raise InputError(f"{self.path}: {error}. Change the road or the hazard.") from error
        if scene.warnings:
            raise InputError(f"{self.path}: {scene.warnings[0]}. Change its `at`, or the road.")
        return scene


def _consistent(setting: Any, given: Mapping[str, Any]) -> Any:
    """What was drawn for the hazard's usual road gives way to the shape that the user chose."""
    if "shape" in given and "turn" not in given:
        possible = {"bend": ("straight", "change"), "ramp": ("straight", "merge", "exit")}.get(setting.shape, TURNS[:3])
        setting = setting if setting.turn in possible else replace(setting, turn="straight")
    return setting if setting.shape == "bend" else replace(setting, bend=min(setting.bend, 0.4))


def _checked(where: str, table: Any, rules: Mapping[str, Any]) -> dict[str, Any]:
    """A table with its keys and words in lower case."""
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table, not {shown(table)}")
    values = {}
    for given, value in table.items():
        key = given.lower()
        if key not in rules or key in values:
            close = difflib.get_close_matches(key, rules, 1)
            hint = f"Did you mean {close[0]}?" if close else f"Use {', '.join(rules)}."
            raise InputError(f"{where} has the {'repeated' if key in values else 'unknown'} key {shown(given)}. {hint}")
        values[key] = value.lower() if isinstance(rules[key], list) and isinstance(value, str) else value
        wanted = _unmet(rules[key], values[key])
        if wanted:
            raise InputError(f"{where}: {key} must be {wanted}, not {shown(value)}")
    return values


def _unmet(rule: Any, value: Any) -> str | None:
    if isinstance(value, str) and len(value) > MAX_TEXT:
        return f"at most {MAX_TEXT} characters"
    if isinstance(rule, type):
        return None if isinstance(value, rule) else {bool: "true or false", str: "text"}.get(rule, "a table")
    if isinstance(rule, list):
        return None if value in rule else "one of " + ", ".join(rule)
    number = is_number(value)
    if isinstance(rule, range):
        return (
            None
            if number and isinstance(value, int) and value in rule
            else f"a whole number from {rule[0]} to {rule[-1]}"
        )
    return None if number and rule[0] <= value <= rule[1] else f"a number from {rule[0]:g} to {rule[1]:g}"


def _hazard(where: str, table: Any) -> Hazard:
    rules: dict[str, Any] = {
        **dict.fromkeys(RANGES, object),
        "type": str,
        "at": (0.0, 10_000.0),
        "direction": ["left", "right", "opposite"],
    }
    values = _checked(where, table, rules)
    if "type" not in values:
        raise InputError(f'{where} needs a type, such as type = "ParkingCutIn"')
    kind = known_type(values.pop("type"), where)
    hazard = Hazard(kind, float(values.pop("at", 0.0 if kind == "ParkingExit" else 10.0)), values)
    try:
        for name in values:
            if RANGES[name] == "point":
                hazard.point(name)
            elif RANGES[name] != "text":
                hazard.span(name, 0.0, 0.0)
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    return hazard


def read_scenario(path: Path) -> Scenario:
    values = _checked(str(path), read_toml(path), _TOP)
    tables: Sequence[Any] = values.get("hazard", [])
    tables = tables if isinstance(tables, list) else [tables]
    if len(tables) > MAX_HAZARDS or not (tables or "road" in values):
        raise InputError(f"{path} must have a [road], or 1 to {MAX_HAZARDS} [[hazard]] tables. See docs/hazards.md.")
    if ("log" in values and "road" in values) or ("scene" in values and "log" not in values):
        raise InputError(f"{path} must have either a [road], or a log with an optional scene. Remove the other.")
    return Scenario(
        path,
        values.get("draws", 1),
        tuple(_hazard(f"{path}, hazard {number}", table) for number, table in enumerate(tables, 1)),
        _checked(f"{path}, [road]", values.get("road", {}), _ROAD),
        path.parent / os.path.expanduser(values["log"].replace("\\", "/")) if "log" in values else None,
        values.get("scene"),
    )
