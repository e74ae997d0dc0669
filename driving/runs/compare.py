"""Paired differences between runs."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

from driving.runs.breakdowns import SCENARIO_TYPES, groups_of, untyped
from driving.runs.folder import read_results
from driving.runs.labels import PREFIXES
from driving.runs.navsim_tables import SUFFIXES, TWO_STAGES, read_table, restore_tokens
from driving.runs.pooling import Runs, pooled, seeds_of
from driving.runs.statistics import Entry, interval, log_of, mean
from driving.scene.identity import same_scene
from driving.support.errors import InputError

_CONDITIONS = {
    "traffic": None,
    "max_agents": None,
    "seed": None,
    "simulator": "vector",
    "suite_version": 1,
    "perturb": 0,
}
_ROUNDING = 1e-6  # how closely our scores follow NAVSIM's
_DS_MERITS = ("ds_completion", "ds_penalty", "ds_success", "ds_efficiency", "ds_comfort")  # the others count faults

Pair = tuple[Entry, Entry]


class _Run(NamedTuple):
    path: Path
    results: dict[str, Any]
    seeds: tuple[dict[str, Any], ...] = ()  # the summaries of the runs that it pools

    @property
    def is_table(self) -> bool:
        return bool(self.results.get("from_table"))

    @property
    def scored(self) -> dict[str, Entry]:
        return {scene["id"]: scene for scene in self.results["scenes"] if scene["status"] != "skipped"}

    def version_of(self, key: str) -> str | None:
        """A sub-score has the version of its score."""
        score = next((score for score, prefix in PREFIXES.items() if key.startswith(prefix)), key)
        return self.results.get("versions", {}).get(score)

    def setting(self, key: str) -> Any:
        return self.results["config"].get(key, _CONDITIONS.get(key))

    def total(self, key: str) -> float | None:
        return {**self.results.get("sub_scores", {}), **self.results["summary"]}.get(key)


def compare(
    baseline: Runs, *runs: Runs, metric: str | None = None, fail_below: float | None = None
) -> list[dict[str, Any]]:
    """Each run against the baseline, over the scenes that both scored and that have the same content.

    A run has not `passed` if its mean `metric` is more than |fail_below| under the baseline's, or if it lacks scenes
    that the baseline has. `regressed` names the scenes that dropped by more than that, worst first.
    A list of runs, or a name with commas or wildcards, stands for seeds, whose scores are averaged by scene.
    Any single one may be NAVSIM's result CSV. Raises InputError if `metric` has another version in one of them.
    """
    if not runs:
        raise InputError("compare needs a baseline and at least one more run")
    if fail_below is not None and not math.isfinite(fail_below):
        raise InputError(f"--fail-below must be a finite number, not {fail_below}")
    first, *others = (_pool(seeds_of(run)) for run in (baseline, *runs))
    for other in others:
        if (modes := (first.setting("mode"), other.setting("mode")))[0] != modes[1]:
            raise InputError(
                f"{first.path} is a {modes[0]} run and {other.path} a {modes[1]} one. Compare runs of one --mode."
            )
        for table, known in ((other, first), (first, other)):
            if table.is_table:
                restore_tokens(table.results, known.scored)
    metric = metric or _usual_metric(first, others)
    known_keys = {key for scene in first.results["scenes"] for key in scene["scores"]} | set(first.results["summary"])
    if not known_keys:
        raise InputError(f"{baseline} has no scores, since its tokens have no labels. NAVSIM's server scores it.")
    if metric not in known_keys and not (metric == TWO_STAGES and first.setting("mode") == "pseudo"):
        raise InputError(f"{baseline} has no score {metric!r}. Give --metric one of: {', '.join(sorted(known_keys))}.")
    return [_against(first, other, metric, fail_below) for other in others]


def _read(run: Path) -> _Run:
    return _Run(run, read_table(run) if run.suffix.lower() in SUFFIXES and not run.is_dir() else read_results(run))


def _pool(paths: list[Path]) -> _Run:
    runs = [_read(path) for path in paths]
    if len(runs) == 1:
        return runs[0]
    results = pooled({run.path: run.results for run in runs}, _counts_faults)
    return _Run(Path(",".join(map(str, paths))), results, tuple(run.results["summary"] for run in runs))


def _usual_metric(first: _Run, others: list[_Run]) -> str:
    if first.setting("mode") == "pseudo":
        return TWO_STAGES
    summary = next((run for run in (first, *others) if run.is_table), first).results["summary"]
    scenes = first.results["scenes"]
    if any(scene.get("human") == {} for scene in scenes):  # CLS would leave the scenes without a human unwatched
        return max(summary, key=lambda key: sum(key in scene["scores"] for scene in scenes), default="")
    return next(iter(summary), "")


def _against(first: _Run, second: _Run, metric: str, fail_below: float | None) -> dict[str, Any]:
    with_table, old, new = first.is_table or second.is_table, first.scored, second.scored
    pairs, changed = _pairs(first, second)
    missing = [key for key in old if key not in new] + changed
    extra = [key for key in new if key not in old]
    keys, notes = _comparable(first, second, list(dict.fromkeys([*first.results["summary"], metric])), metric)
    notes += [f"{len(changed)} scenes differ in content and were left out, such as {one}" for one in changed[:1]]
    newly_failed = [a["id"] for a, b in pairs if a["status"] == "ok" != b["status"]]
    by_token, trusted = metric, True
    if with_table and metric.startswith(TWO_STAGES):
        differences, by_token = _two_stage_totals(first, second, keys, metric, not missing and not extra), "epdms"
        trusted = not (second.is_table and newly_failed)
        notes.append(
            "a table lacks the groups and weights of the two-stage score, so that has no interval"
            if differences
            else "the two-stage scores are over different tokens, so they do not compare"
        )
        notes += [f"the score in {second.path} may leave out its failed tokens, so it cannot pass"] * (not trusted)
    else:
        differences = {key: found for key in keys if (found := _paired_difference(pairs, key))}
        if with_table and metric not in differences:
            raise InputError(
                f"{first.path} and {second.path} do not both have {metric}. Compare results of one NAVSIM version."
            )
        missing += [key for key in newly_failed if _counts_faults(metric)]
    tolerance = max(abs(fail_below or 0.0), _ROUNDING * with_table)
    regressed = [
        {"id": a["id"], "baseline": before, "run": after, **({"metric": by_token} if by_token != metric else {})}
        for a, before, after in _values(pairs, by_token)
        if before - after > tolerance
    ]
    notes += [_agreement(pairs, by_token)] if with_table else _conditions(first, second)
    for run, side in zip((first, second), zip(*pairs)):
        failed = sum(scene["status"] == "failed" for scene in side)
        notes += [f"{run.path} failed {failed} of these {len(pairs)} scenes"] * bool(failed)
        if means := [f"{summary[metric]:.4g}" for summary in run.seeds if metric in summary]:
            notes.append(f"{run.path} pools {len(run.seeds)} seeds, whose {metric} is {', '.join(means)}")
        notes += [f"{run.path} is privileged"] * bool(run.results.get("privileged"))
    held = metric in differences and differences[metric]["difference"] >= -tolerance and trusted and not missing
    return {
        "run": str(second.path),
        "metric": metric,
        "differences": differences,
        **({} if with_table else _breakdowns(pairs, metric)),
        "regressed": sorted(regressed, key=lambda scene: scene["run"] - scene["baseline"]),
        "missing": missing,
        "extra": extra,
        "notes": notes,
        "passed": fail_below is None or held,
    }


def _pairs(first: _Run, second: _Run) -> tuple[list[Pair], list[str]]:
    """The scenes that both have; and the ids under which they have different ones."""
    new = second.scored
    shared = [(scene, new[key]) for key, scene in first.scored.items() if key in new]
    if not shared:
        raise InputError(f"{first.path} and {second.path} share no scene. Run both on the same SCENES and --seed.")
    changed = {a["id"]: None for a, b in shared if "hash" in a and "hash" in b and not same_scene(a, b)}
    if len(changed) == len(shared):
        causes = "".join(f" ({note})" for note in _conditions(first, second))
        raise InputError(
            f"the scenes of {first.path} and {second.path} have the same ids but differ in content{causes}. "
            "Run both on the same SCENES, with the same --seed, --rules and --suite-version."
        )
    return [pair for pair in shared if pair[0]["id"] not in changed], list(changed)


def _comparable(first: _Run, second: _Run, keys: list[str], metric: str) -> tuple[list[str], list[str]]:
    """The scores that have one version in both, and notes on the others. A table's version is only inferred."""
    kept, notes = [], []
    for key in keys:
        earlier, later = first.version_of(key), second.version_of(key)
        difference = f"{key}'s version differs: {earlier} and {later}"
        if not earlier or not later or earlier == later:
            kept.append(key)
        elif first.is_table or second.is_table:
            kept.append(key)
            notes += [f"{difference}, to judge by the table's layout"] * (key == metric)
        elif key == metric:
            raise InputError(
                f"{first.path} and {second.path} do not compare, since {difference}. "
                "Run both with the same --suite-version and --rules, or give another --metric."
            )
        else:
            notes.append(f"{difference}, so it is left out")
    return kept, notes


