"""How often traffic itself crashes or leaves the road, with the ego parked at its start or driving its log.

    python benchmarks/idm_traffic.py SCENES...

Rates are shares of the vehicles that IDM drives; replay shows the same vehicles as they were logged. Only what begins
after a vehicle's first step counts. A vehicle is off the road when its centre leaves the drivable area within 60 m of
the logged ego's path, where the map is whole.
"""

from __future__ import annotations

import argparse
import json

import numpy as np
import shapely

import driving
from driving.geometry.boxes import corners
from driving.geometry.grid import DRIVABLE, holders
from driving.geometry.poses import LEVEL_GAP
from driving.planners.builtin import LogReplay
from driving.scene.scene import replayed_tracks
from driving.simulators.vector.courses import logged_courses


def run(scene: driving.Scene, traffic: str, parked: bool) -> driving.Rollout:
    if parked:
        ego = scene.ego.copy()
        ego[scene.start, 3:] = 0.0
        scene = driving.Scene(**{**vars(scene), "ego": ego})
    simulator = driving.VectorSimulator([scene], traffic=traffic)
    while not simulator.done[0]:
        plan = driving.Control(-5.0, 0.0) if parked else LogReplay().plan_privileged(scene, simulator.rollout())
        simulator.step([plan])
    return simulator.rollout()


def incidents(scene: driving.Scene, rollout: driving.Rollout) -> np.ndarray:
    """(vehicles, 3): it hit another agent, it hit the ego, it left the road."""
    agents, vehicle, grid = rollout.agents, scene.vehicle, scene.road_map.grid
    boxes = shapely.polygons(corners(agents.states[..., :3], agents.size[:, :1], agents.size[:, 1:2]))
    ego = shapely.polygons(corners(vehicle.centres(rollout.ego), vehicle.length, vehicle.width))
    mapped = shapely.LineString(scene.human[:, :2]).buffer(60.0)
    rows = []
    for i in logged_courses(scene, replayed_tracks(scene, len(ego))):
        here, centres = agents.valid[i], agents.states[i, :, :2]
        both = agents.valid & here & (np.abs(agents.z - agents.z[i]) <= LEVEL_GAP)
        touching = both & (np.linalg.norm(agents.states[..., :2] - centres, axis=-1) < 20.0)
        touching[touching] = shapely.intersects(boxes[touching], np.broadcast_to(boxes[i], boxes.shape)[touching])
        off = np.array([not (grid.roles[found] & DRIVABLE).any() for found in holders(grid, centres)])
        kinds = (
            (touching, both),
            (shapely.intersects(boxes[i], ego), here),
            (off, here & shapely.contains_xy(mapped, *centres.T)),
        )
        rows.append([(now[..., 1:] & ~now[..., :-1] & seen[..., 1:] & seen[..., :-1]).any() for now, seen in kinds])
    return np.array(rows, bool).reshape(-1, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+")
    scenes = driving.load_scenes(parser.parse_args().scenes)
    result = {}
    for traffic in ("replay", "idm"):
        for ego in ("parked", "driving"):
            rows = np.concatenate([incidents(scene, run(scene, traffic, ego == "parked")) for scene in scenes])
            rates = dict(zip(("collision_rate", "ego_collision_rate", "offroad_rate"), rows.mean(0).round(4).tolist()))
            result[f"{traffic}_ego_{ego}"] = {"vehicles": len(rows), **rates}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
