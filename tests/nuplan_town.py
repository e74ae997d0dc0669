"""A busy nuPlan log and its map, which nuplan-devkit simulates too.

A main road with two lanes each way runs along x, through three crossings. The first two have lights. Places are given
on that straight plan, which `_bent` then turns into curves from x = 70 on. The ego drives east, waits at the first
crossing, and turns left at the second.
"""

import itertools

import numpy as np
import shapely

from driving.geometry.polylines import arc_lengths, bezier, interpolate, line_poses
from driving.geometry.poses import shifted, to_world
from tests.nuplan_files import CITY, FIRST_STAMP, ORIGIN, change, token, write_map, write_tables

LOG = "2021.02.03.04.05.06_veh-08_00000_00100"
SECONDS, SCENE_SECONDS = 100, 10
CROSSINGS, HALF, ENDS, ARM = (100.0, 230.0, 360.0), 14.0, (-320.0, 620.0), 420.0
CYCLE = 32.0  # s
TAGS = {  # by the second
    20: "following_lane_with_lead",
    26: "high_magnitude_speed",
    31: "stopping_at_traffic_light_with_lead",
    37: "stationary_in_traffic",
    42: "traversing_traffic_light_intersection",
    48: "following_lane_with_lead",
    54: "near_multiple_vehicles",
    59: "starting_left_turn",
    64: "starting_left_turn",
    70: "low_magnitude_speed",
}
# In the manner of Val14's. It drops one type, and the second left turn for being too soon after the first.
FILTER = {
    "_target_": "nuplan.planning.scenario_builder.scenario_filter.ScenarioFilter",
    "_convert_": "all",
    "scenario_types": sorted(set(TAGS.values()) - {"high_magnitude_speed"}),
    **dict.fromkeys(("scenario_tokens", "log_names", "map_names", "limit_total_scenarios")),
    **dict.fromkeys(("ego_displacement_minimum_m", "ego_start_speed_threshold", "ego_stop_speed_threshold")),
    "speed_noise_tolerance": None,
    "num_scenarios_per_type": 100,
    "timestamp_threshold_s": 15,
    "expand_scenarios": False,
    "remove_invalid_goals": True,
    "shuffle": False,
}
_CATEGORIES = ("vehicle", "pedestrian", "bicycle", "traffic_cone")


def _bent(points):
    x, y = points.T
    return np.column_stack([x + 5 * np.sin(y / 70), y + 14 * (1 - np.cos(np.maximum(x - 70, 0) / 70))])


def _line(points):
    arcs = arc_lengths(points := np.asarray(points, float))
    return _bent(interpolate(np.linspace(0, arcs[-1], int(arcs[-1] / 0.25) + 2), arcs, points))


def _area(*bounds):
    return shapely.transform(shapely.segmentize(shapely.box(*bounds), 2.0), _bent)


def _strip(centre):
    return shapely.LineString(np.vstack([centre[:-1:8], centre[-1]])).buffer(1.75, cap_style="flat", quad_segs=2)


def _network():
    """{fid: (roadblock, place, start, end, limit)} of lanes, and {fid: (from, to, crossing, turn)} of connectors."""
    lanes, blocks, fids = {}, itertools.count(1000), itertools.count(1)
    edges = [ENDS[0], *(x + side * HALF for x in CROSSINGS for side in (-1, 1)), ENDS[1]]
    for number, (west, east) in enumerate(zip(edges[0::2], edges[1::2])):
        for way, (start, end) in ((-1, (west, east)), (1, (east, west))):
            block = next(blocks)
            for place, y in ((1, 1.75 * way), (2, 5.25 * way)):
                lanes[next(fids)] = block, place, (start, y), (end, y), (12.0, 9.0, None, 13.0)[number]
    for x, side, inwards in itertools.product(CROSSINGS, (-1, 1), (True, False)):
        ends = [(x - 1.75 * side * (1 if inwards else -1), side * y) for y in (ARM, HALF)]
        lanes[next(fids)] = next(blocks), 1, *(ends if inwards else ends[::-1]), 8.0
    connectors = {}
    for (before, first), (after, second) in itertools.permutations(lanes.items(), 2):
        near = [x for x in CROSSINGS if all(np.hypot(p[0] - x, p[1]) < 16 for p in (first[3], second[2]))]
        (ax, ay), (bx, by) = (np.sign(np.subtract(lane[3], lane[2])) for lane in (first, second))
        turn, on_main = int(ax * by - ay * bx), first if ax else second
        fits = first[1] == second[1] and ax * bx + ay * by > 0 if not turn else on_main[1] == (1 if turn > 0 else 2)
        if near and fits:
            connectors[100 + len(connectors)] = before, after, CROSSINGS.index(near[0]), turn
    return lanes, connectors


