"""Compare our CLS and tracker with the real nuplan-devkit's, which must be importable.

    python benchmarks/nuplan_cls.py SCENES... [--rollouts N]

The devkit's own metric classes judge our rollouts, reading our map through a thin adapter. Planners take turns,
bad ones among them, so that every sub-score fails somewhere.
"""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import shapely
import yaml
from nuplan.common.actor_state.agent import Agent
from nuplan.common.actor_state.ego_state import EgoState
from nuplan.common.actor_state.oriented_box import OrientedBox
from nuplan.common.actor_state.scene_object import SceneObjectMetadata
from nuplan.common.actor_state.state_representation import StateSE2, StateVector2D, TimePoint
from nuplan.common.actor_state.static_object import StaticObject
from nuplan.common.actor_state.tracked_objects import TrackedObjects
from nuplan.common.actor_state.tracked_objects_types import TrackedObjectType
from nuplan.common.actor_state.vehicle_parameters import VehicleParameters
from nuplan.common.maps.abstract_map_objects import Lane, LaneConnector
from nuplan.common.maps.maps_datatypes import SemanticMapLayer as Layer
from nuplan.planning.simulation.controller.motion_model.kinematic_bicycle import KinematicBicycleModel
from nuplan.planning.simulation.controller.tracker.lqr import LQRTracker
from nuplan.planning.simulation.trajectory.interpolated_trajectory import InterpolatedTrajectory

import driving
from driving.geometry.poses import to_world, wrap_angles
from driving.planners.builtin import ConstantVelocity, Idm, LogReplay, PdmClosed
from driving.scene.lane_index import lane_index

TYPES = ["VEHICLE", "PEDESTRIAN", "BICYCLE", "TRAFFIC_CONE", "BARRIER", "CZONE_SIGN", "GENERIC_OBJECT"]
PARTS = {
    "collisions": "no_ego_at_fault_collisions",
    "drivable": "drivable_area_compliance",
    "direction": "driving_direction_compliance",
    "making_progress": "ego_is_making_progress",
    "progress": "ego_progress_along_expert_route",
    "ttc": "time_to_collision_within_bound",
    "speed_limit": "speed_limit_compliance",
    "comfort": "ego_is_comfortable",
}


class LaneAdapter:
    def __init__(self, road: MapAdapter, index: int) -> None:
        self.road, self.index, self.id, self.polygon = road, index, str(index), road.map.shapes[index]
        self.baseline_path = SimpleNamespace(linestring=lane_index(road.map.lanes).lines[index])
        limit = road.map.lanes.speed_limit[index]
        self.speed_limit_mps = None if np.isnan(limit) else limit

    @property
    def outgoing_edges(self) -> list[LaneAdapter]:
        return [self.road.lanes[i] for i in self.road.map.lanes.successors[self.index]]

    @property
    def incoming_edges(self) -> list[LaneAdapter]:
        return [self.road.lanes[i] for i in self.road.map.lanes.predecessors[self.index]]

    def contains_point(self, point) -> bool:
        return bool(shapely.contains_xy(self.polygon, point.x, point.y))

    def get_roadblock_id(self) -> str:
        return str(self.road.map.lanes.blocks[self.index])


PlainLane = Lane.register(type("PlainLane", (LaneAdapter,), {}))
Connector = LaneConnector.register(type("Connector", (LaneAdapter,), {}))


