"""The arrays of an ObservationSpec, for the rows of a running simulator."""

from __future__ import annotations

import numpy as np

from driving.compiled.jit import kernel
from driving.compiled.threads import run_ranges
from driving.geometry.vehicle import HEADING, X, Y
from driving.scene.observation_spec import ObservationSpec
from driving.scene.polyline_features import PolylineBuffers, lane_pieces, lane_pieces_at, write_agents, write_lanes
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.state import STAGE, TRAFFIC, State, stage_at
from driving.support.arrays import Array
from driving.traffic.tables import traffic_at


def sense_polylines(simulator: VectorSimulator, rows: Array, spec: ObservationSpec) -> tuple[Array, ...]:
    """New arrays for these rows (n,). The simulator must keep the spec's history, if it is past its first step."""
    simulator.keep_history(spec.history)
    maps = [simulator.scenes[row].road_map for row in rows.tolist()]
    addresses = {one: lane_pieces(one.lanes, spec.lane_points).address for one in set(maps)}
    pieces, out = np.array([addresses[one] for one in maps], np.int64), PolylineBuffers.empty(spec, len(rows))
    arguments = rows.astype(np.int64), simulator._inputs.addresses, pieces, simulator.state, spec.radius, out
    run_ranges(_sense, len(rows), simulator.threads, 16, *arguments)
    return out.arrays()


@kernel
def _sense(
    begin: int,
    end: int,
    rows: Array,
    addresses: Array,
    pieces: Array,
    state: State,
    radius: float,
    out: PolylineBuffers,
) -> None:
    for n in range(begin, end):
        b = rows[n]
        stage, traffic, past = stage_at(addresses[b, STAGE]), traffic_at(addresses[b, TRAFFIC]), state.agent_past[b]
        ego = state.ego[b, X], state.ego[b, Y], state.ego[b, HEADING], state.ego_z[b], stage.centre_offset
        write_agents(past, state.step[b] % len(past), traffic.halves, stage.kinds, ego, radius, out, n)
        write_lanes(lane_pieces_at(pieces[n]), stage.on_route, stage.signal_of, state.signals[b], ego, radius, out, n)
