"""A scene's two stages: the frames in which a planner is asked, and the score of its answers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from driving.eval.modes.one_shot import at_every_step
from driving.eval.modes.pseudo.starts import find_starts, later, sides
from driving.eval.modes.pseudo.traffic import FrameTraffic
from driving.geometry.poses import to_world
from driving.metrics.pdm.frame import STEPS, V2
from driving.metrics.pdm.prepare import FORGIVABLE, forecast, human_plan, lay_out
from driving.metrics.pdm.reactive import ReactiveFrame
from driving.metrics.pdm.scoring import EC, SUB_SCORES
from driving.metrics.pdm.two_stage import Group, aggregate, start_weights
from driving.scene.actions import Plan
from driving.scene.moments import STRIDE, as_a_log, logged_steps, route_from
from driving.scene.scene import HISTORY_STEPS, MAX_ID_LENGTH, Scene
from driving.support.arrays import Array
from driving.support.errors import UnscorableError

_ROWS = [row for row in SUB_SCORES["epdms"].values() if row != EC]
_LONGEST_ID = MAX_ID_LENGTH - len("@-0.5#12")


class Side:
    """A real frame, and then one for each start state."""

    def __init__(self, real: Scene, second: Scene, drives: Array, traffic: str) -> None:
        self.scenes = [real, *(replace(second, id=f"{second.id}#{n + 1}", ego=ego) for n, ego in enumerate(drives))]
        self.traffic = [FrameTraffic(real, traffic), *[FrameTraffic(second, traffic)] * len(drives)]
        self.frames = [
            ReactiveFrame(lay_out(scene, its.tracks), forecast(scene).best(V2), its)
            for scene, its in zip(self.scenes, self.traffic)
        ]
        self.poses = np.array([scene.ego[scene.start, :3] for scene in self.scenes])  # (1 + n, 3) in the world frame
        # The human filter is for real frames only.
        human = self.frames[0].score(at_every_step(Plan(human_plan(real))).poses)
        self.frames[0].prepared.frame.forgiven[FORGIVABLE] = human[FORGIVABLE] == 0

    def ends(self, plans: Array) -> Array:
        """(..., 2) the world points at which plans (..., T, 3) for the real frame reach the second stage."""
        stride = 1 if plans.shape[-2] > STEPS else STRIDE
        return to_world(plans[..., -1 - (STEPS - self.scenes[0].steps) // stride, :2], self.poses[0])

    def weights(self, plans: Array) -> Array:
        """(..., n) that those plans give the start states."""
        return start_weights(self.ends(plans), self.poses[1:, :2])


class Stages:
    """Both sides of a scene: now, and 0.5 s earlier."""

    def __init__(self, scene: Scene, traffic: str = "idm") -> None:
        real = real_frame(scene)
        second = later(real)
        self.starts = find_starts(real, second)
        self.sides = [Side(*pair, self.starts.drives, traffic) for pair in zip(sides(real), sides(second))]
        self.scenes = [scene for side in self.sides for scene in side.scenes]

    def judge(self, plans: Array) -> Group:
        """`plans` (2, 1 + n, STATES, 3) answer each side's scenes, at DENSE_TIMES."""
        now = [frame.score(*pair) for frame, *pair in zip(self.sides[0].frames, *plans)]
        rows = np.array([now, [frame.score(plan) for frame, plan in zip(self.sides[1].frames, plans[1])]])
        ends = np.array([side.ends(its[0]) for side, its in zip(self.sides, plans)])
        return aggregate(rows[..., _ROWS], rows[0, :, EC], ends, np.array([side.poses[1:, :2] for side in self.sides]))


def delay_count(scene: Scene) -> int:
    """How many real frames, 0.5 s apart, the scene has room for; at least one, which `real_frame` may refuse."""
    return max(min(scene.steps - 1, logged_steps(scene) - 2 * STEPS), 0) // STRIDE + 1


def real_frame(scene: Scene, delay: int = 0) -> Scene:
    """The scene at its start, or `delay` steps on; but never before it has 0.5 s of history.

    Its `steps` lead to the second stage: 4 s, or as little as 2 s if the scene is too short for that.
    """
    if (scene := as_a_log(scene)).script is not None:
        raise UnscorableError("no future: hazards play only in closed loop")
    start = max(scene.start + delay, STRIDE)
    if len(scene.ego) <= start + 2 * STEPS:
        raise UnscorableError("no future: pseudo-simulation needs 8 s of logged drive after the start")
    route, lead = route_from(scene, start), min(max(scene.steps - STRIDE, HISTORY_STEPS), STEPS)
    lead = lead if scene.steps >= HISTORY_STEPS else STEPS  # no start state with 2 s of history would lie within it
    return replace(scene, id=scene.id[:_LONGEST_ID], route=route, start=start, steps=lead, navsim=None)
