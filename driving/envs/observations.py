"""From a running simulator to the arrays that a policy or an agent reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from driving.rasterizer.rasterizer import Rasterizer
from driving.scene.camera import View
from driving.scene.observation import Features, PolylineFeatures
from driving.scene.observation_spec import ObservationSpec
from driving.simulators.vector.polylines import sense_polylines
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.views import Views
from driving.support.arrays import Array

Arrays = dict[str, Array]


class Observer(Protocol):
    """What asks to see a simulator: a Policy, or a Gymnasium observation space."""

    @property
    def cameras(self) -> Sequence[View]: ...

    @property
    def observation(self) -> ObservationSpec | None: ...

    @property
    def splat(self) -> Any: ...

    def prepare(self, features: Any, images: Mapping[str, Array], vehicles: Array) -> Arrays: ...


class ObservationBuilder:
    def __init__(self, observer: Observer, threads: int = 1) -> None:
        self._observer = observer
        cameras = list(observer.cameras)
        options = {"palette": getattr(observer, "palette", "rap"), "splat": observer.splat}
        self._rasterizer = Rasterizer(cameras, threads=threads, **options) if cameras else None
        self._views: Views | None = None

    def __call__(self, simulator: VectorSimulator, rows: Array | None = None) -> Arrays:
        """New arrays, of all rows or of some (n,) in ascending order. First call it before the first step."""
        features: Any = simulator.features
        if rows is not None and len(rows) < len(simulator):
            features = Features(*(part[rows] for part in features))
        if (spec := self._observer.observation) is not None:
            added = sense_polylines(simulator, np.arange(len(simulator)) if rows is None else rows, spec)
            features = PolylineFeatures(*features, *added)
        if self._rasterizer is not None and (self._views is None or self._views.simulator is not simulator):
            self._views = Views(simulator, self._rasterizer)
        images = {} if self._views is None else self._views.draw(rows)
        return self._observer.prepare(features, images, simulator.vehicles[slice(None) if rows is None else rows])


def rows_of(arrays: Mapping[str, Any], rows: Any) -> dict[str, Any]:
    """Some rows of each array or tensor."""
    return {name: part[rows] for name, part in arrays.items()}


def joined(tables: Sequence[Mapping[str, Array]]) -> Arrays:
    """The rows of all. Without a table there are no columns."""
    return {name: np.concatenate([table[name] for table in tables]) for name in (tables[0] if tables else ())}
