"""Results as plain text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driving.runs.labels import LABELS, number

_MOST_NAMED = 20


def print_table(rows: Sequence[Sequence[Any]], left: int = 1) -> None:
    """The first `left` columns are text, and the others numbers."""
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        aligned = (
            cell.ljust(width) if i < left else cell.rjust(width) for i, (cell, width) in enumerate(zip(row, widths))
        )
        print("  ".join(aligned).rstrip())


def print_problems(entries: Sequence[Mapping[str, Any]], rest: str | None = None) -> None:
    """Failures first. With `rest`, which says where all are listed, a long list is cut."""
    problems = sorted((entry for entry in entries if entry["status"] != "ok"), key=lambda entry: entry["status"])
    for entry in problems[:_MOST_NAMED] if rest else problems:
        print(f"{entry['status']} {entry['id']}: {entry['reason']}")
    if rest and len(problems) > _MOST_NAMED:
        print(f"... and {len(problems) - _MOST_NAMED} more, in {rest}")


def _span(key: str, interval: Sequence[float] | None, sign: str = "") -> str | None:
    return " to ".join(number(key, end, sign) for end in interval) if interval else None


def print_results(results: Mapping[str, Any]) -> None:
    folder = Path(results["folder"])
    print_problems(results["scenes"], str(folder / "scenes.csv"))
    print("\n" + ", ".join(f"{count} {status}" for status, count in results["counts"].items()) + "\n")
    rows = [
        [
            f"{LABELS[key]} ({results['versions'][key]})",
            number(key, value),
            _span(key, results["intervals"][key]),
            number(key, results["human"].get(key)),
        ]
        for key, value in results["summary"].items()
    ]
    print_table([["", results["config"]["planner"], "95% interval", "human"], *rows])
    print("", *results["notes"], f"Report: {folder / 'report.html'}", sep="\n")


def print_info(rows: Sequence[Mapping[str, Any]]) -> None:
    keys = ["id", "format", "seconds", "ego_metres", "agents", "lanes", "signals", "scenes", "one_shot_scenes"]
    print_table([[key.replace("_", " ") for key in keys], *([row.get(key) for key in keys] for row in rows)], left=2)
    scenes, moments = (sum(row.get(key, 0) for row in rows) for key in keys[-2:])
    print(f"\n{scenes} closed-loop scenes, {moments} one-shot scenes")
    print_problems(rows)


def print_comparison(baseline: str, comparison: Mapping[str, Any], gated: bool) -> None:
    print(f"{comparison['run']} against {baseline}\n")
    rows = [
        [
            LABELS.get(key, key),
            number(key, d["baseline"]),
            number(key, d["run"]),
            number(key, d["difference"], "+"),
            _span(key, d["interval"], "+"),
            d["scenes"],
        ]
        for key, d in comparison["differences"].items()
    ]
    print_table([["", "baseline", "run", "difference", "95% interval", "scenes"], *rows])
    print("", *comparison["notes"], sep="\n")
    metric, regressed, missing = comparison["metric"], comparison["regressed"], comparison["missing"]
    for scene in regressed if gated else regressed[:5]:
        print(
            f"regressed {scene['id']}: {metric} {number(metric, scene['baseline'])} -> {number(metric, scene['run'])}"
        )
    if not gated and len(regressed) > 5:
        print(f"... and {len(regressed) - 5} more; --fail-below 0 names them all")
    for scene_id in missing[:_MOST_NAMED]:
        print(f"missing {scene_id}: only the baseline scored it")
    if len(missing) > _MOST_NAMED or comparison["extra"]:
        print(f"left out: {len(missing)} scenes of the baseline, and {len(comparison['extra'])} of this run")
    if gated:
        print(
            "passed"
            if comparison["passed"]
            else f"FAILED: {'scenes are missing' if missing else f'{metric} fell too far'}"
        )
