"""Planners for the tests of the CARLA back end."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil

import driving
from driving.scene.camera import BirdsEye, Camera


def freeze(pid):
    """A signal takes a while on a busy machine, and until then the server still answers."""
    process = psutil.Process(pid)
    process.suspend()
    while process.status() != psutil.STATUS_STOPPED:
        time.sleep(0.01)


class Steady:
    """Straight on at `speed`. It notes its process, and where each of its cameras shows something red."""

    cameras = (Camera("front", 100, 20), Camera("left", 100, 20, yaw=np.pi / 4))

    def __init__(self, speed=8.0):
        self._speed = speed

    def plan(self, observation):
        red = {name: np.flatnonzero((image[-1] == (255, 0, 0)).all(1)) for name, image in observation.images.items()}
        with open("steady.jsonl", "a") as file:
            print(json.dumps({"process": os.getpid(), **{name: red[name].tolist() for name in red}}), file=file)
        if observation.time == 0.5 and observation.scene_id == "raises":
            raise ZeroDivisionError
        if observation.time == 0.5 and observation.scene_id == "segfaults":
            os.kill(os.getpid(), signal.SIGSEGV)
        if observation.time == 0.5 and observation.scene_id == "freezes the server":
            freeze(int(Path("server").read_text()))
            raise RuntimeError("time-out while waiting for the simulator")
        return np.outer(0.5 * np.arange(1, 9), [self._speed, 0.0, 0.0])


class Lenses:
    cameras = (Camera("whole", 100, 20), Camera("cropped", 100, 20).cropped(10, 0, 50, 20), BirdsEye(channels=True))

    def plan(self, observation):
        images = observation.images
        red = {name: np.flatnonzero(images[name][-1, :, 0] > 240).tolist() for name in ("whole", "cropped")}
        with open("steady.jsonl", "a") as file:
            print(json.dumps({**red, "vehicles_from_above": int(images["birds_eye"][3].max())}), file=file)
        return driving.Control(0.0, 0.0)


class Weaving:
    def plan(self, observation):
        return driving.Control(2.0 if observation.time < 4 else -1.5, 0.1 * np.sin(observation.time))
