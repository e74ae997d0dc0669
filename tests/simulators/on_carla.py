"""What a test does with CARLA's client itself. It runs in a child, since the client can crash its process."""

import signal

import driving
from driving.simulators.carla.server import Server, ServerFault
from driving.simulators.carla.simulator import CarlaSimulator
from tests.simulators.planners_on_carla import freeze
from tests.stand_in import StandIn


def fault_after_slow_tiles(maps, scene):
    """Load tiles that take longer than the timeout, drive a step, and hang the server. Gives the next step's fault."""
    slow = StandIn(maps, "--tile-seconds", 1.5, "--version", "d7b45c1e1")
    with slow, CarlaSimulator(scene, Server("127.0.0.1", slow.port, 1.0)) as simulator:
        simulator.advance([driving.Control(1.0, 0.0)])
        freeze(slow.process.pid)
        try:
            simulator.advance([driving.Control(1.0, 0.0)])
        except ServerFault as fault:
            return str(fault)
        finally:
            slow.process.send_signal(signal.SIGCONT)
    return "no fault"
