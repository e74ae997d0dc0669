"""The vector simulator: a batch of scenes, stepped together."""

from __future__ import annotations

import functools
import hashlib
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driving.compiled.row_kernels import run_rows
from driving.compiled.threads import run_ranges, worker_count
from driving.compiled.wide import WIDTH
from driving.geometry.poses import DT
from driving.geometry.vehicle import STATE_SIZE, STEERING
from driving.models.selfplay_files import SelfPlayPolicy
from driving.models.traffic_files import NUPLAN_IDM, load_traffic
from driving.scene.actions import NAVSIM_TIMES, Plan, as_action
from driving.scene.observation import Command, Features, Observation, completed, deferred, dimensions
from driving.scene.rollout import Live, Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import Signals, Tracks
from driving.simulators.vector.lane_traffic import drive_on_lanes, lane_traffic_of
from driving.simulators.vector.learned_traffic import RECORD_SIZE, cast_of, decide
from driving.simulators.vector.multi_agent.as_traffic import roadside_of, steer_rows
from driving.simulators.vector.observing import agents_in_sight, ego_history
from driving.simulators.vector.segments import segments_of
from driving.simulators.vector.sensing import COMMAND_COLUMN, sense_rows
from driving.simulators.vector.state import (
    FeatureBuffers,
    Inputs,
    Staged,
    State,
    copy_rows,
    empty_features,
    empty_state,
    has_room,
    stage_of,
)
from driving.simulators.vector.stepping import (
    CONTROL,
    PLACE,
    RESET,
    SENSE,
    SKIP,
    START,
    advance_rows,
    plan_along,
    track_plans,
    tracker_tables,
)
from driving.support.arrays import Array, checked, for_kernel, to_numpy, unchecked
from driving.support.errors import InputError

_ROWS_PER_PIECE = 32


