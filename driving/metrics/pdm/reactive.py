"""EPDMS among traffic that reacts to the plan."""

from __future__ import annotations

from typing import Callable, NamedTuple

import numpy as np

from driving.metrics.pdm.frame import V2, with_agents
from driving.metrics.pdm.motion import box_poses
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.metrics.pdm.scoring import HUMAN_FILTER, JOINT, Prepared, score
from driving.support.arrays import Array

# From the world poses of the ego's box (STATES, 3) to the frame's agents: their states (A, AGENT_STEPS, 5), and when
# each is present (A, AGENT_STEPS).
React = Callable[[Array], tuple[Array, Array]]


class ReactiveFrame(NamedTuple):
    prepared: Prepared
    reference: Array  # (STATES, 3) PDM-Closed's plan in the ego frame
    react: React

    def score(self, poses: Array, previous: Array | None = None) -> Array:
        """Score rows (SCORE_ROWS,) of a plan (STATES, 3) at DENSE_TIMES; with EC, given the plan of 0.5 s earlier.

        As in NAVSIM, the reference plan is scored in the traffic that reacted to this plan.
        """
        frame = self.prepared.frame
        reacted = with_agents(frame, *self.react(box_poses(frame, poses, DENSE_TIMES)))
        pair = np.array([[poses, self.reference]])
        earlier = None if previous is None else np.array([[previous, previous]])
        rows = score([self.prepared._replace(frame=reacted)], pair, DENSE_TIMES, V2, HUMAN_FILTER | JOINT, earlier)
        return rows[:, 0, 0]
