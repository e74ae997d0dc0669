"""One-shot scenes: a closed-loop scene entered every 0.5 s."""

from __future__ import annotations

from dataclasses import replace

from driving.geometry.path import project_points
from driving.scene.route import Route
from driving.scene.routing import derive_route
from driving.scene.scene import Scene
from driving.support.errors import UnscorableError

STRIDE = 5  # steps
FUTURE = 50  # steps of log that PDMS reads: 4 s, and 1 s more for TTC
_OFF_CENTERLINE = 1.75  # m


def moment_count(scene: Scene) -> int:
    if scene.navsim is not None:
        return 1
    return count_moments(scene.steps, logged_steps(scene))


def logged_steps(scene: Scene) -> int:
    """After the start, for which both the ego's drive and the others' are known."""
    steps, repeat = len(scene.ego) - 1 - scene.start, scene.script and scene.script.repeat
    return min(steps, repeat - 1) if repeat else steps


def as_a_log(scene: Scene) -> Scene:
    """A scene whose script only drives its logged traffic, without that script. Any other as it is."""
    if scene.script is None or not scene.script.repeat or len(scene.script.hazards):
        return scene
    steps = logged_steps(scene)
    return replace(scene, ego=scene.ego[: scene.start + steps + 1], steps=min(steps, scene.steps), script=None)


def count_moments(steps: int, logged_steps: int) -> int:
    return max(min(steps - 1, logged_steps - FUTURE), 0) // STRIDE + 1


def moment_id(scene_id: str, moment: int) -> str:
    """The first moment keeps the scene's id; later ones add their time, as in `id@1.5`."""
    return f"{scene_id}@{moment * STRIDE / 10:.1f}" if moment else scene_id


def route_from(scene: Scene, step: int) -> Route:
    """After a lane change, NAVSIM's centerline starts from the new lane."""
    route = scene.route
    moved = project_points(route.path_index, scene.ego[step : step + 1])[1][0] > _OFF_CENTERLINE
    if step > scene.start and moved and route.follows_lanes and len(scene.road_map.lanes.centre.points):
        fresh = derive_route(scene.road_map, scene.ego[step:])
        return fresh if fresh.follows_lanes else route
    return route


def at_moment(scene: Scene, moment: int) -> Scene:
    if scene.navsim is not None:
        return scene
    if moment >= moment_count(scene):
        raise UnscorableError("no future: the drive has left the map 5 s after this moment")
    scene, start = as_a_log(scene), scene.start + moment * STRIDE
    ego, route = scene.ego[: start + FUTURE + 1], route_from(scene, start)
    return replace(scene, id=moment_id(scene.id, moment), ego=ego, route=route, start=start, steps=len(ego) - 1 - start)
