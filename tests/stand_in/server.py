"""The stand-in's side of CARLA 0.9.16's protocol: msgpack calls on one port, and streams on another."""

import contextlib
import gzip
import itertools
import math
import socket
import struct
import threading
import time
import traceback

import carla
import msgpack
import numpy as np

from tests.stand_in.world import Actor, drive, photograph

WORLD_STREAM = 1
COLLISION, IMU, RADAR, LIDAR, CAMERA, WORLD_STATE = 0, 5, 9, 11, 13, 17  # the client's numbers for kinds of data
INT, FLOAT, TEXT = 2, 3, 4
SYNCHRONOUS, FIXED_STEP = 0, 2  # places in the settings
SETTINGS = [False, False, [False], True, 0.01, 10, 0.0, True, 3000.0, 2000.0, True]
VEHICLES = """lincoln.mkz_2020 lincoln.mkz_2017 yamaha.yzf audi.a2 audi.tt mini.cooper_s_2021 nissan.patrol_2021
    mercedes.sprinter carlamotors.european_hgv mitsubishi.fusorosa diamondback.century dodge.charger_police_2020"""
PROPS = "constructioncone streetbarrier trafficwarning vendingmachine container"
BLUEPRINTS = {
    **{f"vehicle.{name}": "" for name in VEHICLES.split()},
    **{f"static.prop.{name}": "" for name in PROPS.split()},
    "walker.pedestrian.0001": "",
    "sensor.other.collision": "",
    "sensor.camera.rgb": "image_size_x image_size_y fov",
    "sensor.other.radar": "horizontal_fov vertical_fov points_per_second range",
    "sensor.other.imu": """noise_seed noise_accel_stddev_x noise_accel_stddev_y noise_accel_stddev_z
        noise_gyro_stddev_x noise_gyro_stddev_y noise_gyro_stddev_z""",
    "sensor.lidar.ray_cast": """range rotation_frequency channels upper_fov lower_fov points_per_second
        atmosphere_attenuation_rate dropoff_general_rate dropoff_intensity_limit dropoff_zero_intensity""",
}
INTEGERS = {"image_size_x", "image_size_y", "points_per_second", "channels", "noise_seed"}


class HttpError(Exception):
    pass


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def listen(port, serve):
    listener = socket.create_server(("127.0.0.1", port))

    def accept():
        while True:
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            in_background(serve, connection)

    in_background(accept)
    return listener.getsockname()[1]


