"""nuPlan's scenarios as a source. A filter chooses among all logs at once, so they are listed together."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from driving.logs.nuplan_cuts import cut_scenario
from driving.logs.nuplan_log import log_id, map_name_in, open_log
from driving.logs.nuplan_map_files import find_map
from driving.logs.nuplan_scenario import read_scenario
from driving.logs.nuplan_selection import Scenario
from driving.scenarios.refs import Problem, SceneRef, Tagged, maps_of, stamp_of
from driving.scenarios.sources.source import ListOptions, SceneSource
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import InputError

KIND = "nuplan-scenario"


class NuplanScenarios(SceneSource):
    def list(self, path: Path, options: ListOptions) -> Iterator[Tagged]:
        raise InputError(f"a scenario filter chooses the scenarios of {path}. Give one as --split.")

    def list_selected(self, scenarios: Sequence[Scenario], maps: Path | None) -> Iterator[Tagged]:
        """Each with its type. One that cannot be run has failed, so that it counts as 0."""
        for scenario in scenarios:
            try:
                time_us, stamp = self.remembered("log", scenario.log, lambda: _outline(scenario.log, maps))  # noqa: B023
                moments = cut_scenario(time_us, scenario.time_us, scenario.type).moments
            except InputError as error:
                yield Problem.of(scenario.token, error), [scenario.type]
                continue
            settings = json.dumps({"scenario_type": scenario.type, "maps": maps and str(maps)})
            yield SceneRef(KIND, str(scenario.log), scenario.token, moments, stamp, settings=settings), [scenario.type]

    def load(self, ref: SceneRef) -> Scene:
        return read_scenario(Path(ref.path), ref.key, scenario_type_of(ref), maps_of(ref))

    def log_of(self, ref: SceneRef) -> str:
        return log_id(Path(ref.path))

    def files(self, ref: SceneRef) -> Iterable[Path]:
        return _files(Path(ref.path), maps_of(ref))


def scenario_type_of(ref: SceneRef) -> str:
    return str(json.loads(ref.settings)["scenario_type"])


def _files(log: Path, maps: Path | None) -> Sequence[Path]:
    with open_log(log) as database:
        name = map_name_in(database)
    return log, find_map(name, log, maps)


def _outline(log: Path, maps: Path | None) -> tuple[Array, str]:
    """The timestamps (n,) of a log's frames, and the stamp of its files."""
    with open_log(log) as database:
        time_us = np.array([row[0] for row in database.execute("SELECT timestamp FROM lidar_pc")], np.int64)
    return np.sort(time_us), stamp_of(_files(log, maps))
