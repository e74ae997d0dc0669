"""From signals to what they ask of each lane: where to stop, and how fast to go."""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.logs.opendrive.furniture import LIGHT, SPEED_SIGN, STOP_SIGN, Furniture, Posting
from driving.logs.opendrive.network import Network
from driving.logs.opendrive.roads import Lane
from driving.support.arrays import Array

UNPOSTED_LIMIT = 50 / 3.6  # m/s at most, on a lane that no speed sign leads to
JUNCTION_REACH = 30.0  # m; a signal this close before a junction belongs to it


class Stops(NamedTuple):
    signalled: set[Lane]  # first lanes of a junction, whose start a light guards
    lines: Array  # (N, 2, 3) left and right end
    is_sign: Array  # (N,)


def find_stops(network: Network, furniture: Furniture) -> Stops:
    lit = {entry: None for posting in furniture.of_type(LIGHT) for entry in _entries(network, posting)}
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


def speed_limits(network: Network, furniture: Furniture) -> list[float]:
    """m/s for each of the network's lanes.

    In CARLA a limit holds from one sign to the next, whatever the road's speed records say. A lane gets the limit at
    its middle: that of the nearest sign upstream.
    """
    place = {lane: index for index, lane in enumerate(network.lanes)}
    signs: dict[Lane, list[tuple[float, float]]] = {}
    for posting in furniture.of_type(SPEED_SIGN):
        if posting.lane in place:
            signs.setdefault(posting.lane, []).append((posting.share, furniture.speeds[posting.signal]))
    queue = []
    for lane, posted in signs.items():
        share, speed = max(posted)
        queue += [(network.length[lane] * (1 - share), speed, place[other]) for other in network.successors[lane]]
    heapq.heapify(queue)
    on_entry: dict[Lane, float] = {}
    while queue:
        distance, speed, index = heapq.heappop(queue)
        lane = network.lanes[index]
        if lane not in on_entry:
            on_entry[lane] = speed
            for other in [] if lane in signs else network.successors[lane]:
                heapq.heappush(queue, (distance + network.length[lane], speed, place[other]))

    def limit(lane: Lane) -> float:
        passed = [sign for sign in signs.get(lane, []) if sign[0] <= 0.5]
        unposted = UNPOSTED_LIMIT if math.isnan(lane.speed) else min(lane.speed, UNPOSTED_LIMIT)
        return max(passed)[1] if passed else on_entry.get(lane, unposted)

    return [limit(lane) for lane in network.lanes]
