"""The sub-scores that compare eight rollouts with the other agents: NC and TTC."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.compiled.wide import bits, element, lowest_bit, scratch, scratch_table, splat
from driving.geometry.boxes import Box, bearing, front_edge, overlap
from driving.geometry.grid import JUNCTION, PolygonGrid, roles_at
from driving.geometry.poses import DT
from driving.metrics.pdm.areas import astray
from driving.metrics.pdm.frame import (
    BLOCK,
    BLOCKS,
    OVERLAPS_AT_START,
    STATES,
    STATIC,
    STEPS,
    STOPPED,
    STOPPED_SPEED,
    TTC_LOOK_AHEAD,
    V2,
    Frame,
    agent_box,
)
from driving.metrics.pdm.motion import COS, SIN, SPEED, X, Y, ego_box, ego_boxes
from driving.support.arrays import Array

_TTC_SPEED = 0.005  # m/s; TTC skips slower steps


@helper
def collisions(frame: Frame, grid: PolygonGrid, motion: Array, plans: int, version: int) -> tuple[int, int, int]:
    """Of `plans`, one bit each: those at fault with a moving kind, with a static kind, and those that fail TTC.

    A track's first contact either fails a plan or excuses the track, so tracks can be taken one at a time.
    """
    reach = scratch_table(splat(0.0), BLOCKS, 4)
    moving = scratch(0, STATES)
    _sweep(frame, motion, STEPS - TTC_LOOK_AHEAD if version == V2 else STEPS, reach, moving)
    hit_agent = hit_object = too_close = 0
    bounds = frame.bounds
    for agent in range(len(bounds)):
        flags = frame.flags[agent]
        if version == V2 and flags & OVERLAPS_AT_START:
            continue
        untouched, unthreatened = plans & ~hit_agent, plans & ~too_close
        for block in range(BLOCKS):
            near = bits(
                (reach[block, 0] <= bounds[agent, block, 1])
                & (reach[block, 1] >= bounds[agent, block, 0])
                & (reach[block, 2] <= bounds[agent, block, 3])
                & (reach[block, 3] >= bounds[agent, block, 2])
            )
            if not near & (untouched | unthreatened):
                continue
            for k in range(block * BLOCK, min(block * BLOCK + BLOCK, STATES)):
                x, y, cos, sin, half_length, half_width = ego_boxes(frame, motion, k)
                for ahead in range(0, TTC_LOOK_AHEAD + 1, 3):
                    if ahead and not near & unthreatened & moving[k]:
                        break
                    slide, other = motion[SPEED, k] * (ahead * DT), agent_box(frame, agent, k + ahead)
                    touching = bits(
                        overlap((x + slide * cos, y + slide * sin, cos, sin, half_length, half_width), other)
                    )
                    if ahead == 0 and touching & untouched:
                        guilty = _at_fault(frame, grid, motion, k, touching & untouched, other, flags & STOPPED)
                        hit_object |= guilty if flags & STATIC else 0
                        hit_agent |= 0 if flags & STATIC else guilty
                        untouched &= ~touching
                    touching &= unthreatened & moving[k]
                    if touching:
                        too_close |= _threatened(frame, grid, motion, k, touching, other)
                        unthreatened &= ~touching
    return hit_agent, hit_object, too_close


@inline
def _sweep(frame: Frame, motion: Array, last_ttc_step: int, reach: Array, moving: Array) -> None:
    """The rectangle that each block of steps can touch, and at each step the plans that TTC looks at."""
    for block in range(BLOCKS):
        low_x = low_y = splat(math.inf)
        high_x = high_y = splat(-math.inf)
        for k in range(block * BLOCK, min(block * BLOCK + BLOCK, STATES)):
            cos, sin, checked = motion[COS, k], motion[SIN, k], k <= last_ttc_step
            moving[k] = bits(motion[SPEED, k] >= _TTC_SPEED) if checked else 0
            slide = motion[SPEED, k] * (0.5 * TTC_LOOK_AHEAD * DT if checked else 0.0)
            ahead, half_length = slide + frame.centre_offset, slide + frame.half_length
            x, y = motion[X, k] + ahead * cos, motion[Y, k] + ahead * sin
            reach_x = half_length * abs(cos) + frame.half_width * abs(sin)
            reach_y = half_length * abs(sin) + frame.half_width * abs(cos)
            low_x, high_x = min(low_x, x - reach_x), max(high_x, x + reach_x)
            low_y, high_y = min(low_y, y - reach_y), max(high_y, y + reach_y)
        reach[block, 0], reach[block, 1], reach[block, 2], reach[block, 3] = low_x, high_x, low_y, high_y


@helper
def _at_fault(frame: Frame, grid: PolygonGrid, motion: Array, k: int, plans: int, other: Box, stopped: int) -> int:
    guilty = 0
    while plans:
        plan = lowest_bit(plans)
        plans &= plans - 1
        ego = ego_box(frame, motion, k, plan)
        if element(motion[SPEED, k], plan) <= STOPPED_SPEED:
            continue
        if stopped or (
            bearing(ego, frame.centre_offset, other[0], other[1]) >= 0
            and (overlap(front_edge(ego), other) or astray(frame, grid, ego))
        ):
            guilty |= 1 << plan
    return guilty


@helper
def _threatened(frame: Frame, grid: PolygonGrid, motion: Array, k: int, plans: int, other: Box) -> int:
    failed = 0
    while plans:
        plan = lowest_bit(plans)
        plans &= plans - 1
        ego = ego_box(frame, motion, k, plan)
        side = bearing(ego, frame.centre_offset, other[0], other[1])
        axle_x, axle_y = ego[0] - frame.centre_offset * ego[2], ego[1] - frame.centre_offset * ego[3]
        if side > 0 or (
            side == 0 and (roles_at(grid, frame.roles, JUNCTION, axle_x, axle_y) or astray(frame, grid, ego))
        ):
            failed |= 1 << plan
    return failed
