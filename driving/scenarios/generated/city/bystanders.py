"""What a city's log replays: parked cars and pedestrians, with the faults of real labels."""

from __future__ import annotations

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.geometry.poses import DT, directions, shifted, wrap_angles
from driving.scenarios.generated.city.layout import City
from driving.scenarios.generated.city.streets import Kerbside
from driving.scene.lane_index import lane_index
from driving.scene.scene import HISTORY_STEPS
from driving.scene.tracks import AgentKind, Tracks
from driving.support.arrays import Array

LOG_STEPS = 200  # after which the log repeats
_LEFT_FREE = 2.7  # m of its lane, at least, beside a parked car
_TIMES = DT * np.arange(-HISTORY_STEPS, LOG_STEPS)


def draw_size(rng: np.random.Generator) -> tuple[float, float, float]:
    """Of a car, or now and then a van or a small lorry."""
    if rng.random() < 0.12:
        return rng.uniform(5.3, 6.8), rng.uniform(2.0, 2.3), rng.uniform(2.0, 2.9)
    return rng.uniform(3.9, 5.2), rng.uniform(1.7, 2.05), rng.uniform(1.4, 1.9)


def parked_cars(city: City, rng: np.random.Generator) -> Array:
    """(n, 6) x, y, heading, length, width, height. Some narrow their lane, and a few block one of two."""
    cars = []
    for kerb in city.kerbsides:
        arcs, (first, last) = arc_lengths(kerb.poses), kerb.way.counts
        places = []  # an arc, how far the car reaches into the lane, and its size
        if first == last == 2 and arcs[-1] > 68.0 and rng.random() < 0.5:
            places.append((rng.uniform(33.0, arcs[-1] - 33.0), rng.uniform(1.8, 2.9), draw_size(rng)))
        elif kerb.way.strip > 0.8:
            arc, taken = 14.0, rng.uniform(0.25, 0.95)
            while arc < arcs[-1] - 16.0:
                size, tapers = draw_size(rng), first != last and 0.25 < arc / arcs[-1] < 0.75
                if rng.random() < taken and not tapers:
                    room = np.interp(arc, arcs, kerb.widths) - _LEFT_FREE
                    places.append((arc + size[0] / 2, min(size[1] - kerb.way.strip + rng.uniform(0, 0.4), room), size))
                arc += size[0] + rng.uniform(0.7, 2.0)
        for arc, reach, size in places:
            cars.append([*shifted(_pose_at(kerb, arcs, arc), 0.0, reach - size[1] / 2), *size])
    table = np.reshape(cars, (-1, 6))
    table[:, 2] += rng.normal(0.0, 0.015, len(table))
    table[:, 1:3] *= city.mirror
    return table


def _pose_at(kerb: Kerbside, arcs: Array, arc: float) -> Array:
    return interpolate(arc, arcs, np.column_stack([kerb.poses[:, :2], np.unwrap(kerb.poses[:, 2])]))


