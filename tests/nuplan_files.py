"""A small nuPlan log and `map.gpkg`, written from the published schemas.

Places are given in a road frame, which lies at an angle in Pittsburgh's UTM zone. Lanes 1 and 2 run along x at y = 3.5
and 0 as far as 60, connectors 11 and 12 go on to 80, and lanes 3 and 4 from there. Connector 13 turns right from lane 2
into the bicycle lane 6. Lane 5 runs the other way at y = 7.
"""

import contextlib
import json
import pickle
import shutil
import sqlite3
import struct

import numpy as np
import shapely

from driving.geometry.poses import to_world
from driving.logs.utm import to_utm

CITY, VERSION, EPSG = "us-pa-pittsburgh-hazelwood", "9.17.1937", 32617
MAP_INDEX = "nuplan-maps-v1.0"
ORIGIN = np.array([588_000.0, 4_475_000.0, 0.5])
LOG = "2021.01.02.03.04.05_veh-07_00000_00040"
FIRST_STAMP = 1_609_556_645_000_000
_WGS_84 = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],PRIMEM["Greenwich",0],'
    'UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]'
)


def write_tables(path, tables):
    """From {table: (columns as SQL, rows)}."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("PRAGMA page_size = 1024")
        for name, (columns, rows) in tables.items():
            database.execute(f"CREATE TABLE {name} ({columns})")
            database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns.split(',')))})", rows)
    return path


def change(path, *statements):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for statement in statements:
            database.execute(*statement if isinstance(statement, tuple) else (statement,))


def _degrees(points):
    wanted, degrees = to_world(points, ORIGIN), np.tile([-80.0, 40.4], (len(points), 1))
    for _ in range(8):
        degrees += (wanted - to_utm(degrees, EPSG)) / [84_800, 111_000]
    return degrees


def _blob(shape, srs, with_envelope):
    shape = shapely.transform(shape, _degrees if srs == 4326 else lambda points: to_world(points, ORIGIN))
    left, bottom, right, top = shape.bounds
    envelope = struct.pack("<4d", left, right, bottom, top) if with_envelope else b""
    return b"GP\0" + struct.pack("<Bi", 3 if with_envelope else 1, srs) + envelope + shape.wkb


def _layers():
    """{layer: (geometry type, columns, rows)}. A row starts with its fid and its shape."""
    line, box = shapely.LineString, shapely.box
    angles = np.linspace(0, np.pi / 2, 12)
    centres = {
        1: line([(-50, 3.5), (60, 3.5)]),
        2: line([(-50, 0), (60, 0)]),
        3: line([(80, 3.5), (900, 3.5)]),
        4: line([(80, 0), (900, 0)]),
        5: line([(900, 7), (-50, 7)]),
        6: line([(70, -10), (70, -60)]),
        11: line([(60, 3.5), (80, 3.5)]),
        12: line([(60, 0), (80, 0)]),
        13: line(np.column_stack([60 + 10 * np.sin(angles), 10 * np.cos(angles) - 10])),
    }
    outline = {fid: centre.buffer(1.75, cap_style="flat") for fid, centre in centres.items()}
    # Each right boundary runs against its lane.
    boundaries = [(100 + fid, centre.offset_curve(1.75), 0 if fid < 10 else 3) for fid, centre in centres.items()]
    boundaries += [(200 + fid, c.offset_curve(-1.75).reverse(), 2 if fid < 10 else 3) for fid, c in centres.items()]
    lanes = {2: (20, 2, 0, 11.0), 1: (20, 1, 0, 11.0), 3: (21, 1, 0, 13.0), 4: (21, 2, 0, 13.0)}
    lanes |= {5: (22, 1, 0, None), 6: (23, 1, 1, 5.0)}
    connectors = {11: (1, 3, 30, 12.0, "41"), 12: (2, 4, 30, 12.0, "41"), 13: (2, 6, 31, None, "")}
    groups = {20: box(-50, -1.75, 60, 5.25), 21: box(80, -1.75, 900, 5.25), 22: outline[5], 23: outline[6]}
    sides = "left_boundary_fid INTEGER, right_boundary_fid INTEGER"
    return {
        "lanes_polygons": (
            "POLYGON",
            "lane_fid INTEGER, lane_group_fid INTEGER, lane_index INTEGER, lane_type_fid INTEGER, "
            f"speed_limit_mps REAL, {sides}",
            [(fid, outline[fid], fid, *row, 100 + fid, 200 + fid) for fid, row in lanes.items()],
        ),
        "lane_connectors": (
            "LINESTRING",
            "exit_lane_fid INTEGER, entry_lane_fid INTEGER, lane_group_connector_fid INTEGER, speed_limit_mps REAL, "
            "traffic_light_stop_line_fids TEXT",
            [(fid, centres[fid], *row) for fid, row in connectors.items()],
        ),
        "gen_lane_connectors_scaled_width_polygons": (
            "POLYGON",
            f"lane_connector_fid TEXT, {sides}",
            [(300 + fid, outline[fid], str(fid), 100 + fid, 200 + fid) for fid in connectors],
        ),
        "baseline_paths": (
            "LINESTRING",
            "lane_fid REAL, lane_connector_fid REAL",
            [(400 + fid, c, *((fid, None) if fid in lanes else (None, fid))) for fid, c in centres.items()],
        ),
        "boundaries": ("LINESTRING", "boundary_type_fid INTEGER", boundaries),
        "lane_groups_polygons": ("POLYGON", "", list(groups.items())),
        "lane_group_connectors": (
            "POLYGON",
            "from_lane_group_fid INTEGER, to_lane_group_fid INTEGER, intersection_fid INTEGER",
            [(30, box(60, -1.75, 80, 5.25), 20, 21, 50), (31, outline[13], 20, 23, 50)],
        ),
        "stop_polygons": (
            "POLYGON",
            "lane_fids TEXT, stop_polygon_type_fid INTEGER",
            [
                (41, box(56, -1.75, 58, 5.25), "1, 2", 2),
                (42, box(82, 5.25, 84, 8.75), "5", 1),
                (43, box(62, -1.75, 64, 1.75), "", 3),
            ],
        ),
        "road_segments": (
            "POLYGON",
            "",
            [(60, box(-50, -1.75, 60, 8.75)), (61, box(80, -1.75, 900, 8.75)), (62, outline[6])],
        ),
        "intersections": ("POLYGON", "", [(50, box(60, -10, 80, 8.75))]),
        "generic_drivable_areas": ("MULTIPOLYGON", "", [(70, shapely.MultiPolygon([box(0, 8.75, 10, 20)]))]),
        "carpark_areas": ("POLYGON", "", [(80, box(10, -30, 40, -1.75).difference(box(20, -20, 30, -10)))]),
        "crosswalks": ("POLYGON", "", [(90, box(60, -4, 63, 11))]),
    }


def write_map(root, srs=4326, spacing=np.inf, layers=None):
    """Baselines get a point at least every `spacing` metres."""
    layers = layers or _layers()
    baselines = layers["baseline_paths"][2]
    baselines[:] = [(fid, shapely.segmentize(line, min(spacing, 1e6)), *rest) for fid, line, *rest in baselines]
    tables = {
        "gpkg_spatial_ref_sys": (
            "srs_name TEXT, srs_id INTEGER PRIMARY KEY, organization TEXT, organization_coordsys_id INTEGER, "
            "definition TEXT, description TEXT",
            [("", srs, "EPSG", srs, _WGS_84 if srs == 4326 else "undefined", None)],
        ),
        "gpkg_contents": (
            "table_name TEXT PRIMARY KEY, data_type TEXT, identifier TEXT, description TEXT, last_change DATETIME, "
            "min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE, srs_id INTEGER",
            [(name, "features", name, *[None] * 6, srs) for name in layers]
            + [("meta", "attributes", "meta", *[None] * 7)],
        ),
        "gpkg_geometry_columns": (
            "table_name TEXT, column_name TEXT, geometry_type_name TEXT, srs_id INTEGER, z TINYINT, m TINYINT",
            [(name, "geom", kind, srs, 0, 0) for name, (kind, _, _) in layers.items()],
        ),
        "meta": ("fid INTEGER PRIMARY KEY, key TEXT, value TEXT", [(1, "projectedCoordSystem", f"epsg:{EPSG}")]),
    }
    for name, (kind, columns, rows) in layers.items():
        rows = [(fid, _blob(shape, srs, fid % 2), *rest) for fid, shape, *rest in rows]
        tables[name] = f"fid INTEGER PRIMARY KEY, geom {kind}, {columns}".rstrip(", "), rows
    path = write_tables(root / CITY / VERSION / "map.gpkg", tables)
    change(path, "PRAGMA application_id = 0x47504B47", "PRAGMA user_version = 10200")
    return path


def index_for_devkit(root):
    """nuplan-devkit opens all four cities, so each gets a copy of the map that `write_map` wrote to `root`."""
    cities = (CITY, "sg-one-north", "us-ma-boston", "us-nv-las-vegas-strip")
    for city in cities[1:]:
        shutil.copytree(root / CITY, root / city)
    (root / f"{MAP_INDEX}.json").write_text(json.dumps({city: {"version": VERSION} for city in cities}))


def token(number):
    return number.to_bytes(8, "big")


def write_log(folder, seconds=40):
    """The ego's rear axle leaves the origin along lane 2 at 8 m/s, 30 m behind a truck's centre. A cone stands at
    (100, -3) from 5 s on. Connector 12 is red for the first 2 s, and green until 10 s."""
    frames = range(20 * seconds)

    def pose(k):
        return *to_world([0.4 * k, 0], ORIGIN), 230.0, np.cos(ORIGIN[2] / 2), 0.0, 0.0, np.sin(ORIGIN[2] / 2)

    def stamp(k):
        return FIRST_STAMP + 50_000 * k + 40 * (k % 3)

    velocity = 8 * np.cos(ORIGIN[2]), 8 * np.sin(ORIGIN[2])
    boxes = [(token(k), token(0xA1), *to_world([30 + 0.4 * k, 0, 0], ORIGIN), 231.0, *velocity) for k in frames]
    boxes += [(token(k), token(0xB2), *to_world([100, -3, 1], ORIGIN), 230.0, 0.3, None) for k in frames[100:]]
    intrinsic = [[1545.0, 0.0, 960.0], [0.0, 1545.0, 560.0], [0.0, 0.0, 1.0]]
    calibration = [1.7, 0.0, 1.5], [0.5, -0.5, 0.5, -0.5], intrinsic, [-0.356, 0.17, 0.0, 0.0, -0.05]
    tables = {
        "log": ("logfile, location, map_version", [(LOG, "pittsburgh", CITY)]),
        "ego_pose": (
            "token BLOB PRIMARY KEY, timestamp, x, y, z, qw, qx, qy, qz",
            [(token(1_000_000 + k), stamp(k) + 3000, *pose(k)) for k in range(-20, len(frames) + 20)],
        ),
        "lidar_pc": (
            "token BLOB PRIMARY KEY, ego_pose_token, timestamp, filename",
            [(token(k), token(1_000_000 + k), stamp(k), f"{LOG}/MergedPointCloud/{k}.pcd") for k in reversed(frames)],
        ),
        "category": ("token BLOB PRIMARY KEY, name", [(token(1), "vehicle"), (token(2), "traffic_cone")]),
        "track": (
            "token BLOB PRIMARY KEY, category_token, width, length, height",
            [(token(0xA1), token(1), 2.5, 7.0, 3.0), (token(0xB2), token(2), 0.3, 0.4, 0.7)],
        ),
        "lidar_box": ("lidar_pc_token, track_token, x, y, yaw, z, vx, vy", boxes),
        "traffic_light_status": (
            "lidar_pc_token, lane_connector_id, status",
            [(token(k), fid, "red" if k < 40 else "green") for k in frames[:200] for fid in (12, 999)],
        ),
        "camera": (
            "token BLOB PRIMARY KEY, channel, translation, rotation, intrinsic, distortion, width, height",
            [(token(7), "CAM_F0", *map(pickle.dumps, calibration), 1920, 1080)],
        ),
        "image": (
            "camera_token, ego_pose_token, filename_jpg, timestamp",
            [(token(7), token(1_000_000 + k), f"{LOG}/CAM_F0/{k}.jpg", stamp(k) + 3000) for k in frames[::2]],
        ),
        "lidar": ("translation, rotation", [(pickle.dumps([0, 0, 0]), pickle.dumps([1.0, 0.0, 0.0, 0.0]))]),
    }
    path = write_tables(folder / f"{LOG}.db", tables)
    change(path, "CREATE INDEX ix_lidar_box_lidar_pc_token ON lidar_box (lidar_pc_token)")
    return path
