"""Ordinary traffic around the ego: it obeys signals, gives way at junctions, and keeps out of the hazards."""

from __future__ import annotations

import numpy as np

from driving.geometry.poses import DT
from driving.scenarios.hazards.director import CAR, VAN, Director, length_of
from driving.support.arrays import Array

_STRETCH = 170.0  # m of route that share their oncoming and neighbouring traffic
_SPACING = 45.0  # m between vehicles at density 1


def add_background(director: Director, end: float, density: float) -> None:
    """From the ego's start to the ego arc `end`."""
    if density <= 0:
        return
    site, rng = director.site, director.rng
    for passage in site.passages:
        if director.start - 10.0 < passage.leave and passage.enter < end:
            director.window = passage.enter - 110.0, passage.leave + 60.0
            ways: dict[int, list[Array]] = {}
            for lane, path in site.paths_through(passage):
                if site.origin(lane, passage) != "same":
                    ways.setdefault(site.lanes.predecessors[lane][0], []).append(path)
            for key in rng.permutation(list(ways))[:6]:
                _populate(director, ways[key][rng.integers(len(ways[key]))], site.speed(passage.enter), 0.7 * density)
    for begin in np.arange(director.start, end, _STRETCH):
        director.window = begin - 60.0, begin + _STRETCH + 40.0
        for side in site.sides(begin + _STRETCH / 2)[:3]:
            if not site.lanes.in_junction[side.lane]:
                path = site.chain(side.lane, side.arc, _STRETCH / 2 + 20.0, _STRETCH / 2 + 20.0)[0]
                _populate(director, path, site.speed(begin), density)
        ahead = site.along(begin + 25.0, min(begin + _STRETCH + 60.0, site.length))
        if begin + 60.0 < site.length and rng.random() < density and not director.is_claimed(ahead):
            director.window = begin - (1.0 if begin == director.start else 30.0), director.window[1] + 60.0
            lead = director.path(ahead, claims=False)
            director.add_stops(lead)
            cruise = rng.uniform(0.85, 1.0) * site.speed(begin)
            director.actor(CAR, lead, background=True, cruise=cruise, speed=0.5 * cruise, period=10**6)


def _populate(director: Director, points: Array, limit: float, density: float) -> None:
    length, rng = length_of(points), director.rng
    if length < 40.0 or director.is_claimed(points):
        return
    path, count = director.path(points, claims=False), int(np.clip(length * density / _SPACING + rng.random(), 0, 6))
    director.add_stops(path)
    cruise = rng.uniform(0.8, 1.0) * limit
    for start in (np.arange(count) + rng.uniform(0.1, 0.6, count)) * length / max(count, 1):
        settings = {"cruise": cruise, "speed": 0.5 * cruise, "start": start, "period": int(1.3 * length / cruise / DT)}
        director.actor(VAN if rng.random() < 0.15 else CAR, path, background=True, **settings)
