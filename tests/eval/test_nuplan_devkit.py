"""Closed loop against the values of nuplan-devkit 1.2.2, which `benchmarks/nuplan_stack.py` prints."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely
import yaml

import driving
from driving.geometry.boxes import corners
from driving.geometry.polylines import arc_lengths, interpolate
from driving.geometry.poses import shifted
from tests.nuplan_town import FILTER, write_town

OFFICIAL = json.loads(Path(__file__).parents[1].joinpath("nuplan_town_scores.json").read_text())
PARTS = ("collisions", "drivable", "direction", "making_progress", "progress", "ttc", "speed_limit", "comfort")


class Simple:
    """Plans as the devkit's SimplePlanner does: straight on, slowing to 5 m/s."""

    def plan(self, seen):
        speed, aside, push, places = seen.ego[3], seen.ego[4], 0.0, [0.0]
        for _ in range(40):
            push = 5 - np.hypot(speed, aside) if np.hypot(speed, aside) > 5 else push
            places.append(places[-1] + 0.25 * speed)
            speed, aside = speed + 0.25 * push, 0.0
        return driving.Plan(np.outer(places, [1, 0, 0]), 0.25 * np.arange(41))


class Idm:
    """Plans as the devkit's IDMPlanner does, on a route where each lane has one successor."""

    def __init__(self):
        self.paths = {}

    def path(self, seen):
        lanes, shapes, route = seen.road_map.lanes, seen.road_map.shapes, seen.route
        first = np.concatenate([np.flatnonzero(lanes.blocks == lanes.blocks[lane]) for lane in route.roadblocks[:2]])
        chain = [
            next(lane for lane in first if shapes[lane].contains(shapely.Point(seen.vehicle.centres(seen.ego)[:2])))
        ]
        while following := set(lanes.successors[chain[-1]]) & set(route.lanes):
            chain += following
        poses = []
        for lane in chain:
            steps = np.diff(lanes.centre[lane][:, :2], axis=0)
            poses.append(np.column_stack([lanes.centre[lane][:-1, :2], np.arctan2(steps[:, 1], steps[:, 0])]))
        poses = np.concatenate(poses)
        poses[:, 2] = np.unwrap(poses[:, 2])
        target = max(np.nan_to_num(lanes.speed_limit[chain[0]], nan=10.0), np.hypot(*seen.ego[3:5]))
        return poses, arc_lengths(poses), shapely.LineString(poses[:, :2]), target

    def plan(self, seen):
        if seen.time == 0:
            self.paths[seen.scene_id] = self.path(seen)
        (poses, arcs, line, target), body = self.paths[seen.scene_id], seen.vehicle
        centre, states = body.centres(seen.ego), seen.agents.states[:, -1]
        near = np.hypot(*(states[:, :2] - centre[:2]).T) < 40
        red = np.intersect1d(seen.signals.lane[seen.signals.states[:, -1] == driving.SignalState.RED], seen.route.lanes)
        shapes = np.append(
            shapely.polygons(corners(states[near], *seen.agents.size[near, :2].T)), seen.road_map.shapes[red]
        )
        motion = np.vstack([states[near, 2:], np.zeros((len(red), 3))])
        arc, speed = line.project(shapely.Point(centre[:2])), seen.ego[3]
        plan, tree = [interpolate(arc, arcs, poses)], shapely.STRtree(shapes)
        for _ in range(16):
            box, end = shapely.polygons(corners(centre, body.length, body.width)), arc + 8 * target
            ahead = interpolate(np.r_[arc, arcs[(arcs > arc) & (arcs < end)][::4], end], arcs, poses[:, :2])
            corridor = shapely.LineString(ahead).buffer(body.width / 2, cap_style="square")
            hits = tree.query(corridor.union(box), "intersects")
            gap, lead = arcs[-1] - arc - body.length / 2, 0.0
            if len(hits):  # the order of the spatial index settles a tie between shapes that overlap the ego
                nearest = hits[shapely.STRtree(shapes[hits]).nearest(box)]
                heading, *velocity = motion[nearest]
                gap, lead = box.distance(shapes[nearest]), np.hypot(*velocity) * np.cos(heading - centre[2])
            wanted = 1 + 1.5 * speed + speed * (speed - lead) / (2 * np.sqrt(3))
            push = np.clip(1 - (speed / target) ** 4 - (wanted / max(gap, 1)) ** 2, -3, 1)
            arc, speed = arc + 0.5 * speed, max(speed + 0.5 * push, 0)
            plan.append(centre := interpolate(arc, arcs, poses))
        return driving.Plan(seen.to_ego_frame(shifted(np.array(plan), -body.centre_offset)), 0.5 * np.arange(17))


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    root = tmp_path_factory.mktemp("town")
    write_town(root)
    (root / "town.yaml").write_text(yaml.safe_dump(FILTER))
    return driving.load_scenes(root / "logs", split=root / "town.yaml", maps=root / "maps")


@pytest.mark.parametrize("traffic", ["replay", "nuplan-idm"])
@pytest.mark.parametrize(("name", "planner"), [("simple_planner", Simple), ("idm_planner", Idm)])
def test_scores_and_last_places_are_the_devkits(town, name, planner, traffic):
    official = OFFICIAL[f"{name}-{traffic}"]
    assert [scene.id for scene in town] == sorted(official)
    simulator, planner = driving.VectorSimulator(town, traffic=traffic, threads=1), planner()
    while not simulator.done.all():
        simulator.step([planner.plan(simulator.observe(row)) for row in range(len(town))])
    for row, scene in enumerate(town):
        rollout = simulator.rollout(row)
        scores, agents = driving.score_rollout(scene, rollout), rollout.agents
        found = [scores["cls"], *(scores[f"cls_{part}"] for part in PARTS)]
        assert found == pytest.approx(official[scene.id][:9], abs=1e-6, rel=0)
        places = [*rollout.ego[-1, :2], *agents.states[agents.valid[:, -1], -1, :2].sum(0)]
        assert places == pytest.approx(official[scene.id][9:], abs=1e-3, rel=0)
        assert (agents.valid[:, 0] & (agents.kind == driving.AgentKind.VEHICLE)).sum() >= 20
