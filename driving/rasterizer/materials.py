"""What a face of the scenery can be made of. Where two meet in one place, the later one shows."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from driving.compiled.jit import inline
from driving.scene.tracks import AgentKind, SignalState

SKY, GROUND, ROAD, SHOULDER, CROSSWALK = range(5)
# Strokes: lines on the ground, whose width a palette chooses.
ROUTE, JUNCTION_ROUTE, LANE_EDGE, BROKEN_LINE, CROSSWALK_EDGE, ROAD_EDGE = range(5, 11)
WHITE_DASH, YELLOW_DASH, WHITE_LINE, YELLOW_LINE, STOP_LINE, STOP_SIGN_LINE, SPEED_LINE = range(11, 18)
SIGNAL_LINE = 18  # plus a SignalState
# Things that stand up.
STOP_SIGN = SIGNAL_LINE + len(SignalState)
HOUSING = STOP_SIGN + 1
BOX = HOUSING + 1  # plus an AgentKind
EGO = BOX + len(AgentKind)
LAMP = EGO + 1  # plus a SignalState
MATERIALS = LAMP + len(SignalState)


class PixelClass(IntEnum):
    """What a pixel shows. From VEHICLE on, they follow AgentKind."""

    SKY = 0
    GROUND = 1
    ROAD = 2
    CROSSWALK = 3
    LINE = 4
    STOP_SIGN = 5
    SIGNAL = 6
    VEHICLE = 7
    PEDESTRIAN = 8
    BICYCLE = 9
    CONE = 10
    BARRIER = 11
    SIGN = 12
    OBJECT = 13


CLASSES = np.full(MATERIALS, PixelClass.SIGNAL, np.uint8)  # by material
CLASSES[:ROUTE] = PixelClass.SKY, PixelClass.GROUND, PixelClass.ROAD, PixelClass.ROAD, PixelClass.CROSSWALK
CLASSES[ROUTE:STOP_SIGN], CLASSES[STOP_SIGN] = PixelClass.LINE, PixelClass.STOP_SIGN
CLASSES[BOX:EGO] = PixelClass.VEHICLE + np.arange(len(AgentKind))


@inline
def is_stroke(material: int) -> bool:
    return ROUTE <= material < STOP_SIGN


@inline
def priority(material: int) -> np.float32:
    """The depth test compares this over depth.

    A map's heights disagree by centimetres, so the road must yield to what lies or stands on it, and still hide what
    is under a bridge. The ground is only a guess, and yields to everything.
    """
    layer = np.float32(material)
    flat = min(np.float32(0.79) + np.float32(0.03) * layer, np.float32(0.93) + np.float32(0.003) * layer)
    return np.float32(1e-6) if material <= GROUND else np.float32(1.0) if material >= STOP_SIGN else flat
