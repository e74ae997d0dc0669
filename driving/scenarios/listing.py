"""List the scenes that SCENES names, without building them."""

from __future__ import annotations

import itertools
import json
import random
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from driving.logs.log import cuts
from driving.logs.navsim import metric_cache, openscene
from driving.logs.navsim.splits import Split
from driving.logs.readers import READERS, open_recording
from driving.runs.folder import read_results
from driving.scenarios.discovery import TOKEN_KINDS, Source, discover
from driving.scenarios.generated import demo
from driving.scenarios.generated.scenario_files import read_scenario
from driving.scenarios.generated.suites import SIZES, TYPES, UNBOUNDED, suite_id
from driving.scenarios.hard_cases import SIZE, HardCases, hard_cases, worst_of
from driving.scenarios.log_ids import LogIds
from driving.scenarios.names import Sources, check_limit, is_unbounded, source_names
from driving.scenarios.refs import DRAW, STORED_TOKEN, Problem, SceneRef, Tagged, stamp_of
from driving.scenarios.routes.listing import list_routes, under_one_rule_set
from driving.scenarios.selection import Selection, tags_of, types_in
from driving.scene.files import load_scene
from driving.scene.identity import expected_hash
from driving.scene.moments import count_moments, moment_count
from driving.scene.store import INDEX, Failure, Store
from driving.scene.subsets import EmptySubsetError, checked_subset, subset_of
from driving.scene.versions import SUITE_VERSION, require_suite_version
from driving.support.errors import InputError, UnscorableError
from driving.support.files import PathLike
from driving.support.progress import Progress

_SAMPLES = 10
_MOST_PASSED = 20_000  # of an endless suite's scenes in a row, after which --only is taken to match no more
_ANY_SCENES: Sequence[str] = []  # the tags of a file that cannot be read, and may hold what --only asks for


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
    split: Split | None = None,
    rules: str | None = None,
    mixed_rules: bool = True,
    suite_version: int = SUITE_VERSION,
    progress: bool = False,
) -> Listing:
    """Raises InputError unless there is at least one scene to run."""
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    require_suite_version(suite_version)
    listing, names, subset = Listing(), source_names(scenes), checked_subset(subset)
    if subset and split is not None:
        raise InputError("--split chooses NAVSIM's own tokens, and --subset would leave some out. Drop one of them.")
    origins: dict[str, str] = {}
    expected = None if split is None or split.tokens is None else dict.fromkeys(split.tokens)
    limit = split.max_scenes if limit is None and split else limit
    selection = Selection(only) if only else None
    check_limit(names, limit)
    with Progress("Finding scenes", visible=progress) as bar:
        options = _Options(
            one_shot,
            other_egos,
            limit,
            seed,
            None if maps is None else Path(maps).expanduser().absolute(),
            split or Split(),
            suite_version,
            set(),
            subset,
        )
        for item, _ in _chosen(names, options, selection, listing):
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
        lacking = sorted(split.logs - options.logs_found)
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


class _Options(NamedTuple):
    one_shot: bool
    other_egos: bool
    limit: int | None
    seed: int
    maps: Path | None
    split: Split
    version: int
    logs_found: set[str]  # filled while NAVSIM's tokens are listed
    subset: str | None


def _chosen(names: list[str], options: _Options, selection: Selection | None, listing: Listing) -> Iterator[Tagged]:
    """Until the listing is full, and on from there until each pattern has matched."""
    routes: dict[str, int] = {}
    log_of = LogIds()
    for name in names:
        passed = 0  # scenes in a row that were of no use
        for item, tags in _items(name, options, routes):
            wanted = selection is None or selection.selects(item.id, tags) or tags is _ANY_SCENES
            wanted = wanted and (options.subset is None or subset_of(log_of(item)) == options.subset)
            if wanted and len(listing.refs) != options.limit:
                count = len(listing.refs)
                yield item, tags
                passed *= len(listing.refs) == count
            if len(listing.refs) == options.limit and not (selection and selection.unmatched):
                return
            passed += 1
            if passed > _MOST_PASSED and is_unbounded(name):
                break


