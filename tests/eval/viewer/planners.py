import numpy as np

import driving

HOSTILE = "-'\"></script><img src=x onerror=window.ran=1>$(id)#&é"
AHEAD = np.outer(0.5 * np.arange(1, 9), [10.0, 0.0, 0.0])


class Straight:
    """It keeps what it saw in each scene, step by step."""

    cameras, palette = (driving.Camera("<b>front</b>", 64, 36), driving.BirdsEye("above", 32, 32)), "natural"

    def __init__(self, *cameras):
        self.cameras, self.seen = cameras or self.cameras, {}

    def plan(self, observation):
        if observation.scene_id == "raises":
            raise ValueError(HOSTILE)
        self.seen.setdefault(observation.scene_id, []).append(observation.images)
        return AHEAD


class Braking:
    def plan(self, observation):
        return driving.Control(-4.0, 0.0)
