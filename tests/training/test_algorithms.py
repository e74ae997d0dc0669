"""The suite that every registered algorithm passes. A new one needs a line in CASES."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import driving
from driving.envs.observations import ObservationBuilder
from driving.models.files import read_checkpoint
from driving.models.loading import make_policy
from driving.models.route.plans import lay_plans
from driving.models.selfplay_files import load_selfplay
from driving.rewards.learned import LearnedReward
from driving.rewards.presets import TERMS
from driving.rewards.reward import model_file
from driving.simulators.vector.learned_traffic import split_records
from driving.simulators.vector.multi_agent.outcomes import drive_to_the_end, rates
from driving.training.common.logger import Logger
from driving.training.registry import ALGORITHMS
from driving.training.traffic.demonstrations import TrafficDemonstrations
from driving.training.traffic.network import Drivers
from tests.builders import STEPS, mover, straight_road, straight_scene
from tests.semantic.stand_ins import write_tiny_language_model, write_tiny_model
from tests.training.test_train import NETWORKS, curve

READER, SAMPLER, RECKLESS = (f"{NETWORKS}:{name}" for name in ("Reader", "Sampler", "Reckless"))
WANTED = 6.0  # m/s
TIMES = np.arange(STEPS) / 10 - 2


def near_the_wanted_speed(telemetry):
    return -np.abs(telemetry.speed - WANTED)


def approaching(speed):
    """Its logged driver settles at the wanted speed."""
    x = WANTED * TIMES + (speed - WANTED) * np.where(TIMES < 0, TIMES, 3 * (1 - np.exp(-TIMES / 3)))
    scene = straight_scene(speed=speed, id=f"at-{speed}", road_map=straight_road(30.0), steps=30)
    ego = scene.ego.copy()
    ego[:, 0], ego[:, 3], ego[:, 5] = x, np.gradient(x, 0.1), np.gradient(np.gradient(x, 0.1), 0.1)
    return replace(scene, ego=ego)


ROADS = [approaching(2.0), approaching(10.0)]
CARS = [straight_scene([mover(25 + 10 * n), mover(30, -4)], [0, 1], speed=5.0, id=f"s{n}") for n in range(3)]
NO_TERMS = dict.fromkeys(TERMS, 0)
REWARD = {"weights": {**NO_TERMS, near_the_wanted_speed: 1}}


def final_speeds(folder, scenes):
    planner, simulator = driving.load_planner(folder), driving.VectorSimulator(scenes)
    for _ in range(25):
        simulator.step(planner.plan_batch([simulator.observe(0), simulator.observe(1)]))
    return simulator.ego[:, 3]


def settles(folder, done):
    """No one action serves both scenes: it must speed up in one, and slow down in the other."""
    slow, fast = final_speeds(folder, ROADS)
    assert 3.0 < slow < 8.0 and 4.0 < fast < 9.0


# SAC's action is a speed, so one action would settle in both of those.
LIMITED = [straight_scene(speed=7.0, id=f"limit-{n}", road_map=straight_road(n), steps=30) for n in (3.0, 11.0)]
# A world model keeps what explains much of the observation, so here a parked car also tells the scenes apart.
MARKED = [replace(LIMITED[0], tracks=straight_scene([mover(25, -5)]).tracks), LIMITED[1]]


def towards_the_limit(telemetry):
    return telemetry.acceleration * np.sign(telemetry.speed_limit - 7)


def heeds_the_limit(folder, done, scenes=LIMITED):
    low, high = final_speeds(folder, scenes)
    assert low < 4 and high > 10


BLOCKED = [straight_scene([mover(x, y)], speed=6.0, id=f"{x}-{y}", steps=60) for x in (26, 30, 34) for y in (0, 4)]
IN_THE_WAY = [straight_scene([mover(x, y, 1.0)], speed=6.0, id=f"at-{y}", steps=20) for x, y in ((14, 0), (14, 4))]
# Reckless hits the first car, and stops in the second scene.
MISJUDGED = [straight_scene([mover(35, y, WANTED) for y in (0, 3.5)], id="fast"), replace(ROADS[0], steps=100)]


def brakes_only_for_what_blocks_it(folder, done):
    results = driving.bench(BLOCKED[2:4], folder, out="benched", workers=1, progress=False)
    blocked, free = results["scenes"]
    assert blocked["scores"]["cls_collisions"] == 1 and blocked["wrapper"]["acted"] > 0 == free["wrapper"]["acted"]


def says_why_it_stops(folder, done):
    simulator, planner = driving.VectorSimulator(IN_THE_WAY), driving.load_planner(folder)
    planner.plan_batch([simulator.observe(0), simulator.observe(1)])
    blocked, free = (planner.last(scene.id).answer for scene in IN_THE_WAY)
    assert blocked.get("cause") == "vehicle ahead" and blocked.get("speed") in ("decelerate", "stop")
    assert free.get("cause") == "none" and free.get("speed") in ("keep", "accelerate")


def tells_danger(folder, done):
    assert done["evaluation"]["auc"] > 0.9


# A car stands in the lane in the first scene, and beside it in the second.
PARKED = [replace(ROADS[0], id=f"{y}", tracks=straight_scene([mover(20, y)]).tracks, steps=80) for y in (0, 4)]


def knows_which_plan_collides(folder, done):
    model, simulator = LearnedReward.load(model_file(folder)), driving.VectorSimulator(PARKED)
    seen = ObservationBuilder(model)(simulator)
    plans = lay_plans(seen["route"], seen["motion"], np.tile([[0.0, 2.0, 2.0], [0.0, 0.0, 0.0]], (2, 1, 1)))[0]
    (hits, waits), passes = model.terms(seen, plans)[..., model.reward.names.index("collision")]
    assert hits < 0.3 and min(waits, *passes) > 0.7


def predicts_traffic(folder, done):
    """Better than the same acceleration for every vehicle could."""
    drivers, shown = Drivers.load(Path(folder, "traffic.safetensors")), TrafficDemonstrations(driving.load_scenes()[0])
    states, candidates = (torch.tensor(part).float() for part in split_records(shown.records(drivers.packed())))
    with torch.no_grad():
        chosen = drivers.plans(states)[torch.arange(len(states)), drivers.scores(states, candidates).argmax(1), 0]
    assert np.corrcoef(chosen, shown.targets[:, 0])[0, 1] > 0.4


def reaches_goals(folder, done):
    worlds = driving.MultiAgentSimulator(driving.load_scenes("suite:city", limit=6), 8, action="offset")
    assert rates(drive_to_the_end(worlds, load_selfplay(Path(folder, "selfplay.safetensors"), {})))["goal_rate"] > 0.6


class Case(NamedTuple):
    algorithm: str
    steps: int
    settings: dict
    options: dict
    scenes: object = ROADS
    check: object = settles
    has_ratio: bool = False


GROUPS = {"groups": 16, "horizon": 15, "scouting": 5, "learning_rate": 0.03, "batch_size": 96, "floor": 0.01}
STEPWISE = {"horizon": 30, "batch_size": 240, "learning_rate": 0.03, "discount": 0.9, "epochs": 2}
REPLAYED = {"rows": 8, "batch_size": 64, "steps_an_update": 8, "discount": 0.5, "learning_rate": 1e-3, "temperature": 3}
SCORER = {"small_updates": 12, "batch_size": 64, "pairs": 24, "rows": 32, "distillation": 0.1}
CORRECTING = {"imitation_weight": 0, "demonstrations": 0, "faster": 3, "slower": 3, "sideways": 0}
CORRECTING.update(batch_size=64, steps_an_update=20)
CORRECTING.update(discount=0.5, noise=0.4, tau=0.1, span=2, critics=3, learning_rate=3e-3, warm_up=0.4)
RANKING = {"batch_size": 64, "steps_an_update": 30, "discount": 0.5, "span": 1, "epsilon": 1}
PRACTISING = {**REPLAYED, "prior": 400, "critics": 4, "resets": 0.5}
AT_THE_LIMIT = {"weights": {**NO_TERMS, towards_the_limit: 1}}
COASTING = {"base": "constant-velocity"}
ADAPTING = {**GROUPS, "lr_multiplier": 2, "unsure": 1, "agreeing": 1}
PREFERRING = {"batch_size": 32, "learning_rate": 0.03, "steps_an_update": 50, "kl": 0, "noise_scale": 0, "beta": 0.2}
DRAWING = {"batch_size": 32, "learning_rate": 3e-3}
GENERATING = {**GROUPS, "learning_rate": 1e-3, "horizon": 20, "groups": 12, "scouting": 25, "batch_size": 48}
IMAGINING = {"batch_size": 24, "length": 3, "horizon": 1, "steps_an_update": 24, "discount": 0.5, "actor_rate": 0.5}
IMAGINING.update(learning_rate=3e-3, entropy_weight=0.05)
TALKING = {"supervised": 1, "rows": 160, "learning_rate": 3e-3}
WORLDS = {"agents": 12, "horizon": 20, "batch_size": 256, "stalled": 1}
CASES = {
    "il": Case("il", 150, {"batch_size": 64, "learning_rate": 0.03}, {"network": READER}),
    "il-diffusion": Case("il", 100, DRAWING, {"network": "diffusion"}),
    "il-tokens": Case("il", 150, DRAWING, {"network": "tokens"}),
    "grpo": Case("grpo", 12_000, GROUPS, {"network": READER, **REWARD}, has_ratio=True),
    "grpo-control": Case("grpo", 12_000, {**GROUPS, "head": "control"}, {"network": READER, **REWARD}, has_ratio=True),
    "grpo-vcpo": Case("grpo", 16_000, {**GROUPS, "vcpo": True, "lag": 1}, {"network": READER, **REWARD}),
    "grpo-vade": Case("grpo", 12_000, {**GROUPS, "vade": 0.5}, {"network": READER, **REWARD}),
    "grpo-own": Case("grpo", 12_000, GROUPS, {"network": SAMPLER, **REWARD}, has_ratio=True),
    "grpo-diffusion": Case("grpo", 40_000, GENERATING, {"network": "diffusion", **REWARD}, has_ratio=True),
    "grpo-tokens": Case("grpo", 55_000, GENERATING, {"network": "tokens", **REWARD}, has_ratio=True),
    "ppo": Case("ppo", 10_000, STEPWISE, {"network": READER, **REWARD}, has_ratio=True),
    "ppo-plan": Case("ppo", 10_000, {**STEPWISE, "head": "plan"}, {"network": READER, **REWARD}, has_ratio=True),
    "ppo-own": Case("ppo", 10_000, STEPWISE, {"network": SAMPLER, **REWARD}, has_ratio=True),
    "ppo-lag": Case("ppo", 20_000, {**STEPWISE, "lag": 1, "precision": "bfloat16"}, {"network": READER, **REWARD}),
    "sac": Case("sac", 4000, REPLAYED, AT_THE_LIMIT, LIMITED, heeds_the_limit),
    "sac-practice": Case("sac", 4000, PRACTISING, AT_THE_LIMIT, LIMITED, heeds_the_limit),
    "dpo": Case("dpo", 100, PREFERRING, {"network": RECKLESS, "init": "start"}, MISJUDGED),
    "residual": Case("residual", 10_000, CORRECTING, {**COASTING, **REWARD}),
    "monitor": Case("monitor", 8000, {"batch_size": 64}, COASTING, BLOCKED, brakes_only_for_what_blocks_it),
    "specialists": Case("specialists", 12_000, ADAPTING, {"network": READER, "init": "start", **REWARD}),
    "ranked": Case("ranked", 8000, RANKING, AT_THE_LIMIT, LIMITED, heeds_the_limit),
    "dreamer": Case("dreamer", 12_000, IMAGINING, AT_THE_LIMIT, MARKED, partial(heeds_the_limit, scenes=MARKED)),
    "reward-model": Case("reward-model", 200, {"batch_size": 8}, {}, PARKED, knows_which_plan_collides),
    "language": Case("language", 1120, TALKING, {"init": "talker"}, IN_THE_WAY, says_why_it_stops),
    "clip": Case("clip", 30, SCORER, {"init": "base", "eval_scenes": CARS[2:]}, CARS[:2], tells_danger),
    "traffic": Case(
        "traffic", 400, {"imitation_updates": 300, "decisions": 64}, {"limit": 4}, "demo", predicts_traffic, True
    ),
    "selfplay": Case("selfplay", 3_000_000, WORLDS, {"limit": 6}, "suite:city-train", reaches_goals, True),
}
ONE_EACH = [name for name in CASES if name in ALGORITHMS]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(name, share=1.0, settings=(), **options):
    case = CASES[name]
    if case.options.get("init") == "base" and not Path("base").exists():
        write_tiny_model("base", "Siglip")
    if case.options.get("init") == "talker" and not Path("talker").exists():
        write_tiny_language_model("talker")
    if case.options.get("init") == "start" and not Path("start").exists():
        Path("start").mkdir()
        torch.manual_seed(0)
        make_policy(case.options["network"]).save_in(Path("start"))
    options = {"workers": 1, "progress": False, "device": "cpu", **case.options, **options}
    settings = {"evaluations": 0, "rows": 16, **case.settings, **dict(settings)}
    steps = max(int(share * case.steps), 1)
    return driving.train(case.algorithm, case.scenes, out="run", steps=steps, settings=settings, **options)


def content():
    return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def test_every_algorithm_has_a_case():
    assert set(ONE_EACH) == set(ALGORITHMS)


@pytest.mark.parametrize("name", CASES)
def test_it_learns_a_task_that_depends_on_the_observation(name):
    done = train(name)
    assert done["stopped"] is None
    CASES[name].check(done["folder"], done)


@pytest.mark.parametrize("name", [name for name in ONE_EACH if name not in ("clip", "traffic")])
def test_an_untrained_network_fails_that_task(name):
    done = train(name, 0.02, {"learning_rate": 1e-12})
    with pytest.raises(AssertionError):
        CASES[name].check(done["folder"], done)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.has_ratio])
def test_the_probability_ratio_starts_at_one(name, monkeypatch):
    seen = []
    monkeypatch.setattr(Logger, "log_ratios", lambda _, log_ratios, clip: seen.append(log_ratios.detach()))
    train(name, 0.2)
    assert len(seen[0]) > 10 and (seen[0].exp() - 1).abs().max() < 1e-4 < (seen[-1].exp() - 1).abs().max()


@pytest.mark.parametrize("name", ONE_EACH)
def test_it_resumes_and_survives_a_refused_overwrite(name):
    quick = {"imitation_updates": 5} if name == "traffic" else {}
    first = train(name, 0.1, quick)
    before, (_, state) = content(), read_checkpoint(Path("run/resume.safetensors"), "training")
    for wrong in ({"init": "absent.safetensors"}, {"eval_scenes": "absent"}):
        with pytest.raises(driving.InputError):
            train(name, 0.1, quick, overwrite=True, **wrong)
    with pytest.raises(driving.InputError, match="differs in max_gradient"):
        train(name, 0.2, {**quick, "max_gradient": 7})
    assert content() == before

    second, (_, later) = train(name, 0.25, quick), read_checkpoint(Path("run/resume.safetensors"), "training")
    assert second["steps"] > first["steps"] and content()[Path("run/curves.jsonl")].startswith(
        before[Path("run/curves.jsonl")]
    )
    # The optimiser has gone on counting its updates, at the pace of the first part.
    counts = [max(one.item() for key, one in its.items() if key.endswith(".step")) for its in (state, later)]
    assert counts[1] / counts[0] > 0.75 * second["steps"] / first["steps"]
    assert curve("run", "steps") == sorted(set(curve("run", "steps")))
    assert json.loads(Path("run/driving-training.json").read_text())["config"]["algorithm"] == name


@pytest.mark.parametrize(("name", "crashes"), [("ppo", False), ("ppo", True), ("sac", False), ("sac", True)])
def test_the_value_is_bootstrapped_at_a_time_limit_and_not_at_a_failure(name, crashes):
    """Each episode is one step, which earns 1. At a discount of 0.8 that is worth 5, or 1 if it ends in a crash."""
    scenes = [straight_scene([mover(6.5)] * crashes, steps=5 if crashes else 1)]
    own = {"rows": 32, "horizon": 4, "learning_rate": 0.02, "epochs": 4, "value_weight": 10, "retries": 0}
    if name == "sac":
        own = {"rows": 16, "batch_size": 32, "steps_an_update": 4, "hold": 1, "tau": 0.5, "learning_rate": 3e-3}
    options = {"network": f"{NETWORKS}:Tiny"} if name == "ppo" else {}
    options.update(weights={**dict.fromkeys(TERMS, 0), one_a_step: 1}, workers=1, progress=False)
    settings = {**own, "discount": 0.8, "evaluations": 0}
    driving.train(name, scenes, out="run", steps=6000 if name == "ppo" else 1200, settings=settings, **options)
    if name == "sac":
        value = -curve("run", "loss/actor")[-1]
    else:
        value = 10 * driving.load_planner("run").network.value(torch.ones(1)).item()
    assert value == pytest.approx(1 if crashes else 5, abs=0.7)


def one_a_step(telemetry):
    return 1 + 0 * telemetry.speed


def test_the_manuals_own_algorithm_learns(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    Path("reinforce.py").write_text(re.search(r"### Adding an algorithm.*?```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(ALGORITHMS, "reinforce", replace(ALGORITHMS["grpo"], module="reinforce"))
    monkeypatch.setitem(CASES, "reinforce", CASES["grpo"]._replace(algorithm="reinforce"))
    settles("run", train("reinforce", settings={"learning_rate": 0.1}))
