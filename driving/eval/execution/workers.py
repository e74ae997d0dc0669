"""Where a benchmark's scenes are run: in this process, in worker processes, or on a cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from driving.eval.execution.messages import Task
from driving.eval.execution.ray_runner import NodeRunner, run_on_nodes
from driving.eval.execution.ray_scenes import pack_work
from driving.eval.execution.runner import Runner
from driving.eval.modes.tokens.stored import StoredRunner
from driving.models.traffic_files import own_traffic_files
from driving.planners.saved import SavedPlans
from driving.scenarios.refs import SceneRef
from driving.simulators.carla.server import Server
from driving.support.cluster.connection import Cluster
from driving.support.pool import Message, run_here, run_in_workers

_MOST_JOBS = 16


class Workers(NamedTuple):
    planner: Any
    arguments: Mapping[str, Any]
    processes: int
    devices: Sequence[str]
    cluster: Cluster | None
    server: Server | None
    batch_size: int
    plan_timeout: float

    @property
    def size(self) -> int:
        if not isinstance(self.planner, str):
            return 1
        return self.processes if self.cluster is None else self.cluster.workers

    @property
    def most_jobs(self) -> int:
        """In a task. This process keeps a task's results only at its end, and CARLA has a process for each route."""
        return _MOST_JOBS if isinstance(self.planner, str) and self.server is None else 1

    def start(
        self,
        config: Mapping[str, Any],
        refs: Sequence[SceneRef],
        token_kinds: frozenset[str],
        plans: SavedPlans | None,
        folder: Path,
        tasks: deque[Task],
    ) -> Iterator[Message]:
        """The workers' messages. Their rollouts arrive under `folder`."""
        planner, arguments, folder = self.planner, self.arguments, folder.absolute()
        if self.cluster is not None:
            present = [config.get(key) for key in ("maps", "openscene", "planner_python", "splat")]
            present += map(str, own_traffic_files(config["traffic"]))
            bundle, planner, arguments = pack_work(refs, present, None if plans else planner, arguments)
        limits = self.plan_timeout, self.server, self.batch_size
        setup = folder, config, plans or planner, arguments, *limits, token_kinds
        handler: tuple[Any, Sequence[Any]] = NodeRunner if self.cluster else Runner, setup
        if plans is not None and token_kinds == {"store"} and config["traffic"] == "replay":
            handler = StoredRunner, (plans,)
        if not isinstance(self.planner, str):
            return run_here(*handler, tasks)
        if self.cluster is not None:
            return run_on_nodes(self.cluster, bundle, folder, *handler, tasks)
        return run_in_workers(*handler, tasks, self.processes, fresh=self.server is not None, gpus=self.devices)
