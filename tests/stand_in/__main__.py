"""python -m tests.stand_in MAPS: prints its port, and serves until its standard input closes."""

import argparse
import os
import sys
from pathlib import Path

from tests.stand_in.server import Server

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("maps", type=Path)
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--version", default="0.9.16")
parser.add_argument("--wall", type=float, nargs=2, help="x and y of a 4 m block that no map shows, in CARLA's frame")
parser.add_argument("--lose-images", type=int, help="each camera skips a thousand frames after its Nth image")
parser.add_argument("--tile-seconds", type=float, default=0.0, help="of each of two ticks soon after the hero spawns")
print(Server(parser.parse_args()).port, flush=True)
sys.stdin.read()
os._exit(0)
