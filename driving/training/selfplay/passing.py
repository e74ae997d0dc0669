"""A shaping term for passing stalled vehicles.

A pass takes a dozen decisions that all aim aside. Sampling never finds that, so without this the policy waits for ever.
"""

from __future__ import annotations

import numpy as np

from driving.support.arrays import Array
from driving.traffic.steered import features, roadside
from driving.traffic.steered.features import CORRIDOR, CORRIDORS, NEIGHBOUR, ROAD

_OFFSETS = np.array(features.OFFSETS)
_SIGHT, _QUEUE = 22.0, 12.0  # m, and 2 s more; one that stands nearer to a junction may be giving way
_HALF_WIDTH, _WORST = 1.1, 2.0  # m; the cost of a corridor that leaves the road
_STANDS = 0.05  # 0.5 m/s, as a feature


def detour_regret(seen: Array, aims: Array, to_stalled: Array) -> Array:
    """(n,) how much more blocked the corridor of each aim is than the best one, behind something that stands.

    `seen` (n, F) are features, `aims` (n,) indices of offsets, and `to_stalled` (n,) metres to a stalled vehicle.
    """
    regret = np.zeros(len(seen))
    middle = CORRIDOR + len(_OFFSETS) // 2 * features.CORRIDOR_SIZE
    gap, speed = features.gap_of(seen[:, middle]), 10.0 * seen[:, features.OWN]
    to_junction = seen[:, ROAD + roadside.TO_JUNCTION] * roadside.FURTHEST_JUNCTION
    is_held = (gap < _SIGHT + 2.0 * speed) & (np.abs(seen[:, middle + 2]) < _STANDS) & (seen[:, features.LINE] == 0)
    rows = np.flatnonzero(is_held & ((to_junction > gap + _QUEUE) | (np.abs(to_stalled - gap - 4.0) < 4.0)))
    corridors = seen[rows, CORRIDOR:NEIGHBOUR].reshape(len(rows), CORRIDORS, features.CORRIDOR_SIZE)
    nearness, _, lead, behind = corridors[:, :-1].transpose(2, 0, 1)
    stands, oncoming = np.abs(lead) < _STANDS, lead <= -_STANDS
    blocked = np.maximum(nearness * stands, 2 * behind) + 3 * nearness * oncoming
    room = seen[rows, ROAD + roadside.ROOM + 2 : ROAD + roadside.ROOM + 4] / features.ROOM_SCALE
    blocked[(room[:, :1] < _HALF_WIDTH + _OFFSETS) | (room[:, 1:] < _HALF_WIDTH - _OFFSETS)] = _WORST
    # The one beside a blocked corridor leaves too little room.
    beside = np.pad(nearness * stands, ((0, 0), (1, 1)))
    cost = blocked.clip(max=_WORST) + 0.25 * np.maximum(beside[:, :-2], beside[:, 2:]) + 0.02 * np.abs(_OFFSETS)
    regret[rows] = cost[np.arange(len(rows)), aims[rows]] - cost.min(1, initial=np.inf)
    return regret
