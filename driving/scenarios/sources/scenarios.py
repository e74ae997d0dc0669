"""Users' scenario files as a source."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from driving.logs.readers import READERS
from driving.scenarios.discovery import discover
from driving.scenarios.generated.scenario_files import Scenario, read_scenario
from driving.scenarios.refs import SceneRef, Tagged, existing, stamp_of
from driving.scenarios.sources.source import ListOptions, SceneSource
from driving.scene.scene import Scene
from driving.support.errors import InputError


class Scenarios(SceneSource):
    HAS_TYPES = True

    def __init__(self, kind: str, others: Mapping[str, SceneSource]) -> None:
        """`others` give the logged scene that a scenario may add its hazards to."""
        super().__init__(kind)
        self._others = others

    def list(self, path: Path, options: ListOptions) -> Iterator[Tagged]:
        scenario, stamp = read_scenario(path), stamp_of([path])
        base = None if scenario.log is None else self._base(path, scenario, options.maps)
        for draw in range(scenario.draws):
            settings = json.dumps({"seed": options.seed, "draw": draw, "base": base, "version": options.suite_version})
            ref = SceneRef(self.kind, str(path), scenario.scene_id(draw), 1, stamp, settings=settings)
            yield ref, [hazard.type for hazard in scenario.hazards]

    def _base(self, path: Path, scenario: Scenario, maps: Path | None) -> SceneRef:
        refs, errors, options = [], [], ListOptions(other_egos=scenario.scene is not None, maps=maps)
        try:
            found = [one for one in discover(str(scenario.log)) if one.kind in (*READERS, "file", "store")]
        except InputError as error:
            found, errors = [], [error]
        for kind, log in found:
            try:
                refs += [ref for ref, _ in self._others[kind].list(log, options) if isinstance(ref, SceneRef)]
            except InputError as error:  # another log of the folder may be the one that is meant
                errors.append(error)
        if errors and not refs:
            raise InputError(f"{path} names a log that cannot be used: {errors[0]}")
        base = next((ref for ref in refs if scenario.scene in (None, ref.key)), None)
        if base is None:
            raise InputError(f"{path}: {scenario.log} has no scene {scenario.scene!r}. `driving data info` lists them.")
        return base

    def load(self, ref: SceneRef) -> Scene:
        settings, logged = json.loads(ref.settings), None
        if settings["base"]:
            base = SceneRef(*settings["base"])
            logged = self._others[base.kind].load(existing(base))
        return read_scenario(Path(ref.path)).build(
            settings["seed"], settings["draw"], logged, settings.get("version", 1)
        )

    def files(self, ref: SceneRef) -> Iterator[Path]:
        yield Path(ref.path)
        if base := json.loads(ref.settings)["base"]:
            yield from self._others[base[0]].files(SceneRef(*base))
