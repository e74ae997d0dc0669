"""How each material looks: RAP's palette, a natural one, the colours from above, and CaRL's channels."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from driving.rasterizer import materials as m
from driving.scene.tracks import AgentKind
from driving.support.arrays import Array

# Columns of a table of styles. A stroke is HALF_WIDTH m to each side, and SPREAD rad more in a camera.
SHOWN, HALF_WIDTH, SPREAD, CHANNEL, COLOUR = range(5)
# A box has a colour for each face, from COLOUR on. From above it has two: its body's and its nose's.
FRONT, BACK, LEFT, RIGHT, TOP, BOTTOM = range(6)

CHANNELS = (
    "road",
    "route",
    "lane_marks",
    "vehicles",
    "walkers",
    "lights",
    "stop_signs",
    "speed_signs",
    "static_objects",
    "shoulder",
)

_Colour = tuple[int, int, int]
_RAP_PIXEL = 1 / 1545  # rad
_HAIR = 0.002  # m
_LAMPS = (70, 70, 70), (0, 255, 0), (255, 200, 0), (255, 0, 0)  # by SignalState
_KINDS = (60, 105, 190), (235, 120, 50), (190, 80, 200), (255, 150, 20), (200, 190, 70), (70, 160, 150), (150, 130, 110)
_WHITE, _YELLOW, _RED = (235, 235, 235), (235, 195, 50), (200, 30, 30)


class Palette(NamedTuple):
    styles: Array  # (MATERIALS, COLOUR + 6); a colour is red + 256 * green + 65536 * blue, or a channel's value
    fade: float = 0.0  # the share of a colour that each metre of depth turns into the sky's


def _styles() -> Array:
    return np.zeros((m.MATERIALS, COLOUR + 6))


def _show(styles: Array, material: int, *colours: _Colour, width: float = 0.0, spread: float = 0.0) -> None:
    styles[material, :CHANNEL] = 1.0, width / 2, spread / 2
    styles[material, COLOUR:] = np.resize(np.clip(np.rint(colours), 0, 255) @ [1, 1 << 8, 1 << 16], 6)


def _show_signs(styles: Array) -> None:
    _show(styles, m.STOP_SIGN, _RED)
    _show(styles, m.HOUSING, (45, 45, 45))
    for state, colour in enumerate(_LAMPS):
        _show(styles, m.LAMP + state, colour)


def _rap() -> Palette:
    styles, blue, red = _styles(), (98, 183, 249), (200, 36, 35)
    for material in (m.SKY, m.GROUND, m.ROAD, m.SHOULDER):
        _show(styles, material, (0, 0, 0))
    _show(styles, m.CROSSWALK, (206, 131, 63))
    for material, colour, pixels in (
        (m.LANE_EDGE, blue, 2),
        (m.BROKEN_LINE, blue, 2),
        (m.CROSSWALK_EDGE, blue, 8),
        (m.ROAD_EDGE, red, 10),
        (m.WHITE_LINE, red, 10),
        (m.YELLOW_LINE, red, 10),
    ):
        _show(styles, material, colour, width=_HAIR, spread=pixels * _RAP_PIXEL)
    faces = (247, 37, 133), (76, 201, 240), (114, 9, 183), (67, 97, 238), (58, 12, 163), (58, 12, 163)
    for kind in AgentKind:
        _show(styles, m.BOX + kind, *faces)
    _show_signs(styles)
    return Palette(styles, 1 / 120)


def _show_paint(styles: Array, width: float) -> None:
    for material in (m.WHITE_DASH, m.WHITE_LINE):
        _show(styles, material, _WHITE, width=width)
    for material in (m.YELLOW_DASH, m.YELLOW_LINE):
        _show(styles, material, _YELLOW, width=width)
    _show(styles, m.STOP_LINE, _WHITE, width=0.4)


def _natural() -> Palette:
    styles = _styles()
    for material, colour in enumerate([(176, 204, 232), (104, 128, 84), (72, 74, 80), (92, 92, 96), (168, 168, 164)]):
        _show(styles, material, colour)
    _show_paint(styles, 0.15)
    _show(styles, m.STOP_SIGN_LINE, _WHITE, width=0.4)
    _show(styles, m.ROAD_EDGE, (160, 158, 150), width=0.2)
    for kind, colour in enumerate(_KINDS):
        # A vehicle's front is pale and its back reddish, as if by its lights.
        glow = np.outer([kind == AgentKind.VEHICLE], [[60, 55, 20, 70, -30, -70] + [0] * 12]).reshape(6, 3)
        _show(styles, m.BOX + kind, *(np.outer([0.95, 0.85, 0.75, 0.65, 1.15, 0.4], colour) + glow))
    _show_signs(styles)
    return Palette(styles, 1 / 400)


@functools.cache
def colours_from_above() -> Palette:
    styles = _styles()
    for material, colour in enumerate([(24, 28, 26), (24, 28, 26), (72, 74, 80), (56, 58, 62), (128, 128, 126)]):
        _show(styles, material, colour)
    for material in (m.ROUTE, m.JUNCTION_ROUTE):
        _show(styles, material, (70, 116, 104), width=1.5)
    _show_paint(styles, 0.15)
    _show(styles, m.STOP_SIGN_LINE, (255, 120, 160), width=0.6)
    for state, colour in enumerate(_LAMPS):
        _show(styles, m.SIGNAL_LINE + state, colour, width=0.8)
    for kind, colour in enumerate([*_KINDS, (70, 210, 120)]):
        _show(styles, m.BOX + kind, colour, (np.array(colour) + 255) / 2)  # type: ignore[arg-type]
    return Palette(styles)


@functools.cache
def carl_channels() -> Palette:
    """A value of 0 for a box or a speed sign stands for its speed's."""
    styles = _styles()
    for material, channel, value, width in (
        (m.ROAD, "road", 255, 0.0),
        (m.JUNCTION_ROUTE, "route", 255, 3.0),
        (m.BROKEN_LINE, "lane_marks", 127, 0.15),
        (m.WHITE_LINE, "lane_marks", 255, 0.15),
        (m.YELLOW_LINE, "lane_marks", 255, 0.15),
        (m.BOX + AgentKind.VEHICLE, "vehicles", 0, 0.0),
        (m.BOX + AgentKind.BICYCLE, "vehicles", 0, 0.0),
        (m.BOX + AgentKind.PEDESTRIAN, "walkers", 0, 0.0),
        *((m.SIGNAL_LINE + state, "lights", value, 1.5) for state, value in enumerate((0, 80, 170, 255))),
        (m.STOP_SIGN_LINE, "stop_signs", 255, 1.5),
        (m.SPEED_LINE, "speed_signs", 0, 1.5),
        *((material, "static_objects", 255, 0.0) for material in range(m.BOX + AgentKind.CONE, m.EGO)),
        (m.SHOULDER, "shoulder", 255, 0.0),
    ):
        styles[material, : COLOUR + 1] = 1.0, width / 2, 0.0, CHANNELS.index(channel), value
    return Palette(styles)


PALETTES = {"rap": _rap, "natural": _natural}
