"""One decision for several steps, which saves the network's time and gives each action more of an effect."""

from __future__ import annotations

from typing import Callable, NamedTuple

import numpy as np

from driving.envs.batch import BatchEnv, Transition
from driving.models.generative.network import DRAWN
from driving.models.generative.waypoints import lay_waypoints
from driving.models.heads.head import Sample
from driving.models.heads.plan_grid import CHOSEN
from driving.models.policy import finite
from driving.models.route.plans import lay_plans, motion_of
from driving.support.arrays import Array

CRAWL = 1.5  # m/s
GRAVE = -10.0  # a reward that counts as a failure, though the episode goes on
_LAYING: dict[str, Callable[..., Array]] = {CHOSEN: lambda *given: lay_plans(*given)[0], DRAWN: lay_waypoints}


class Held(NamedTuple):
    """The steps of one decision, in n rows."""

    transition: Transition  # with the sums of the terms
    rewards: Array  # (n,) summed
    steps: Array  # (n,) fewer where the episode ended

    def standing(self, speed: Array) -> Array:
        """(n,) its steps if the `speed` (n,) after them is 0, and fewer up to a CRAWL."""
        return self.steps * np.clip(1.0 - speed / CRAWL, 0.0, 1.0)

    def truncated_at(self, flags: Array) -> Held:
        """With a time limit also in these rows (n,), unless they have terminated."""
        _, _, terminated, truncated = self.transition
        return self._replace(transition=self.transition._replace(truncated=truncated | (flags & ~terminated)))

    @property
    def failed(self) -> Array:
        return self.transition.terminated | (self.rewards < GRAVE)


def hold_action(env: BatchEnv, sample: Sample, hold: int, rows: Array | None = None) -> Held:
    """Step rows (n,), or all, by their first samples. A plan along the route is laid anew at each step."""
    actions = finite(sample.actions[:, 0])
    if hold == 1:
        transition = env.step(actions, rows)
        return Held(transition, env.reward.total(transition.reward_terms), np.ones(len(actions), int))
    rows, simulator = np.arange(len(env)) if rows is None else rows, env.simulator
    key = next((key for key in _LAYING if key in sample.trace), None)
    choices = None if key is None else finite(sample.trace[key][:, :1])

    def step(number: int, going: Array) -> Transition:
        if number and key and choices is not None:
            features, its = simulator.features, rows[going]
            motion = motion_of(features.ego[its], simulator.vehicles[its])
            actions[going] = _LAYING[key](features.route[its], motion, choices[going])[:, 0]
        return env.step(actions[going], rows[going], observes=False)

    held = summed_steps(env, len(rows), hold, step)
    return held._replace(transition=held.transition._replace(observation=env.observe(rows)))


def summed_steps(env: BatchEnv, count: int, hold: int, step: Callable[[int, Array], Transition]) -> Held:
    """Of `count` rows, with no observation. `step` gets its number, and the indices of those that have not ended."""
    terms, rewards, steps = np.zeros((count, len(env.reward.names))), np.zeros(count), np.zeros(count, int)
    terminated, truncated = np.zeros((2, count), bool)
    for number in range(hold):
        if not len(going := np.flatnonzero(~terminated & ~truncated)):
            break
        _, more, terminated[going], truncated[going] = step(number, going)
        terms[going] += more
        rewards[going] += env.reward.total(more)
        steps[going] += 1
    return Held(Transition({}, terms, terminated, truncated), rewards, steps)