class MapAdapter:
    def __init__(self, road_map: driving.RoadMap) -> None:
        self.map = road_map
        self.lanes = [(Connector if flag else PlainLane)(self, i) for i, flag in enumerate(road_map.lanes.in_junction)]
        areas, kind = road_map.shapes[len(self.lanes) :], road_map.area_kind
        self.layers = {
            Layer.DRIVABLE_AREA: areas[kind != driving.AreaKind.CROSSWALK],
            Layer.INTERSECTION: areas[kind == driving.AreaKind.JUNCTION],
        }

    def get_all_map_objects(self, point, layer) -> list[LaneAdapter]:
        inside = shapely.contains_xy(self.map.shapes[: len(self.lanes)], point.x, point.y)
        return [self.lanes[i] for i in np.flatnonzero(inside & (self.map.lanes.in_junction == (layer != Layer.LANE)))]

    def get_one_map_object(self, point, layer) -> LaneAdapter | None:
        found = self.get_all_map_objects(point, layer)
        assert len(found) <= 1, "lanes overlap"  # as the devkit's own map does
        return found[0] if found else None

    def is_in_layer(self, point, layer) -> bool:
        return bool(shapely.contains_xy(self.layers[layer], point.x, point.y).any())

    def get_distance_to_nearest_map_object(self, point, layer) -> tuple[str, float]:
        return "", shapely.distance(self.layers[layer], shapely.Point(point.x, point.y)).min()

    def get_map_object(self, block: str, layer) -> SimpleNamespace:
        members = [lane for lane in self.lanes if lane.get_roadblock_id() == block]
        return SimpleNamespace(contains_point=lambda point: any(lane.contains_point(point) for lane in members))


def ego_state(row: np.ndarray, seconds: float, vehicle: driving.Vehicle) -> EgoState:
    row = np.pad(row, (0, 11 - len(row)))
    body = VehicleParameters(vehicle.width, vehicle.front, vehicle.rear, 1.67, vehicle.wheelbase, "car", "car", 1.7)
    pose, velocity, acceleration = StateSE2(*row[:3]), StateVector2D(*row[3:5]), StateVector2D(*row[5:7])
    time = TimePoint(round(1e6 * seconds))
    return EgoState.build_from_rear_axle(
        pose, velocity, acceleration, row[7], time, body, True, row[9], row[10], row[8]
    )


def detections(agents: driving.Tracks, step: int) -> SimpleNamespace:
    objects = []
    for i in np.flatnonzero(agents.valid[:, step]):
        kind, state = TrackedObjectType[TYPES[agents.kind[i]]], agents.states[i, step]
        box, meta = OrientedBox(StateSE2(*state[:3]), *agents.size[i]), SceneObjectMetadata(0, str(i), i, str(i))
        moves = agents.kind[i] <= driving.AgentKind.BICYCLE
        objects.append(Agent(kind, box, StateVector2D(*state[3:]), meta) if moves else StaticObject(kind, box, meta))
    return SimpleNamespace(tracked_objects=TrackedObjects(objects))


def devkit_scores(scene: driving.Scene, rollout: driving.Rollout) -> dict[str, float]:
    """The metrics of the devkit's closed-loop challenge, with its own configuration."""
    states = [ego_state(row, k / 10, scene.vehicle) for k, row in enumerate(rollout.ego)]
    samples = [SimpleNamespace(ego_state=s, observation=detections(rollout.agents, k)) for k, s in enumerate(states)]
    history = SimpleNamespace(data=samples, extract_ego_state=states, map_api=MapAdapter(scene.road_map))
    expert = [ego_state(row, k / 10, scene.vehicle) for k, row in enumerate(scene.human)]
    scenario = SimpleNamespace(get_expert_ego_trajectory=lambda: expert)
    folder = import_module("nuplan").__path__[0] + "/planning/script/config/common/simulation_metric"
    with open(f"{folder}/simulation_closed_loop_nonreactive_agents.yaml") as file:
        levels = yaml.safe_load(file)["defaults"]
    metrics, scores = {}, {}
    for level, name in [(level, name) for group in levels for level, names in group.items() for name in names]:
        with open(f"{folder}/{level}/{name}.yaml") as file:
            settings = yaml.safe_load(file)[name]
        module, _, cls = settings.pop("_target_").rpartition(".")
        del settings["_convert_"]
        required = {key: metrics[other] for key, other in settings.pop("required_metrics", {}).items()}
        metrics[name] = getattr(import_module(module), cls)(**settings, **required)
        scores[settings["name"]] = metrics[name].compute(history, scenario)[0].metric_score
    return {part: scores[name] for part, name in PARTS.items()}


