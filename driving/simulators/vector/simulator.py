"""The vector simulator: a batch of scenes, stepped together."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driving.compiled.threads import run_ranges, worker_count
from driving.compiled.wide import WIDTH
from driving.geometry.poses import DT
from driving.geometry.tracker import speed_fit
from driving.geometry.vehicle import STATE_SIZE, STEERING, VX
from driving.models.traffic_files import load_traffic
from driving.scene.actions import NAVSIM_TIMES, Control, Plan, as_action
from driving.scene.observation import SIGHT, Command, Features, Observation
from driving.scene.rollout import Live, Rollout
from driving.scene.scene import HISTORY_STEPS, Scene
from driving.scene.tracks import Signals, Tracks
from driving.simulators.vector.learned_traffic import RECORD_SIZE, cast_of, decide
from driving.simulators.vector.sensing import COMMAND_COLUMN
from driving.simulators.vector.state import Staged, State, copy_rows, empty_features, empty_state, has_room
from driving.simulators.vector.stepping import (
    CONTROL,
    MAX_PLAN_STEPS,
    PLACE,
    RESET,
    SENSE,
    SKIP,
    TRACK,
    advance,
    track_plans,
)
from driving.support.arrays import Array, checked, for_kernel, to_numpy, unchecked
from driving.support.errors import InputError
from driving.traffic.tables import PRESENT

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
        self.keeps_records = False  # of the learned drivers' decisions in the last step, as `_records`
        if not isinstance(scenes, Sequence) or not scenes or not all(isinstance(scene, Scene) for scene in scenes):
            raise InputError("VectorSimulator takes a list of one or more Scene objects, as from load_scenes")
        self._seed, self.threads, self._record = seed, worker_count(threads, "threads"), record
        self._history = 0
        staged = {scene: self._stage(scene) for scene in dict.fromkeys(scenes)}
        self._seat(list(scenes), [staged[scene] for scene in scenes])
        self.state = empty_state(self.staged, record, 0)
        self.reset()

    def _stage(self, scene: Scene) -> Staged:
        staged = Staged(scene, self._reactive)
        if self.traffic_policy is not None:
            staged.packs += (cast_of(scene, staged.traffic),)
        return staged

    def _seat(self, scenes: list[Scene], staged: list[Staged]) -> None:
        self.scenes: Sequence[Scene] = tuple(scenes)
        self.staged = staged
        self._addresses = np.array([[pack.address for pack in row.packs] for row in staged], np.int64)
        self._wheelbases = np.array([scene.vehicle.wheelbase for scene in scenes])
        self.seeds = np.array([scene_seed(self._seed, scene.id) for scene in scenes])
        self._features = empty_features(len(scenes))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy's packs live at other addresses.
        self.__dict__.update(state)
        self._addresses = np.array([[pack.address for pack in row.packs] for row in self.staged], np.int64)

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
        buffers = self._features
        return Features(buffers.ego, buffers.agents, buffers.segments, buffers.route)

    def reset(self, rows: Any = slice(None)) -> Features:
        """Return rows (indices or a mask; all by default) to their scenes' starts."""
        orders = np.full(len(self), SKIP)
        orders[rows] = RESET
        return self._advance(orders, np.zeros((len(self), 2)))

    def start_from(self, rows: Array, states: Array) -> Features:
        """As `reset`, with the egos of these rows (n,) in other states (n, 11)."""
        orders, commands = np.full(len(self), SKIP), np.zeros((len(self), STATE_SIZE))
        orders[rows], commands[rows] = RESET, states
        return self._advance(orders, commands)

    def keep_history(self, steps: int) -> None:
        """Keep the agents' last steps, for an ObservationSpec. Call it before the first step."""
        if steps > self._history:
            assert not self.state.step.any(), "the steps so far are not known"
            egos, self._history, self.state = self.ego, steps, empty_state(self.staged, self._record, steps)
            self.start_from(np.arange(len(self)), egos)

    def step(self, actions: Any) -> Features:
        """Advance by 0.1 s. `actions` is an array (B, 2) of accelerations and steering angles, an array (B, 8, 3)
        of plans, or a list with a Plan, a Control, an (8, 3) array or None (stay) for each row."""
        batch = len(self)
        if not isinstance(actions, (list, tuple)):
            actions = to_numpy(actions)
            if actions.ndim != 3:
                return self._advance(np.full(batch, CONTROL), checked("controls", actions, float, (batch, 2)).copy())
            plans = checked("plans", actions, float, (batch, 8, 3))
            return self._advance(np.full(batch, TRACK), self._track(slice(None), plans, NAVSIM_TIMES))
        if len(actions) != batch:
            raise InputError(f"step needs one action for each of the {batch} rows, not {len(actions)}")
        orders, commands = np.full(batch, SKIP), np.zeros((batch, 2))
        alike: dict[bytes, list[tuple[int, Array]]] = {}
        for row, answer in enumerate(actions):
            action = None if answer is None else as_action(answer)
            if isinstance(action, Control):
                orders[row], commands[row] = CONTROL, (action.acceleration, action.steering)
            elif action is not None:
                alike.setdefault(action.times.tobytes(), []).append((row, action.poses))
        for times, members in alike.items():
            rows = [row for row, _ in members]
            orders[rows] = TRACK
            commands[rows] = self._track(rows, np.array([poses for _, poses in members]), np.frombuffer(times))
        return self._advance(orders, commands)

    def place(self, states: Array, placed: Any = True) -> Features:
        """Advance by 0.1 s with egos that something else has moved to these states (B, 11).

        A row that is not `placed` (B,) takes its first two columns as a control.
        """
        orders = np.where(placed, np.full(len(self), PLACE), CONTROL)
        return self._advance(orders, checked("states", states, float, (len(self), STATE_SIZE)).copy())

    def _commands(self, row: int, plan: Plan) -> Array:
        """(2,) the acceleration and steering rate by which the tracker would follow a plan from a row's state."""
        return self._track([row], plan.poses[None], plan.times)[0]

    def _disturbance(self, row: int) -> Array:
        """(2,) what hazards add to the next step's acceleration (m/s²) and steering angle (rad).

        `step` adds it itself; a caller of `_place` must.
        """
        return self.state.disturbance[row].copy()

    def _track(self, rows: Any, plans: Array, times: Array) -> Array:
        egos = np.empty((len(plans), 3))
        egos[:, 0], egos[:, 1], egos[:, 2] = (
            self.state.ego[rows, VX],
            self.state.ego[rows, STEERING],
            self._wheelbases[rows],
        )
        factors = speed_fit(min(max(int(times[-1] / DT + 1e-6), 1), MAX_PLAN_STEPS), navsim=False)
        commands = np.empty((len(plans), 2))
        arguments = for_kernel(plans).reshape(len(plans), -1), np.array(times), factors, egos, commands
        run_ranges(track_plans, -(-len(plans) // WIDTH), self.threads, _ROWS_PER_PIECE, *arguments)
        return commands

    def _advance(self, orders: Array, commands: Array) -> Features:
        if self.traffic_policy is not None:
            self.records = np.empty((len(self), self.state.drivers.shape[1] if self.keeps_records else 1, RECORD_SIZE))
            run_ranges(
                decide,
                len(self),
                self.threads,
                4,
                self.traffic_policy,
                self._addresses,
                orders,
                self.state,
                self.records,
            )
        arguments = self._addresses, orders, commands, self.state, self._features
        run_ranges(advance, len(self), self.threads, _ROWS_PER_PIECE, *arguments)
        return self.features

    def snapshot(self) -> dict[str, Array]:
        """A copy of the whole state, as plain arrays, for `restore` in this version of the package."""
        return {"scene": self.seeds.copy(), **{f.name: getattr(self.state, f.name).copy() for f in State.fields}}

    def restore(self, snapshot: Mapping[str, Array]) -> Features:
        """Return to a snapshot of this simulator, or of one made with the same arguments."""
        fits = all(np.shape(snapshot.get(f.name, ())) == getattr(self.state, f.name).shape for f in State.fields)
        if not fits or not np.array_equal(snapshot.get("scene", ()), self.seeds):
            raise InputError("this snapshot is of other scenes or settings. Restore it in the simulator that made it.")
        for field in State.fields:
            getattr(self.state, field.name)[...] = snapshot[field.name]
        return self._advance(np.full(len(self), SENSE), np.zeros((len(self), 2)))

    def fork(self, rows: Any = slice(None)) -> VectorSimulator:
        """An independent simulator from the present state of these rows. `fork([0] * 8)` gives eight copies of one."""
        chosen = np.arange(len(self))[rows].reshape(-1)
        if not len(chosen):
            raise InputError("fork needs at least one row")
        child = copy.copy(self)
        numbers = chosen.tolist()
        child.scenes, child.staged = tuple(self.scenes[row] for row in numbers), [self.staged[row] for row in numbers]
        child._addresses, child._wheelbases = self._addresses[chosen], self._wheelbases[chosen]
        child.seeds, child._features = self.seeds[chosen], empty_features(len(chosen))
        child.state = State.build(**{f.name: getattr(self.state, f.name)[chosen] for f in State.fields})
        child._advance(np.full(len(child), SENSE), np.zeros((len(child), 2)))
        return child

    def _replace(self, rows: Sequence[int], scenes: Sequence[Scene], staged: Sequence[Staged]) -> Features:
        """Start other scenes in some rows."""
        self._reseat(rows, scenes, staged)
        return self.reset(list(rows))

    def adopt(self, rows: Sequence[int], forks: Sequence[VectorSimulator]) -> Features:
        """Give each of these rows the scene and the state of a fork that has one row."""
        self._reseat(rows, [fork.scenes[0] for fork in forks], [fork.staged[0] for fork in forks])
        orders = np.full(len(self), SKIP)
        for row, fork in zip(rows, forks):
            copy_rows(fork.state, slice(None), self.state, slice(row, row + 1))
            orders[row] = SENSE
        return self._advance(orders, np.zeros((len(self), 2)))

    def _reseat(self, rows: Sequence[int], scenes: Sequence[Scene], staged: Sequence[Staged]) -> None:
        seated = list(self.scenes)
        for row, scene, its in zip(rows, scenes, staged):
            seated[row], self.staged[row], self.seeds[row] = scene, its, scene_seed(self._seed, scene.id)
            self._addresses[row] = [pack.address for pack in its.packs]
            self._wheelbases[row] = scene.vehicle.wheelbase
        self.scenes = tuple(seated)
        if not all(has_room(self.state, its) for its in staged):
            smaller, self.state = self.state, empty_state(self.staged, self._record, self._history)
            copy_rows(smaller, slice(None), self.state, slice(None))
        for name in ("agents", "drivers", "signals"):  # so that nothing of the last scene shows in the padding
            getattr(self.state, name)[list(rows)] = 0

    @staticmethod
    def joined(parts: Sequence[tuple[VectorSimulator, Array]]) -> VectorSimulator:
        """One fork of these rows of several simulators, which were made with the same settings."""
        child = copy.copy(parts[0][0])
        chosen = [(simulator, row) for simulator, rows in parts for row in rows]
        child._seat([one.scenes[row] for one, row in chosen], [one.staged[row] for one, row in chosen])
        child.state, first = empty_state(child.staged, child._record, child._history), 0
        for simulator, rows in parts:
            copy_rows(simulator.state, rows, child.state, slice(first, first + len(rows)))
            first += len(rows)
        child._advance(np.full(len(child), SENSE), np.zeros((len(child), 2)))
        return child

    def follow(self, rows: Array, actions: Array) -> Features:
        """Step some rows by unchecked plans (n, 8, 3) or controls (n, 2). The others stay."""
        orders, commands = np.full(len(self), SKIP), np.zeros((len(self), 2))
        if actions.ndim == 3:
            orders[rows], commands[rows] = TRACK, self._track(rows, actions, NAVSIM_TIMES)
        else:
            orders[rows], commands[rows] = CONTROL, actions
        return self._advance(orders, commands)

    def as_controls(self, rows: Array, plans: Array, times: Array = NAVSIM_TIMES) -> Array:
        """(n, 2) the accelerations and steering angles that do what tracking these plans would."""
        commands = self._track(rows, plans, times)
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
        scene, state, step = self.scenes[row], self._recorded(), int(self.state.step[row])
        first = max(step - HISTORY_STEPS, -scene.start)
        ego = state.ego_trace[row, max(first, 0) : step + 1, :STATE_SIZE]
        agents = state.agents[row, : len(scene.tracks)]
        gaps = np.hypot(*(agents[:, :2] - scene.vehicle.centres(ego[-1])[:2]).T)
        signals = state.signals[row, : len(scene.signals.lane), None].astype(np.int8)
        features = Features(*(part[row].copy() for part in self.features))
        return Observation(
            scene_id=scene.id,
            seed=int(self.seeds[row]),
            time=step / 10,
            ego_history=np.concatenate([scene.ego[scene.start + min(first, 0) : scene.start], ego]),
            vehicle=scene.vehicle,
            agents=self._tracks(row, np.flatnonzero((agents[:, PRESENT] > 0) & (gaps <= SIGHT)), first),
            road_map=scene.road_map,
            signals=unchecked(Signals, lane=scene.signals.lane, states=signals),
            route=scene.route,
            route_progress=float(state.progress[row]),
            command=Command(int(features.ego[COMMAND_COLUMN])),
            features=features,
        )

    def _recorded(self) -> State:
        if not self._record:
            raise InputError("observe and rollout need the past. Make the simulator with record=True.")
        return self.state

    def _tracks(self, row: int, agents: Array, first: int) -> Tracks:
        """Some agents from step `first` to now. Steps before 0 come from the log."""
        scene = self.scenes[row]
        steps = slice(max(first, 0), self.state.step[row] + 1)
        trace = self.state.agent_trace[row, steps].transpose(1, 0, 2)[agents]
        parts = {
            "states": trace[..., :5],
            "z": trace[..., 5],
            "valid": self.state.presence_trace[row, steps].T[agents] > 0,
        }
        if first < 0:
            past = scene.tracks.padded(scene.start).select(agents, slice(scene.start + first, None))
            parts = {name: np.concatenate([getattr(past, name), part], axis=1) for name, part in parts.items()}
        tracks = scene.tracks
        return unchecked(Tracks, size=tracks.size[agents], kind=tracks.kind[agents], ids=tracks.ids[agents], **parts)
