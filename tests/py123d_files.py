"""Logs and maps that py123d's own writers write. Importing this needs py123d.

Lanes 1 and 2 run east at y = 3.5 and 0 as far as x = 60, connectors 11 and 12 go on to 80, and lanes 3 and 4 to 900.
Lane 5 runs the other way at y = 7, and the bicycle lane 9 is 5 km away. All is moved by ORIGIN.
"""

import numpy as np
import shapely
from PIL import Image
from py123d import datatypes as types
from py123d.api.map.arrow.arrow_map_writer import ArrowMapWriter
from py123d.api.scene.arrow.arrow_log_writer import ArrowLogWriter, SyncConfig
from py123d.api.scene.arrow.utils.log_writer_config import LogWriterConfig
from py123d.geometry import BoundingBoxSE3, Polyline3D, PoseSE3, Vector3D
from py123d.parser.base_dataset_parser import ModalitiesSync, ParsedCamera

ORIGIN, FIRST_STAMP = np.array([588_000.0, 4_475_000.0, 230.0]), 1_609_556_645_000_000  # m, and microseconds
DATASET, CITY, SPEED = "nuplan", "town", 8.0
LABELS = types.DefaultBoxDetectionLabel


def pose(x, y, z, heading=0.0):
    return PoseSE3(x, y, z, np.cos(heading / 2), 0.0, 0.0, np.sin(heading / 2))


# Its IMU is 1 m ahead of the rear axle and 0.5 m above it, and the axle is 0.3 m above the ground.
CAR = types.EgoStateSE3Metadata("car", 1.9, 4.6, 1.6, 2.8, pose(0.4, 0, 0), pose(-1.0, 0, -0.5))
LENS = types.PinholeCameraMetadata(
    "front",
    types.CameraID.PCAM_F0,
    types.PinholeIntrinsics(100.0, 110.0, 81.0, 58.0),
    types.PinholeDistortion(-0.1, 0.02, 0.0, 0.0, 0.0),
    160,
    120,
    PoseSE3(0.6, 0.0, 0.9, 0.5, -0.5, 0.5, -0.5),
)
LIDAR = types.LidarMetadata("top", types.LidarID.LIDAR_TOP, pose(0, 0, 1))
POST = np.array([[50.0, -6.0, height] for height in (0.0, 1.0, 2.0, 3.0)])  # all that the lidar sees


def _line(first, last, y):
    return Polyline3D.from_array(np.array([[first, y, 0.0], [last, y, 0.0]]) + ORIGIN)


def _box(*bounds):
    return shapely.box(*(np.array(bounds) + np.tile(ORIGIN[:2], 2)))


def map_objects(bare=False):
    """A bare map has only its lanes' lines."""
    spans = {1: (-50, 60, 3.5), 2: (-50, 60, 0), 11: (60, 80, 3.5), 12: (60, 80, 0), 3: (80, 900, 3.5)}
    spans |= {4: (80, 900, 0), 5: (900, -50, 7), 9: (0, 50, 5000)}
    groups = {20: [1, 2], 30: [12, 11], 21: [3, 4], 22: [5], 23: [9]}
    after, left, right = {1: [11], 2: [12], 11: [3], 12: [4], 4: [777]}, {2: 1, 4: 3, 1: 5}, {1: 2, 3: 4}
    lanes = {}
    for name, (first, last, y) in spans.items():
        half = 1.75 * np.sign(last - first)
        lines = _line(first, last, y + half), _line(first, last, y - half), _line(first, last, y)
        group = next(group for group, members in groups.items() if name in members)
        links = {"left_lane_id": left.get(name), "right_lane_id": right.get(name), "successor_ids": after.get(name, [])}
        facts = {"lane_group_id": group, "speed_limit_mps": {2: 11.0, 4: 13.0, 5: 0.0}.get(name), **links}
        kind = types.LaneType.BIKE_LANE if name == 9 else types.LaneType.SURFACE_STREET
        lanes[name] = types.Lane(name, kind, *lines, **({} if bare else facts))
    yield from lanes.values()
    if bare:
        return
    for name, members in groups.items():
        sides = lanes[min(members)].left_boundary, lanes[max(members)].right_boundary
        yield types.LaneGroup(name, members, *sides, intersection_id=50 if name == 30 else None)
    yield types.Intersection(50, types.IntersectionType.DEFAULT, [30], shapely_polygon=_box(60, -10, 80, 8.75))
    yield types.Crosswalk(90, shapely_polygon=_box(60, -4, 63, 11))
    yield types.Carpark(80, shapely_polygon=_box(10, -30, 40, -1.75))
    zones = types.StopZoneType
    yield types.StopZone(41, zones.TRAFFIC_LIGHT, shapely_polygon=_box(56, -1.75, 58, 5.25), lane_ids=[1, 2])
    yield types.StopZone(42, zones.STOP_SIGN, shapely_polygon=_box(82, 5.5, 84, 8.75))
    yield types.StopZone(43, zones.YIELD_SIGN, shapely_polygon=_box(20, -1.75, 22, 1.75), lane_ids=[2])
    yield types.RoadLine(1, types.RoadLineType.DASHED_WHITE, _line(-50, 60, 1.75))
    yield types.RoadLine(2, types.RoadLineType.DOUBLE_SOLID_YELLOW, _line(-50, 60, 5.25))


