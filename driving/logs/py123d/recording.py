"""A py123d log, read one scene at a time."""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from driving.geometry.polylines import arc_lengths
from driving.geometry.savgol import smooth
from driving.logs.log import LONGEST_FUTURE, SHORTEST_FUTURE, Log, Recorder
from driving.logs.py123d.boxes import count_tracks, has_own_velocities, read_tracks, require_boxes
from driving.logs.py123d.drive import STEP, Drive
from driving.logs.py123d.layout import BOXES, EGO, LIGHTS, SYNC, file_of, find_map, log_id
from driving.logs.py123d.road_map import count_lanes, read_map
from driving.logs.py123d.tables import open_modality
from driving.logs.resampling import LONGEST_GAP
from driving.scene.moments import FUTURE
from driving.scene.road_map import RoadMap
from driving.scene.scene import HISTORY_STEPS
from driving.scene.tracks import AgentKind, Signals, SignalState, Tracks, no_signals, no_tracks
from driving.support.arrays import Array
from driving.support.errors import InputError, UnscorableError

_PART_STEPS = HISTORY_STEPS + LONGEST_FUTURE + FUTURE + 1


class Py123dRecording:
    """Part k is the scene `id+k`, with its history and the 5 s after it."""

    def __init__(self, path: Path, maps: Path | None) -> None:
        self._path, self._maps, self._drive = path, maps, Drive(path)
        self.parts = max(len(range(HISTORY_STEPS, self._drive.steps - SHORTEST_FUTURE, LONGEST_FUTURE)), 1)

    def _map_file(self) -> Path:
        return find_map(self._path, self._drive.about, self._maps)

    def files(self) -> list[Path]:
        modalities = [SYNC, *filter(self._drive.has, (EGO, BOXES, LIGHTS))]
        return [*(file_of(self._path, modality) for modality in modalities), self._map_file()]

    def sizes(self) -> dict[str, Any]:
        drive, signals = self._drive, 0
        if drive.has(LIGHTS):
            with open_modality(self._path, LIGHTS) as lights:
                signals = len(lights.entries("lane_id", slice(None))[1].unique())
        return {
            "seconds": (drive.steps - 1) / 10,
            "ego_metres": round(float(arc_lengths(drive.places(np.arange(drive.steps)))[-1]), 1),
            "agents": count_tracks(drive),
            "signals": signals,
        }

    def count_lanes(self) -> int:
        return count_lanes(self._map_file())

    def outline(self, part: int, other_egos: bool) -> Log:
        require_boxes(self._drive)
        steps, vehicle = self._steps_of(part), self._drive.vehicle()
        others = no_tracks().padded(len(steps))
        if other_egos:
            others = read_tracks(self._drive, steps, self._has_own_velocities)
        places = self._drive.places(steps)
        ego = np.column_stack([places[:, :3], smooth(places[:, :2] - places[0, :2], 9, 2, 1)])
        tracks = Tracks(
            np.concatenate([others.states, ego[None]]),
            np.vstack([others.size, [vehicle.length, vehicle.width, vehicle.height]]),
            np.append(others.kind, AgentKind.VEHICLE),
            np.vstack([others.valid, np.ones(len(steps), bool)]),
            np.vstack([others.z, places[:, 3]]),
            np.append(others.ids, "ego"),
        )
        name = log_id(self._path)
        return Log(f"{name}+{part}" if part else name, tracks, Recorder(len(others), vehicle))

    def read(self, part: int) -> tuple[Log, RoadMap]:
        steps = self._steps_of(part)
        if self._drive.has_gap(steps):
            raise UnscorableError(f"no future: the log has no poses or boxes for over {LONGEST_GAP:g} s of this scene")
        log = self.outline(part, other_egos=True)
        road_map, lanes = read_map(self._map_file(), log.recorded_drive())
        if not road_map.lanes.centre.points[:, 2].any():  # on a map without heights, the tracks get none either
            log = replace(log, tracks=replace(log.tracks, z=np.zeros_like(log.tracks.z)))
        return replace(log, signals=self._signals(steps, lanes)), road_map

    @functools.cached_property
    def _has_own_velocities(self) -> bool:
        return has_own_velocities(self._drive)

    def _steps_of(self, part: int) -> Array:
        if not 0 <= part < self.parts:
            raise InputError(f"{self._path} has become shorter since that run. Name the log instead of the run.")
        return np.arange(part * LONGEST_FUTURE, min(part * LONGEST_FUTURE + _PART_STEPS, self._drive.steps))

    def _signals(self, steps: Array, lanes: dict[int, int]) -> Signals:
        """A step has the states of the last record before it. A light that this record lacks is unknown."""
        if not self._drive.has(LIGHTS):
            return no_signals()
        with open_modality(self._path, LIGHTS) as lights:
            from py123d.datatypes import TrafficLightStatus

            stamps, times = lights.stamps(), self._drive.frame_times[steps]
            latest = np.searchsorted(stamps, times + STEP // 10, "right") - 1  # allowing for jitter
            if latest[-1] < 0:
                return no_signals()
            known = (latest >= 0) & (times - stamps[latest] <= LONGEST_GAP * 1e9)
            rows = slice(max(int(latest[0]), 0), int(latest[-1]) + 1)
            (row, names), (its_row, codes) = lights.entries("lane_id", rows), lights.entries("status", rows)
            if not np.array_equal(row, its_row):
                raise ValueError("its columns have different numbers of lights")
            states: dict[int, Array] = {}
            for record, name, code in zip(row.tolist(), names.to_pylist(), codes.to_pylist()):
                if name in lanes:
                    state = SignalState.__members__.get(TrafficLightStatus(code).name, SignalState.UNKNOWN)
                    its = states.setdefault(lanes[name], np.zeros(len(steps), np.int8))
                    its[known & (latest == rows.start + record)] = state
        guarded = sorted(states)
        return Signals(np.array(guarded, np.int64), np.reshape([states[lane] for lane in guarded], (-1, len(steps))))
