"""A worker's handler that says where it would run a network, if torch had a GPU."""

import sys
from types import SimpleNamespace

from driving.support.gpus import worker_device


class ReportsDevice:
    def __init__(self, link):
        self._link = link
        sys.modules["torch"] = SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: True))

    def __call__(self, task):
        self._link.send("device", worker_device())
