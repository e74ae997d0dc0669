"""Paired differences between runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.runs.folder import read_results
from driving.runs.statistics import Entry, interval, log_of, mean
from driving.support.errors import InputError
from driving.support.files import PathLike

_CONDITIONS = ("traffic", "max_agents", "seed", "simulator")


def compare(
    baseline: PathLike, *runs: PathLike, metric: str | None = None, fail_below: float | None = None
) -> list[dict[str, Any]]:
    """Each run against the baseline, over the scenes that both scored.

    A run has not `passed` if its mean `metric` is more than |fail_below| under the baseline's, or if it lacks scenes
    that the baseline has. `regressed` names the scenes that dropped by more than that, worst first.
    """
    if not runs:
        raise InputError("compare needs a baseline and at least one more run")
    if fail_below is not None and not math.isfinite(fail_below):
        raise InputError(f"--fail-below must be a finite number, not {fail_below}")
    first = read_results(Path(baseline))
    # Where only some scenes have a human, CLS would leave the others unwatched.
    coverage = {key: sum(key in scene["scores"] for scene in first["scenes"]) for key in first["summary"]}
    mixed = any(scene.get("human") == {} for scene in first["scenes"])
    metric = metric or (max(coverage, key=coverage.__getitem__, default="") if mixed else next(iter(coverage), ""))
    known = {key for scene in first["scenes"] for key in scene["scores"]}
    if metric not in known:
        raise InputError(f"{baseline} has no score {metric!r}. Give --metric one of: {', '.join(sorted(known))}.")
    return [_against(first, Path(baseline), Path(run), metric, fail_below) for run in runs]


def _scored(results: Mapping[str, Any]) -> dict[str, Entry]:
    return {scene["id"]: scene for scene in results["scenes"] if scene["status"] != "skipped"}


def _against(
    first: Mapping[str, Any], baseline: Path, run: Path, metric: str, fail_below: float | None
) -> dict[str, Any]:
    second = read_results(run)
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
                "interval": interval(changes, [log_of(a) for a, _ in both]),
                "scenes": len(both),
            }
    tolerance = abs(fail_below or 0.0)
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
        if before.get(key) != after.get(key)
    ]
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
