import numpy as np
import pytest

import driving
from driving.planners.builtin import LogReplay
from driving.scene.files import scene_hash
from tests.builders import write_av2_forecasting


def test_seeded(demo):
    again, other = driving.load_scenes("demo", only="*002"), driving.load_scenes("demo", limit=1, seed=1)
    assert scene_hash(again[0]) == scene_hash(demo[2]) and not np.allclose(other[0].ego, demo[0].ego)


def test_the_generated_human_drives_lawfully():
    scenes = driving.load_scenes("demo", limit=24, seed=5)
    simulator = driving.VectorSimulator(scenes)
    while not simulator.done.all():
        simulator.step([LogReplay().plan_privileged(scene, simulator.rollout(i)) for i, scene in enumerate(scenes)])
    scores = [driving.score_rollout(scene, simulator.rollout(i)) for i, scene in enumerate(scenes)]
    assert np.mean([found["cls"] for found in scores]) > 0.9 and not any(found["ds_red_light"] for found in scores)
    assert all(len(scene.signals.lane) for scene in scenes)
    assert {0, 1} <= {kind for scene in scenes for kind in scene.tracks.kind}


def test_a_repeated_log_is_named_not_counted_twice(tmp_path):
    write_av2_forecasting(tmp_path / "a")
    write_av2_forecasting(tmp_path / "b")
    with pytest.warns(UserWarning, match="repeats"):
        assert len(driving.load_scenes(tmp_path)) == 1