LANES, CONNECTORS = _network()


def _centres():
    centres = {fid: _line(lane[2:4]) for fid, lane in LANES.items()}
    for fid, (before, after, *_) in CONNECTORS.items():
        headings = [np.arctan2(*np.subtract(LANES[its][3], LANES[its][2])[::-1]) for its in (before, after)]
        poses = np.array([*LANES[before][3], headings[0]]), np.array([*LANES[after][2], headings[1]])
        centres[fid] = _line(bezier(*poses, 400)[:, :2])
    return centres


def _roadblock(fid):
    """A connector's is shared by those between the same two roadblocks."""
    if fid in LANES:
        return LANES[fid][0]
    before, after = (LANES[lane][0] for lane in CONNECTORS[fid][:2])
    return 10_000 + 100 * (before - 1000) + after - 1000


def _layers():
    centres, line = _centres(), shapely.LineString
    outline = {fid: _strip(centre) for fid, centre in centres.items()}
    sides = {
        base + fid: line(shifted(line_poses(centre), 0.0, left)[[*range(0, len(centre) - 1, 8), -1], :2])
        for fid, centre in centres.items()
        for base, left in ((2000, 1.75), (3000, -1.75))
    }
    groups = {}
    for fid in centres:
        groups.setdefault(_roadblock(fid), []).append(fid)
    shapes = {
        block: shapely.union_all(shapely.buffer([outline[f] for f in its], 0.05)) for block, its in groups.items()
    }
    stops = {}  # by the roadblock before a light
    for before, _, crossing, _ in CONNECTORS.values():
        if crossing < 2:
            ends = np.array([LANES[lane][3] for lane in groups[LANES[before][0]]])
            way = np.sign(np.subtract(LANES[before][3], LANES[before][2]))
            reach = np.where(way == 0, 1.75, 0.4)
            stops[LANES[before][0]] = _area(*(ends.min(0) - reach), *(ends.max(0) + reach))
    roads = [_area(ENDS[0], -7, ENDS[1], 7), *(_area(x - 3.5, -ARM, x + 3.5, ARM) for x in CROSSINGS)]
    bounds = "left_boundary_fid INTEGER, right_boundary_fid INTEGER"
    return {
        "lanes_polygons": (
            "POLYGON",
            "lane_fid INTEGER, lane_group_fid INTEGER, lane_index INTEGER, lane_type_fid INTEGER, "
            f"speed_limit_mps REAL, {bounds}",
            [(f, outline[f], f, its[0], its[1], 0, its[4], 2000 + f, 3000 + f) for f, its in LANES.items()],
        ),
        "lane_connectors": (
            "LINESTRING",
            "exit_lane_fid INTEGER, entry_lane_fid INTEGER, lane_group_connector_fid INTEGER, speed_limit_mps REAL, "
            "traffic_light_stop_line_fids TEXT",
            [
                (f, line(centres[f]), a, b, _roadblock(f), 6.0 if turn else None, str(4000 + LANES[a][0]) * (at < 2))
                for f, (a, b, at, turn) in CONNECTORS.items()
            ],
        ),
        "gen_lane_connectors_scaled_width_polygons": (
            "POLYGON",
            f"lane_connector_fid TEXT, {bounds}",
            [(6000 + fid, outline[fid], str(fid), 2000 + fid, 3000 + fid) for fid in CONNECTORS],
        ),
        "baseline_paths": (
            "LINESTRING",
            "lane_fid REAL, lane_connector_fid REAL",
            [(7000 + f, line(c), *((f, None) if f in LANES else (None, f))) for f, c in centres.items()],
        ),
        "boundaries": ("LINESTRING", "boundary_type_fid INTEGER", [(fid, side, 0) for fid, side in sides.items()]),
        "lane_groups_polygons": ("POLYGON", "", [(b, shapes[b]) for b, its in groups.items() if its[0] in LANES]),
        "lane_group_connectors": (
            "POLYGON",
            "from_lane_group_fid INTEGER, to_lane_group_fid INTEGER, intersection_fid INTEGER",
            [
                (block, shapes[block], LANES[its[0]][0], LANES[its[1]][0], 8000 + its[2])
                for block, members in groups.items()
                if (its := CONNECTORS.get(members[0]))
            ],
        ),
        "stop_polygons": (
            "POLYGON",
            "lane_fids TEXT, stop_polygon_type_fid INTEGER",
            [(4000 + block, area, ",".join(map(str, groups[block])), 2) for block, area in stops.items()],
        ),
        "road_segments": ("POLYGON", "", list(enumerate(roads, 8100))),
        "intersections": (
            "POLYGON",
            "",
            [(8000 + n, _area(x - HALF, -HALF, x + HALF, HALF)) for n, x in enumerate(CROSSINGS)],
        ),
        "generic_drivable_areas": ("POLYGON", "", [(8200, _area(0, 7, 20, 12))]),
        "carpark_areas": ("POLYGON", "", [(8300, _area(20, -30, 60, -7))]),
        "crosswalks": ("POLYGON", "", [(8400, _area(160, -8, 163, 8))]),
    }


