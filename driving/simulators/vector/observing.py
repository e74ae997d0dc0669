"""The parts of an Observation that come from a row's recorded steps."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.vehicle import STATE_SIZE
from driving.scene.observation import SIGHT
from driving.scene.scene import HISTORY_STEPS, Scene
from driving.scene.tracks import Tracks
from driving.simulators.vector.state import STAGE, Inputs, State, stage_at
from driving.simulators.vector.stepping import ego_box
from driving.support.arrays import Array, unchecked
from driving.traffic.tables import PRESENT, X, Y, Z


def ego_history(scene: Scene, state: State, row: int, step: int) -> Array:
    """(H, 11). Steps before the first come from the log."""
    if step >= HISTORY_STEPS:
        return state.ego_trace[row, step - HISTORY_STEPS : step + 1, :STATE_SIZE].copy()
    logged = scene.ego[max(scene.start + step - HISTORY_STEPS, 0) : scene.start]
    return np.concatenate([logged, state.ego_trace[row, : step + 1, :STATE_SIZE]])


def agents_in_sight(scene: Scene, inputs: Inputs, state: State, row: int) -> Tracks:
    """Over the same steps as the ego's history."""
    tracks = scene.tracks
    shape = len(tracks), min(state.step.item(row) + scene.start, HISTORY_STEPS) + 1
    chosen, states, z, valid = (
        np.empty(len(tracks), np.int64),
        np.empty((*shape, 5)),
        np.empty(shape),
        np.empty(shape, bool),
    )
    count = _copy_agents(inputs, state, row, chosen, states, z, valid)
    size, kind, ids = (part.take(chosen[:count], 0) for part in (tracks.size, tracks.kind, tracks.ids))
    return unchecked(Tracks, states=states[:count], size=size, kind=kind, valid=valid[:count], z=z[:count], ids=ids)


@kernel
def _copy_agents(inputs: Inputs, state: State, b: int, chosen: Array, states: Array, z: Array, valid: Array) -> int:
    stage, agents, count = stage_at(inputs.addresses[b, STAGE]), state.agents[b], 0
    ego, first = ego_box(stage, state.ego[b]), state.step[b] + 1 - z.shape[1]
    for i in range(len(chosen)):
        if agents[i, PRESENT] > 0.0 and math.hypot(agents[i, X] - ego[0], agents[i, Y] - ego[1]) <= SIGHT:
            for k in range(z.shape[1]):
                step = first + k
                source = stage.past[step, i] if step < 0 else state.agent_trace[b, step, i]
                for column in range(Z):
                    states[count, k, column] = source[column]
                z[count, k] = source[Z]
                valid[count, k] = source[Z + 1] > 0.0 if step < 0 else state.presence_trace[b, step, i] > 0
            chosen[count] = i
            count += 1
    return count
