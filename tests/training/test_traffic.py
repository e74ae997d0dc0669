"""Learned traffic: the kernel against torch, its place in the simulator, and what tuning does."""

import json
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import driving
from driving.eval.modes.pseudo.traffic import FrameTraffic
from driving.models.traffic_files import ANCHORS
from driving.simulators.vector.learned_traffic import ALLOWED, SCORE, split_records
from driving.traffic import candidates as outlook
from driving.traffic.tables import LEARNED
from driving.training.algorithms.traffic import advantages_among
from driving.training.traffic.conduct import conduct
from driving.training.traffic.demonstrations import TrafficDemonstrations
from driving.training.traffic.network import SCORING, Drivers
from tests.builders import COAST, drive, mover, straight_scene

QUIET = {"workers": 1, "progress": False}
HOLD, BRAKE, TO_THE_LEFT, TO_THE_RIGHT = 4, 1, 8, 9


def always(*modes):
    """A network that prefers these candidates, in this order, and whose plans are their anchors."""
    drivers = Drivers()
    for layer in drivers.network.values():
        layer.data.zero_()
    drivers.network["score"].data[0] = 1
    for rank, mode in enumerate(modes):
        drivers.network["outlook"].data[outlook.OUTLOOK_SIZE + mode, 0] = 9 - rank
    return drivers


def saved(drivers, folder):
    drivers.save_in(folder)
    return str(folder)


def test_the_kernel_scores_as_torch_does(demo):
    torch.manual_seed(0)
    drivers = Drivers()
    drivers.network["plans"].data *= 10
    states, candidates = (
        torch.tensor(part).float() for part in split_records(TrafficDemonstrations(demo[0]).records(drivers.packed()))
    )
    allowed = candidates[..., ALLOWED] > 0
    assert len(states) > 50
    assert torch.allclose(drivers.scores(states, candidates)[allowed], candidates[..., SCORE][allowed], atol=1e-4)
    assert torch.allclose(drivers.plans(states)[..., 0] / 3, candidates[..., outlook.PUSH], atol=1e-5)


def test_outlooks_by_hand():
    """A car leads the ego by 12 m at 10 m/s. Its log passes through one that stands 30 m further on."""
    lessons = TrafficDemonstrations(straight_scene([mover(12, vx=10), mover(42)]))
    first = split_records(lessons.records(always(HOLD).packed()))[1][0]
    assert np.abs(lessons.targets[0]).max() < 1e-9 and first[HOLD, outlook.PACE] == pytest.approx(1)
    assert first[HOLD, outlook.HIT] == pytest.approx(1 - 13 / 24) and first[BRAKE, outlook.HIT] == 0  # after 2.63 s
    assert first[HOLD, outlook.CROSS_EGO] == 0 < first[BRAKE, outlook.CROSS_EGO]
    assert first[0, outlook.HIT_EGO] > 0 == first[2, outlook.HIT_EGO]


def test_advantages_are_among_the_allowed_candidates():
    found = advantages_among(torch.tensor([[1.0, 3.0, 99.0]]), torch.tensor([[1.0, 1.0, 0.0]]))
    assert found[0].tolist() == pytest.approx([-1, 1, 0], abs=1e-4)


def test_only_vehicles_near_the_ego_are_driven_and_only_onto_the_road(tmp_path):
    scene = straight_scene([mover(20, vx=10), mover(120, vx=10), mover(20, -2.5, vx=1)], [0, 0, 1], steps=40)
    near, far, walker = drive(scene, COAST, saved(always(BRAKE), tmp_path / "a")).agents.states[:, -1]
    assert near[3] < 6 and far[3] == pytest.approx(10) and walker[3] == 1
    # The road ends 3 m to the right, and 6 m to the left.
    narrow = straight_scene([mover(20, -1.0, vx=10)], steps=40)
    aside = drive(narrow, COAST, saved(always(TO_THE_RIGHT, TO_THE_LEFT), tmp_path / "b")).agents.states[0]
    assert aside[-1, 1] == pytest.approx(-1 + ANCHORS[TO_THE_LEFT, 2], abs=0.05) and aside[5, 2] > 0.1


def test_a_fork_a_copy_and_pseudo_simulation_see_the_same_traffic(tmp_path, demo):
    torch.manual_seed(1)
    traffic, scene = saved(Drivers(), tmp_path), demo[1]
    simulator, controls = driving.VectorSimulator([demo[0], scene], traffic=traffic), np.zeros((2, 2))
    for _ in range(13):
        simulator.step(controls)
    others = simulator.fork(), pickle.loads(pickle.dumps(simulator))
    for one in (simulator, *others):
        for _ in range(27):
            one.step(controls)
    assert simulator.state.drivers[1, :, LEARNED].any()
    assert all((one.state.agents == simulator.state.agents).all() for one in others)
    straight = straight_scene([mover(15, vx=10), mover(60, 3.5, -8)], steps=80)
    driven = drive(straight, COAST, traffic)
    states, _ = FrameTraffic(straight, traffic)(straight.vehicle.centres(driven.ego[:41]))
    assert np.abs(states[:, :41] - driven.agents.states[:, :41]).max() < 1e-6
    assert np.abs(driven.agents.states - drive(straight, COAST, "idm").agents.states).max() > 1


def test_conduct_counts_a_collision(tmp_path):
    scene = straight_scene([mover(20, 3.5, vx=10), mover(55, 3.5)], steps=50)
    assert conduct([scene], always(HOLD).packed())["collided"].tolist() == [True]
    assert conduct([scene], "idm")["collided"].tolist() == [False]


def test_tuning_changes_only_the_scores_and_weights_set_the_style(tmp_path):
    scenes = [straight_scene([mover(12 + n, 3.5 * (n % 2), vx=10)], id=f"s{n}", steps=40) for n in range(4)]
    settings = {"imitation_updates": 100, "evaluations": 0, "decisions": 64, "rows": 8, "learning_rate": 0.01}
    options = {"settings": settings, "steps": 30_000, "eval_scenes": scenes, **QUIET}
    driving.train("traffic", scenes, out=tmp_path / "polite", **options)
    rude = {"aggression": 5, "courtesy": 0, "realism": 0}
    driving.train("traffic", scenes, out=tmp_path / "rude", init=tmp_path / "polite", weights=rude, **options)
    first, last = (load_file(tmp_path / name) for name in ("polite/imitation.safetensors", "rude/traffic.safetensors"))
    assert {name for name in first if not first[name].equal(last[name])} == set(SCORING)
    assert json.loads((tmp_path / "rude/rewards.json").read_text())["weights"]["aggression"] == 5
    for mode, key in (("closed-loop", "cls"), ("pseudo", "pseudo_epdms")):
        long = [straight_scene([mover(13, vx=10)])]
        polite, rude = (
            driving.bench(
                long, "constant-velocity", mode=mode, traffic=str(tmp_path / name), out=tmp_path / mode / name, **QUIET
            )
            for name in ("polite", "rude")
        )
        assert polite["summary"][key] > 0.7 > 0.5 > rude["summary"][key]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("bench --traffic nowhere", "unknown traffic"),
        ("train traffic --out run --reward offroad=2", "no reward term 'offroad'"),
        ("submit idm --traffic nowhere", "A board has replay, idm, nuplan-idm or selfplay"),
    ],
)
def test_bad_traffic_is_named(cli, arguments, named):
    done = cli(*arguments.split())
    assert done.returncode == 2 and named in done.stderr
