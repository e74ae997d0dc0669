"""The endless supply of scenes for training."""

from collections import Counter

import numpy as np
import pytest

from driving.scenarios.loader import Loader
from driving.scenarios.stream import SceneStream, scene_sources
from tests.builders import straight_scene


@pytest.mark.parametrize(("focus", "share"), [(0.0, 0.2), (0.5, 0.6)])
def test_focus_goes_to_the_family_that_fails(focus, share):
    scenes = [straight_scene(id=f"{log}{n}", log=log) for log in "abcde" for n in range(2)]
    stream, drawn = SceneStream(scenes, np.random.default_rng(0), focus), Counter()
    for _ in range(2000):
        scene = stream.draw()
        stream.note(scene, scene.id == "a0")
        drawn[scene.id] += 1
    assert [drawn["a0"] / 2000, drawn["a1"] / 2000] == pytest.approx([share / 2] * 2, abs=0.04)


def test_a_pass_has_each_moment_once_and_builds_a_scene_for_several(monkeypatch):
    moments, built, build = scene_sources("suite:demo", one_shot=True, limit=60), [], Loader.build
    monkeypatch.setattr(Loader, "build", lambda self, ref: built.append(ref.key) or build(self, ref))
    stream = SceneStream(moments, np.random.default_rng(0))
    drawn = [stream.draw(fresh=True).id for _ in moments]
    assert sorted(drawn) == sorted(ref.id for ref in moments) != drawn
    assert 1 < len(set(built)) <= len(built) <= 10
