"""Planners, scorers and a local VLM on a GPU, against the CPU. `make test-gpu` runs them."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import driving
from driving.models.pretrained import load_pretrained
from driving.models.vlms import Question, load_vlm
from driving.planners.vlm import read_control
from driving.support import gpus
from tests.gpu.test_training_paths import DEVICE
from tests.planners.test_gpus import Agent
from tests.semantic.stand_ins import write_tiny_model, write_tiny_vlm

pytestmark = pytest.mark.gpu
FRAMES = np.random.default_rng(0).integers(0, 255, (2, 224, 224, 3), np.uint8)


def test_a_benchmarks_workers_share_the_gpu(tmp_path):
    options = {"limit": 4, "workers": 2, "progress": False}
    here = driving.bench("hazards", "learned", out=tmp_path / "cpu", **options)
    there = driving.bench("hazards", "learned", out=tmp_path / "gpu", gpus=[] if DEVICE == "cpu" else [0], **options)
    assert there["counts"]["ok"] == 4 and there["summary"]["driving_score"] > 70
    assert there["summary"]["driving_score"] == pytest.approx(here["summary"]["driving_score"], abs=0.5)


def test_a_gpu_that_is_not_there_is_refused(cli):
    done = cli("bench", "demo", "--planner", "learned", "--limit", 1, "--gpus", 99)
    assert done.returncode == 2 and "99" in done.stderr and "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize("head", ["plan", "control"])
def test_learned_drives_as_on_the_cpu(demo, head):
    ends = []
    for device in ("cpu", DEVICE):
        planner = driving.load_planner("learned", {"device": device, "head": head})
        simulator = driving.VectorSimulator(demo)
        for _ in range(20):
            simulator.step(planner.plan_batch([simulator.observe(row) for row in range(len(demo))]))
        ends.append(simulator.ego[:, :2].copy())
        assert next(planner.network.parameters()).device.type == device
    print(f"\nlearned's {head} on {DEVICE}: {np.abs(ends[0] - ends[1]).max():.2g} m from the CPU's after 2 s")
    assert np.allclose(*ends, rtol=0, atol=0.05)


@pytest.mark.parametrize("method", ["residual", "monitor", "specialists", "dpo", "ranked"])
def test_an_improved_planner_drives_as_on_the_cpu(demo, method, tmp_path):
    options = {"init": "learned"} if method in ("specialists", "dpo") else {} if method == "ranked" else {"base": "idm"}
    scenes, steps = ("city-train", 20) if method == "dpo" else (demo, 6000)
    options.update(steps=steps, settings={"evaluations": 0, "rows": 16}, device=DEVICE, progress=False)
    assert driving.train(method, scenes, out=tmp_path, **options)["stopped"] is None
    ends = []
    for device in ("cpu", DEVICE):
        planner, simulator = driving.load_planner(tmp_path, {"device": device}), driving.VectorSimulator(demo)
        for _ in range(10):
            simulator.step(planner.plan_batch([simulator.observe(row) for row in range(len(demo))]))
        ends.append(simulator.ego[:, :2].copy())
    assert np.allclose(*ends, rtol=0, atol=0.05)


def test_a_navsim_agent_is_moved_and_its_plan_comes_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "navsim.common.dataclasses", SimpleNamespace())
    for name, value in ({} if DEVICE == "cpu" else gpus.HAS_GPU).items():
        monkeypatch.setenv(name, value)
    driving.load_planner(agent := Agent(), {})
    assert agent.compute_trajectory(None).shape == (8, 3) and agent.seen == (DEVICE, DEVICE)


def test_the_distilled_scorer_scores_as_on_the_cpu():
    found = [driving.probe(pairs=32, limit=8, device=device)["range"] for device in ("cpu", DEVICE)]
    assert np.allclose(*found, atol=1e-2)


@pytest.mark.parametrize("kind", ["Siglip", "CLIP"])
def test_a_pretrained_scorer_embeds_as_on_the_cpu(tmp_path, kind):
    folder = write_tiny_model(tmp_path, kind)
    here, there = (load_pretrained(folder, device) for device in ("cpu", DEVICE))
    assert np.allclose(here.images(FRAMES), there.images(FRAMES), atol=1e-3)
    assert np.allclose(here.sentences(["the road is clear"]), there.sentences(["the road is clear"]), atol=1e-3)


def test_a_local_vlm_fills_in_its_form(tmp_path):
    question = Question([FRAMES[0]], "Drive.", ' {"throttle": ', "}", (', "steer": ', ', "brake": '))
    (answer,) = load_vlm(write_tiny_vlm(tmp_path), device=DEVICE)([question])
    assert read_control(answer) is not None, answer
