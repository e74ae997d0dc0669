"""A small OpenDRIVE town and route files for it. Every argument is in our frame; the route files are in CARLA's.

The town is one crossroads at (0, 0), with a junction that reaches 14 m from there and four arms of 200 m. Traffic keeps
right. Each way has two lanes, whose centres are 1.75 and 5.25 m from the middle, then a parking lane (8.25 m) and a
sidewalk. The inner lane may go straight or left, and the outer one straight or right. Each arm has a crosswalk inside
the junction, and a 40 km/h sign where traffic enters the town.
"""

import gzip
import math
from pathlib import Path

ARM, JUNCTION = 200.0, 14.0

# Keypoints from the western arm.
STRAIGHT = [(-80.0, -1.75), (60.0, -1.75)]
LEFT_TURN = [(-80.0, -1.75), (1.75, 60.0)]
RIGHT_TURN = [(-80.0, -5.25), (-5.25, -60.0)]
LANE_CHANGE = [(-180.0, -1.75), (-130.0, -1.75), (-124.0, -5.25), (-60.0, -5.25)]

_SIGNAL_TYPES = {"light": "1000001", "stop": "206"}


def lane_xml(lane_id, kind="driving", width=3.5, mark='type="none" laneChange="none"', link=""):
    return (
        f'<lane id="{lane_id}" type="{kind}"><link>{link}</link>'
        f'<width sOffset="0" a="{width}" b="0" c="0" d="0"/><roadMark sOffset="0" {mark}/></lane>'
    )


def road_xml(road_id, start, length, right, left="", *, shape="<line/>", junction=-1, link="", offset=0.0, extra=""):
    """`start` is (x, y, heading); `right` and `left` are `lane` elements."""
    centre = '<lane id="0" type="none"><roadMark sOffset="0" type="solid" color="yellow" laneChange="none"/></lane>'
    return (
        f'<road name="" id="{road_id}" length="{length}" junction="{junction}"><link>{link}</link><planView>'
        f'<geometry s="0" x="{start[0]}" y="{start[1]}" hdg="{start[2]}" length="{length}">{shape}</geometry>'
        f'</planView><lanes><laneOffset s="0" a="{offset}" b="0" c="0" d="0"/><laneSection s="0">'
        f"<left>{left}</left><center>{centre}</center><right>{right}</right></laneSection></lanes>{extra}</road>\n"
    )


def map_xml(content):
    header = "<header><geoReference><![CDATA[+proj=tmerc +lat_0=49 +lon_0=8]]></geoReference></header>"
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<OpenDRIVE>\n{header}\n{content}</OpenDRIVE>\n'


def town_xml(control="light"):
    """`control` is "light", "stop" or None."""
    roads, connections = [], []
    for arm in range(4):
        roads.append(_arm(arm, control))
        # Each way through: the arm that it leaves by, its curvature, and the lanes that take it.
        for way, (onto, bend, lanes) in enumerate([(2, 0, (1, 2)), (3, 1, (1,)), (1, -1, (2,))]):
            road_id = 100 + 10 * arm + way
            roads.append(_connector(road_id, arm, (arm + onto) % 4, bend, lanes, control))
            links = "".join(f'<laneLink from="{-lane}" to="{-1 - rank}"/>' for rank, lane in enumerate(lanes))
            connections.append(
                f'<connection id="{len(connections)}" incomingRoad="{arm}" connectingRoad="{road_id}" '
                f'contactPoint="start">{links}</connection>'
            )
    return map_xml(f'{"".join(roads)}<junction id="9" name="">{"".join(connections)}</junction>\n')


def write_town(folder, name="Town01", control="light", gzipped=False):
    path = Path(folder) / (f"{name}.xodr.gz" if gzipped else f"{name}.xodr")
    path.parent.mkdir(parents=True, exist_ok=True)
    content = town_xml(control).encode()
    path.write_bytes(gzip.compress(content) if gzipped else content)
    return path


def _towards_junction(arm, distance):
    heading = arm * math.pi / 2
    return -distance * math.cos(heading), -distance * math.sin(heading), heading


