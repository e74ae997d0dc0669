"""The source of each kind of SceneRef."""

from __future__ import annotations

from driving.logs.navsim import metric_cache, openscene
from driving.logs.readers import READERS
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.sources import nuplan_scenarios
from driving.scenarios.sources.logs import Logs
from driving.scenarios.sources.routes import Routes
from driving.scenarios.sources.scenarios import Scenarios
from driving.scenarios.sources.source import SceneSource
from driving.scenarios.sources.stored import SceneFiles, Stores
from driving.scenarios.sources.suites import Suite
from driving.scenarios.sources.tokens import MetricCache, OpenScene

_CLASSES: dict[str, type[SceneSource]] = {
    **dict.fromkeys(SIZES, Suite),
    **dict.fromkeys(READERS, Logs),
    nuplan_scenarios.KIND: nuplan_scenarios.NuplanScenarios,
    metric_cache.KIND: MetricCache,
    openscene.KIND: OpenScene,
    "file": SceneFiles,
    "store": Stores,
    "routes": Routes,
}


def new_sources() -> dict[str, SceneSource]:
    sources = {kind: source(kind) for kind, source in _CLASSES.items()}
    return {**sources, "scenario": Scenarios("scenario", sources)}