def _items(name: str, options: _Options, routes: dict[str, int]) -> Iterator[Tagged]:
    if name in SIZES:
        yield from _of_suite(name, options)
        return
    if cases := hard_cases(name):
        yield from _of_hard_cases(cases, options)
        return
    for source in discover(name):
        if source.kind == "run":
            yield from _of_run(source.path, options.one_shot)
            continue
        try:
            if source.kind == "routes":
                yield from list_routes(source.path, options.maps, options.seed, options.version, routes)
            elif source.kind == "scenario":
                yield from _of_scenario(source.path, options)
            elif source.kind in TOKEN_KINDS:
                yield from ((ref, ()) for ref in _expanded(_of_tokens(source, options), options.one_shot))
            elif source.kind == "store":
                yield from _of_store(source.path, options)
            elif source.kind == "file":
                ref, tags = _of_file(source.path)
                yield from ((one, tags) for one in _expanded([ref], options.one_shot))
            else:
                refs = _of_source(source, options.other_egos, options.maps)
                yield from ((ref, ()) for ref in _expanded(refs, options.one_shot))
        except InputError as error:
            has_types = source.kind in ("routes", "scenario", "store")
            yield Problem.of(_label(source), error), _ANY_SCENES if has_types else ()


def _label(source: Source) -> str:
    if source.kind == metric_cache.KIND:
        return metric_cache.token_of(source.path)
    return READERS[source.kind].log_id(source.path) if source.kind in READERS else source.path.name


def _of_tokens(source: Source, options: _Options) -> list[SceneRef]:
    """A split that lists its tokens needs no other test of a cache's entries."""
    (kind, path), split = source, options.split
    options.logs_found.add(metric_cache.log_of(path) if kind == metric_cache.KIND else path.stem)
    if kind == metric_cache.KIND:
        wanted = split.tokens is not None or split.logs is None or metric_cache.log_of(path) in split.logs
        return [SceneRef(kind, str(path), metric_cache.token_of(path), 1, stamp_of([path]))] if wanted else []
    if split.logs is not None and not openscene.is_synthetic(path) and path.stem not in split.logs:
        return []
    recording, stamp = openscene.read_recording(path), stamp_of([path])
    settings = json.dumps({"maps": str(options.maps)} if options.maps else {})
    refs = [SceneRef(kind, str(path), token, 1, stamp, settings=settings) for token in recording.tokens(split)]
    if not refs and split == Split():
        raise UnscorableError("no future: no frame has a route, 1.5 s of log before it and 5 s after it")
    return refs


def _stored(store: Store) -> list[SceneRef]:
    path, stamp = str(store.folder), stamp_of([store.folder / INDEX])
    return [
        SceneRef("store", path, key, entry["moments"], stamp, settings=STORED_TOKEN if "token" in entry else "{}")
        for key, entry in store.entries.items()
    ]


def _of_store(path: Path, options: _Options) -> Iterator[Tagged]:
    """Scenes that could not be converted stay in view, in their places, so that they count in a mean."""
    store, split = Store(path), options.split
    refs = _stored(store)
    if split.tokens is None and split.logs is not None:
        options.logs_found.update(entry["token"]["log"] for entry in store.entries.values() if "token" in entry)
        refs = [ref for ref in refs if store.entries[ref.key].get("token", {}).get("log") in split.logs]
    failed = deque(store.failed)
    for ref in refs:
        entry = store.entries[ref.key]
        while failed and failed[0].rank <= entry["rank"]:
            yield _failure_in_store(failed.popleft())
        yield from ((one, entry.get("tags", types_in(ref.key))) for one in _expanded([ref], options.one_shot))
    yield from map(_failure_in_store, failed)


def _failure_in_store(failure: Failure) -> Tagged:
    return Problem(failure.id, "failed", failure.reason), types_in(failure.id)


def _of_suite(suite: str, options: _Options) -> Iterator[Tagged]:
    moments = count_moments(demo.STEPS, demo.STEPS) if suite == "demo" else 1
    settings = "{}" if suite == "demo" else json.dumps({"version": options.version})
    for number in itertools.count() if options.limit and suite in UNBOUNDED else range(SIZES[suite]):
        ref = SceneRef(
            suite, f"{options.seed}/{number}", suite_id(suite, options.seed, number), moments, "", settings=settings
        )
        tags = () if suite == "demo" else (TYPES[number % len(TYPES)],)
        yield from ((item, tags) for item in _expanded([ref], options.one_shot))


