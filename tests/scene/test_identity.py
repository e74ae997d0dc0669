"""A scene is known again on a processor whose last bits differ, and not after a real change."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import driving
from driving.planners.builtin import Idm
from driving.scenarios.sources import suites
from driving.scene.identity import hashes_of, same_scene
from tests.leaderboards.serving import ByHand, served

QUIET = {"workers": 1, "progress": False}


def last_bits(ego):
    return np.nextafter(ego, np.inf)


def a_centimetre(ego):
    return ego + np.eye(*ego.shape) / 100


@pytest.fixture
def generate_with(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    generate = suites.suite_scene

    def patch(change):
        def changed(*arguments):
            scene = generate(*arguments)
            return replace(scene, ego=change(scene.ego))

        monkeypatch.setattr(suites, "suite_scene", changed)

    return patch


@pytest.mark.parametrize(("change", "same"), [(last_bits, True), (a_centimetre, False)])
def test_only_the_last_bits_may_differ(demo, change, same):
    for scene in demo:
        first, second = hashes_of(scene), hashes_of(replace(scene, ego=change(scene.ego)))
        assert first["hash"] != second["hash"] and same_scene(first, second) == same


@pytest.mark.parametrize("released", [False, True])
def test_a_run_is_compared_and_reopened_on_another_processor(generate_with, released):
    driving.bench("demo", Idm, limit=1, out="first", **QUIET)
    if released:
        results = json.loads(Path("first/results.json").read_text())
        del results["scenes"][0]["rounded_hash"]
        Path("first/results.json").write_text(json.dumps(results))
    generate_with(last_bits)
    assert driving.bench("first", Idm, out="second", **QUIET)["counts"]["ok"] == 1
    assert driving.compare("first", "second", fail_below=0.01)[0]["passed"]


def test_a_board_takes_entries_on_another_processor_and_refuses_a_changed_scene(generate_with):
    def create():
        return driving.Leaderboard("b.db").create_board("lab", "demo", limit=1, baselines=False, **QUIET)["hash"]

    first = create()
    generate_with(last_bits)
    assert driving.submit(Idm, board="lab", database="b.db", **QUIET)["counts"]["ok"] == 1
    with served("b.db") as url:
        assert ByHand(url).submit(answer={"error": "none"})["counts"]["failed"] == 1
    assert create() == create() == first
    generate_with(a_centimetre)
    with pytest.raises(driving.InputError, match="has changed"):
        driving.submit(Idm, board="lab", database="b.db", **QUIET)
