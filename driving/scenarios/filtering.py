"""The scenarios of SCENES that a nuPlan scenario filter selects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from driving.logs.nuplan_cuts import most_moments
from driving.logs.nuplan_filter import ScenarioFilter
from driving.logs.nuplan_log import log_id
from driving.logs.nuplan_selection import select_scenarios
from driving.scenarios.discovery import Source, discover
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.refs import Problem, Tagged
from driving.scenarios.selection import ANY_SCENARIO_TYPE
from driving.scenarios.sources.nuplan_scenarios import KIND, NuplanScenarios
from driving.scenarios.sources.source import ListOptions
from driving.scenarios.sources.stored import Stores
from driving.scenarios.splits import split_hash
from driving.scene.moments import moment_id
from driving.scene.store import MARKER
from driving.support.errors import InputError
from driving.support.files import read_json
from driving.support.progress import Progress

_MISSING = "--split has this scenario, and SCENES lacks it"


def list_filtered(
    names: Sequence[str], wanted: ScenarioFilter, options: ListOptions, one_shot: bool, bar: Progress
) -> Iterator[Tagged]:
    """Log by log and in the order of time, and then what cannot be run. A scenario's one tag is its type."""
    if suite := next((name for name in names if name in SIZES), None):
        raise InputError(f"a scenario filter chooses among nuPlan's logs, not in the suite {suite}. Give their folder.")
    sources = list(dict.fromkeys(source for name in names for source in discover(name)))
    is_stored = len(sources) == 1 and _is_store_of(sources[0], wanted)
    items = Stores("store").list(sources[0].path, options) if is_stored else _of_logs(sources, wanted, options, bar)
    for item, types in items:
        if one_shot and isinstance(item, Problem) and item.status == "failed":
            # It weighs as much as it would have, or losing it could raise the mean.
            moments = most_moments(wanted.scenario_types or types)
            yield from ((item._replace(id=moment_id(item.id, moment)), types) for moment in range(moments))
        else:
            yield item, types


def _of_logs(
    sources: Sequence[Source], wanted: ScenarioFilter, options: ListOptions, bar: Progress
) -> Iterator[Tagged]:
    logs, problems = _distinct_logs(sources)

    def each_log(paths: Sequence[Path]) -> Iterator[Path]:
        for number, path in enumerate(paths):
            bar.update(status=f"log {number + 1} of {len(paths)}")
            yield path

    selected = select_scenarios(list(logs.values()), wanted, each_log)
    if not selected.scenarios:
        for error in selected.unreadable.values():
            raise InputError(
                f"--split selects no scenario, and {len(selected.unreadable)} logs are unreadable: {error}"
            )
        raise InputError(f"--split selects no scenario: {selected.why_none}")
    # A damaged log's listed scenarios count as 0 in its place. Without a list, the log itself does.
    status = "failed" if wanted.scenario_tokens is None else "skipped"
    problems += [Problem.of(log, error)._replace(status=status) for log, error in selected.unreadable.items()]
    problems += [Problem(token, "skipped", f"not selected: {cause}") for token, cause in selected.left_out.items()]
    if wanted.scenario_tokens is None:
        lacking = [log for log in wanted.log_names or () if log not in logs]
        problems += [Problem(log, "skipped", "--split has this log, and SCENES lacks it") for log in lacking]
    problems += [Problem(token, "failed", _MISSING) for token in selected.missing]
    ordered = sorted(selected.scenarios, key=lambda scenario: (scenario.log.name, scenario.time_us))
    yield from NuplanScenarios(KIND).list_selected(ordered, options.maps)
    any_type = wanted.scenario_types or ANY_SCENARIO_TYPE
    yield from ((problem, any_type if problem.status == "failed" else ()) for problem in problems)


def _is_store_of(source: Source, wanted: ScenarioFilter) -> bool:
    """Whether it holds all that the filter selected."""
    made_from = read_json(source.path / MARKER).get("source", {}) if source.kind == "store" else {}
    return made_from.get("split_hash") == split_hash(wanted) and not made_from["only"] and not made_from["limit"]


def _distinct_logs(sources: Sequence[Source]) -> tuple[dict[str, Path], list[Problem]]:
    """By name. nuPlan's mini split repeats logs of the others, and a repeat would change what thinning keeps."""
    logs: dict[str, Path] = {}
    repeats: list[Problem] = []
    for kind, path in sources:
        if kind == "nuplan" and (first := logs.setdefault(log_id(path), path)) != path:
            repeats.append(Problem(f"{log_id(path)} (repeat {len(repeats) + 1})", "skipped", f"{path} repeats {first}"))
    if not logs:
        raise InputError(
            f"a scenario filter chooses among nuPlan's .db logs, and {sources[0].path} is none. Give the logs, or a "
            "store that `driving data convert` made of them with this --split, and without --only or --limit."
        )
    return logs, repeats
