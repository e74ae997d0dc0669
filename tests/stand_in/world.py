"""The stand-in's actors, physics and camera. All is in CARLA's frame: y to the right, angles in degrees."""

import math
from dataclasses import dataclass, field

import numpy as np
import shapely

# Half sizes, by the start of a blueprint's id. They exceed the scene's, so bodies stop before its boxes overlap.
EXTENTS = {
    "vehicle.diamondback": (0.9, 0.4, 0.9),
    "vehicle.": (2.6, 1.1, 0.75),
    "walker.": (0.4, 0.4, 0.93),
    "static.wall": (2.0, 2.0, 2.0),
    "static.": (0.4, 0.4, 0.5),
    "traffic.": (1.0, 1.0, 1.0),
}
# On purpose unlike the pedal model, so that the controller has to find that out.
ENGINE, BRAKES, STEER, WHEELBASE = 4.0, 9.5, math.radians(45), 2.9
SKY, BODY = (230, 180, 120, 255), (0, 0, 255, 255)  # BGRA: light blue, red


@dataclass
class Actor:
    id: int
    type: str
    location: list
    rotation: list  # pitch, yaw, roll
    attributes: list = field(default_factory=list)
    parent: int = 0
    physics: bool = True
    control: tuple = (0.0, 0.0, 0.0, False, False, False, 0)
    speed: float = 0.0
    acceleration: float = 0.0
    yaw_rate: float = 0.0  # rad/s
    fall: float = 0.5  # m left to drop
    signal: str = ""  # a light's OpenDRIVE id
    light: int = 0  # red
    images: int = 0

    @property
    def extent(self):
        return next((size for start, size in EXTENTS.items() if self.type.startswith(start)), (0.0, 0.0, 0.0))

    @property
    def solid(self):
        return self.type.startswith(("vehicle.", "walker.", "static."))

    @property
    def forward(self):
        return np.array([math.cos(math.radians(self.rotation[1])), math.sin(math.radians(self.rotation[1]))])

    @property
    def right(self):
        return self.forward[::-1] * (-1, 1)

    @property
    def velocity(self):
        return self.speed * self.forward + self.yaw_rate * WHEELBASE / 2 * self.right

    def setting(self, name):
        return next(value for key, _, value in self.attributes if key == name)

    def touches(self, other):
        def outline(actor):
            corners = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) * actor.extent[:2]
            return shapely.Polygon(actor.location[:2] + corners @ [actor.forward, actor.right])

        near = math.dist(self.location[:2], other.location[:2]) < 8 and abs(self.location[2] - other.location[2]) < 3
        return other is not self and self.solid and other.solid and near and outline(self).intersects(outline(other))


def drive(car, others, seconds):
    """Move a car by its control. Returns what it ran into, which stops it dead."""
    throttle, steer, brake, hand_brake, reverse = car.control[:5]
    pushed = car.speed + seconds * ENGINE * throttle * (-1 if reverse else 1)
    friction = BRAKES * brake + 5.0 * hand_brake + 0.4 + 0.006 * car.speed**2
    before, pose = car.speed, (car.location, car.rotation)
    car.speed = math.copysign(max(abs(pushed) - seconds * friction, 0.0), pushed)
    car.yaw_rate = car.speed * math.tan(STEER * steer) / WHEELBASE
    drop = min(car.fall, 2.0 * seconds)
    car.fall -= drop
    car.location = [*(car.location[:2] + seconds * car.velocity).tolist(), car.location[2] - drop]
    car.rotation = [0.0, car.rotation[1] + math.degrees(seconds * car.yaw_rate), 0.0]
    hit = [other for other in others if car.touches(other)]
    if hit:
        (car.location, car.rotation), car.speed, car.yaw_rate = pose, 0.0, 0.0
    car.acceleration = (car.speed - before) / seconds
    return hit


def photograph(camera, car, others, frame):
    """(H, W, 4) BGRA. Each solid actor in view is a red bar, and the first pixel holds the frame's number."""
    width, height = int(camera.setting("image_size_x")), int(camera.setting("image_size_y"))
    focus = width / 2 / math.tan(math.radians(float(camera.setting("fov"))) / 2)
    place = car.location[:2] + camera.location[0] * car.forward + camera.location[1] * car.right
    eye = Actor(0, "", [*place, 0.0], [0.0, car.rotation[1] + camera.rotation[1], 0.0])
    image = np.full((height, width, 4), SKY, np.uint8)
    for other in others:
        depth, aside = [eye.forward, eye.right] @ (other.location[:2] - place)
        if other is not car and other.solid and depth > 1.0:
            column = round(width / 2 + focus * aside / depth)
            image[height // 2 :, max(column - 1, 0) : max(column + 1, 0)] = BODY
    image[0, 0, :3] = list(frame.to_bytes(3, "big"))
    return image
