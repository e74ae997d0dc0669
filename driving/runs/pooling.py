"""Several seeds of one method as one result: each scene's scores are their means over the seeds."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable, Union

from driving.runs.statistics import Entry, mean
from driving.scene.identity import same_scene
from driving.support.errors import InputError
from driving.support.files import PathLike

Runs = Union[PathLike, Sequence[PathLike]]

_SHARED = ("mode", "traffic", "simulator", "perturb")


def seeds_of(runs: Runs) -> list[Path]:
    """From a list, or from a name with commas or wildcards. A path that exists is taken as it is."""
    if not isinstance(runs, (str, os.PathLike)):
        found = [path for run in runs for path in seeds_of(run)]
    elif (whole := Path(runs).expanduser()).exists():
        return [whole]
    elif "," in str(runs):
        return seeds_of([part.strip() for part in str(runs).split(",") if part.strip()])
    else:
        found = [Path(match) for match in sorted(glob.glob(str(whole)))] or [whole]
    if not found or len({path.resolve() for path in found}) < len(found):
        raise InputError(f"the seeds {runs} must name each run once")
    return found


def pooled(seeds: dict[Path, dict[str, Any]], counts_faults: Callable[[str], bool]) -> dict[str, Any]:
    """The results, over the scenes that every seed scored. A failed scene counts as 0, unless that is its best."""
    first_path, first = next(iter(seeds.items()))
    for path, results in seeds.items():
        if results.get("from_table"):
            raise InputError(f"{path} is a table, and only run folders are pooled. Compare it alone.")
        differing = [key for key in _SHARED if results["config"].get(key) != first["config"].get(key)]
        if differing := differing + ["versions"] * (results.get("versions") != first.get("versions")):
            raise InputError(
                f"{first_path} and {path} differ in {differing[0]}, so they are not seeds of one experiment."
            )
    by_id = [{one["id"]: one for one in results["scenes"] if one["status"] != "skipped"} for results in seeds.values()]
    scenes = []
    for entries in ([its[key] for its in by_id] for key in by_id[0] if all(key in its for its in by_id)):
        if not all(same_scene(entries[0], one) for one in entries if "hash" in one and "hash" in entries[0]):
            raise InputError(
                f"the seeds of {first_path} have different scenes under the id {entries[0]['id']}. "
                "Benchmark each seed's planner with the same --seed."
            )
        scenes.append(_pooled_scene(entries, counts_faults))
    return {**first, "scenes": scenes, "privileged": any(results.get("privileged") for results in seeds.values())}


def _pooled_scene(entries: Sequence[Entry], counts_faults: Callable[[str], bool]) -> dict[str, Any]:
    scores = {}
    for key in dict.fromkeys(key for entry in entries for key in entry["scores"]):
        counted = [
            one for one in entries if key in one["scores"] or (one["status"] == "failed" and not counts_faults(key))
        ]
        scores[key] = mean([one["scores"].get(key, 0.0) for one in counted])
    status = "failed" if any(entry["status"] == "failed" for entry in entries) else "ok"
    return {**entries[0], "scores": scores, "status": status}
