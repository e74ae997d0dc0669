"""From signals to what they ask of each lane: where to stop, and how fast to go."""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.logs.opendrive.furniture import STOP_SIGN, Furniture, Posting
from driving.logs.opendrive.network import Network
from driving.logs.opendrive.roads import Lane
from driving.support.arrays import Array

UNPOSTED_LIMIT = 50 / 3.6  # m/s on a lane that has no speed record, and that no speed sign leads to
JUNCTION_REACH = 30.0  # m; a signal this close before a junction belongs to it


class Stops(NamedTuple):
    signalled: set[Lane]  # first lanes of a junction, whose start a light guards
    lines: Array  # (N, 2, 3) left and right end
    is_sign: Array  # (N,)


def find_stops(network: Network, furniture: Furniture, lights: tuple[str, ...]) -> Stops:
    lit = {entry: None for posting in furniture.of_type(*lights) for entry in _entries(network, posting)}
    signed: dict[tuple[Lane, float], None] = {}
    for posting in furniture.of_type(STOP_SIGN):
        entries = _entries(network, posting)
        signed.update({(entry, 1.0): None for entry in entries if entry not in lit})
        if not entries and not network.in_junction[posting.lane]:
            signed[posting.lane, posting.share] = None
    lines = [_line_across(lane, share) for lane, share in [*((lane, 1.0) for lane in lit), *signed]]
    signalled = {lane for entry in lit for lane in network.successors[entry] if network.in_junction[lane]}
    return Stops(signalled, np.reshape(lines, (-1, 2, 3)), np.arange(len(lines)) >= len(lit))


def _entries(network: Network, posting: Posting) -> list[Lane]:
    """The last lanes before the junction that a signal belongs to."""
    lanes = network.standing_for([posting.lane])
    if network.in_junction[posting.lane]:
        for lane in lanes:
            if network.in_junction[lane]:
                lanes += [before for before in network.predecessors[lane] if before not in lanes]
        inside = [lane for lane in lanes if network.in_junction[lane]]
        return [lane for lane in lanes if lane not in inside and set(network.successors[lane]) & set(inside)]
    entries = []
    ahead = [(lane, network.length[lane] * (1 - posting.share)) for lane in lanes]
    for lane, distance in ahead:
        if distance <= JUNCTION_REACH:
            following = network.successors[lane]
            if any(network.in_junction[other] for other in following):
                entries.append(lane)
            else:
                ahead += [(other, distance + network.length[other]) for other in following if other not in lanes]
                lanes += following
    return entries


def _line_across(lane: Lane, share: float) -> Array:
    arcs = arc_lengths(lane.lines[0])
    return np.array([interpolate(share * arcs[-1], arcs, side) for side in lane.lines[1:]])


def speed_limits(network: Network, furniture: Furniture, types: tuple[str, ...], signs_only: bool) -> list[float]:
    """m/s for each of the network's lanes, at its middle; NaN where the file says that there is no limit.

    A sign holds until the next one, or until the speed records change. In CARLA's own towns the records are the map
    editor's defaults, which the simulator ignores: with `signs_only` they can only lower the unposted limit.
    """
    place = {lane: index for index, lane in enumerate(network.lanes)}
    signs: dict[Lane, list[tuple[float, float]]] = {}
    for posting in furniture.of_type(*types):
        if posting.lane in place:
            signs.setdefault(posting.lane, []).append((posting.share, furniture.speeds[posting.signal]))
    queue = []  # of the distance from a sign, its limit, a lane that it reaches, and the record where it stands
    for lane, posted in signs.items():
        share, speed = max(posted)
        distance = network.length[lane] * (1 - share)
        queue += [(distance, speed, place[other], lane.speed) for other in network.successors[lane]]
    heapq.heapify(queue)
    on_entry: dict[Lane, float] = {}
    while queue:
        distance, speed, index, record = heapq.heappop(queue)
        lane = network.lanes[index]
        if lane not in on_entry and (signs_only or math.isnan(lane.speed) or lane.speed == record):
            on_entry[lane] = speed
            for other in [] if lane in signs else network.successors[lane]:
                heapq.heappush(queue, (distance + network.length[lane], speed, place[other], record))

    def unposted(lane: Lane) -> float:
        if signs_only:
            return UNPOSTED_LIMIT if math.isnan(lane.speed) else min(lane.speed, UNPOSTED_LIMIT)
        # The roads inside a junction seldom have records of their own.
        sources = _entries(network, Posting("", lane, 0.0)) if network.in_junction[lane] else []
        records = [one.speed for one in sources if not math.isnan(one.speed)]
        return min(records, default=UNPOSTED_LIMIT) if math.isnan(lane.speed) else lane.speed

    def limit(lane: Lane) -> float:
        passed = [sign for sign in signs.get(lane, []) if sign[0] <= 0.5]
        speed = max(passed)[1] if passed else on_entry.get(lane) or unposted(lane)
        return math.nan if math.isinf(speed) else speed

    return [limit(lane) for lane in network.lanes]
