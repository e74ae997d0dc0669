"""The scenarios that a filter selects from nuPlan's logs: those of the devkit's NuPlanScenarioBuilder."""

from __future__ import annotations

import math
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from driving.logs.nuplan_cuts import UNTAGGED
from driving.logs.nuplan_filter import ScenarioFilter
from driving.logs.nuplan_log import log_id, map_name_in, open_log
from driving.support.errors import InputError

MAX_CANDIDATES = 20_000_000

_EDGE = 2  # the devkit takes no scenario from this many of a log's first and last 20 s scenes
_MOST_VARIABLES = 900  # in one statement; SQLite before 3.32 allows 999
# The tests of a single frame, in the order in which a message blames them.
_TESTS = {
    "map_names": "the log is on none of the map_names",
    "scenario_types": "it has none of the scenario_types",
    "edges": f"the devkit takes nothing from a log's first {_EDGE} and last {_EDGE} scenes of 20 s",
    "remove_invalid_goals": "it has no mission goal, and remove_invalid_goals is set",
}


class Scenario(NamedTuple):
    token: str
    type: str
    time_us: int
    log: Path


class Selected(NamedTuple):
    scenarios: list[Scenario]  # by token
    left_out: dict[str, str]  # the listed tokens that the logs have and the filter drops, with the cause
    missing: list[str]  # the listed tokens that no log has
    unreadable: dict[str, InputError]  # by log
    why_none: str  # the cause, if no scenario is selected


def select_scenarios(logs: Sequence[Path], wanted: ScenarioFilter, each_log: Any = iter) -> Selected:
    """`each_log` wraps the loop over the logs, to show progress."""
    names = None if wanted.log_names is None else set(wanted.log_names)
    # The devkit reads one folder in the order of its names, and thinning depends on that order.
    logs = sorted(logs, key=lambda path: path.name)
    named = [path for path in logs if names is None or log_id(path) in names]
    search = _Search(wanted)
    for path in each_log(named):
        search.read(path)
    scenarios, left_out = search.scenarios, search.left_out
    for key, thin in _THINNING.items():
        if (value := getattr(wanted, key)) is not None:
            before, scenarios = scenarios, thin(scenarios, value)
            if wanted.scenario_tokens is not None:
                left_out.update({one.token: f"{key} drops it" for one in set(before).difference(scenarios)})
    found = {one.token for one in scenarios}.union(left_out)
    missing = [token for token in wanted.scenario_tokens or () if token not in found]
    for path in sorted(set(logs).difference(named)) if missing else ():
        left_out.update(dict.fromkeys(_tokens_in(path, missing), "its log is none of the log_names"))
    missing = [token for token in missing if token not in left_out]
    why_none = "" if scenarios else search.why_none(len(logs), len(named))
    return Selected(sorted(scenarios), left_out, missing, search.unreadable, why_none)


class _Search:
    """Puts the frames of one log after another to the tests."""

    def __init__(self, wanted: ScenarioFilter) -> None:
        self._wanted = wanted
        self._failed: Counter[str] = Counter()  # frames, by the first test that they fail
        self._maps: set[str] = set()
        self._types: set[str] = set()
        self.scenarios: list[Scenario] = []
        self.left_out: dict[str, str] = {}
        self.unreadable: dict[str, InputError] = {}

    def read(self, path: Path) -> None:
        try:
            with open_log(path) as database:
                verdicts = self._verdicts(database, path)
        except InputError as error:
            self.unreadable[log_id(path)] = error
            return
        self.scenarios += [scenario for scenario, failed in verdicts if not failed]
        self._failed.update(failed for _, failed in verdicts if failed)
        if self._wanted.scenario_tokens is not None:
            self.left_out.update({scenario.token: _TESTS[failed] for scenario, failed in verdicts if failed})
        if len(self.scenarios) > MAX_CANDIDATES:
            raise InputError(f"--split matches over {MAX_CANDIDATES:,} frames. Give fewer logs, or set scenario_types.")

    def _verdicts(self, database: sqlite3.Connection, path: Path) -> list[tuple[Scenario, str | None]]:
        """Each frame that the tokens allow, in the order of time, with the first test that it fails."""
        wanted, tokens = self._wanted, self._wanted.scenario_tokens
        frames = _rows(database, "SELECT token, timestamp, scene_token FROM lidar_pc", "token", tokens)
        if not frames:
            return []
        types: dict[bytes, str] = {}
        tokens = tokens and [row[0].hex() for row in frames]  # type: ignore[assignment]
        for token, name in _rows(database, "SELECT lidar_pc_token, type FROM scenario_tag", "lidar_pc_token", tokens):
            self._types.add(str(name))
            if name is not None and (wanted.scenario_types is None or name in wanted.scenario_types):
                types[token] = max(name, types.get(token, ""))  # of several tags, the devkit takes the last by name
        scenes = database.execute(
            "SELECT scene.token, ego_pose.token IS NOT NULL FROM scene "
            "LEFT JOIN ego_pose ON ego_pose.token = goal_ego_pose_token ORDER BY name"
        ).fetchall()
        has_goal, map_name = dict(scenes[_EDGE:-_EDGE]), map_name_in(database)
        self._maps.add(map_name)

        def first_failure(token: bytes, scene: bytes) -> str | None:
            if wanted.map_names is not None and map_name not in wanted.map_names:
                return "map_names"
            if wanted.scenario_types is not None and token not in types:
                return "scenario_types"
            if scene not in has_goal:
                return "edges"
            return "remove_invalid_goals" if wanted.remove_invalid_goals and not has_goal[scene] else None

        return [
            (Scenario(token.hex(), types.get(token, UNTAGGED), int(time_us), path), first_failure(token, scene))
            for token, time_us, scene in sorted(frames, key=lambda row: row[1])
        ]

    def why_none(self, logs: int, named: int) -> str:
        """Blames the last test that any frame reached. Thinning always keeps a scenario."""
        if not named:
            return f"its log_names name none of the {logs} logs. Give the split's own logs."
        if self._failed["remove_invalid_goals"]:
            return "remove_invalid_goals drops all that match, since none has a mission goal. Set it to false."
        if self._failed["edges"]:
            return f"{_TESTS['edges']}, and all {self._failed['edges']} frames that match lie there. Give longer logs."
        if self._failed["scenario_types"]:
            found = f"They have {_some(self._types)}." if self._types else "They have no tags at all."
            return f"no frame that it could take has one of its scenario_types. {found}"
        if self._failed["map_names"]:
            return f"its map_names match no log. The logs are on {_some(self._maps)}."
        if self._wanted.scenario_tokens is None:
            return "the logs have no frames. Download them again."
        tokens = self._wanted.scenario_tokens
        if not tokens:
            return "its scenario_tokens are an empty list. Write null for all."
        where = f"the {named} logs" + " of its log_names" * (named < logs)
        return (
            f"none of its {len(tokens)} scenario_tokens ({_some(tokens, 3)}) is in {where}. Give the split's own logs."
        )


