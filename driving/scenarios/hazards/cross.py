"""Cross: somebody steps or rides into the ego's way, timed to meet it."""

from __future__ import annotations

import math

import numpy as np

from driving.scenarios.hazards.director import CYCLIST, KIOSK, PEDESTRIAN, VAN, Body, Director, length_of
from driving.scenarios.hazards.hazard import Hazard
from driving.scenarios.hazards.junctions import enter_junction
from driving.traffic.cues import NOBODY

_WIDTH = 11.0  # m that a crosser covers before it leaves the scene


def _crosser(director: Director, body: Body, arc: float, left: float, speed: float, slant: float = 0.0) -> None:
    """It would be in the middle of the lane when the ego's nose arrives."""
    path = director.path(
        director.site.line(arc, left, -np.sign(left) * (np.pi / 2 - slant), abs(left) + _WIDTH / 2), claims=False
    )
    meets = arc + abs(left) * math.tan(slant) - director.vehicle.front
    metres, seconds = director.timing.crosser_lead
    timing = {"release": meets - metres, "reaction": abs(left) / math.cos(slant) / speed + seconds}
    director.waits += length_of(director.paths[path]) / speed
    director.actor(body, path, cruise=speed, heeds=NOBODY, agility=10.0, **timing)
    director.claim(director.site.along(arc - 30.0, arc + 5.0))


def from_cover(director: Director, hazard: Hazard, behind_car: bool = False) -> None:
    """A pedestrian runs out from behind a kiosk or a parked van."""
    arc = director.ahead(hazard.arc, hazard.draw(director.rng, "distance", 30.0, 50.0))
    director.window = arc - 110.0, arc + 60.0
    kerb = director.site.kerb(arc, hazard.parameters.get("direction"))
    cover = VAN if behind_car else KIOSK
    director.prop(cover, arc - cover.size[0] / 2 - 1.0, 3.2 * kerb)
    _crosser(
        director, PEDESTRIAN, arc, 4.0 * kerb, 2.0, math.radians(hazard.draw(director.rng, "crossing_angle", 0.0, 10.0))
    )


def at_crosswalk(director: Director, hazard: Hazard) -> None:
    """Three pedestrians cross the mouth of the junction."""
    arc = enter_junction(director, hazard).enter + 1.0
    kerb = director.site.kerb(arc - 8.0)
    for ahead, left, speed in ((0.0, 3.6, 1.3), (1.0, 4.2, 1.5), (2.0, 3.3, 1.2)):
        _crosser(director, PEDESTRIAN, arc + ahead, left * kerb, speed)


def after_turn(director: Director, hazard: Hazard, cycles: bool = False) -> None:
    """Somebody crosses just beyond the junction."""
    arc = enter_junction(director, hazard).leave + 8.0
    _crosser(director, CYCLIST if cycles else PEDESTRIAN, arc, 4.0 * director.site.kerb(arc), 1.8)
