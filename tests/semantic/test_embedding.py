"""A scorer's embedding as an observation."""

import numpy as np
import pytest

import driving
import driving.envs
from tests.builders import mover, straight_scene

SCENES = [straight_scene([mover(12, y)], speed=3.0, id=f"at-{y}", steps=20) for y in (0, -40)]


def first_embeddings(embedding):
    return [driving.envs.DriveEnv([scene], observation=embedding).reset(seed=0)[0] for scene in SCENES]


def test_an_environment_and_its_planner_show_the_embedding_of_the_scorers_own_view():
    embedding, shown = driving.Embedding(), []
    near, far = first_embeddings(embedding)
    frame = driving.Rasterizer(embedding.view, palette="natural").draw(SCENES[0])["semantic"]
    assert set(near) == {"ego", "agents", "segments", "route", "embedding"}
    assert np.allclose(near["embedding"], embedding({"semantic": frame[None]})[0], atol=1e-5)
    assert np.abs(near["embedding"] - far["embedding"]).max() > 1e-3
    planner = driving.envs.as_planner(lambda seen: shown.append(seen) or np.zeros((1, 2)), embedding)
    driving.bench(SCENES[:1], planner, progress=False)
    assert np.allclose(shown[0]["embedding"][0], near["embedding"], atol=1e-5)


def test_a_shuffled_embedding_is_a_real_one_of_any_frame():
    frames = {"semantic": np.random.default_rng(0).integers(256, size=(50, 64, 64, 3), dtype=np.uint8)}
    real, shuffled = driving.Embedding()(frames), driving.Embedding(shuffled=True)(frames)
    sources = np.abs(shuffled[:, None] - real).sum(-1).argmin(1)
    assert np.allclose(shuffled, real[sources]) and (sources == np.arange(50)).mean() < 0.2


def test_sac_without_agents_tells_scenes_apart_only_by_the_embedding(tmp_path):
    def inputs(name, **arguments):
        options = {"steps": 100, "settings": {"evaluations": 0}, "progress": False, "workers": 1}
        driving.train("sac", SCENES, out=tmp_path / name, network_args={"agents": 0, **arguments}, **options)
        planner, found = driving.load_planner(tmp_path / name), []
        act, planner.policy.act_repeatably = planner.policy.act_repeatably, lambda seen: found.append(seen) or act(seen)
        driving.bench(SCENES, planner, progress=False)
        return found[0]["flat"]

    assert (
        np.ptp(inputs("without"), axis=0).max() == 0
        and np.ptp(inputs("with", embedding="distilled"), axis=0).max() > 0.3
    )
    with pytest.raises(driving.InputError, match="shuffled needs an embedding"):
        inputs("wrong", shuffled=True)
