"""Checks of the CARLA back end that hold on any server. The tests run them on a stand-in, and carla.py on yours.

Each takes the folder that `prepare` filled, asserts, and returns what it measured.
"""

import json
import math
import signal
import subprocess
import sys
import time
import traceback
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np

import driving
from driving.planners.builtin import Idm
from driving.scene.camera import Camera
from driving.simulators.carla.client import HERO_ROLE, OUR_ROLE
from driving.simulators.carla.monitor import ServerMonitor
from driving.simulators.carla.server import release_world
from driving.simulators.carla.simulator import CarlaSimulator
from driving.simulators.carla.town import find_town, load_town
from driving.support.pool import run_in_workers

APPROACH, BEYOND = 60, 30  # m of the routes before a junction, and from its start on
SHORT_ROUTE = 20  # m


class Watcher:
    """IDM with a camera. It notes what it sees in `seen.jsonl`, and waits 1 s into a route while its hold exists.

    It reads no file for that, since a run would then depend on the file, and not resume.
    """

    cameras = (Camera("front", 160, 90),)

    def __init__(self, folder):
        self._folder, self._idm = Path(folder), Idm()

    def plan(self, observation):
        image, hold = observation.images["front"], self._folder / f"hold-{observation.scene_id}"
        walkers = int((observation.agents.kind == driving.AgentKind.PEDESTRIAN).sum())
        seen = {"shape": image.shape, "sum": int(image.sum()), "corner": image[0, 0].tolist(), "walkers": walkers}
        with open(self._folder / "seen.jsonl", "a") as file:
            print(json.dumps(seen), file=file)
        if observation.time == 1.0 and hold.exists() and not hold.stat().st_size:
            hold.write_text("waiting")
            while hold.exists():
                time.sleep(0.05)
        return self._idm.plan(observation)


def _caller(link):
    return lambda call: link.send("result", call())


def in_child(function, *arguments):
    """The client can crash its process as it closes a stream. As in a benchmark, that is tried again."""
    for _ in range(3):
        ((_, kind, content),) = run_in_workers(_caller, (), deque([partial(function, *arguments)]), 1)
        if kind == "result" or not str(content).endswith(("signal 6", "signal 11")):
            break
    assert kind == "result", f"the process {content}"
    return content


def prepare(server, town, folder):
    """Write the server's own map, and routes on it: 1 has a hazard and a junction, and 2 and 3 are short."""
    ServerMonitor(server).require_server()
    in_child(_write_routes, server, town, folder)


def _write_routes(server, town, folder):
    client = server.connect()
    world = load_town(client, server, find_town(client, server, town))
    road_map = world.get_map()
    release_world(client)
    (folder / f"{town}.xodr").write_text(road_map.to_opendrive(), encoding="utf-8")

    def has_approach(entry):
        before = [entry.previous(metres) for metres in range(2, APPROACH + 1, 2)]
        return entry.is_junction and all(len(found) == 1 and not found[0].is_junction for found in before)

    entries = [first for first, _ in road_map.get_topology() if has_approach(first)]
    if not entries:
        raise driving.InputError(f"{town} has no junction with {APPROACH} m of road before it. Name another --town.")
    entry = min(entries, key=lambda point: (point.road_id, abs(point.lane_id)))

    def place(metres):
        transform = (entry.next(metres) if metres > 0 else entry.previous(-metres))[0].transform
        return " ".join(f'{axis}="{getattr(transform.location, axis):.2f}"' for axis in "xyz"), transform.rotation.yaw

    def route(number, end, scenario=""):
        points = "".join(f"<position {place(metres)[0]}/>" for metres in (-APPROACH, end))
        body = f"<waypoints>{points}</waypoints><scenarios>{scenario}</scenarios>"
        return f'<route id="{number}" town="{town}">{body}</route>'

    trigger, yaw = place(5 - APPROACH)
    hazard = (
        f'<scenario name="crossing" type="DynamicObjectCrossing"><trigger_point {trigger} yaw="{yaw:.1f}"/>'
        '<distance value="30"/></scenario>'
    )
    (folder / "long.xml").write_text(f"<routes>{route(1, BEYOND, hazard)}</routes>")
    (folder / "short.xml").write_text(f"<routes>{''.join(route(n, SHORT_ROUTE - APPROACH) for n in (2, 3))}</routes>")


def start_bench(server, folder, routes, out):
    command = ["bench", folder / routes, "--maps", folder, "--out", folder / out, "--simulator", "carla"]
    command += ["--host", server.host, "--port", server.port, "--server-timeout", server.timeout]
    command += ["--planner", f"{__file__}:Watcher", "--planner-arg", f"folder={folder}", "--plan-timeout", 600]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "-m", "driving", *map(str, command)], text=True, **pipes)


def finish_bench(process, status):
    output = process.communicate()[0]
    assert process.returncode == status and "Traceback" not in output, output
    return output


def interfere(server, folder, out, action):
    """Run the two short routes, and call `action(process)` 1 s into the second."""
    hold = folder / f"hold-{driving.load_scenes(folder / 'short.xml', maps=folder)[1].id}"
    hold.touch()
    process = start_bench(server, folder, "short.xml", out)
    try:
        while hold.read_text() != "waiting":
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.05)
        action(process)
    finally:
        hold.unlink()
    return process


def completed_scenes(run):
    scenes = json.loads((run / "results.json").read_text())["scenes"]
    assert [(scene["status"], scene["scores"].get("ds_completion")) for scene in scenes] == [("ok", 100)] * len(scenes)
    return scenes


