"""The rewards of written answers, by hand and in TRL's GRPOTrainer."""

import json
import warnings
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import peft
import pytest
import torch
import transformers

import driving
from driving.models.tuned_language import TunedLanguageModel
from driving.training.registry import ALGORITHMS
from tests.builders import mover, straight_scene
from tests.semantic.stand_ins import write_tiny_language_model
from tests.training.test_train import curve

SCENE = straight_scene([mover(26)], speed=8.0, steps=20)
BRAKING, COASTING = [[7, 0], [12, 0], [15, 0], [16, 0]], [[8, 0], [16, 0], [24, 0], [32, 0]]
ROW = {
    "id": "a",
    "truth": json.dumps({"cause": "vehicle ahead", "speed": "decelerate", "path": "follow"}),
    "keys": ["cause", "speed", "path", "waypoints"],
    "speed": 8.0,
    "route": [[5.0 * n, 0.0] for n in range(16)],
    "moment": SCENE.id,
    "may_ask": 2,
    "prompts": [{"role": "user", "content": "front"}],
    "view_texts": ["L", "R", "behind", "far", "before"],
}
BAD = ["", '{"cause": "none", "speed": "decelerate", "pa', "drive!", "{" * 5000, " " * 10**6 + "{}"]


def says(speed, waypoints=BRAKING, path="follow"):
    return json.dumps({"cause": "vehicle ahead", "speed": speed, "path": path, "waypoints": waypoints})


def earned(reward, completions, **changes):
    return reward(
        completions=completions, **{name: [one] * len(completions) for name, one in {**ROW, **changes}.items()}
    )


def test_alphadrives_rewards_by_hand():
    answers = [says("decelerate"), says("keep"), says("keep"), says("stop", path="left"), "hm"]
    assert earned(driving.accuracy_reward, answers) == [2, 1, 1, 0, 0]
    assert earned(driving.weighted_accuracy_reward, answers) == [1.8, 0.8, 0.8, 0, 0]
    assert earned(driving.diversity_reward, answers) == pytest.approx([0.4, 0.2, 0.2, 0.4, -0.4])
    assert earned(driving.diversity_reward, answers[::-1])[::-1] == earned(driving.diversity_reward, answers)
    assert earned(driving.format_reward, [answers[0], answers[0] + " and so on", '{"speed": "stop"}']) == [1, 0, 0]
    assert earned(driving.accuracy_reward, answers[:1], keys=["signs"]) == [None]


def test_consistency_needs_both_decisions_and_pdms_reads_the_waypoints_alone():
    answers = [says("decelerate"), says("keep"), says("decelerate", path="left"), says("keep", COASTING)]
    assert earned(driving.consistency_reward, answers) == [1, 0, 0, 1]
    pdms = driving.pdms_reward(driving.Scorer([SCENE]))
    *safe, crash = earned(pdms, answers)
    assert len(set(safe)) == 1 and safe[0] > 0.7 and crash == 0 and earned(pdms, answers[:1], moment=None) == [None]


def test_a_bad_answer_earns_the_least_and_changes_no_other_answers_reward():
    rewards = [driving.accuracy_reward, driving.weighted_accuracy_reward, driving.format_reward, driving.view_cost]
    rewards += [driving.commentary_reward, driving.consistency_reward, driving.pdms_reward(driving.Scorer([SCENE]))]
    for reward in rewards:
        assert earned(reward, [says("decelerate"), *BAD]) == [*earned(reward, [says("decelerate")]), *[0] * len(BAD)]
    assert earned(driving.diversity_reward, BAD) == [-0.4] * len(BAD)


def test_a_request_for_views_earns_what_follows_it_less_their_cost():
    prompts, look = [], '{"look": ["rear", "left", "zoom"]}'

    def answer(asked):
        prompts.extend(one.text for one in asked)
        return [says("decelerate") if "behind" in one.text else look for one in asked]

    accuracy, form = driving.after_views([driving.accuracy_reward, driving.format_reward], answer)
    answers = [look, look, '{"look": ["right"]}', says("keep")]
    assert earned(accuracy, answers) == [2, 2, 0, 1] and earned(form, answers) == [1, 1, 0, 1]
    assert prompts == ["front\nbehind\nL\nNow answer.", "front\nR\nNow answer."]
    assert earned(driving.view_cost, answers) == [-0.25, -0.25, -0.125, 0]
    assert earned(driving.format_reward, [look], may_ask=0) == [0]


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tiny_language_model("talker")

    def run(out, steps, scenes=(SCENE,), init="talker", weights=None, **settings):
        options = {"weights": weights, "workers": 1, "progress": False, "device": "cpu", "eval_scenes": [SCENE]}
        settings = {"evaluations": 0, "rows": 128, "tokens": 20, **settings}
        with warnings.catch_warnings(action="ignore"):
            return driving.train(
                "language", list(scenes), out=out, init=init, steps=steps, settings=settings, **options
            )

    return run


