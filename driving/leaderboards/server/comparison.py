"""Two entries of one board, compared scene by scene. A difference is the second's score less the first's."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from driving.runs.breakdowns import type_names
from driving.runs.statistics import Entry, interval, log_of, mean
from driving.scenarios.selection import types_in

NO_TYPE = "No type"
_TIE = 1e-6  # scores that differ by less are equal
_MOST_LISTED, _MOST_PLAYABLE = 100, 20


class ScenePair(NamedTuple):
    first: Entry
    second: Entry

    @property
    def id(self) -> str:
        return str(self.first["id"])

    @property
    def types(self) -> list[str]:
        """A scene that failed early, or a one-shot moment, lists no hazards, but its log's id may name one."""
        hazards = self.first.get("hazards") or self.second.get("hazards") or types_in(log_of(self.first))
        return hazards or type_names(self.first) or [NO_TYPE]

    def difference(self, key: str) -> float:
        change = float(self.second["scores"][key] - self.first["scores"][key])
        return change if abs(change) >= _TIE else 0.0


def scene_pairs(results: Sequence[Mapping[str, Any]], key: str) -> list[ScenePair]:
    """The scenes that have the score `key` in both entries, the largest difference first."""
    first, second = ({scene["id"]: scene for scene in its["scenes"] if key in scene["scores"]} for its in results)
    pairs = [ScenePair(scene, second[name]) for name, scene in first.items() if name in second]
    return sorted(pairs, key=lambda pair: -abs(pair.difference(key)))


def mean_difference(pairs: Sequence[ScenePair], key: str) -> dict[str, Any]:
    changes = [pair.second["scores"][key] - pair.first["scores"][key] for pair in pairs]
    return {"mean": mean(changes), "interval": interval(changes, [log_of(pair.first) for pair in pairs])}


def win_counts(pairs: Sequence[ScenePair], key: str) -> dict[str, int]:
    """The scenes in which the `first` is better, those that are `tied`, and those in which the `second` is."""
    changes = [pair.difference(key) for pair in pairs]
    return {"first": sum(c < 0 for c in changes), "tied": changes.count(0.0), "second": sum(c > 0 for c in changes)}


def by_type(pairs: Sequence[ScenePair], key: str) -> list[dict[str, Any]]:
    """From the first entry's best type to the second's. A scene counts under each of its types."""
    groups: dict[str, list[ScenePair]] = {}
    for pair in pairs:
        for name in pair.types:
            groups.setdefault(name, []).append(pair)
    rows: list[dict[str, Any]] = [
        {
            "type": name,
            "scenes": len(its),
            "means": [mean([scene["scores"][key] for scene in side]) for side in zip(*its)],
            "difference": mean([pair.difference(key) for pair in its]),
            "wins": win_counts(its, key),
        }
        for name, its in groups.items()
    ]
    return [] if set(groups) == {NO_TYPE} else sorted(rows, key=lambda row: (row["difference"], row["type"]))


def listed_scenes(pairs: Sequence[ScenePair], playable: Collection[str]) -> list[ScenePair]:
    """The first of `pairs`, and on a large board the first that can be played too."""
    more = {pair.id for pair in [pair for pair in pairs if pair.id in playable][:_MOST_PLAYABLE]}
    return [pair for place, pair in enumerate(pairs) if place < _MOST_LISTED or pair.id in more]
