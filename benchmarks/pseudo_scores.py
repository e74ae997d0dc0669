"""What `pseudo.py` measures of a planner. Each measure gives a dict of scores for each scene of a chunk."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

import driving
from driving.eval.modes.closed_loop import drive
from driving.eval.modes.one_shot import at_every_step
from driving.eval.modes.pseudo import chained, mode
from driving.eval.modes.pseudo.stages import Side, Stages, real_frame
from driving.eval.modes.pseudo.starts import later
from driving.metrics.cls import closed_loop_score
from driving.metrics.pdm.frame import STEPS
from driving.metrics.pdm.scoring import SUB_SCORES
from driving.metrics.pdm.two_stage import COLUMNS
from driving.scene.scene import HISTORY_STEPS

CHUNK = 32  # scenes that are driven together
CALLS = chained.HORIZON // chained.STAGE_STEPS


class Chunk:
    """Some scenes, with what all planners share."""

    def __init__(self, scenes):
        self.scenes, self._simulators = scenes, {}

    def simulator(self, first=0, steps=chained.HORIZON):
        """At the logged state `first` steps after each scene's start."""
        if (first, steps) not in self._simulators:
            parts = [replace(part, start=part.start + first, steps=steps) for part in self._parts]
            self._simulators[first, steps] = driving.VectorSimulator(parts, traffic="idm", threads=1)
        self._simulators[first, steps].reset()
        return self._simulators[first, steps]

    @cached_property
    def _parts(self):
        return [*map(chained.scored_part, self.scenes)]

    @cached_property
    def stages(self):
        """Each scene's `Stages`, and a simulator of their frames."""
        return [(its, driving.VectorSimulator(its.scenes, threads=1)) for its in map(Stages, self.scenes)]


def reduced(parts):
    """EPDMS without TLC, LK and EC, which CLS lacks. The paper compares this with CLS."""
    return parts["nc"] * parts["dac"] * parts["ddc"] * (5 * parts["ep"] + 5 * parts["ttc"] + 2 * parts["hc"]) / 12


def cls_of(simulator, rollouts):
    return [closed_loop_score(*pair).scores for pair in zip(simulator.scenes, rollouts)]


def closed_loop(chunk, planner):
    simulator = chunk.simulator()
    return cls_of(simulator, drive(simulator, planner))


def two_stages(chunk, planner):
    def scores(stages, frames):
        group = stages.judge(mode.ask(frames, planner, CHUNK))
        totals = reduced(dict(zip(COLUMNS, np.moveaxis(group.frames, -1, 0))))
        return {
            "two_stage": (totals[:, 0] * (group.weights * totals[:, 1:]).sum(1)).mean(),
            "one_stage": totals[:, 0].mean(),
            "default_two_stage": group.combined[-1],
            "default_one_stage": group.stage_one[:, -1].mean(),
            "equal_weights": (np.ptp(group.weights, axis=1) == 0).mean(),
            "starts": group.weights.shape[1],
            **dict(zip(COLUMNS[:-1], group.combined)),
        }

    return [scores(*pair) for pair in chunk.stages]


def in_stages(key, stage_steps, chunk, planner):
    simulator = chunk.simulator()
    return [{key: its["cls"]} for its in cls_of(simulator, chained.drive_in_stages(simulator, planner, stage_steps))]


def own_end(chunk, planner):
    """The paper's reduced score on one side, with a single start state: where the first plan has driven the ego."""
    sides, rollouts = [], chained.drive_in_stages(chunk.simulator(steps=STEPS), planner, STEPS)
    for real, rollout in zip(map(real_frame, chunk.scenes), rollouts):
        ego = rollout.ego[np.minimum(np.arange(STEPS - HISTORY_STEPS, 2 * STEPS + 1), rollout.step)]
        sides.append(Side(real, later(real), ego[None], "idm"))
    seconds = driving.VectorSimulator([side.scenes[1] for side in sides], threads=1)

    def total(frame, plan):
        rows = frame.score(at_every_step(plan).poses)
        return reduced({name: rows[row] for name, row in SUB_SCORES["epdms"].items()})

    return [
        {"own_end": total(side.frames[0], rollout.plans[0]) * total(side.frames[1], plan)}
        for side, rollout, plan in zip(sides, rollouts, planner.act(seconds, range(len(sides))))
    ]


def from_the_log(key, spacing, steps, chunk, planner):
    """A control with the calls of the chained score: the mean CLS of single plans that start from logged states."""
    simulators = (chunk.simulator(call * spacing, steps) for call in range(CALLS))
    table = [[its["cls"] for its in cls_of(one, chained.drive_in_stages(one, planner, steps))] for one in simulators]
    return [{key: value} for value in np.mean(table, axis=0)]


MEASURES = {
    "closed loop": closed_loop,
    "two stages": two_stages,
    f"chained, {chained.STAGE_STEPS} steps": partial(in_stages, "chained", chained.STAGE_STEPS),
}
INGREDIENTS = {
    "own end": own_end,
    **{f"{count} stages": partial(in_stages, f"chained_{count}", chained.HORIZON // count) for count in (2, 4, 8, 16)},
    f"{CALLS} logged, short": partial(from_the_log, "logged_short", chained.STAGE_STEPS, chained.STAGE_STEPS),
    f"{CALLS} logged, long": partial(from_the_log, "logged_long", STEPS // CALLS, STEPS),
}
