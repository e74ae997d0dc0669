"""Choosing scenes by --only."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence

from driving.scenarios.generated.suites import TYPES
from driving.scene.scene import Scene

_TYPES = frozenset(name.lower() for name in TYPES)


class Selection:
    """Patterns with commas between them. `unmatched` has those that no scene has matched so far."""

    def __init__(self, only: str) -> None:
        patterns = [part.strip() for part in only.split(",") if part.strip()] or [only]
        self._patterns = [(one, one.lower(), re.compile(fnmatch.translate(one.lower()))) for one in patterns]
        self.unmatched = dict.fromkeys(patterns)

    def selects(self, scene_id: str, tags: Sequence[str]) -> bool:
        """A route id or a type must match whole, so `--only 17` is not route 1711, nor Accident AccidentTwoWays."""
        names, selected = [name.lower() for name in (scene_id, *tags)], False
        for given, pattern, glob in self._patterns:
            whole = pattern in _TYPES or (pattern.isdigit() and any(name.isdigit() for name in names))
            if any(map(glob.match, names)) or (not whole and pattern in names[0]):
                self.unmatched.pop(given, None)
                selected = True
        return selected


def types_in(scene_id: str) -> list[str]:
    """The scenario type that ends a generated scene's id, or a route's, if one does."""
    return [last] if (last := scene_id.rpartition("-")[2]).lower() in _TYPES else []


def tags_of(scene: Scene) -> list[str]:
    """The other names that --only knows a scene by."""
    return [] if scene.script is None else list(dict.fromkeys(scene.script.hazards.tolist()))
