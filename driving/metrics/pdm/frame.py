"""One moment of a scene, laid out for the scoring kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.pack import Pack, array, number
from driving.compiled.wide import scratch_table
from driving.geometry.boxes import Box, overlap
from driving.geometry.poses import cos_sin
from driving.geometry.vehicle import HEADING, Vehicle, X, Y
from driving.scene.scene import MAX_HISTORY_SECONDS
from driving.scene.tracks import FIRST_STATIC_KIND
from driving.support.arrays import Array, for_kernel

STEPS = 40
STATES = STEPS + 1
TTC_LOOK_AHEAD = 9  # steps
AGENT_STEPS = STATES + TTC_LOOK_AHEAD
BLOCK = 7  # steps that share one bounding rectangle
BLOCKS = 6
MAX_HISTORY = 10 * MAX_HISTORY_SECONDS  # steps
STOPPED_SPEED = 0.05  # m/s

V1, V2 = 0, 1  # NAVSIM 1.1 and 2.2

# An agent's flags.
STATIC, STOPPED, OVERLAPS_AT_START = 1, 2, 4
ABSENT = 1e30


class Frame(Pack):
    cos = number(float)  # of the ego's heading
    sin = number(float)
    half_length = number(float)
    half_width = number(float)
    centre_offset = number(float)
    wheelbase = number(float)
    ego = array(float, 1)  # (11,)
    previous_ego = array(float, 1)  # (11,) 0.5 s earlier, or (0,)
    history = array(float, 2)  # (n, 3) ax, ay and heading relative to now, for history comfort
    reference = array(float, 1)  # (2,) by version: the reference plan's progress times its multipliers
    forgiven = array(np.uint8, 1)  # by score row: the human scores 0 there
    roles = array(np.uint8, 1)  # (M,) of the map's polygons, with the route marked
    red_polygons = array(np.int64, 1)  # (R,)
    red_active = array(np.uint8, 2)  # (R, STATES)
    flags = array(np.uint8, 1)  # (A,)
    halves = array(float, 2)  # (A, 2) half length and width
    boxes = array(float, 3)  # (A, AGENT_STEPS, 4) world x, y, cos, sin; far away when absent
    bounds = array(np.float32, 3)  # (A, BLOCKS, 4) least and greatest x, then y, in the ego frame, look-ahead included


frame_at = Frame.opener()


@inline
def agent_box(frame: Frame, agent: int, k: int) -> Box:
    boxes, halves = frame.boxes, frame.halves
    x, y, cos, sin = boxes[agent, k, 0], boxes[agent, k, 1], boxes[agent, k, 2], boxes[agent, k, 3]
    return x, y, cos, sin, halves[agent, 0], halves[agent, 1]


def make_frame(
    ego: Array, vehicle: Vehicle, states: Array, valid: Array, size: Array, kind: Array, **rest: Any
) -> Frame:
    """From agents' world states (A, AGENT_STEPS, 5). `rest` gives the fields that are not about them or the ego."""
    flags = np.where(kind >= FIRST_STATIC_KIND, STATIC | STOPPED, 0)
    frame = empty_frame(ego, vehicle, len(states), flags=flags, halves=size[:, :2] / 2, **rest)
    _place_agents(frame, for_kernel(states), for_kernel(valid, bool))
    return frame


def empty_frame(ego: Array, vehicle: Vehicle, count: int, **rest: Any) -> Frame:
    """With room for agents, which `place_agent` fills once their `flags` and `halves` are there."""
    return Frame.build(
        cos=math.cos(ego[HEADING]),
        sin=math.sin(ego[HEADING]),
        half_length=vehicle.length / 2,
        half_width=vehicle.width / 2,
        centre_offset=vehicle.centre_offset,
        wheelbase=vehicle.wheelbase,
        ego=ego,
        reference=(2,),
        boxes=(count, AGENT_STEPS, 4),
        bounds=(count, BLOCKS, 4),
        **rest,
    )


def with_agents(frame: Frame, states: Array, valid: Array) -> Frame:
    """A copy in which the same agents move otherwise."""
    copy = Frame(frame.buffer.copy())
    _place_agents(copy, for_kernel(states), for_kernel(valid, bool))
    return copy


@kernel
def _place_agents(frame: Frame, states: Array, valid: Array) -> None:
    for agent in range(len(states)):
        place_agent(frame, agent, states[agent], valid[agent])


@helper
def place_agent(frame: Frame, agent: int, states: Array, valid: Array) -> None:
    """From its world states (AGENT_STEPS, 5), and the steps at which it is present."""
    origin_x, origin_y, cos0, sin0 = frame.ego[X], frame.ego[Y], frame.cos, frame.sin
    centre_x, centre_y = origin_x + frame.centre_offset * cos0, origin_y + frame.centre_offset * sin0
    ego = centre_x, centre_y, cos0, sin0, frame.half_length, frame.half_width
    boxes, bounds, extents = frame.boxes, frame.bounds, scratch_table(0.0, 4, AGENT_STEPS)  # the greatest are negated
    half_length, half_width = frame.halves[agent, 0], frame.halves[agent, 1]
    seen = False
    heading, cos, sin = 0.0, 1.0, 0.0
    for k in range(AGENT_STEPS):
        if not valid[k]:
            boxes[agent, k, 0], boxes[agent, k, 2] = ABSENT, 1.0
            extents[0, k] = extents[1, k] = extents[2, k] = extents[3, k] = ABSENT
            continue
        x, y = states[k, 0], states[k, 1]
        if states[k, 2] != heading:
            heading = states[k, 2]
            cos, sin = cos_sin(heading)
        boxes[agent, k, 0], boxes[agent, k, 1], boxes[agent, k, 2], boxes[agent, k, 3] = x, y, cos, sin
        # NAVSIM reads a track's velocity only at the first step where it is present.
        if not seen and math.hypot(states[k, 3], states[k, 4]) <= STOPPED_SPEED:
            frame.flags[agent] |= STOPPED
        seen = True
        if k == 0 and overlap(ego, (x, y, cos, sin, half_length, half_width)):
            frame.flags[agent] |= OVERLAPS_AT_START
        ahead, left = (x - origin_x) * cos0 + (y - origin_y) * sin0, (y - origin_y) * cos0 - (x - origin_x) * sin0
        along, across = abs(cos * cos0 + sin * sin0), abs(sin * cos0 - cos * sin0)
        # A centimetre more covers the rounding to float32.
        reach_x = half_length * along + half_width * across + 0.01
        reach_y = half_length * across + half_width * along + 0.01
        extents[0, k], extents[1, k] = ahead - reach_x, -(ahead + reach_x)
        extents[2, k], extents[3, k] = left - reach_y, -(left + reach_y)
    for block in range(BLOCKS):
        low_x = high_x = low_y = high_y = ABSENT
        for k in range(block * BLOCK, min(block * BLOCK + BLOCK + TTC_LOOK_AHEAD, AGENT_STEPS)):
            low_x, high_x = min(low_x, extents[0, k]), min(high_x, extents[1, k])
            low_y, high_y = min(low_y, extents[2, k]), min(high_y, extents[3, k])
        row = bounds[agent, block]
        row[0], row[1], row[2], row[3] = low_x, -high_x, low_y, -high_y
