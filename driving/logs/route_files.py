"""Route files of the CARLA leaderboard (1.0 and 2.x) and of Bench2Drive, laid out as their own parsers allow."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import NamedTuple, Union
from xml.etree.ElementTree import Element, tostring

import numpy as np

from driving.logs.xml_files import XmlFormat, first_elements, number, read_parts
from driving.support.arrays import Array
from driving.support.errors import InputError, UnscorableError

MAX_FILE_BYTES = 64 << 20
MAX_ROUTE_LENGTH = 100_000.0  # m; the leaderboard's longest is under a fifth of this
MAX_KEYPOINTS, MAX_SCENARIOS = 20_000, 1_000  # of one route

_LONGEST_SHORT_ROUTE = 500.0  # m; Bench2Drive's are under half of this, and the leaderboard's are kilometres
_DENSE_SPACING = 2.5  # m; Bench2Drive's keypoints are 2 m apart outside junctions

Parameter = Union[float, str, tuple[float, ...], None]


class Style(str, Enum):
    """What a file shows of its benchmark. Bench2Drive has the 2.x format, and short routes with one scenario."""

    LB1 = "lb1"
    NAMED = "named"  # the file or its folder is named after Bench2Drive
    DENSE = "dense"  # like Bench2Drive's, down to the spacing of the keypoints
    SHORT = "short"  # could be either: a few of Bench2Drive's are not dense, and training sets have short routes too
    LONG = "long"


@dataclass(frozen=True, eq=False)
class ScenarioSpec:
    name: str
    type: str
    trigger: Array | None  # (4,) x, y, z, heading, in our frame
    parameters: dict[str, Parameter]  # a value, a range (from, to), a place (x, y, z) in our frame, or None if neither


@dataclass(frozen=True, eq=False)
class RouteSpec:
    id: str  # unique in its file: a second route 7 is "7.2"
    town: str
    rules: str  # "lb1", "lb2.1" or "bench2drive", as its file alone suggests
    keypoints: Array  # (n, 3) x, y, z (m) in our frame: CARLA's y is negated
    scenarios: tuple[ScenarioSpec, ...]
    xml: str  # the `route` element


class RouteFile(NamedTuple):
    routes: list[RouteSpec]  # in the file's order
    faults: dict[str, InputError]  # by id, of the routes that cannot be read
    style: Style


def is_route_file(path: Path) -> bool:
    elements = first_elements(path)
    return any(tag == "routes" for tag, _ in elements[:1]) or any(
        tag == "route" and {"id", "town"} <= attributes.keys() for tag, attributes in elements
    )


def read_routes(path: Path) -> RouteFile:
    routes: list[RouteSpec] = []
    faults: dict[str, InputError] = {}
    uses: Counter[str] = Counter()
    for place, element in enumerate(read_parts(path, XmlFormat("a route file", None, ("route",), MAX_FILE_BYTES)), 1):
        name = element.get("id", "").strip() or f"number {place}"
        while uses[name]:
            uses[name] += 1
            name = f"{name}.{uses[name]}"
        uses[name] = 1
        try:
            routes.append(_route(element, name))
        except ValueError as error:
            faults[name] = InputError(f"{path}, route {name}: {error}. Correct or remove that route.")
    if not uses and is_route_file(path):  # as when a benchmark is split into more parts than it has routes
        raise UnscorableError(f"{path} holds no <route>")
    if not uses:
        raise InputError(f"{path} is not a route file: it holds no <route>. Add one, or check the path.")
    style = _style(path, routes)
    if style in (Style.NAMED, Style.DENSE):
        routes = [replace(route, rules="bench2drive") for route in routes]
    elif style == Style.SHORT and _names_bench2drive(path.absolute().parent):
        style = Style.NAMED if all(route.scenarios for route in routes) else style
    return RouteFile(routes, faults, style)


def read_route_file(path: Path) -> list[RouteSpec]:
    """The routes of a file in which every one can be read."""
    routes, faults, _ = read_routes(path)
    if faults:
        raise next(iter(faults.values()))
    return routes


def _names_bench2drive(path: Path) -> bool:
    return any(name in path.name.lower() for name in ("bench2drive", "b2d"))


def _style(path: Path, routes: list[RouteSpec]) -> Style:
    if any(route.rules == "lb1" for route in routes):
        return Style.LB1
    if _names_bench2drive(path):
        return Style.NAMED
    steps = [_spacings(route.keypoints) for route in routes]
    if any(len(route.scenarios) > 1 or s.sum() >= _LONGEST_SHORT_ROUTE for route, s in zip(routes, steps)):
        return Style.LONG
    dense = routes and all(route.scenarios for route in routes) and np.median(np.concatenate(steps)) < _DENSE_SPACING
    return Style.DENSE if dense else Style.SHORT


def _spacings(keypoints: Array) -> Array:
    return np.linalg.norm(np.diff(keypoints, axis=0), axis=1)


def _route(element: Element, name: str) -> RouteSpec:
    _, town = _text(element, "id"), _text(element, "town")
    new = element.findall("waypoints//position")
    points, scenarios = new or element.findall(".//waypoint"), element.findall("scenarios//scenario")
    if len(points) < 2:
        raise ValueError("it has fewer than two keypoints")
    if len(points) > MAX_KEYPOINTS or len(scenarios) > MAX_SCENARIOS:
        raise ValueError(f"it has more than {MAX_KEYPOINTS:,} keypoints, or more than {MAX_SCENARIOS:,} scenarios")
    keypoints = np.array([_place(point) for point in points])
    if (length := _spacings(keypoints[:, :2]).sum()) > MAX_ROUTE_LENGTH:
        raise ValueError(f"it is {length / 1000:,.0f} km long, and the limit is {MAX_ROUTE_LENGTH / 1000:.0f} km")
    return RouteSpec(
        id=name,
        town=town,
        rules="lb2.1" if new else "lb1",
        keypoints=keypoints,
        scenarios=tuple(map(_scenario, scenarios)),
        xml=tostring(element, encoding="unicode"),
    )


def _scenario(element: Element) -> ScenarioSpec:
    kind, point, trigger = element.get("type", "").strip(), element.find("trigger_point"), None
    if point is not None:
        trigger = np.array([*_place(point), math.remainder(-math.radians(number(point, "yaw")), math.tau)])
    parameters = {child.tag: _parameter(child) for child in element if child.tag != "trigger_point"}
    return ScenarioSpec(element.get("name") or kind or "a scenario", kind, trigger, parameters)


def _parameter(element: Element) -> Parameter:
    """The official parser leaves parameters to each scenario, so none of them makes a file unreadable."""
    try:
        if "value" in element.attrib:
            return number(element, "value")
        return (number(element, "from"), number(element, "to")) if "from" in element.attrib else _place(element)
    except ValueError:
        return element.get("value")


def _place(element: Element) -> tuple[float, float, float]:
    return number(element, "x"), -number(element, "y"), number(element, "z")


def _text(element: Element, name: str) -> str:
    text = element.get(name, "").strip()
    if not text:
        raise ValueError(f"<{element.tag}> has no `{name}`")
    return text