def _of_scenario(path: Path, options: _Options) -> Iterator[Tagged]:
    scenario, stamp, base = read_scenario(path), stamp_of([path]), None
    if scenario.log is not None:
        refs: list[SceneRef] = []
        errors = []
        try:
            sources = [source for source in discover(str(scenario.log)) if source.kind in (*READERS, "file", "store")]
        except InputError as error:
            sources, errors = [], [error]
        for source in sources:
            try:
                refs += _of_source(source, scenario.scene is not None, options.maps)
            except InputError as error:  # another log of the folder may be the one that is meant
                errors.append(error)
        if errors and not refs:
            raise InputError(f"{path} names a log that cannot be used: {errors[0]}")
        base = next((ref for ref in refs if scenario.scene in (None, ref.key)), None)
        if base is None:
            raise InputError(f"{path}: {scenario.log} has no scene {scenario.scene!r}. `driving data info` lists them.")
    for draw in range(scenario.draws):
        settings = json.dumps({"seed": options.seed, "draw": draw, "base": base, "version": options.version})
        yield (
            SceneRef("scenario", str(path), scenario.scene_id(draw), 1, stamp, settings=settings),
            [hazard.type for hazard in scenario.hazards],
        )


def _expanded(refs: Iterable[SceneRef], one_shot: bool) -> Iterator[SceneRef]:
    for ref in refs:
        yield from (ref._replace(moment=moment) for moment in range(ref.moments)) if one_shot else (ref,)


def _of_file(path: Path) -> tuple[SceneRef, list[str]]:
    scene = load_scene(path)
    settings = "{}" if scene.token is None else STORED_TOKEN
    return SceneRef("file", str(path), scene.id, moment_count(scene), stamp_of([path]), settings=settings), tags_of(
        scene
    )


def _of_source(source: Source, other_egos: bool, maps: Path | None) -> list[SceneRef]:
    kind, path = source
    if kind == "file":
        return [_of_file(path)[0]]
    if kind == "store":
        return _stored(Store(path))
    recording, refs = open_recording(kind, path, maps), []
    stamp = stamp_of(recording.files())
    for part in range(recording.parts):
        settings = json.dumps({"part": part, "maps": maps and str(maps)} if part or maps else {})
        for cut in cuts(recording.outline(part, other_egos), other_egos):
            refs.append(SceneRef(kind, str(path), cut.id, cut.moments, stamp, settings=settings))
    return refs


def _of_hard_cases(cases: HardCases, options: _Options) -> Iterator[Tagged]:
    """A scene without hazards has nothing to draw anew, so it comes once. Ordinary scenes are the run's others."""
    entries = [entry for entry in read_results(cases.run)["scenes"] if "hash" in entry and entry["status"] != "skipped"]
    worst = list(dict.fromkeys(SceneRef(**one["source"])._replace(moment=None) for one in worst_of(entries, cases.run)))
    others = list(
        dict.fromkeys(SceneRef(**entry["source"])._replace(moment=None) for entry in entries).keys() - set(worst)
    )
    numbers = itertools.count()

    def draws(refs: list[SceneRef]) -> Iterator[SceneRef]:
        yield from (ref for ref in refs if not _has_hazards(ref))
        for ref in itertools.cycle(filter(_has_hazards, refs)):
            draw, settings = [options.seed, next(numbers)], json.loads(ref.settings)
            fresh = {"draw": draw} if ref.kind in SIZES else {"seed": (1 + draw[0] << 32) + draw[1]}
            key = f"{DRAW}{draw[0]}-{draw[1]}-{re.sub(rf'^{DRAW}[0-9]+-[0-9]+-', '', ref.key)}"
            yield ref._replace(key=key, settings=json.dumps({**settings, **fresh}))

    rng = random.Random(options.seed)
    hard, ordinary = draws(worst), draws(rng.sample(sorted(others), len(others)))
    for number in itertools.count() if options.limit else range(SIZE):
        if (ref := next(hard if cases.is_hard(number) else ordinary, None)) is None and cases.is_hard(number):
            return
        for one in _expanded([ref] if ref else [], options.one_shot):
            yield one, types_in(one.key)


def _has_hazards(ref: SceneRef) -> bool:
    return ref.kind in (*SIZES, "routes", "scenario") and ref.kind != "demo"


def _of_run(folder: Path, one_shot: bool) -> Iterator[Tagged]:
    """A run's scenes, from their sources. In the run's own mode, each must still have the same content."""
    results, seen = read_results(folder), set()
    for entry in (entry for entry in results["scenes"] if entry["status"] != "skipped"):
        if "source" not in entry:
            yield Problem(entry["id"], entry["status"], entry["reason"]), types_in(entry["id"])
            continue
        ref = SceneRef(**entry["source"])
        tags = [*entry.get("hazards", types_in(ref.key)), *filter(None, [json.loads(ref.settings).get("route")])]
        if one_shot == (results["config"]["mode"] == "one-shot"):
            yield ref._replace(expected_hash=expected_hash(entry)), tags
        elif (whole := ref._replace(moment=None)) not in seen:
            seen.add(whole)
            yield from ((one, tags) for one in _expanded([whole], one_shot))
