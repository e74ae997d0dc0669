"""A stand-in for a CARLA server, on loopback, that the real client can drive.

It shows that calls, decoding and ordering are right. Its physics and pictures are its own, and say nothing of CARLA's.
"""

import subprocess
import sys
from pathlib import Path


class StandIn:
    """The server's process. `maps` is a folder of OpenDRIVE files, and `flags` are those of `__main__.py`."""

    def __init__(self, maps, *flags):
        self._arguments, self.port = [str(maps), *map(str, flags)], 0
        self.start()

    def start(self):
        """On a free port the first time, and on the same one after that."""
        command = [sys.executable, "-m", "tests.stand_in", *self._arguments, "--port", str(self.port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)
        self.port = int(self.process.stdout.readline())

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.kill()
