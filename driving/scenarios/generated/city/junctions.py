"""Junctions and roundabouts between the mouths of streets, and who must wait at them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import shapely

from driving.geometry.polylines import bezier
from driving.geometry.poses import directions, shifted, wrap_angles
from driving.scenarios.generated.city.streets import MapBuilder, Mouth
from driving.scene.road_map import AreaKind
from driving.scene.tracks import SignalState
from driving.support.arrays import Array

SIGNALS, STOP_SIGNS, PRIORITY, UNMARKED, ROUNDABOUT = range(5)
ROUNDABOUT_APPROACH = 13.0  # m from the ring to a mouth
_CROSSWALK = (-4.0, -1.0)  # m along a mouth's heading, so just inside the junction
_STRAIGHT = 0.7  # rad
_RING_WIDTH, _RING_GAP, _RING_SPEED = 5.6, 0.5, 30 / 3.6  # m; rad from an arm to where it joins; m/s
_YELLOW, _CLEARING = 30, 25  # steps


@dataclass
class Controls:
    """What a city's junctions ask of drivers. The keys are lanes that enter one."""

    signals: dict[int, Array] = field(default_factory=dict)  # one cycle of states
    give_way: dict[int, tuple[float, float, float]] = field(default_factory=dict)  # a circle that must be clear
    signs: set[int] = field(default_factory=set)
    stop_lines: list[tuple[Array, bool]] = field(default_factory=list)  # (2, 3), and whether it has a sign
    crosswalks: list[Array] = field(default_factory=list)  # (2, 2) from kerb to kerb


def build_junction(
    builder: MapBuilder, controls: Controls, mouths: list[Mouth], kind: int, rng: np.random.Generator
) -> None:
    """`mouths` go anticlockwise."""
    middles = np.array([mouth.pose for mouth in mouths])
    centre = middles[:, :2].mean(0)
    radius = float(np.hypot(*(middles[:, :2] - centre).T).max())
    turns = wrap_angles(middles[None, :, 2] - middles[:, None, 2] - np.pi)  # from one mouth to another
    facing = np.abs(turns) < _STRAIGHT
    main = int(rng.choice(np.flatnonzero(facing.any(1))))
    is_main = facing[main] | (np.arange(len(mouths)) == main)
    # Opposite approaches share their green at some junctions, and then a left turn gives way.
    phases = np.where(is_main, 0, 1) if rng.random() < 0.6 else np.arange(len(mouths))
    cycles = _signal_cycles(int(phases.max()) + 1, rng)
    for i, source in enumerate(mouths):
        has_sign = kind == STOP_SIGNS and not is_main[i]
        for j, target in enumerate(mouths):
            for lane in _connectors(builder, source, target, turns[i, j]) if i != j else ():
                opposed = turns[i, j] > _STRAIGHT and facing[i].any()
                if kind == SIGNALS:
                    controls.signals[lane] = cycles[phases[i]]
                elif kind == UNMARKED:
                    controls.give_way[lane] = centre[0], centre[1], radius
                elif opposed or not is_main[i]:
                    controls.give_way[lane] = centre[0], centre[1], radius + 8.0
                if has_sign:
                    controls.signs.add(lane)
        if kind == SIGNALS or has_sign:
            ends = shifted(
                source.pose, 0.0, np.array([0.0, len(source.inbound) * builder.widths[source.inbound[0]][-1]])
            )
            controls.stop_lines.append((ends * [1, 1, 0], has_sign))
        if rng.random() < 0.6:
            lefts = np.array([source.left, -source.right, -source.right, source.left])
            corners = shifted(source.pose, np.repeat(_CROSSWALK, 2), lefts)[:, :2]
            builder.areas.append((AreaKind.CROSSWALK, corners))
            controls.crosswalks.append((corners[:2] + corners[:1:-1]) / 2)
    builder.areas.append((AreaKind.JUNCTION, _outline(mouths)))


def _connectors(builder: MapBuilder, source: Mouth, target: Mouth, turn: float) -> list[int]:
    """Every lane goes straight on; only the innermost turns left, and the outermost right."""
    ins, outs = source.inbound, target.outbound
    if abs(turn) >= _STRAIGHT:
        return [builder.connect(ins[0], outs[0]) if turn > 0 else builder.connect(ins[-1], outs[-1])]
    lanes = [builder.connect(lane, outs[min(n, len(outs) - 1)]) for n, lane in enumerate(ins)]
    builder.side_by_side(lanes)
    return lanes


def _signal_cycles(phases: int, rng: np.random.Generator) -> list[Array]:
    green = int(rng.uniform(180, 300) / phases)
    length = green + _YELLOW + _CLEARING
    cycle = np.full(phases * length, SignalState.RED, np.int8)
    cycle[: green + _YELLOW], cycle[:green] = SignalState.YELLOW, SignalState.GREEN
    offset = int(rng.integers(len(cycle)))
    return [np.roll(cycle, offset + phase * length) for phase in range(phases)]


def _outline(mouths: list[Mouth]) -> Array:
    """The ring between the mouths, with rounded kerbs. It reaches into each street, to leave no crack."""
    kerbs = []
    for mouth, following in zip(mouths, mouths[1:] + mouths[:1]):
        start = shifted(mouth.pose, 0.0, mouth.left) + np.array([0.0, 0.0, np.pi])
        kerbs.append(bezier(start, shifted(following.pose, 0.0, -following.right), 10))
    return _ring(shapely.buffer(shapely.Polygon(np.concatenate(kerbs)), 0.5, quad_segs=1))


def _ring(polygon: shapely.Polygon) -> Array:
    return np.array(shapely.simplify(polygon, 0.02).exterior.coords)[:-1]


def build_roundabout(
    builder: MapBuilder, controls: Controls, mouths: list[Mouth], centre: Array, radius: float
) -> None:
    """One lane, anticlockwise. Those who enter give way."""

    def ring_lane(begin: float, end: float) -> int:
        angles = np.linspace(begin, begin + (end - begin) % (2 * np.pi), 10)
        poses = np.column_stack([centre + radius * directions(angles), angles + np.pi / 2])
        return builder.lane(poses, _RING_WIDTH, _RING_SPEED)

    first, bearings = len(builder.poses), [float(mouth.pose[2]) for mouth in mouths]
    between = [ring_lane(a + _RING_GAP, b - _RING_GAP) for a, b in zip(bearings, bearings[1:] + bearings[:1])]
    for i, mouth in enumerate(mouths):
        past = ring_lane(bearings[i] - _RING_GAP, bearings[i] + _RING_GAP)
        builder.links += [(between[i - 1], past), (past, between[i])]
        builder.connect(between[i - 1], mouth.outbound[0])
        x, y = centre + radius * directions(bearings[i] - _RING_GAP)
        controls.give_way[builder.connect(mouth.inbound[0], between[i])] = x, y, 9.0
    # An area has no holes, so each lane has its own.
    for poses in builder.poses[first:]:
        paved = shapely.buffer(shapely.LineString(poses[:, :2]), _RING_WIDTH / 2, quad_segs=2)
        builder.areas.append((AreaKind.JUNCTION, _ring(paved)))
