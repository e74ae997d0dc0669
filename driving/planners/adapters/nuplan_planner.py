"""A nuPlan `AbstractPlanner` as a planner, on any scene that has lanes."""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

import numpy as np
from nuplan.common.actor_state.agent import Agent
from nuplan.common.actor_state.ego_state import EgoState
from nuplan.common.actor_state.oriented_box import OrientedBox
from nuplan.common.actor_state.scene_object import SceneObjectMetadata
from nuplan.common.actor_state.state_representation import StateSE2, StateVector2D, TimePoint
from nuplan.common.actor_state.static_object import StaticObject
from nuplan.common.actor_state.tracked_objects import TrackedObjects
from nuplan.common.actor_state.tracked_objects_types import TrackedObjectType
from nuplan.common.actor_state.vehicle_parameters import VehicleParameters
from nuplan.common.maps.maps_datatypes import TrafficLightStatusData, TrafficLightStatusType
from nuplan.planning.simulation.history.simulation_history_buffer import SimulationHistoryBuffer
from nuplan.planning.simulation.observation.observation_type import DetectionsTracks
from nuplan.planning.simulation.planner.abstract_planner import PlannerInitialization, PlannerInput
from nuplan.planning.simulation.simulation_time_controller.simulation_iteration import SimulationIteration

from driving.planners.adapters.nuplan_map import SceneMap
from driving.scene.actions import MAX_POSES, Plan
from driving.scene.tracks import FIRST_STATIC_KIND, SignalState, Tracks
from driving.support.errors import InputError

if TYPE_CHECKING:
    from driving.scene.observation import Observation

_START_US, _STEP_US = 10_000_000, 100_000
_BUFFER = 21  # states: 2 s, and now


class NuplanPlanner:
    """Makes a new planner for each scene, as the devkit does."""

    def __init__(self, first: Any, make: Callable[[], Any]) -> None:
        if getattr(first, "requires_scenario", False):
            raise InputError("the planner requires nuPlan's scenario, which holds the future")
        if first.observation_type() is not DetectionsTracks:
            raise InputError(f"the planner observes {first.observation_type().__name__}, and not DetectionsTracks")
        self._unused, self._make = [first], make
        self._scene: str | None = None

    def reset(self) -> None:
        self._scene = None

    def plan(self, observation: Observation) -> Plan:
        step = round(10 * observation.time)
        now = _START_US + _STEP_US * step
        if self._scene != observation.scene_id:
            self._begin(observation, now)
        else:
            self._history.append(*self._sample(observation, -1, now))
        signals = observation.signals
        lights = [
            TrafficLightStatusData(TrafficLightStatusType[SignalState(state).name], lane, now)
            for lane, state in zip(signals.lane.tolist(), signals.states[:, -1].tolist())
        ]
        moment = PlannerInput(SimulationIteration(TimePoint(now), step), self._history, lights)
        trajectory = self._planner.compute_trajectory(moment)
        states = [state for state in trajectory.get_sampled_trajectory() if state.time_point.time_us > now]
        if trajectory.start_time.time_us <= now < trajectory.end_time.time_us:
            states.insert(0, trajectory.get_state_at_time(TimePoint(now)))
        poses = np.reshape([state.rear_axle.serialize() for state in states[:MAX_POSES]], (-1, 3))
        times = np.array([state.time_point.time_us - now for state in states[:MAX_POSES]]) / 1e6
        return Plan(observation.to_ego_frame(poses), times)

    def _begin(self, observation: Observation, now: int) -> None:
        size, road, route = observation.vehicle, SceneMap(observation), observation.route
        self._vehicle = VehicleParameters(
            size.width, size.front, size.rear, 0.54 * size.wheelbase, size.wheelbase, "ego", "driving", size.height
        )
        goal = route.centerline[-1] if route.goal is None else route.poses_at(np.array([route.goal]))[0]
        goal = goal if route.mission_goal is None else route.mission_goal
        self._planner = self._unused.pop() if self._unused else self._make()
        self._planner.initialize(PlannerInitialization(road.route_roadblock_ids, StateSE2(*goal), road))
        known = len(observation.ego_history)
        past = [self._sample(observation, max(k, -known), now + _STEP_US * (k + 1)) for k in range(-_BUFFER, 0)]
        self._history = SimulationHistoryBuffer.initialize_from_list(_BUFFER, *map(list, zip(*past)), _STEP_US / 1e6)
        self._scene = observation.scene_id

    def _sample(self, observation: Observation, step: int, time_us: int) -> tuple[Any, Any]:
        """The ego and the objects at a step of the observation's history."""
        x, y, heading, vx, vy, ax, ay, steering, rate, yaw_rate, yaw_change = observation.ego_history[step].tolist()
        motion = StateSE2(x, y, heading), StateVector2D(vx, vy), StateVector2D(ax, ay), steering
        ego = EgoState.build_from_rear_axle(
            *motion, TimePoint(time_us), self._vehicle, True, yaw_rate, yaw_change, rate
        )
        present = np.flatnonzero(observation.agents.valid[:, step]).tolist()
        return ego, DetectionsTracks(TrackedObjects([_object(observation.agents, i, step, time_us) for i in present]))


def _object(agents: Tracks, index: int, step: int, time_us: int) -> Any:
    x, y, heading, vx, vy = agents.states[index, step].tolist()
    kind, name = int(agents.kind[index]), str(agents.ids[index])
    box = OrientedBox(StateSE2(x, y, heading), *agents.size[index].tolist())
    about = SceneObjectMetadata(time_us, f"{name}-{time_us}", None, name)
    if kind >= FIRST_STATIC_KIND:
        return StaticObject(TrackedObjectType(kind), box, about)
    return Agent(TrackedObjectType(kind), box, StateVector2D(vx, vy), about)
