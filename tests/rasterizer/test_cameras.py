import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import shapely

import driving
from driving import Camera, InputError, Rasterizer, SignalState
from driving.rasterizer.materials import PixelClass
from driving.scene.camera import BirdsEye
from driving.simulators.views import Views
from tests.builders import STEPS, mover, straight_road, straight_scene
from tests.rasterizer.ray_caster import cast

FRONT = Camera("front", 160, 90)
FACES = {"front": (247, 37, 133), "back": (76, 201, 240), "left": (114, 9, 183), "right": (67, 97, 238)}


def layers(scene, camera=FRONT, *arguments, palette="rap"):
    return Rasterizer(camera, palette=palette).draw_layers(scene, *arguments)[camera.name]


def standing(boxes):
    """Tracks from rows of x, y, heading, z, length, width and height."""
    boxes = np.array(boxes, float)
    states = np.repeat(np.pad(boxes[:, None, :3], ((0, 0), (0, 0), (0, 2))), STEPS, axis=1)
    return driving.Tracks(states, boxes[:, 4:], z=np.repeat(boxes[:, 3:4], STEPS, axis=1))


def random_case(seed, distortion=()):
    random = np.random.default_rng(seed)
    boxes = random.uniform([-15, -15, -4, 0.01, 0.3, 0.3, 0.3], [15, 15, 4, 1.5, 14, 3, 4], (12, 7))
    width, height = random.integers(60, 200, 2)
    numbers = random.uniform(
        [0.6, -1, -1, 0.5, -4, -0.3, -0.5, 0.8], [1.0 if distortion else 2.4, 3, 1, 3, 4, 0.6, 0.5, 1.3]
    )
    camera = Camera("any", width, height, *numbers, tuple(random.uniform(-10, 10, 2)), distortion)
    return replace(straight_scene(), tracks=standing(boxes)), camera, random.uniform([-5, -2, -4], [5, 5, 4])


@pytest.mark.parametrize("palette", ["rap", "natural"])
def test_depth_instances_and_road_agree_with_a_ray_caster(palette):
    agreed = []
    for seed in range(40):
        scene, camera, pose = random_case(seed)
        drawn = layers(scene, camera, 20, pose, palette=palette)
        depth, owner, floor = cast(camera, pose, scene.tracks, 20)
        # At the very horizon, a thousandth of a pixel is a large change of depth.
        close = np.isclose(drawn.depth, depth, rtol=1e-3) | (np.minimum(drawn.depth, depth) > 1000)
        agreed.append((close & (drawn.instances == owner)).mean())
        assert ((drawn.classes == PixelClass.VEHICLE) == (drawn.instances >= 0)).all()
        bare = (owner < 0) & (depth < 50) & (drawn.classes != PixelClass.LINE) & (drawn.instances < 0)
        inside = np.minimum(floor[bare] - (-60, -3), (400, 6) - floor[bare]).min(1)
        assert (drawn.classes[bare] == np.where(inside > 0, PixelClass.ROAD, PixelClass.GROUND))[
            abs(inside) > 0.1
        ].all()
    assert min(agreed) > 0.999


def test_a_distorted_lens_agrees_with_the_ray_caster_to_half_a_pixel():
    agreed, without = [], []
    for seed in range(8):
        scene, camera, pose = random_case(seed, (-0.356, 0.173, -0.02, 0.01, -0.002))
        camera = replace(camera, width=300, height=200)
        owner = cast(camera, pose, scene.tracks, 20)[1]
        agreed.append((layers(scene, camera, 20, pose).instances == owner).mean())
        without.append((layers(scene, replace(camera, distortion=()), 20, pose).instances == owner).mean())
    assert min(agreed) > 0.995 and min(without) < 0.98


@pytest.mark.parametrize(("gap", "left"), [(0.5, 0.0), (0.11, 0.0), (-8.0, 2.5)])
def test_a_long_truck_just_ahead_is_drawn(gap, left):
    """Right ahead, none of its corners is in view. Alongside, four are behind the camera."""
    scene = replace(straight_scene(), tracks=standing([[2 + gap + 9, left, 0, 0, 18, 2.6, 4]]))
    drawn, (depth, owner, _) = layers(scene), cast(FRONT, (0, 0, 0), scene.tracks, 20)
    assert (drawn.instances == owner).mean() > 0.999 and (owner == 0).mean() > (0.3 if left else 0.999)
    assert drawn.depth[45, 0] == pytest.approx(depth[45, 0], rel=1e-4) and drawn.image[45, 0].any()


