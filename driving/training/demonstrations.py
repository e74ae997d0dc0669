"""States with the teacher's answer, for imitation: the logged human's, or else the expert's."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from driving.geometry.poses import to_local
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.models.policy import Policy
from driving.planners.expert.planner import Expert
from driving.scene.scene import Scene
from driving.simulators.vector.fleet import Fleet
from driving.simulators.vector.sensing import OFFSET_COLUMN
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.training.sight import Sight

TARGET, CONTROL = "label.target", "label.control"  # (8, 3) and (2,), beside the network's inputs
_EVERY = 3  # steps between labels; neighbours say much the same
_STRIDE = 5  # steps between a plan's poses
_LOST = 6.0  # m from the route
_LONGEST_WAIT = 250  # steps
_TEACHER, _PLAN, _CONTROL = range(3)


def demonstrations(fleet: Fleet, policy: Policy, expert_share: float, rng: np.random.Generator) -> Iterator[dict]:
    """Endless batches of samples. Where the expert teaches, the network's two heads drive most scenes (DAgger)."""
    simulator, expert = fleet.simulator, Expert()
    sight, count = Sight(simulator, policy), len(simulator)
    heads = [driver for driver, key in ((_PLAN, "plans"), (_CONTROL, "control")) if key in policy.outputs]
    drivers, logged = np.full(count, _TEACHER), np.array([scene.has_human for scene in simulator.scenes])
    clock, barren = np.arange(count), 0
    while True:
        clock += 1
        inputs, labelled = sight(), clock % _EVERY == 0
        asked = np.flatnonzero((labelled | (drivers == _TEACHER)) & ~logged)
        plans, known = np.zeros((count, len(DENSE_TIMES), 3)), np.zeros(count, bool)
        plans[asked], known[asked] = expert.plan_rows(simulator, asked), True
        for row in np.flatnonzero(logged).tolist():
            known[row] = _logged_plan(simulator.scenes[row], int(simulator.state.step[row]), plans[row])
        rows, controls = np.flatnonzero(known), np.zeros((count, 2))
        barren = 0 if len(rows) else barren + 1
        if barren > 100:
            raise InputError("no scene has 4 s of logged drive to imitate. Give longer ones.")
        if len(rows):
            controls[rows] = simulator.as_controls(rows, plans[rows], DENSE_TIMES)
        kept = np.flatnonzero(labelled & known)
        labels = {TARGET: plans[kept, _STRIDE::_STRIDE].astype(np.float32), CONTROL: controls[kept].astype(np.float32)}
        yield {**{name: array[kept] for name, array in inputs.items()}, **labels}

        policy.network.eval()
        for driver in heads:
            if len(rows := np.flatnonzero(drivers == driver)):
                tensors = policy.tensors({name: array[rows] for name, array in inputs.items()})
                actions = policy.act(tensors, "plan" if driver == _PLAN else "control")
                controls[rows] = simulator.as_controls(rows, actions) if driver == _PLAN else actions
        _advance(simulator, controls, logged)
        astray = simulator.collision | (np.abs(simulator.features.ego[:, OFFSET_COLUMN]) > _LOST)
        astray |= simulator.state.standing > np.where(drivers == _TEACHER, np.inf, _LONGEST_WAIT)
        ended = np.flatnonzero(simulator.done | np.where(logged, ~known, astray))
        fleet.restart(ended)
        logged[ended] = [simulator.scenes[row].has_human for row in ended.tolist()]
        taught = logged[ended] | (rng.random(len(ended)) < expert_share)
        drivers[ended] = np.where(taught, _TEACHER, rng.choice(heads, len(ended)))


def _logged_plan(scene: Scene, step: int, out: Array) -> bool:
    future = scene.ego[scene.start + step :][: len(out)]
    if len(future) == len(out):
        out[:] = to_local(future[:, :3], future[0])
    return len(future) == len(out)


def _advance(simulator: VectorSimulator, controls: Array, logged: Array) -> None:
    """A logged ego is put where it was, so that each state is the one that its label came from."""
    states = np.zeros_like(simulator.state.ego)
    states[:, :2] = controls
    for row in np.flatnonzero(logged).tolist():
        scene = simulator.scenes[row]
        states[row] = scene.ego[min(scene.start + simulator.state.step[row] + 1, len(scene.ego) - 1)]
    simulator.place(states, logged)
