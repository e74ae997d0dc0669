"""The scenes of an earlier run as SCENES: all of them, or fresh draws of its hard cases."""

from __future__ import annotations

import itertools
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

from driving.runs.breakdowns import SCENARIO_TYPES
from driving.runs.folder import read_results
from driving.scenarios.generated.suites import LOGS, SIZES
from driving.scenarios.hard_cases import SIZE, HardCases, worst_of
from driving.scenarios.refs import DRAW, Problem, SceneRef, Tagged, expanded
from driving.scenarios.selection import ANY_SCENARIO_TYPE, types_in
from driving.scenarios.sources.source import ListOptions
from driving.scene.identity import expected_hash


def list_run(folder: Path, one_shot: bool) -> Iterator[Tagged]:
    """A run's scenes, from their sources. In the run's own mode, each must still have the same content."""
    results, seen = read_results(folder), set()
    for entry in (entry for entry in results["scenes"] if entry["status"] != "skipped"):
        if "source" not in entry:
            types = ANY_SCENARIO_TYPE if SCENARIO_TYPES in results else types_in(entry["id"])
            yield Problem(entry["id"], entry["status"], entry["reason"]), types
            continue
        ref = SceneRef(**entry["source"])
        names = json.loads(ref.settings).get("route"), entry.get("scenario_type")
        tags = [*entry.get("hazards", types_in(ref.key)), *filter(None, names)]
        if one_shot == (results["config"]["mode"] == "one-shot"):
            yield ref._replace(expected_hash=expected_hash(entry)), tags
        elif (whole := ref._replace(moment=None)) not in seen:
            seen.add(whole)
            yield from ((one, tags) for one in expanded([whole], one_shot))


def list_hard_cases(cases: HardCases, options: ListOptions, one_shot: bool) -> Iterator[Tagged]:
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
        for one in expanded([ref] if ref else [], one_shot):
            yield one, types_in(one.key)


def _has_hazards(ref: SceneRef) -> bool:
    return ref.kind in (*SIZES, "routes", "scenario") and ref.kind not in LOGS