def require_clean(server):
    synchronous, roles = in_child(_leftovers, server)
    assert not synchronous, "the server was left in synchronous mode"
    assert not roles & {HERO_ROLE, OUR_ROLE}, "actors were left on the server"


def _leftovers(server):
    world = server.connect().get_world()
    return world.get_settings().synchronous_mode, {actor.attributes.get("role_name") for actor in world.get_actors()}


def check_route(server, folder):
    (folder / "seen.jsonl").unlink(missing_ok=True)
    finish_bench(start_bench(server, folder, "long.xml", "route"), 0)
    (scene,) = completed_scenes(folder / "route")
    seen = [json.loads(line) for line in (folder / "seen.jsonl").read_text().splitlines()]
    assert all(step["shape"] == [90, 160, 3] for step in seen)
    assert len({step["sum"] for step in seen}) > len(seen) / 4, "the camera's picture hardly changes"
    assert any(step["walkers"] for step in seen), "the pedestrian never came"
    assert not scene.get("warnings"), scene["warnings"]
    require_clean(server)
    return {"steps": len(seen), "driving_score": scene["scores"]["driving_score"]}


def check_frame(server, folder):
    """CARLA's own map and actors agree with our world, once y and yaw are negated."""
    errors = in_child(_frame_errors, server, folder)
    assert errors["ego_m"] < 0.01 and errors["ego_degrees"] < 0.1, errors
    assert errors["lane_m"] < 0.5 and errors["left_turn_degrees"] < -2.0, errors
    assert errors["agents"] and errors["agent_m"] < 0.5 and errors["agent_degrees"] < 10.0, errors
    assert not errors["wrong_lights"], errors
    return errors


def _frame_errors(server, folder):
    (scene,) = driving.load_scenes(folder / "long.xml", maps=folder)
    with CarlaSimulator(scene, server) as simulator:
        world, hero = simulator.world, simulator.hero
        for _ in range(20):
            simulator.advance([Idm().plan(simulator.observe())])
        before = hero.get_transform()
        lane = world.get_map().get_waypoint(before.location).transform.location
        for _ in range(6):
            signals = simulator.observe().signals  # lights change after a step's last frame
            simulator.advance([driving.Control(0.0, 0.2)])
        seen, after = simulator.observe(), hero.get_transform()
        ours = [actor for actor in world.get_actors() if actor.attributes.get("role_name") == OUR_ROLE]
        shown = [actor.get_transform() for actor in ours if not actor.type_id.startswith("sensor.")]
        agents = np.reshape([min(_gap(state, t) for t in shown) for state in seen.agents.states[:, -1]], (-1, 2))
        lights = _light_pairs(world, scene, signals)
    ego = _gap(scene.vehicle.centres(seen.ego), after)
    return {
        "ego_m": ego[0],
        "ego_degrees": ego[1],
        "lane_m": math.hypot(lane.x - before.location.x, lane.y - before.location.y),
        "left_turn_degrees": (after.rotation.yaw - before.rotation.yaw + 180) % 360 - 180,
        "agents": len(agents),
        "agent_m": float(agents[:, 0].max(initial=0)),
        "agent_degrees": float(agents[:, 1].max(initial=0)),
        "lights": sorted({shown for shown, _ in lights}),
        "wrong_lights": sum(shown not in states for shown, states in lights),
    }


def _gap(pose, transform):
    """Metres and degrees between one of our poses and one of CARLA's."""
    metres = math.hypot(transform.location.x - pose[0], transform.location.y + pose[1])
    return metres, abs((transform.rotation.yaw + math.degrees(pose[2]) + 180) % 360 - 180)


def _light_pairs(world, scene, signals):
    """For each light on our map: what it shows, and our states for the lanes that CARLA says it guards."""
    pairs = []
    starts = [scene.road_map.lanes.centre[lane][0] for lane in signals.lane]
    for light in world.get_actors().filter("traffic.traffic_light*"):
        places = [point.transform.location for point in light.get_affected_lane_waypoints() if point is not None]
        own = [s for s, (x, y, _) in enumerate(starts) if any(math.hypot(p.x - x, p.y + y) < 1.0 for p in places)]
        own = [s for s in own if signals.lane[s] in scene.route.lanes] or own
        if own:
            pairs.append((str(light.state).upper(), {driving.SignalState(signals.states[s, 0]).name for s in own}))
    return pairs


def check_resume(server, folder):
    """After Ctrl-C the server is clean, and the same command runs only what is left."""

    def interrupt(process):
        process.send_signal(signal.SIGINT)
        process.communicate()

    assert interfere(server, folder, "resumed", interrupt).returncode
    require_clean(server)
    assert "1 are already in" in finish_bench(start_bench(server, folder, "short.xml", "resumed"), 0)
    return {"routes": len(completed_scenes(folder / "resumed"))}


def check_restart(server, folder, restart):
    """A server that dies in mid-route and comes back costs the planner nothing."""
    assert "retry 1 of" in finish_bench(interfere(server, folder, "restarted", lambda _: restart()), 0)
    return {"routes": len(completed_scenes(folder / "restarted"))}


def run_all(server, town, folder, restart):
    prepare(server, town, folder)
    checks = {"route": check_route, "frame": check_frame, "resume": check_resume}
    report = {"restart": {"status": "not run", "reason": "it needs --restart"}}
    for name, check in {**checks, **({"restart": partial(check_restart, restart=restart)} if restart else {})}.items():
        print(f"Checking: {name}", file=sys.stderr)
        try:
            report[name] = {"status": "ok", **check(server, folder)}
        except Exception as error:
            traceback.print_exc()
            report[name] = {"status": "failed", "reason": repr(error)}
    return report
