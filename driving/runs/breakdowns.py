"""How results break down: by nuPlan's scenario types, and by the tags that are derived from other logs' drives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from driving.runs.labels import LABELS, number

SCENARIO_TYPES, DERIVED_TAGS = "scenario_types", "derived_tags"  # keys of the results
TITLES = {SCENARIO_TYPES: "Scenario type", DERIVED_TAGS: "Derived tag"}
DERIVED = "derived:"  # before a derived tag, wherever it stands among other names
NO_TAG = "none"

_Entry = Mapping[str, Any]


class Table(NamedTuple):
    """A breakdown as people see it."""

    title: str
    remark: str
    rows: list[list[str]]  # the first has the columns' heads


def untyped(entries: Sequence[_Entry]) -> list[int]:
    """The places of the scenes that were never read, and so may be of any scenario type."""
    return [
        place
        for place, entry in enumerate(entries)
        if entry["status"] == "failed" and "human" not in entry and "scenario_type" not in entry
    ]


def groups_of(entries: Sequence[_Entry]) -> dict[str, dict[str, list[int]]]:
    """For each breakdown that the entries have, the places of those under each name. Skipped ones are under none."""
    groups: dict[str, dict[str, list[int]]] = {SCENARIO_TYPES: {}, DERIVED_TAGS: {}}
    for place, entry in enumerate(entries):
        if entry["status"] != "skipped" and "scenario_type" in entry:
            groups[SCENARIO_TYPES].setdefault(entry["scenario_type"], []).append(place)
        elif entry["status"] != "skipped" and DERIVED_TAGS in entry:
            for tag in entry[DERIVED_TAGS] or [NO_TAG]:
                groups[DERIVED_TAGS].setdefault(tag, []).append(place)
    return {
        key: {name: named[name] for name in sorted(named, key=lambda name: (name == NO_TAG, name))}
        for key, named in groups.items()
        if named
    }


def type_names(entry: _Entry) -> list[str]:
    """A scene's scenario type, or its derived tags with their label."""
    if "scenario_type" in entry:
        return [entry["scenario_type"]]
    return [DERIVED + tag for tag in entry.get(DERIVED_TAGS, ())]


def tables_of(results: Mapping[str, Any], driver: str) -> list[Table]:
    """`driver` is what to call the logged driver, whose first score is shown."""
    tables, keys = [], list(results["summary"])
    for breakdown in (key for key in TITLES if results.get(key) and keys):
        named = results[breakdown]
        missing = next(iter(named.values())).get("missing", 0)
        first = LABELS[keys[0]]
        rows = [[TITLES[breakdown], "scenes", *(LABELS[key] for key in keys), *[f"{first} of found"] * bool(missing)]]
        rows[0].append(f"{driver}'s {first}")
        for name, row in named.items():
            cells = [number(key, row.get(key)) for key in keys]
            cells += [number(keys[0], row["of_found"].get(keys[0]))] if missing else []
            rows.append([name, str(row["scenes"]), *cells, number(keys[0], row["human"].get(keys[0]))])
        tables.append(Table(TITLES[breakdown], _remark(breakdown, missing), rows))
    return tables


def _remark(breakdown: str, missing: int) -> str:
    if breakdown == DERIVED_TAGS:
        return "These tags are derived from the logged drive, and are not the dataset's. A scene counts under each."
    if missing:
        some = "1 missing scenario has" if missing == 1 else f"{missing} missing scenarios have"
        return f"{some} no known type, and so {'counts' if missing == 1 else 'count'} as 0 in every type."
    return "These are nuPlan's own types. The whole score weighs each by its number of scenarios."