class Server:
    """Each method whose name starts with `on_` answers the call of that name."""

    def __init__(self, options):
        self.options, self.lock = options, threading.RLock()
        self.towns = {path.name.partition(".")[0]: path for path in sorted(options.maps.glob("*.xodr*"))}
        self.frame, self.episode, self.seconds, self.ids = 0, 0, 0.0, itertools.count(10)
        self.subscribers, self.settings, self.weather = {}, SETTINGS, [0.0] * 14
        self.on_load_new_episode(next(iter(self.towns)), True, 0)
        self.stream_port = listen(0, self.subscribe)
        self.port = listen(options.port, self.serve)
        in_background(self.run_freely)

    def serve(self, connection):
        unpacker = msgpack.Unpacker()
        with connection, contextlib.suppress(OSError):
            while data := connection.recv(1 << 16):
                unpacker.feed(data)
                for _, number, method, (_, *arguments) in unpacker:
                    connection.sendall(msgpack.packb([1, number, *self.answer(method, arguments)]))

    def answer(self, method, arguments):
        try:
            with self.lock:
                value = getattr(self, f"on_{method}")(*arguments)
        except HttpError as refusal:
            return None, [[0, [str(refusal)]]]
        except Exception:
            traceback.print_exc()
            return f"the stand-in cannot {method}", None
        return None, value if method == "apply_batch" else [[False]] if value is None else [[1, value]]

    def subscribe(self, connection):
        with contextlib.suppress(OSError, struct.error):
            (stream,) = struct.unpack("<I", connection.recv(4, socket.MSG_WAITALL))
            with self.lock:
                self.subscribers.setdefault(stream, []).append(connection)
            if stream == WORLD_STREAM:
                time.sleep(0.3)  # a client must not count on a snapshot before the next tick
                with self.lock:
                    if connection in self.subscribers[stream]:
                        self.publish(stream, WORLD_STATE, self.state(), [connection])

    def publish(self, stream, kind, body, connections=None, skipped=0):
        message = struct.pack("<IQQd6f", 48 + len(body), kind, self.frame + skipped, self.seconds, *[0.0] * 6) + body
        for connection in list(connections or self.subscribers.get(stream, ())):
            try:
                connection.sendall(message)
            except OSError:
                self.subscribers[stream].remove(connection)
                connection.close()

    def run_freely(self):
        while True:
            time.sleep(0.02)
            with self.lock:
                if not self.settings[SYNCHRONOUS]:
                    self.on_tick_cue()

    @property
    def step(self):
        return self.settings[FIXED_STEP][-1] or 0.02

    def on_tick_cue(self):
        if self.frame in self.tile_frames:
            time.sleep(self.options.tile_seconds)
        self.frame, self.seconds = self.frame + 1, self.seconds + self.step
        actors = list(self.actors.values())
        cars = [actor for actor in actors if actor.type.startswith("vehicle.") and actor.physics]
        hits = {car.id: drive(car, actors + self.scenery, self.step) for car in cars}
        self.publish(WORLD_STREAM, WORLD_STATE, self.state())
        for sensor in actors:
            if sensor.parent in self.actors:
                for kind, body in self.sense(sensor, self.actors[sensor.parent], hits.get(sensor.parent, ())):
                    lost = sensor.images > (self.options.lose_images or math.inf)
                    self.publish(sensor.id, kind, body, skipped=1000 * lost)
        return self.frame

    def sense(self, sensor, car, hits):
        if sensor.type == "sensor.other.collision":
            for other in hits:
                yield COLLISION, msgpack.packb([self.record(car), self.record(other), [1.0, 0.0, 0.0]])
        elif sensor.type == "sensor.camera.rgb":
            sensor.images += 1
            image = photograph(sensor, car, self.actors.values(), self.frame)
            if sensor.images > 1:  # a real camera's first can be lost too
                yield CAMERA, struct.pack("<IIf", *image.shape[1::-1], 90.0) + image.tobytes()
        elif sensor.type == "sensor.other.imu":
            compass = math.radians(car.rotation[1] + 90.0) % (2 * math.pi)
            motion = [[car.acceleration, car.speed * car.yaw_rate, 9.81], [0.0, 0.0, car.yaw_rate], compass]
            yield IMU, msgpack.packb(motion)
        elif sensor.type == "sensor.lidar.ray_cast":
            yield LIDAR, struct.pack("<fII", 0.0, 1, 2) + np.arange(8, dtype=np.float32).tobytes()
        elif sensor.type == "sensor.other.radar":
            yield RADAR, struct.pack("<4f", -3.0, 0.1, 0.2, 25.0)  # velocity, azimuth, altitude, depth

    def state(self):
        parts = [struct.pack("<Qdf3iI", self.episode, self.seconds, self.step, 0, 0, 0, int(self.frame < self.news))]
        for actor in self.actors.values():
            extra = b""
            if actor.signal:
                extra = struct.pack("<32s4fI?B", actor.signal.encode(), 10, 3, 2, 0, 0, self.frozen, actor.light)
            elif actor.type.startswith("vehicle."):
                extra = struct.pack("<3f3?ifB?IB", *actor.control, 30.0, 2, False, 0, 0)
            motion = [*actor.velocity, 0, 0, 0, math.degrees(actor.yaw_rate), *actor.acceleration * actor.forward, 0]
            parts.append(struct.pack("<IB15f54s", actor.id, 1, *actor.location, *actor.rotation, *motion, extra))
        return b"".join(parts)

    def token(self, stream):
        return struct.pack("<IHBB16x", stream, self.stream_port, 1, 0)

    def record(self, actor):
        token = self.token(actor.id) if actor.type.startswith("sensor.") else b""
        box = [[0.0, 0.0, 0.0], actor.extent, [0.0, 0.0, 0.0]]
        return [actor.id, actor.parent, [0, actor.type, actor.attributes], box, b"", token]

    def actor(self, number):
        if number not in self.actors:
            raise HttpError(f"no actor {number}")
        return self.actors[number]

    def on_version(self):
        return self.options.version

    def on_get_episode_info(self):
        return [self.episode, [self.token(WORLD_STREAM)]]

    def on_get_sensor_token(self, stream):
        return [self.token(stream)]

    def on_get_episode_settings(self):
        return self.settings

    def on_set_episode_settings(self, settings):
        self.settings = settings
        return self.frame

    def on_query_lights_state(self, client):
        return []

    def on_get_required_files(self, folder):
        return []

    def on_get_available_maps(self):
        return [f"/Game/Carla/Maps/{town}" for town in self.towns]

    def on_get_map_info(self):
        return [f"Carla/Maps/{self.town}", []]

    def on_get_map_data(self):
        return self.opendrive

    def on_load_new_episode(self, town, reset_settings, layers):
        if town not in self.towns:
            raise HttpError("map not found")
        data = self.towns[town].read_bytes()
        self.town, self.opendrive = town, (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode()
        self.episode, self.news = time.time_ns(), self.frame + 2  # until then, states say that the map has changed
        self.actors, self.frozen, self.tile_frames = {}, False, ()
        self.settings = SETTINGS if reset_settings else self.settings
        wall = self.options.wall
        self.scenery = [Actor(0, "static.wall", [*wall, 0.0], [0.0, 0.0, 0.0])] if wall else []
        marks = carla.Map(town, self.opendrive).get_all_landmarks_of_type("1000001")
        for signal, pole in {mark.id: mark.transform.location for mark in marks}.items():
            light = Actor(next(self.ids), "traffic.traffic_light", [pole.x, pole.y, pole.z], [0, 0, 0], signal=signal)
            self.actors[light.id] = light
        self.publish(WORLD_STREAM, WORLD_STATE, self.state())

    def on_get_actor_definitions(self):
        def definitions(keys):
            numbers = [[key, INT if key in INTEGERS else FLOAT, "0", [], True, False] for key in keys.split()]
            return [["role_name", TEXT, "default", [], True, False], *numbers]

        return [
            [uid, name, name.replace(".", ","), definitions(keys)]
            for uid, (name, keys) in enumerate(BLUEPRINTS.items())
        ]

    def on_spawn_actor(self, description, transform):
        return self.on_spawn_actor_with_parent(description, transform, 0)

    def on_spawn_actor_with_parent(self, description, transform, parent, *attachment):
        actor = Actor(next(self.ids), description[1], *transform, description[2], parent)
        if any(actor.touches(other) for other in self.actors.values()):
            raise HttpError("Spawn failed because of collision at spawn position")
        self.actors[actor.id] = actor
        if any(attribute[0] == "role_name" and attribute[-1] == "hero" for attribute in description[2]):
            self.tile_frames = self.frame, self.frame + 5  # a large map loads its tiles around the hero
        return self.record(actor)

    def on_get_actors_by_id(self, numbers):
        return [self.record(self.actors[number]) for number in numbers if number in self.actors]

    def on_get_actor_bounding_box(self, number):
        return self.record(self.actor(number))[3]

    def on_destroy_actor(self, number):
        return self.actors.pop(self.actor(number).id) is not None

    def on_set_actor_target_velocity(self, number, velocity):
        self.actor(number).speed = float(self.actor(number).forward @ velocity[:2])

    def on_get_weather_parameters(self):
        return self.weather

    def on_set_weather_parameters(self, weather):
        self.weather = weather

    def on_freeze_all_traffic_lights(self, frozen):
        self.frozen = frozen

    def on_set_traffic_light_state(self, number, state):
        self.actor(number).light = state

    def on_apply_batch(self, commands, tick):
        answers = []
        for command in commands:
            try:
                answers.append([[1, self.obey(command)]])
            except HttpError as refusal:
                answers.append([[0, [str(refusal)]]])
        return answers

    def obey(self, command, newest=0):
        ((index, fields),) = command
        if index == 0:
            number = self.on_spawn_actor(*fields[:2])[0]
            for follow_up in fields[-1]:
                self.obey(follow_up, number)
            return number
        actor = self.actor(fields[0] or newest)
        if index == 1:
            self.on_destroy_actor(actor.id)
        elif index == 2:
            actor.control = tuple(fields[1])
        elif index == 6:
            actor.location, actor.rotation = fields[1]
        elif index == 14:
            actor.physics = fields[1]
        elif index != 18:  # a vehicle's lamps, which the camera does not draw
            raise NotImplementedError(f"command {index}")
        return actor.id
