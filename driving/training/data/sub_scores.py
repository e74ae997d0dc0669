"""The scorer's sub-scores for some of a vocabulary's plans, in the states of a running simulator."""

from __future__ import annotations

from typing import cast

import numpy as np
import torch

from driving.envs.observations import Arrays, rows_of
from driving.geometry.poses import DT, LEVEL_GAP, to_world
from driving.geometry.vehicle import STATE_SIZE, VX
from driving.metrics.pdm.frame import AGENT_STEPS, STATES, V1, make_frame
from driving.metrics.pdm.pdm_closed import route_roles
from driving.metrics.pdm.scoring import PROGRESS, SCORE_ROWS, SUB_SCORES, Prepared, score
from driving.models.policy import Policy
from driving.models.route import vocabulary
from driving.models.route.vocabulary import SCORED, SCORES, SHAPE, VocabularyNetwork
from driving.scene.actions import NAVSIM_TIMES
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.traffic import tables as agent

PLANS = 31  # in a state, which with the teacher's fill four of the scorer's blocks
_TEMPERATURE = 4.0  # of the network's own logits, by which they are drawn
_LEAST_PROGRESS = 5.0  # m, as in PDMS
_NEAR = 14.0  # m from the route ahead, beyond which no plan meets an agent


@torch.no_grad()
def sub_score_labels(
    policy: Policy, simulator: VectorSimulator, rows: Array, seen: Arrays, taught: Array, rng: np.random.Generator
) -> Arrays:
    """For all B rows, which the policy sees as `seen`, and in which the teacher plans `taught` (B, 41, 3).

    Only `rows` (n,) are scored. Every plan meets the traffic that reacts to the teacher's, and its progress is a share
    of the teacher's, or of the best safe one's if that is less.
    """
    shape = len(simulator), PLANS, len(vocabulary.SUB_SCORES)
    numbers, scores = np.full(shape[:2], -1, np.int16), np.zeros(shape, np.float32)
    if len(rows):
        numbers[rows], scores[rows] = _score(policy, simulator, rows, rows_of(seen, rows), taught[rows], rng)
    return {SCORED: numbers, SCORES: scores}


def _score(
    policy: Policy, simulator: VectorSimulator, rows: Array, seen: Arrays, taught: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    inputs, network = policy.tensors(seen), cast(VocabularyNetwork, policy.network)
    logits = policy.forward(inputs).outputs["logits"].flatten(1).cpu().numpy()
    numbers = np.argpartition(-logits / _TEMPERATURE - rng.gumbel(size=logits.shape), PLANS, axis=1)[:, :PLANS]
    places = torch.as_tensor(np.stack(np.unravel_index(numbers, SHAPE), -1), dtype=torch.float32, device=policy.device)
    plans = np.concatenate([taught[:, None, 5::5], network.lay(inputs, places)[0].cpu().numpy()], axis=1)
    futures = _futures(simulator.fork(rows), taught)
    frames = [_prepared(simulator, row, futures[:, n]) for n, row in enumerate(rows.tolist())]
    found = score(frames, plans, NAVSIM_TIMES, V1, threads=simulator.threads)
    columns = {name: np.floor(found[row]) for name, row in SUB_SCORES["pdms"].items()}
    # Where the teacher takes the oncoming lane, any plan may.
    columns["ddc"] = np.maximum(columns["ddc"], 1.0 - columns["ddc"][:, :1])
    safe = columns["nc"] * columns["dac"] * columns["ttc"] * columns["ddc"]
    # No more than the teacher's, who also stops for lights and signs.
    needed = np.minimum((safe * found[PROGRESS]).max(1, keepdims=True), found[PROGRESS][:, :1])
    columns["ep"] = np.minimum((found[PROGRESS] + _LEAST_PROGRESS) / (needed + _LEAST_PROGRESS), 1.0)
    return numbers, np.stack([columns[name][:, 1:] for name in vocabulary.SUB_SCORES], axis=-1)


def _futures(fork: VectorSimulator, plans: Array) -> Array:
    """(AGENT_STEPS, n, A, AGENT_COLUMNS) while each ego is moved along its plan (n, 41, 3), and then on straight."""
    beyond = plans[:, -1:] + (plans[:, -1:] - plans[:, -2:-1]) * np.arange(1, AGENT_STEPS - STATES + 1)[:, None]
    poses = np.array([to_world(its, ego) for its, ego in zip(np.concatenate([plans, beyond], axis=1), fork.ego)])
    states = np.zeros((AGENT_STEPS, len(fork), STATE_SIZE))
    states[..., :3], states[1:, :, VX] = (
        poses.swapaxes(0, 1),
        np.linalg.norm(np.diff(poses[..., :2], axis=1), axis=2).T / DT,
    )
    futures = np.empty((AGENT_STEPS, *fork.state.agents.shape))
    futures[0] = fork.state.agents
    for step in range(1, AGENT_STEPS):
        fork.advance_to(states[step])
        futures[step] = fork.state.agents
    return futures


def _prepared(simulator: VectorSimulator, row: int, future: Array) -> Prepared:
    """A row's present moment, with its agents' `future` (AGENT_STEPS, A, AGENT_COLUMNS)."""
    scene, state = simulator.scenes[row], simulator.state
    ego, future = state.ego[row], future[:, : len(scene.tracks)]
    some, reach = future[::7], _NEAR + 4.0 * (abs(ego[VX]) + 4.0)
    near = (np.abs(some[..., :2] - ego[:2]).max(-1) < reach) & (some[..., agent.PRESENT] > 0)
    near = np.flatnonzero((near & (np.abs(some[..., agent.Z] - state.ego_z[row]) < 2 * LEVEL_GAP)).any(0))
    tracks = future[:, near].swapaxes(0, 1)
    frame = make_frame(
        ego,
        scene.vehicle,
        tracks[..., :5],
        tracks[..., agent.PRESENT] > 0,
        scene.tracks.size[near],
        scene.tracks.kind[near],
        previous_ego=(0,),
        history=(0, 3),
        forgiven=(SCORE_ROWS,),
        roles=route_roles(scene.road_map, scene.route),
        red_polygons=(0,),
        red_active=(0, STATES),
    )
    return Prepared(frame, scene.road_map.grid, scene.route.path_index)
