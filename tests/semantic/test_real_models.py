"""Models from the Hugging Face hub, and open_clip. They need the `vlm` extra; see `make test-models`."""

import json

import numpy as np
import pytest
import torch

import driving
from driving.models.pretrained import load_pretrained
from driving.models.scorer_names import SIGLIP
from driving.models.vlms import SMOL_VLM, Question, load_vlm
from driving.planners.vlm import VlmDriver
from tests.builders import mover, straight_scene

pytestmark = pytest.mark.models

OPEN_SIGLIP = "open_clip:hf-hub:timm/ViT-B-16-SigLIP"
SQUARES = np.broadcast_to(np.array([[220, 0, 0], [0, 0, 220]], np.uint8)[:, None, None], (2, 224, 224, 3)).copy()


def test_siglip_matches_pictures_with_their_sentences():
    model = load_pretrained(SIGLIP)
    cosines = model.images(SQUARES) @ model.sentences(["a plain red picture", "a plain blue picture"]).T
    assert cosines.argmax(0).tolist() == cosines.argmax(1).tolist() == [0, 1]


def test_the_built_in_scorer_takes_sentences_that_it_has_not_seen():
    goals = {"positive": "an empty road with lots of space", "negative": "a crash is about to happen"}
    assert driving.probe("distilled", pairs=100, **goals)["auc"] > 0.9


def test_a_local_vlm_sees_its_frame():
    red, blue = load_vlm(SMOL_VLM)([Question([square], "What colour is this?", ending=".") for square in SQUARES])
    assert "red" in red.lower() and "blue" in blue.lower()


def test_the_default_vlm_gives_a_control():
    seen = {"frame": SQUARES[:1], "situation": np.array([[5.0, 1, 20, 0]])}
    assert np.isfinite(VlmDriver().controls(seen, pytest.fail)).all()


def test_open_clip_with_real_weights_agrees_with_transformers():
    """The two hold the same SigLIP."""
    sentences, models = ["a plain red picture", "a plain blue picture"], (OPEN_SIGLIP, SIGLIP)
    ours, other = (one.images(SQUARES) @ one.sentences(sentences).T for one in map(load_pretrained, models))
    assert ours.argmax(0).tolist() == [0, 1] and np.allclose(ours, other, atol=0.01)


def test_a_vlm_that_was_never_tuned_answers_questions_in_whole_json():
    arguments = {"answer": "decisions", "questions": "brake", "views": 1}
    results = driving.bench([straight_scene(steps=11)], "vlm", planner_args={**arguments, "hz": 0.5}, progress=False)
    assert results["answers"]["texts"] >= 2 and results["answers"]["unread"] == 0


def test_smolvlm_takes_steps_of_both_stages_and_its_folder_drives(tmp_path):
    scenes = [straight_scene([mover(30), mover(-9, 3.5, 12)], steps=11)]
    settings = {"supervised": 0.5, "batch_size": 2, "groups": 1, "group_size": 2, "tokens": 6, "evaluations": 0}
    done = driving.train("language", scenes, out=tmp_path, init=SMOL_VLM, steps=4, settings={**settings, "views": 1})
    points = [json.loads(line) for line in (tmp_path / "curves.jsonl").read_text().splitlines()]
    assert done["stopped"] is None and points[0]["gradient_norm"] > 0 and "reward/views" in points[1]
    planner = driving.load_planner(tmp_path, {"hz": 0.5})
    assert driving.bench(scenes, planner, progress=False)["answers"]["exchanges"] == 1 and len(planner.cameras) == 5


def test_an_open_clip_model_embeds_as_its_library_does_and_can_be_tuned(tmp_path):
    import open_clip
    from PIL import Image
    from safetensors.torch import save_file

    model, _, prepare = open_clip.create_model_and_transforms("ViT-S-32")
    save_file(model.eval().state_dict(), tmp_path / "random weights.safetensors")
    name = f"open_clip:ViT-S-32:{tmp_path / 'random weights.safetensors'}"
    with torch.no_grad():
        pixels = torch.stack([prepare(Image.fromarray(square)) for square in SQUARES])
        images, sentences, _ = model(pixels, open_clip.tokenize(["a road"]))
    ours = load_pretrained(name)
    assert np.allclose(ours.images(SQUARES), images, atol=1e-5)
    assert np.allclose(ours.sentences(["a road"]), sentences, atol=1e-5)
    scenes, settings = [straight_scene([mover(60)])], {"small_updates": 1, "pairs": 4, "batch_size": 8}
    done = driving.train(
        "clip", scenes, out=tmp_path / "run", init=name, steps=2, settings=settings, eval_scenes=scenes
    )
    assert driving.probe(tmp_path / "run/tuned.safetensors", scenes, pairs=4)["auc"] == done["evaluation"]["tuned_auc"]
