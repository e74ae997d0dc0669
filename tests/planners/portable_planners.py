"""Planners that must work where `driving` is not installed."""

import sys

import numpy as np

import driving


class Curious:
    """Reads every part of its observation, and answers with each kind of action."""

    cameras = (driving.Camera("front", 64, 36).resized(32),)

    def __init__(self, isolated=False):
        if isolated:
            assert "numba" not in sys.modules and not hasattr(driving, "bench")

    def plan(self, seen):
        lanes, others = seen.road_map.lanes, seen.agents.select(seen.agents.kind == driving.AgentKind.VEHICLE)
        readings = [
            seen.images["front"].mean(),
            sum(part.sum() for part in seen.features),
            seen.to_ego_frame(others.states[:, -1, :3]).sum() + len(others),
            lanes.centre[len(lanes) - 1].sum() + len(lanes.successors[0]),
            seen.route.progress(seen.vehicle.centres(seen.ego_history)).sum().round(4) + seen.vehicle.length,
            (seen.signals.states == driving.SignalState.RED).sum() + (seen.command is driving.Command.STRAIGHT),
            np.random.rand() + seen.seed + seen.time + seen.speed,
        ]
        wobble = float(sum(readings)) % 1
        if round(10 * seen.time) % 2:
            return driving.Control(wobble, 0.0)
        return driving.Plan(seen.route_ahead((7 + wobble) * np.arange(1, 5)), np.arange(1, 5))


class Seer:
    def plan_privileged(self, scene, state):
        return driving.Control(scene.human[state.step, 3] - state.ego[-1, 3] + len(state.agents), 0.0)
