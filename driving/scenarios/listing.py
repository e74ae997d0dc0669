"""List the scenes that SCENES names, without building them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from driving.logs.navsim import metric_cache
from driving.logs.navsim.splits import Split
from driving.logs.nuplan_filter import ScenarioFilter
from driving.logs.readers import READERS
from driving.runs.breakdowns import type_names
from driving.scenarios.discovery import discover
from driving.scenarios.earlier_runs import list_hard_cases, list_run
from driving.scenarios.filtering import list_filtered
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.hard_cases import hard_cases
from driving.scenarios.loader import Loader
from driving.scenarios.names import Sources, check_limit, is_unbounded, source_names
from driving.scenarios.parallel_listing import ANY_SCENES, ListingWorkers, list_logs, list_path
from driving.scenarios.refs import Problem, SceneRef, Tagged, expanded
from driving.scenarios.selection import ANY_DERIVED_TAG, Selection, type_fields
from driving.scenarios.sources.routes import under_one_rule_set
from driving.scenarios.sources.source import ListOptions
from driving.scenarios.splits import AnySplit
from driving.scene.subsets import EmptySubsetError, checked_subset, subset_of
from driving.scene.versions import SUITE_VERSION, require_suite_version
from driving.support.errors import InputError
from driving.support.files import PathLike
from driving.support.progress import Progress

_SAMPLES = 10
_MOST_PASSED = 20_000  # of an endless suite's scenes in a row, after which --only is taken to match no more


@dataclass
class Listing:
    refs: list[SceneRef] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    ranks: dict[str, int] = field(default_factory=dict)  # by a problem's id, how many scenes came before it


def nothing_to_run(problems: Sequence[Problem]) -> InputError:
    failed = [problem for problem in problems if problem.status == "failed"]
    first = (failed or problems)[0]
    others = f" (Nor can the other {len(problems) - 1} be used.)" if len(problems) > 1 else ""
    if failed:
        return InputError(first.reason + others)
    return InputError(f"no scene can be scored. {first.id}: {first.reason}. Give other logs.{others}")


def list_scenes(
    scenes: Sources,
    *,
    one_shot: bool = False,
    other_egos: bool = False,
    only: str | None = None,
    subset: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    maps: PathLike | None = None,
    split: AnySplit | None = None,
    rules: str | None = None,
    mixed_rules: bool = True,
    suite_version: int = SUITE_VERSION,
    workers: ListingWorkers | None = None,
    progress: bool = False,
) -> Listing:
    """Raises InputError unless there is at least one scene to run."""
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    require_suite_version(suite_version)
    listing, names, subset = Listing(), source_names(scenes), checked_subset(subset)
    if subset and split is not None:
        raise InputError(
            "--split chooses a benchmark's own scenes, and --subset would leave some out. Drop one of them."
        )
    scenario_filter, split = (split, None) if isinstance(split, ScenarioFilter) else (None, split)
    if scenario_filter is not None and other_egos:
        raise InputError("a nuPlan scenario's ego is the vehicle that recorded it. Drop --other-egos or --split.")
    origins: dict[str, str] = {}
    expected = None if split is None or split.tokens is None else dict.fromkeys(split.tokens)
    limit = split.max_scenes if limit is None and split else limit
    selection = Selection(only) if only else None
    check_limit(names, limit)
    folder = None if maps is None else Path(maps).expanduser().absolute()
    loader, options = Loader(), ListOptions(other_egos, limit, seed, folder, split or Split(), suite_version)

    def is_wanted(item: SceneRef | Problem, tags: Sequence[str]) -> bool:
        if selection and selection.needs_derived_tags and tags is not ANY_SCENES:
            tags = [*tags, *_derived_names(item, loader)]
        selected = selection is None or selection.selects(item.id, tags) or tags is ANY_SCENES
        return selected and (subset is None or subset_of(loader.log_of(item)) == subset)

    with Progress("Finding scenes", visible=progress) as bar:
        groups: Iterator[tuple[str, Iterator[Tagged]]] = (
            (name, _items(name, loader, options, one_shot, workers)) for name in names
        )
        if scenario_filter is not None:
            groups = iter(
                [(names[0], _moments(list_filtered(names, scenario_filter, options, one_shot, bar), one_shot))]
            )
        for item in _chosen(groups, is_wanted, limit, selection, listing):
            if expected is not None and item.id not in expected:
                continue
            if item.id in origins:
                where = item.path if isinstance(item, SceneRef) else "another source"
                reason = f"{where} repeats the scene from {origins[item.id]}"
                listing.problems.append(Problem(f"{item.id} (repeat {len(listing.problems) + 1})", "skipped", reason))
            elif isinstance(item, Problem):
                listing.problems.append(item)
                listing.ranks[item.id] = len(listing.refs)
                origins[item.id] = "a log that cannot be used"
            else:
                listing.refs.append(item)
                origins[item.id] = item.path
                bar.update(1)
    if split is not None and not origins and not only:
        raise InputError(f"{', '.join(names)} has no token of this --split. Give the split's own cache or logs.")
    if expected is not None and len(listing.refs) != limit:
        absent = (
            token for token in expected if token not in origins and (not selection or selection.selects(token, ()))
        )
        listing.problems += [
            Problem(token, "failed", "--split has this token, and SCENES lacks it") for token in absent
        ]
    if split is not None and split.logs and expected is None and not only and len(listing.refs) != limit:
        lacking = sorted(split.logs.difference(*(source.logs_found for source in loader.sources.values())))
        listing.problems += [Problem(log, "skipped", "--split has this log, and SCENES lacks it") for log in lacking]
    if not listing.refs and listing.problems:
        raise nothing_to_run(listing.problems)
    if not listing.refs and subset and not (selection and selection.unmatched):
        raise EmptySubsetError.of(subset)
    if not listing.refs or (selection and selection.unmatched):
        patterns = ",".join(selection.unmatched) if selection and selection.unmatched else only
        raise InputError(
            f"--only {patterns!r} matches no scene id in {', '.join(names)}. `driving data info` lists them."
        )
    _require_readable_cache([ref for ref in listing.refs if ref.kind == metric_cache.KIND])
    listing.refs = under_one_rule_set(listing.refs, rules, mixed_rules)
    return listing


def _derived_names(item: SceneRef | Problem, loader: Loader) -> Sequence[str]:
    """Only the scene itself can tell."""
    if isinstance(item, SceneRef):
        try:
            return type_names(type_fields(loader.load(item)))
        except InputError as error:
            item = Problem.of(item.id, error)
    return ANY_DERIVED_TAG if item.status == "failed" else ()


def _require_readable_cache(refs: Sequence[SceneRef]) -> None:
    """A large cache of another version is refused now, not after every entry has been tried."""
    errors = []
    for ref in refs[:: len(refs) // _SAMPLES] if len(refs) > 2 * _SAMPLES else ():
        try:
            metric_cache.read_token(Path(ref.path))
            return
        except InputError as error:
            errors.append(error)
    if errors:
        raise InputError(f"{errors[0]} (Nor can {len(errors) - 1} others from all over the cache be read.)")


def _chosen(
    groups: Iterable[tuple[str, Iterator[Tagged]]],
    is_wanted: Callable[[SceneRef | Problem, Sequence[str]], bool],
    limit: int | None,
    selection: Selection | None,
    listing: Listing,
) -> Iterator[SceneRef | Problem]:
    """Until the listing is full, and on from there until each pattern has matched. `groups` has each name's items."""
    for name, items in groups:
        passed = 0  # scenes in a row that were of no use
        for item, tags in items:
            if is_wanted(item, tags) and len(listing.refs) != limit:
                count = len(listing.refs)
                yield item
                passed *= len(listing.refs) == count
            if len(listing.refs) == limit and not (selection and selection.unmatched):
                return
            passed += 1
            if passed > _MOST_PASSED and is_unbounded(name):
                break


def _moments(items: Iterable[Tagged], one_shot: bool) -> Iterator[Tagged]:
    for item, tags in items:
        # A scenario and a route have hazards, so they have no moments, and are skipped when they are run.
        whole = isinstance(item, Problem) or item.kind in ("routes", "scenario")
        yield from ((one, tags) for one in ([item] if whole else expanded([item], one_shot)))  # type: ignore[list-item]


def _items(
    name: str, loader: Loader, options: ListOptions, one_shot: bool, workers: ListingWorkers | None
) -> Iterator[Tagged]:
    if name in SIZES:
        yield from _moments(loader.sources[name].list(Path(), options), one_shot)
    elif cases := hard_cases(name):
        yield from list_hard_cases(cases, options, one_shot)
    else:
        for are_logs, found in itertools.groupby(discover(name), lambda source: source.kind in (*READERS, "file")):
            if are_logs:
                yield from _moments(list_logs(found, loader.sources, options, workers), one_shot)
            for kind, path in () if are_logs else found:
                yield from (
                    list_run(path, one_shot)
                    if kind == "run"
                    else _moments(list_path(loader.sources[kind], path, options), one_shot)
                )
