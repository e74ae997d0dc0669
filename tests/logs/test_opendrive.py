import math
import random
import re

import numpy as np
import pytest
import shapely

from driving.logs.opendrive.reader import read_opendrive
from driving.scene.lane_index import lane_index
from driving.scene.road_map import AreaKind, LaneKind, LaneMark
from driving.support.errors import InputError
from tests.carla_files import lane_xml, map_xml, road_xml, town_xml

ORIGIN = (0, 0, 0)


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="map.xodr"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_opendrive(tmp_path / name)

    return from_text


def lane_at(lanes, x, y):
    (lane,) = lane_index(lanes).near(np.array([[x, y]]), 0.02).lane
    return lane


def paved(road_map, points, kinds=(AreaKind.ROAD, AreaKind.JUNCTION)):
    areas = road_map.shapes[len(road_map.lanes) :][np.isin(road_map.area_kind, kinds)]
    return np.isin(np.arange(len(points)), shapely.STRtree(shapely.points(points)).query(areas, "intersects")[1])


def chain(lengths, extras=None):
    """Roads end to end along x, each with one lane."""
    lane, starts = lane_xml(-1, link='<successor id="-1"/>'), np.cumsum([0, *lengths])
    link = '<successor elementType="road" elementId="{}" contactPoint="start"/>'
    return map_xml(
        "".join(
            road_xml(i, (starts[i], 0, 0), lengths[i], lane, link=link.format(i + 1), extra=(extras or {}).get(i, ""))
            for i in range(len(lengths))
        )
    )


def test_lanes_run_the_way_of_travel(read):
    town = read(town_xml())
    lanes = town.road_map.lanes
    inner, outer, oncoming, parking = (lane_at(lanes, -100, y) for y in (-1.75, -5.25, 1.75, -8.25))
    assert lanes.centre[inner][[0, -1], 0].tolist() == lanes.centre[oncoming][[-1, 0], 0].tolist() == [-214, -14]
    assert (lanes.left[inner][0, 1], lanes.right[inner][0, 1], lanes.right[oncoming][0, 1]) == (0, -3.5, 3.5)
    assert lanes.neighbours[[inner, outer, parking]].tolist() == [[-1, outer], [inner, -1], [-1, -1]]
    assert lanes.neighbours[oncoming].tolist() == [-1, lane_at(lanes, -100, 5.25)]
    assert lanes.marks[[inner, oncoming]].tolist() == [[LaneMark.SOLID_YELLOW, LaneMark.DASHED_WHITE]] * 2
    assert town.may_cross[[inner, outer]].tolist() == [[False, True], [True, False]]
    assert lanes.kind[parking] == LaneKind.PARKING
    onwards = {end for middle in lanes.successors[inner] for end in lanes.successors[middle]}
    assert onwards == {lane_at(lanes, 100, -1.75), lane_at(lanes, 1.75, 100)}
    assert lanes.in_junction[lanes.successors[inner]].all() and not lanes.in_junction[inner]
    assert town.geo_origin.tolist() == [49, 8]


def test_left_hand_traffic_runs_the_other_way(read):
    road = road_xml(0, ORIGIN, 50, lane_xml(-1) + lane_xml(-2)).replace("<road ", '<road rule="LHT" ')
    lanes = read(map_xml(road)).road_map.lanes
    inner, outer = lane_at(lanes, 9, -1.75), lane_at(lanes, 9, -5.25)
    assert lanes.centre[inner][0, 0] == 50 and lanes.right[inner][0, 1] == 0
    assert lanes.neighbours[inner].tolist() == [outer, -1]


def test_areas_cover_the_road_and_not_the_sidewalk(read):
    road_map = read(town_xml()).road_map
    assert paved(road_map, [(-100, 0), (-100, -9.4), (-14, -5), (0, 0), (-100, -10)]).tolist() == [1, 1, 1, 1, 0]
    assert paved(road_map, [(0, 0), (-13, 6), (-16, 0)], [AreaKind.JUNCTION]).tolist() == [1, 1, 0]
    assert paved(road_map, [(-12, 8), (8, -12), (-10, 0)], [AreaKind.CROSSWALK]).tolist() == [1, 1, 0]


