"""Build a scene from numpy arrays, save it, and benchmark a planner on it."""

import numpy as np

import driving

time = np.arange(121) / 10  # 2 s of history and 10 s of future
zeros = np.zeros_like(time)

road_map = driving.RoadMap(driving.Lanes(centre=[np.array([[-50.0, 0.0], [300.0, 0.0]])], speed_limit=[12.0]))
ego = np.column_stack([8.0 * time, zeros, zeros])  # the rear axle's x, y and heading
leader = np.column_stack([30.0 + 8.0 * time, zeros, zeros, zeros + 8.0, zeros])  # centre x, y, heading, vx, vy

scene = driving.Scene(
    id="following",
    ego=ego,
    road_map=road_map,
    route=driving.derive_route(road_map, ego),
    tracks=driving.Tracks(states=[leader], size=[[4.5, 1.9, 1.5]]),
)
driving.save_scene(scene, "following.scene.npz")
print(driving.bench("following.scene.npz", "idm")["summary"])
