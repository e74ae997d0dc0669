"""The multi-agent simulator: a batch of worlds, in each of which many vehicles are controlled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driving.compiled.threads import run_ranges, worker_count
from driving.models.selfplay_files import EVERY, TERMS, SelfPlayPolicy
from driving.scene.scene import Scene
from driving.simulators.vector.multi_agent.inference import choose_rows
from driving.simulators.vector.multi_agent.stepping import (
    DRIVING,
    RESET,
    SENSE,
    SKIP,
    STEP,
    Exchange,
    Worlds,
    advance_worlds,
)
from driving.simulators.vector.multi_agent.world import World
from driving.simulators.vector.simulator import scene_seed
from driving.simulators.vector.state import copy_rows
from driving.support.arrays import Array, checked, to_numpy
from driving.support.errors import InputError
from driving.traffic import tables
from driving.traffic.steered import features
from driving.traffic.tables import AGENT_COLUMNS, DRIVER_COLUMNS

MOST_AGENTS = 1024
ACTIONS = ("control", "offset")


def checked_agents(agents: Any) -> int:
    if isinstance(agents, bool) or not isinstance(agents, (int, np.integer)) or not 1 <= agents <= MOST_AGENTS:
        raise InputError(f"agents must be a whole number from 1 to {MOST_AGENTS}, not {agents!r}")
    return int(agents)


def checked_action(action: str) -> str:
    if action not in ACTIONS:
        raise InputError(f"action must be {' or '.join(ACTIONS)}, not {action!r}")
    return action


class MultiAgentSimulator:
    """One world for each of `scenes`, with up to `agents` controlled vehicles. Arrays are (B, N, ...).

    An action is an acceleration (m/s²) and a steering angle (rad). With `action="offset"` its second number is the
    metres to the left of its route that the vehicle steers for. With `respawn` an agent whose drive has ended starts
    it again, once there is room.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        agents: int = 16,
        *,
        action: str = "control",
        respawn: bool = False,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        if not isinstance(scenes, Sequence) or not scenes or not all(isinstance(one, (Scene, World)) for one in scenes):
            raise InputError("MultiAgentSimulator takes a list of one or more Scene objects, as from load_scenes")
        self.agents, self._threads = checked_agents(agents), worker_count(threads, "threads")
        self._by_offset, self._respawn = checked_action(action) == "offset", bool(respawn)
        made = {
            one: one if isinstance(one, World) else World(one, agents, np.random.default_rng(scene_seed(seed, one.id)))
            for one in dict.fromkeys(scenes)
        }
        self._seat([made[one] for one in scenes])
        self.state = self._empty_state()
        self.reset()

    def _seat(self, worlds: list[World]) -> None:
        shape = len(worlds), self.agents
        self.worlds = worlds
        self._io = Exchange.build(
            addresses=(len(worlds), 3),
            egos=(len(worlds), 6),
            deadlines=shape,
            orders=shape[:1],
            commands=(*shape, 2),
            before=(*shape, 5),
            features=(*shape, features.SIZE),
            terms=(*shape, len(TERMS)),
            ended=shape,
            gaps=shape,
        )
        for row in range(len(worlds)):
            self._describe(row)

    def _describe(self, row: int) -> None:
        io, world = self._io, self.worlds[row]
        io.addresses[row], io.egos[row] = [pack.address for pack in world.packs], world.ego
        io.deadlines[row, : len(world.deadlines)] = world.deadlines

    def _empty_state(self) -> Worlds:
        batch = len(self)
        return Worlds.build(
            step=(batch,),
            agents=(batch, max(self.agents, *(len(world.traffic.halves) for world in self.worlds)), AGENT_COLUMNS),
            drivers=(batch, self.agents, DRIVER_COLUMNS),
            signals=(batch, max(world.traffic.signals.shape[1] for world in self.worlds)),
            status=(batch, self.agents),
            age=(batch, self.agents),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._seat(self.worlds)  # a copy's packs live at other addresses
        self._run(SENSE)

    def __len__(self) -> int:
        return len(self.worlds)

    @property
    def features(self) -> Array:
        """(B, N, F) float32, zero for an agent that is not driving. The next step overwrites it."""
        return self._io.features

    @property
    def status(self) -> Array:
        """(B, N) AgentStatus."""
        return self.state.status.copy()

    @property
    def ended(self) -> Array:
        """(B, N) the AgentStatus with which a drive ended in the last step, and 0 elsewhere."""
        return self._io.ended.copy()

    @property
    def reward_terms(self) -> Array:
        """(B, N, 7) of the last step, before their weights, in the order of `terms`."""
        return self._io.terms.copy()

    terms = TERMS

    @property
    def done(self) -> Array:
        """(B,) no agent of the world is driving."""
        return np.asarray((self.state.status != DRIVING).all(1))

    @property
    def states(self) -> Array:
        """(B, N, 6) the box centre's world x, y and heading, the speed, the acceleration and the steering angle."""
        motion = self.state.drivers[..., [tables.SPEED, tables.ACCELERATION, tables.WHEEL]]
        return np.concatenate([self.state.agents[:, : self.agents, :3], motion], axis=-1)

    @property
    def gaps(self) -> Array:
        """(B, N) metres to whatever is next ahead along the route, or infinity."""
        return self._io.gaps.copy()

    def route(self, row: int, agent: int) -> Array:
        """(n, 3) world x, y and z from an agent's start to its goal."""
        return self.worlds[row].trips[agent].points.copy()

    def size(self, row: int, agent: int) -> tuple[float, float, float]:
        """An agent's length, width and height."""
        return self.worlds[row].trips[agent].size

    def reset(self, rows: Any = slice(None)) -> Array:
        """Return worlds (indices or a mask; all by default) to their starts."""
        for name in ("agents", "drivers", "signals", "age"):
            getattr(self.state, name)[rows] = 0
        return self._run(RESET, rows)

    def step(self, actions: Any, steps: int = 1) -> Array:
        """Advance by `steps` times 0.1 s, holding the actions (B, N, 2)."""
        if isinstance(steps, bool) or not isinstance(steps, int) or not 1 <= steps <= 100:
            raise InputError(f"steps must be a whole number from 1 to 100, not {steps!r}")
        self._io.commands[:] = checked("actions", to_numpy(actions), float, (len(self), self.agents, 2))
        return self._run(STEP, steps=steps)

    def step_by(self, policy: SelfPlayPolicy) -> Array:
        """One decision of the self-play policy for every agent. The simulator's action must be "offset"."""
        driving = self.state.status == DRIVING
        seen, commands = self.features[driving], np.empty((driving.sum(), 2))
        run_ranges(choose_rows, len(seen), self._threads, 64, policy, seen, commands)
        self._io.commands[driving] = commands
        return self._run(STEP, steps=EVERY)

    def _run(self, order: int, rows: Any = slice(None), steps: int = 0) -> Array:
        self._io.orders[:], self._io.orders[rows] = SKIP, order
        arguments = self._io, self.state, steps, self._by_offset, self._respawn
        run_ranges(advance_worlds, len(self), self._threads, max(128 // self.agents, 1), *arguments)
        return self.features

    def replace(self, row: int, world: World) -> None:
        """Start another world in a row."""
        self.worlds[row], traffic = world, world.traffic
        if len(traffic.halves) > self.state.agents.shape[1] or traffic.signals.shape[1] > self.state.signals.shape[1]:
            smaller, self.state = self.state, self._empty_state()
            copy_rows(smaller, slice(None), self.state, slice(None))
        self._describe(row)
        self.reset([row])

    def snapshot(self) -> dict[str, Array]:
        """A copy of the whole state, as plain arrays, for `restore` in this version of the package."""
        return {"goals": self._goals(), **{f.name: getattr(self.state, f.name).copy() for f in Worlds.fields}}

    def _goals(self) -> Array:
        return np.array([trip.points[-1] for world in self.worlds for trip in world.trips])

    def restore(self, snapshot: Mapping[str, Array]) -> Array:
        """Return to a snapshot of this simulator, or of one made with the same arguments."""
        fits = all(np.shape(snapshot.get(f.name, ())) == getattr(self.state, f.name).shape for f in Worlds.fields)
        if not fits or not np.array_equal(snapshot.get("goals", ()), self._goals()):
            raise InputError("this snapshot is of other scenes or settings. Restore it in the simulator that made it.")
        for field in Worlds.fields:
            getattr(self.state, field.name)[...] = snapshot[field.name]
        return self._run(SENSE)

    def fork(self, rows: Any = slice(None)) -> MultiAgentSimulator:
        """An independent simulator from these worlds as they are now. `fork([0] * 8)` gives eight copies of one."""
        chosen = np.arange(len(self))[rows].reshape(-1)
        if not len(chosen):
            raise InputError("fork needs at least one row")
        child = object.__new__(MultiAgentSimulator)
        state = Worlds.build(**{f.name: getattr(self.state, f.name)[chosen] for f in Worlds.fields})
        child.__setstate__({**vars(self), "worlds": [self.worlds[row] for row in chosen], "state": state})
        return child
