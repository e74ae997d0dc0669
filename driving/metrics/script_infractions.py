"""The leaderboard's infractions that need a script: min speed, scenario timeouts and emergency vehicles."""

from __future__ import annotations

import numpy as np

from driving.geometry.poses import directions
from driving.metrics.contacts import ego_speeds
from driving.metrics.outcome import Event
from driving.metrics.route_walk import Walk
from driving.metrics.rules import EMERGENCY, MIN_SPEED, SCENARIO_TIMEOUT, Rules
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array

_SCENARIO_STEPS = 2400


def within(spans: Array, progress: Array) -> Array:
    """(n, K) whether each step lies in each span."""
    return np.asarray((progress >= spans[:, :1]) & (progress <= spans[:, 1:2]))


def min_speeds(rollout: Rollout, background: Array, walk: Walk, rules: Rules) -> list[Event]:
    """The ego's mean speed in percent of the background traffic's, in each part of the route that the rules log."""
    if not rules.speed_parts:
        return []
    steps, agents = len(walk.metres), rollout.agents
    present = agents.valid[background, :steps]
    speeds = np.hypot(agents.states[background, :steps, 3], agents.states[background, :steps, 4]) * present
    theirs, ours = speeds.sum(0) / np.maximum(present.sum(0), 1), ego_speeds(rollout)[:steps] * present.any(0)
    events, first, begun = [], 0, 0.0
    while first < steps:
        # A part ends at the first point beyond its length, and the next is measured from there.
        end = int(np.searchsorted(walk.metres, begun + walk.length / rules.speed_parts, side="right"))
        if end == steps and walk.completion <= 95:
            break
        traffic = theirs[first:end].sum()
        percent = round(float(100 * ours[first:end].sum() / traffic), 2) if traffic > 1e-9 else 100.0
        if rules.logs_every_part or percent < 100:
            events.append(Event(MIN_SPEED, min(end, steps - 1), percent=percent))
        first, begun = end, walk.metres[min(end, steps - 1)]
    return events


def scenario_timeouts(blocking: Array, walk: Walk) -> list[Event]:
    """One for each hazard that held the ego for 240 s."""
    stays = (np.flatnonzero(inside) for inside in within(blocking, walk.progress))
    return [Event(SCENARIO_TIMEOUT, int(stay[_SCENARIO_STEPS])) for stay in stays if len(stay) > _SCENARIO_STEPS]


def emergency_vehicles(scene: Scene, rollout: Rollout, emergencies: Array, walk: Walk) -> list[Event]:
    """One for each that came, and had not got ahead of the ego when its span or the route ended."""
    events, agents = [], rollout.agents
    for track, inside in zip(emergencies[:, 2].astype(int), within(emergencies, walk.progress)):
        steps = np.flatnonzero(inside & agents.valid[track, : len(inside)])
        if not len(steps):
            continue
        gone = np.flatnonzero(~agents.valid[track, steps[0] :])  # after that, the track is another actor's
        steps = steps[steps < steps[0] + gone[0]] if len(gone) else steps
        centres = scene.vehicle.centres(rollout.ego[steps])
        if (((agents.states[track, steps, :2] - centres[:, :2]) * directions(centres[:, 2])).sum(1) <= 0).all():
            events.append(Event(EMERGENCY, int(steps[-1]), str(agents.ids[track])))
    return events
