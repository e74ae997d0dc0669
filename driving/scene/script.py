"""Hazards and background traffic, compiled to tables that a simulator plays on its tick."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from driving.geometry.cues import CUE_COLUMNS, STOP_COLUMNS
from driving.geometry.polylines import Polylines
from driving.support.arrays import AUTO, Array, settle


@dataclass(frozen=True, eq=False)
class Script:
    """Its actors are tracks of the scene that the log never shows. A span is two arc lengths along the route's
    centerline, of the ego's rear axle."""

    paths: Polylines = AUTO  # x, y, z
    cues: Array = AUTO  # (D, CUE_COLUMNS) one actor's drive along one path; see geometry.cues
    stops: Array = AUTO  # (N, 1 + STOP_COLUMNS) a path, and a place on it to wait
    hazards: Array = AUTO  # (H,) the type of each
    background: Array = AUTO  # (n,) the tracks that are ordinary traffic
    two_way: Array = AUTO  # (n, 2) spans in which the ego may use the oncoming lane
    blocking: Array = AUTO  # (n, 2) spans of hazards that can block the ego, and so time out
    emergencies: Array = AUTO  # (n, 3) a span, and the track that must be ahead of the ego by its end
    disturbances: Array = AUTO  # (n, 2) spans in which noise is added to the ego's controls
    detours: Array = AUTO  # (n, 5) for the expert: a span, metres to the left, a track or -1, and what to do with it
    seed: int = 0
    patience: int = 600  # steps that the ego may stand before the scene ends

    def __post_init__(self) -> None:
        self.__dict__["paths"] = Polylines.of([] if self.paths is None else self.paths, 3, "Script.paths")
        self.__dict__.update(seed=int(self.seed), patience=int(self.patience))
        settle(self, "hazards", str, (None,), "")
        settle(self, "background", np.int64, (None,), 0)
        widths = {"cues": CUE_COLUMNS, "stops": 1 + STOP_COLUMNS, "emergencies": 3, "detours": 5}
        for name, width in {**widths, "two_way": 2, "blocking": 2, "disturbances": 2}.items():
            settle(self, name, float, (None, width), 0.0)
