"""Check the CARLA back end on your own server: a route with a camera and a hazard, the mirrored frame, resuming,
and, given a command that kills and restarts the server, a death in mid-route. It replaces the server's world.

    python benchmarks/carla.py --host 127.0.0.1 --restart "docker restart --time 0 carla"
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from subprocess import check_call


def become_the_real_package():
    """Wherever this folder is on the path, `import carla` finds this file. Hand that import on."""
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    spec = PathFinder.find_spec("carla", elsewhere)
    if spec is None:
        raise ModuleNotFoundError("No module named 'carla'", name="carla")
    sys.modules["carla"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["carla"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, default=2000)
    parser.add_argument("--town", default="Town01")
    parser.add_argument("--restart", metavar="COMMAND", help="a shell command that kills and restarts the server")
    parser.add_argument("--server-timeout", type=float, default=60.0, metavar="SECONDS")
    options = parser.parse_args()

    import carla_checks

    from driving import InputError
    from driving.simulators.carla.server import Server

    server = Server(options.host, options.port, options.server_timeout)
    restart = partial(check_call, options.restart, shell=True) if options.restart else None
    with tempfile.TemporaryDirectory() as folder:
        try:
            report = carla_checks.run_all(server, options.town, Path(folder), restart)
        except InputError as error:
            parser.exit(2, f"Error: {error}\n")
    print(json.dumps(report))
    return int(any(check["status"] == "failed" for check in report.values()))


if __name__ == "__main__":
    sys.exit(main())
elif __name__ == "carla":
    become_the_real_package()