def test_a_roundabout_keeps_its_island(read):
    ring = road_xml(0, (0, -20, 0), 40 * math.pi, lane_xml(-1), shape='<arc curvature="0.05"/>', junction=1)
    half = ring.replace(str(40 * math.pi), str(20 * math.pi))
    other = half.replace('id="0" length', 'id="1" length').replace('y="-20" hdg="0"', f'y="20" hdg="{math.pi}"')
    assert paved(read(map_xml(half + other)).road_map, [(22, 0), (-22, 0), (0, 0)]).tolist() == [1, 1, 0]


@pytest.mark.parametrize(("control", "lines", "signalled"), [("light", 8, 16), ("stop", 8, 0), (None, 0, 0)])
def test_stop_lines_end_the_lanes_into_a_junction(read, control, lines, signalled):
    town = read(town_xml(control))
    road_map = town.road_map
    assert road_map.stop_sign.tolist() == [control == "stop"] * lines
    assert town.signalled.sum() == road_map.lanes.in_junction[town.signalled].sum() == signalled
    assert ([[-14, 0, 0], [-14, -3.5, 0]] in road_map.stop_lines.round(3).tolist()) == bool(control)


def test_a_signal_before_a_junction_belongs_to_it(read):
    text = re.sub(r"<signalReference.*?</signalReference>|<validity[^>]*>", "", town_xml())
    assert read(text).signalled.sum() == 16
    assert not read(text.replace('s="199.0"', 's="100"')).signalled.any()


def test_a_painted_stop_binds_the_lane_under_it(read):
    stencil = '<objects><object id="1" name="Stencil_STOP" s="195" t="-5"/>'
    lines = read(town_xml(None).replace("<objects>", stencil, 1)).road_map.stop_lines
    assert lines.round(3).tolist() == [[[-14, -3.5, 0], [-14, -7, 0]]]


def test_a_limit_holds_from_one_sign_to_the_next(read):
    extras = {
        0: '<type s="0" type="town"><speed max="20" unit="mph"/></type>',
        1: '<type s="0" type="town"><speed max="65" unit="mph"/></type>',
        2: '<objects><object id="1" name="Speed_STATIC_90" s="10" t="-5" hdg="0"/></objects>',
        3: '<objects><object id="2" name="Speed_60" s="10" t="5" hdg="3.14"/></objects>',  # faces the other way
        4: '<signals><signal id="3" type="274" value="30" s="90" t="-5" orientation="+"/></signals>',
        5: '<type s="0" type="town"><speed max="20" unit="m/s"/></type>',
    }
    text = chain([100] * 6, extras)
    exported = text.replace("<header>", '<header vendor="MathWorks">')
    for content, name in ((text, "Town01.xodr"), (exported, "Mine.xodr")):
        limits = read(content, name).road_map.lanes.speed_limit
        assert limits * 3.6 == pytest.approx([32.187, 104.607, 90, 90, 90, 72], abs=0.01)
    limits = read(exported, "Town01_Opt.xodr").road_map.lanes.speed_limit  # CARLA's own: only its signs count
    assert limits * 3.6 == pytest.approx([32.187, 50, 90, 90, 90, 30], abs=0.01)


