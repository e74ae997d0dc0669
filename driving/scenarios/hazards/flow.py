"""Flow: a stream of vehicles that the ego must cross or join, and single ones that take its right of way."""

from __future__ import annotations

import math

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.geometry.poses import DT
from driving.scenarios.hazards.director import CAR, CYCLIST, VAN, Body, Director, NoRoomError, length_of
from driving.scenarios.hazards.hazard import Hazard
from driving.scenarios.hazards.junctions import enter_junction, hold_green
from driving.scenarios.hazards.site import Meeting, Site
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.traffic.cues import IN_ITS_WAY, NOBODY

_PLATOON = 14.0  # s of close traffic, after which a stream has an opening
_MERGED = 4.0  # m from where two lanes first touch to where a merging car is in the way
_NOTICE = 70.0  # m before the meeting, at which a stream starts
_TIMED_PLACE = 2.0  # s of an opening that the timed vehicle may take
_LONGEST_CYCLE_PATH = 5000.0  # m
_LONGEST_WAIT = 50.0  # s: a stream pauses for an ego that has stood for 35, and then has to pass


def stream(
    director: Director,
    meeting: Meeting,
    speed: float,
    gaps: tuple[float, float],
    opening: float = 8.0,
    body: Body | None = None,
    aims: bool = True,
) -> None:
    """Platoons with an `opening` of so many seconds between them, so that there is always a safe way through.

    A member that would nearly meet the ego adjusts its speed so that it does, and brakes only for what is in its way.
    """
    rng, path = director.rng, director.path(meeting.path)
    spacing = np.maximum(rng.uniform(*gaps, 10), 1.2 * speed + 6.0)
    count = int(np.clip(np.searchsorted(np.cumsum(spacing), _PLATOON * speed) + 1, 3, len(spacing)))
    starts = min(meeting.arc, length_of(meeting.path)) - np.concatenate([[0.0], np.cumsum(spacing[: count - 1])])
    if aims:  # one member is due when a driver who does not slow down would be
        due = meeting.arc - speed * director.time_to(meeting.route_arc)
        starts -= starts[starts >= due].min(initial=starts[0]) - due
    timed = aims and director.timing.timed_vehicle
    opening += _TIMED_PLACE * timed
    period = max(starts[0] - starts[-1] + opening * speed, length_of(meeting.path) + 2 * speed) / speed / DT
    beyond = _MERGED * meeting.joins
    aim = {"aim": meeting.arc + beyond, "aim_ego": meeting.route_arc + beyond - director.vehicle.centre_offset}
    aim = {**aim, "insists_above": director.timing.insists_above} if aims else {}
    settings = {"cruise": speed, "speed": speed, "agility": 3.0, "heeds": IN_ITS_WAY, **aim}
    for start in starts:
        member = body or (VAN if rng.random() < 0.15 else CAR)
        director.actor(member, path, start=start, period=int(period), **settings)
    if timed:  # for an ego so slow that the platoon has passed; it comes only once
        last = min(starts[-1], 0.0) - speed
        director.actor(body or CAR, path, start=last, notice=aim["aim"] / speed, **settings)
    director.waits += _LONGEST_WAIT


def _between(site: Site, start: Array, end: Array) -> Array | None:
    """The shortest way along lanes between two points, begun earlier and carried on further."""
    first, last = site.lane_at(start), site.lane_at(end)
    if first is None:
        return None
    ways, seen = [[first[0]]], {first[0]}
    for way in ways:
        if last is not None and way[-1] == last[0]:
            before, here = site.chain(way[0], 0.0, max(40.0 - first[1], 0.0), 1.0)
            after = site.chain(way[-1], site.index.lengths[way[-1]], 0.0, 30.0)[0]
            points = np.concatenate([before[: int(here)], *(site.lanes.centre[lane] for lane in way), after[1:]])
            arcs = arc_lengths(points)
            begin, finish = (
                max(here + first[1] - 40.0, 0.0),
                arcs[-1] - length_of(after) - site.index.lengths[way[-1]] + last[1] + 40.0,
            )
            return interpolate(np.arange(begin, min(max(finish, begin + 10.0), arcs[-1]), 1.0), arcs, points)
        if site.index.lengths[way].sum() < 1500.0:
            ways += [[*way, lane] for lane in site.lanes.successors[way[-1]] if lane not in seen]
            seen.update(site.lanes.successors[way[-1]])
    return site.chain(*first, 40.0, math.dist(start, end) + 40.0)[0]