@pytest.mark.parametrize(
    ("heading", "face"), [(0, "back"), (np.pi, "front"), (np.pi / 2, "left"), (-np.pi / 2, "right")]
)
def test_raps_colours_tell_the_face_and_fade_with_depth(heading, face):
    drawn = layers(replace(straight_scene(), tracks=standing([[34, 0, heading, 0, 4, 4, 4]])))
    np.testing.assert_allclose(drawn.image[44, 80], np.multiply(FACES[face], 1 - 30 / 120), atol=1.5)
    assert not drawn.image[:30].any() and np.isinf(drawn.depth[:30]).all() and not drawn.classes[:30].any()


def signalled(states):
    return straight_scene(signals=driving.Signals([1], [states]))


def test_a_lamp_shows_its_state_unfaded_and_only_to_its_own_lane():
    scene, camera = signalled([SignalState.RED] * 30 + [SignalState.GREEN]), Camera("front", 400, 300)
    column, row = np.rint(camera.project([62 - 0.25 - 45, 0, 5])[:2]).astype(int)
    images = Rasterizer(camera).draw(scene, [20, 100], (45, 0, 0))["front"]
    assert images[:, row, column].tolist() == [[255, 0, 0], [0, 255, 0]]
    behind = layers(scene, camera, 20, (80, 0, np.pi))
    assert behind.image[behind.classes == PixelClass.SIGNAL].max() < 50


def test_paint_crosswalks_and_stop_signs_are_where_the_map_has_them():
    plain = straight_road()
    lanes = replace(plain.lanes, marks=[[driving.LaneMark.SOLID_YELLOW, driving.LaneMark.DASHED_WHITE]] * 4)
    crosswalk = np.array([[10, -3], [13, -3], [13, 6], [10, 6]])
    road = driving.RoadMap(lanes, [plain.areas[0], crosswalk], [0, 3], [[[20, 1.75, 0], [20, -1.75, 0]]], [True])
    camera = Camera("front", 800, 450)
    drawn = layers(straight_scene(road_map=road), camera, palette="natural")

    def at(*point):
        column, row = np.rint(camera.project(point)[:2]).astype(int)
        return drawn.classes[row, column], drawn.image[row, column].astype(int)

    kinds = [at(*point)[0] for point in ((11, 0, 0), (20, 0, 0), (8, 1.75, 0), (8, 0, 0), (8, -4, 0), (20, -2.5, 2.2))]
    assert [PixelClass(kind).name for kind in kinds] == ["CROSSWALK", "LINE", "LINE", "ROAD", "GROUND", "STOP_SIGN"]
    assert at(8, 1.75, 0)[1][2] < 60 < 200 < at(8, 1.75, 0)[1][0] and at(20, -2.5, 2.2)[1].argmax() == 0
    painted = np.mean([at(x, -1.75, 0)[0] == PixelClass.LINE for x in np.arange(6, 15, 0.05)])
    assert 0.25 < painted < 0.42, "3 m in every 9"


def hill(grade):
    line = np.array([[-60.0, 0.0, -60 * grade], [400.0, 0.0, 400 * grade]])
    road, ego = driving.RoadMap(driving.Lanes([line + np.array([0, 0, 30.0])])), mover(0.0, vx=10.0)[:, :3]
    return driving.Scene("hill", ego, road, driving.derive_route(road, ego[20:]))


@pytest.mark.parametrize("heading", [0.0, np.pi])
def test_the_ego_stands_on_a_slope(heading):
    level, steep = (layers(hill(grade), FRONT, 20, (50, 0, heading)) for grade in (0.0, 0.12))
    np.testing.assert_allclose(steep.depth[50:, 80], level.depth[50:, 80], rtol=0.01)


def test_a_bridge_hides_what_is_under_it():
    upper, lower = np.array([[-60, 0, 6.0], [400, 0, 6.0]]), np.array([[25, -60, 0.0], [25, 60, 0.0]])
    road, ego = driving.RoadMap(driving.Lanes([upper, lower])), mover(0.0, vx=10.0)[:, :3]
    tracks = standing([[25, 0, 0, 0, 1, 1, 1.5], [25, 20, 0, 0, 1, 1, 1.5], [40, 0, 0, 6, 1, 1, 1.5]])
    scene = driving.Scene("bridge", ego, road, driving.derive_route(road, ego[20:]), tracks)
    assert np.unique(layers(scene).instances).tolist() == [-1, 1, 2]
    above = Rasterizer(BirdsEye(channels=True)).draw(scene)["birds_eye"]
    assert above[3, 37, 95] and not above[3, 67, 95] and above[0, 67, 95] and not above[0, 67, 75]


def test_far_from_the_origin_the_picture_is_the_same():
    def shifted(x, y):
        road = driving.RoadMap(driving.Lanes([np.array([[x - 60, y], [x + 400, y]])]))
        ego = mover(x, y, vx=10.0)[:, :3]
        return driving.Scene(
            "utm", ego, road, driving.derive_route(road, ego[20:]), standing([[x + 9, y, 1, 0, 4, 2, 2]])
        )

    near, far = layers(shifted(0, 0)), layers(shifted(588_000.3, 4_475_000.7))
    assert (near.image == far.image).mean() > 0.999 and (near.instances == 0).any()


