"""Block: something stands or rides in the ego's lane, and must be passed or waited for."""

from __future__ import annotations

import numpy as np

from driving.scenarios.hazards.director import BARRIER, CAR, CONE, CYCLIST, DOOR, VAN, Director, NoRoomError
from driving.scenarios.hazards.flow import stream
from driving.scenarios.hazards.hazard import Hazard
from driving.scenarios.hazards.junctions import enter_junction
from driving.scenarios.hazards.site import Meeting, Side
from driving.scene.script import Detour
from driving.traffic.cues import IN_ITS_WAY, NOBODY

_NEXT_LANE = 5.5  # m; the furthest that a lane can be and still be the next one
_ONCOMING_OPENING = 22.0  # s: the pass takes 9 s from rest, and the next car must not reach its end by then


def passing_lane(director: Director, arc: float, oncoming: bool, away_from: float = 0.0) -> Side:
    """The next lane; if possible one that runs the wanted way, and is not on the side `away_from`."""
    for shift in (0.0, -6.0, 6.0, -15.0, 15.0):  # a junction's lanes hide those that run through it
        sides = [side for side in director.site.sides(arc + shift) if abs(side.left) < _NEXT_LANE]
        if sides:
            side = min(sides, key=lambda side: (side.oncoming != oncoming, side.left * away_from > 0))
            return side._replace(arc=side.arc + (shift if side.oncoming else -shift))
    raise NoRoomError("there is no second lane to pass in")


def _set_up_pass(director: Director, hazard: Hazard, arc: float, length: float, oncoming: bool) -> Side:
    """Traffic in the passing lane, beside a blockage that begins at `arc`."""
    site, rng = director.site, director.rng
    director.window = arc - 110.0, arc + length + 70.0
    side = passing_lane(director, arc, oncoming, site.kerb(arc, hazard.parameters.get("direction")))
    director.claim(site.along(arc - 60.0, arc + length + 25.0))
    director.spans["blocking"].append((hazard.arc, arc + length + 10.0))
    if side.oncoming:
        director.spans["two_way"].append((arc - 40.0, arc + length + 40.0))
        path, here = site.chain(side.lane, side.arc, length + 90.0, 70.0)
        speed, gaps, opening = site.speed(arc) * 0.9, hazard.span("frequency", 40.0, 110.0), _ONCOMING_OPENING
    else:
        path, here = site.chain(side.lane, side.arc, 110.0, length + 100.0)
        speed, gaps, opening = max(hazard.draw(rng, "speed", 36.0, 50.0), 10.0) / 3.6, (22.0, 45.0), 12.0
    stream(director, Meeting(path, here - rng.uniform(0.0, 30.0), arc, False), speed, gaps, opening, aims=False)
    return side


def obstacle(director: Director, hazard: Hazard, what: str, oncoming: bool = False) -> None:
    """`what` is "accident", "works", "parked" or "door"."""
    arc = director.ahead(hazard.arc, hazard.draw(director.rng, "distance", 40.0, 60.0))
    length = {"accident": 16.0, "works": 12.0}.get(what, 0.0)
    side = _set_up_pass(director, hazard, arc, length, oncoming)
    kerb = -float(np.sign(side.left))
    if what == "accident":
        for ahead, turn in ((0.0, 0.0), (10.0, 0.15), (16.0, -0.2)):
            director.prop(CAR, arc + ahead, 0.7 * kerb, turn)
    elif what == "works":
        director.prop(BARRIER, arc - 2.0, 0.3 * kerb)
        for ahead in range(0, 13, 2):
            director.prop(CONE, arc + ahead, kerb * max(1.2 - 0.4 * ahead, -1.0))
    elif what == "parked":
        director.prop(VAN, arc, 1.1 * kerb)
    else:
        director.prop(CAR, arc, 2.35 * kerb)
        swing = director.path(director.site.line(arc + 0.5, 2.1 * kerb, -kerb * np.pi / 2, 1.2))
        timing = {"release": arc - director.vehicle.front - 6.0, "reaction": 3.0}
        director.actor(DOOR, swing, cruise=1.2, stays=True, heeds=NOBODY, agility=8.0, **timing)
    director.detour(arc - 3.0, arc + length + 3.0, side.left, Detour.OVERTAKE)


def cyclists(director: Director, hazard: Hazard, oncoming: bool = False) -> None:
    """Two ride along the lane's edge, and then stop."""
    site, rng = director.site, director.rng
    arc, ride = (
        director.ahead(hazard.arc, hazard.draw(rng, "distance", 40.0, 50.0)),
        hazard.draw(rng, "bicycle_drive_distance", 40.0, 70.0),
    )
    side = _set_up_pass(director, hazard, arc, ride + 9.0, oncoming)
    # Slow enough that a car at the limit catches up with them.
    speed = min(hazard.draw(rng, "bicycle_speed", 3.0, 5.0), 0.35 * site.speed(arc))
    for ahead in (0.0, 9.0):
        path = director.path(site.along(arc + ahead, arc + ahead + ride, -0.9 * float(np.sign(side.left))))
        cue = director.actor(CYCLIST, path, cruise=speed, stays=True, heeds=IN_ITS_WAY, agility=2.0, release=arc - 35.0)
    director.waits += ride / speed
    director.detour(arc - 1.0, arc + 10.0, side.left, Detour.OVERTAKE, cue)


def blocked_exit(director: Director, hazard: Hazard) -> None:
    """A car stands just past the junction, and leaves 10 s after the ego has come up."""
    arc = enter_junction(director, hazard).leave + 5.0
    director.claim(director.site.along(hazard.arc, arc))
    path = director.path(director.site.along(arc, arc + 90.0))
    timing = {"release": arc - 13.0 - director.vehicle.centre_offset, "delay": 100}
    director.waits += 15.0
    director.actor(CAR, path, cruise=director.site.speed(arc), heeds=IN_ITS_WAY, **timing)


def parking_exit(director: Director, hazard: Hazard) -> None:
    """The ego starts parked between two cars."""
    site, rng, arc = director.site, director.rng, director.start + director.vehicle.centre_offset
    if abs(hazard.arc - arc) > 10.0:
        raise NoRoomError("it can only be at the route's start")
    director.window = arc - 100.0, arc + 100.0
    if director.parked_start is None:
        director.parked_start = 3.1 * site.kerb(arc, hazard.parameters.get("direction"))
    director.prop(CAR, arc + hazard.draw(rng, "front_vehicle_distance", 9.5, 11.0), director.parked_start)
    director.prop(CAR, arc - hazard.draw(rng, "behind_vehicle_distance", 8.0, 10.0), director.parked_start)
    director.spans["blocking"].append((director.start, arc + 20.0))
    lane = site.lane_at(np.append(site.pose(arc)[:2], site.height(arc)))
    behind = site.along(arc - 70.0, arc)[:-1] if lane is None else site.chain(*lane, 70.0, 0.0)[0][:-1]
    path = np.concatenate([behind, site.along(arc, arc + 110.0)])
    # The first of the stream is about to pass as the scene begins.
    stream(
        director,
        Meeting(path, max(len(behind) - 2.2 * site.speed(arc), 0.0), arc, True),
        site.speed(arc),
        (16.0, 30.0),
        aims=False,
    )