def scene_seed(seed: int, scene_id: str) -> int:
    """A 32-bit seed that depends on nothing but the run's seed and the scene."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{scene_id}".encode()).digest()[:4], "little")


class VectorSimulator:
    """One row for each of `scenes`. A scene may repeat, and its copies share their map and log.

    Without `record` nothing grows with time, but there is no `observe` or `rollout`: only `features`.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        *,
        traffic: Any = "replay",
        seed: int = 0,
        threads: int | None = None,
        record: bool = True,
    ) -> None:
        self._reactive, self.traffic_policy = traffic != "replay", load_traffic(traffic)
        self._on_lanes = traffic == NUPLAN_IDM
        self.keeps_records = False  # of the learned drivers' decisions in the last step, as `_records`
        if not isinstance(scenes, Sequence) or not scenes or not all(isinstance(scene, Scene) for scene in scenes):
            raise InputError("VectorSimulator takes a list of one or more Scene objects, as from load_scenes")
        self._seed, self.threads, self._record = seed, worker_count(threads, "threads"), record
        self._history = 0
        staged = {scene: self._stage(scene) for scene in dict.fromkeys(scenes)}
        self._seat(list(scenes), [staged[scene] for scene in scenes])
        self.state = empty_state(self.staged, record, 0)
        self._orders(RESET)
        self._advance()

    def _stage(self, scene: Scene) -> Staged:
        if self._on_lanes:
            staged = Staged(scene, reactive=False)
            table = lane_traffic_of(scene, staged.traffic)
            staged.packs, staged.lane_vehicles = (*staged.packs, table), len(table.starts)
            return staged
        if self.traffic_policy is None:
            return stage_of(scene, self._reactive)
        staged = Staged(scene, self._reactive)
        prepare = roadside_of if isinstance(self.traffic_policy, SelfPlayPolicy) else cast_of
        staged.packs += (prepare(scene, staged.traffic),)
        return staged

    def _seat(self, scenes: list[Scene], staged: list[Staged]) -> None:
        self.scenes: Sequence[Scene] = tuple(scenes)
        self.staged, self.seeds = staged, np.array([scene_seed(self._seed, scene.id) for scene in scenes])
        self.vehicles = dimensions([scene.vehicle for scene in scenes])  # (B, 5)
        self._make_buffers([[pack.address for pack in row.packs] for row in staged])

    def _make_buffers(self, addresses: Any, segments: Array | None = None) -> None:
        batch = len(addresses)
        segments = np.zeros(batch) if segments is None else segments
        self._inputs = Inputs.build(
            addresses=addresses, segments=segments, orders=(batch,), commands=(batch, STATE_SIZE)
        )
        self._features, self._sensed = empty_features(batch), False
        self._observations: list[weakref.ref[Observation]] = []  # of this step, with parts still to be built

    def _twin(self) -> VectorSimulator:
        twin = object.__new__(VectorSimulator)
        twin.__dict__.update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_observations": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy's packs live at other addresses.
        self.__dict__.update(state)
        self._make_buffers([[pack.address for pack in row.packs] for row in self.staged])

    def __len__(self) -> int:
        return len(self.scenes)

    @property
    def ego(self) -> Array:
        """(B, 11) states."""
        return self.state.ego.copy()

    @property
    def done(self) -> Array:
        """(B,) the row has reached its scene's end or its route's, and no longer moves. A collision ends nothing."""
        return self.state.ended > 0

    @property
    def collision(self) -> Array:
        """(B,) the ego overlaps an agent now, whoever is at fault."""
        return self.state.collision >= 0

    @property
    def offroad(self) -> Array:
        """(B,) a corner of the ego is outside the drivable area now."""
        return self.state.offroad > 0

    @property
    def progress(self) -> Array:
        """(B,) metres along the route's centerline."""
        return self.state.progress.copy()

    @property
    def features(self) -> Features:
        """The vector observation. The next step overwrites these arrays."""
        if not self._sensed:
            for row in np.flatnonzero(self._inputs.segments == 0).tolist():
                self._inputs.segments[row] = segments_of(self.scenes[row].road_map).address
            self._inputs.orders[:] = SENSE
            self._advance_and_sense()
        buffers = self._features
        return Features(buffers.ego, buffers.agents, buffers.segments, buffers.route)

    def reset(self, rows: Any = slice(None)) -> Features:
        """Return rows (indices or a mask; all by default) to their scenes' starts."""
        self._orders(SKIP)[rows] = RESET
        return self._step()

    def start_from(self, rows: Array, states: Array) -> Features:
        """As `reset`, with the egos of these rows (n,) in other states (n, 11)."""
        self._orders(SKIP)[rows], self._inputs.commands[rows] = START, states
        return self._step()

    def keep_history(self, steps: int) -> None:
        """Keep the agents' last steps, for an ObservationSpec. Call it before the first step."""
        if steps > self._history:
            assert not self.state.step.any(), "the steps so far are not known"
            self._complete_observations()
            egos, self._history, self.state = self.ego, steps, empty_state(self.staged, self._record, steps)
            self.start_from(np.arange(len(self)), egos)

    def step(self, actions: Any) -> Features:
        """Advance by 0.1 s. `actions` is an array (B, 2) of accelerations and steering angles, an array (B, 8, 3)
        of plans, or a list with a Plan, a Control, an (8, 3) array or None (stay) for each row."""
        self._order(actions)
        return self._step()

    def advance(self, actions: Any) -> None:
        """As `step`, but the features are left until they are read."""
        self._order(actions)
        self._advance()

    def _order(self, actions: Any) -> None:
        batch, orders, commands = len(self.scenes), self._orders(SKIP), self._inputs.commands
        if not isinstance(actions, (list, tuple)):
            actions = to_numpy(actions)
            if actions.ndim == 3:
                self._track(np.arange(batch), checked("plans", actions, float, (batch, 8, 3)), NAVSIM_TIMES.tobytes())
            else:
                orders[:], commands[:, :2] = CONTROL, checked("controls", actions, float, (batch, 2))
            return
        if len(actions) != batch:
            raise InputError(f"step needs one action for each of the {batch} rows, not {len(actions)}")
        alike: dict[bytes, tuple[list[int], list[Array]]] = {}
        last = None
        for row, answer in enumerate(actions):
            action = answer if answer is None or type(answer) is Plan else as_action(answer)
            if isinstance(action, Plan):
                if action.times is not last:
                    last, (rows, plans) = action.times, alike.setdefault(action.times.tobytes(), ([], []))
                rows.append(row)
                plans.append(action.poses)
            elif action is not None:
                orders[row], commands[row, :2] = CONTROL, (action.acceleration, action.steering)
        for times, (rows, plans) in alike.items():
            self._track(np.array(rows, np.int64), np.array(plans), times)

    def place(self, states: Array, placed: Any = True) -> Features:
        """Advance by 0.1 s with egos that something else has moved to these states (B, 11).

        A row that is not `placed` (B,) takes its first two columns as a control.
        """
        self._orders(CONTROL)[np.broadcast_to(placed, len(self))] = PLACE
        self._inputs.commands[:] = checked("states", states, float, (len(self), STATE_SIZE))
        return self._step()

    def advance_to(self, states: Array) -> None:
        """As `place` for all rows, but the features are left until they are read."""
        self._orders(PLACE)
        self._inputs.commands[:] = states
        self._advance()

    def drive_along(self, poses: Array, times: Array) -> None:
        """Drive all rows to their ends. A plan at step k is its world poses (B, K + T, 3) from k on, at T `times`."""
        plans, poses, tables = np.empty((len(self), 3 * len(times))), for_kernel(poses), tracker_tables(times.tobytes())
        rows = np.empty(len(self), np.int64)
        self._orders(SKIP)
        while count := plan_along(poses, self.state, rows, plans):
            track_plans(0, -(-count // WIDTH), plans[:count], *tables, rows[:count], self._inputs, self.state)
            self._advance()

    def _commands(self, row: int, plan: Plan) -> Array:
        """(2,) the acceleration and steering rate by which the tracker would follow a plan from a row's state."""
        self._track(np.array([row], np.int64), plan.poses[None], plan.times.tobytes())
        return self._inputs.commands[row, :2].copy()

    def _disturbance(self, row: int) -> Array:
        """(2,) what hazards add to the next step's acceleration (m/s²) and steering angle (rad).

        `step` adds it itself; a caller of `_place` must.
        """
        return self.state.disturbance[row].copy()

    def _track(self, rows: Array, plans: Array, times: bytes) -> None:
        """Order rows (n,) to follow plans (n, T, 3)."""
        arguments = for_kernel(plans).reshape(len(rows), -1), *tracker_tables(times), rows, self._inputs, self.state
        run_ranges(track_plans, -(-len(rows) // WIDTH), self.threads, _ROWS_PER_PIECE, *arguments)

    def _complete_observations(self) -> None:
        """Before the state changes. Those that a planner has kept must go on showing their own step."""
        for reference in self._observations:
            if (observation := reference()) is not None:
                completed(observation)
        self._observations.clear()

    def _orders(self, order: int) -> Array:
        """(B,) the next step's, all set to this one."""
        self._complete_observations()
        self._inputs.orders.fill(order)
        return self._inputs.orders

    def _packs(self) -> tuple[Inputs, State, FeatureBuffers]:
        return self._inputs, self.state, self._features

    def _decide(self) -> None:
        """Run the traffic that has a kernel of its own."""
        policy, arguments = self.traffic_policy, (self._inputs.addresses, self._inputs.orders, self.state)
        if self._on_lanes:
            run_ranges(drive_on_lanes, len(self), self.threads, 4, *arguments)
        elif isinstance(policy, SelfPlayPolicy):
            run_ranges(steer_rows, len(self), self.threads, 4, policy, *arguments)
        elif policy is not None:
            self.records = np.empty((len(self), self.state.drivers.shape[1] if self.keeps_records else 1, RECORD_SIZE))
            run_ranges(decide, len(self), self.threads, 4, policy, *arguments, self.records)

    def _advance(self) -> None:
        """Carry out the orders, and leave the features."""
        self._decide()
        self._sensed = False
        run_ranges(advance_rows, len(self.scenes), self.threads, _ROWS_PER_PIECE, *self._packs())

    def _advance_and_sense(self) -> None:
        run_rows(advance_rows, sense_rows, len(self), min(self.threads, len(self) // _ROWS_PER_PIECE), self._packs())
        self._sensed = True

    def _step(self) -> Features:
        if not self._sensed:
            self._advance()
            return self.features
        self._decide()
        self._advance_and_sense()
        return self.features

    def snapshot(self) -> dict[str, Array]:
        """A copy of the whole state, as plain arrays, for `restore` in this version of the package."""
        return {"scene": self.seeds.copy(), **{f.name: getattr(self.state, f.name).copy() for f in State.fields}}

    def restore(self, snapshot: Mapping[str, Array]) -> Features:
        """Return to a snapshot of this simulator, or of one made with the same arguments."""
        fits = all(np.shape(snapshot.get(f.name, ())) == getattr(self.state, f.name).shape for f in State.fields)
        if not fits or not np.array_equal(snapshot.get("scene", ()), self.seeds):
            raise InputError("this snapshot is of other scenes or settings. Restore it in the simulator that made it.")
        self._orders(SENSE)
        for field in State.fields:
            getattr(self.state, field.name)[...] = snapshot[field.name]
        return self._step()

    def fork(self, rows: Any = slice(None)) -> VectorSimulator:
        """An independent simulator from the present state of these rows. `fork([0] * 8)` gives eight copies of one."""
        chosen = np.arange(len(self))[rows].reshape(-1)
        if not len(chosen):
            raise InputError("fork needs at least one row")
        child = self._twin()
        numbers = chosen.tolist()
        child.scenes, child.staged = tuple(self.scenes[row] for row in numbers), [self.staged[row] for row in numbers]
        child.seeds, child.vehicles = self.seeds[chosen], self.vehicles[chosen]
        child._make_buffers(self._inputs.addresses[chosen], self._inputs.segments[chosen])
        child.state = State.build(**{f.name: getattr(self.state, f.name)[chosen] for f in State.fields})
        return child

    def _replace(self, rows: Sequence[int], scenes: Sequence[Scene], staged: Sequence[Staged]) -> Features:
        """Start other scenes in some rows."""
        self._reseat(rows, scenes, staged)
        return self.reset(list(rows))

    def adopt(self, rows: Sequence[int], forks: Sequence[VectorSimulator]) -> Features:
        """Give each of these rows the scene and the state of a fork that has one row."""
        self._reseat(rows, [fork.scenes[0] for fork in forks], [fork.staged[0] for fork in forks])
        orders = self._orders(SKIP)
        for row, fork in zip(rows, forks):
            copy_rows(fork.state, slice(None), self.state, slice(row, row + 1))
            orders[row] = SENSE
        return self._step()

    def _reseat(self, rows: Sequence[int], scenes: Sequence[Scene], staged: Sequence[Staged]) -> None:
        self._complete_observations()
        seated = list(self.scenes)
        for row, scene, its in zip(rows, scenes, staged):
            seated[row], self.staged[row], self.seeds[row] = scene, its, scene_seed(self._seed, scene.id)
            self._inputs.addresses[row] = [pack.address for pack in its.packs]
            self._inputs.segments[row] = segments_of(scene.road_map).address
        self.scenes, self.vehicles[list(rows)] = tuple(seated), dimensions([scene.vehicle for scene in scenes])
        if not all(has_room(self.state, its) for its in staged):
            smaller, self.state = self.state, empty_state(self.staged, self._record, self._history)
            copy_rows(smaller, slice(None), self.state, slice(None))
        for name in ("agents", "drivers", "signals"):  # so that nothing of the last scene shows in the padding
            getattr(self.state, name)[list(rows)] = 0

    @staticmethod
    def joined(parts: Sequence[tuple[VectorSimulator, Array]]) -> VectorSimulator:
        """One fork of these rows of several simulators, which were made with the same settings."""
        child = parts[0][0]._twin()
        chosen = [(simulator, row) for simulator, rows in parts for row in rows]
        child._seat([one.scenes[row] for one, row in chosen], [one.staged[row] for one, row in chosen])
        child.state, first = empty_state(child.staged, child._record, child._history), 0
        for simulator, rows in parts:
            copy_rows(simulator.state, rows, child.state, slice(first, first + len(rows)))
            first += len(rows)
        return child

    def follow(self, rows: Array, actions: Array) -> Features:
        """Step some rows by unchecked plans (n, 8, 3) or controls (n, 2). The others stay."""
        orders = self._orders(SKIP)
        if actions.ndim == 3:
            self._track(np.arange(len(self))[rows], actions, NAVSIM_TIMES.tobytes())
        else:
            orders[rows], self._inputs.commands[rows, :2] = CONTROL, actions
        return self._step()

    def as_controls(self, rows: Array, plans: Array, times: Array = NAVSIM_TIMES) -> Array:
        """(n, 2) the accelerations and steering angles that do what tracking these plans would."""
        rows = np.arange(len(self))[rows]
        self._track(rows, plans, times.tobytes())
        commands = self._inputs.commands[rows, :2]
        commands[:, 1] = self.state.ego[rows, STEERING] + DT * commands[:, 1]
        return commands

    def rollout(self, row: int = 0, *, copy: bool = True) -> Rollout:
        """A row's steps so far. Without `copy` it is quick, but only good until the next step."""
        scene, state, steps = self.scenes[row], self._recorded(), int(self.state.step[row]) + 1
        count, tracks = len(scene.tracks), scene.tracks
        parts = [
            state.ego_trace[row, :steps],
            state.agent_trace[row, :steps, :count].transpose(1, 0, 2),
            state.presence_trace[row, :steps, :count].T.view(bool),
            state.signal_trace[row, :steps, : len(scene.signals.lane)].T.view(np.int8),
        ]
        ego, trace, valid, states = [part.copy() for part in parts] if copy else parts
        agents = unchecked(Tracks, **{**vars(tracks), "states": trace[..., :5], "z": trace[..., 5], "valid": valid})
        arcs = float(state.progress[row]), float(state.stood_at[row])
        live = Live(self.staged[row].traffic, state.agents[row].copy(), state.drivers[row].copy(), *arcs)
        signals = unchecked(Signals, lane=scene.signals.lane, states=states)
        return Rollout(ego[:, :STATE_SIZE], ego[:, STATE_SIZE], agents, signals, live)

    def observe(self, row: int = 0) -> Observation:
        """Its agents, signals, features and command are built when they are read."""
        scene, state = self.scenes[row], self._recorded()
        step, row = state.step.item(row), int(row) % len(self.scenes)
        fields = {
            "scene_id": scene.id,
            "seed": self.seeds.item(row),
            "time": step / 10,
            "ego_history": ego_history(scene, state, row, step),
            "vehicle": scene.vehicle,
            "road_map": scene.road_map,
            "route": scene.route,
            "route_progress": state.progress.item(row),
            "images": {},
            "frames": (),
        }
        return deferred(fields, functools.partial(self._observed, row), self._observations)

    def _observed(self, row: int, part: str) -> Any:
        scene = self.scenes[row]
        if part == "agents":
            return agents_in_sight(scene, self._inputs, self.state, row)
        if part == "signals":
            states = self.state.signals[row, : len(scene.signals.lane), None].astype(np.int8)
            return unchecked(Signals, lane=scene.signals.lane, states=states)
        if part == "features":
            ego, agents, segments, route = self.features
            return Features(ego[row].copy(), agents[row].copy(), segments[row].copy(), route[row].copy())
        if not self._sensed:  # the command needs none of the map's segments
            self._inputs.orders[row] = SENSE
            sense_rows(row, row + 1, *self._packs())
        return Command(int(self._features.ego[row, COMMAND_COLUMN]))

    def _recorded(self) -> State:
        if not self._record:
            raise InputError("observe and rollout need the past. Make the simulator with record=True.")
        return self.state
