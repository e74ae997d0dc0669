from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import driving
from driving import InputError
from driving.scene.centerline import route_along
from driving.scene.files import flatten, scene_hash
from driving.scene.moments import at_moment, moment_count
from driving.scene.scene import nearest_agents_only
from driving.simulators.vector.segments import segments_of
from driving.support.files import write_npz
from tests.builders import STEPS, TIME, mover, straight_road, straight_scene


def test_file_round_trip(demo, tmp_path):
    driving.save_scene(demo[0], tmp_path / "with space" / "A.SCENE.NPZ")
    (loaded,) = driving.load_scenes(tmp_path)
    assert scene_hash(loaded) == scene_hash(demo[0]) != scene_hash(replace(demo[0], ego=demo[0].ego + 1e-9))
    np.testing.assert_array_equal(loaded.road_map.lanes.left[3], demo[0].road_map.lanes.left[3])


def test_a_newer_or_foreign_file_is_refused(tmp_path):
    header, arrays = flatten(straight_scene())
    write_npz(tmp_path / "new.npz", {**header, "format": 2}, arrays)
    np.savez(tmp_path / "foreign.npz", x=[1])
    np.savez(tmp_path / "pickle.npz", header=np.array([{}]))
    for name, message in (("new", "Upgrade"), ("foreign", "not a scene"), ("pickle", "not a readable")):
        with pytest.raises(InputError, match=message):
            driving.load_scenes(tmp_path / f"{name}.npz")


def test_damaged_files_give_input_errors(tmp_path):
    path, rng = tmp_path / "x.scene.npz", np.random.default_rng(0)
    scene = straight_scene([mover(9)])
    driving.save_scene(scene, path)
    whole, refused = path.read_bytes(), 0
    for _ in range(150):
        content, at = bytearray(whole), rng.integers(len(whole))
        content[at] ^= 1 + rng.integers(255)
        path.write_bytes(content[: at if rng.random() < 0.2 else None])
        try:
            assert scene_hash(driving.load_scenes(path)[0]) == scene_hash(scene)
        except InputError as error:
            assert "x.scene.npz" in str(error)
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda s: replace(s, ego=s.ego[:, :5]), r"Scene.ego must have shape \(n, 11\)"),
        (lambda s: replace(s, ego=s.ego * np.nan), "NaN"),
        (lambda s: replace(s, start=500), "start"),
        (lambda s: replace(s, id=""), "id"),
        (lambda s: replace(s, route=replace(s.route, lanes=[9])), "Route.lanes"),
        (lambda s: replace(s, route=replace(s.route, z=s.route.z + 50)), "Tracks.z"),
        (lambda s: replace(s, signals=driving.Signals([4], [[0]])), "Signals.lane"),
        (lambda s: replace(s.tracks, kind=[7]), "Tracks.kind"),
        (lambda s: replace(s.tracks, size=[[0, 1, 1]]), "positive"),
        (lambda s: replace(s.road_map.lanes, links=[(0, 4)]), "Lanes.links"),
        (lambda s: replace(s.road_map, areas=[[[0, 0], [1, 1]]]), "three points"),
        (lambda s: driving.Plan(np.zeros((2, 3)), [1.0, 1.0]), "rise"),
        (lambda s: driving.Control(np.nan, 0), "finite"),
    ],
)
def test_validation(make, message):
    with pytest.raises(InputError, match=message):
        make(straight_scene([mover(9)]))


def test_scenes_own_their_arrays():
    states, valid = mover(9)[None], np.arange(STEPS)[None] > 3
    states[0, 0] = np.nan
    tracks = driving.Tracks(states, [[4, 2, 1]], valid=valid)
    states[0, 5, 0] = valid[0, 5] = 0
    assert tracks.states[0, 5, 0] == 9 and tracks.valid[0, 5] and not tracks.states[0, 0].any()
    with pytest.raises(ValueError, match="read-only"):
        tracks.states[0, 0] = 1


def test_a_cap_keeps_the_ego_and_the_nearest():
    scene = straight_scene([mover(50, 30), mover(60, 4), mover(-40)])
    assert nearest_agents_only(scene, 1).tracks.ids.tolist() == ["1"]
    assert len(nearest_agents_only(scene, 0).tracks) == 0 and (nearest_agents_only(scene, 0).ego == scene.ego).all()


def test_moments_start_every_half_second():
    scene = straight_scene()
    last = at_moment(scene, moment_count(scene) - 1)
    assert (last.id, last.start, last.steps, moment_count(last)) == ("straight@5.0", 70, 50, 1)


def two_lanes(links):
    """Lanes 0 and 1 at y = 0, with 2 and 3 to their left."""
    centre = [[[a, y], [b, y]] for y in (0.0, 3.5) for a, b in ((-50, 80), (80, 400))]
    neighbours = [(2, -1), (3 if (0, 1) in links else -1, -1), (-1, 0), (-1, 1 if (0, 1) in links else -1)]
    return driving.RoadMap(driving.Lanes(centre, links=links, neighbours=neighbours))


CHANGING = np.column_stack([10 * TIME, np.interp(TIME, [1, 4], [0, 3.5]), 0 * TIME])


def test_route_goes_on_past_the_drive_and_keeps_its_lane():
    road_map = two_lanes([(0, 1), (2, 3)])
    route = driving.derive_route(road_map, CHANGING[20:])
    assert route.lanes.tolist() == [0, 1, 2, 3] and route.centerline[-1, 0] == 400 and not route.centerline[:, 1].any()
    later = at_moment(driving.Scene("x", CHANGING, road_map, route), 10)
    assert (later.route.centerline[:, 1] == 3.5).all()


def test_route_changes_lane_smoothly_where_it_must():
    route = driving.derive_route(two_lanes([(2, 3)]), CHANGING[20:])
    assert route.centerline[[0, -1], 1].tolist() == [0, 3.5] and np.abs(route.centerline[:, 2]).max() < 0.3


def test_route_ignores_oncoming_lanes_and_admits_when_no_lane_fits():
    assert driving.derive_route(straight_road(), mover(0, 2.5, vx=10)).lanes.tolist() == [0, 1, 2]
    assert not driving.derive_route(straight_road(), mover(0, vy=10)[20:]).follows_lanes


def test_a_lane_of_no_length_is_dropped_with_a_warning():
    with pytest.warns(UserWarning, match=r"zero\.scene\.npz: lane 1 has no length"):
        (scene,) = driving.load_scenes(Path(__file__).parents[1] / "faults/zero-length-lane/zero.scene.npz")
    assert set(segments_of(scene.road_map).lane) == {0, 2}  # the first lane, and the road's edge


def test_a_route_or_a_map_of_90000_km_is_refused():
    scene, line = straight_scene(), np.array([[0.0, 0, 0], [9e7, 0, 0]])
    road_map = driving.RoadMap(driving.Lanes([line]))
    for make in (
        lambda: driving.Route(line, [0]),
        lambda: replace(scene.route, goal=9e7),
        lambda: route_along(road_map.lanes, [0]),
        lambda: driving.derive_route(road_map, np.outer(range(10), [2.0, 0, 0])),
    ):
        with pytest.raises(InputError, match="is 90,000 km long, and the limit is 200 km"):
            make()
    with pytest.raises(InputError, match="630,000 km long together, and the limit is 20,000 km"):
        replace(scene, road_map=road_map)
