"""Hazards, and the suites that are made of them."""

import numpy as np
import pytest

import driving
from driving.geometry.boxes import overlap
from driving.planners.expert.planner import Expert
from driving.scenarios.generated.suites import SIZES, TYPES, suite_scene
from driving.scenarios.hazards.catalogue import CATALOGUE
from driving.scene.files import load_scene, scene_hash


def drive(scene, planner, steps=None, simulator=None):
    simulator = simulator or driving.VectorSimulator([scene], threads=1)
    while not simulator.done[0] and simulator.rollout(copy=False).step != steps:
        simulator.step([planner.plan_privileged(scene, simulator.rollout(copy=False))])
    return simulator


def draw(kind, number=0):
    return suite_scene("train", 0, TYPES.index(kind) + number * len(TYPES))


def scores(scene, planner):
    return driving.score_rollout(scene, drive(scene, planner).rollout())


def test_the_catalogue_has_every_type_of_the_route_files(data):
    from driving.logs.route_files import read_route_file

    used = {
        name: {s.type for route in read_route_file(data / "carla/routes" / name) for s in route.scenarios}
        for name in ("bench2drive220.xml", "lb2_routes_training.xml")
    }
    assert len(used["bench2drive220.xml"]) == 44
    assert set(CATALOGUE) == used["bench2drive220.xml"] | {"PriorityAtJunction", "EnterActorFlowV2"}
    assert used["lb2_routes_training.xml"] <= set(CATALOGUE)


def test_every_type_is_placed_and_the_expert_gets_through_nearly_all():
    scenes = [draw(kind) for kind in TYPES]
    assert [(scene.script.hazards.tolist(), scene.warnings) for scene in scenes] == [([kind], ()) for kind in TYPES]
    failed = [scene.id for scene in scenes if not scores(scene, Expert())["ds_success"]]
    assert len(failed) <= 2, failed


@pytest.mark.parametrize(
    ("kind", "infraction"),
    [
        ("ParkingCrossingPedestrian", "ds_collisions_pedestrian"),
        ("ParkingCutIn", "ds_collisions_vehicle"),
        ("ConstructionObstacleTwoWays", "ds_collisions_layout"),
        ("SignalizedJunctionLeftTurn", "ds_collisions_vehicle"),
        ("HardBreakRoute", "ds_collisions_vehicle"),
        ("YieldToEmergencyVehicle", "ds_yield_emergency_vehicle_infractions"),
        ("VanillaSignalizedTurnEncounterRedLight", "ds_red_light"),
        ("VanillaNonSignalizedTurnEncounterStopsign", "ds_stop_infraction"),
    ],
)
def test_a_blind_driver_meets_the_hazard(kind, infraction):
    assert sum(scores(draw(kind, number), Expert(blind=True))[infraction] > 0 for number in range(3)) >= 2


def test_a_hazard_waits_for_the_ego():
    scene = draw("DynamicObjectCrossing")
    walker = scene.tracks.kind == driving.AgentKind.PEDESTRIAN
    parked = driving.VectorSimulator([scene])
    for _ in range(150):
        parked.step(np.array([[-5.0, 0.0]]))
    walked = [np.abs(sim.rollout().agents.states[walker, :, 3:]).max() for sim in (parked, drive(scene, Expert()))]
    assert walked[0] == 0 and walked[1] > 1


def test_control_loss_pushes_the_ego_off_its_line():
    scene = draw("ControlLoss")
    calm = driving.Scene(**{**{f: getattr(scene, f) for f in scene.__dataclass_fields__}, "script": None})
    paths = [drive(one, Expert(blind=True), 150).rollout().ego[:, :2] for one in (scene, calm)]
    count = min(map(len, paths))
    assert np.abs(paths[0][:count] - paths[1][:count]).max() > 0.05


def test_hazards_are_forked_restored_and_saved(tmp_path):
    scene = draw("OppositeVehicleRunningRedLight")
    simulator = drive(scene, Expert(), 30)
    saved, child = simulator.snapshot(), simulator.fork([0])
    whole = drive(scene, Expert(), simulator=simulator).rollout()
    simulator.restore(saved)
    driving.save_scene(scene, tmp_path / "a.scene.npz")
    again = load_scene(tmp_path / "a.scene.npz")
    for other in (drive(scene, Expert(), None, child), drive(scene, Expert(), None, simulator), drive(again, Expert())):
        assert np.array_equal(other.rollout().ego, whole.ego)
        assert np.array_equal(other.rollout().agents.states, whole.agents.states)