def light(connector, seconds):
    """The main road has the first half of a cycle, and keeps its right turns green in the second."""
    before, _, crossing, turn = CONNECTORS[connector]
    phase = (seconds - (40.0, 52.0)[crossing]) % CYCLE
    if LANES[before][2][1] == LANES[before][3][1]:
        return "green" if phase < 16 or (turn < 0 and phase < 24) else "red"
    return "green" if 19 <= phase < 29 else "red"


def _chain(lane, turns):
    """Lanes and connectors from this lane to the map's edge. It goes straight, once it is out of turns."""
    chain = [lane]
    for turn in itertools.chain(turns, itertools.repeat(0)):
        ways = [fid for fid, its in CONNECTORS.items() if its[0] == chain[-1] and its[3] == turn]
        if not ways:
            return chain
        chain += [ways[0], CONNECTORS[ways[0]][1]]


def _along(centres, chain, arcs, left=0.0):
    """World poses, speeds and accelerations (n, 5) at 20 Hz, and whether each is still on the chain."""
    line = np.concatenate([centres[fid][:-1] for fid in chain])
    poses, lengths = line_poses(line), arc_lengths(line)
    poses[:, 2] = np.unwrap(poses[:, 2])
    speeds = 20 * np.gradient(arcs)
    moved = to_world(shifted(interpolate(arcs, lengths, poses), 0.0, left), ORIGIN)
    return np.column_stack([moved, speeds, 20 * np.gradient(speeds)]), (arcs > 0) & (arcs < lengths[-1])


def _agents(centres, times, rng):
    """(category, length, width, poses and speeds, presence) of each track."""
    for lane, (_, _, start, _, _) in LANES.items():
        if abs(start[1]) == ARM or start[0] in ENDS:
            on_main, speed = start[0] in ENDS, rng.uniform(6.5, 8.5)
            for arc in np.arange(-700.0, 800.0, 34.0 if on_main else 48.0):
                arcs = arc + rng.uniform(-8, 8) + speed * times
                # The ego's own lane keeps only those that never meet it.
                if lane != 1 or not -140 < arc < 250:
                    size = (rng.uniform(4.2, 5.2), rng.uniform(1.8, 2.1)) if rng.random() > 0.1 else (9.5, 2.5)
                    yield "vehicle", *size, *_along(centres, _chain(lane, ()), arcs, rng.normal(0, 0.2))
    yield "vehicle", 4.6, 1.9, *_along(centres, _chain(1, (0, 0)), _ego_arcs(times) + 13 + 0.5 * (times - 37) ** 2 / 10)
    yield "vehicle", 4.6, 1.9, *_along(centres, _chain(1, (0, 1)), _ego_arcs(times - 1.5) - 9)
    yield "vehicle", 4.4, 1.8, *_along(centres, [2], np.full(len(times), 360.0), -6.0)  # in the car park
    yield "bicycle", 1.8, 0.6, *_along(centres, _chain(2, ()), 200 + 4 * times, -1.2)
    yield "traffic_cone", 0.4, 0.4, *_along(centres, [7], np.full(len(times), 40.0))
    for first in (-58.0, -95.0):  # they cross at the crosswalk
        y = first + 1.3 * times
        poses = to_world(line_poses(_bent(np.column_stack([np.full(len(y), 161.5), y]))), ORIGIN)
        yield "pedestrian", 0.6, 0.6, np.column_stack([poses, np.full(len(y), 1.3)]), abs(y) < 15


def _ego_arcs(times):
    knots = [(-9, 10), (29, 10), (36, 0), (41, 0), (48, 8.5), (54, 8.5), (58, 5.5), (63, 5.5), (67, 7.5), (200, 7.5)]
    dense = np.arange(-5, SECONDS + 5, 0.01)
    arcs = 0.01 * np.cumsum(np.interp(dense, *np.transpose(knots)))
    return np.interp(times, dense, arcs - np.interp(38, dense, arcs) + 392.0)


