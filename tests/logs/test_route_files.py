import gzip
import random
from xml.etree import ElementTree

import numpy as np
import pytest

from driving.logs import route_files, xml_files
from driving.logs.route_files import is_route_file, read_route_file
from driving.support.errors import InputError
from tests.carla_files import route_xml, scenario_xml, write_routes, write_town

ROUTE = """<route id="7" town="Town01"><waypoints><position x="1" y="2" z="3"/><position x="4" y="5" z="6"/></waypoints>
<scenarios><scenario name="Straße" type="EnterActorFlow"><trigger_point x="1" y="2" z="3" yaw="450"/>
<flow_speed value="12"/><direction value="left"/><gap from="15" to="30"/><start x="7" y="8" z="9"/></scenario>
</scenarios></route>"""
FILE = f'<?xml version="1.0" encoding="UTF-8"?>\n<!-- <not this> -->\n<routes>\n{ROUTE}\n</routes>\n'


def read(tmp_path, content):
    path = tmp_path / "mine.xml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_route_file(path)


def test_a_route_is_mirrored_into_our_frame(tmp_path):
    (route,) = read(tmp_path, FILE)
    (scenario,) = route.scenarios
    assert (route.id, route.town, route.rules) == ("7", "Town01", "lb2.1")
    assert route.keypoints.tolist() == [[1, -2, 3], [4, -5, 6]]
    assert (scenario.name, scenario.type) == ("Straße", "EnterActorFlow")
    assert scenario.trigger == pytest.approx([1, -2, 3, -np.pi / 2])
    assert scenario.parameters == {"flow_speed": 12.0, "direction": "left", "gap": (15, 30), "start": (7, -8, 9)}
    assert ElementTree.canonicalize(route.xml) == ElementTree.canonicalize(ROUTE)


