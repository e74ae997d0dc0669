"""Writing the contacts that CARLA reports into a rollout, where the metrics find them as overlaps.

CARLA's bodies stop at a touch and so may never overlap, and our map has no walls or poles.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from driving.geometry.poses import shifted, to_world
from driving.geometry.vehicle import Vehicle
from driving.scene.rollout import Rollout
from driving.scene.tracks import AgentKind, Tracks
from driving.support.arrays import Array

_DEPTH = 0.05  # m of overlap
_MARKER = 0.3  # m, each side of the box that stands for a thing that the scene lacks
_SAME_TOUCH = 10  # steps between reports of one contact
_KINDS = {"vehicle": AgentKind.VEHICLE, "walker": AgentKind.PEDESTRIAN}


class Contact(NamedTuple):
    step: int  # the last before the touch, when the ego still had its speed
    type_id: str  # CARLA's, as in "static.pole"
    track: int | None  # if the other party is one of the scene's agents


def with_contacts(rollout: Rollout, vehicle: Vehicle, contacts: Sequence[Contact]) -> Rollout:
    """An agent that was touched is moved against the ego for that step. Other things follow the scene's tracks."""
    if not contacts:
        return rollout
    agents, centres = rollout.agents, vehicle.centres(rollout.ego)
    states = agents.states.copy()
    touches: list[tuple[str, list[int]]] = []
    for step, type_id, track in sorted(set(contacts), key=lambda contact: contact[:2]):
        if track is not None and agents.valid[track, step]:
            ego = _box(centres[step], vehicle.length, vehicle.width)
            states[track, step, :2] += _way_into(_box(states[track, step], *agents.size[track, :2]), ego)
        elif track is None and "sidewalk" not in type_id:  # the leaderboard forgives kerbs
            ongoing = [steps for name, steps in touches if name == type_id and step - steps[-1] <= _SAME_TOUCH]
            if ongoing:
                ongoing[0].append(step)
            else:
                touches.append((type_id, [step]))
    nose = np.column_stack([shifted(centres, vehicle.length / 2), np.zeros((len(centres), 2))])
    valid = np.reshape([np.isin(np.arange(len(centres)), steps) for _, steps in touches], (-1, len(centres)))
    kinds = [_KINDS.get(name.partition(".")[0], AgentKind.OBJECT) for name, _ in touches]
    tracks = Tracks(
        np.concatenate([states, np.broadcast_to(nose, (len(touches), *nose.shape))]),
        np.concatenate([agents.size, np.full((len(touches), 3), _MARKER)]),
        np.array([*agents.kind, *kinds]),
        np.concatenate([agents.valid, valid]),
        np.concatenate([agents.z, np.broadcast_to(rollout.ego_z, valid.shape)]),
        np.array([*agents.ids, *(name for name, _ in touches)]),
    )
    return replace(rollout, agents=tracks)


def _box(pose: Array, length: float, width: float) -> shapely.Polygon:
    return shapely.Polygon(to_world(np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * (length / 2, width / 2), pose))


def _way_into(box: shapely.Polygon, ego: shapely.Polygon) -> Array:
    """(2,) the shortest move after which `box` overlaps the ego."""
    start, end = shapely.get_coordinates(shapely.shortest_line(box, ego.buffer(-_DEPTH)))
    return end - start
