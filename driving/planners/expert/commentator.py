"""True answers to driving questions in any state, made by rules from the simulator and the expert.

After Bench2Drive-VL's DriveCommenter. The cause is Alpamayo-R1's idea: whose removal changes the expert's decision.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driving.language.answers import MOST_LISTED, NONE, RED_LIGHT, STOP_SIGN, Answer
from driving.language.decisions import WAYPOINT_TIMES, decisions_of
from driving.language.situation import RoadUser, Situation
from driving.planners.expert.planner import Expert
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import SignalState
from driving.support.arrays import Array

_WAYPOINT_STEPS = np.rint(10 * WAYPOINT_TIMES).astype(int)
_MOST_TRIED = 12  # road users, whose removal is tried
_SIGN_REACH = 50.0  # m
_AT_THE_LIMIT = 0.6  # m/s
_LIGHTS = {SignalState.GREEN: "green light", SignalState.YELLOW: "yellow light", SignalState.RED: RED_LIGHT}


class Commentary(NamedTuple):
    truth: Answer  # the answer to every question
    cause: RoadUser | None  # if it is one


class Commentator:
    def __init__(self) -> None:
        self._expert = Expert()

    def __call__(self, scene: Scene, state: Rollout) -> Commentary:
        now = Situation.of_rollout(scene, state)
        users, (waypoints, decided) = now.road_users, self._decide(scene, state, now, ())
        cause = self._cause(scene, state, now, decided)
        matter = [*filter(None, [cause]), *(user for user in users if user.enters < math.inf)]
        signs, brakes = self._signs(scene, state), decided["speed"] in ("decelerate", "stop")
        excess = now.speed - now.road_speed
        reason = NONE
        if brakes and signs in (RED_LIGHT, "yellow light", STOP_SIGN) and excess < _AT_THE_LIMIT:
            reason = STOP_SIGN if signs == STOP_SIGN else RED_LIGHT
        elif brakes and excess > 0:
            reason = "bend" if now.road_speed < now.top_speed else "limit"
        truth = {
            "objects": list(dict.fromkeys(user.name for user in matter))[:MOST_LISTED],
            "signs": signs,
            "limit": "at" if abs(excess) <= _AT_THE_LIMIT else "over" if excess > 0 else "under",
            "motion": matter[0].motion if matter else NONE,
            "change_lane": _word(decided["path"] in ("left", "right")),
            "conflict": _word(cause is not None),
            "brake": _word(brakes),
            "cause": cause.name if cause else reason,
            **decided,
            "waypoints": waypoints.tolist(),
        }
        return Commentary(truth, cause)

    def _decide(
        self, scene: Scene, state: Rollout, now: Situation, without: Sequence[RoadUser]
    ) -> tuple[Array, dict[str, str]]:
        """The expert's waypoints (4, 2) as they are written, and the decisions that those come to."""
        course = self._expert.course(scene, state, [user.agent for user in without])
        waypoints = course[_WAYPOINT_STEPS, :2].round(1) + 0.0  # no -0.0
        return waypoints, decisions_of(waypoints, round(now.speed, 1), now.route_points)

    def _cause(self, scene: Scene, state: Rollout, now: Situation, decided: dict[str, str]) -> RoadUser | None:
        """If no one road user is to blame, it is the last of the most urgent that must all go."""
        users = now.road_users
        if self._decide(scene, state, now, users)[1] != decided:
            tried = users[:_MOST_TRIED]
            for without in (*([user] for user in tried), *(users[: n + 1] for n in range(1, len(users)))):
                if self._decide(scene, state, now, without)[1] != decided:
                    return without[-1]
        # The way round what stands for the whole scene is part of the expert's map, and outlasts its removal.
        standing = (user for user in users if user.motion == "standing" and user.enters == 0 and user.ahead < 30.0)
        waits = decided["speed"] in ("decelerate", "stop") and self._signs(scene, state) in (NONE, "green light")
        return next(standing, None) if decided["path"] != "follow" or waits else None

    def _signs(self, scene: Scene, state: Rollout) -> str:
        to_sign, to_light, light = self._expert.signs_ahead(scene, state)
        if min(to_sign, to_light) > _SIGN_REACH:
            return NONE
        return STOP_SIGN if to_sign < to_light else _LIGHTS.get(SignalState(state.signals.states[light, -1]), NONE)


def _word(holds: bool) -> str:
    return "yes" if holds else "no"
