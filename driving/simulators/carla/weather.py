"""A route's weather, which changes along it."""

from __future__ import annotations

import math
from typing import Any
from xml.etree import ElementTree

import numpy as np

from driving.scene.carla_route import CarlaRoute
from driving.simulators.carla.client import import_carla
from driving.support.errors import InputError

_PLACE = "route_percentage"
_DEFAULTS = {"sun_altitude_angle": 70.0, "cloudiness": 50.0}  # the leaderboard's; the rest are CARLA's
_DUSK = 15.0  # degrees of the sun's altitude


class Weather:
    def __init__(self, route: CarlaRoute) -> None:
        plain = import_carla().WeatherParameters()
        names = [name for name in dir(plain) if name.islower() and isinstance(getattr(plain, name), float)]
        defaults = {_PLACE: 0.0, **{name: getattr(plain, name) for name in names}, **_DEFAULTS}
        try:
            if "<!DOCTYPE" in route.xml:
                raise ValueError("it declares a document type")
            elements = list(ElementTree.fromstring(route.xml or "<route/>").iter("weather"))
            rows = [{key: float(element.get(key, value)) for key, value in defaults.items()} for element in elements]
            if not all(math.isfinite(value) for row in rows for value in row.values()):
                raise ValueError("a value is not finite")
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"cannot read the weather of route {route.route_id}: {error}. Fix its file.") from error
        rows = sorted(rows or [defaults], key=lambda row: row[_PLACE])
        self._columns = {key: [row[key] for row in rows] for key in defaults}
        self._places = self._columns.pop(_PLACE)
        self._shown: dict[str, float] = {}

    @property
    def needs_headlights(self) -> bool:
        return min(self._columns["sun_altitude_angle"]) < _DUSK

    def show(self, world: Any, percentage: float) -> None:
        values = {key: float(np.interp(round(percentage), self._places, part)) for key, part in self._columns.items()}
        if values != self._shown:
            parameters = import_carla().WeatherParameters()
            for key, value in values.items():
                setattr(parameters, key, value)
            world.set_weather(parameters)
            self._shown = values