@pytest.mark.parametrize(
    "content",
    [
        *(FILE.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        FILE.replace("\n", "\r\n").encode(),
        FILE.replace("UTF-8", "UTF-16").encode("utf-16"),
        FILE.replace("UTF-8", "UTF-16").encode(),
        FILE.replace("UTF-8", "windows-1252").encode("cp1252"),
        "\n\n" + FILE.replace("<routes>", '<!DOCTYPE routes SYSTEM "routes.dtd"><routes>'),
        gzip.compress(FILE.encode("utf-16")),
    ],
    ids=range(11),
)
def test_a_file_reads_the_same_however_an_editor_saved_it(tmp_path, content):
    expected = read(tmp_path, FILE)[0].xml
    assert read(tmp_path, content)[0].xml == expected
    assert is_route_file(tmp_path / "mine.xml")


@pytest.mark.parametrize(
    "content",
    [
        ROUTE,
        f"<benchmark><about/><set>{ROUTE}</set></benchmark>",
        f"<routes><note>mine</note>{ROUTE}</routes>",
        FILE.replace("<waypoints>", "<waypoint/><waypoints><part>").replace("</waypoints>", "</part></waypoints>"),
        FILE.replace("<scenarios>", "<scenarios><part>").replace("</scenarios>", "</part></scenarios>"),
        FILE.replace("<flow_speed", '<note/><other_actor model="a"/><span from="1"/><flow_speed'),
    ],
    ids=range(6),
)
def test_any_layout_that_the_official_parser_takes(tmp_path, content):
    (route,) = read(tmp_path, content)
    assert route.keypoints.tolist() == [[1, -2, 3], [4, -5, 6]] and route.scenarios[0].parameters["flow_speed"] == 12
    assert is_route_file(tmp_path / "mine.xml")


def test_routes_that_share_an_id_are_all_kept(tmp_path):
    assert [route.id for route in read(tmp_path, f"<routes>{ROUTE * 3}</routes>")] == ["7", "7.2", "7.3"]


def test_characters_may_straddle_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(xml_files, "_CHUNK_BYTES", 5)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert read(tmp_path, FILE.encode(encoding))[0].scenarios[0].name == "Straße"


def test_the_rules_follow_from_the_content_or_the_name(tmp_path):
    def rules(name, *arguments, **options):
        return read_route_file(write_routes(tmp_path / name, route_xml(1, *arguments, **options)))[0].rules

    dense, hazard = [(x, -1.75) for x in range(-80, -20, 2)], scenario_xml("ControlLoss")
    assert rules("bench2drive.xml", lb1=True) == "lb1"
    assert rules("failed.xml", dense, [hazard]) == rules("Bench2Drive_mine.xml") == "bench2drive"
    assert rules("a.xml", dense, [hazard, hazard]) == rules("a.xml", scenarios=[hazard]) == "lb2.1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not readable XML"),
        (FILE[:-20], "not readable XML.*line"),
        (gzip.compress(FILE.encode())[:-30], "not readable XML"),
        (FILE.encode("cp1252"), "not readable XML.*save it as UTF-8"),
        (FILE.replace("Town01", "&town;"), "undefined entity"),
        ("<OpenDRIVE/>", "not a route file"),
        ("<routes/>", "holds no <route>"),
        ("<routes><rout/></routes>", "holds no <route>"),
        ("<routes>" + "<a>" * 40, "more than 32 deep"),
        (FILE.replace(' town="Town01"', ""), "route 7.*no `town`"),
        (FILE.replace(' id="7"', ""), "route number 1.*no `id`"),
        (FILE.replace('x="4"', 'x="4,5"'), "route 7.*x='4,5'"),
        (FILE.replace('x="4"', 'x="nan"'), "route 7.*x='nan'"),
        (FILE.replace('<position x="4" y="5" z="6"/>', ""), "fewer than two keypoints"),
        (FILE.replace('x="4"', 'x="9e7"'), "90,000 km long, and the limit is 100 km"),
        (FILE.replace("<waypoints>", "<waypoints>" + "<position/>" * 20_000), "more than 20,000 keypoints"),
        (FILE.replace("<scenarios>", "<scenarios>" + "<scenario/>" * 1000), "more than 1,000 scenarios"),
        (FILE.replace("<scenarios>", "<scenarios>" + "<a/>" * 200_000), "more than 200,000 elements"),
    ],
    ids=range(18),
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    with pytest.raises(InputError, match=f"mine.xml.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_entities_are_refused(tmp_path, encoding):
    (tmp_path / "name.txt").write_text("Town01")
    for entity in ('"Town01"', f'SYSTEM "{(tmp_path / "name.txt").as_uri()}"'):
        content = f"<!DOCTYPE routes [<!ENTITY town {entity}>]><routes>{ROUTE.replace('Town01', '&town;')}</routes>"
        with pytest.raises(InputError, match=r"mine\.xml has a DOCTYPE.*entities"):
            read(tmp_path, content.encode(encoding))
        assert is_route_file(tmp_path / "mine.xml")


def test_size_limits_count_unpacked_bytes(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="an element of more than 16 MiB"):
        read(tmp_path, gzip.compress(b"<routes><route>" + b" " * (17 << 20), 1))
    monkeypatch.setattr(route_files, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="more than 1 MiB, the limit for a route file"):
        read(tmp_path, gzip.compress(b"<routes>" + b" " * (2 << 20), 1))


def test_other_things_are_not_route_files(tmp_path):
    (tmp_path / "notes.txt").write_text("see <routes>")
    (tmp_path / "empty.xml").touch()
    others = [tmp_path, write_town(tmp_path), *(tmp_path / name for name in ("notes.txt", "empty.xml", "absent"))]
    assert not any(map(is_route_file, others))


def test_a_damaged_file_is_read_or_refused(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(600):
        content = bytearray(FILE.encode(rng.choice(["utf-8", "utf-16"])))
        place = rng.randrange(len(content))
        content[place : place + rng.randrange(3)] = rng.choice([b"", b"e9", b"-", b'"', b"<", b"\xff", b"\0", b"&"])
        try:
            assert np.isfinite(read(tmp_path, bytes(content))[0].keypoints).all()
        except InputError as error:
            refused += "mine.xml" in str(error)
    assert 300 < refused < 600


@pytest.mark.parametrize(
    ("name", "rules", "routes", "scenarios"),
    [("bench2drive220", "bench2drive", 220, 220), ("longest6_v1", "lb1", 36, 0), ("longest6_v2", "lb2.1", 36, 429)],
)
def test_published_files_are_known_by_their_content(data, tmp_path, name, rules, routes, scenarios):
    found = read(tmp_path, (data / f"carla/routes/{name}.xml").read_bytes())
    assert {route.rules for route in found} == {rules}
    assert (len(found), sum(len(route.scenarios) for route in found)) == (routes, scenarios)
