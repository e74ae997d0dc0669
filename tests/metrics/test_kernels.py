"""The closed loop's kernels against plain references, on drives that weave across a map."""

import numpy as np
import pytest
import shapely

import driving
from driving.geometry.boxes import corners
from driving.geometry.savgol import smooth, smooth_into, weights_for
from driving.metrics import comfort_bounds as bounds
from driving.metrics.comfort import first_discomfort
from driving.metrics.driven_lanes import astray_steps, driven_lanes
from driving.metrics.route_progress import progress_along, reference_lanes
from tests.metrics import lanes_twin as twin


def weaving(scene, rng):
    """(n, 3) the logged drive, forwards or backwards, with up to 6 m and 0.6 rad of slow noise."""
    centres = scene.vehicle.centres(scene.human)[:: rng.choice([1, 1, -1])]
    phases = np.arange(len(centres))[:, None] * rng.uniform(0.01, 0.1, 3) + rng.uniform(0, 6, 3)
    return centres + rng.uniform() ** 2 * np.array([6.0, 6.0, 0.6]) * np.sin(phases)


def check_lanes(scenes):
    rng, ambiguous, astray = np.random.default_rng(0), 0, []
    for scene in scenes * 6:
        road_map, vehicle, centres = scene.road_map, scene.vehicle, weaving(scene, rng)
        places, found = twin.Places(road_map, centres), driven_lanes(road_map, centres)
        expected = twin.driven_lanes(road_map, places)
        assert [row[1 : 1 + row[0]].tolist() for row in found] == expected
        ambiguous += sum(len(places.look_up(i)) > 1 for i in range(len(centres)))

        points = corners(centres, vehicle.length, vehicle.width).reshape(-1, 2)
        steps = twin.corner_lanes(twin.Places(road_map, np.column_stack([points, centres[:, 2].repeat(4)])))
        astray += [not twin.within_one_lane(road_map, step) for step in steps]
        assert astray_steps(road_map, vehicle, centres).tolist() == astray[-len(steps) :]

        chain, other = reference_lanes(road_map.lanes, found), weaving(scene, rng)
        assert chain.tolist() == twin.reference_lanes(road_map.lanes, expected)
        if len(chain):
            metres = twin.progress_along(road_map.lanes, chain.tolist(), twin.Places(road_map, other))
            assert progress_along(road_map, chain, other) == pytest.approx(metres, abs=1e-9)
    assert ambiguous and 0.1 < np.mean(astray) < 0.95


def test_lanes_on_generated_junctions(demo):
    check_lanes(demo)


def test_lanes_on_real_maps(data):
    check_lanes(driving.load_scenes(data / "av2/sensor"))


def test_off_road_begins_where_shapely_has_a_corner_beyond_the_tolerance(demo):
    rng, outcomes = np.random.default_rng(1), set()
    for scene in demo * 4:
        centres, simulator = weaving(scene, rng), driving.VectorSimulator([scene])
        ego = scene.human.copy()
        ego[:, :3] = centres - (scene.vehicle.centres(centres) - centres)
        simulator.start_from(np.array([0]), ego[:1])
        for state in ego[1:]:
            simulator.place(state[None])
        points = shapely.points(corners(centres, scene.vehicle.length, scene.vehicle.width))
        lanes, road_map = len(scene.road_map.lanes), scene.road_map
        areas = shapely.union_all(road_map.shapes[lanes:][road_map.area_kind != driving.AreaKind.CROSSWALK])
        on_road = (shapely.distance(areas, points) < 0.3).all()
        assert driving.score_rollout(scene, simulator.rollout())["cls_drivable"] == on_road
        outcomes.add(bool(on_road))
    assert outcomes == {True, False}


@pytest.mark.parametrize("count", [1, 2, 7, 8, 9, 40])
def test_a_kernel_filters_as_numpy_does(count):
    values, out = np.random.default_rng(count).normal(size=count), np.empty(count)
    for shape in ((8, 2, 0), (15, 2, 1), (5, 3, 2)):
        smooth_into(weights_for(count, *shape), values, out)
        assert out == pytest.approx(smooth(values, *shape), abs=1e-9)


def test_discomfort_begins_where_a_filtered_signal_leaves_its_bounds():
    rng, vehicle, found = np.random.default_rng(2), driving.Vehicle(), []
    for _ in range(60):
        ego = rng.normal(size=(50, 11)).cumsum(0) * rng.uniform(0, 0.25, 11)
        ego[:, [2, 9, 10]] *= 0.1
        heading, ego[:, 2] = ego[:, 2] + 3.1, (ego[:, 2] + 3.1 + np.pi) % (2 * np.pi) - np.pi
        ahead = smooth(ego[:, 5] + vehicle.centre_offset * (ego[:, 9] ** 2 + ego[:, 10]), 8, 2)
        signals = (
            (ahead, bounds.LONGITUDINAL_ACCELERATION),
            (smooth(ego[:, 6], 8, 2), bounds.LATERAL_ACCELERATION),
            (smooth(smooth(np.hypot(ego[:, 5], ego[:, 6]), 8, 2), 15, 2, 1), bounds.JERK),
            (smooth(ahead, 15, 2, 1), bounds.LONGITUDINAL_JERK),
            (smooth(heading, 5, 3, 2), bounds.YAW_ACCELERATION),
            (smooth(heading, 5, 2, 1), bounds.YAW_RATE),
        )
        inside = np.all([(values > low) & (values < high) for values, (low, high) in signals], axis=0)
        found.append(first_discomfort(ego, vehicle))
        assert found[-1] == (None if inside.all() else inside.argmin())
    assert None in found and len(set(found)) > 5