def _given_path(site: Site, hazard: Hazard, cycles: bool) -> Array | None:
    start, end = hazard.point("start_actor_flow"), hazard.point("end_actor_flow")
    if start is None or end is None or math.dist(start[:2], end[:2]) < 1.0:
        return None
    if cycles:  # cycle paths are seldom in the map
        if math.dist(start, end) > _LONGEST_CYCLE_PATH:
            raise InputError(
                f"{hazard.type}: start_actor_flow and end_actor_flow must be at most {_LONGEST_CYCLE_PATH:g} m apart"
            )
        return np.array([start + (start - end) * 25.0 / math.dist(start, end), end + (end - start) * 0.3])
    return _between(site, start, end)


def choose(meetings: list[Meeting], origins: tuple[str, ...], joins: bool | None) -> Meeting:
    """The one that is most as wished."""
    if not meetings:
        raise NoRoomError("no lane of the junction meets the route")
    return min(meetings, key=lambda m: (m.arc < 25.0, joins not in (None, m.joins), m.origin not in origins))


def flow(
    director: Director,
    hazard: Hazard,
    origins: tuple[str, ...] = (),
    joins: bool | None = None,
    speeds: tuple[float, float] = (8.0, 12.0),
    gaps: tuple[float, float] = (15.0, 30.0),
    cycles: bool = False,
    twice: bool = False,
) -> None:
    """Along the hazard's own points, or else through the next junction. `twice` adds a stream to cross first."""
    site, path = director.site, _given_path(director.site, hazard, cycles)
    meeting = None if path is None else site.meeting(path, hazard.arc, hazard.arc + 400.0)
    passage = site.next_passage(hazard.arc if meeting is None else meeting.route_arc - 25.0)
    if meeting is None:
        passage = enter_junction(director, hazard)
        meeting = choose(site.conflicts(passage), origins, joins)
    director.window = max(meeting.route_arc - _NOTICE, hazard.arc - 20.0), meeting.route_arc + 120.0
    director.claim(site.along(hazard.arc, meeting.route_arc + 10.0))
    director.spans["blocking"].append((hazard.arc, meeting.route_arc + 10.0))
    speed, spacing = hazard.draw(director.rng, "flow_speed", *speeds), hazard.span("source_dist_interval", *gaps)
    stream(director, meeting, speed, spacing, 11.0 if twice else 8.0, CYCLIST if cycles else None)
    if passage is not None and passage.enter < meeting.route_arc + 10.0:
        hold_green(director, passage)
        crossed = [
            m for m in site.conflicts(passage) if not m.joins and m.route_arc < meeting.route_arc and m.arc > 25.0
        ]
        if twice and crossed:
            stream(director, crossed[0], speed, (2 * spacing[0], 2 * spacing[1]), 16.0)


def runner(director: Director, hazard: Hazard) -> None:
    """A vehicle waits up the side road, and charges through the junction as the ego does."""
    passage = enter_junction(director, hazard)
    meeting = choose(director.site.conflicts(passage), (str(hazard.parameters.get("direction", "right")),), False)
    run_up, speed, agility = min(meeting.arc, 24.0), 14.0, 8.0
    metres, seconds = director.timing.runner_lead
    reaction = math.sqrt(2 * run_up / agility) + seconds
    director.waits += 5.0
    ego_arc = meeting.route_arc - director.vehicle.centre_offset
    timing = {"release": ego_arc - metres, "reaction": reaction, "aim": meeting.arc, "aim_ego": ego_arc}
    path = director.path(meeting.path)
    director.actor(VAN, path, cruise=speed, start=meeting.arc - run_up, heeds=NOBODY, agility=agility, **timing)
