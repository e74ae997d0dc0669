"""Leaderboard agents, on base classes that are called as each leaderboard's is. The config is a JSON file."""

import json
import math
import os
from pathlib import Path
from types import SimpleNamespace

import carla
import numpy as np
from agents.navigation.local_planner import RoadOption

IS_BENCH2DRIVE, ROUTES = os.environ.get("IS_BENCH2DRIVE"), os.environ.get("ROUTES")
EARTH_RADIUS = 6378137.0
NAVIGATION = [
    {"type": "sensor.other.gnss", "id": "gps", "x": 1.0, "y": 0.5, "z": 0.0},
    {"type": "sensor.other.imu", "id": "imu", "x": 0.0, "y": 0.0, "z": 0.0, "roll": 0.0, "pitch": 0.0, "yaw": 0.0},
    {"type": "sensor.speedometer", "id": "speed", "reading_frequency": 20},
]


def get_entry_point():
    return "Second"


class Driver:
    """Pure pursuit of the GPS plan by GNSS, compass and speedometer. It writes what it was given beside its config."""

    sensor_interface = SimpleNamespace()

    def set_global_plan(self, gps_plan, world_plan):
        self.gps_plan, self.world_plan = gps_plan, world_plan

    def setup(self, config):
        self.path = Path(config)
        self.config, self.ticks = json.loads(self.path.read_text()), []
        self.notes = {"had_plan": hasattr(self, "gps_plan"), "process": os.getpid()}

    def sensors(self):
        return NAVIGATION + self.config.get("sensors", [])

    def metres(self, latitude, longitude):
        """From the plan's first point, in CARLA's frame."""
        first = self.gps_plan[0][0]
        east = math.radians(longitude - first["lon"]) * math.cos(math.radians(first["lat"]))
        return EARTH_RADIUS * np.array([east, -math.radians(latitude - first["lat"])])

    def run_step(self, input_data, timestamp):
        if not self.ticks:
            self.line = np.array([self.metres(point["lat"], point["lon"]) for point, _ in self.gps_plan])
        place, yaw = self.metres(*input_data["gps"][1][:2]), input_data["imu"][1][6] - math.pi / 2
        place -= [math.cos(yaw) - 0.5 * math.sin(yaw), math.sin(yaw) + 0.5 * math.cos(yaw)]
        line = np.vstack([self.line, self.line[-1] + np.outer(np.arange(1, 20), self.line[-1] - self.line[-3])])
        dx, dy = line[np.hypot(*(line - place).T).argmin() + 6] - place
        speed = input_data["speed"][1]["speed"]
        frames = sorted({frame for frame, _ in input_data.values()})
        self.ticks.append({"time": timestamp, "frames": frames, "place": place.tolist(), "speed": speed})
        self.ticks[-1].update(self.extras(input_data), imu=input_data["imu"][1].tolist())
        if len(self.ticks) == 10 and "fault" in self.config:
            return {"none": lambda: None, "nan": lambda: carla.VehicleControl(math.nan)}[self.config["fault"]]()
        return carla.VehicleControl(throttle=0.8 - 0.3 * (speed - 6), steer=math.sin(math.atan2(dy, dx) - yaw))

    def extras(self, data):
        if "rgb" not in data:
            return {}
        image = data["rgb"][1]
        return {
            "stamp": int.from_bytes(image[0, 0, :3].tobytes(), "big"),
            "shapes": [image.shape, data["lidar"][1].shape],
            "radar": data["radar"][1].tolist(),
            "map": data["map"][1]["opendrive"][:5],
        }

    def destroy(self):
        start = self.world_plan[0][0].location
        options = [option.name for _, option in self.world_plan if option != RoadOption.LANEFOLLOW]
        self.notes.update(ticks=self.ticks, start=[start.x, start.y], turns=sorted(set(options)))
        with open(self.path.with_suffix(".jsonl"), "a") as file:
            print(json.dumps(self.notes), file=file)


class First(Driver):
    def __init__(self, path_to_conf_file):
        self.setup(path_to_conf_file)

    def __call__(self):
        raise AssertionError("only an agent's own __call__ is used")


class OwnCall(First):
    def __call__(self):
        from srunner.scenariomanager.timer import GameTime

        return self.run_step(self.sensor_interface.get_data(), GameTime.seconds)


class Second(Driver):
    def __init__(self, carla_host, carla_port, debug=False):
        pass


class Watcher(Second):
    def extras(self, data):
        blue, _, red, alpha = data["right"][1].astype(int).transpose(2, 0, 1)
        side = (blue > 2 * red) & (alpha == 255)
        return {"shape": data["right"][1].shape, "last_blue": int(np.flatnonzero(side.any(0))[-1])}


class Bench2Drive(Driver):
    def __init__(self, carla_host, carla_port, debug=False):
        self.get_hero()

    def get_hero(self):
        from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

        actors = CarlaDataProvider.get_world().get_actors()
        (self.hero,) = (actor for actor in actors if actor.attributes.get("role_name") == "hero")

    def setup(self, config):
        """It needs what Bench2DriveZoo's agents do."""
        path, save_name = config.split("+")
        assert IS_BENCH2DRIVE and ROUTES and os.environ["IS_BENCH2DRIVE"]
        Path("saved", f"{Path(os.environ['ROUTES']).stem}_{save_name}").mkdir(parents=True, exist_ok=False)
        super().setup(path)

    def extras(self, data):
        hero = self.hero
        location, velocity, forward = (
            hero.get_location(),
            hero.get_velocity(),
            hero.get_transform().get_forward_vector(),
        )
        motion = [velocity.dot(forward), hero.get_acceleration().dot(forward), hero.get_angular_velocity().z]
        return {**super().extras(data), "hero": [location.x, location.y, *motion]}