def _some(names: Iterable[str], count: int = 12) -> str:
    ordered = sorted(name[:60] for name in names)
    return ", ".join(ordered[:count]) + ", ..." * (len(ordered) > count)


def _rows(database: sqlite3.Connection, select: str, column: str, tokens: Sequence[str] | None) -> list[Any]:
    """All of a table's rows, or those that have one of the tokens in a column."""
    if tokens is None:
        return database.execute(select).fetchall()
    rows = []
    for first in range(0, len(tokens), _MOST_VARIABLES):
        some = [bytes.fromhex(token) for token in tokens[first : first + _MOST_VARIABLES]]
        rows += database.execute(f"{select} WHERE {column} IN ({', '.join('?' * len(some))})", some).fetchall()
    return rows


def _tokens_in(path: Path, tokens: Sequence[str]) -> list[str]:
    try:
        with open_log(path) as database:
            return [token.hex() for (token,) in _rows(database, "SELECT token FROM lidar_pc", "token", tokens)]
    except InputError:  # the filter does not ask for this log, and the tokens stay missing
        return []


def _by_type(scenarios: Iterable[Scenario]) -> dict[str, list[Scenario]]:
    groups: dict[str, list[Scenario]] = {}
    for scenario in scenarios:
        groups.setdefault(scenario.type, []).append(scenario)
    return groups


def _evenly(scenarios: list[Scenario], count: int) -> list[Scenario]:
    return scenarios[:: max(len(scenarios) // count, 1)][:count]


def _per_type(scenarios: list[Scenario], count: int) -> list[Scenario]:
    return [scenario for group in _by_type(scenarios).values() for scenario in _evenly(group, count)]


def _in_total(scenarios: list[Scenario], limit: int | float) -> list[Scenario]:
    """Untagged frames go first."""
    count = limit if isinstance(limit, int) else math.ceil(limit * len(scenarios))
    if not scenarios or (isinstance(limit, int) and count >= len(scenarios)):
        return scenarios
    tagged = [scenario for scenario in scenarios if scenario.type != UNTAGGED]
    if count > len(tagged):
        return tagged + _evenly([scenario for scenario in scenarios if scenario.type == UNTAGGED], count - len(tagged))
    return _evenly(sorted(tagged), count)


def _apart(scenarios: list[Scenario], seconds: float) -> list[Scenario]:
    """Within each type and over all logs, so a scenario can displace one that another vehicle recorded meanwhile."""
    kept = []
    for group in _by_type(scenarios).values():
        earliest = -math.inf
        for scenario in sorted(group, key=lambda scenario: scenario.time_us):
            if (time := scenario.time_us * 1e-6) >= earliest:  # in floats, whose rounding decides at the threshold
                kept.append(scenario)
                earliest = time + seconds
    return kept


_THINNING: dict[str, Any] = {
    "num_scenarios_per_type": _per_type,
    "limit_total_scenarios": _in_total,
    "timestamp_threshold_s": _apart,
}
