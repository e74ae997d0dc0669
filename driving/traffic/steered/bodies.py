"""The boxes that are present now, column by column, so that eight at a time are tested for being near a point."""

from __future__ import annotations

from driving.compiled.jit import helper, inline
from driving.compiled.wide import WIDTH, bits, load
from driving.geometry.boxes import Box
from driving.support.arrays import Array
from driving.traffic import tables
from driving.traffic.tables import Traffic, agent_box

MOST_BODIES = 4096  # at once; more are not seen
# Rows of a table (ROWS, CAPACITY), in the world frame. The first six are a Box, and AGENT is -1 for the ego.
X, Y, COS, SIN, HALF_LENGTH, HALF_WIDTH, VX, VY, Z, AGENT = range(10)
ROWS, CAPACITY = 10, MOST_BODIES + 2 * WIDTH


@inline
def add_body(bodies: Array, count: int, box: Box, vx: float, vy: float, z: float, agent: int) -> int:
    for row in range(6):
        bodies[row, count] = box[row]
    bodies[VX, count], bodies[VY, count], bodies[Z, count], bodies[AGENT, count] = vx, vy, z, agent
    return count + 1


@helper
def gather_bodies(traffic: Traffic, agents: Array, bodies: Array) -> int:
    """Fill the table from the live agents, and count them."""
    count = 0
    for i in range(len(traffic.halves)):
        if agents[i, tables.PRESENT] and count < MOST_BODIES:
            motion = agents[i, tables.VX], agents[i, tables.VY], agents[i, tables.Z]
            count = add_body(bodies, count, agent_box(traffic, agents, i), motion[0], motion[1], motion[2], i)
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
