"""Tuning a scorer, SAC and its guidance, and semantic terms in every trainer."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import driving
from driving.models import flat
from driving.models.pretrained import load_pretrained
from driving.rewards.presets import TERMS
from driving.training.algorithms.sac import guidance_loss, margin_loss
from tests.builders import drive, mover, straight_scene
from tests.semantic.stand_ins import write_tiny_model

QUIET = {"workers": 1, "progress": False, "device": "cpu"}
SCENES = [straight_scene([mover(25 + 10 * n), mover(30, -4)], [0, 1], speed=5.0, id=f"s{n}") for n in range(3)]


def curves(folder):
    return [json.loads(line) for line in (Path(folder) / "curves.jsonl").read_text().splitlines()]


def test_guidance_losses_by_hand():
    teacher, taken = torch.tensor([[3.0, 1.0], [0.0, 2.0]], requires_grad=True), torch.zeros(2, 2, requires_grad=True)
    loss = margin_loss(teacher, taken, 2.0, two_sided=True)
    loss.backward()
    assert loss.item() == (1 + 4) / 2 + (1 + 0) / 2 and taken.grad is None
    assert margin_loss(teacher, taken, 2.0, two_sided=False).item() == 4 / 2 + 1 / 2
    log_probs, advantages = torch.tensor([-1.0, -2.0, -3.0]), torch.tensor([2.0, -1.0, 50.0])
    assert guidance_loss(log_probs, advantages, 2.0).item() == pytest.approx((np.e + 20 * 3) / 2)
    assert guidance_loss(log_probs, -advantages.abs(), 2.0).item() == 0


def test_actions_and_controls_are_inverses():
    torch.manual_seed(0)
    actions, seen = torch.rand(50, 2) * 2 - 1, 0.5 + 0.1 * torch.rand(50, flat.SIZE)
    seen[:, 1] = 0.0  # not accelerating, so that no control is beyond the pedals
    assert torch.allclose(flat.as_actions(flat.as_controls(actions, seen), seen), actions, atol=1e-4)


def slowly(telemetry):
    return -np.abs(telemetry.speed - 1.0)


class Braker:
    def plan(self, observation):
        return driving.Control(-4.0 if observation.speed > 1 else 0.0, 0.0)


@pytest.mark.parametrize("teacher", [None, Braker])
def test_sac_learns_to_slow_down(tmp_path, teacher):
    scene, settings = straight_scene(speed=8.0, steps=30), {"rows": 8, "batch_size": 64, "steps_an_update": 8}
    options = {"weights": {slowly: 1, "progress": 0}, "settings": {**settings, "evaluations": 0}, "teacher": teacher}
    driving.train("sac", [scene], out=tmp_path, steps=4000, **options, **QUIET)
    planner = driving.planners.loading.load_planner(str(tmp_path), {})
    assert abs(drive(scene, lambda seen: planner.plan_batch([seen])[0]).ego[-1, 3]) < 2.5
    assert any("loss/margin" in point for point in curves(tmp_path)) == (teacher is not None)


def test_sac_copies_a_planner_where_the_reward_does_not_care(tmp_path):
    scene, settings = straight_scene(speed=8.0, steps=30), {"rows": 8, "batch_size": 64, "steps_an_update": 16}
    weights = {**dict.fromkeys(TERMS, 0), "red_light": 1}
    speeds = []
    for weight in (30, 0):
        own = {"evaluations": 0, "imitation_weight": weight, "margin_weight": 0, "guidance_weight": 0}
        options = {"out": tmp_path / str(weight), "weights": weights, "settings": {**settings, **own}}
        done = driving.train("sac", [scene], steps=2400, teacher=Braker, **options, **QUIET)
        planner = driving.planners.loading.load_planner(done["folder"], {})
        speeds.append(drive(scene, lambda seen, planner=planner: planner.plan_batch([seen])[0]).ego[-1, 3])
    assert speeds[0] < 3 < 5 < speeds[1]


def test_the_expert_and_a_planner_that_returns_plans_teach(tmp_path):
    for teacher in ("expert", "idm"):
        settings = {"rows": 4, "batch_size": 16, "evaluations": 0, "guided": 10, "hold": 2}
        done = driving.train(
            "sac", SCENES, out=tmp_path / teacher, steps=600, teacher=teacher, settings=settings, **QUIET
        )
        assert done["faults"] == {} and curves(done["folder"])[-1]["teacher/labels"] == 300


@pytest.mark.parametrize("algorithm", ["ppo", "grpo", "sac"])
def test_a_synchronous_run_repeats_and_depends_on_the_semantic_weight(tmp_path, algorithm):
    def weights_after(name, weight):
        small = {
            "rows": 8,
            "batch_size": 64,
            "evaluations": 0,
            **({"hold": 2} if algorithm == "sac" else {"horizon": 20}),
        }
        options = {"weights": {"semantic": weight, "found_rl": weight}, "semantic": {"synchronous": True}}
        driving.train(algorithm, SCENES, out=tmp_path / name, steps=400, settings=small, **options, **QUIET)
        assert curves(tmp_path / name)[-1]["semantic/coverage"] == 1
        return (tmp_path / name / "policy.safetensors").read_bytes()

    assert weights_after("a", 50) == weights_after("b", 50) != weights_after("c", 0)


@pytest.mark.system
def test_a_config_file_trains_with_the_worker_and_the_policy_needs_no_vlm(cli, tmp_path):
    text = "rows = 16\r\nEvaluations = 0\r\n[Weights]\r\nVLM_RL = 0.1\r\n[Semantic]\r\nTop_Speed = 9\r\n"
    (tmp_path / "my reward.toml").write_text(text, encoding="utf-8-sig", newline="")
    driving.save_scene(SCENES[0], tmp_path / "a.scene.npz")
    done = cli("train", "ppo", "a.scene.npz", "--config", "my reward.toml", "--out", "run", "--steps", 20_000)
    assert done.returncode == 0, done.stderr
    points = curves(tmp_path / "run")
    assert max(point["semantic/coverage"] for point in points) > 0 and any("semantic/lag" in point for point in points)
    script = "import sys; sys.modules.update(transformers=None, open_clip=None); import driving; "
    script += "assert driving.bench(driving.load_scenes('a.scene.npz'), 'run')['counts']['ok'] == 1"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_scorer_is_tuned_distilled_resumed_and_takes_new_sentences(tmp_path, tiny_siglip):
    settings = {"small_updates": 12, "batch_size": 64, "pairs": 24, "rows": 32, "evaluations": 0, "distillation": 0.1}
    options = {"out": tmp_path, "init": tiny_siglip, "settings": settings, "eval_scenes": SCENES[2:], **QUIET}
    driving.train("clip", SCENES[:2], steps=2, **options)
    done = driving.train("clip", SCENES[:2], steps=30, **options)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["auc"] == done["evaluation"]["auc"] > 0.9 and metrics["zero_shot_auc"] < 0.8
    assert driving.probe(tmp_path, SCENES[2:], pairs=24)["auc"] == pytest.approx(metrics["auc"], abs=0.02)
    assert driving.probe(tmp_path / "tuned.safetensors", SCENES[2:], pairs=24)["auc"] == metrics["tuned_auc"]
    new = driving.probe(tmp_path, SCENES[2:], pairs=24, positive="the lane is clear", negative="a crash ahead")
    assert new["range"] != driving.probe(tmp_path, SCENES[2:], pairs=24)["range"]


def test_a_clip_in_transformers_embeds_as_its_own_forward_does(tmp_path):
    import transformers

    folder, frames = (
        write_tiny_model(tmp_path, "CLIP"),
        np.random.default_rng(0).integers(0, 255, (2, 224, 224, 3), "u1"),
    )
    inputs = transformers.AutoProcessor.from_pretrained(folder).image_processor(list(frames), return_tensors="pt")
    theirs = transformers.CLIPModel.from_pretrained(folder)(torch.tensor([[5, 0]]), **inputs).image_embeds
    assert np.allclose(load_pretrained(folder).images(frames), theirs.detach(), atol=1e-5)
    assert load_pretrained(folder, size=64).images(frames[:, :64, :64]).shape == theirs.shape


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("ppo --scorer distilled", "no semantic term has a weight"),
        ("ppo --teacher expert", "only sac has a --teacher"),
        ("grpo --preset pdms --reward vlm_rl=1", "has no part in pdms"),
        ("clip --init distilled", "tuned already"),
        ("clip --set view=lidar", "birdseye or camera"),
        ("sac --init learned", "not trained by sac"),
    ],
)
def test_what_would_do_nothing_is_refused(cli, tmp_path, arguments, named):
    done = cli("train", *arguments.split(), "--out", "run")
    assert done.returncode == 2 and named in done.stderr and not (tmp_path / "run").exists()