def tracker_error(vehicle: driving.Vehicle, before: np.ndarray, plan: driving.Plan, after: np.ndarray) -> float:
    poses, times = to_world(plan.poses, before), plan.times
    if times[0] > 0:
        poses, times = np.vstack([before[:3], poses]), np.append(0.0, times)
    state = ego_state(before, 0.0, vehicle)
    body, now = state.car_footprint.vehicle_parameters, SimpleNamespace(time_point=state.time_point)
    tracker = LQRTracker([10.0], [1.0], [1.0, 10.0, 0.0], [1.0], 0.1, 10, 1e-4, 1e-2, 0.5, 0.2, body)
    trajectory = InterpolatedTrajectory([ego_state(pose, time, vehicle) for pose, time in zip(poses, times)])
    moved = KinematicBicycleModel(body).propagate_state(
        state, tracker.track_trajectory(now, now, state, trajectory), TimePoint(100_000)
    )
    motion = moved.dynamic_car_state
    theirs = [
        *moved.rear_axle,
        motion.rear_axle_velocity_2d.x,
        motion.rear_axle_acceleration_2d.x,
        moved.tire_steering_angle,
    ]
    gaps = np.array(theirs) - after[[0, 1, 2, 3, 5, 7]]
    return float(max(np.abs(np.delete(gaps, 2)).max(), abs(wrap_angles(gaps[2]))))


def answer(kind: int, simulator: driving.VectorSimulator, scene: driving.Scene):
    seen = simulator.observe()
    if kind == 0:
        return LogReplay().plan_privileged(scene, simulator.rollout())
    if kind <= 3:
        return (PdmClosed, Idm, ConstantVelocity)[kind - 1]().plan(seen)
    if kind == 4:
        return driving.Control(-3.0, 0.0)
    # Blind: too fast, drifting into the lane on the left, or backwards.
    times = np.arange(41) / 10
    poses = seen.route_ahead(times * {5: 16.0, 6: 7.0, 7: -3.0}[kind])
    poses[:, 1] += 3.3 * (kind == 6)
    return driving.Plan(poses, times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--rollouts", type=int, default=100)
    args = parser.parse_args()
    scenes = driving.load_scenes(args.scenes)
    gaps, failures, tracking, refused = [], dict.fromkeys(PARTS, 0), 0.0, 0
    for number in range(args.rollouts):
        scene = scenes[number % len(scenes)]
        scene = replace(scene, tracks=replace(scene.tracks, z=None), route=replace(scene.route, z=None))  # it is planar
        simulator = driving.VectorSimulator([scene], traffic=("replay", "idm")[number % 3 == 0])
        while not simulator.done[0]:
            action, before = answer((number + number // len(scenes) * 2) % 8, simulator, scene), simulator.ego[0]
            simulator.step([action])
            if isinstance(action, driving.Plan) and simulator.rollout().step % 15 == 1:
                tracking = max(tracking, tracker_error(scene.vehicle, before, action, simulator.ego[0]))
        ours = driving.score_rollout(scene, simulator.rollout())
        try:
            theirs = devkit_scores(scene, simulator.rollout())
        except AssertionError as error:
            print(f"{scene.id}: the devkit refuses: {error}")
            refused += 1
            continue
        gaps.append(max(abs(ours[f"cls_{part}"] - value) for part, value in theirs.items()))
        for part, value in theirs.items():
            failures[part] += int(value < 1)
            if abs(ours[f"cls_{part}"] - value) > 1e-9:
                print(f"{scene.id}, rollout {number}: {part} is {ours[f'cls_{part}']} here and {value} there")
    summary = {"compared": len(gaps), "refused": refused, "largest_difference": max(gaps), "below_one": failures}
    print(json.dumps({**summary, "largest_tracker_difference": tracking}))


if __name__ == "__main__":
    main()
