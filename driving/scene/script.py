"""Hazards and background traffic, compiled to tables that a simulator plays on its tick."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from driving.geometry.polylines import Polylines, arc_lengths
from driving.support.arrays import AUTO, Array, require_range, settle
from driving.support.errors import InputError
from driving.traffic.cues import AGENT, CUE_COLUMNS, PATH, SHORT_COLUMNS, STOP_COLUMNS, STOP_SIGN, shortest_table
from driving.traffic.tables import Way, way_along

_LONGEST_PATH = 100_000.0  # m
_LONGEST_REPEAT = 6000  # steps


class Detour(IntEnum):
    """Why the ego should leave the centerline."""

    KEEP_ASIDE = 0  # over the whole span
    OVERTAKE = 1  # what stands in the span, or moves on from it with the cue; wait for a gap first
    MAKE_WAY = 2  # until the cue's actor has passed


@dataclass(frozen=True, eq=False)
class Script:
    """Its actors are tracks of the scene whose log, if they have one, is not played. A span is two arc lengths along
    the route's centerline, of the ego's rear axle."""

    paths: Polylines = AUTO  # x, y, z
    cues: Array = AUTO  # (D, CUE_COLUMNS or SHORT_COLUMNS) one actor's drive along one path; see geometry.cues
    stops: Array = AUTO  # (N, 1 + STOP_COLUMNS) a path, and a place on it to wait
    hazards: Array = AUTO  # (H,) the type of each
    background: Array = AUTO  # (n,) the tracks that are ordinary traffic
    two_way: Array = AUTO  # (n, 2) spans in which the ego may use the oncoming lane
    blocking: Array = AUTO  # (n, 2) spans of hazards that can block the ego, and so time out
    emergencies: Array = AUTO  # (n, 3) a span, and the track that must be ahead of the ego by its end
    disturbances: Array = AUTO  # (n, 2) spans in which noise is added to the ego's controls
    holds: Array = AUTO  # (n, 4) a span, a signal, and the state that it shows meanwhile
    detours: Array = AUTO  # (n, 5) for the expert: a span, metres to the left, a cue or -1, and a Detour
    seed: int = 0
    patience: int = 600  # steps that the ego may stand before the scene ends
    repeat: int | None = None  # steps after the scene's start at which its log begins again, as often as needed

    def __post_init__(self) -> None:
        self.__dict__["paths"] = Polylines.of([] if self.paths is None else self.paths, 3, "Script.paths")
        self.__dict__.update(seed=int(self.seed), patience=int(self.patience))
        if self.repeat is not None and (type(self.repeat) is not int or not 0 < self.repeat <= _LONGEST_REPEAT):
            raise InputError(f"Script.repeat must be from 1 to {_LONGEST_REPEAT} steps, not {self.repeat!r}")
        settle(self, "hazards", str, (None,), "")
        settle(self, "background", np.int64, (None,), 0)
        width = CUE_COLUMNS if np.shape(self.cues)[1:] == (CUE_COLUMNS,) else SHORT_COLUMNS
        self.__dict__["cues"] = shortest_table(settle(self, "cues", float, (None, width), 0.0))
        widths = {"stops": 1 + STOP_COLUMNS, "emergencies": 3, "holds": 4, "detours": 5}
        for name, width in {**widths, "two_way": 2, "blocking": 2, "disturbances": 2}.items():
            settle(self, name, float, (None, width), 0.0)
        if any(len(path) < 2 or not 0 < arc_lengths(path)[-1] < _LONGEST_PATH for path in self.paths):
            raise InputError(f"each of Script.paths must be between 0 and {_LONGEST_PATH:g} m long")
        require_range("a cue's path", np.append(self.cues[:, PATH], self.stops[:, 0]), 0, len(self.paths))
        require_range("a detour's cue", self.detours[:, 3], -1, len(self.cues))

    def ways(self) -> list[Way]:
        return [way_along(path, list(self.stops[self.stops[:, 0] == i, 1:])) for i, path in enumerate(self.paths)]

    def _check_against(self, tracks: int, signals: int) -> None:
        named = np.concatenate([self.cues[:, AGENT], self.background, self.emergencies[:, 2]])
        require_range("a track of the script", named, 0, tracks)
        require_range("a stop's signal", self.stops[:, 2], STOP_SIGN, signals)
        require_range("a held signal", self.holds[:, 2], 0, signals)


NO_SCRIPT = Script()
