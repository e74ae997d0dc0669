"""Hints at plans in other units and frames."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import driving
from driving.geometry.poses import to_world, wrap_angles
from driving.planners.builtin import BUILT_IN
from driving.planners.conventions import HINTS, ConventionCheck, hint_notes, likely_cause

FAULT = Path(__file__).parents[1] / "faults" / "plan-conventions" / "p.py"
T = 0.5 * np.arange(1, 9)
EGO = np.array([300.0, -40.0, 2.2, 8.0, *[0.0] * 7])


def arc(speed, curvature, times=T):
    turns = speed * curvature * times
    return np.column_stack([np.sin(turns) / curvature, (1 - np.cos(turns)) / curvature, turns])


BEND = arc(8.0, 0.02)
ROUTE = driving.Route(to_world(arc(8.0, 0.02, np.linspace(0, 8, 100)), EGO), [])


@pytest.mark.parametrize(
    ("poses", "times", "cause"),
    [
        (BEND, T, None),
        (BEND, 1000 * T, "milliseconds"),
        (BEND, 1e6 * T, "milliseconds"),
        (BEND, 10 * T, "steps"),
        (BEND, 6 + T, "clock"),
        (to_world(BEND, EGO), T, "world"),
        (to_world(BEND, EGO[:3] * [0, 0, 1]), T, "unrotated"),
        (BEND * [100, 100, 1], T, "centimetres"),
        (np.diff(BEND, axis=0, prepend=0), T, "displacements"),
        (BEND[:, [1, 0, 2]], T, "swapped"),
        (to_world(BEND, np.array([0, 0, np.pi / 2])), T, "swapped"),
        (BEND * [1, 1, 180 / np.pi], T, "degrees"),
        (arc(8.0, 0.0005) * [1, 1, 180 / np.pi], T, "degrees"),
        (BEND * [1, -1, 1], T, "sign"),
        (BEND * [1, 1, -1], T, "sign"),
        (BEND * [1, -1, -1], T, "mirrored"),
        (BEND * [1, 1, 0], T, "headings"),
        (BEND + np.array([0, 0, 1.0]), T, "headings"),
        (BEND + np.array([0, 0, np.pi]), T, "headings"),
    ],
)
def test_the_cause_is_named(poses, times, cause):
    assert likely_cause(driving.Plan(poses, times), EGO, ROUTE) == cause


def test_plans_that_a_car_could_drive_get_no_hint():
    """They stand, stop, reverse and turn as hard as a car can, at any sampling, with a network's noise."""
    rng = np.random.default_rng(0)
    for _ in range(1500):
        interval, speed = rng.choice([0.1, 0.5, 1.0]), rng.choice([0.0, rng.uniform(-4, 4), rng.uniform(0, 30)])
        fine = np.arange(0, 4.05, 0.05)
        speeds = speed + rng.uniform(-4, 2) * fine
        speeds = np.maximum(speeds, 0) if speed > 4 else speeds
        most = np.minimum(0.25, 8 / np.maximum(speeds**2, 1e-9))
        headings = np.cumsum(0.05 * speeds * most * np.sin(rng.uniform(0, 7) + rng.uniform(0, 1.5) * fine))
        poses = np.column_stack([*np.cumsum(0.05 * speeds * [np.cos(headings), np.sin(headings)], axis=1), headings])
        kept = slice(rng.choice([0, round(20 * interval)]), None, round(20 * interval))
        poses = poses[kept] + rng.normal(0, 0.02, poses[kept].shape)
        poses[:, 2] = wrap_angles(poses[:, 2])
        check, ego = ConventionCheck(), np.array([*rng.uniform(-30, 30, 2), rng.uniform(-3, 3), speed, *[0.0] * 7])
        check.add("a", driving.Plan(poses, fine[kept]), ego)
        assert check.hinted({"id": "a"}) == {"id": "a"}, (speed, poses)


def hints(results):
    return [[key for key, text in HINTS.items() if text in scene.get("warnings", ())] for scene in results["scenes"]]


@pytest.mark.parametrize("mode", ["closed-loop", "one-shot", "pseudo"])
@pytest.mark.parametrize("name", ["Swapped", "Degrees", "Milliseconds"])
def test_each_mode_names_the_cause_once_and_keeps_the_score(demo, tmp_path, monkeypatch, mode, name):
    options = {"mode": mode, "progress": False, "limit": 1}
    planner = runpy.run_path(str(FAULT))[name]
    results = driving.bench(demo[1:2], planner, out=tmp_path / "a", **options)
    assert hints(results) == [[name.lower()]] and results["counts"]["ok"] == 1
    assert sum(HINTS[name.lower()] in note for note in results["notes"]) == 1
    if mode == "one-shot":
        monkeypatch.setattr(ConventionCheck, "is_due", lambda *_: False)
        assert driving.bench(demo[1:2], planner, out=tmp_path / "b", **options)["summary"] == results["summary"]


def test_the_terminal_and_the_report_show_a_hint_once(demo, tmp_path, capsys):
    from driving.cli.printing import print_results

    print_results(driving.bench(demo[:2], runpy.run_path(str(FAULT))["Swapped"], out=tmp_path, progress=False))
    assert capsys.readouterr().out.count("axes look swapped") == 1
    assert "axes look swapped" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["constant-velocity", "blind", "idm", "pdm-closed", "log-replay", "expert"])
def test_built_in_planners_get_no_hint(demo, tmp_path, name):
    assert not hint_notes(driving.bench(demo[:2], BUILT_IN[name], out=tmp_path, progress=False)["scenes"])


@pytest.mark.filterwarnings("error")
def test_any_valid_plan_gets_a_known_cause_or_none(demo):
    rng = np.random.default_rng(0)
    for _ in range(3000):
        count = rng.integers(1, 12)
        times = np.unique(np.cumsum(rng.choice([5e-324, 1e-300, 1e-5, 0.1, 0.5, 1.0, 1e6], count)))
        poses = rng.choice([-1e8, -3.0, 0.0, 5e-324, 0.2, 4.0, 1e8], (len(times), 3))
        assert likely_cause(driving.Plan(poses, times), EGO, demo[0].route) in (None, *HINTS)
