"""Cut in: a vehicle moves into the ego's lane, just ahead of it or against it."""

from __future__ import annotations

import numpy as np

from driving.geometry.polylines import arc_lengths
from driving.scenarios.hazards.block import passing_lane
from driving.scenarios.hazards.director import CAR, VAN, Director, NoRoomError
from driving.scenarios.hazards.flow import choose
from driving.scenarios.hazards.hazard import Hazard
from driving.scenarios.hazards.site import Site
from driving.scene.script import Detour
from driving.support.arrays import Array
from driving.traffic.cues import NOBODY

_SWERVE = 11.0  # m in which a standing car changes lane
_FOLLOWING = 10.0  # s that the ego loses behind it, or beside oncoming cars


def _pull_out(director: Director, arc: float, left: float, reaction: float) -> None:
    site = director.site
    path = director.path(site.along(arc, arc + 120.0, ([arc, arc + _SWERVE], [left, 0.0])))
    director.claim(site.along(arc - 50.0, arc))
    timing = {"release": arc - director.vehicle.front - 3.0, "reaction": reaction, "slow_until": 35.0}
    pace = director.timing.cut_in_pace
    director.actor(CAR, path, cruise=site.speed(arc), heeds=NOBODY, agility=4.0, pace=pace, **timing)
    director.waits += _FOLLOWING


def from_parking(director: Director, hazard: Hazard) -> None:
    arc = director.ahead(hazard.arc, hazard.draw(director.rng, "distance", 35.0, 35.0))
    director.window = arc - 110.0, arc + 150.0
    left = 3.1 * director.site.kerb(arc, hazard.parameters.get("direction"))
    director.prop(VAN, arc - 7.5, left)
    _pull_out(director, arc, left, 1.7)


def from_queue(director: Director, hazard: Hazard) -> None:
    arc = director.ahead(hazard.arc, hazard.draw(director.rng, "distance", 40.0, 55.0))
    director.window = arc - 110.0, arc + 150.0
    left = passing_lane(director, arc, False, -director.site.kerb(arc, hazard.parameters.get("direction"))).left
    for ahead in (-16.0, -8.0, 11.0, 19.0):
        director.prop(CAR, arc + ahead, left)
    _pull_out(director, arc, left, 1.7)


def _ramp(site: Site, hazard: Hazard) -> Array:
    start = hazard.point("other_actor_location")
    lane = None if start is None else site.lane_at(start)
    if lane is not None:
        return site.chain(*lane, 0.0, 300.0)[0]
    passage = site.next_passage(hazard.arc)
    if passage is None:
        raise NoRoomError("no ramp or side road joins the route")
    meeting = choose(site.conflicts(passage), (), True)
    return meeting.path[max(int(meeting.arc) - 45, 0) :]


def from_ramp(director: Director, hazard: Hazard) -> None:
    """It comes up a ramp beside the ego, swerves in front of it, and slows."""
    site = director.site
    ramp = _ramp(site, hazard)
    places = [site.arc_of(point, hazard.arc, hazard.arc + 400.0) for point in ramp]
    near = next((i for i, (_, gap) in enumerate(places) if gap < 4.5 and i >= min(20, len(ramp) // 2)), None)
    if near is None:
        raise NoRoomError("its ramp never reaches the route")
    arc = places[near][0]
    x, y, heading = site.pose(arc)
    left = float((ramp[near, 1] - y) * np.cos(heading) - (ramp[near, 0] - x) * np.sin(heading))
    path = np.concatenate([ramp[:near], site.along(arc + 1.0, arc + 130.0, ([arc, arc + 16.0], [left, 0.0]))])
    director.window = hazard.arc - 100.0, arc + 160.0
    director.claim(site.along(arc - 60.0, arc))
    joins, speed = float(arc_lengths(path)[near]), site.speed(arc)
    start = max(joins - 14.0, 0.0)
    meets = arc + 10.0 - director.vehicle.front - 5.0  # the ego arc at which it is in the lane, just ahead
    reaction = (joins + 10.0 - start) / (0.45 * speed) + 2.0
    timing = {"release": meets, "reaction": reaction, "slow_until": joins + 45.0, "aim": joins + 10.0, "aim_ego": meets}
    pace = director.timing.cut_in_pace
    director.actor(CAR, director.path(path), cruise=speed, start=start, heeds=NOBODY, agility=5.0, pace=pace, **timing)
    director.waits += _FOLLOWING


def invading(director: Director, hazard: Hazard) -> None:
    """Oncoming cars cut into the ego's lane, so it must keep to the kerb."""
    site, rng = director.site, director.rng
    begin = hazard.arc + 20.0
    end = begin + hazard.draw(rng, "distance", 50.0, 60.0)
    director.window = hazard.arc - 60.0, end + 40.0
    left = passing_lane(director, (begin + end) / 2, True).left
    # The leaderboard's offsets would never touch a centred car, so here they only grade the intrusion.
    intruding = np.sign(left) * (
        (director.vehicle.width + CAR.size[1]) / 2 - 0.1 - 0.5 * abs(hazard.draw(rng, "offset", 0.2, 0.35))
    )
    knots = [begin - 12.0, begin, end, end + 12.0], [left, intruding, intruding, left]
    path = director.path(site.along(end + 70.0, begin - 50.0, knots))
    director.claim(site.along(begin - 20.0, end))
    speed = 0.8 * site.speed(begin)
    for start in (110.0, 75.0, 40.0, 5.0, -30.0):
        director.actor(
            CAR, path, cruise=speed, speed=speed, start=start, period=int(1900 / speed), heeds=NOBODY, agility=3.0
        )
    director.waits += _FOLLOWING
    director.detour(begin - 8.0, end + 8.0, -0.8 * float(np.sign(left)), Detour.KEEP_ASIDE)
