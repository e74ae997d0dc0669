"""The drives that rows are taken from: a log's, the expert's, or another vehicle's. Each is a scene's `ego`."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.path import PathIndex, follow
from driving.geometry.poses import DT
from driving.geometry.vehicle import VX, X, Y
from driving.planners.expert.planner import Expert
from driving.scene.observation import Features
from driving.scene.perturbation import Trail
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import Signals, Tracks
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.stepping import STOOD
from driving.support.arrays import Array, for_kernel, unchecked
from driving.support.errors import UnscorableError

LOG, EXPERT = "log", "expert"


class Drive:
    """A scene whose log holds all that happens. Rows start at its first `moments` steps from `scene.start`."""

    def __init__(self, scene: Scene, moments: int, driver: str, track: str | None = None, first: int = 0) -> None:
        steps = len(scene.ego) - 1 - scene.start
        self.scene = replace(scene, steps=steps, tracks=scene.tracks.padded(len(scene.ego)), navsim=None)
        self.moments, self.driver = max(moments, 0), driver
        self.track = track  # the id of the vehicle in the ego's seat, if it is not the source scene's ego
        self.first = first  # the step of the source scene that this one's step 0 is
        self.trail = Trail.of(scene.ego, scene.vehicle.wheelbase)

    @cached_property
    def simulator(self) -> VectorSimulator:
        return VectorSimulator([self.scene], threads=1, record=False)

    @cached_property
    def route_segments(self) -> Array:
        """(T,) the centerline's segment under the ego at each step, as a simulator follows it from the start."""
        scene = self.scene
        segments = np.full(len(scene.ego), self.simulator.state.route_segment[0])
        _follow(scene.route.path_index, for_kernel(scene.human), segments[scene.start :])
        return segments

    def sense(self, steps: Array, states: Array, targets: Array, times: Array) -> tuple[Features, Array]:
        """What the simulator shows egos in `states` (n, 11) at `steps`, and controls (n, 2) that track `targets`."""
        seats = self.simulator.fork([0] * len(steps))
        seats.state.step[:] = steps - self.scene.start - 1
        seats.state.route_segment[:], seats.state.ended[:] = self.route_segments[steps], False
        stood = np.where(np.abs(self.scene.ego[:, VX]) < STOOD, self.scene.route.arcs[self.route_segments], -np.inf)
        seats.state.stood_at[:] = [stood[self.scene.start : step].max(initial=-np.inf) for step in steps]
        return seats.place(states), seats.as_controls(np.arange(len(steps)), targets, times)


@kernel
def _follow(path: PathIndex, states: Array, segments: Array) -> None:
    for k in range(1, len(states)):
        segments[k] = follow(path, segments[k - 1], states[k, X], states[k, Y])[0]


def main_drive(scene: Scene, span: int, traffic: str, seed: int) -> Drive:
    """The log's drive. The expert's, if there is none or if the scene adds hazards that the human never met."""
    if scene.has_human and scene.script is None:
        drive = Drive(scene, min(scene.steps, len(scene.ego) - scene.start - span), LOG)
    elif scene.has_human or scene.route.goal is not None:
        drive = _expert_drive(scene, span, traffic, seed)
    else:
        raise UnscorableError("no future: the log ends before the scene does, and the route has no goal")
    if not drive.moments:
        raise UnscorableError(f"no future: a row needs {span * DT:g} s of driving after it")
    return drive


def _expert_drive(scene: Scene, span: int, traffic: str, seed: int) -> Drive:
    simulator, expert = VectorSimulator([scene], traffic=traffic, seed=seed, threads=1), Expert()
    while not simulator.done[0]:
        simulator.step([expert.plan_privileged(scene, simulator.rollout(copy=False))])
    # Where it ends blocked, its last wait is no example.
    standing, blocked = int(simulator.state.standing[0]), scene.script is not None and scene.script.patience
    moments = step_of(simulator) - (standing + span if blocked and standing > blocked else 0)
    for _ in range(span):
        if go_on(simulator):
            simulator.step([expert.plan_privileged(scene, simulator.rollout(copy=False))])
    return Drive(as_logged(scene, simulator.rollout()), min(moments, step_of(simulator) + 1 - span), EXPERT)


def step_of(simulator: VectorSimulator) -> int:
    return int(simulator.state.step[0])


def go_on(simulator: VectorSimulator) -> bool:
    """Let a lone ego drive past its goal, so that its last rows have a future. False at the scene's last step."""
    simulator.state.ended[0] = step_of(simulator) >= simulator.scenes[0].steps
    return not simulator.done[0]


def as_logged(scene: Scene, rollout: Rollout) -> Scene:
    """The scene with this rollout as its log, so that replaying it shows the same agents and signals."""
    past = scene.tracks.padded(scene.start)
    names = ("states", "valid", "z")
    parts = {name: np.concatenate([getattr(past, name), getattr(rollout.agents, name)], axis=1) for name in names}
    lights = np.concatenate([scene.signals.during(0, scene.start), rollout.signals.states], axis=1)
    return replace(
        scene,
        ego=np.concatenate([scene.ego[: scene.start], rollout.ego]),
        tracks=unchecked(Tracks, **{**vars(past), **parts}),
        signals=Signals(scene.signals.lane, lights),
        steps=rollout.step,
        script=None,
    )
