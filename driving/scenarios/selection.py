"""Choosing scenes by --only."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence
from typing import Any

from driving.logs.nuplan_cuts import MAPPED_TYPES, UNTAGGED
from driving.runs.breakdowns import DERIVED, DERIVED_TAGS
from driving.runs.labels import driver_of
from driving.scenarios.generated.suites import TYPES
from driving.scene.drive_tags import TAGS, derived_tags
from driving.scene.scene import Scene
from driving.support.errors import unknown_name

# What --only knows a scene by if it could not be read, so that leaving it out never raises a mean.
ANY_SCENARIO_TYPE = (*sorted(MAPPED_TYPES), UNTAGGED)
ANY_DERIVED_TAG = tuple(DERIVED + tag for tag in TAGS)

_TYPES = frozenset(name.lower() for name in TYPES)


class Selection:
    """Patterns with commas between them. `unmatched` has those that no scene has matched so far."""

    def __init__(self, only: str) -> None:
        patterns = [part.strip() for part in only.split(",") if part.strip()] or [only]
        self._patterns = [(one, one.lower(), re.compile(fnmatch.translate(one.lower()))) for one in patterns]
        self.unmatched = dict.fromkeys(patterns)
        derived = [(given, glob) for given, pattern, glob in self._patterns if pattern.startswith(DERIVED)]
        for given in (given for given, glob in derived if not any(map(glob.match, ANY_DERIVED_TAG))):
            raise unknown_name("--only: there is no tag", given, ANY_DERIVED_TAG)
        self.needs_derived_tags = bool(derived)

    def selects(self, scene_id: str, tags: Sequence[str]) -> bool:
        """A route id or a type must match whole, so `--only 17` is not route 1711, nor Accident AccidentTwoWays."""
        names, selected = [name.lower() for name in (scene_id, *tags)], False
        for given, pattern, glob in self._patterns:
            whole = pattern in _TYPES or (pattern.isdigit() and any(name.isdigit() for name in names))
            its = (name for name in names if pattern.startswith(DERIVED) or name not in ANY_DERIVED_TAG)
            if any(map(glob.match, its)) or (not whole and pattern in names[0]):
                self.unmatched.pop(given, None)
                selected = True
        return selected


def types_in(scene_id: str) -> list[str]:
    """The scenario type that ends a generated scene's id, or a route's, if one does."""
    return [last] if (last := scene_id.rpartition("-")[2]).lower() in _TYPES else []


def tags_of(scene: Scene) -> list[str]:
    """The other names that --only knows a scene by."""
    hazards = [] if scene.script is None else list(dict.fromkeys(scene.script.hazards.tolist()))
    return hazards + ([] if scene.nuplan is None else [scene.nuplan.scenario_type])


def type_fields(scene: Scene) -> dict[str, Any]:
    """For a scene's entry: nuPlan's `scenario_type`, or `derived_tags` for any other drive that a human logged."""
    if scene.nuplan is not None:
        return {"scenario_type": scene.nuplan.scenario_type}
    is_logged = scene.has_human and scene.script is None and scene.token is None
    if is_logged and driver_of([{"id": scene.id, "log": scene.log, "human": True}]) == "human":
        return {DERIVED_TAGS: derived_tags(scene)}
    return {}
