"""Groups in closed loop: fork the simulator at each state, and let every member drive on."""

from __future__ import annotations

import numpy as np
import torch

from driving.models.policy import Policy
from driving.rewards.reward import Reward
from driving.rewards.semantic.ledger import Ledger
from driving.simulators.vector.telemetry import measure
from driving.support.arrays import Array
from driving.training.episodes import Episodes
from driving.training.groups import Choices, Dice, Groups
from driving.training.scouts import DECISION, Scouts
from driving.training.settings import Grpo
from driving.training.sight import Sight

_CRAWL = 1.5  # m/s
_LASTING = 0.4  # a step's penalty beyond this is for an event, not for a state


class Forks:
    """A member chooses by chance for `exploring` steps. After that the policy drives as the planner would."""

    def __init__(
        self,
        episodes: Episodes,
        policy: Policy,
        reward: Reward,
        ledger: Ledger | None,
        settings: Grpo,
        rng: np.random.Generator,
    ) -> None:
        self._ledger = ledger
        self._episodes, self._policy, self._reward, self._settings, self._rng = episodes, policy, reward, settings, rng
        self._scouts = Scouts(episodes, policy, settings, rng)

    def __call__(self, count: int) -> Groups:
        policy, settings, ledger, counts = self._policy, self._settings, self._ledger, []
        states, memory, steps = self._scouts.find(count)
        origins = np.repeat(np.arange(count), settings.group_size)
        simulator, memory = states.fork(origins), memory[origins]
        sight, dice = Sight(simulator, policy), Dice(len(origins), policy, settings, self._rng)
        sums: dict[str, Array] = {}
        alive, cut, decisions = np.ones(len(origins), bool), np.zeros(count, bool), []
        for step in range(settings.horizon):
            if not len(rows := np.flatnonzero(alive)):
                break
            seen = policy.tensors(sight(rows))
            if ledger:
                ledger.before(simulator, rows)
            if step < settings.exploring:
                choices = dice.choose(policy(seen, "plans"), rows[:, None])
                simulator.follow(rows, choices.driven()[:, 0])
                if step % DECISION == 0:
                    decisions.append((seen, choices, rows))
                if step % DECISION == DECISION - 1:
                    dice.roll()
            else:
                simulator.follow(rows, policy.act(seen, "plan"))
            telemetry = measure(simulator)
            earned = self._reward.earn(telemetry, memory)
            if ledger:
                ledger.watcher.after(telemetry, memory)
                counts.append(settings.discount**step * alive)
            # A member that ends at a halt would go on paying for it. Otherwise a deadlock looks cheap.
            halted = (step == settings.horizon - 1) * ~earned.failed * (telemetry.speed < _CRAWL)
            for name, values in {"": earned.total, **earned.terms}.items():
                gained = settings.discount**step * values + halted * settings.horizon * values.clip(-_LASTING, 0.0)
                sums[name] = sums.get(name, 0.0) + alive * gained
            # When one member reaches the scene's end its group stops, or arriving first would earn less.
            cut[origins[simulator.done & alive & ~earned.failed]] = True
            alive &= ~earned.failed & ~cut[origins]
            steps += len(rows)
        figures = self._episodes.figures()
        if ledger:
            terms, late_figures = ledger.settle()
            late = np.einsum("tb,tbk->kb", counts, terms)
            sums.update({"": sums[""] + ledger.watcher.weights @ late, **dict(zip(ledger.watcher.terms, late))})
            figures.update(late_figures)
        returns = {name: values.reshape(count, -1) for name, values in sums.items()}
        inputs, chosen, members = zip(*decisions)
        return Groups(
            {name: torch.cat([one[name] for one in inputs]) for name in inputs[0]},
            Choices(*map(torch.cat, zip(*chosen))),
            np.concatenate(members)[:, None],
            returns.pop(""),
            returns,
            steps,
            figures,
        )
