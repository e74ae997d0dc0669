"""The hazards that a city's streets have room for, and where on a route each goes."""

from __future__ import annotations

import numpy as np
import shapely

from driving.scenarios.hazards.catalogue import CATALOGUE
from driving.scenarios.hazards.director import Director, NoRoomError
from driving.scenarios.hazards.hazard import Hazard
from driving.support.arrays import Array

# By type: the metres after its trigger that must be plain street, or None if it plays at the next junction.
_STRETCHES: dict[str, tuple[float, float] | None] = {
    "Accident": (12.0, 76.0),
    "ConstructionObstacle": (12.0, 72.0),
    "ParkedObstacle": (14.0, 62.0),
    "ConstructionObstacleTwoWays": (12.0, 72.0),
    "ParkedObstacleTwoWays": (14.0, 62.0),
    "VehicleOpensDoorTwoWays": (14.0, 62.0),
    "ParkingCutIn": (15.0, 60.0),
    "DynamicObjectCrossing": (20.0, 50.0),
    "ParkingCrossingPedestrian": (20.0, 50.0),
    "HardBreakRoute": (0.0, 45.0),
    "ControlLoss": (0.0, 10.0),
    "PedestrianCrossing": None,
    "VehicleTurningRoute": None,
    "VehicleTurningRoutePedestrian": None,
    "BlockedIntersection": None,
}
TYPES = tuple(_STRETCHES)
_DISTANCE = {"distance": 40.0}  # m from a trigger to the hazard


def place_hazard(director: Director, kind: str, cars: Array) -> Array:
    """Gives those of the parked `cars` (n, 6) that are not in its way."""
    site, recipe, stretch = director.site, CATALOGUE[kind], _STRETCHES[kind]
    goal = site.route.goal or site.length
    if stretch is None:
        passages = [one for one in site.passages if director.start + 25.0 < one.enter and one.leave + 25.0 < goal]
        options = [(one.enter - 20.0, one.enter - 20.0, one.leave + 30.0) for one in passages]
    else:
        options = [
            (arc, arc + stretch[0], arc + stretch[1])
            for arc in np.arange(director.start + 8.0, goal - stretch[1], 6.0).tolist()
            if not any(one.enter < arc + stretch[1] and one.leave > arc + stretch[0] for one in site.passages)
        ]
    for index in director.rng.permutation(len(options))[:4]:
        arc, begin, end = options[index]
        if stretch is None or all(_lane_count(director, at) in recipe.lanes for at in np.linspace(begin, end, 4)):
            recipe.build(director, Hazard(kind, arc, _DISTANCE))
            where = shapely.LineString(site.along(begin - 15.0, end + 15.0)[:, :2])
            return np.asarray(cars[shapely.distance(where, shapely.points(cars[:, :2])) > 12.0])
    raise NoRoomError("no street of the route suits it")


def _lane_count(director: Director, arc: float) -> int:
    """Of the lanes that run the ego's way; 0 if they are just splitting or merging, or the ego's is not the outer."""
    sides = director.site.sides(arc)
    same, kerb = [side for side in sides if not side.oncoming], director.site.kerb(arc)
    near = director.site.index.near(director.site.pose(arc)[None], 2.9)
    alongside = len(np.unique(np.round(near.distance[near.distance > 0.3], 1)))
    return 0 if alongside or any(side.left * kerb > 0 for side in same) else 1 + len(same)