def _counts_faults(key: str) -> bool:
    return key.startswith(PREFIXES["driving_score"]) and key not in _DS_MERITS


def _values(pairs: list[Pair], key: str) -> list[tuple[Entry, float, float]]:
    """A failed scene has no sub-scores. It gets 0 in those that the other run has, unless 0 is the best value."""
    default = None if _counts_faults(key) else 0.0
    found: list[tuple[Entry, float, float]] = []
    for a, b in (pair for pair in pairs if key in pair[0]["scores"] or key in pair[1]["scores"]):
        before, after = (one["scores"].get(key, default if one["status"] == "failed" else None) for one in (a, b))
        if before is not None and after is not None:
            found.append(({**b, **a}, before, after))
    return found


def _paired_difference(pairs: list[Pair], key: str) -> dict[str, Any] | None:
    if not (values := _values(pairs, key)):
        return None
    scenes, before, after = zip(*values)
    changes = [b - a for a, b in zip(before, after)]
    return {
        "baseline": mean(before),
        "run": mean(after),
        "difference": mean(changes),
        "interval": interval(changes, [log_of(scene) for scene in scenes]),
        "scenes": len(values),
    }


def _breakdowns(pairs: list[Pair], metric: str) -> dict[str, Any]:
    """As in a run's results, a scenario that neither run has read counts under every type."""
    either = [{**b, **a} for a, b in pairs]
    unread = {SCENARIO_TYPES: untyped(either)}
    return {
        key: {
            name: {**found, "scenes": len(places)}
            for name, places in groups.items()
            if (found := _paired_difference([pairs[place] for place in places + unread.get(key, [])], metric))
        }
        for key, groups in groups_of(either).items()
    }


