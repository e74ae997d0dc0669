import json
import subprocess
import sys

import numpy as np
import pytest

import driving
from driving.eval.modes.pseudo.traffic import FrameTraffic
from driving.leaderboards.board_options import scorer_versions
from driving.models.selfplay_files import SHIPPED
from driving.models.traffic_files import traffic_config
from tests.builders import COAST, drive, mover, straight_scene, two_lanes

BRAKE = driving.Control(-5.0, 0.0)


def test_it_starts_as_logged_and_passes_a_parked_ego_where_idm_waits():
    scene = straight_scene([mover(-40.0, vx=7.0)], speed=0.0, road_map=two_lanes(), steps=200)
    waiting, passing = (drive(scene, BRAKE, traffic).agents for traffic in ("idm", "selfplay"))
    states = passing.states[0, passing.valid[0]]
    np.testing.assert_allclose(states[0], scene.tracks.states[0, scene.start], atol=0.01)
    beside = np.abs(states[:, 0] - scene.vehicle.centre_offset) < 4.6
    assert waiting.states[0, :, 0].max() < 0 and states[-1, 0] > 25
    assert 2.2 < states[beside, 1].min() < states[:, 1].max() < 4.5 and abs(states[-1, 1]) < 1.5


def test_a_style_needs_no_training():
    scene = driving.load_scenes("suite:city", limit=1)[0]
    speeds = []
    for traffic in ("selfplay:progress=0.3", "selfplay: Progress = 6,"):
        simulator = driving.VectorSimulator([scene], traffic=traffic)
        for _ in range(60):
            simulator.step([BRAKE])
        agents = simulator.rollout().agents.select(scene.script.background)
        speeds.append(np.hypot(*agents.states[agents.valid][:, 3:].T).mean())
    assert speeds[1] > speeds[0] + 0.3


def test_pseudo_simulation_sees_the_simulators_traffic():
    scene = straight_scene([mover(15, vx=10), mover(-20, vx=12), mover(60, 3.5, -8)], steps=79)  # paths of equal length
    driven = drive(scene, COAST, "selfplay")
    states, _ = FrameTraffic(scene, "selfplay")(scene.vehicle.centres(driven.ego[:41]))
    assert np.abs(states[:, :41] - driven.agents.states[:, :41]).max() < 1e-6
    assert np.abs(driven.agents.states - drive(scene, COAST, "idm").agents.states)[:, :41].max() > 0.2


@pytest.mark.parametrize(
    ("traffic", "named"),
    [
        ("selfplay:confort=2", "comfort"),
        ("selfplay:comfort=high", "comfort=high"),
        ("selfplay:comfort=nan", "0 to 8"),
        ("selfplay:progress=0", "0.25 to 8"),
        ("selfplay:comfort=1,comfort=2", "twice"),
        ("idm:comfort=2", "only self-play"),
        ("self-play", "selfplay"),
    ],
)
def test_a_bad_style_is_named(demo, traffic, named):
    with pytest.raises(driving.InputError, match=named):
        driving.VectorSimulator(demo, traffic=traffic)


def test_a_board_pins_the_shipped_policy_and_takes_no_other(tmp_path):
    boards = driving.Leaderboard(tmp_path / "boards.db")
    options = {"limit": 1, "baselines": False, "workers": 1, "progress": False}
    board = boards.create_board("busy", "suite:city", traffic="selfplay:progress=2.0", **options)
    assert board["traffic"] == "selfplay:progress=2"
    assert any(traffic_config("selfplay")["traffic_hash"][:12] in one for one in scorer_versions(board))
    with pytest.raises(driving.InputError, match="replay, idm, nuplan-idm or selfplay"):
        boards.create_board("own", "suite:city", traffic=str(SHIPPED), **options)


def test_it_drives_and_is_the_traffic_without_torch(tmp_path):
    program = """
import json, sys, driving
planner = driving.load_planner("selfplay", {"comfort": 2})
print(json.dumps(driving.bench("suite:city", planner, traffic="selfplay", limit=1, workers=1)))
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["scenes"][0]["scores"]["ds_completion"] > 50
    assert SHIPPED.stat().st_size < 5e6
