"""Routes without a human along the x axis, and rollouts put together by hand. Places are of the ego's centre."""

import numpy as np

import driving
from driving.scene.carla_route import CarlaRoute
from driving.scene.script import Script

VEHICLE = driving.Vehicle(width=2.0, front=3.5, rear=1.5, wheelbase=3.0)  # its centre is 1 m ahead of its axle
CAR = (4.0, 2.0, 1.5)
BEHIND = 50.0  # m of centerline before the origin


def span(first, last):
    """Between two places of the ego's centre."""
    return [first - 1.0 + BEHIND, last - 1.0 + BEHIND]


def route_scene(rules=None, length=100, points=None, steps=20_000, id="7", road=(), junction=50, slots=3, **script):
    """Lanes 0 to 2 run east at y = 0, the second through a junction of 20 m; lane 3 runs west at y = 3.5."""
    cuts = [-BEHIND, junction, junction + 20, length + 100]
    centres = [np.array([[a, 0.0], [b, 0.0]]) for a, b in zip(cuts, cuts[1:])]
    centres.append(np.array([[cuts[-1], 3.5], [-BEHIND, 3.5]]))
    lanes = driving.Lanes(centres, links=[(0, 1), (1, 2)], in_junction=[False, True, False, False])
    line = np.column_stack([np.arange(-BEHIND, length + 50), np.zeros((length + 100, 2))])
    route = driving.Route(line, [0, 1, 2], speed_limit=np.full(len(line), 10.0), goal=BEHIND + length)
    if points is None:
        points = np.column_stack([np.arange(length + 1.0), np.zeros((length + 1, 3))])
    xml = f'<route id="{id}" town="Town01"><waypoints/></route>'
    carla = rules and CarlaRoute("Town01", id, rules, points, np.full(len(points), 4), (0.0, 0.0), xml)
    history = np.tile([-1.0, 0.0, 0.0], (21, 1))
    road_map = driving.RoadMap(lanes, **dict(road))
    tracks = driving.Tracks(np.zeros((slots, 1, 5)), np.tile(CAR, (slots, 1)), valid=np.zeros((slots, 1), bool))
    return driving.Scene(
        id, history, road_map, route, tracks, vehicle=VEHICLE, steps=steps, script=Script(**script), carla=carla
    )


def places(*legs):
    """x at every step, from 0.25: each leg is a speed and a number of steps."""
    return 0.25 + np.cumsum([0.0, *(speed / 10 for speed, steps in legs for _ in range(steps))])


def rollout(x, y=0.0, agents=(), kinds=None, valid=None, red=False, heading=0.0):
    """Each agent is its x, y and speed, at every step or for all."""
    ego = np.zeros((len(x), 11))
    ego[:, 0], ego[:, 1], ego[:, 2] = x - np.cos(heading), y - np.sin(heading), heading
    ego[1:, 3] = 10 * np.hypot(np.diff(ego[:, 0]), np.diff(ego[:, 1]))
    ego[0, 3] = ego[1, 3]
    states = np.zeros((len(agents), len(x), 5))
    for row, agent in zip(states, agents):
        row[:, 0], row[:, 1], row[:, 3] = agent
    tracks = driving.Tracks(states, np.tile(CAR, (len(agents), 1)), kinds, valid)
    signals = driving.Signals([1], np.full((1, len(x)), driving.SignalState.RED if red else driving.SignalState.GREEN))
    return driving.Rollout(ego, np.zeros(len(x)), tracks, signals)