def _two_stage_totals(first: _Run, second: _Run, keys: list[str], metric: str, same_tokens: bool) -> dict[str, Any]:
    """The mean of a two-stage table's rows is not its score, and can rank two planners the other way."""
    for run in (first, second):
        if run.total(metric) is None:
            raise InputError(
                f"{run.path} has two stages, but no summary row with a valid {metric}. Give the whole table that "
                "NAVSIM wrote, or compare single tokens with --metric epdms."
            )
    differences = {}
    for key in keys if same_tokens else ():
        if (before := first.total(key)) is not None and (after := second.total(key)) is not None:
            figures = {"baseline": before, "run": after, "difference": after - before}
            differences[key] = {**figures, "interval": None, "scenes": len(first.scored)}
    return differences


def _conditions(first: _Run, second: _Run) -> list[str]:
    settings = ((key, first.setting(key), second.setting(key)) for key in _CONDITIONS)
    return [f"{key} differs: {before} and {after}" for key, before, after in settings if before != after]


def _agreement(pairs: list[Pair], metric: str) -> str:
    gaps = [abs(a["scores"].get(metric, 0.0) - b["scores"].get(metric, 0.0)) for a, b in pairs]
    equal, largest = sum(gap <= _ROUNDING for gap in gaps), max(gaps)
    note = f"{equal} of {len(gaps)} tokens agree within {_ROUNDING:g}; the largest difference is {largest:.2g}"
    return f"{note}, at {pairs[gaps.index(largest)][0]['id']}" if largest else note