def test_crossing_signals_are_never_green_together():
    scene = draw("SignalizedJunctionRightTurn")  # it lasts a whole cycle
    states, lanes = drive(scene, Expert()).rollout().signals.states, scene.road_map.lanes
    steps = np.array([lanes.centre[lane][1, :2] - lanes.centre[lane][0, :2] for lane in scene.signals.lane])
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    green = (scene.signals.states == driving.SignalState.GREEN).astype(int)
    across = np.abs(steps @ steps.T) < 0.5
    assert across.any() and green.any(1).all() and not (green @ green.T)[across].any()
    shown = (states == driving.SignalState.GREEN).astype(int)
    assert not (shown @ shown.T)[across].any()


def test_background_traffic_gives_way_at_junctions():
    driven, touched = 0, 0
    for number in range(4):
        scene = draw("VanillaNonSignalizedTurn", number)
        agents = drive(scene, Expert()).rollout().agents
        driven += agents.valid.any(1).sum()
        pairs = set()
        for step in range(0, agents.valid.shape[1], 3):
            boxes = {
                i: (x, y, np.cos(heading), np.sin(heading), *agents.size[i, :2] / 2)
                for i, (x, y, heading) in enumerate(agents.states[:, step, :3])
                if agents.valid[i, step]
            }
            pairs |= {(i, j) for i in boxes for j in boxes if i < j and overlap(boxes[i], boxes[j])}
        touched += len(pairs)
    assert driven > 20 and touched <= 0.05 * driven


def test_suites_are_repeatable_and_share_no_layout():
    assert SIZES["val"] >= 200 and SIZES["hazards"] >= 3 * len(TYPES)
    keys = [(suite, seed, number) for suite in ("hazards", "val", "train") for seed in (0, 1) for number in (0, 12)]
    scenes = [suite_scene(*key) for key in keys]
    assert len({scene.road_map.lanes.centre[0].tobytes() for scene in scenes}) == len(keys)
    assert scene_hash(suite_scene(*keys[5])) == scene_hash(scenes[5])
    assert suite_scene("train", 0, 10**9).script is not None


def test_only_selects_by_type():
    scenes = driving.load_scenes("hazards", only="accident")
    assert len(scenes) == 3 and {scene.script.hazards[0] for scene in scenes} == {"Accident"}


@pytest.mark.parametrize(("left", "turn"), [(1.5, 0.26), (-1.5, -0.26), (1.2, -0.4)])
def test_the_expert_takes_over_off_its_line(left, turn):
    scene = draw("SequentialLaneChange")
    simulator = drive(scene, Expert(), 40)
    ego = simulator.ego
    ego[0, :3] += -left * np.sin(ego[0, 2]), left * np.cos(ego[0, 2]), turn
    simulator.place(ego)
    drive(scene, Expert(), simulator=simulator)
    assert driving.score_rollout(scene, simulator.rollout())["ds_completion"] == 100
    assert abs(simulator.features.ego[0, 6]) < 0.5


def test_the_expert_drives_real_logs(data, tmp_path):
    results = driving.bench(data / "av2", "expert", out=tmp_path, progress=False)
    assert results["privileged"] and results["summary"]["cls"] > 0.7


def test_bench2drive_routes_run_by_id_and_type(data, cli, tmp_path):
    routes = data / "carla/routes/bench2drive220.xml"
    towns = {scene.id for scene in driving.load_scenes(routes, maps=data / "carla/maps", only="24206,24211")}
    done = cli(
        "bench", routes, "--maps", data / "carla/maps", "--planner", "expert", "--only", "24206,24211", "--out", "run"
    )
    assert done.returncode == 0, done.stderr
    rescored = driving.rescore(tmp_path / "run/leaderboard.json", routes=2)
    assert len(towns) == 2 and rescored["driving_score"] > 85
