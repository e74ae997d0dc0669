"""CARLA's route files as a source, and the rule set that a run scores them by."""

from __future__ import annotations

import functools
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from driving.logs.route_files import RouteSpec, Style, read_routes
from driving.metrics.rules import RULES, rules_named
from driving.scenarios.refs import Problem, SceneRef, Tagged, stamp_of
from driving.scenarios.routes.route_scene import route_scene, route_scene_id
from driving.scenarios.routes.towns import find_town
from driving.scenarios.sources.source import ListOptions, SceneSource
from driving.scene.scene import Scene
from driving.support.errors import InputError

_RULES_OF = {Style.LB1: "lb1", Style.NAMED: "bench2drive", Style.DENSE: "bench2drive", Style.LONG: "lb2.1"}


class Routes(SceneSource):
    HAS_TYPES = True

    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self._listed: dict[str, int] = {}  # the checksums of the routes so far, by scene id
        self._specs = functools.lru_cache(1)(lambda path: {spec.id: spec for spec in read_routes(path).routes})

    def list(self, path: Path, options: ListOptions) -> Iterator[Tagged]:
        maps, seed, version = options.maps, options.seed, options.suite_version
        specs, faults, style = read_routes(path)
        yield from ((Problem.of(f"{path.stem}-{name}", error), [name]) for name, error in faults.items())
        if maps is None and specs:
            raise InputError(f"{path} needs its towns, such as {specs[0].town}.xodr. Give their folder as --maps DIR.")
        stamp_in = functools.cache(lambda town: stamp_of([path, find_town(town, maps or Path())]))
        for spec in specs:
            scene_id = _unique_id(spec, path, self._listed)
            tags = [spec.id, *(scenario.type for scenario in spec.scenarios)]
            settings = {"route": spec.id, "town": spec.town, "maps": str(maps), "seed": seed, "version": version}
            settings["style"] = Style.LB1 if spec.rules == "lb1" else Style.LONG if style == Style.LB1 else style
            if scene_id != route_scene_id(spec, path):
                settings["id"] = scene_id
            try:
                yield (
                    SceneRef("routes", str(path), scene_id, 1, stamp_in(spec.town), settings=json.dumps(settings)),
                    tags,
                )
            except InputError as error:
                yield Problem.of(scene_id, error), tags

    def load(self, ref: SceneRef) -> Scene:
        path, settings = Path(ref.path), json.loads(ref.settings)
        if (spec := self._specs(path).get(settings["route"])) is None:
            raise InputError(f"{path} no longer holds route {settings['route']}. Name the file instead of the run.")
        spec = replace(spec, rules=settings.get("rules", spec.rules))
        scene = route_scene(spec, path, Path(settings["maps"]), settings["seed"], settings.get("version", 1))
        return replace(scene, id=settings["id"], log=settings["id"]) if "id" in settings else scene

    def files(self, ref: SceneRef) -> Iterator[Path]:
        yield Path(ref.path)
        settings = json.loads(ref.settings)
        yield find_town(settings["town"], Path(settings["maps"]))


def _unique_id(spec: RouteSpec, path: Path, listed: dict[str, int]) -> str:
    """Training sets reuse a file's name and a route's id for other routes, so those take their folders' names too."""
    scene_id, checksum = route_scene_id(spec, path), zlib.crc32(spec.xml.encode())
    for folder in path.parents:
        if listed.setdefault(scene_id, checksum) == checksum:
            break
        scene_id = f"{folder.name}-{scene_id}"
    return scene_id


def under_one_rule_set(refs: Sequence[SceneRef], rules: str | None, mixed: bool = False) -> list[SceneRef]:
    """A run's scenes, in the order to run them. Routes of one town run together, since a town takes a while to load.

    Without `rules`, the files tell them. If they disagree, `mixed` lets each keep its own, for work that has no score.
    """
    routes = {ref: json.loads(ref.settings) for ref in refs if ref.kind == "routes"}
    if rules is not None:
        rules_named(rules)
        if not routes:
            raise InputError("--rules is for CARLA route files, and this run has no route from one. Leave it out.")
    chosen = rules or _common_rules(routes, mixed)

    def settled(ref: SceneRef) -> SceneRef:
        settings = routes.get(ref)
        if settings is None or chosen is None or settings.get("rules") == chosen:
            return ref
        if rules is None and ("style" not in settings or (mixed and settings["version"] == 1)):
            return ref  # its stored hash was made under the rules of its own file
        return ref._replace(settings=json.dumps({**settings, "rules": chosen}), expected_hash=None)

    return [settled(ref) for ref in sorted(refs, key=lambda ref: routes[ref]["town"] if ref in routes else "")]


def _common_rules(routes: dict[SceneRef, dict[str, str]], mixed: bool) -> str | None:
    """None if there is nothing to tell them by. A route of a stored run stands for the rules that it had there."""
    fresh = {ref: Style(one["style"]) for ref, one in routes.items() if "style" in one and "rules" not in one}
    counts = Counter(fresh.values())
    if counts[Style.SHORT] > counts[Style.DENSE]:  # a training set, a few of whose short routes happen to be dense
        fresh = {ref: Style.SHORT if style == Style.DENSE else style for ref, style in fresh.items()}
    found = {one["rules"]: ref.path for ref, one in routes.items() if "rules" in one}
    found.update({_RULES_OF[style]: ref.path for ref, style in fresh.items() if style != Style.SHORT})
    if counts[Style.SHORT] and found.keys() <= {"lb1"}:
        found["lb2.1"] = next(ref.path for ref, style in fresh.items() if style == Style.SHORT)
    if len(found) > 1 and not mixed:
        first, second = (f"{path} has {name} routes" for name, path in list(found.items())[:2])
        raise InputError(
            f"{first}, and {second}. Run them apart, or score all by one rule set with --rules {'|'.join(RULES)}."
        )
    return next(iter(found)) if len(found) == 1 else None