def test_a_batch_is_its_single_pictures_on_any_number_of_threads(demo):
    views, steps = [Camera("front", 333, 201), BirdsEye(width=91), BirdsEye("carl", channels=True)], range(20, 100, 3)
    rasterizer = Rasterizer(views, threads=3)
    out = {name: np.full((len(steps) + 1, *shape), 77, np.uint8) for name, shape in rasterizer.shapes.items()}
    rasterizer.draw(demo[0], steps, out={name: array[:-1] for name, array in out.items()})
    with ThreadPoolExecutor(2) as pool:
        singles = list(pool.map(lambda step: rasterizer.draw(demo[0], step), steps))
    for name, array in out.items():
        assert (array[:-1] == [single[name] for single in singles]).all() and (array[-1] == 77).all()
        assert (array[0] != array[-2]).any()
    assert rasterizer.draw(demo[0], [])["front"].shape == (0, 201, 333, 3)
    assert (Rasterizer(views[0]).draw_layers(demo[0], 20)["front"].image == out["front"][0]).all()


def test_a_running_simulator_is_drawn_as_its_rollouts_are(demo):
    scenes = [*demo[:2], signalled([SignalState.RED] * 25 + [SignalState.GREEN])]
    live, recorded = (driving.VectorSimulator(scenes, traffic="idm", record=record) for record in (False, True))
    rasterizer = Rasterizer([FRONT, BirdsEye(), BirdsEye("carl", channels=True)])
    views = Views(live, rasterizer)
    before = views.draw()
    for simulator in [live, recorded] * 15:
        simulator.step(np.tile([0.5, 0.02], (3, 1)))
    for name, images in copy.deepcopy(views).draw().items():
        expected = [rasterizer.draw(scene, rollout=recorded.rollout(row))[name] for row, scene in enumerate(scenes)]
        assert (images == expected).mean() > 0.9999 and (images != before[name]).any()
        assert (views.draw([2, 0])[name] == images[[2, 0]]).all()


def test_from_above_boxes_and_road_cover_what_shapely_says():
    view = BirdsEye(width=101, height=77, scale=2.5, behind=0.3, channels=True)
    column, row = np.meshgrid(np.arange(101), np.arange(77))
    ahead, left = (0.7 * 77 - 0.5 - row) / 2.5, (50 - column) / 2.5
    for seed in range(10):
        scene, _, (x, y, heading) = random_case(seed)
        tracks = replace(scene.tracks, size=scene.tracks.size + 0.5)
        drawn = Rasterizer(view).draw(replace(scene, tracks=tracks), 20, (x, y, heading))[view.name]
        cos, sin = np.cos(heading), np.sin(heading)
        points = x + ahead * cos - left * sin, y + ahead * sin + left * cos
        boxes = [
            shapely.affinity.rotate(
                shapely.box(*(state[:2] - size[:2] / 2), *(state[:2] + size[:2] / 2)), np.degrees(state[2])
            )
            for state, size in zip(tracks.states[:, 20], tracks.size)
        ]
        assert ((drawn[3] > 0) == shapely.contains_xy(shapely.union_all(boxes), *points)).mean() > 0.9995
        assert ((drawn[0] > 0) == shapely.contains_xy(shapely.box(-60.03, -3.03, 400, 6.03), *points)).mean() > 0.9995


def test_carls_channels():
    plain = straight_road()
    lanes = replace(plain.lanes, marks=[[2, 1]] * 4, speed_limit=[10, 10, 20, 10], kind=[0, 0, 0, 3])
    road = driving.RoadMap(lanes, plain.areas, None, [[[30, 1.75, 0], [30, -1.75, 0]]], [True])
    agents = [mover(10, vx=15.33), mover(20, -10), mover(20, 10)]
    scene = straight_scene(agents, [0, 1, 3], road_map=road, signals=driving.Signals([1], [[SignalState.YELLOW]]))
    drawn = Rasterizer(BirdsEye(width=201, height=401, behind=0.5, channels=True)).draw(scene)["birds_eye"]

    def at(x, y):
        return {
            channel: value for channel, value in enumerate(drawn[:, round(200 - 2 * x), round(100 - 2 * y)]) if value
        }

    assert at(0, 0) == {0: 255} and at(60, 0) == {0: 255, 1: 255} and at(0, 3.5) == {0: 255, 9: 255}
    assert drawn[2, 200].max() == 255 and set(drawn[2, 200, 102:]) == {0, 127}
    assert at(10, 0) == at(27, 0) == {0: 255, 3: 191} and at(28, 0) == {0: 255}, "and its next second"
    assert at(20, -10) == {4: 136} and at(20, 10) == {8: 255}
    assert (at(50, 0)[5], at(30, 0)[6], at(70, 0)[7]) == (170, 255, 208)


