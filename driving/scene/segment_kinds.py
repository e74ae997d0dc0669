"""The types of the map's segments in the vector observation."""

LANE_CENTRE, JUNCTION_LANE_CENTRE, ROAD_EDGE, CROSSWALK_EDGE, STOP_LINE, STOP_SIGN_LINE = range(1, 7)
