from dataclasses import replace

import pytest

import driving
from tests.builders import mover, straight_scene
from tests.eval.viewer.planners import HOSTILE, Braking, Straight


@pytest.fixture(scope="session")
def scenes():
    """Drives of 5 s. In `crash` a car stands 30 m ahead, and `short` is too short to be scored."""
    hostile = straight_scene([mover(20)], kinds=[1], id=HOSTILE, steps=50)
    return [
        straight_scene([mover(40, 3.5, -8)], id="free", steps=50),
        straight_scene([mover(30), mover(20, 3.5, -8)], id="crash", steps=50),
        replace(hostile, tracks=replace(hostile.tracks, ids=["<img src=x>"])),
        straight_scene(id="raises", steps=50),
        straight_scene(id="short", steps=5),
    ]


@pytest.fixture(scope="session")
def run(scenes, tmp_path_factory):
    """Of a planner with a camera and a hostile name, which keeps straight on."""
    folder = tmp_path_factory.mktemp("runs") / "my run's $HOME"
    driving.bench(scenes, type(HOSTILE, (Straight,), {}), out=folder, progress=False)
    return folder


@pytest.fixture(scope="session")
def other_run(scenes, tmp_path_factory):
    """Of a planner that brakes, on two of the scenes."""
    folder = tmp_path_factory.mktemp("runs") / "other"
    driving.bench(scenes[:2], Braking, out=folder, progress=False)
    return folder
