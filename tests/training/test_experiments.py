"""Held-out logs, perturbed starts, callbacks, trackers, ranks and the page."""

import json
import os
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import torch

import driving
import driving.envs
from driving.models.files import read_checkpoint
from driving.scene.perturbation import perturbed_start
from driving.scene.subsets import subset_of
from tests.builders import straight_road, straight_scene
from tests.training.test_algorithms import ROADS, train
from tests.training.test_train import NETWORKS, curve, weights
from tests.training.test_train import train as train_on

NAMES = [f"log-{n}" for n in range(40)]
HELD = [name for name in NAMES if subset_of(name) == "val"][:1]
KEPT = [name for name in NAMES if subset_of(name) == "train"][:2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def logs(names):
    """The held-out log is known by its speed."""
    return [replace(straight_scene(id=name, speed=20 if name in HELD else 5, steps=20), log=name) for name in names]


@pytest.mark.parametrize("subset", [None, "train"])
def test_training_on_logs_evaluates_on_those_that_it_holds_out(subset):
    speeds = []

    def watch(telemetry):
        speeds.append(telemetry.speed.max())
        return 0 * telemetry.speed

    options = {"eval_scenes": None, "subset": subset, "steps": 1000, "weights": {watch: 1}}
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        done = train_on("ppo", logs(KEPT + HELD), "run", {"evaluations": 2, "horizon": 8}, **options)
    first = json.loads(Path("run/curves.jsonl").read_text().splitlines()[0])
    assert max(speeds) < 12 and first["steps"] == 0 and "eval/cls" in first and len(curve("run", "eval/cls")) == 3
    results = driving.bench(logs(KEPT + HELD), "run", subset="val", out="bench", workers=1, progress=False)
    assert [scene["id"] for scene in results["scenes"]] == HELD
    assert results["summary"]["cls"] == pytest.approx(done["evaluation"]["cls"], abs=1e-9)


def test_one_shot_training_evaluates_its_own_score():
    scenes = [replace(straight_scene(id=name, road_map=straight_road(30.0)), log=name) for name in KEPT + HELD]
    done = train_on("grpo", scenes, "run", {"evaluations": 1}, steps=2000, preset="pdms", eval_scenes=None)
    results = driving.bench(scenes, "run", mode="one-shot", subset="val", out="bench", workers=1, progress=False)
    assert 0 < done["evaluation"]["pdms"] == pytest.approx(results["summary"]["pdms"], abs=1e-9)


def test_it_warns_if_it_evaluates_on_what_it_trains_on():
    with pytest.warns(UserWarning, match="on 2 of the logs that it trains on"):
        train_on("il", logs(KEPT), "run", {"evaluations": 1, "batch_size": 8}, steps=2)
    assert "some of which it trains on" in Path("run/report.html").read_text()


@pytest.mark.parametrize("name", ["grpo", "ppo", "sac"])
def test_perturbed_starts_reach_the_rollouts(name):
    def widest(perturb):
        offsets = []

        def watch(telemetry):
            offsets.append(np.abs(telemetry.offset).max())
            return 0 * telemetry.offset

        train(name, 0.02, weights={watch: 1}, perturb=perturb, overwrite=True)
        return offsets[0]

    assert widest(0) < 0.01 and 0.3 < widest(1) < 1.8


def test_imitation_from_perturbed_starts_learns_to_steer_back():
    settings = {"batch_size": 128, "learning_rate": 1e-3, "rows": 64}
    train_on("il", [straight_scene(steps=15)], "run", settings, steps=150, network="vector", perturb=1)
    planner = driving.load_planner("run")
    for left in (-0.8, 0.8):
        start = perturbed_start(straight_scene(), [left, 0, 0, 0])
        assert planner.plan(driving.VectorSimulator([start]).observe()).poses[3, 1] * left < -0.1


def test_a_callback_sees_each_point_and_may_stop_the_run():
    points = []

    def note(point):
        points.append(point)
        Path("notes.txt").write_text(str(len(points)))
        return point["steps"] < 1500

    done = train("ppo", 0.5, callback=note)
    assert "callback" in done["stopped"] and 1500 <= done["steps"] < 2000
    assert [point["steps"] for point in points] == curve("run", "steps") and "reward/total" in points[-1]
    assert read_checkpoint(Path("run/policy.safetensors"), "policy")[0]["steps"] == done["steps"]
    assert "Stopped." in Path("run/report.html").read_text()
    assert train("ppo", 0.5)["steps"] >= 5000 and "Finished." in Path("run/report.html").read_text()


def test_the_page_shows_the_start_the_shares_and_that_it_is_running():
    pages = []

    def read(point):
        if Path("run/report.html").exists():
            pages.append(Path("run/report.html").read_text())

    def odd(telemetry):
        return -0.3 + 0 * telemetry.speed

    odd.__name__ = "<b>odd"
    options = {"weights": {odd: 2}, "callback": read, "eval_scenes": logs(HELD)}
    train("ppo", 0.2, {"evaluations": 1}, **options)
    page = Path("run/report.html").read_text()
    assert "Running." in pages[0] and "refresh" in pages[0] and "refresh" not in page and "At the start" in page
    assert "<b>odd" not in page and "<th>&lt;b&gt;odd</th><td>-0.6</td>" in page
    last = json.loads(Path("run/curves.jsonl").read_text().splitlines()[-1])
    assert sum(value for key, value in last.items() if key.startswith("weighted/")) == pytest.approx(
        last["reward/total"]
    )


def test_an_unknown_tracker_is_refused():
    with pytest.raises(driving.InputError, match=r"unknown tracker 'wnadb'.*wandb"):
        train("il", log="wnadb")


@pytest.mark.system
def test_wandb_gets_the_curves(cli, monkeypatch):
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_DIR": "."}.items():
        monkeypatch.setenv(name, value)
    driving.save_scene(ROADS[0], "a.scene.npz")
    done = cli(*command("il", 3), "--out", "run", "--log", "wandb")
    assert done.returncode == 0, done.stderr
    (stored,) = Path("wandb").glob("offline-*/*.wandb")
    assert b"loss/plan" in stored.read_bytes() and any(Path("run/tensorboard").iterdir())


def command(algorithm, steps, **settings):
    settings = {"evaluations": 0, "rows": 16, "batch_size": 64, "learning_rate": 0.01, **settings}
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    return ["train", algorithm, "a.scene.npz", "--network", f"{NETWORKS}:Smooth", "--steps", str(steps), *flags]


def launcher(name):
    """Both meet on loopback."""
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    # Without MPI, `accelerate launch` starts several processes only as --multi_gpu, which also runs on CPUs.
    accelerate = f"accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}"
    return [sys.executable, "-m", *(torchrun if name == "torchrun" else accelerate).split(), "-m", "driving"]


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "algorithm", "steps", "settings"),
    [
        ("accelerate", "il", 10, {}),
        ("torchrun", "grpo", 3000, {"shards": 2, "groups": 8, "horizon": 10, "scouting": 5}),
        ("torchrun", "ppo", 9000, {"shards": 2, "horizon": 100, "keep": 0.5, "batch_size": 512}),
    ],
)
def test_two_ranks_make_the_updates_of_one(cli, name, algorithm, steps, settings):
    driving.save_scene(ROADS[0], "a.scene.npz")
    flags = [*command(algorithm, steps, **settings), "--device", "cpu"]
    assert cli(*flags, "--workers", 1, "--out", "one").returncode == 0
    done = subprocess.run([*launcher(name), *flags, "--out", "two"], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and done.stdout.count("steps in") == 1, done.stderr
    torch.manual_seed(0)
    from tests.training.networks_under_test import Smooth

    first, one, two = Smooth().state_dict(), weights("one"), weights("two")
    assert max((one[key] - two[key]).abs().max() for key in one) < 1e-4
    assert 0.01 < max((one[key] - first[key]).abs().max() for key in one) < 0.5


@pytest.mark.system
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank_ends_the_run_with_a_message_and_it_resumes(rank):
    driving.save_scene(ROADS[0], "a.scene.npz")
    settings, resume = {"horizon": 8, "checkpoint_seconds": 0.05}, Path("run/resume.safetensors")

    def launch(steps):
        return [*launcher("torchrun"), *command("ppo", steps, **settings), "--device", "cpu", "--out", "run"]

    with subprocess.Popen(launch(10**9), stderr=subprocess.PIPE, text=True) as process:
        while not resume.exists() and process.poll() is None:
            time.sleep(0.1)
        ranks = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        os.kill(int(ranks[rank]), signal.SIGKILL)
        said = process.communicate(timeout=60)[1]
    assert process.returncode != 0 and "Stopped: a rank was lost" in said and "Repeat the command" in said
    steps = read_checkpoint(resume, "training")[0]["steps"]
    done = subprocess.run(launch(steps + 512), capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and f"Resuming from step {steps:,}" in done.stderr
    assert curve("run", "steps")[-1] == steps + 512


def test_compare_pools_seeds(cli):
    scenes = [replace(scene, log=scene.id) for scene in ROADS]

    def bench(name, push, **options):
        planner = type("Steady", (), {"plan": lambda _, seen: driving.Control(push, 0.0)})
        return driving.bench(scenes, planner, out=name, workers=1, progress=False, **options)["summary"]["cls"]

    a, b = (
        [bench(f"{name}-{n}", push) for n, push in enumerate(its)] for name, its in (("a", (-3, -1)), ("b", (0, 1)))
    )
    for runs in ((["a-0", "a-1"], ["b-0", "b-1"]), ("a-0,a-1", "b-*")):
        (found,) = driving.compare(*runs)
        assert found["differences"]["cls"]["difference"] == pytest.approx(np.mean(b) - np.mean(a)) and a[0] != a[1]
        assert found["differences"]["cls"]["scenes"] == 2 and f"{b[0]:.4g}, {b[1]:.4g}" in found["notes"][-1]
    assert "pools 2 seeds" in cli("compare", "a-0", "b-0,b-1").stdout
    bench("moved", 0, perturb=1)
    for seeds, message in (("a-0,moved", "differ in perturb"), ("a-0,a-0", "each run once")):
        with pytest.raises(driving.InputError, match=message):
            driving.compare("b-0", seeds)


def test_perturbed_starts_in_a_benchmark_move_the_planner_and_not_the_human(demo):
    def bench(name, **options):
        results = driving.bench(demo[:2], "constant-velocity", out=name, workers=1, progress=False, **options)
        return [[scene[part] for scene in results["scenes"]] for part in ("scores", "human")]

    plain, moved, again = bench("plain"), bench("moved", perturb=1), bench("again", perturb=1, batch_size=1)
    assert moved == again and moved[0] != plain[0] and moved[1] == plain[1]
    with pytest.raises(driving.InputError, match="differs in perturb"):
        bench("moved", perturb=2)


def test_a_subset_is_the_same_logs_in_every_command():
    for scene in logs(KEPT + HELD):
        driving.save_scene(replace(scene, steps=100), f"logs/{scene.id}.scene.npz")
    quiet = {"workers": 1, "progress": False}
    driving.convert("logs", "store", **quiet)
    for source in ("logs", "store"):
        for subset, wanted in (("train", KEPT), ("val", HELD)):
            assert sorted(scene.id for scene in driving.load_scenes(source, subset=subset)) == sorted(wanted)
    assert driving.envs.DriveEnv("logs", subset="val").reset()[1]["scene_id"] == HELD[0]
    driving.augment_scenes("logs", "rows", mix={"logged": 1}, density=1, **quiet)
    assert set(pyarrow.parquet.read_table("rows/validation")["scene_id"].to_pylist()) == set(HELD)