def test_a_lane_is_cut_where_its_speed_records_change(read):
    kind = '<type s="{}" type="motorway"><speed max="{}" unit="km/h"/></type>'
    types = "".join(kind.format(*record) for record in [(0, 120), (50, 120), (100, 60), (300, "no limit")])
    own = '<speed sOffset="200" max="10"/><speed sOffset="250" max="undefined"/>'
    right = f'<lane id="-1" type="Driving"><width a="3" b="0.01"/>{own}</lane>'
    lanes = read(map_xml(road_xml(0, ORIGIN, 400, right, lane_xml(1), extra=types))).road_map.lanes
    places = [25, 150, 225, 275, 350]
    ours, oncoming = [lane_at(lanes, x, -1.5 - x / 200) for x in places], [lane_at(lanes, x, 1.75) for x in places]
    assert lanes.speed_limit[ours] * 3.6 == pytest.approx([120, 60, 36, 60, np.nan], nan_ok=True)
    assert lanes.speed_limit[oncoming] * 3.6 == pytest.approx([120, 60, 60, 60, np.nan], nan_ok=True)
    assert sorted(map(tuple, lanes.links)) == sorted([*zip(ours, ours[1:]), *zip(oncoming[1:], oncoming)])


def test_a_junction_without_records_keeps_the_limit_that_leads_to_it(read):
    text = town_xml().replace("Speed_40", "Tree")
    text = text.replace('junction="-1">', 'junction="-1"><type s="0"><speed max="80" unit="km/h"/></type>')
    assert read(text).road_map.lanes.speed_limit * 3.6 == pytest.approx(80)


@pytest.mark.parametrize(
    ("kind", "signalled"), [("1000011", 16), ("1.000.011", 16), ("1000009", 16), ("1000020", 16), ("1000002", 0)]
)
def test_every_light_for_cars_counts_and_none_for_pedestrians(read, kind, signalled):
    assert read(town_xml().replace("1000001", kind)).signalled.sum() == signalled


def test_signals_that_share_an_id_keep_their_own_meaning(read):
    sign = '<signals><signal id="0" type="274" value="{}" unit="{}" s="1" orientation="+"/></signals>'
    extras = {0: sign.format(30, "km/h"), 1: sign.format(20, "m/s"), 2: sign.format("", "")}
    assert read(chain([100] * 3, extras)).road_map.lanes.speed_limit * 3.6 == pytest.approx([30, 72, 72])


BANK = '<superelevation s="0" a="0.5"/>'


@pytest.mark.parametrize(
    ("profile", "level", "right_edge"),
    [
        (BANK, "false", (-7 * math.cos(0.5), -7 * math.sin(0.5))),
        (BANK, "true", (-3.5 * math.cos(0.5) - 3.5, -3.5 * math.sin(0.5))),
        ('<superelevation s="0" a="0" b="-0.01"/>', "false", (-7 * math.cos(0.5), 7 * math.sin(0.5))),
        ('<crossfall side="right" s="0" a="0.1"/><crossfall side="left" s="0" a="0.3"/>', "false", (-7, -0.7023)),
        ('<shape s="0" t="-8" a="0"/><shape s="100" t="-8" a="1" b="0.2"/>', "false", (-7, 0.6)),
    ],
)
def test_a_road_tilts_across(read, profile, level, right_edge):
    outer = lane_xml(-2).replace("<lane ", f'<lane level="{level}" ')
    road = road_xml(0, ORIGIN, 50, lane_xml(-1) + outer, extra=f"<lateralProfile>{profile}</lateralProfile>")
    assert read(map_xml(road)).road_map.lanes.right[0][-1] == pytest.approx((50, *right_edge), abs=1e-3)


def test_a_map_is_read_as_loosely_as_carla_reads_it(read):
    plain = town_xml()
    loose = re.sub(r' (s|sOffset|t|hdg)="0(\.0)?"', "", plain).replace('"driving"', '"Driving"')
    loose = re.sub(r' (elementType|contactPoint)="\w+"', "", loose)
    loose = "\n " + loose.replace('name=""', 'name="Straße"').replace("<OpenDRIVE>", "<!DOCTYPE OpenDRIVE><OpenDRIVE>")
    expected = read(plain)
    for content in (loose, loose.encode("cp1252"), plain.encode("utf-16"), plain.encode("utf-8-sig")):
        town = read(content)
        assert np.array_equal(town.road_map.lanes.centre.points, expected.road_map.lanes.centre.points)
        assert np.array_equal(town.signalled, expected.signalled)
        assert np.array_equal(town.road_map.lanes.links, expected.road_map.lanes.links)


