"""The kernels that choose the agents of PDM-Closed's forecast, and move them on at their present velocities."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, kernel
from driving.compiled.wide import scratch, scratch_table
from driving.geometry.path import ARC, PathIndex, project, segment_at
from driving.geometry.poses import DT, LEVEL_GAP
from driving.metrics.pdm.frame import AGENT_STEPS, BLOCKS, OVERLAPS_AT_START, STATIC, STOPPED, Frame, place_agent
from driving.scene.tracks import FIRST_STATIC_KIND
from driving.support.arrays import Array

_MOST_OF_KIND = (50, 25, 10, 50)  # vehicles, pedestrians, bicycles, static objects
MOST_AGENTS, _MOST_OF_ONE_KIND = sum(_MOST_OF_KIND), max(_MOST_OF_KIND)


@helper
def _point_at(path: PathIndex, x: float, y: float) -> int:
    """`Route.index_at` of a point's progress."""
    arc = project(path, x, y)[0]
    segment = segment_at(path, arc)
    return segment + (path.segments[segment, ARC] < arc)


@kernel
def choose_agents(
    ego: Array,
    centre_offset: float,
    radius: float,
    path: PathIndex,
    heights: tuple[float, float],
    now: Array,
    kind: Array,
    chosen: Array,
) -> tuple[int, int]:
    """List the nearest on the route's level, by kind and then nearest first.

    Gives their count, and the index of the route's point at the ego.
    `now` (A, 7) has world states, then z and presence. `heights` are the route's least and greatest.
    """
    x, y = ego[0] + centre_offset * math.cos(ego[2]), ego[1] + centre_offset * math.sin(ego[2])
    gaps, total = scratch(0.0, _MOST_OF_ONE_KIND), 0
    for group in range(len(_MOST_OF_KIND)):
        count, most = 0, _MOST_OF_KIND[group]
        for i in range(len(now)):
            if min(kind[i], FIRST_STATIC_KIND) != group or not now[i, 6]:
                continue
            gap, z = math.hypot(now[i, 0] - x, now[i, 1] - y), now[i, 5]
            if gap > radius or (count == most and gap >= gaps[most - 1]):
                continue
            unsure = z - heights[0] > LEVEL_GAP or heights[1] - z > LEVEL_GAP
            if unsure and abs(z - path.z[_point_at(path, now[i, 0], now[i, 1])]) > LEVEL_GAP:
                continue
            place, count = min(count, most - 1), min(count + 1, most)
            while place > 0 and gaps[place - 1] > gap:
                gaps[place], chosen[total + place] = gaps[place - 1], chosen[total + place - 1]
                place -= 1
            gaps[place], chosen[total + place] = gap, i
        total += count
    return total, _point_at(path, ego[0], ego[1])


@kernel
def extrapolate(frame: Frame, now: Array, size: Array, kind: Array, chosen: Array, leads: Array) -> None:
    """Fill a frame with the chosen agents, and `leads` (n, 2) with their world velocities along their headings."""
    states, valid = scratch_table(0.0, AGENT_STEPS, 5), scratch(True, AGENT_STEPS)
    for agent in range(len(frame.flags)):
        i = chosen[agent]
        cos, sin, moves = math.cos(now[i, 2]), math.sin(now[i, 2]), kind[i] < FIRST_STATIC_KIND
        speed = math.hypot(now[i, 3], now[i, 4]) * moves
        leads[agent, 0], leads[agent, 1] = cos * speed, sin * speed
        sign = 1.0 if cos * now[i, 3] + sin * now[i, 4] > 0 else -1.0
        for k in range(AGENT_STEPS):
            valid[k] = True
            for column in range(5):
                states[k, column] = now[i, column]
            for axis in range(2):
                states[k, axis] += sign * leads[agent, axis] * (DT * (k // 2 * 2))  # NAVSIM forecasts every other step
        frame.flags[agent] = 0 if moves else STATIC | STOPPED
        frame.halves[agent, 0], frame.halves[agent, 1] = size[i, 0] / 2, size[i, 1] / 2
        place_agent(frame, agent, states, valid)
        # Both versions ignore what overlaps the ego now. Empty bounds hide it from the scorer.
        for n in range(4 * BLOCKS if frame.flags[agent] & OVERLAPS_AT_START else 0):
            frame.bounds[agent, n // 4, n % 4] = math.nan
