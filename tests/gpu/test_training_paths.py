"""Every path of training that uses a GPU, each with its speed. `make test-gpu` runs them.

With DRIVING_TEST_DEVICE=cpu they run without one, which tests only the tests.
"""

import math
import os
import subprocess

import pytest
import torch

import driving
from driving.training.common.logger import Logger
from driving.training.common.optimiser import Optimiser
from tests.semantic.test_training import SCENES
from tests.training.test_algorithms import CASES, ONE_EACH, ROADS, train
from tests.training.test_experiments import command, launcher
from tests.training.test_own_model import EXAMPLE
from tests.training.test_train import curve, weights

pytestmark = pytest.mark.gpu
DEVICE = os.environ.get("DRIVING_TEST_DEVICE", "cuda")
ON_A_GPU = [name for name, case in CASES.items() if case.algorithm not in ("traffic", "selfplay")]
MIXED = [name for name in ON_A_GPU if CASES[name].algorithm in ("il", "grpo", "ppo", "dpo", "specialists")]
PLANNERS = [name for name in ONE_EACH if name in ON_A_GPU and name != "clip"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    assert DEVICE == "cpu" or torch.cuda.is_available(), "torch finds no GPU"
    monkeypatch.chdir(tmp_path)


def report(name, done):
    print(f"\n{name} on {DEVICE}: {done['steps'] / done['seconds']:,.0f} steps a second")
    assert done["stopped"] is None


@pytest.mark.parametrize(
    ("name", "precision"), [*((name, "float32") for name in ON_A_GPU), *((name, "bfloat16") for name in MIXED)]
)
def test_each_algorithm_learns_and_resumes(name, precision):
    settings = {"precision": precision} if name in MIXED else {}
    train(name, 1.0, settings, device=DEVICE)
    report(f"{name} in {precision}", done := train(name, 1.1, settings, device=DEVICE))
    CASES[name].check(done["folder"], done)


@pytest.mark.parametrize("name", [name for name in ON_A_GPU if CASES[name].has_ratio])
def test_the_probability_ratio_starts_at_one(name, monkeypatch):
    seen = []
    monkeypatch.setattr(Logger, "log_ratios", lambda _, log_ratios, clip: seen.append(log_ratios.detach()))
    train(name, 0.2, device=DEVICE)
    assert len(seen[0]) > 10 and (seen[0].exp() - 1).abs().max() < 1e-4


@pytest.mark.parametrize("name", PLANNERS)
def test_a_run_resumes_on_another_device(name):
    steps = [train(name, 0.15 * n, device=device)["steps"] for n, device in enumerate((DEVICE, "cpu", DEVICE), 1)]
    assert steps[0] < steps[1] < steps[2]


@pytest.mark.parametrize("name", [name for name in PLANNERS if name != "language"])  # TRL takes its steps
def test_a_loss_that_is_not_finite_stops_the_run_at_once(name, monkeypatch):
    step, updates = Optimiser.step, []

    def doomed(optimiser, losses, *rest, **named):
        updates.append(math.nan if len(updates) == 5 else 1.0)
        step(optimiser, {key: updates[-1] * loss for key, loss in losses.items()}, *rest, **named)

    monkeypatch.setattr(Optimiser, "step", doomed)
    done = train(name, device=DEVICE, **({"network": "vocabulary"} if name in ("il", "grpo", "ppo") else {}))
    assert "the loss is not finite" in done["stopped"] and len(updates) == 6


def test_sac_learns_from_a_teacher():
    settings = {"rows": 4, "batch_size": 16, "evaluations": 0, "guided": 10, "hold": 2}
    options = {"teacher": "idm", "settings": settings, "device": DEVICE, "workers": 1, "progress": False}
    report("sac with a teacher", driving.train("sac", SCENES, out="run", steps=600, **options))
    assert curve("run", "teacher/labels")[-1] == 300 and curve("run", "loss/margin")


@pytest.mark.parametrize("synchronous", [True, False])
def test_a_semantic_reward_is_scored_during_training(synchronous):
    options = {"weights": {"semantic": 1}, "semantic": {"synchronous": synchronous, "device": DEVICE}}
    options |= {"settings": {"rows": 8, "batch_size": 64, "evaluations": 0}, "workers": 1, "progress": False}
    options["callback"] = lambda point: not point.get("semantic/coverage")  # the scorer's process is slow to start
    driving.train("ppo", SCENES, out="run", minutes=1, device=DEVICE, **options)
    assert max(curve("run", "semantic/coverage")) > 0


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "network", ["vocabulary", "path-speed", "diffusion", "tokens", "vector", "polyline", "camera", EXAMPLE]
)
def test_each_network_trains_and_drives_as_on_the_cpu(demo, network, precision):
    options = {"device": DEVICE, "workers": 2, "progress": False}
    settings = {"evaluations": 0, "precision": precision, "rows": 32, "batch_size": 128}
    report("il", driving.train("il", demo, out="il", network=network, steps=20, settings=settings, **options))
    # A ratio of 32 tokens moves sooner than that of one action, and here only a mismatch is to move it.
    gently = {**settings, "learning_rate": 3e-5} if network == "tokens" else settings
    report("ppo", driving.train("ppo", demo, out="ppo", init="il", steps=3000, settings=gently, **options))
    one_shot = {"preset": "pdms", "steps": 4000, "settings": settings}
    report("grpo", driving.train("grpo", demo, out="grpo", init="il", **one_shot, **options))
    assert curve("ppo", "clip_fraction")[0] < 0.2 and all(one.isfinite().all() for one in weights("ppo").values())
    judged = {"mode": "one-shot", "workers": 1, "progress": False}
    benched = [
        driving.bench(demo[:1], "il", planner_args={"device": one}, out=f"on {n}", **judged)
        for n, one in enumerate(("cpu", DEVICE))
    ]
    assert benched[1]["counts"]["ok"] > 0 and benched[1]["summary"] == pytest.approx(benched[0]["summary"], abs=0.01)


@pytest.mark.skipif(DEVICE != "cpu" and torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_two_ranks_train():
    driving.save_scene(ROADS[0], "a.scene.npz")
    flags = [*command("ppo", 4000, precision="bfloat16"), "--device", DEVICE, "--out", "run"]
    done = subprocess.run([*launcher("torchrun"), *flags], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and curve("run", "steps")[-1] >= 4000, done.stderr