def write_town(root, jitter_us=0):
    """The log in `root`/logs and the map in `root`/maps. Frames are up to `jitter_us` off their 20 Hz."""
    write_map(root / "maps", layers=_layers())
    rng, centres, route = np.random.default_rng(0), _centres(), _chain(1, (0, 1))
    frames, times = range(20 * SECONDS), np.arange(20 * SECONDS) / 20
    ego, _ = _along(centres, route, _ego_arcs(times))
    boxes, tracks = [], []
    for kind, length, width, states, present in _agents(centres, times, rng):
        track = token(0xA000 + len(tracks))
        tracks.append((track, token(1 + _CATEGORIES.index(kind)), width, length, 1.6))
        for k in np.flatnonzero(present & (np.hypot(*(states[:, :2] - ego[:, :2]).T) < 110)).tolist():
            x, y, yaw, speed = states[k, :4].tolist()
            motion = speed * np.cos(yaw), speed * np.sin(yaw), 0.0
            boxes.append((token(2**32 + len(boxes)), token(k), track, x, y, 0.0, width, length, 1.6, *motion, yaw))
    stamps = (FIRST_STAMP + 50_000 * np.array(frames) + rng.integers(-jitter_us, jitter_us + 1, len(frames))).tolist()
    ends = np.cumsum([arc_lengths(centres[fid])[-1] for fid in route])
    scenes = []
    for number, second in enumerate(range(0, SECONDS, SCENE_SECONDS)):
        first = np.searchsorted(ends, _ego_arcs(np.array(second - 3.0)))
        blocks = " ".join(str(_roadblock(fid)) for fid in route[min(first, len(route) - 2) :])
        goal = token(1_000_000 + min(20 * (second + 30), len(frames) - 1))
        scenes.append((token(0x5000 + number), token(9), f"scene-{number:04}", goal, blocks))
    key = "token BLOB PRIMARY KEY"
    tables = {
        "log": (
            f"{key}, vehicle_name, date, timestamp, logfile, location, map_version",
            [(token(9), "veh-08", "2021-02-03", FIRST_STAMP, LOG, CITY, CITY)],
        ),
        "lidar": (f"{key}, log_token, channel", [(token(8), token(9), "MergedPointCloud")]),
        "ego_pose": (
            f"{key}, timestamp, x, y, z, qw, qx, qy, qz, vx, vy, acceleration_x, acceleration_y",
            [
                (
                    token(1_000_000 + k),
                    stamps[k],
                    x,
                    y,
                    0.0,
                    np.cos(yaw / 2),
                    0.0,
                    0.0,
                    np.sin(yaw / 2),
                    v,
                    0.02,
                    a,
                    0.05,
                )
                for k, (x, y, yaw, v, a) in enumerate(ego.tolist())
            ],
        ),
        "lidar_pc": (
            f"{key}, next_token, prev_token, ego_pose_token, lidar_token, scene_token, filename, timestamp",
            [
                (
                    token(k),
                    token(k + 1),
                    token(max(k - 1, 0)),
                    token(1_000_000 + k),
                    token(8),
                    scenes[k // 20 // SCENE_SECONDS][0],
                    "",
                    stamps[k],
                )
                for k in frames
            ],
        ),
        "scene": (f"{key}, log_token, name, goal_ego_pose_token, roadblock_ids", scenes),
        "scenario_tag": (
            f"{key}, lidar_pc_token, type",
            [(token(0x7000 + second), token(20 * second), name) for second, name in TAGS.items()],
        ),
        "category": (f"{key}, name", [(token(1 + n), name) for n, name in enumerate(_CATEGORIES)]),
        "track": (f"{key}, category_token, width, length, height", tracks),
        "lidar_box": (f"{key}, lidar_pc_token, track_token, x, y, z, width, length, height, vx, vy, vz, yaw", boxes),
        "traffic_light_status": (
            "lidar_pc_token, lane_connector_id, status",
            [(token(k), fid, light(fid, k / 20)) for k in frames for fid, its in CONNECTORS.items() if its[2] < 2],
        ),
        "camera": (f"{key}, channel", []),
        "image": (f"{key}, camera_token, ego_pose_token, filename_jpg, timestamp", []),
    }
    path = write_tables(root / "logs" / f"{LOG}.db", tables)
    indexed = ("lidar_box", "traffic_light_status")
    change(path, *(f"CREATE INDEX ix_{table} ON {table} (lidar_pc_token)" for table in indexed))
    return path
