"""Small scenes and logs whose right answers can be worked out by hand."""

import json

import numpy as np

import driving

STEPS = 121
TIME = (np.arange(STEPS) - 20) / 10


def straight_road(speed_limit=np.nan, **extras):
    """Along x. Lanes 0 to 2 run east at y = 0, cut at x = 50 and 70; lane 3 runs west at y = 3.5."""
    east = [np.array([[a, 0.0], [b, 0.0]]) for a, b in ((-60, 50), (50, 70), (70, 400))]
    lanes = driving.Lanes(
        [*east, np.array([[400, 3.5], [-60, 3.5]])],
        links=[(0, 1), (1, 2)],
        in_junction=[False, True, False, False],
        speed_limit=[speed_limit] * 4,
    )
    return driving.RoadMap(lanes, [np.array([[-60, -3.0], [400, -3.0], [400, 6.0], [-60, 6.0]])], **extras)


def two_lanes():
    """Both run east, at y = 0 and 3.5."""
    lines = [np.array([[-150.0, y], [400.0, y]]) for y in (0.0, 3.5)]
    area = np.array([[-150, -2.0], [400, -2.0], [400, 5.5], [-150, 5.5]])
    return driving.RoadMap(driving.Lanes(lines, neighbours=[[1, -1], [-1, 0]]), [area])


def mover(x, y=0.0, vx=0.0, vy=0.0):
    """States of an agent that is at (x, y) when the scene starts."""
    return np.column_stack([x + vx * TIME, y + vy * TIME, *np.broadcast_arrays(np.arctan2(vy, vx), vx, vy, TIME)[:3]])


def straight_scene(agents=(), kinds=None, speed=10.0, road_map=None, id="straight", z=None, **extras):
    """The human drives east from the origin for 10 s."""
    road_map = road_map or straight_road()
    ego = mover(0.0, vx=speed)[:, :3]
    sizes = [(4.0, 2.0, 1.5) if not kind else (0.6, 0.6, 1.7) for kind in kinds or [0] * len(agents)]
    tracks = driving.Tracks(np.reshape(agents, (-1, STEPS, 5)), np.reshape(sizes, (-1, 3)), kinds, z=z)
    return driving.Scene(id, ego, road_map, driving.derive_route(road_map, ego[20:]), tracks, **extras)


def drive(scene, action, traffic="replay"):
    """The rollout under one action, or under a function of the observation."""
    simulator = driving.VectorSimulator([scene], traffic=traffic)
    while not simulator.done[0]:
        simulator.step([action(simulator.observe()) if callable(action) else action])
    return simulator.rollout()


COAST = driving.Control(0.0, 0.0)


def write_av2_map(path):
    def line(*points):
        return [{"x": x, "y": y, "z": 20.0} for x, y in points]

    def lane(number, start, end, y, side, **links):
        return {
            "id": number,
            "lane_type": "VEHICLE",
            "is_intersection": False,
            "left_lane_boundary": line((start, y + side), (end, y + side)),
            "right_lane_boundary": line((start, y - side), (end, y - side)),
            "left_lane_mark_type": "DOUBLE_SOLID_YELLOW",
            "right_lane_mark_type": "NONE",
            "left_neighbor_id": None,
            "right_neighbor_id": None,
            "predecessors": [],
            "successors": [],
            **links,
        }

    lanes = [
        lane(1, -50, 60, 0, 1.75, successors=[2], left_neighbor_id=3, predecessors=[99]),
        lane(2, 60, 300, 0, 1.75),
        lane(3, 300, -50, 3.5, -1.75, left_neighbor_id=1),
    ]
    content = {
        "lane_segments": {str(entry["id"]): entry for entry in lanes},
        "drivable_areas": {"7": {"area_boundary": line((-50, -3), (300, -3), (300, 6), (-50, 6))}},
        "pedestrian_crossings": {},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1))


def write_av2_forecasting(folder, name="log", steps=110):
    """The AV's rear axle leaves the origin at 8 m/s, 30 m behind a leader, past a pedestrian who is seen late."""
    import pyarrow as pa
    import pyarrow.parquet

    rows = [
        {"track_id": track, "object_type": kind, "timestep": k, "position_x": x + vx * k / 10, "position_y": y}
        | {"heading": 0.0, "velocity_x": vx, "velocity_y": 0.0}
        for track, kind, x, y, vx, first in (
            ("AV", "vehicle", 0.0, 0.0, 8.0, 0),
            ("17", "vehicle", 30.0, 0.0, 8.0, 0),
            ("4", "pedestrian", 50.0, -5.0, 0.0, 30),
        )
        for k in range(first, steps)
    ]
    write_av2_map(folder / f"log_map_archive_{name}.json")
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), folder / f"scenario_{name}.parquet")
    return folder / f"scenario_{name}.parquet"