def test_links_pass_over_a_sliver(read):
    lanes = read(chain([10, 0.001, 0, 10])).road_map.lanes
    assert len(lanes) == 2 and lanes.links.tolist() == [[0, 1]]


PARABOLA = (math.sqrt(5) + math.asinh(2) / 2) * 10  # the length of y = x² / 20 up to x = 20


@pytest.mark.parametrize(
    ("shape", "length", "end"),
    [
        ('<arc curvature="-0.1"/>', 5 * math.pi, (10, -10)),
        (f'<spiral curvStart="0" curvEnd="{math.pi / 40}"/>', 40, (40 * 0.7798934, 40 * 0.4382591)),  # Fresnel's C, S
        ('<poly3 a="0" b="0" c="0.05" d="0"/>', PARABOLA, (20, 20)),
        ('<paramPoly3 bU="20" cV="20" pRange="normalized"/>', PARABOLA, (20, 20)),
        (f'<paramPoly3 bU="{20 / PARABOLA}" cV="{20 / PARABOLA**2}" pRange="arcLength"/>', PARABOLA, (20, 20)),
    ],
)
def test_each_curve_ends_where_it_should(read, shape, length, end):
    road = road_xml(0, (5, 7, math.pi / 2), length, lane_xml(-1), shape=shape)
    edge = read(map_xml(road)).road_map.lanes.left[0]
    assert edge[-1, :2] == pytest.approx((5 - end[1], 7 + end[0]), abs=0.005)


@pytest.mark.parametrize(
    "size", ['<width sOffset="0" a="3" b="0.02"/>', '<border sOffset="0" a="-2" b="-0.02"/>'], ids=["width", "border"]
)
def test_widths_offsets_and_heights_vary_along_a_road(read, size):
    hill = '<elevationProfile><elevation s="0" a="5" b="0.2" c="-0.002"/></elevationProfile>'
    road = road_xml(0, ORIGIN, 100, f'<lane id="-1" type="driving">{size}</lane>', offset=1, extra=hill)
    x, y, z = read(map_xml(road)).road_map.lanes.centre[0].T
    at = np.linspace(0, 100, 333)
    assert np.interp(at, x, y) == pytest.approx(1 - (3 + 0.02 * at) / 2, abs=0.006)
    assert np.interp(at, x, z) == pytest.approx(5 + 0.2 * at - 0.002 * at**2, abs=0.006)


def test_sections_are_linked_in_both_directions(read):
    second = ('</laneSection><laneSection s="30"><left>{}</left><right>{}</right></laneSection>').format(
        lane_xml(1, link='<predecessor id="1"/>'), lane_xml(-1) + lane_xml(-2, link='<predecessor id="-1"/>')
    )
    road = road_xml(0, ORIGIN, 50, lane_xml(-1), lane_xml(1)).replace("</laneSection>", second)
    lanes = read(map_xml(road)).road_map.lanes
    assert sorted(lanes.links.tolist()) == sorted(
        [[lane_at(lanes, 9, -1.75), lane_at(lanes, 40, -5.25)], [lane_at(lanes, 40, 1.75), lane_at(lanes, 9, 1.75)]]
    )


