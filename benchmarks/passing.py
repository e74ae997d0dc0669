"""Whether traffic passes an ego that is parked in its lane.

    python benchmarks/passing.py SCENES... [--traffic idm selfplay] [--limit N]

The ego stands for 25 s, where its human was after a third or two thirds of the drive. A vehicle counts if its path
leads through the ego from behind and goes on for 15 m, and if it comes within 30 m in the first 15 s. The lane beside
is free if the map has one from 10 m before the ego to 10 m after it, and nothing is parked there. A vehicle passes if
it gets beyond the ego without touching it.
"""

import argparse
import json
from dataclasses import replace

import numpy as np
import shapely

import driving
from driving.geometry.boxes import corners
from driving.geometry.poses import shifted
from driving.scene.moments import logged_steps
from driving.simulators.vector.multi_agent.as_traffic import roadside_of
from driving.traffic import cues, tables
from driving.traffic.steered.roadside import BESIDE

STEPS, AROUND, BEYOND = 250, 10, 15
KINDS = {1.0: "same_way", -1.0: "oncoming"}


def parked(scene, share):
    ego = np.zeros_like(scene.ego[: scene.start + 1])
    ego[:, :3] = scene.ego[scene.start + int(share * min(logged_steps(scene), 150)), :3]
    return replace(scene, ego=ego, steps=STEPS)


def blocked(scene, traffic):
    """Each vehicle that the ego blocks, its path's sample at the ego, and the kind of the free lane there."""
    roadside, centre = roadside_of(scene, traffic), scene.vehicle.centres(scene.ego[scene.start])
    first = traffic.log[0]
    standing = first[(first[:, tables.PRESENT] > 0) & (traffic.driven == 0) & (traffic.halves[:, 0] > 1.0), :2]
    for d in np.flatnonzero(roadside.steered):
        cue = traffic.cues[d]
        begin, last = traffic.paths[int(cue[cues.PATH]), [tables.FIRST_SAMPLE, tables.LAST_SAMPLE]]
        distances = np.hypot(*(traffic.samples[begin : last + 1, :2] - centre[:2]).T)
        row = begin + int(distances.argmin())
        pose = traffic.samples[row, :3]
        if distances.min() > 1.2 or np.cos(pose[2] - centre[2]) < 0.9 or not begin + AROUND < row < last - BEYOND:
            continue
        stretch, kinds = slice(row - AROUND, row + AROUND), set()
        for side, left in enumerate((3.3, -3.3)):
            beside, lane = roadside.road[stretch, BESIDE + side], shifted(traffic.samples[stretch, :3], 0.0, left)
            if np.ptp(beside) == 0 and np.linalg.norm(standing[:, None] - lane[:, :2], axis=-1).min(initial=9.0) > 2.0:
                kinds.add(beside[0])
        if kind := next((name for value, name in KINDS.items() if value in kinds), None):
            yield int(cue[cues.AGENT]), pose, kind


def passes(scene, traffic):
    simulator = driving.VectorSimulator([scene], traffic=traffic, threads=1)
    if not (vehicles := list(blocked(scene, simulator.staged[0].traffic))):
        return
    while not simulator.done[0]:
        simulator.place(scene.ego[None, scene.start])
    agents, vehicle = simulator.rollout().agents, scene.vehicle
    ego = shapely.Polygon(corners(vehicle.centres(scene.ego[scene.start]), vehicle.length, vehicle.width))
    for agent, pose, kind in vehicles:
        if len(states := agents.states[agent, agents.valid[agent]]):
            offsets = states[:, :2] - pose[:2]
            ahead = offsets @ [np.cos(pose[2]), np.sin(pose[2])]
            touched = shapely.intersects(ego, shapely.polygons(corners(states[:, :3], *agents.size[agent, :2]))).any()
            beyond = ((ahead > vehicle.length) & (np.hypot(*offsets.T) < BEYOND)).any()
            if (np.hypot(*offsets.T) < 30.0)[agents.valid[agent].nonzero()[0] <= STEPS - 100].any():
                yield kind, bool(beyond and not touched), bool(touched)


def passing(scenes, traffic):
    scenes = [parked(scene, share) for scene in scenes if logged_steps(scene) > 10 for share in (1 / 3, 2 / 3)]
    rows, figures = [row for scene in scenes for row in passes(scene, traffic)], {}
    for kind in KINDS.values():
        if its := [row[1:] for row in rows if row[0] == kind]:
            figures[kind] = {
                "vehicles": len(its),
                **dict(zip(("passed", "touched"), np.mean(its, axis=0).round(3).tolist())),
            }
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", metavar="SCENES")
    parser.add_argument("--traffic", nargs="+", default=["idm", "selfplay"])
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    scenes = driving.load_scenes(arguments.scenes, other_egos=True, limit=arguments.limit)
    print(json.dumps({traffic: passing(scenes, traffic) for traffic in arguments.traffic}))


if __name__ == "__main__":
    main()
