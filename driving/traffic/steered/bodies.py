"""The boxes that are present now, column by column, so that eight at a time are tested for being near a point."""

from __future__ import annotations

from driving.compiled.jit import helper, inline
from driving.compiled.wide import WIDTH, bits, load
from driving.geometry.boxes import Box
from driving.geometry.vehicle import tangent
from driving.support.arrays import Array
from driving.traffic import cues, tables
from driving.traffic.steered.motion import heading_at
from driving.traffic.steered.roadside import WHEELBASE
from driving.traffic.tables import Traffic, agent_box

MOST_BODIES = 4096  # at once; more are not seen
# Rows of a table (ROWS, CAPACITY), in the world frame. The first six are a Box, and AGENT is -1 for the ego.
X, Y, COS, SIN, HALF_LENGTH, HALF_WIDTH, VX, VY, Z, CURVATURE, AGENT = range(11)
ROWS, CAPACITY = 11, MOST_BODIES + 2 * WIDTH


@inline
def add_body(bodies: Array, count: int, box: Box, vx: float, vy: float, z: float, agent: int) -> int:
    for row in range(6):
        bodies[row, count] = box[row]
    bodies[VX, count], bodies[VY, count], bodies[Z, count], bodies[AGENT, count] = vx, vy, z, agent
    bodies[CURVATURE, count] = 0.0
    return count + 1


@helper
def gather_bodies(traffic: Traffic, agents: Array, drivers: Array, bodies: Array) -> int:
    """Fill the table from the live agents, and count them. What is replayed has no curvature."""
    count = 0
    for i in range(len(traffic.halves)):
        if agents[i, tables.PRESENT] and count < MOST_BODIES:
            motion = agents[i, tables.VX], agents[i, tables.VY], agents[i, tables.Z]
            count = add_body(bodies, count, agent_box(traffic, agents, i), motion[0], motion[1], motion[2], i)
    for d in range(len(traffic.cues)):
        if drivers[d, tables.PHASE] == tables.DRIVING:
            i, path, arc = int(traffic.cues[d, cues.AGENT]), int(traffic.cues[d, cues.PATH]), drivers[d, tables.ARC]
            low, high = 0, count - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if bodies[AGENT, middle] < i else (low, middle)
            if drivers[d, tables.STEERED]:
                bodies[CURVATURE, low] = tangent(drivers[d, tables.WHEEL]) / (2.0 * WHEELBASE * traffic.halves[i, 0])
            else:
                bodies[CURVATURE, low] = 0.5 * (heading_at(traffic, path, arc) - heading_at(traffic, path, arc - 2.0))
    return count


@inline
def box_of(bodies: Array, n: int) -> Box:
    return bodies[X, n], bodies[Y, n], bodies[COS, n], bodies[SIN, n], bodies[HALF_LENGTH, n], bodies[HALF_WIDTH, n]


@inline
def near_bits(bodies: Array, first: int, count: int, x: float, y: float, reach: float) -> int:
    """Which of the eight bodies from `first` on may come within `reach` of a point, as bits."""
    dx, dy = load(bodies[X], first) - x, load(bodies[Y], first) - y
    radius = load(bodies[HALF_LENGTH], first) + load(bodies[HALF_WIDTH], first) + reach
    return int(bits(dx * dx + dy * dy < radius * radius) & ((1 << min(count - first, WIDTH)) - 1))
