"""Make a scene from a route and its hazards, or add hazards to a logged scene."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from driving.geometry.poses import DT, shifted
from driving.geometry.vehicle import STATE_SIZE, VX, Vehicle
from driving.scenarios.hazards.background import add_background
from driving.scenarios.hazards.catalogue import CATALOGUE
from driving.scenarios.hazards.cycles import signal_cycles
from driving.scenarios.hazards.director import Director, NoRoomError
from driving.scenarios.hazards.hazard import Hazard
from driving.scenarios.hazards.site import Site
from driving.scenarios.hazards.time_limit import time_limit
from driving.scenarios.hazards.timing import TIMINGS
from driving.scene.road_map import RoadMap
from driving.scene.scene import HISTORY_STEPS, Scene, start_arc
from driving.scene.tracks import no_tracks
from driving.scene.versions import SUITE_VERSION
from driving.support.arrays import Array


def _place(director: Director, hazards: Sequence[Hazard]) -> tuple[list[str], list[str]]:
    """The types that were placed, and a warning for each that was not."""
    placed, warnings = [], []
    for hazard in hazards:
        try:
            director.ahead(hazard.arc)
            CATALOGUE[hazard.type].build(director, hazard)
            placed.append(hazard.type)
        except NoRoomError as error:
            warnings.append(f"{hazard.type} at {hazard.arc - director.start:.0f} m was left out: {error}")
    return placed, warnings


def _with_stop_signs(director: Director) -> RoadMap:
    site, road_map = director.site, director.site.road_map
    lines = [[[*site.pose(arc, left)[:2], site.height(arc)] for left in (1.75, -1.75)] for arc in director.stop_signs]
    if not lines:
        return road_map
    signs = np.append(road_map.stop_sign, [True] * len(lines))
    return replace(road_map, stop_lines=np.concatenate([road_map.stop_lines, lines]), stop_sign=signs)


def compose(
    scene_id: str,
    site: Site,
    hazards: Sequence[Hazard],
    rng: np.random.Generator,
    *,
    vehicle: Vehicle,
    start: float,
    signalled: Array,
    steps: int,
    speed: float = 0.0,
    density: float = 1.0,
    patience: int = 600,
    parked: float | None = None,
    warnings: Sequence[str] = (),
    version: int = SUITE_VERSION,
    waits: float | None = None,
    **fields: Any,
) -> Scene:
    """The ego's centre begins `start` metres along the route at `speed`; or at rest, `parked` metres to its left.

    With `waits`, `steps` is only the most: the scene gets the time that its route and hazards need, and those seconds.
    """
    director = Director(site, vehicle, start - vehicle.centre_offset, signalled, rng, TIMINGS[version])
    director.parked_start, director.start_speed = parked, speed
    placed, missing = _place(director, hazards)
    steps = steps if waits is None else time_limit(director, waits, steps)
    add_background(director, site.route.goal or site.length, density)
    tracks, script = director.finish(no_tracks(), placed, int(rng.integers(2**31)), patience)
    ego = np.zeros((HISTORY_STEPS + 1, STATE_SIZE))
    ego[:, VX] = speed if director.parked_start is None else 0.0
    arcs = start + ego[:, VX] * DT * np.arange(-HISTORY_STEPS, 1)
    ego[:, :3] = shifted(site._poses(arcs, director.parked_start or 0.0), -vehicle.centre_offset)
    signals = signal_cycles(director, HISTORY_STEPS, steps)
    extras = {"steps": steps, "script": script, "warnings": (*warnings, *missing), **fields}
    return Scene(scene_id, ego, _with_stop_signs(director), site.route, tracks, signals, vehicle, **extras)


def add_hazards(scene: Scene, hazards: Sequence[Hazard], rng: np.random.Generator, version: int) -> Scene:
    """The log's own traffic and signals stay. The hazards' arcs count from the ego's start."""
    start, site = start_arc(scene), Site(scene.road_map, scene.route)
    director = Director(site, scene.vehicle, start, scene.signals.lane, rng, TIMINGS[version])
    placed, warnings = _place(director, [hazard._replace(arc=hazard.arc + start) for hazard in hazards])
    tracks, script = director.finish(scene.tracks, placed, int(rng.integers(2**31)), 600)
    return replace(scene, road_map=_with_stop_signs(director), tracks=tracks, script=script, warnings=tuple(warnings))
