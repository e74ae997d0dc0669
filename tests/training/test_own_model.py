"""A user's own network: its arguments, its pretrained weights, and the way from real logs to a benchmark."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import driving
from driving import InputError
from driving.models.loading import make_policy
from tests.builders import straight_road, straight_scene
from tests.training.networks_under_test import Reader, Sampler
from tests.training.test_algorithms import ROADS, train
from tests.training.test_train import NETWORKS, curve, weights
from tests.training.test_train import train as train_on

EXAMPLE = f"{Path(__file__).parents[2] / 'examples/transformer.py'}:Transformer"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_arguments_are_stored_and_used_by_the_planner_and_by_init():
    train("il", 0.02, network_args={"width": 8, "gain": 3.0})
    network = driving.load_planner("run").network
    assert (network.gain, network.out.in_features) == (3.0, 8)
    with pytest.raises(InputError, match="differs in network_args"):
        train("il", 0.04, network_args={"width": 8, "gain": 2.0})
    train_on("ppo", ROADS, "tuned", steps=100, init="run", network=None)
    assert driving.load_planner("tuned").network.gain == 3.0
    with pytest.raises(InputError, match=r"depth.*--network-arg"):
        train("il", network_args={"depth": 2}, overwrite=True)
    with pytest.raises(InputError, match="stored as JSON"):
        train("il", network_args={"gain": torch.ones(1)}, overwrite=True)


def test_a_module_or_a_partial_never_loads_as_another_network():
    for network, gain in ((Reader(), 1.0), (functools.partial(Reader, gain=2.0), 2.0)):
        train("il", 0.02, network=network, overwrite=True)
        assert driving.load_planner("run").network.gain == gain
    train("il", 0.02, network=Reader(gain=5.0), overwrite=True)
    with pytest.raises(InputError, match="arguments were not given"):
        driving.load_planner("run")
    assert driving.load_planner("run", {"network_args": {"gain": 5.0}}).network.gain == 5.0


@pytest.mark.parametrize("form", ["plain.pt", "lightning.ckpt", "own.safetensors", "no value.pth"])
def test_init_loads_a_state_dict(form):
    state = Reader().state_dict()
    if form == "own.safetensors":
        save_file(state, form)
    elif form == "lightning.ckpt":
        torch.save({"epoch": 3, "state_dict": {f"model.module.{key}": one for key, one in state.items()}}, form)
    else:
        state = {key: one for key, one in state.items() if form == "plain.pt" or not key.startswith("value")}
        torch.save(state, form)
    train("ppo", 0.05, {"learning_rate": 1e-9}, init=form)
    assert all(torch.allclose(weights("run")[key], one, atol=1e-6) for key, one in state.items())
    assert curve("run", "kl_to_init")


def test_init_runs_no_pickle_and_takes_no_other_network():
    class Trap:
        def __reduce__(self):
            return open, ("ran", "w")

    torch.save({"out.weight": Trap()}, "trap.pt")
    torch.save(Reader(width=4).state_dict(), "narrow.pt")
    for file, message in (("trap.pt", "not a readable state dict"), ("narrow.pt", "does not fit the network")):
        with pytest.raises(InputError, match=message):
            train("ppo", init=file)
    assert not Path("ran").exists() and not Path("run").exists()


@pytest.mark.parametrize("name", ["il", "grpo", "ppo"])
def test_frozen_parameters_stay_frozen(name):
    network = Reader()
    network.body.requires_grad_(False)
    before = {key: one.clone() for key, one in network.state_dict().items()}
    train(name, 0.1, {"weight_decay": 0.1}, network=network)
    moved = {key.partition(".")[0] for key, one in weights("run").items() if not one.equal(before[key])}
    assert "out" in moved and "body" not in moved


def test_in_one_shot_every_pose_gets_a_gradient():
    settings = {"groups": 8, "group_size": 8, "learning_rate": 0.05}
    train_on("grpo", ROADS[1:], "run", settings, steps=30_000, preset="pdms", network=f"{NETWORKS}:Poses")
    gained = weights("run")["poses"][:, 0] - 3 * torch.arange(1, 9)
    assert (
        (gained.abs() > 0.05).all()
        and gained[-1] > 0
        and curve("run", "reward/total")[-1] > curve("run", "reward/total")[0]
    )


@pytest.mark.parametrize("preset", ["pdms", "pseudo"])
def test_a_users_term_joins_a_one_shot_preset(preset):
    def dawdle(telemetry):
        return -telemetry.speed

    road = [straight_scene(road_map=straight_road(30.0))]
    settings = {"groups": 8, "group_size": 4, "epochs": 2, "learning_rate": 0.1}
    train_on("grpo", road, "run", settings, steps=12_000, preset=preset, weights={dawdle: 0.5})
    scores = weights("run")["scores"]
    # Braking from 10 m/s at 1 m/s², its mean speed over 4 s is about 8.
    assert scores[0] - scores[1] > 0.7 and curve("run", "reward/dawdle")[-1] == pytest.approx(-8, abs=0.7)


def test_a_sampler_that_disagrees_with_its_density_is_refused():
    class Wrong(Sampler):
        def sample(self, inputs, n, generator):
            actions, trace, log_probs = super().sample(inputs, n, generator)
            return actions, trace, log_probs - 1

    with pytest.raises(InputError, match="differs from what its sample gave"):
        make_policy(Wrong)


@pytest.mark.parametrize("head", ["plan", "control"])
def test_the_examples_attention_and_dropout_leave_the_ratio_at_one(head):
    train("ppo", 0.05, {"learning_rate": 1e-12, "head": head}, network=EXAMPLE, network_args={"dropout": 0.5})
    assert max(curve("run", "kl")) < 1e-8 and max(curve("run", "clip_fraction")) == 0


@pytest.mark.parametrize("network", ["polyline", EXAMPLE])
def test_a_network_of_polylines_learns_from_a_dataset_that_has_them(demo, network):
    spec, quiet = make_policy(network).observation, {"workers": 1, "progress": False, "density": 5}
    driving.augment_scenes(demo[:1], "without", validation=0, **quiet)
    with pytest.raises(InputError, match="--observation history=10"):
        train_on("il", "without", "run", steps=1, network=network, eval_scenes=None)
    driving.augment_scenes(demo[:3], "rows", observation=spec, validation=0.4, **quiet)
    options = {"steps": 40, "network": network, "eval_scenes": ROADS[:1]}
    train_on("il", "rows", "run", {"batch_size": 32, "evaluations": 1}, **options)
    losses = curve("run", "loss/score")
    assert np.mean(losses[-10:]) < losses[0] and len(curve("run", "eval/validation_loss")) == 2


def test_the_validation_loss_is_that_of_the_evaluations_scenes():
    """It learns to slow down, which the driver of the other scene does not do."""
    for name, scenes in (("same", ROADS[1:]), ("other", ROADS[:1])):
        settings = {"batch_size": 32, "learning_rate": 0.03, "evaluations": 1}
        train_on("il", ROADS[1:], name, settings, steps=40, eval_scenes=scenes)
    same, other = (curve(name, "eval/validation_loss") for name in ("same", "other"))
    assert same[1] < same[0] and other[1] > other[0]


@pytest.mark.system
def test_the_example_goes_from_real_logs_to_the_score_of_a_benchmark(cli, data):
    logs, quick = [data / "av2", data / "scenarionet"], ["--subset", "train", "--set", "evaluations=1"]
    commands = {
        "il": ["--network", EXAMPLE, "--network-arg", "width=32", "--steps", 40, "--set", "batch_size=64"],
        "grpo": ["--init", "il", "--steps", 4000],
        "ppo": ["--init", "il", "--steps", 4000, "--perturb", 0.5],
    }
    for name, flags in commands.items():
        done = cli("train", name, *logs, *quick, *flags, "--out", name)
        assert done.returncode == 0 and "evaluation is on" not in done.stderr, done.stderr
        results = driving.bench(logs, name, subset="val", out=f"bench-{name}", workers=1, progress=False)
        for key in ("cls", "driving_score"):
            assert len(curve(name, f"eval/{key}")) == 2
            assert results["summary"][key] == pytest.approx(curve(name, f"eval/{key}")[-1], abs=1e-6)


def test_ppo_drives_fewer_rows_for_a_network_with_large_inputs():
    def rows(network, **settings):
        options = {"network": network, "settings": {"evaluations": 0, **settings}, "overwrite": True, "progress": False}
        driving.train("ppo", ROADS, out="run", steps=16, workers=1, **options)
        return json.loads(Path("run/driving-training.json").read_text())["config"]["settings"]["rows"]

    assert rows("camera") < 128 and rows("vector") == rows("camera", rows=768) == 768
