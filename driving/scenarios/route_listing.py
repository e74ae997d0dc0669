"""List the routes of CARLA's route files, and settle the rule set that a run scores them by."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from driving.logs.route_files import read_route_file
from driving.scenarios.carla_routes import hazard_types, route_scene, route_scene_id
from driving.scenarios.refs import Problem, SceneRef, Tagged, stamp_of
from driving.scenarios.towns import find_town
from driving.scene.scene import Scene
from driving.support.errors import InputError


def list_routes(path: Path, maps: Path | None, seed: int, version: int) -> Iterator[Tagged]:
    specs = read_route_file(path)
    if maps is None:
        raise InputError(f"{path} needs its towns, such as {specs[0].town}.xodr. Give their folder as --maps DIR.")
    stamp_in = functools.cache(lambda town: stamp_of([path, find_town(town, maps)]))
    for spec in specs:
        scene_id, tags = route_scene_id(spec, path), [spec.id, *(scenario.type for scenario in spec.scenarios)]
        settings = {"route": spec.id, "town": spec.town, "maps": str(maps), "seed": seed, "version": version}
        try:
            hazard_types(spec, path)
            yield SceneRef("routes", str(path), scene_id, 1, stamp_in(spec.town), settings=json.dumps(settings)), tags
        except InputError as error:
            yield Problem.of(scene_id, error), tags


def under_one_rule_set(refs: Sequence[SceneRef], rules: str | None) -> list[SceneRef]:
    """A run's scenes, in the order to run them. Routes of one town run together, since a town takes a while to load."""
    return sorted(refs, key=lambda ref: json.loads(ref.settings).get("town", "") if ref.kind == "routes" else "")


class RouteLoader:
    """Remembers the last file's routes."""

    def __init__(self) -> None:
        self._specs = functools.lru_cache(1)(lambda path: {spec.id: spec for spec in read_route_file(path)})

    def load(self, ref: SceneRef) -> Scene:
        path, settings = Path(ref.path), json.loads(ref.settings)
        if (spec := self._specs(path).get(settings["route"])) is None:
            raise InputError(f"{path} no longer holds route {settings['route']}. Name the file instead of the run.")
        return route_scene(spec, path, Path(settings["maps"]), settings["seed"], settings.get("version", 1))
