"""Our towns and routes against CARLA's: lane centres, route lengths, and the time to read and plan.

    python benchmarks/carla_maps.py DATA/carla [--points N] [--towns NAME...]

The folder holds `maps/`, `routes/` and `results/b2d_pdm_lite.json`. Needs the `carla` package, but no server.
"""

import argparse
import gzip
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import carla
import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.logs.route_files import read_route_file
from driving.scenarios.routes import towns
from driving.scenarios.routes.planning import plan_route
from driving.scene.lane_index import lane_index
from driving.scene.road_map import LaneKind

LANE_TYPES = {
    LaneKind.VEHICLE: carla.LaneType.Driving,
    LaneKind.PARKING: carla.LaneType.Parking,
    LaneKind.BICYCLE: carla.LaneType.Biking,
}


def carla_map(path):
    content = path.read_bytes()
    return carla.Map(path.name, (gzip.decompress(content) if path.suffix == ".gz" else content).decode())


def centre_errors(lanes, reference, count, seed=0):
    """(count, 2) metres from random points on our lane centres to CARLA's.

    First across the lane of `get_waypoint`, which searches a coarse polyline: its answer lies a little along the lane,
    and now and then on another that crosses it. Then in 3D, to the nearest place on that lane or any other there.
    """
    random = np.random.default_rng(seed)
    lengths = lane_index(lanes).lengths
    waypoints = reference.generate_waypoints(4.0)
    places = np.array([position(waypoint) for waypoint in waypoints])
    errors = []
    for lane in random.choice(len(lanes), count, p=lengths / lengths.sum()):
        line = lanes.centre[lane]
        point = interpolate(random.uniform(0, lengths[lane]), arc_lengths(line), line)
        answer = reference.get_waypoint(
            carla.Location(point[0], -point[1], point[2]), lane_type=LANE_TYPES[lanes.kind[lane]]
        )
        offset, yaw = point - position(answer), -np.radians(answer.transform.rotation.yaw)
        across = abs(offset[1] * np.cos(yaw) - offset[0] * np.sin(yaw))
        error = _distance_to_lane(reference, answer, point)
        others = np.flatnonzero(np.abs(places - point).max(axis=1) < 8) if error > 0.01 else []
        errors.append((across, min([error, *(_distance_to_lane(reference, waypoints[i], point) for i in others)])))
    return np.array(errors)


def _distance_to_lane(reference, waypoint, point):
    """Walks along a waypoint's lane towards the point."""
    best = np.inf
    for _ in range(20):
        offset = point - position(waypoint)
        best = min(best, np.linalg.norm(offset))
        yaw = -np.radians(waypoint.transform.rotation.yaw)
        ahead = offset[0] * np.cos(yaw) + offset[1] * np.sin(yaw)
        s = waypoint.s - np.sign(waypoint.lane_id) * ahead / 2  # on a bend, a lane is longer than its road
        waypoint = reference.get_waypoint_xodr(waypoint.road_id, waypoint.lane_id, float(s))
        if waypoint is None or abs(ahead) < 1e-3:
            break
    return best


def position(waypoint):
    place = waypoint.transform.location
    return np.array([place.x, -place.y, place.z])


def missing_errors(lanes, reference, spacing):
    """The other way round: metres from CARLA's driving waypoints to our nearest centre line, up to 1."""
    points = np.array([position(waypoint) for waypoint in reference.generate_waypoints(spacing)])
    near = lane_index(lanes).near(points, 1.0)
    errors = np.ones(len(points))
    np.minimum.at(errors, near.point, np.hypot(near.distance, near.z - points[near.point, 2]))
    return errors


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), round(time.perf_counter() - start, 3)


def measure_town(path, count):
    _, read_seconds = timed(towns.load_town, path)
    towns.forget_towns()
    town, cached_seconds = timed(towns.load_town, path)
    lanes, reference = town.road_map.lanes, carla_map(path)
    ours, theirs = centre_errors(lanes, reference, count), missing_errors(lanes, reference, 5.0)
    return {
        "lanes": len(lanes),
        "read_s": read_seconds,
        "cached_s": cached_seconds,
        "points": count,
        "points_within_5_cm": int((ours[:, 1] <= 0.05).sum()),
        "worst_cm": round(float(100 * ours[:, 1].max()), 2),
        "points_within_5_cm_of_get_waypoint": int((ours[:, 0] <= 0.05).sum()),
        "carla_waypoints": len(theirs),
        "carla_waypoints_within_5_cm": int((theirs <= 0.05).sum()),
    }


def meets(points, trigger):
    """The leaderboard keeps a trigger that is within 2 m and 10 degrees of a route point."""
    offsets = points - trigger
    return bool(((np.hypot(*offsets[:, :2].T) < 2) & (np.cos(offsets[:, 3]) > np.cos(np.radians(10)))).any())


def measure_routes(folder):
    records = json.loads((folder / "results/b2d_pdm_lite.json").read_text())["_checkpoint"]["records"]
    official = {record["route_id"].split("_")[1]: record["meta"]["route_length"] for record in records}
    files, errors = {}, []
    for path in sorted((folder / "routes").glob("*.xml")):
        seconds, met = [], []
        for spec in sorted(read_route_file(path), key=lambda spec: spec.town):
            towns.load_town(towns.find_town(spec.town, folder / "maps"))
            planned, took = timed(plan_route, spec, folder / "maps")
            seconds.append(took)
            met += [meets(planned.carla.points, scenario.trigger) for scenario in spec.scenarios]
            if path.name == "bench2drive220.xml":
                length = np.linalg.norm(np.diff(planned.carla.points[:, :3], axis=0), axis=1).sum()
                errors.append(abs(length - official[spec.id]))
        files[path.name] = {
            "routes": len(seconds),
            "median_s": np.median(seconds).round(3),
            "worst_s": max(seconds),
            "triggers": len(met),
            "triggers_on_route": sum(met),
        }
    return {
        "files": files,
        "lengths_compared": len(errors),
        "lengths_within_5_m": int((np.array(errors) <= 5).sum()),
        "median_length_error_m": round(np.median(errors), 2),
        "worst_length_error_m": round(max(errors), 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--points", type=int, default=2000, help="for each town")
    parser.add_argument("--towns", nargs="+", help="only these, and no routes")
    arguments = parser.parse_args()
    maps = arguments.folder / "maps"
    names = arguments.towns or sorted(path.name.split(".")[0] for path in maps.glob("*.xodr*"))
    result = {"towns": {}}
    with tempfile.TemporaryDirectory() as home:
        os.environ["DRIVING_HOME"] = home  # a cold cache
        for name in names:
            result["towns"][name] = measure_town(towns.find_town(name, maps), arguments.points)
            print(name, result["towns"][name], file=sys.stderr, flush=True)
        if not arguments.towns:
            result.update(measure_routes(arguments.folder))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
