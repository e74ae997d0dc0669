"""What a model is shown of an observation: the ego's own state in words, and each view as a picture or as text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from driving.language.situation import RoadUser, Situation
from driving.models.encoders.route_features import encode, junction_gaps, stop_gaps
from driving.scene.camera import Camera
from driving.scene.observation import Features, Observation

FRONT = Camera("front", 512, 288)
CAMERAS = {
    "front": FRONT,
    "left": replace(FRONT, name="left", yaw=math.pi / 2),
    "right": replace(FRONT, name="right", yaw=-math.pi / 2),
    "rear": replace(FRONT, name="rear", yaw=math.pi),
    "zoom": replace(FRONT, name="zoom", fov=math.pi / 6),
}
_REACH = 60.0  # m, beyond which only the zoom shows a road user
_SIGN_REACH = 50.0  # m
_PASSED, _BESIDE = 10.0, 12.0  # m behind and aside, beyond which one that does not come our way is left out
LEGEND = (
    "Each road user has a line: x is the metres ahead of you along the route, y the metres to the route's left, v its "
    "speed in m/s, t the seconds until it is in your way, and hit the seconds until you would hit it by speeding up."
)


def is_in_view(user: RoadUser, camera: str) -> bool:
    lens = CAMERAS[camera]
    x, y = user.point[0] - lens.x, user.point[1] - lens.y
    bearing = math.remainder(math.atan2(y, x) - lens.yaw, math.tau)
    return abs(bearing) <= lens.fov / 2 and (camera == "zoom" or math.hypot(x, y) <= _REACH)


class Description:
    def __init__(self, seen: Observation) -> None:
        self.seen, self.situation = seen, Situation.observed(seen)

    def own_state(self, with_route: bool) -> str:
        """In m and m/s. The route's points are those 10, 20 and 40 m on, in the ego frame."""
        now, seen = self.situation, self.seen
        offset = round(float(seen.features.ego[6]))
        parts = [f"Speed {now.speed:.1f} of {now.road_speed:.1f}", f"go {seen.command.name.lower()}"]
        parts += [f"{abs(offset)} m {'left' if offset > 0 else 'right'} of the route"] * bool(offset)
        parts += [f"route y {' '.join(str(round(y)) for y in now.route_points[[2, 4, 8], 1])}"] * with_route
        return ", ".join([*parts, *self._ahead("junction")]) + "."

    def signs(self) -> list[str]:
        return [f"{line}." for line in self._ahead("red light", "stop sign")]

    def _ahead(self, *names: str) -> list[str]:
        return [f"{name} x{round(self._gaps[name])}" for name in names if self._gaps[name] < _SIGN_REACH]

    @cached_property
    def _gaps(self) -> dict[str, float]:
        """Metres from the ego's front. A yellow light counts as red."""
        scene = encode(Features(*(part[None] for part in self.seen.features[:4])))["scene"]
        return dict(zip(("red light", "stop sign", "junction"), [*stop_gaps(scene)[0], junction_gaps(scene)[0]]))

    def road_users(self, cameras: Sequence[str], most: int) -> list[str]:
        """A line for each of the most urgent that these cameras show. Of those that stand in a row, the first."""
        chosen: dict[object, RoadUser] = {}
        for user in self.situation.road_users:
            if len(chosen) < most and _may_matter(user) and any(is_in_view(user, camera) for camera in cameras):
                chosen.setdefault(user.name if user.motion == "standing" else user.agent, user)
        return [*map(_line, chosen.values())]


def _may_matter(user: RoadUser) -> bool:
    is_passed = user.ahead < -_PASSED and user.motion != "same way"
    return min(user.enters, user.hits) < math.inf or not (is_passed or abs(user.left) > _BESIDE)


def _line(user: RoadUser) -> str:
    parts = [user.name, f"x{round(user.ahead)}", f"y{round(user.left)}", user.motion]
    parts += [f"v{round(user.speed)}"] * (user.motion != "standing")
    if user.hits < math.inf:
        return " ".join([*parts, f"hit{math.ceil(user.hits)}"])
    return " ".join([*parts, f"t{user.enters:.0f}"] if 0 < user.enters < math.inf else parts)
