"""Results as plain text."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driving.runs.breakdowns import TITLES, tables_of
from driving.runs.labels import LABELS, ROUTE_FIGURES, ability_rows, cause_counts, driver_of, number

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
    from driving.runs.folder import FAILED_ROUTES, LEADERBOARD, NAVSIM_TABLES, REPORT, SUBMISSION, TABLE

    folder, versions = Path(results["folder"]), results["versions"]
    _print_hazards(results.get("hazards", {}))
    for table in tables_of(results, driver_of(results["scenes"])):
        print_table(table.rows)
        print(table.remark)
    _print_warnings(results["scenes"], str(folder / TABLE))
    print_problems(results["scenes"], str(folder / TABLE))
    print("\n" + ", ".join(f"{count} {status}" for status, count in results["counts"].items()) + "\n")
    human = results["human"]
    planner, counts = Path(results["config"]["planner"]).name, results["counts"]
    rows: list[list[Any]] = [["", planner, "95% interval", driver_of(results["scenes"])]]
    for key, value in results["summary"].items():
        label = f"{LABELS[key]} ({versions[key]})"
        rows.append([label, number(key, value), _span(key, results["intervals"][key]), number(key, human.get(key))])
    of_human = {key: human.get(f"ds_{key}") for key in ROUTE_FIGURES}
    of_human["success_rate"] = 100 * human["ds_success"] if "ds_success" in human else None
    for key in ROUTE_FIGURES:
        if results.get(key) is not None:
            over = f" (of {counts['ok']} driven)" if counts["failed"] and key != "success_rate" else ""
            rows.append([LABELS[key] + over, number(key, results[key]), "", number(key, of_human[key])])
    if results["summary"]:
        print_table([row if human else row[:-1] for row in rows])
    if causes := cause_counts(results["scenes"]):
        print()
        print_table([["Why no success", "scenes"], *causes])
    _print_abilities(results)
    print("", *results["notes"], sep="\n")
    files = [("Leaderboard results", f"{LEADERBOARD}*.json"), ("Failed routes", f"{FAILED_ROUTES}*.xml")]
    files += [*(("NAVSIM's table", name) for name in NAVSIM_TABLES.values()), ("Submission", SUBMISSION)]
    for label, pattern in files:
        for path in sorted(folder.glob(pattern), key=lambda path: path.stem):
            print(f"{label}: {path}")
    print(f"Report: {folder / REPORT}")


def _print_hazards(hazards: Mapping[str, Mapping[str, Any]]) -> None:
    keys = ("driving_score", "success_rate")
    rows = [[name, row["scenes"], *(number(key, row[key]) for key in keys)] for name, row in hazards.items()]
    if rows:
        print_table([["Hazard", "scenes", *(LABELS[key] for key in keys)], *rows])


def _print_warnings(entries: Sequence[Mapping[str, Any]], rest: str) -> None:
    from driving.planners.conventions import is_hint  # a note gives each once for the run

    found = [(entry["id"], warning) for entry in entries for warning in entry.get("warnings", ())]
    lines = [f"warning {scene}: {warning}" for scene, warning in found if not is_hint(warning)]
    for line in lines[:_MOST_NAMED]:
        print(line)
    if len(lines) > _MOST_NAMED:
        print(f"... and {len(lines) - _MOST_NAMED} more warnings, in {rest}")


def _print_abilities(results: Mapping[str, Any]) -> None:
    rows = [[label, None if rate is None else f"{rate:.2f}", count] for label, rate, count in ability_rows(results)]
    if rows:
        print()
        print_table([["Ability", "%", "successes"], *rows])


def print_rescored(results: Mapping[str, Any]) -> None:
    mark = ", unofficial" if results["unofficial"] else ""
    print(f"{results['records']} of {results['routes']} routes under the {results['rules']} rules{mark}\n")
    rows = [
        [LABELS["driving_score"], f"{results['driving_score']:.4f}", ""],
        [LABELS["ds_completion"], f"{results['route_completion']:.4f}", ""],
        [LABELS["ds_penalty"], f"{results['penalty']:.4f}", ""],
        [LABELS["success_rate"], f"{results['success_rate']:.2f}", f"{results['successes']}/{results['routes']}"],
    ]
    if results["efficiency"] is not None:
        rows.append([LABELS["efficiency"], f"{results['efficiency']:.2f}", ""])
    print_table(rows)
    _print_abilities(results)
    if results["notes"]:
        print("", *results["notes"], sep="\n")


def print_fetched(done: Mapping[str, Any], name: str) -> None:
    """`name` is what to call the download as SCENES."""
    print_problems(done["problems"])
    print(f"{done['scenes']} scenes are in {done['folder']}, {done['downloaded']} of them new")
    if done["problems"]:
        print(f"{len(done['problems'])} failed. Repeat the command to try them again.")
    if done["scenes"]:
        print(f"Next: driving bench {shlex.quote(name)}")


def print_info(rows: Sequence[Mapping[str, Any]]) -> None:
    keys = ["id", "format", "seconds", "ego_metres", "agents", "lanes", "signals", "scenes", "one_shot_scenes"]
    print_table([[key.replace("_", " ") for key in keys], *([row.get(key) for key in keys] for row in rows)], left=2)
    scenes, moments = (sum(row.get(key, 0) for row in rows) for key in keys[-2:])
    print(f"\n{scenes} closed-loop scenes, {moments} one-shot scenes")
    print_problems(rows)


def _print_differences(title: str, rows: Sequence[tuple[str, str, Mapping[str, Any]]]) -> None:
    """Each row has its name, the key of its score, and the paired difference."""
    cells = [
        [
            name,
            number(key, d["baseline"]),
            number(key, d["run"]),
            number(key, d["difference"], "+"),
            _span(key, d["interval"], "+"),
            d["scenes"],
        ]
        for name, key, d in rows
    ]
    print_table([[title, "baseline", "run", "difference", "95% interval", "scenes"], *cells])


def print_comparison(baseline: str, comparison: Mapping[str, Any], gated: bool) -> None:
    print(f"{comparison['run']} against {baseline}\n")
    metric, regressed, missing = comparison["metric"], comparison["regressed"], comparison["missing"]
    _print_differences("", [(LABELS.get(key, key), key, d) for key, d in comparison["differences"].items()])
    for breakdown in (key for key in TITLES if comparison.get(key)):
        print()
        title = f"{LABELS.get(metric, metric)} by {TITLES[breakdown].lower()}"
        _print_differences(title, [(name, metric, d) for name, d in comparison[breakdown].items()])
    print("", *comparison["notes"], sep="\n")
    for scene in regressed if gated else regressed[:5]:
        key = scene.get("metric", metric)
        print(f"regressed {scene['id']}: {key} {number(key, scene['baseline'])} -> {number(key, scene['run'])}")
    if not gated and len(regressed) > 5:
        print(f"... and {len(regressed) - 5} more; --fail-below 0 names them all")
    for scene_id in missing[:_MOST_NAMED]:
        print(f"missing {scene_id}: only the baseline scored it")
    if len(missing) > _MOST_NAMED or comparison["extra"]:
        print(f"left out: {len(missing)} scenes of the baseline, and {len(comparison['extra'])} of this run")
    if gated:
        fell = comparison["differences"].get(metric, {}).get("difference", 0.0) < 0
        cause = "scenes are missing" if missing else f"{metric} fell too far" if fell else "see the notes above"
        print("passed" if comparison["passed"] else f"FAILED: {cause}")
