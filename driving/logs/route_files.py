"""Route files of the CARLA leaderboard (1.0 and 2.x) and of Bench2Drive."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Union
from xml.etree.ElementTree import Element, tostring

import numpy as np

from driving.logs.xml_files import number, read_children, root_tag
from driving.support.arrays import Array
from driving.support.errors import InputError

MAX_FILE_BYTES = 64 << 20

_LONGEST_SHORT_ROUTE = 500.0  # m; Bench2Drive's are under half of this, and the leaderboard's are kilometres
_DENSE_SPACING = 2.5  # m; Bench2Drive's keypoints are 2 m apart outside junctions

Parameter = Union[float, str, tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class ScenarioSpec:
    name: str
    type: str
    trigger: Array  # (4,) x, y, z, heading, in our frame
    parameters: dict[str, Parameter]  # a value, a range (from, to), or a place (x, y, z) in our frame


@dataclass(frozen=True, eq=False)
class RouteSpec:
    id: str
    town: str
    rules: str  # "lb1", "lb2.1" or "bench2drive"
    keypoints: Array  # (n, 3) x, y, z (m) in our frame: CARLA's y is negated
    scenarios: tuple[ScenarioSpec, ...]
    xml: str  # the `route` element


def is_route_file(path: Path) -> bool:
    return root_tag(path) == "routes"


def read_route_file(path: Path) -> list[RouteSpec]:
    """The routes in the file's order."""
    routes: dict[str, RouteSpec] = {}
    for element in read_children(path, "routes", "a route file", MAX_FILE_BYTES):
        if element.tag != "route":
            raise InputError(f"{path} has <{element.tag}> inside <routes>, where only <route> belongs. Remove it.")
        try:
            route = _route(element)
        except ValueError as error:
            name = element.get("id") or f"number {len(routes) + 1}"
            raise InputError(f"{path}, route {name}: {error}. Correct or remove that route.") from error
        if routes.setdefault(route.id, route) is not route:
            raise InputError(f"{path} has two routes with the id {route.id}. Give each its own.")
    if not routes:
        raise InputError(f"{path} holds no <route>. Add one, or check the path.")
    listed = list(routes.values())
    if _is_bench2drive(path, listed):
        return [replace(route, rules="bench2drive") for route in listed]
    return listed


def _is_bench2drive(path: Path, routes: list[RouteSpec]) -> bool:
    """It shares the 2.x format. Its routes are short, with one scenario and dense keypoints."""
    if any(route.rules == "lb1" for route in routes):
        return False
    if any(name in path.name.lower() for name in ("bench2drive", "b2d")):
        return True
    steps = [np.linalg.norm(np.diff(route.keypoints, axis=0), axis=1) for route in routes]
    short = all(len(route.scenarios) == 1 and s.sum() < _LONGEST_SHORT_ROUTE for route, s in zip(routes, steps))
    return short and bool(np.median(np.concatenate(steps)) < _DENSE_SPACING)


def _route(element: Element) -> RouteSpec:
    old, new = element.findall("waypoint"), element.findall("waypoints/position")
    if old and new:
        raise ValueError("it mixes leaderboard 1.0's <waypoint> with 2.x's <waypoints>")
    if len(old or new) < 2:
        raise ValueError("it has fewer than two keypoints")
    return RouteSpec(
        id=_text(element, "id"),
        town=_text(element, "town"),
        rules="lb1" if old else "lb2.1",
        keypoints=np.array([_place(keypoint) for keypoint in old or new]),
        scenarios=tuple(_scenario(scenario) for scenario in element.findall("scenarios/scenario")),
        xml=tostring(element, encoding="unicode"),
    )


def _scenario(element: Element) -> ScenarioSpec:
    kind = _text(element, "type")
    name = element.get("name") or kind
    trigger = element.find("trigger_point")
    if trigger is None:
        raise ValueError(f"scenario {name} has no <trigger_point>")
    heading = math.remainder(-math.radians(number(trigger, "yaw")), math.tau)
    parameters = {child.tag: _parameter(child) for child in element if child is not trigger}
    return ScenarioSpec(name, kind, np.array([*_place(trigger), heading]), parameters)


def _parameter(element: Element) -> Parameter:
    if "value" in element.attrib:
        try:
            float(element.attrib["value"])
        except ValueError:
            return element.attrib["value"]
        return number(element, "value")
    if "from" in element.attrib or "to" in element.attrib:
        return number(element, "from"), number(element, "to")
    if "x" in element.attrib:
        return _place(element)
    raise ValueError(f"<{element.tag}> needs `value`, or `from` and `to`, or `x`, `y` and `z`")


def _place(element: Element) -> tuple[float, float, float]:
    return number(element, "x"), -number(element, "y"), number(element, "z")


def _text(element: Element, name: str) -> str:
    text = element.get(name, "").strip()
    if not text:
        raise ValueError(f"<{element.tag}> has no `{name}`")
    return text