def about_map(log=None, heights=False):
    return types.MapMetadata(
        dataset=DATASET, location=CITY, map_has_z=heights, map_is_per_log=bool(log), split=log and "val", log_name=log
    )


def write_map(root, about=None, objects=None):
    writer = ArrowMapWriter(True, root / "maps", root / "logs")
    writer.reset(about or about_map())
    for one in map_objects() if objects is None else objects:
        writer.write_map_object(one)
    writer.close()


def steady(seconds):
    return SPEED * seconds


def _boxes(seconds, stamp, velocity):
    """A truck drives 30 m ahead of the origin at 8 m/s. A cone stands from 5 s on, and the ego has a box too."""
    things = [("truck", LABELS.VEHICLE, (30 + SPEED * seconds, 0, 1.5), (7.0, 2.5, 3.0))]
    things += [("cone", LABELS.TRAFFIC_CONE, (100, -3, 0.35), (0.4, 0.3, 0.7))] * (seconds >= 5)
    things += [("self", LABELS.EGO, (1.4 + SPEED * seconds, 0, 0.8), (4.6, 1.9, 1.6))]
    found = [
        types.BoxDetectionSE3(
            types.BoxDetectionAttributes(label, name),
            BoundingBoxSE3(pose(*(ORIGIN + place)), *size),
            None if velocity is None else Vector3D(velocity, 0.0, 0.0),
        )
        for name, label, place, size in things
    ]
    return types.BoxDetectionsSE3(found, stamp, types.BoxDetectionsSE3Metadata(LABELS))


def _sensors(number, stamp, imu, originals):
    """An image's red is its column, its green its row, and its blue 8 x its frame."""
    column, row = np.meshgrid(np.arange(160), np.arange(120))
    pixels = np.stack([column, row, np.full_like(row, 8 * number % 256)], -1).astype(np.uint8)
    originals.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(originals / f"{number}.jpg", quality=100, subsampling=0)
    taken, points = types.Timestamp.from_us(stamp.time_us + 12_000), (POST + ORIGIN - imu).astype(np.float32)
    yield ParsedCamera(LENS, taken, PoseSE3.identity(), originals, f"{number}.jpg")
    yield types.Lidar(stamp, taken, LIDAR, points)


def write_log(
    root,
    name="log",
    times=None,
    *,
    about=None,
    travel=steady,
    velocity=None,
    boxes=True,
    photographed=(),
    car=CAR,
    own_clock=None,
    **config,
):
    """The ego's rear axle leaves the origin along lane 2. Connector 12 is red for 3 s, and green until 10 s.

    `times` are the frames' seconds. With `own_clock`, the ego's poses are at those seconds instead.
    """
    times = np.arange(121) / 10 if times is None else times
    settings = LogWriterConfig(True, **{"lidar_store_option": "binary", "lidar_codec": "ipc_zstd", **config})
    writer = ArrowLogWriter(
        settings, root / "logs", root / "sensors", sync_config=SyncConfig("box_detections_se3.timestamp_us")
    )
    writer.reset(types.LogMetadata(DATASET, "val", name, CITY, about_map() if about is None else about or None))

    def ego_at(seconds):
        imu = ORIGIN + np.array([travel(seconds) + 1.0, 0.0, 0.8])
        stamp = types.Timestamp.from_us(FIRST_STAMP + round(1e6 * seconds))
        return types.EgoStateSE3.from_imu(imu_se3=pose(*imu), metadata=car, timestamp=stamp)

    for number, seconds in enumerate(map(float, times)):
        ego = ego_at(seconds)
        state = types.TrafficLightStatus.RED if seconds < 3 else types.TrafficLightStatus.GREEN
        lights = [types.TrafficLightDetection(lane, state) for lane in (12, 999) if seconds < 10]
        frame = [types.TrafficLightDetections(lights, ego.timestamp)]
        frame += [_boxes(seconds, ego.timestamp, velocity)] * boxes
        if number in photographed:
            frame += _sensors(number, ego.timestamp, ego.imu_se3.array[:3], root / "originals")
        if own_clock is None:
            writer.write_sync(ModalitiesSync(ego.timestamp, [ego, *frame]))
        else:
            for modality in frame:
                writer.write_async(modality)
    for seconds in () if own_clock is None else own_clock:
        writer.write_async(ego_at(seconds))
    writer.close()
    return root / "logs" / "val" / name