def test_in_colour_the_ego_heads_up_and_left_is_left():
    drawn = Rasterizer(BirdsEye()).draw(straight_scene([mover(10, 20)]))["birds_eye"].astype(int)
    body, nose, other = drawn[116, 95], drawn[110, 95], drawn[98, 55]
    assert body.argmax() == 1 and (nose > body).all() and other.argmax() == 2 and drawn[98, 136].max() < 40


@pytest.mark.parametrize("seed", range(15))
def test_a_tangled_map_is_drawn_where_shapely_has_it(seed):
    """Polygons that cross themselves or have no area, lanes without lines, repeated points, and wild heights."""
    random = np.random.default_rng(seed)

    def lines(count, sizes):
        return [np.rint(random.uniform(-4, 4, (random.choice(sizes), 3))) * (9, 9, seed % 2) for _ in range(count)]

    centre, left, right = (lines(4, [0, 2, 5]) for _ in range(3))
    marks, kinds = random.integers(5, size=(4, 2)), random.integers(4, size=4)
    lanes = driving.Lanes(
        centre, left, right, lines(4, [3, 4]), [(0, 1), (2, 3)], marks=marks, kind=kinds, speed_limit=[5, 9, np.nan, 9]
    )
    areas = [*lines(4, [3, 4, 9]), np.zeros((3, 2)), np.array([[0, 0], [5, 5], [9, 9]])]
    road = driving.RoadMap(lanes, areas, random.integers(4, size=6), lines(3, [2]), [True, False, True])
    route, signals = driving.Route([[0, 0, 0], [0, 0, 0], [99, 0, 0]], [0]), driving.Signals(range(4), [[1]] * 4)
    scene = driving.Scene("tangled", mover(0.0, vx=5.0)[:, :3], road, route, signals=signals)
    assert layers(scene).depth.min() >= 0.1
    drawn = Rasterizer(BirdsEye(width=80, height=80, scale=1, behind=0.5, channels=True)).draw(scene)["birds_eye"][0]
    paved = shapely.union_all(shapely.make_valid(road.shapes[4:][road.area_kind <= driving.AreaKind.JUNCTION]))
    y, x = np.meshgrid(39.5 - np.arange(80), 39.5 - np.arange(80))
    assert (shapely.distance(paved, shapely.points(x, y)[drawn > 0]) < 0.5).all()
    # From above, what is on another level is left out.
    assert seed % 2 or drawn[shapely.contains_xy(paved.buffer(-0.1), x, y)].all()


def test_a_scene_with_nothing_in_it():
    road = driving.RoadMap(driving.Lanes([]))
    scene = driving.Scene("bare", mover(0.0, vx=5.0)[:, :3], road, driving.Route([[0, 0, 0], [99, 0, 0]], []))
    assert np.unique(layers(scene).classes).tolist() == [PixelClass.SKY, PixelClass.GROUND]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 121}, "from 0 to 120"),
        ({"step": -1}, "from 0 to 120"),
        ({"step": 2.5}, "whole number"),
        ({"pose": (1, 2)}, r"not shape \(2,\)"),
        ({"pose": (1, 2, np.nan)}, "NaN"),
        ({"pose": 2 * np.eye(4)}, "rotation and a translation"),
        ({"pose": FRONT.extrinsics}, "not a camera's"),
        ({"step": [1, 2], "pose": np.zeros((3, 3))}, "2 steps and 3 poses"),
        ({"out": {"front": np.zeros((90, 160, 3))}}, r"uint8 array of shape \(90, 160, 3\)"),
        ({"out": {"front": np.zeros((90, 160, 4), np.uint8)[..., :3]}}, "contiguous"),
        ({"out": {}}, r"out\['front'\]"),
    ],
)
def test_bad_requests_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Rasterizer(FRONT).draw(straight_scene(), **arguments)


def test_bad_settings_are_named():
    for make, message in (
        (lambda: Rasterizer([FRONT, FRONT]), "same name"),
        (lambda: Rasterizer("front"), "list of driving.Camera"),
        (lambda: Rasterizer(FRONT, palette="neon"), "rap or natural"),
        (lambda: Rasterizer(FRONT, device="tpu"), "auto, cpu, cuda"),
        (lambda: Rasterizer(replace(FRONT, distortion=(-0.9,))), "folds the image over"),
        (lambda: Rasterizer(BirdsEye()).draw_layers(straight_scene()), "has no depth"),
        (lambda: Rasterizer(Camera("huge", 8192, 8192)).draw(straight_scene(), range(50)), "exceed 8 GiB"),
    ):
        with pytest.raises(InputError, match=message):
            make()
