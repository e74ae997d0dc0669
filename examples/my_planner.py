"""A planner in a few lines: follow the route, and slow down for whatever stands on it.

driving bench --planner examples/my_planner.py:RouteFollower --planner-arg speed=8
"""

import numpy as np

import driving

TIMES = np.arange(41) / 10


class RouteFollower:
    def __init__(self, speed=8.0):
        self.speed = speed

    def plan(self, observation):
        distances = np.arange(0.0, 40.0)
        route = observation.route_ahead(distances)
        agents = observation.to_ego_frame(observation.agents.states[:, -1, :2])
        blocked = (np.linalg.norm(route[:, None, :2] - agents, axis=-1) < 2.0).any(axis=1)
        room = distances[blocked].min(initial=100.0) - 8.0
        target = np.clip(room / 2.0, 0.0, self.speed)
        speeds = observation.speed + np.clip(target - observation.speed, -4.0 * TIMES, 1.5 * TIMES)
        return driving.Plan(observation.route_ahead(np.cumsum(speeds) / 10 - speeds[0] / 10), TIMES)
