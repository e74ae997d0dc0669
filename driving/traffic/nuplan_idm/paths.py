"""A vehicle's path: a chain of lanes, which grows as it drives."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.geometry.poses import wrap
from driving.support.arrays import Array
from driving.traffic.nuplan_idm.tables import (
    ALONG,
    ARC,
    END,
    END_NEXT,
    FIRST_NEXT,
    FIRST_POINT,
    FLOOR,
    FROM,
    LANE_COUNT,
    LANES,
    LAST_POINT,
    LIT,
    MOST_LANES,
    ORIGIN,
    POINT_HEADING,
    SIGNAL,
    LaneTraffic,
)
from driving.traffic.tables import GREEN, RED, Traffic, signal_at

_LEAST_STEP = 1e-8  # m between two points of a line


@inline
def lane_in(vehicle: Array, slot: int) -> int:
    """A negative slot counts from the path's end."""
    return int(vehicle[LANES + (slot if slot >= 0 else int(vehicle[LANE_COUNT]) + slot)])


@inline
def _length_to(table: LaneTraffic, lane: int, successor: int) -> float:
    """From a lane's first point to its successor's."""
    last, first = table.points[table.lanes[lane, LAST_POINT]], table.points[table.lanes[successor, FIRST_POINT]]
    return last[ALONG] + math.hypot(first[0] - last[0], first[1] - last[1])


@helper
def _locate(table: LaneTraffic, vehicle: Array, arc: float) -> tuple[int, float, int]:
    """The slot of the lane that holds an arc, the arc at which that lane starts, and its last point before there."""
    slot, origin = 0, vehicle[ORIGIN]
    while slot + 1 < vehicle[LANE_COUNT]:
        length = _length_to(table, lane_in(vehicle, slot), lane_in(vehicle, slot + 1))
        if arc < origin + length:
            break
        slot, origin = slot + 1, origin + length
    lane = table.lanes[lane_in(vehicle, slot)]
    low, high = lane[FIRST_POINT], lane[LAST_POINT] - (slot + 1 == vehicle[LANE_COUNT])
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if origin + table.points[middle, ALONG] <= arc else (low, middle - 1)
    return slot, origin, low


@helper
def pose_at(table: LaneTraffic, vehicle: Array, arc: float) -> tuple[float, float, float, float]:
    """x, y, z and heading, at an arc from FLOOR to END."""
    slot, origin, point = _locate(table, vehicle, arc)
    joins = point == table.lanes[lane_in(vehicle, slot), LAST_POINT]
    a, b = (
        table.points[point],
        table.points[table.lanes[lane_in(vehicle, slot + 1), FIRST_POINT] if joins else point + 1],
    )
    share = (arc - origin - a[ALONG]) / max(math.hypot(b[0] - a[0], b[1] - a[1]), _LEAST_STEP)
    heading = wrap(a[POINT_HEADING] + share * wrap(b[POINT_HEADING] - a[POINT_HEADING]))
    return a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * (b[2] - a[2]), heading


@inline
def start_of_rest(table: LaneTraffic, vehicle: Array, arc: float) -> float:
    """Where the path from an arc on begins. Past its end, the devkit takes its last segment."""
    if arc < vehicle[END]:
        return max(arc, vehicle[FLOOR])
    last = table.lanes[lane_in(vehicle, -1), LAST_POINT]
    return vehicle[END] - (table.points[last, ALONG] - table.points[last - 1, ALONG])


@helper
def write_line(table: LaneTraffic, vehicle: Array, start: float, end: float, line: Array) -> int:
    """Write the path between two arcs as distinct points, and count them. The line ends early if it has no room."""
    x, y, _, _ = pose_at(table, vehicle, start)
    line[0, 0], line[0, 1], count, reached = x, y, 1, start
    first_slot, origin, point = _locate(table, vehicle, start)
    for slot in range(first_slot, int(vehicle[LANE_COUNT])):
        lane = lane_in(vehicle, slot)
        if slot > first_slot:
            origin, point = origin + _length_to(table, lane_in(vehicle, slot - 1), lane), table.lanes[lane, FIRST_POINT]
        for n in range(point, table.lanes[lane, LAST_POINT] + 1):
            arc = origin + table.points[n, ALONG]
            if arc > end - _LEAST_STEP:
                break
            if arc > reached + _LEAST_STEP:
                line[count, 0], line[count, 1] = table.points[n, 0], table.points[n, 1]
                count, reached = count + 1, arc
                if count == len(line):
                    return count
    line[count, 0], line[count, 1], _, _ = pose_at(table, vehicle, end)
    return count + (end > reached + _LEAST_STEP)


@inline
def light_of(table: LaneTraffic, traffic: Traffic, lane: int, step: int, ego_arc: float) -> int:
    return signal_at(traffic, table.lanes[lane, SIGNAL], step, ego_arc) if table.lanes[lane, SIGNAL] >= 0 else 0


@helper
def extend_path(table: LaneTraffic, traffic: Traffic, vehicle: Array, reach: float, step: int, ego_arc: float) -> None:
    """Add the straightest lane that the lights allow, until the path goes on for `reach` metres."""
    while vehicle[END] - vehicle[ARC] < reach:
        last, chosen = lane_in(vehicle, -1), -1
        for lane in table.successors[table.lanes[last, FIRST_NEXT] : table.lanes[last, END_NEXT]]:
            light = light_of(table, traffic, lane, step, ego_arc)
            if chosen < 0 and (light == GREEN if table.lanes[lane, LIT] else light != RED):
                chosen = lane
        if chosen < 0 or (vehicle[LANE_COUNT] == MOST_LANES and not _drop_first_lane(table, vehicle)):
            return
        vehicle[ARC] = vehicle[FLOOR] = start_of_rest(table, vehicle, vehicle[ARC])
        last_start = vehicle[END] - table.points[table.lanes[last, LAST_POINT], ALONG]
        vehicle[END] = (
            last_start + _length_to(table, last, chosen) + table.points[table.lanes[chosen, LAST_POINT], ALONG]
        )
        vehicle[LANES + int(vehicle[LANE_COUNT])] = chosen
        vehicle[LANE_COUNT] += 1


@inline
def _drop_first_lane(table: LaneTraffic, vehicle: Array) -> bool:
    origin = vehicle[ORIGIN] + _length_to(table, lane_in(vehicle, 0), lane_in(vehicle, 1))
    if origin > vehicle[FROM]:
        return False
    for slot in range(MOST_LANES - 1):
        vehicle[LANES + slot] = vehicle[LANES + slot + 1]
    vehicle[ORIGIN], vehicle[LANE_COUNT] = origin, MOST_LANES - 1
    return True
