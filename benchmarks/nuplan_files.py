"""Read nuPlan's files beside the real nuplan-devkit, which must be importable, and report the largest differences.

    python benchmarks/nuplan_files.py LOGS

LOGS is a folder of real `.db` files. The map is the one that our tests write, so run this from the repository's root.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely
from nuplan.common.actor_state.state_representation import Point2D
from nuplan.common.maps.maps_datatypes import SemanticMapLayer as Layer
from nuplan.common.maps.nuplan_map.map_factory import get_maps_api
from nuplan.database.nuplan_db import nuplan_scenario_queries as queries
from nuplan.database.nuplan_db.nuplan_db_utils import get_lidarpc_sensor_data

from driving import AgentKind, AreaKind
from driving.geometry.poses import wrap_angles
from driving.logs.nuplan_log import NuplanRecording
from driving.logs.nuplan_map import CityMap

sys.path.insert(0, ".")
from tests.nuplan_files import CITY, MAP_INDEX, ORIGIN, index_for_devkit, write_map

KINDS = {"TRAFFIC_CONE": "CONE", "CZONE_SIGN": "SIGN", "GENERIC_OBJECT": "OBJECT"}
differences: dict[str, list[float]] = defaultdict(list)


def note(name, ours, theirs=0.0):
    differences[name].append(float(np.abs(np.asarray(ours, float) - np.asarray(theirs, float)).max()))


def compare_map(root: Path) -> None:
    path = write_map(root)
    index_for_devkit(root)
    theirs, (ours, _) = get_maps_api(str(root), MAP_INDEX, CITY), CityMap(path).around(np.array([ORIGIN, ORIGIN + 900]))
    layers = [Layer.LANE, Layer.LANE_CONNECTOR, Layer.STOP_LINE, Layer.CROSSWALK, Layer.INTERSECTION]
    found, lanes = theirs.get_proximal_map_objects(Point2D(*ORIGIN[:2]), 2000, layers), ours.lanes
    their_lanes = sorted(found[Layer.LANE] + found[Layer.LANE_CONNECTOR], key=lambda lane: int(lane.id))
    index = {lane.id: i for i, lane in enumerate(their_lanes)}
    note("mismatches", len(lanes), len(their_lanes))
    for i, lane in enumerate(their_lanes):
        note("map_m", lanes.centre[i][:, :2], lane.baseline_path.linestring.coords)
        note("map_m", lanes.outline[i], lane.polygon.exterior.coords[:-1])
        for side, boundary in ((lanes.left, lane.left_boundary), (lanes.right, lane.right_boundary)):
            note("map_m", shapely.LineString(side[i]).hausdorff_distance(boundary.linestring))
        beside = [-1 if other is None else index[other.id] for other in lane.adjacent_edges]
        same = [
            lanes.successors[i] == sorted(index[other.id] for other in lane.outgoing_edges),
            lanes.predecessors[i] == sorted(index[other.id] for other in lane.incoming_edges),
            np.flatnonzero(lanes.blocks == lanes.blocks[i]).tolist()
            == sorted(index[other.id] for other in lane.parent.interior_edges),
            lanes.in_junction[i] or lanes.neighbours[i].tolist() == beside,
            lanes.in_junction[i] == (lane in found[Layer.LANE_CONNECTOR]),
            np.nan_to_num(lanes.speed_limit[i]) == (lane.speed_limit_mps or 0),
        ]
        note("mismatches", same, True)
    areas = ours.shapes[len(lanes) :]
    for chosen, layer in (
        (ours.area_kind != AreaKind.CROSSWALK, Layer.DRIVABLE_AREA),
        (ours.area_kind == AreaKind.JUNCTION, Layer.INTERSECTION),
        (ours.area_kind == AreaKind.CAR_PARK, Layer.CARPARK_AREA),
        (ours.area_kind == AreaKind.CROSSWALK, Layer.CROSSWALK),
    ):
        points = ORIGIN[:2] + np.random.default_rng(0).uniform([-60, -60], [120, 90], (20_000, 2))
        inside = [
            shapely.contains_xy(np.asarray(shapes)[:, None], *points.T).any(0)
            for shapes in (areas[chosen], theirs._get_vector_map_layer(layer).geometry)
        ]
        note("mismatches", *inside)
    for line, is_sign in zip(ours.stop_lines, ours.stop_sign):
        (stop,) = [stop for stop in found[Layer.STOP_LINE] if stop.polygon.contains(shapely.Point(line.mean(0)))]
        note("mismatches", is_sign, stop.stop_line_type == 1)


def compare_log(path: Path) -> None:
    recording, name = NuplanRecording(path, None), str(path)
    source = get_lidarpc_sensor_data()
    tokens = list(queries.get_sampled_sensor_tokens_in_time_window_from_db(name, source, 0, 2**62, 2))
    for part in range(recording.parts):
        tracks = recording.outline(part, other_egos=True).tracks
        for step, token in enumerate(tokens[150 * part :][: tracks.valid.shape[1]]):
            ego = queries.get_ego_state_for_lidarpc_token_from_db(name, token)
            boxes = {box.track_token: box for box in queries.get_tracked_objects_for_lidarpc_token_from_db(name, token)}
            note("mismatches", set(tracks.ids[tracks.valid[:, step]]) != {*boxes, "ego"})
            for track in np.flatnonzero(tracks.valid[:, step]):
                box, state = boxes.get(tracks.ids[track]), tracks.states[track, step]
                centre = (box or ego).center
                note("position_m", state[:2], centre.array)
                note("heading_rad", wrap_angles(state[2] - centre.heading))
                if box is not None:
                    kind = box.tracked_object_type.name
                    note("mismatches", tracks.kind[track] != AgentKind[KINDS.get(kind, kind)])
                    note("velocity_mps", state[3:], box.velocity.array)
                    note("size_m", tracks.size[track, :2], [box.box.length, box.box.width])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    paths = sorted(parser.parse_args().logs.rglob("*.db"))
    with tempfile.TemporaryDirectory() as folder:
        compare_map(Path(folder))
    for path in paths:
        compare_log(path)
    print(
        json.dumps(
            {
                name: {"largest": max(all_), "median": np.median(all_), "count": len(all_)}
                for name, all_ in differences.items()
            }
        )
    )


if __name__ == "__main__":
    main()
