import json

import numpy as np
import pytest

import driving
from driving.runs.statistics import interval


def write_run(folder, values, mode="closed-loop"):
    folder.mkdir()
    scenes = [{"id": name, "status": "ok", "scores": {"cls": value}} for name, value in values.items()]
    results = {"format": 1, "config": {"mode": mode}, "summary": {"cls": 0}, "scenes": scenes}
    (folder / "results.json").write_text(json.dumps(results), encoding="utf-8-sig")
    return folder


def test_regressions_are_named(tmp_path, cli):
    old = write_run(tmp_path / "old", {"a": 1.0, "b": 0.9, "c": 0.5, "d": 0.7})
    new = write_run(tmp_path / "new", {"a": 0.98, "b": 0.0, "c": 0.82, "d": 0.5})
    (found,) = driving.compare(old, new, fail_below=0.05)
    assert found["differences"]["cls"]["difference"] == pytest.approx(-0.2)
    assert [scene["id"] for scene in found["regressed"]] == ["b", "d"] and not found["passed"]
    failed = cli("compare", old, new, "--fail-below", "-0.05")
    assert failed.returncode == 1 and "regressed b" in failed.stdout and "regressed a" not in failed.stdout
    assert [cli("compare", *rest).returncode for rest in ((old, new), (old, new, "--fail-below", 0.3))] == [0, 0]
    assert driving.compare(old, old, fail_below=0)[0]["passed"]


def test_dropping_scenes_does_not_pass(tmp_path):
    old, new = write_run(tmp_path / "old", {"a": 1.0, "b": 1.0}), write_run(tmp_path / "new", {"a": 1.0})
    (found,) = driving.compare(old, new, fail_below=0.1)
    assert found["missing"] == ["b"] and not found["passed"]
    for other in (write_run(tmp_path / "x", {"z": 1.0}), write_run(tmp_path / "y", {"a": 1.0}, "one-shot"), tmp_path):
        with pytest.raises(driving.InputError):
            driving.compare(old, other)


def test_intervals_count_logs_not_scenes():
    values = np.random.default_rng(0).normal(size=100)
    low, high = interval(values, [str(i) for i in range(100)])
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)
    assert interval(values.repeat(9), [str(i // 9) for i in range(900)]) == pytest.approx([low, high])
    assert interval(values, ["one"] * 100) is None