def _arm(arm, control):
    def side(sign):
        return [
            lane_xml(sign, mark='type="broken" color="white" laneChange="both"'),
            lane_xml(2 * sign, mark='type="solid" color="white" laneChange="none"'),
            lane_xml(3 * sign, "parking", 2.5),
            lane_xml(4 * sign, "sidewalk", 2.0),
        ]

    extra = f'<objects><object id="{30 + arm}" name="Speed_40" type="-1" s="1" t="-10" hdg="0"/></objects>'
    if control:
        extra += (
            f'<signals><signal id="{20 + arm}" name="" type="{_SIGNAL_TYPES[control]}" s="{ARM - 1}" t="-10" '
            'orientation="+"><validity fromLane="0" toLane="0"/></signal></signals>'
        )
    link = '<successor elementType="junction" elementId="9"/>'
    start = _towards_junction(arm, ARM + JUNCTION)
    return road_xml(arm, start, ARM, "".join(side(-1)), "".join(side(1)[::-1]), link=link, extra=extra)


def _connector(road_id, arm, onto, bend, lanes, control):
    right = "".join(
        lane_xml(-1 - rank, link=f'<predecessor id="{-lane}"/><successor id="{lane}"/>')
        for rank, lane in enumerate(lanes)
    )
    link = (
        f'<predecessor elementType="road" elementId="{arm}" contactPoint="end"/>'
        f'<successor elementType="road" elementId="{onto}" contactPoint="end"/>'
    )
    extra = ""
    if not bend:
        corners = "".join(f'<cornerLocal u="{u}" v="{v}" z="0"/>' for u, v in [(-1, -9), (1, -9), (1, 9), (-1, 9)])
        extra += (
            f'<objects><object id="{40 + arm}" name="" type="crosswalk" s="2" t="0" hdg="0">'
            f"<outline>{corners}</outline></object></objects>"
        )
    if control:
        extra += (
            f'<signals><signalReference id="{20 + arm}" s="0" t="0" orientation="+">'
            f'<validity fromLane="{-len(lanes)}" toLane="-1"/></signalReference></signals>'
        )
    return road_xml(
        road_id,
        _towards_junction(arm, JUNCTION),
        JUNCTION * (math.pi / 2 if bend else 2),
        right,
        shape=f'<arc curvature="{bend / JUNCTION}"/>' if bend else "<line/>",
        junction=9,
        link=link,
        offset=-3.5 * (lanes[0] - 1),
        extra=extra,
    )


def scenario_xml(kind, trigger=(-75.0, -1.75, 0.0), **parameters):
    """`trigger` is (x, y, heading). A parameter is a value, a range (from, to) or a place (x, y, z)."""
    parts = [f'<trigger_point {_place(trigger[:2])} yaw="{-math.degrees(trigger[2])}"/>']
    for name, value in parameters.items():
        if not isinstance(value, tuple):
            parts.append(f'<{name} value="{value}"/>')
        elif len(value) == 2:
            parts.append(f'<{name} from="{value[0]}" to="{value[1]}"/>')
        else:
            parts.append(f"<{name} {_place(value)}/>")
    return f'<scenario name="{kind}_1" type="{kind}">{"".join(parts)}</scenario>'


def route_xml(route_id, keypoints=STRAIGHT, scenarios=(), town="Town01", lb1=False):
    """Keypoints are (x, y) or (x, y, z); scenarios come from `scenario_xml`."""
    if lb1:
        body = "".join(f'<waypoint {_place(point)} pitch="0" yaw="0" roll="0"/>\n' for point in keypoints)
    else:
        positions = "".join(f"<position {_place(point)}/>\n" for point in keypoints)
        weathers = '<weathers><weather route_percentage="0" cloudiness="5.0" sun_altitude_angle="45.0"/></weathers>'
        body = f"<waypoints>\n{positions}</waypoints>\n<scenarios>{''.join(scenarios)}</scenarios>\n{weathers}\n"
    return f'<route id="{route_id}" town="{town}">\n{body}</route>\n'


def write_routes(path, *routes):
    """Routes come from `route_xml`; by default one goes straight on and one turns left.

    A file name with "bench2drive" in it selects those rules.
    """
    routes = routes or (route_xml(1, STRAIGHT), route_xml(2, LEFT_TURN))
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<?xml version="1.0" encoding="UTF-8"?>\n<routes>\n{"".join(routes)}</routes>\n', "utf-8")
    return path


def _place(point):
    return f'x="{point[0]}" y="{-point[1]}" z="{point[2] if len(point) > 2 else 0.0}"'
