"""nuPlan logs with scenes, goals and seeded scenario tags, on the map of `nuplan_files`, and filters for them."""

import hashlib
import json
import math
import random

from driving.geometry.poses import to_world
from tests.nuplan_files import CITY, FIRST_STAMP, ORIGIN, change, write_tables

SPEED = 6.0  # m/s
MAPPED = ("starting_left_turn", "stationary_in_traffic", "high_magnitude_speed", "near_long_vehicle", "changing_lane")
UNMAPPED = "a_type_of_ones_own"
ROUTE = (20, 30, 21)
_FILTER = {"_target_": "nuplan.planning.scenario_builder.scenario_filter.ScenarioFilter", "_convert_": "all"}


def token_of(log, kind, number):
    return hashlib.sha256(f"{log} {kind} {number}".encode()).digest()[:8]


def frame_token(log, frame):
    return token_of(log, "frame", frame).hex()


def log_name(log):
    return f"2021.01.02.03.04.05_veh-{log:02}_00000_00130"


def _seeded_tags(rng, frames):
    """Runs of frames, which overlap, as real tags do."""
    tags = []
    for name in (*MAPPED, UNMAPPED):
        for _ in range(rng.randrange(4, 9)):
            first = rng.randrange(frames)
            tags += [(frame, name) for frame in range(first, min(first + rng.randrange(1, 120), frames))]
    return tags


def write_tagged_log(folder, log=0, tags=None, city=CITY, seconds=130, goalless=(3,), route=ROUTE):
    """The ego follows a truck along lanes 2, 12 and 4. Each scene has 400 frames, and those in `goalless` no goal.

    `tags` are pairs of a frame and a type. Log n begins 7 n seconds after log 0, so logs overlap in time.
    """
    rng, frames = random.Random(log), range(20 * seconds)
    stamps = [FIRST_STAMP + 7_000_000 * log + 50_000 * k + rng.randrange(-300, 300) for k in frames]
    tags = _seeded_tags(rng, len(frames)) if tags is None else tags
    half, tilt = ORIGIN[2] / 2, 0.01  # real poses are not level
    rotation = math.cos(half), tilt, -tilt, math.sin(half)
    velocity = SPEED * math.cos(ORIGIN[2]), SPEED * math.sin(ORIGIN[2])

    def token(kind, number=0):
        return token_of(log, kind, number)

    def pose(k):
        motion = SPEED, 0.01 * math.sin(k), 0.1 * math.cos(k), 0.02
        return token("pose", k), stamps[k] + 3000, *to_world([SPEED * k / 20, 0], ORIGIN), *rotation, *motion

    def box(track, k, place, size):
        return token(f"box {track}", k), token("frame", k), token("track", track), *to_world(place, ORIGIN), 0.0, *size

    boxes = [(*box(0, k, [30 + SPEED * k / 20, 0, 0], (7.0, 2.5, 3.0)), *velocity) for k in frames]
    boxes += [(*box(1, k, [300, -3, 1], (0.4, 0.3, 0.7)), 0.3, 0.0) for k in frames[900:1100]]
    goal, roadblocks = token("pose", len(frames) - 1), " ".join(map(str, route))
    scenes = [
        (token("scene", n), f"scene-{n + 1:04}", None if n in goalless else goal, roadblocks)
        for n in range(math.ceil(len(frames) / 400))
    ]
    tables = {
        "log": ("token BLOB PRIMARY KEY, logfile, map_version", [(token("log"), log_name(log), city)]),
        "lidar": ("token BLOB PRIMARY KEY, log_token, channel", [(token("lidar"), token("log"), "MergedPointCloud")]),
        "scene": ("token BLOB PRIMARY KEY, name, goal_ego_pose_token, roadblock_ids", scenes[::-1]),
        "ego_pose": (
            "token BLOB PRIMARY KEY, timestamp, x, y, qw, qx, qy, qz, vx, vy, acceleration_x, acceleration_y",
            [pose(k) for k in frames],
        ),
        "lidar_pc": (
            "token BLOB PRIMARY KEY, ego_pose_token, lidar_token, scene_token, timestamp, next_token, prev_token, "
            "filename",
            [
                (token("frame", k), token("pose", k), token("lidar"), scenes[k // 400][0], stamps[k], b"", b"", "")
                for k in reversed(frames)
            ],
        ),
        "scenario_tag": ("lidar_pc_token BLOB, type", [(token("frame", k), name) for k, name in tags]),
        "category": ("token BLOB PRIMARY KEY, name", [(token("kind", 0), "vehicle"), (token("kind", 1), "barrier")]),
        "track": (
            "token BLOB PRIMARY KEY, category_token, length, width, height",
            [(token("track", n), token("kind", n), 1.0, 1.0, 1.0) for n in range(2)],
        ),
        "lidar_box": ("token, lidar_pc_token BLOB, track_token, x, y, yaw, z, length, width, height, vx, vy", boxes),
        "traffic_light_status": (
            "lidar_pc_token, lane_connector_id, status",
            [(token("frame", k), 12, "green" if k < 900 else "red") for k in frames[:1000]],
        ),
    }
    path = write_tables(folder / f"{log_name(log)}.db", tables)
    change(path, *(f"CREATE INDEX ix_{table} ON {table} (lidar_pc_token)" for table in ("lidar_box", "scenario_tag")))
    return path


def write_filter(path, **keys):
    path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in {**_FILTER, **keys}.items()))
    return path
