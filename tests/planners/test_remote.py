import ast
import os
import sys
from collections import deque
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import driving
from driving import InputError
from driving.eval.modes.closed_loop import drive
from driving.planners import remote, runner
from driving.planners.guard import GuardedPlanner
from driving.planners.loading import load_planner
from driving.support.gpus import devices_for
from driving.support.pool import run_in_workers
from driving.support.worker import Link
from tests.builders import straight_scene

PORTABLE = Path(__file__).with_name("portable_planners.py")
FAULTY = Path(__file__).parents[1] / "eval" / "planners_under_test.py"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def guarded(spec, python=None, **arguments):
    return GuardedPlanner(load_planner(spec, arguments, python), Link(print), 0.0)


def rollouts(planner, scenes):
    found = []
    for scene in scenes:
        planner.reset(7)
        found += drive(driving.VectorSimulator([replace(scene, steps=12)]), planner)
    return np.array([rollout.ego for rollout in found])


@pytest.mark.parametrize(("name", "arguments"), [("Curious", {"isolated": True}), ("Seer", {})])
def test_a_planner_drives_bit_for_bit_as_in_process(demo, name, arguments):
    here, there = guarded(f"{PORTABLE}:{name}"), guarded(f"{PORTABLE}:{name}", sys.executable, **arguments)
    assert (there.cameras, there.privileged, there.batched) == (here.cameras, here.privileged, here.batched)
    assert np.array_equal(rollouts(there, demo[:2]), rollouts(here, demo[:2]))


def test_a_runner_that_fails_costs_only_its_scene():
    reasons = {
        "raises": "ZeroDivisionError: division by zero (planners_under_test.py",
        "dies": "ended with status 7 during plan",
        "segfaults": "killed by signal 11",
        "shape": "shape (8, 3), not (5, 3)",
        "exits": "SystemExit: 3",
        "hangs": "did not answer within 1 s",
    }
    scenes = [straight_scene(id=name, steps=12) for name in (*reasons, "prints")]
    options = {"planner_python": Path(sys.executable), "plan_timeout": 1, "workers": 1, "progress": False}
    found = {scene["id"]: scene for scene in driving.bench(scenes, f"{FAULTY}:FaultyBatch", **options)["scenes"]}
    assert found.pop("prints")["scores"]["cls"] == 1
    assert {name: reason in found[name]["reason"] for name, reason in reasons.items()} == dict.fromkeys(reasons, True)


def test_an_environment_may_print_and_may_be_broken(monkeypatch, demo):
    Path("sitecustomize.py").write_text("print('welcome', end='', flush=True)")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    assert rollouts(guarded(f"{PORTABLE}:Seer", sys.executable), demo[:1]).shape == (1, 13, 11)
    with pytest.raises(InputError, match=r"cannot make the planner .*Check it and --planner-arg"):
        guarded(f"{PORTABLE}:Seer", sys.executable, speed=1)
    Path("numpy.py").write_text("raise ImportError")
    with pytest.raises(InputError, match=r"ended with status 1 .* Python 3.7 or later and numpy"):
        guarded(f"{PORTABLE}:Seer", sys.executable)
    with pytest.raises(InputError, match="--planner-python nowhere is no program"):
        driving.bench("demo", f"{PORTABLE}:Seer", planner_python="nowhere")


def test_what_is_sent_is_python_3_7_and_needs_no_other_module_of_ours():
    sources = remote._sources()
    for _, source in [*sources.values(), ("", Path(runner.__file__).read_text(encoding="utf-8"))]:
        imports = {node.module for node in ast.parse(source, feature_version=(3, 7)).body if hasattr(node, "module")}
        assert {name for name in imports if name.startswith("driving")} <= set(sources)


def gpu_of_worker(link):
    return lambda task: link.send("gpu", (os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]))


def test_each_worker_gets_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    gpus = devices_for([1, "0"])
    seen = dict(message.content for message in run_in_workers(gpu_of_worker, (), deque("ab"), 2, fresh=True, gpus=gpus))
    assert sorted(seen.values()) == ["4", "6"]
    for wrong, message in (("2", "leaves 2 GPUs"), ("all", "no GPU's number")):
        with pytest.raises(InputError, match=message):
            devices_for(wrong)
