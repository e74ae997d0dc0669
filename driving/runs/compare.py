"""Paired differences between runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.runs.folder import read_results
from driving.runs.navsim_tables import TWO_STAGES, read_table
from driving.runs.statistics import Entry, interval, log_of, mean
from driving.support.errors import InputError
from driving.support.files import PathLike

_CONDITIONS = ("traffic", "max_agents", "seed", "simulator")
_ROUNDING = 1e-6  # how closely our scores follow NAVSIM's


def compare(
    baseline: PathLike, *runs: PathLike, metric: str | None = None, fail_below: float | None = None
) -> list[dict[str, Any]]:
    """Each run against the baseline, over the scenes that both scored.

    A run has not `passed` if its mean `metric` is more than |fail_below| under the baseline's, or if it lacks scenes
    that the baseline has. `regressed` names the scenes that dropped by more than that, worst first.
    Any of them may be NAVSIM's result CSV.
    """
    if not runs:
        raise InputError("compare needs a baseline and at least one more run")
    if fail_below is not None and not math.isfinite(fail_below):
        raise InputError(f"--fail-below must be a finite number, not {fail_below}")
    first, others = _read(Path(baseline)), [_read(Path(run)) for run in runs]
    for table in (results for results in (first, *others) if results.get("from_table")):
        metric = metric or next(key for key in table["summary"] if key != TWO_STAGES)
    # Where only some scenes have a human, CLS would leave the others unwatched.
    coverage = {key: sum(key in scene["scores"] for scene in first["scenes"]) for key in first["summary"]}
    mixed = any(scene.get("human") == {} for scene in first["scenes"])
    metric = metric or (max(coverage, key=coverage.__getitem__, default="") if mixed else next(iter(coverage), ""))
    known = {key for scene in first["scenes"] for key in scene["scores"]}
    if metric not in known:
        raise InputError(f"{baseline} has no score {metric!r}. Give --metric one of: {', '.join(sorted(known))}.")
    return [_against(first, other, Path(baseline), Path(run), metric, fail_below) for run, other in zip(runs, others)]


def _read(run: Path) -> dict[str, Any]:
    return read_table(run) if run.suffix.lower() == ".csv" and not run.is_dir() else read_results(run)


def _scored(results: Mapping[str, Any]) -> dict[str, Entry]:
    return {scene["id"]: scene for scene in results["scenes"] if scene["status"] != "skipped"}


def _against(
    first: Mapping[str, Any],
    second: Mapping[str, Any],
    baseline: Path,
    run: Path,
    metric: str,
    fail_below: float | None,
) -> dict[str, Any]:
    with_table = bool(first.get("from_table") or second.get("from_table"))
    modes = [results["config"].get("mode") for results in (first, second)]
    if modes[0] != modes[1]:
        raise InputError(f"{baseline} is a {modes[0]} run and {run} a {modes[1]} one. Compare runs of one --mode.")
    old, new = _scored(first), _scored(second)
    pairs = [(old[key], new[key]) for key in old if key in new]
    if not pairs:
        raise InputError(f"{baseline} and {run} share no scene. Run both on the same SCENES and --seed.")
    differences = {}
    for key in dict.fromkeys([*first["summary"], metric]):
        both = [(a, b) for a, b in pairs if key in a["scores"] and key in b["scores"]]
        if both:
            changes = [b["scores"][key] - a["scores"][key] for a, b in both]
            differences[key] = {
                "baseline": mean([a["scores"][key] for a, _ in both]),
                "run": mean([b["scores"][key] for _, b in both]),
                "difference": mean(changes),
                "interval": interval(changes, [log_of({**b, **a}) for a, b in both]),
                "scenes": len(both),
            }
    if with_table and metric not in differences:
        raise InputError(f"{baseline} and {run} do not both have {metric}. Compare results of one NAVSIM version.")
    tolerance = max(abs(fail_below or 0.0), _ROUNDING * with_table)
    regressed = [
        {"id": a["id"], "baseline": a["scores"][metric], "run": b["scores"][metric]}
        for a, b in pairs
        if a["scores"].get(metric, -math.inf) - b["scores"].get(metric, math.inf) > tolerance
    ]
    missing = [key for key in old if key not in new]
    before, after = ({"simulator": "vector", **results["config"]} for results in (first, second))
    notes = [
        f"{key} differs: {before.get(key)} and {after.get(key)}"
        for key in _CONDITIONS
        if before.get(key) != after.get(key) and not with_table
    ]
    if with_table:
        notes += _agreement(pairs, metric, [results["summary"].get(TWO_STAGES) for results in (first, second)])
    earlier, later = (results.get("versions", {}).get(metric) for results in (first, second))
    notes += [f"{metric}'s version differs: {earlier} and {later}"] if earlier and later and earlier != later else []
    changed = [a["id"] for a, b in pairs if "hash" in a and "hash" in b and a["hash"] != b["hash"]]
    notes += [f"{len(changed)} scenes differ in content, such as {changed[0]}"] if changed else []
    notes += [f"{name} is privileged" for name, r in ((baseline, first), (run, second)) if r.get("privileged")]
    held = metric in differences and differences[metric]["difference"] >= -tolerance and not missing  # type: ignore[operator]
    return {
        "run": str(run),
        "metric": metric,
        "differences": differences,
        "regressed": sorted(regressed, key=lambda scene: scene["run"] - scene["baseline"]),
        "missing": missing,
        "extra": [key for key in new if key not in old],
        "notes": notes,
        "passed": fail_below is None or held,
    }


def _agreement(pairs: list[tuple[Entry, Entry]], metric: str, combined: list[float | None]) -> list[str]:
    gaps = [abs(a["scores"].get(metric, 0.0) - b["scores"].get(metric, 0.0)) for a, b in pairs]
    equal, largest = sum(gap <= _ROUNDING for gap in gaps), max(gaps)
    note = f"{equal} of {len(gaps)} tokens agree within {_ROUNDING:g}; the largest difference is {largest:.2g}"
    notes = [f"{note}, at {pairs[gaps.index(largest)][0]['id']}" if largest else note]
    return notes if None in combined else [*notes, f"both stages combined: {combined[0]:.6f} and {combined[1]:.6f}"]