def chance_of_driving_on(run):
    """Of the whole right answer on an empty road, averaged over some speeds."""
    vlm, chances = TunedLanguageModel.load(Path(run, "policy.safetensors"), "cpu").vlm, []
    answer = vlm.tokenizer.encode('{"cause":"none","speed":"accelerate","path":"follow"}')
    for speed in np.arange(6.6, 9.5, 0.2):
        prompt = vlm.tokenizer.encode(f"Drive.<end>Speed {speed:.1f} of 14.0, go straight, junction x46.<end>")
        with vlm.precision():
            logits = vlm.model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].float()
        chances.append(logits.softmax(1)[range(len(answer)), answer].prod().item())
    return np.mean(chances)


def test_grpo_makes_an_unsure_model_choose_what_pays_and_peft_loads_the_result(train):
    """From the front, the two scenes look alike."""
    free, crossed = (straight_scene(its, speed=8.0, steps=4, id=str(len(its))) for its in ([], [mover(12, -14, vy=9)]))
    train("start", 800, [free, crossed], supervised=1, learning_rate=3e-3, cameras="front", routine=1, rows=400)
    settings = {"grpo_learning_rate": 2e-4, "grpo_routine": 1, "rows": 640}
    train("tuned", 640, [free], init="start", supervised=0, **settings)
    before, after = (chance_of_driving_on(run) for run in ("start", "tuned"))
    unread = curve("tuned", "unread_answers")
    assert after > before + 0.15 and unread[0] < unread[-1] < 320
    ours = TunedLanguageModel.load(Path("tuned/policy.safetensors"), "cpu").vlm.model.float()
    base = transformers.AutoModelForCausalLM.from_pretrained("talker", dtype=torch.float32)
    tokens = torch.arange(8)[None]
    untuned, exported = base(tokens).logits, peft.PeftModel.from_pretrained(base, "tuned/adapter")(tokens).logits
    assert (exported - ours(tokens).logits).abs().max() < 0.05 * (exported - untuned).abs().max()


def test_one_run_has_both_stages_with_every_reward_and_evaluates(train):
    settings = {"supervised": 0.5, "groups": 2, "answer": "waypoints", "views": 1, "evaluations": 1, "evaluated": 4}
    done = train("run", 32, weights={"pdms": 1, "diversity": 1, "commentary": 1}, **settings)
    names = {key for line in Path("run/curves.jsonl").read_text().splitlines() for key in json.loads(line)}
    rewards = {"accuracy", "diversity", "format", "commentary", "consistency", "pdms", "views"}
    assert done["steps"] == 32 and names >= {"loss/supervised", *(f"reward/{name}" for name in rewards)}
    assert done["evaluation"]["unread"] == 1 and done["evaluation"]["macro_f1"] == 0


def test_it_trains_on_a_dataset_and_keeps_its_prompts(train):
    driving.augment_scenes(
        [SCENE], "rows", commentary={"input": "text", "questions": "brake"}, validation=0, progress=False
    )
    train("run", 8, ["rows"], supervised=1)
    task = driving.load_planner("run").task
    assert task.instructions and task.questions == ("brake",)
    with pytest.raises(driving.InputError, match="a dataset fixes"):
        train("other", 8, ["rows"], views=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"comfort": 1}}, "no reward term 'comfort'"),
        ({"weights": {"pdms": 1}}, "answer=waypoints"),
        ({"input": "camera"}, "takes no pictures"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_folder(train, options, message):
    with pytest.raises(driving.InputError, match=message):
        train("run", 8, **options)
    assert not Path("run").exists()


@pytest.mark.parametrize(("shown", "layers"), [("text", 6), ("camera", 0)])
def test_only_the_default_text_model_loses_layers(tmp_path, shown, layers):
    driving.augment_scenes([SCENE], tmp_path, commentary=shown, validation=0, workers=1, progress=False)
    config = Mock(model=Mock(init=None), selection=Mock(scenes=tmp_path), settings={})
    assert ALGORITHMS["language"].config().defaults_for(config, 1)["layers"] == layers


def test_a_loss_that_is_not_finite_stops_the_run(train, monkeypatch):
    monkeypatch.setattr(
        "trl.SFTTrainer.compute_loss", lambda _, model, inputs, **__: model(inputs["input_ids"]).logits.sum() * np.nan
    )
    assert "not finite at step 0" in train("run", 64)["stopped"]