def pedestrians(city: City, rng: np.random.Generator) -> Array:
    """(n, 6) a start x, y and heading, a speed, and the seconds at which each sets off and arrives."""
    people, busy = [], rng.uniform(0.2, 1.8)

    def cross(start: Array, end: Array) -> None:
        step, speed = end - start, rng.uniform(1.2, 1.7)
        seconds = np.hypot(*step) / speed
        if seconds < _TIMES[-1] - 3.0:
            sets_off = rng.uniform(2.0, _TIMES[-1] - 1.0 - seconds)
            for _ in range(rng.integers(1, 4)):
                near = start + rng.uniform(-0.7, 0.7, 2)
                people.append([*near, np.arctan2(step[1], step[0]), speed, sets_off, sets_off + seconds])

    for ends in city.controls.crosswalks:
        outwards = 3.2 * (ends[1] - ends[0]) / np.hypot(*(ends[1] - ends[0]))
        if rng.random() < 0.14 * busy:
            cross(*rng.permutation([ends[0] - outwards, ends[1] + outwards]))
    for n, kerb in enumerate(city.kerbsides):
        arcs, other = arc_lengths(kerb.poses), city.kerbsides[n ^ 1]
        for _ in range(rng.poisson(0.7 * busy)):  # on the pavement: one who walks, or a crowd that stands
            pose = shifted(_pose_at(kerb, arcs, rng.uniform(0.3, 0.7) * arcs[-1]), 0.0, -kerb.way.strip - 3.2)
            if rng.random() < 0.7 and kerb.way.counts[0] == kerb.way.counts[1]:
                sets_off = rng.uniform(_TIMES[0], 8.0)
                people.append([*pose[:2], pose[2] + np.pi * rng.integers(2), 1.3, sets_off, sets_off + 8.0])
            else:
                for offset in rng.uniform(-1.5, 1.5, (rng.integers(2, 9), 2)):
                    people.append([*pose[:2] + offset, rng.uniform(-np.pi, np.pi), 0.0, 0.0, 0.0])
        if rng.random() < 0.025 * busy:  # away from any crosswalk
            at = rng.integers(8, len(arcs) - 8)
            start, end = (shifted(k.poses[i], 0.0, -k.way.strip - 2.0)[:2] for k, i in ((kerb, at), (other, -1 - at)))
            cross(start, end)
    table = np.reshape(people, (-1, 6))
    table[:, 1:3] *= city.mirror
    return table


def bystander_tracks(city: City, cars: Array, people: Array, rng: np.random.Generator) -> Tracks:
    """Over the history and LOG_STEPS. Those who walk are absent at the log's last steps, so that they never jump."""
    in_lane = np.isin(np.arange(len(cars)), lane_index(city.road_map.lanes).near(cars, 2.7).point)
    states = np.zeros((len(cars) + len(people), len(_TIMES), 5))
    states[..., :3] = np.concatenate([cars[:, :3], people[:, :3]])[:, None]
    speed, sets_off, arrives = people[:, 3:].T[..., None]
    forward, walkers = directions(people[:, 2])[:, None], states[len(cars) :]
    walkers[..., :2] += (speed * (np.clip(_TIMES, sets_off, arrives) - sets_off))[..., None] * forward
    walkers[..., 3:] = (speed * ((sets_off <= _TIMES) & (arrives > _TIMES)))[..., None] * forward
    valid = np.ones(states.shape[:2], bool)
    valid[len(cars) :, -5:] = speed == 0
    # A few tracks drop out for a moment, as behind another vehicle.
    for agent in np.flatnonzero(rng.random(len(states)) < 0.15):
        first = rng.integers(len(_TIMES))
        valid[agent, first : first + rng.integers(2, 8)] = False
    # Many are seen for only a while; but nothing appears in a lane, where somebody may be by then.
    for agent in np.flatnonzero(np.append(~in_lane, people[:, 3] == 0) & (rng.random(len(states)) < 0.6)):
        valid[agent] &= (np.arange(len(_TIMES)) - rng.integers(LOG_STEPS)) % LOG_STEPS < rng.integers(60, 170)
    size = np.concatenate([cars[:, 3:], rng.uniform([0.5, 0.5, 1.5], [0.8, 0.8, 1.9], (len(people), 3))])
    kind = np.repeat([AgentKind.VEHICLE, AgentKind.PEDESTRIAN], [len(cars), len(people)])
    ids = [*(f"parked-{n}" for n in range(len(cars))), *(f"walker-{n}" for n in range(len(people)))]
    return Tracks(jittered(states, rng), size, kind, valid, ids=np.array(ids, str))


def jittered(states: Array, rng: np.random.Generator) -> Array:
    """States (A, T, 5) with noise that lasts about half a second, and is stronger in some tracks than in others."""
    count, steps = states.shape[:2]
    knots = rng.normal(0.0, [0.055, 0.055, 0.008, 0.08, 0.08], (count, steps // 5 + 2, 5))
    knots *= rng.uniform(0.0, 1.5, (count, 1, 1))
    before, rest = np.divmod(np.arange(steps), 5)
    noisy = states + knots[:, before] + (rest / 5)[:, None] * np.diff(knots, axis=1)[:, before]
    noisy[..., 2] = wrap_angles(noisy[..., 2])
    return np.asarray(noisy)