ROAD = road_xml(3, ORIGIN, 50, lane_xml(-1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<routes/>", "not an OpenDRIVE map"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><OpenDRIVE/>', "DOCTYPE"),
        (map_xml(ROAD)[:-30], "not readable XML"),
        (map_xml(ROAD.replace("driving", "sidewalk")), "no driving lane"),
        (map_xml(ROAD + ROAD), "road 3: an earlier road has the same id"),
        (map_xml(ROAD.replace("<line/>", "<wiggle/>")), "road 3: <wiggle>"),
        (map_xml(ROAD.replace('hdg="0"', 'hdg="north"')), "road 3: <geometry> has hdg='north'"),
        (map_xml(ROAD.replace('length="50"', 'length="9e7"')), "road 3: .*50000 m"),
        (map_xml(ROAD.replace('a="3.5"', 'a="1e9"')), "road 3: a lane lies more than"),
        (map_xml(ROAD).replace("lat_0=49", "lat_0=nan"), "header: .*lat_0"),
        (map_xml(road_xml(3, ORIGIN, 50, "".join(lane_xml(-i) for i in range(1, 65)))), "more than 64 lanes abreast"),
        (map_xml(road_xml(3, ORIGIN, 5e4, "".join(lane_xml(-i) for i in range(1, 60)))), "more than 500 km"),
        (map_xml("".join(road_xml(i, ORIGIN, 5e4, lane_xml(-1)) for i in range(1800))), "more than 20,000 km"),
        (map_xml(ROAD.replace("</lanes>", "<laneSection/>" * 2000 + "</lanes>")), "more than 2,000 lane sections"),
    ],
    ids=range(14),
)
def test_a_bad_map_is_named_with_its_fault(read, text, message):
    with pytest.raises(InputError, match=f"map.xodr.*{message}"):
        read(text)


@pytest.mark.filterwarnings("error")
def test_a_damaged_map_is_read_or_refused(read):
    rng, text, refused = random.Random(0), town_xml(), 0
    places = [match.span() for match in re.finditer(r'(?<==")[^"]*|<\w+ [^<>]*/>', text)]
    for _ in range(150):
        damaged = text
        for start, end in sorted(rng.sample(places, 3), reverse=True):
            damaged = damaged[:start] + rng.choice(["", "0", "-1", "2", "9", "-300", "1e7", "1e-30"]) + damaged[end:]
        try:
            assert read(damaged).road_map.grid is not None
        except InputError as error:
            assert "map.xodr" in str(error) or "Crop it" in str(error)
            refused += 1
    assert 10 < refused < 140


@pytest.mark.parametrize("name", ["Town03", "Town15"])  # hills and a roundabout; spirals
def test_lanes_and_links_are_carlas(data, name):
    pytest.importorskip("carla")
    import carla_maps

    path = data / f"carla/maps/{name}.xodr.gz"
    lanes, reference = read_opendrive(path).road_map.lanes, carla_maps.carla_map(path)
    assert carla_maps.centre_errors(lanes, reference, 300)[:, 1].max() < 0.05
    assert carla_maps.missing_errors(lanes, reference, 5.0).max() < 0.05
    # CARLA's topology joins the start of each lane to the start of each successor.
    ends = np.array([[carla_maps.position(point) for point in edge] for edge in reference.get_topology()])
    starts = lanes.centre.points[lanes.centre.offsets[:-1]]
    links = starts[lanes.links[lanes.kind[lanes.links[:, 0]] == LaneKind.VEHICLE]]
    assert (np.abs(links[:, None] - ends).max(axis=(2, 3)).min(axis=1) < 0.1).mean() > 0.95


def test_a_real_town_has_its_lights_and_no_cracks(data):
    road_map = read_opendrive(data / "carla/maps/Town01.xodr.gz").road_map
    lanes = road_map.lanes
    assert road_map.stop_sign.tolist() == [False] * 36
    assert set((lanes.speed_limit * 3.6).round()) == {30, 60, 90}
    last, first = lanes.centre.offsets[lanes.links[:, 0] + 1] - 1, lanes.centre.offsets[lanes.links[:, 1]]
    for line in (lanes.centre, lanes.left, lanes.right):
        assert paved(road_map, (line.points[last, :2] + line.points[first, :2]) / 2).all()
