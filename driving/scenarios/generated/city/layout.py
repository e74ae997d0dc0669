"""A city's map: junctions on a crooked grid, the streets between them, and streets that lead out."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from driving.geometry.poses import directions, shifted
from driving.scenarios.generated.city import junctions
from driving.scenarios.generated.city.junctions import ROUNDABOUT, Controls
from driving.scenarios.generated.city.streets import Kerbside, MapBuilder, Mouth, StreetPlan, build_street, draw_street
from driving.scenarios.generated.roads import mirrored
from driving.scene.road_map import RoadMap
from driving.support.arrays import Array

Node = tuple[int, int]
Arm = tuple[Node, int]  # and which way it leaves, as an index into _STEPS

_STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))
_GRIDS = ((2, 2), (3, 2), (3, 1), (2, 2))
_KIND_SHARES = (0.34, 0.16, 0.22, 0.1, 0.18)  # as in `junctions`
_SKEW = 0.2  # rad by which an arm may stray from its grid line


class City(NamedTuple):
    """All but the map is drawn for traffic that keeps to the right. `mirror` takes its y and headings to the map's."""

    road_map: RoadMap
    mirror: float  # 1, or -1 where traffic keeps to the left
    speeds: Array  # (L,) m/s that drivers keep to, whether or not the map has limits
    controls: Controls
    kerbsides: list[Kerbside]


def draw_city(rng: np.random.Generator) -> City:
    shape, rotation = _GRIDS[rng.integers(len(_GRIDS))], rng.uniform(-np.pi, np.pi)
    xs, ys = (np.cumsum(rng.uniform(100.0, 145.0, count)) for count in shape)
    axes = directions(rotation + np.array([0.0, np.pi / 2]))
    nodes = list(itertools.product(range(shape[0]), range(shape[1])))
    centres = {(i, j): np.array([xs[i], ys[j]]) @ axes + rng.uniform(-8.0, 8.0, 2) for i, j in nodes}
    shares = np.array(_KIND_SHARES) * [rng.random() < 0.75, 1, 1, 1, 1]  # some cities have no signals
    kinds = {node: int(rng.choice(len(shares), p=shares / shares.sum())) for node in nodes}
    streets = [
        (ends, draw_street(rng, narrow=any(kinds[node] == ROUNDABOUT for node, _ in ends)))
        for ends in _street_ends(nodes, rng)
    ]
    rings = {node: rng.uniform(10.5, 15.0) for node in nodes}
    radii = {
        node: rings[node] + junctions.ROUNDABOUT_APPROACH if kinds[node] == ROUNDABOUT else _radius(node, streets, rng)
        for node in nodes
    }
    builder, controls = MapBuilder(), Controls()
    mouths: dict[Arm, Mouth] = {}
    for ends, plan in streets:
        bearings = [rotation + way * np.pi / 2 + rng.uniform(-_SKEW, _SKEW) for _, way in ends]
        poses = [np.append(centres[node] + radii[node] * directions(b), b) for (node, _), b in zip(ends, bearings)]
        if len(ends) == 1:
            length, bend = rng.uniform(60.0, 90.0), rng.uniform(-0.4, 0.4)
            poses.append(shifted(poses[0], length, length * bend / 2) + np.array([0.0, 0.0, np.pi + bend]))
        mouths.update(zip(ends, build_street(builder, plan, poses[0], poses[1])))
    for node in nodes:
        own = [mouths[node, way] for way in range(4) if (node, way) in mouths]
        if kinds[node] == ROUNDABOUT:
            junctions.build_roundabout(builder, controls, own, centres[node], rings[node])
        else:
            junctions.build_junction(builder, controls, own, kinds[node], rng)
    area_kinds, areas = zip(*builder.areas)
    lines = np.reshape([line for line, _ in controls.stop_lines], (-1, 2, 3))
    signs = np.array([has_sign for _, has_sign in controls.stop_lines], bool)
    road_map = RoadMap(builder.lanes(limits=rng.random() < 0.5), areas, np.array(area_kinds), lines, signs)  # type: ignore[arg-type]
    mirror = -1.0 if rng.random() < 0.2 else 1.0
    road_map = road_map if mirror > 0 else mirrored(road_map)
    return City(road_map, mirror, np.array(builder.speeds), controls, builder.kerbsides)


def _street_ends(nodes: list[Node], rng: np.random.Generator) -> list[list[Arm]]:
    """A street that leads out of the city has one. A junction lacks at most one of those."""
    streets: list[list[Arm]] = []
    for node in nodes:
        missing = rng.integers(4)
        for way, (di, dj) in enumerate(_STEPS):
            other = node[0] + di, node[1] + dj
            if other not in nodes and way != missing:
                streets.append([(node, way)])
            elif other in nodes and way < 2:
                streets.append([(node, way), (other, way + 2)])
    return streets


def _radius(node: Node, streets: list[tuple[list[Arm], StreetPlan]], rng: np.random.Generator) -> float:
    """From a junction's centre to its mouths: far enough that its streets do not overlap."""
    widest = max(
        max(plan.edge(0, end), plan.edge(1, 1 - end))
        for ends, plan in streets
        for end, (its, _) in enumerate(ends)
        if its == node
    )
    return float(max(widest + rng.uniform(6.0, 8.0), widest / np.tan(np.pi / 4 - _SKEW) + 2.0))
