"""A preset with the user's weights and terms."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import numpy as np

from driving.rewards.presets import ADDED, FACTOR, GATE, LATE, MEAN, PRESETS, TERMS, Term
from driving.rewards.semantic.options import TERMS as LATE_TERMS
from driving.rewards.semantic.options import make_semantics
from driving.rewards.terms import caused_collision
from driving.simulators.vector.telemetry import Telemetry
from driving.support.arrays import Array, to_numpy
from driving.support.errors import InputError
from driving.support.plugins import absolute_spec, describe, load_named

MAX_WEIGHT = 1e6
_LOST = 8.0  # m from the route, at which an episode ends


class Earned(NamedTuple):
    total: Array
    terms: dict[str, Array]  # each before its weight
    failed: Array  # the episode ends here, with nothing more to earn


class Reward:
    """A key of `weights` is a term's name in any letter case, `file.py:function`, or the function itself."""

    def __init__(
        self,
        preset: str = "default",
        weights: Mapping[Any, float] | None = None,
        semantic: Mapping[str, Any] | None = None,
    ) -> None:
        self.preset = str(preset).lower()
        if self.preset not in PRESETS:
            raise InputError(f"unknown reward preset {preset!r}. Use {', '.join(PRESETS)}.")
        chosen = PRESETS[self.preset]
        self.one_shot, self.two_stages = chosen.one_shot, chosen.two_stages
        self._endings, self._terms = chosen.endings, dict(chosen.terms)
        for key, weight in (weights or {}).items():
            name = self._add(key) if callable(key) or ":" in key else self._known(key)
            self._terms[name] = self._terms[name]._replace(weight=checked_weight(name, weight))
        self.weights = {name: term.weight for name, term in self._terms.items() if term.role != GATE}
        if not any(term.weight for term in self._terms.values() if term.role in (ADDED, MEAN, LATE)):
            raise InputError("these weights make every reward 0, so nothing could be learned. Raise one.")
        factors = [key for key in weights or {} if self._terms.get(str(key).lower(), Term(None)).role == FACTOR]
        if factors and not self.weights["progress"]:
            raise InputError(f"{factors[0]} only scales progress in {self.preset}, and that has weight 0. Raise it.")
        self._lingering = [name for name, term in self._terms.items() if term.lingers]
        self.late = {name: self._terms.pop(name).weight for name in LATE_TERMS if name in self._terms}
        self.semantics = make_semantics(semantic or {})

    def _known(self, key: str) -> str:
        name = key.strip().lower().replace("-", "_")
        if name in LATE_TERMS and not self.one_shot:
            self._terms[name] = Term(None, LATE)
        usable = ", ".join(other for other, term in self._terms.items() if term.role != GATE)
        if name not in self._terms and name not in (known := TERMS + LATE_TERMS):
            close = "".join(f"Did you mean {term}? " for term in difflib.get_close_matches(name, known, 1))
            raise InputError(
                f"unknown reward term {key!r}. {close}The terms are {', '.join(known)}, or your own as "
                "file.py:function."
            )
        if name not in self._terms or self._terms[name].role == GATE:
            cause = "multiplies by 0 when it fails" if name in self._terms else "has no part"
            raise InputError(f"{name} {cause} in {self.preset}, so a weight would do nothing. Weigh {usable}.")
        return name

    def _add(self, key: str | Callable[[Telemetry], Any]) -> str:
        name = absolute_spec(key) if isinstance(key, str) else getattr(key, "__name__", "custom")
        if self.one_shot:
            raise InputError(f"{self.preset} scores whole plans, so the term {name} has no steps. Use another preset.")
        if name in self._terms:
            raise InputError(f"two reward terms are named {name}. Rename your function.")
        function = load_named(key, "reward term") if isinstance(key, str) else key
        self._terms[name] = Term(_guarded(name, function))
        return name

    def memory(self, rows: int) -> Array:
        """What `earn` keeps for each row. Zero a row when its episode ends, and copy it with a fork."""
        return np.zeros((rows, len(self._lingering) + bool(self.late), 2))  # the last pair is the Watcher's

    def earn(self, step: Telemetry, memory: Array) -> Earned:
        """Without the `late` terms."""
        values = {name: term.value(step) for name, term in self._terms.items()}
        for name, (shortfall, left) in zip(self._lingering, memory.transpose(1, 2, 0)):
            left[:] = np.where(values[name] < 1.0, self._terms[name].lingers, np.maximum(left - 1, 0))
            shortfall[:] = np.maximum(shortfall, 1.0 - values[name]) * (left > 0)
            values[name] = 1.0 - shortfall
        added = {name: term.weight * values[name] for name, term in self._terms.items() if term.role == ADDED}
        for name, term in self._terms.items():
            if term.role in (FACTOR, GATE):
                added["progress"] = added["progress"] * values[name] ** term.weight
        endings = [
            caused_collision(step),
            np.abs(step.offset) > _LOST,
            *(getattr(step, flag) for flag in self._endings),
        ]
        failed = np.any(endings, axis=0)
        return Earned(np.sum(list(added.values()), axis=0), values, failed)

    def judge(self, parts: Mapping[str, Array]) -> Earned:
        """In one shot, from the scorer's sub-scores."""
        values = {name: parts[term.value] for name, term in self._terms.items()}
        gate = np.prod([values[name] for name, term in self._terms.items() if term.role == GATE], axis=0)
        mean = sum(weight * values[name] for name, weight in self.weights.items()) / sum(self.weights.values())
        return Earned(gate * mean, values, gate == 0)

    def importance(self, name: str) -> float:
        """A term's weight where terms are normalised apart. A gate counts as much as all the others."""
        return self.weights.get(name, sum(self.weights.values()))


def short_name(name: str) -> str:
    """For logs."""
    return name.rpartition(":")[2]


def checked_weight(name: str, weight: Any) -> float:
    number = isinstance(weight, (int, float, np.number)) and not isinstance(weight, bool)
    if not (number and math.isfinite(weight) and 0 <= weight <= MAX_WEIGHT):
        raise InputError(
            f"the weight of {name} must be a finite number from 0 to {MAX_WEIGHT:g}, not {weight!r}. "
            "A weight is an importance: penalties have their sign already."
        )
    return float(weight)


def _guarded(name: str, function: Callable[[Telemetry], Any]) -> Callable[[Telemetry], Array]:
    def term(step: Telemetry) -> Array:
        try:
            values = np.asarray(to_numpy(function(Telemetry(*np.array(step)))), float)
        except Exception as error:
            raise InputError(f"the reward term {name} raised {describe(error)}. Fix it.") from error
        if values.shape != step.speed.shape or not np.isfinite(values).all():
            found = f"shape {values.shape}" if values.shape != step.speed.shape else "NaN or infinity"
            raise InputError(f"the reward term {name} gave {found}. It must give a finite number for each row.")
        return values

    return term
