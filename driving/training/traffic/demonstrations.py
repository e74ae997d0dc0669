"""What there is to imitate: each moving vehicle of a scene, as its log or its script drives it."""

from __future__ import annotations

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.poses import DT, directions
from driving.geometry.savgol import smooth
from driving.geometry.vehicle import VX
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.models.traffic_files import TrafficPolicy
from driving.planners.expert.planner import Expert
from driving.scene.scene import Scene
from driving.simulators.vector.learned_traffic import RECORD_SIZE, Cast, cast_of, consider
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic import tables as columns
from driving.traffic.candidates import KNOTS
from driving.traffic.tables import Traffic

_SECOND = 10  # steps
_STRIDE = 3  # steps between samples


def drive_as_expert(simulator: VectorSimulator, expert: Expert) -> None:
    """One step of every row."""
    rows = np.arange(len(simulator))
    simulator.step(simulator.as_controls(rows, expert.plan_rows(simulator, rows), DENSE_TIMES))


class TrafficDemonstrations:
    """`targets` (n, KNOTS) are each sample's accelerations in its next seconds, or NaN beyond its track's end."""

    def __init__(self, scene: Scene) -> None:
        simulator = VectorSimulator([scene], traffic="idm", threads=1, record=False)
        self._traffic = simulator.staged[0].traffic
        self._cast = cast_of(scene, self._traffic, everyone=True)
        self._trace = _logged(scene, self._traffic) if scene.script is None else _played(simulator)
        drivers = self._trace[1]
        speeds = np.where(drivers[..., columns.PHASE] == columns.DRIVING, drivers[..., columns.SPEED], np.nan)
        speeds = np.pad(speeds, [(0, KNOTS * _SECOND), (0, 0)], constant_values=np.nan)
        knots = np.stack([speeds[_SECOND * n :][: len(drivers)] for n in range(KNOTS + 1)], axis=-1)
        # A vehicle that leaves may enter again, and that is no acceleration.
        knots[np.cumsum(np.isnan(knots), axis=-1) > 0] = np.nan
        usable = (
            np.isfinite(knots[..., 1]) & (self._cast.playing > 0) & (np.arange(len(drivers)) % _STRIDE == 0)[:, None]
        )
        self._places, self.targets = np.argwhere(usable), np.diff(knots[usable]).clip(-8.0, 4.0)

    def records(self, policy: TrafficPolicy) -> Array:
        """(n, RECORD_SIZE) as the policy would decide in each sample."""
        out = np.zeros((len(self._places), RECORD_SIZE))
        _study(policy, self._traffic, self._cast, np.ascontiguousarray(self._places), *self._trace, out)
        return out


def _egos(scene: Scene, states: Array, heights: Array) -> Array:
    """(T, 8) a box, a speed and a height."""
    centres, halves = scene.vehicle.centres(states), np.array([scene.vehicle.length, scene.vehicle.width]) / 2
    return np.column_stack(
        [centres[:, :2], directions(centres[:, 2]), np.tile(halves, (len(states), 1)), states[:, VX], heights]
    )


def _logged(scene: Scene, traffic: Traffic) -> tuple[Array, Array, Array, Array]:
    """By step: the agents, the drivers, the signals and the ego."""
    steps = min(len(traffic.log), len(scene.human))
    agents, drivers = traffic.log[:steps].copy(), np.zeros((steps, len(traffic.cues), columns.DRIVER_COLUMNS))
    for d, agent in enumerate(traffic.cues[:, cues.AGENT].astype(int)):
        seen = np.flatnonzero(agents[:, agent, columns.PRESENT])
        if len(seen) > _SECOND:
            states = agents[seen, agent]
            forward = (np.diff(states[:, :2], axis=0) * directions(states[:-1, 2])).sum(1)
            speed = np.hypot(states[:, columns.VX], states[:, columns.VY])
            drivers[seen, d, columns.ARC] = np.maximum.accumulate(np.append(0.0, np.cumsum(forward)))
            drivers[seen, d, columns.SPEED] = speed = smooth(speed[:, None], 9, 1)[:, 0].clip(min=0.0)
            drivers[seen, d, columns.ACCELERATION] = (speed - np.append(speed[:1].repeat(5), speed[:-5])) / (5 * DT)
            drivers[seen, d, columns.PHASE] = columns.DRIVING
    human = scene.human[:steps]
    signals = traffic.signals[np.minimum(np.arange(steps), len(traffic.signals) - 1)]
    return (
        agents,
        drivers,
        signals,
        _egos(scene, human, scene.route.z[scene.route.index_at(scene.route.progress(human))]),
    )


def _played(simulator: VectorSimulator) -> tuple[Array, Array, Array, Array]:
    state, expert = simulator.state, Expert()
    steps: list[list[Array]] = []
    while not simulator.done[0] and len(steps) < 600:
        steps.append([part[0].copy() for part in (state.agents, state.drivers, state.signals, state.ego, state.ego_z)])
        drive_as_expert(simulator, expert)
    agents, drivers, signals, *ego = map(np.array, zip(*steps))
    return agents, drivers, signals, _egos(simulator.scenes[0], *ego)


@kernel
def _study(
    policy: TrafficPolicy,
    traffic: Traffic,
    cast: Cast,
    places: Array,
    agents: Array,
    drivers: Array,
    signals: Array,
    egos: Array,
    out: Array,
) -> None:
    for n in range(len(places)):
        step, e = places[n, 0], egos[places[n, 0]]
        ego = (e[0], e[1], e[2], e[3], e[4], e[5]), e[6], e[7], 0.0, 0
        consider(policy, traffic, cast, places[n, 1], step, agents[step], drivers[step], signals[step], ego, out[n])
