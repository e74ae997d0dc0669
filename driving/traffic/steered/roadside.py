"""What a steered driver knows of the road along its path."""

from __future__ import annotations

import numpy as np

from driving.compiled.pack import Pack, array

# Columns of a path's samples. A pair is to the left and then to the right.
LIMIT = 0  # m/s
TURNS = 1  # rad by which the path turns over each of TURN_LENGTHS
ROOM = 4  # m from the path to the road's edge: a pair for each of ROOM_SPANS, the least in that span
BESIDE = 10  # a pair here, and one BESIDE_AHEAD on: 1 for a lane that runs the same way, -1 for an oncoming one, or 0
IN_JUNCTION, TO_JUNCTION = 14, 15  # m to the next, at most FURTHEST_JUNCTION
COLUMNS = 16
TURN_LENGTHS, ROOM_SPANS = (4, 12, 25), ((-2, 5), (5, 15), (15, 35))  # m along the path
BESIDE_AHEAD, FURTHEST_JUNCTION, WIDEST_ROOM = 20, 60.0, 6.0  # m
CENTRE_OFFSET, WHEELBASE = 0.282, 0.597  # from the rear axle, as shares of a vehicle's length; those of the ego's


class Roadside(Pack):
    """Goes with one `Traffic`."""

    steered = array(np.uint8, 1)  # (D,) this cue's vehicle steers for itself
    axles = array(float, 2)  # (D, 2) m from its rear axle to its centre, and to its front axle
    road = array(float, 2)  # (n, COLUMNS) by sample of the paths


roadside_at = Roadside.opener()
