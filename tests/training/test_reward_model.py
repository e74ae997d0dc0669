"""`train reward-model`, and GRPO against what it makes."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import driving
from driving.envs.observations import ObservationBuilder
from driving.models.files import REWARD_MODEL, read_checkpoint, write_checkpoint
from driving.models.loading import make_policy
from driving.rewards.learned import LearnedReward
from driving.rewards.reward import Reward, model_file
from driving.training.algorithms.reward_model import term_losses
from driving.training.data.moments import Moments
from tests.training.test_algorithms import PARKED, near_the_wanted_speed
from tests.training.test_generative import at_speed
from tests.training.test_route_networks import QUIET
from tests.training.test_train import curve

GROUPS = {"evaluations": 0, "groups": 8, "learning_rate": 1e-3}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("model"), {"batch_size": 8, "evaluations": 1}
    with pytest.warns(UserWarning, match="the evaluation is on"):
        return driving.train("reward-model", PARKED, out=out, steps=150, settings=settings, eval_scenes=PARKED, **QUIET)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, fitted):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(fitted["folder"], "Model")


def tune(scenes=PARKED, steps=5000, algorithm="grpo", **options):
    options = {"weights": {"Model": 1}, "network": "diffusion", "settings": GROUPS, **QUIET, **options}
    return driving.train(algorithm, scenes, out="run", steps=steps, **options)


def timid_start():
    torch.manual_seed(0)
    policy = make_policy("diffusion")
    policy.network.clean.bias.data[0] = -0.5
    policy.save_in(Path("timid"))
    return "timid"


def true_score(run, scenes=PARKED):
    return driving.bench(scenes, run, mode="one-shot", out="benched", overwrite=True, workers=1, progress=False)[
        "summary"
    ]["pdms"]


def test_the_loss_counts_other_terms_only_as_far_as_the_gates_pass():
    logits, terms = torch.full((1, 2, 2), math.log(3)), torch.tensor([[[0.5, 1.0], [0.0, 0.0]]])
    found = term_losses(logits, terms, torch.tensor([False, True]))
    either = math.log(4 / 3) + math.log(4)
    assert found.tolist() == pytest.approx([either / 4, either / 2])


def test_it_picks_better_plans_than_chance(fitted):
    found = fitted["evaluation"]
    assert found["by_chance"] + 0.15 < found["chosen"] <= found["best"]


def test_by_default_it_is_evaluated_in_the_city():
    done = driving.train("reward-model", PARKED, out="run", steps=1, settings={"batch_size": 4}, **QUIET)
    assert 0 < done["evaluation"]["error"] < 1 and done["evaluation"]["by_chance"] < done["evaluation"]["best"]


def test_it_knows_that_racing_is_uncomfortable():
    model = LearnedReward.load(model_file("Model"))
    seen, plans = ObservationBuilder(model)(driving.VectorSimulator(PARKED[1:])), [[at_speed(40), at_speed(2.5)]]
    racing, calm = model.terms(seen, np.array(plans))[0, :, model.reward.names.index("comfort")]
    assert racing < 0.5 < calm


def test_rl_on_it_raises_the_true_score_and_never_calls_the_scorer(monkeypatch):
    before = true_score(timid_start())
    with monkeypatch.context() as patch:
        patch.delattr(Moments, "prepared")
        tune(steps=250_000, init="timid")
    assert true_score("run") > before + 0.05


def test_rl_on_it_learns_from_a_dataset():
    driving.augment_scenes(PARKED[1:], "rows", validation=0, workers=1, progress=False)
    before = true_score(timid_start(), PARKED[1:])
    tune("rows", 250_000, init="timid")
    assert true_score("run", PARKED[1:]) > before + 0.05
    with pytest.raises(driving.InputError, match="a dataset has none"):
        tune("rows", preset="pdms", overwrite=True)


def test_a_camera_model_reads_no_boxes_or_map_and_tunes_a_vector_policy():
    driving.train(
        "reward-model",
        PARKED,
        out="camera",
        network="camera",
        steps=2,
        settings={"evaluations": 0, "batch_size": 4},
        **QUIET,
    )
    model, simulator = LearnedReward.load(model_file("camera")), driving.VectorSimulator(PARKED)
    seen, plans = ObservationBuilder(model)(simulator), np.tile(at_speed(3), (2, 1, 1, 1))
    images, features = {key[6:]: one for key, one in seen.items() if key.startswith("image.")}, simulator.features
    bare = model.prepare(
        features._replace(agents=0 * features.agents, segments=0 * features.segments), images, simulator.vehicles
    )
    assert np.array_equal(model(bare, plans), model(seen, plans)) and np.ptp(model(seen, plans)) > 0
    assert tune(weights={"camera": 1}, network="vector")["stopped"] is None


def test_its_weight_adds_it_to_a_preset_beside_a_users_term():
    reward = Reward("pdms", {near_the_wanted_speed: 3, "Model": 2})
    parts = {**dict.fromkeys(["ep", "ttc", "comfort", "nc", "dac"], np.ones(1)), str(Path("Model").absolute()): [0.25]}
    assert reward.total(reward.of_sub_scores(parts, np.array([[-1.0]]))) == pytest.approx(1 + 0.5 - 3)
    tune(preset="pdms", weights={near_the_wanted_speed: 3, "Model": 2})
    assert curve("run", "weighted/Model")[0] == pytest.approx(2 * curve("run", "reward/Model")[0])


def test_a_config_file_names_it_from_its_own_folder():
    Path("configs").mkdir()
    Path("configs/a.toml").write_text('[weights]\n"../Model" = 1\n')
    tune(weights=None, config="configs/a.toml")
    assert curve("run", "reward/Model")


def test_it_keeps_the_weights_that_it_was_trained_with():
    options = {"weights": {"progress": 0, "ttc": 0}, "settings": {"evaluations": 0, "batch_size": 4}, **QUIET}
    driving.train("reward-model", PARKED, out="calm", init="Model", steps=1, **options)
    model = LearnedReward.load(model_file("calm"))
    seen, plans = ObservationBuilder(model)(driving.VectorSimulator(PARKED[:1])), at_speed(2)[None, None]
    terms = dict(zip(model.reward.names, model.terms(seen, plans)[0, 0]))
    assert model(seen, plans).item() == pytest.approx(terms["comfort"] * terms["collision"] * terms["offroad"])


def test_a_run_is_refused_once_its_model_has_changed():
    tune()
    config, weights = read_checkpoint(path := Path("Model", REWARD_MODEL), "reward-model")
    write_checkpoint(path, "reward-model", config, {key: 2 * one for key, one in weights.items()})
    with pytest.raises(driving.InputError, match=REWARD_MODEL):
        tune(steps=20_000)


def test_a_model_that_names_code_does_not_run_it():
    Path("term.py").write_text("open('ran', 'w').close()\ndef term(step): return step.speed\n")
    config, weights = read_checkpoint(path := Path("Model", REWARD_MODEL), "reward-model")
    write_checkpoint(path, "reward-model", {**config, "weights": {"term.py:term": 1}}, weights)
    with pytest.raises(driving.InputError, match="damaged"):
        tune()
    assert not Path("ran").exists() and not Path("run/policy.safetensors").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "ppo"}, "Use grpo"),
        ({"init": "Model"}, "does not plan"),
        ({"preset": "default"}, "scores one whole plan"),
        ({"preset": "pseudo"}, "scores one whole plan"),
        ({"weights": {"Model": 1, "comfort": 2}}, "keeps the weights"),
        ({"weights": {"Model": 1, near_the_wanted_speed: 2}}, "--preset pdms"),
        ({"weights": {"Model": 0}}, "every reward 0"),
        ({"weights": {"Modle": 1}}, "a run of train reward-model"),
        ({"algorithm": "reward-model", "weights": None, "settings": {}}, "vector or camera"),
        ({"algorithm": "reward-model", "weights": None, "settings": {}, "preset": "carl"}, "pdms or epdms"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(driving.InputError, match=message):
        tune(**options)
