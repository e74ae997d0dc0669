"""Brake and disturb: trouble in the ego's own lane."""

from __future__ import annotations

import numpy as np

from driving.scenarios.hazards.block import passing_lane
from driving.scenarios.hazards.director import CAR, EMERGENCY_VEHICLE, Director
from driving.scenarios.hazards.hazard import Hazard
from driving.scene.script import Detour
from driving.traffic.cues import IN_ITS_WAY


def hard_brake(director: Director, hazard: Hazard) -> None:
    """The cars ahead stop for 10 s."""
    site, arc = director.site, hazard.arc
    appear = max(arc - 30.0, director.start)
    director.window = appear - 1.0, arc + 220.0
    path, speed = director.path(site.along(appear + 20.0, arc + 200.0)), 0.85 * site.speed(arc)
    director.waits += 15.0
    for start in (0.0, 16.0):
        timing = {"pause": max(arc, appear + 25.0), "delay": 100, "pace": director.timing.leader_pace}
        director.actor(
            CAR, path, cruise=speed, speed=speed * (appear > director.start), start=start, heeds=IN_ITS_WAY, **timing
        )


def control_loss(director: Director, hazard: Hazard) -> None:
    """Three slippery patches."""
    for ahead in np.array([10.0, 40.0, 70.0]) + director.rng.uniform(0.0, 10.0, 3):
        director.spans["disturbances"].append((hazard.arc + ahead, hazard.arc + ahead + 5.0))


def emergency(director: Director, hazard: Hazard) -> None:
    """An emergency vehicle comes up from behind, and must be let past."""
    site, arc = director.site, hazard.arc
    end = min(arc + 200.0, (site.route.goal or site.length) - 8.0)
    side = passing_lane(director, arc + 25.0, False, -site.kerb(arc))
    director.window = arc - 100.0, end + 60.0
    director.claim(site.along(arc - 40.0, end))
    director.claim(site.along(arc - 40.0, end, side.left))
    director.window = arc, end + 60.0
    path = director.path(site.along(arc - hazard.draw(director.rng, "distance", 26.0, 30.0), end + 100.0))
    speed = site.speed(arc)
    cue = director.actor(EMERGENCY_VEHICLE, path, cruise=speed + 7.0, speed=speed, heeds=IN_ITS_WAY, agility=4.0)
    director.emergency(arc, end, cue)
    director.waits += 15.0
    if side.oncoming:
        director.spans["two_way"].append((arc, end + 30.0))
    director.detour(arc + 16.0, end, side.left, Detour.MAKE_WAY, cue)
