"""From plans to PDMS or EPDMS, for a batch of prepared frames."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.threads import run_ranges
from driving.compiled.wide import ALL, WIDTH, Wide, element, scratch, scratch_table, splat
from driving.geometry.grid import PolygonGrid, grid_at
from driving.geometry.path import PathIndex, path_at, project
from driving.metrics.pdm.areas import leaves_lane, off_road, runs_red_light, wrong_way
from driving.metrics.pdm.collisions import collisions
from driving.metrics.pdm.comfort import comfortable, comfortable_with_history, consistent
from driving.metrics.pdm.frame import STATES, STEPS, V1, V2, Frame, frame_at
from driving.metrics.pdm.motion import BOX_X, BOX_Y, MOTION_ROWS, drive
from driving.support.arrays import LARGEST_VALUE, Array, for_kernel

# Rows of the result. COMFORT is NAVSIM 2's HC. PROGRESS is in metres; MULTIPLIER is the unfiltered product.
TOTAL, NC, DAC, DDC, TLC, EP, TTC, LK, COMFORT, EC, PROGRESS, MULTIPLIER, VALID = range(13)
SCORE_ROWS = 13

METRICS = {"pdms": V1, "epdms": V2}
VERSIONS = {"pdms": "NAVSIM 1.1", "epdms": "NAVSIM 2.2"}
SUB_SCORES = {
    "pdms": {"nc": NC, "dac": DAC, "ep": EP, "ttc": TTC, "comfort": COMFORT, "ddc": DDC},
    "epdms": {"nc": NC, "dac": DAC, "ddc": DDC, "tlc": TLC, "ep": EP, "ttc": TTC, "lk": LK, "hc": COMFORT, "ec": EC},
}

# Options. JOINT normalises progress by the best plan of the call, as PDM-Closed does, so it needs one thread.
HUMAN_FILTER, JOINT = 1, 2
_LEAST_PROGRESS = 5.0  # m
_BLOCKS_PER_PIECE = 4


class Prepared(NamedTuple):
    """All that scoring needs. The frames of a log share their grid, and mostly their path."""

    frame: Frame
    grid: PolygonGrid
    path: PathIndex


def score(
    frames: Sequence[Prepared],
    plans: Array,
    times: Array,
    version: int,
    options: int = 0,
    previous: Array | None = None,
    threads: int = 1,
) -> Array:
    """Score rows (SCORE_ROWS, B, G) of plans (B, G, T, 3), and of those made one frame earlier for EC."""
    batch, group = plans.shape[:2]
    addresses = np.array([(f.address, g.address, p.address) for f, g, p in frames], np.int64).reshape(batch, 3)
    rows = for_kernel(plans).reshape(batch, group, 3 * len(times))
    earlier = rows[:0] if previous is None else for_kernel(previous).reshape(rows.shape)
    # Given None, numba leaves NAVSIM 2's parts out of the kernel, and so PDM-Closed's first run does not compile them.
    of_v2 = earlier if version == V2 else None
    out = np.empty((SCORE_ROWS, batch, group))
    arguments = addresses, rows, of_v2, np.array(times, float), version, options, out
    run_ranges(_score_blocks, batch * -(-group // WIDTH), threads, _BLOCKS_PER_PIECE, *arguments)
    return out


@kernel
def _score_blocks(
    begin: int,
    end: int,
    addresses: Array,
    plans: Array,
    previous: Array | None,
    times: Array,
    version: int,
    options: int,
    out: Array,
) -> None:
    """A block is eight plans of one frame. `previous` is None under NAVSIM 1, and else may be empty."""
    group = plans.shape[1]
    blocks = (group + WIDTH - 1) // WIDTH
    motion, earlier = scratch_table(splat(0.0), MOTION_ROWS, STATES), scratch_table(splat(0.0), MOTION_ROWS, STATES)
    junction = scratch(0, STATES)
    for block in range(begin, end):
        b, first = block // blocks, block % blocks * WIDTH
        frame = frame_at(addresses[b, 0])
        valid = _usable(plans[b], first)
        drive(frame, frame.ego, plans[b], first, times, motion)
        grid, path = grid_at(addresses[b, 1]), path_at(addresses[b, 2])
        direction = wrong_way(frame, grid, motion, valid, version, junction)
        paired = steady = 0
        if previous is None:
            kept = ALL, ALL, comfortable(frame, motion)
        else:
            lawful, in_lane = ~runs_red_light(frame, grid, motion), ~leaves_lane(path, motion, junction)
            kept = lawful, in_lane, comfortable_with_history(frame, motion)
            if len(previous) and len(frame.previous_ego):
                paired = _usable(previous[b], first)
                drive(frame, frame.previous_ego, previous[b], first, times, earlier)
                steady = consistent(frame, motion, earlier)
        _measure(frame, grid, path, motion, valid, version, direction, kept, out, b, first)
        last = min(first + WIDTH, group)
        for g in range(first, last):
            out[EC, b, g] = float(steady >> (g - first) & 1) if paired >> (g - first) & 1 else math.nan
        reference = frame.reference[version]
        if options & JOINT:
            if last < group:
                continue
            first, reference = 0, 0.0
            for g in range(group):
                reference = max(reference, out[PROGRESS, b, g] * out[MULTIPLIER, b, g])
        for g in range(first, last):
            _combine(frame, reference, version, options, out, b, g)


@helper
def _usable(plans: Array, first: int) -> int:
    """The rows from `first` on that exist and hold only ordinary numbers, one bit each."""
    usable = 0
    for plan in range(min(WIDTH, len(plans) - first)):
        fine = True
        for i in range(plans.shape[1]):
            fine &= abs(plans[first + plan, i]) <= LARGEST_VALUE
        usable |= fine << plan
    return usable


@inline
def _measure(
    frame: Frame,
    grid: PolygonGrid,
    path: PathIndex,
    motion: Array,
    valid: int,
    version: int,
    direction: Wide,
    kept: tuple[int, int, int],
    out: Array,
    b: int,
    first: int,
) -> None:
    lawful, in_lane, smooth = kept
    hit_agent, hit_object, too_close = collisions(frame, grid, motion, valid, version)
    on_road = ~off_road(frame, grid, motion, valid)
    progress = project(path, motion[BOX_X, STEPS], motion[BOX_Y, STEPS])[0]
    progress = max(progress - project(path, motion[BOX_X, 0], motion[BOX_Y, 0])[0], 0.0)
    for plan in range(min(WIDTH, out.shape[2] - first)):
        g = first + plan
        out[NC, b, g] = 0.0 if hit_agent >> plan & 1 else 0.5 if hit_object >> plan & 1 else 1.0
        out[DAC, b, g], out[DDC, b, g], out[TLC, b, g] = (
            on_road >> plan & 1,
            element(direction, plan),
            lawful >> plan & 1,
        )
        out[TTC, b, g], out[LK, b, g], out[COMFORT, b, g] = (
            ~too_close >> plan & 1,
            in_lane >> plan & 1,
            smooth >> plan & 1,
        )
        out[PROGRESS, b, g], out[VALID, b, g] = element(progress, plan), valid >> plan & 1
        out[MULTIPLIER, b, g] = (
            out[NC, b, g] * out[DAC, b, g] * (out[DDC, b, g] * out[TLC, b, g] if version == V2 else 1.0)
        )


@inline
def _combine(frame: Frame, reference: float, version: int, options: int, out: Array, b: int, g: int) -> None:
    """EP and the total. Each plan is paired with the reference alone, as in the official benchmark."""
    if not out[VALID, b, g]:
        for row in range(SCORE_ROWS):
            out[row, b, g] = 0.0
        return
    progress, multiplier = out[PROGRESS, b, g], out[MULTIPLIER, b, g]
    best = max(progress * multiplier, reference)
    if version == V1:
        out[EP, b, g] = progress * multiplier / best if best > _LEAST_PROGRESS else 1.0 if multiplier > 0.0 else 0.0
        out[TOTAL, b, g] = multiplier * ((5.0 * out[EP, b, g] + 5.0 * out[TTC, b, g] + 2.0 * out[COMFORT, b, g]) / 12.0)
        return
    out[EP, b, g] = min(progress / best, 1.0) if best > _LEAST_PROGRESS else 1.0
    if options & HUMAN_FILTER:
        for row in range(len(frame.forgiven)):
            if frame.forgiven[row]:
                out[row, b, g] = 1.0
    points = 5.0 * out[EP, b, g] + 5.0 * out[TTC, b, g] + 2.0 * out[LK, b, g] + 2.0 * out[COMFORT, b, g]
    share = points / 14.0 if math.isnan(out[EC, b, g]) else (points + 2.0 * out[EC, b, g]) / 16.0
    out[TOTAL, b, g] = out[NC, b, g] * out[DAC, b, g] * out[DDC, b, g] * out[TLC, b, g] * share
