"""Inert stand-ins for the classes that NAVSIM's pickles name, so that they are read without NAVSIM."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely

from driving.logs.pickles import StandIns
from driving.support.errors import InputError, UnscorableError, one_line


class Fields:
    """An object that is pickled as its attributes."""


class Call:
    """An object that is pickled as its constructor's arguments."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments


_STATE, _PDM = "nuplan.common.actor_state.", "navsim.planning.simulation.planner.pdm_planner."
_TRAJECTORY, _MAPS = "nuplan.planning.simulation.trajectory.", "nuplan.common.maps.maps_datatypes."
TRAJECTORY, SAMPLING = "navsim.common.dataclasses.Trajectory", f"{_TRAJECTORY}trajectory_sampling.TrajectorySampling"
_FIELDS = {
    f"{_STATE}agent.": ("Agent",),
    f"{_STATE}agent_state.": ("AgentState",),
    f"{_STATE}car_footprint.": ("CarFootprint",),
    f"{_STATE}dynamic_car_state.": ("DynamicCarState",),
    f"{_STATE}ego_state.": ("EgoState",),
    f"{_STATE}oriented_box.": ("OrientedBox",),
    f"{_STATE}scene_object.": ("SceneObject", "SceneObjectMetadata"),
    f"{_STATE}state_representation.": ("Point2D", "ProgressStateSE2", "StateSE2", "StateVector2D", "TimePoint"),
    f"{_STATE}static_object.": ("StaticObject",),
    f"{_STATE}tracked_objects.": ("TrackedObjects",),
    f"{_STATE}waypoint.": ("Waypoint",),
    f"{_TRAJECTORY}predicted_trajectory.": ("PredictedTrajectory",),
    f"{_PDM}observation.pdm_observation.": ("PDMObservation",),
    _MAPS: ("TrafficLightStatusData", "TrafficLightStatuses"),
    "nuplan.planning.simulation.observation.observation_type.": ("DetectionsTracks",),
    "navsim.planning.metric_caching.metric_cache.": ("MapParameters", "MetricCache"),
    "": (TRAJECTORY, SAMPLING),
}
_CALLS = (
    f"{_STATE}vehicle_parameters.VehicleParameters",
    f"{_TRAJECTORY}interpolated_trajectory.InterpolatedTrajectory",
    f"{_PDM}observation.pdm_occupancy_map.PDMDrivableMap",
    f"{_PDM}observation.pdm_occupancy_map.PDMOccupancyMap",
    f"{_PDM}utils.pdm_path.PDMPath",
    *(f"pathlib.{module}{system}Path" for module in ("", "_local.") for system in ("Posix", "Windows")),
)
_ENUMS = (
    f"{_STATE}tracked_objects_types.TrackedObjectType",
    f"{_MAPS}SemanticMapLayer",
    f"{_MAPS}TrafficLightStatusType",
    "navsim.common.enums.SceneFrameType",
)
STAND_INS: StandIns = {
    **{prefix + name: Fields for prefix, names in _FIELDS.items() for name in names},
    **dict.fromkeys(_CALLS, Call),
    **dict.fromkeys(_ENUMS, int),
    "shapely.io.from_wkb": memoryview,
}

_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError)


@contextlib.contextmanager
def interpreting(source: object, what: str, fix: str) -> Iterator[None]:
    """A pickle may hold anything where a field belongs."""
    try:
        with np.errstate(all="ignore"):
            yield
    except UnscorableError:
        raise
    except _MALFORMED as error:
        raise InputError(f"{source} is not {what} ({one_line(error, 200).rstrip('.')}). {fix}") from error
