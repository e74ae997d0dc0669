"""A preset with the user's weights and terms."""

from __future__ import annotations

import difflib
import math
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable

import numpy as np

from driving.models.files import REWARD_MODEL, read_config
from driving.rewards.presets import ADDED, FACTOR, GATE, LATE, MEAN, MODELS_ALONE, PRESETS, TERMS, Term
from driving.rewards.semantic.options import TERMS as LATE_TERMS
from driving.rewards.semantic.options import make_semantics
from driving.simulators.vector.telemetry import Telemetry
from driving.support.arrays import Array, to_numpy
from driving.support.errors import InputError, unknown_name
from driving.support.files import PathLike
from driving.support.plugins import absolute_spec, describe, load_named

MAX_WEIGHT = 1e6
MODEL_KIND = "reward-model"
_LOST = 8.0  # m from the route, at which an episode ends
_USERS_CODE = threading.Lock()  # rollouts run in threads, and a user's term need not be safe for that


class Reward:
    """`compute` and `of_sub_scores` give the terms (..., K) that `names` lists, and `total` applies their weights.

    A key of `weights` is a term's name in any letter case, `file.py:function`, the function itself, or the folder
    of a reward model.
    """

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
        self.metric, self.models = self.preset, dict[str, Path]()  # of the scorer, in one shot; and files, by term
        # The user's functions come last among the terms.
        for key, weight in sorted((weights or {}).items(), key=lambda pair: model_file(pair[0]) is None):
            if path := model_file(key):
                name = self._add_model(path)
            else:
                name = self._add(key) if callable(key) or ":" in str(key) else self._known(str(key))
            self._terms[name] = self._terms[name]._replace(weight=checked_weight(name, weight))
        self.weights = {name: term.weight for name, term in self._terms.items() if term.role != GATE}
        if self.preset == MODELS_ALONE and list(self._terms) != list(self.models):
            raise InputError("a reward model alone has no drive for your own terms. Add --preset pdms, or drop them.")
        if not any(term.weight for term in self._terms.values() if term.role in (ADDED, MEAN, LATE)):
            raise InputError("these weights make every reward 0, so nothing could be learned. Raise one.")
        factors = [key for key in weights or {} if self._terms.get(str(key).lower(), Term(None)).role == FACTOR]
        if factors and not self.weights["progress"]:
            raise InputError(f"{factors[0]} only scales progress in {self.preset}, and that has weight 0. Raise it.")
        self._lingering = [name for name, term in self._terms.items() if term.lingers]
        self.late = {name: self._terms.pop(name).weight for name in LATE_TERMS if name in self._terms}
        self.names = list(self._terms)
        self.own = [name for name in self.names if name not in {**chosen.terms, **self.models}]  # the user's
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
                "file.py:function, or a run of train reward-model."
            )
        if self.preset == MODELS_ALONE:
            raise InputError(
                f"a reward model keeps the weights that it was trained with, so {name}'s would do nothing. Give that "
                "to train reward-model, or add the true score with --preset pdms."
            )
        if name not in self._terms or self._terms[name].role == GATE:
            cause = "multiplies by 0 when it fails" if name in self._terms else "has no part"
            raise InputError(f"{name} {cause} in {self.preset}, so a weight would do nothing. Weigh {usable}.")
        return name

    def _add_model(self, path: Path) -> str:
        if not self.one_shot or self.two_stages:
            raise InputError(
                f"{path.parent} scores one whole plan, so it has no part in {self.preset}. Use grpo, with no preset."
            )
        name, metric = str(path.parent), str(read_config(path, MODEL_KIND).get("preset"))
        self.models[name], self._terms[name] = path, Term(name)
        self.metric = metric if self.metric == MODELS_ALONE else self.metric
        return name

    def _add(self, key: str | Callable[[Telemetry], Any]) -> str:
        name = absolute_spec(key) if isinstance(key, str) else getattr(key, "__name__", "custom")
        if name in self._terms:
            raise InputError(f"two reward terms are named {name}. Rename your function.")
        function = load_named(key, "reward term") if isinstance(key, str) else key
        self._terms[name] = Term(_guarded(name, function))
        return name

    def memory(self, rows: int) -> Array:
        """What `compute` keeps for each row. Zero a row when its episode ends, and copy it with a fork."""
        return np.zeros((rows, len(self._lingering) + bool(self.late), 2))  # the last pair is for the semantic terms

    def compute(self, step: Telemetry, memory: Array) -> Array:
        """(B, K) the terms of one step, without the `late` ones."""
        values = {name: term.value(step) for name, term in self._terms.items()}
        for name, (shortfall, left) in zip(self._lingering, memory.transpose(1, 2, 0)):
            left[:] = np.where(values[name] < 1.0, self._terms[name].lingers, np.maximum(left - 1, 0))
            shortfall[:] = np.maximum(shortfall, 1.0 - values[name]) * (left > 0)
            values[name] = 1.0 - shortfall
        return np.array(list(values.values()), float).T

    def failed(self, step: Telemetry) -> Array:
        """(B,) the episode terminates here."""
        return np.any([step.at_fault, np.abs(step.offset) > _LOST, *(getattr(step, one) for one in self._endings)], 0)

    def compute_own(self, step: Telemetry) -> Array:
        """(B, len(own)) the user's terms alone."""
        return np.array([self._terms[name].value(step) for name in self.own]).T

    def of_sub_scores(self, parts: Mapping[str, Array], own: Array | None = None) -> Array:
        """(..., K) in one shot. `own` (..., len(own)) has the user's terms."""
        terms = np.stack([parts[term.value] for name, term in self._terms.items() if name not in self.own], axis=-1)
        return terms if own is None else np.concatenate([terms, own], axis=-1)

    def contributions(self, terms: Array) -> dict[str, Array]:
        """What each term adds to the reward. Factors and gates add nothing, and scale the others."""
        values, roles = dict(zip(self.names, np.moveaxis(terms, -1, 0))), self._terms.items()
        scale = math.prod(values[name] ** term.weight for name, term in roles if term.role in (FACTOR, GATE))
        found = {name: term.weight * values[name] for name, term in roles if term.role in (ADDED, MEAN)}
        means = {name: term.weight for name, term in roles if term.role == MEAN}
        for name in means or {"progress"} & set(found):
            found[name] = found[name] * scale / (sum(means.values()) or 1.0)
        return found

    def total(self, terms: Array) -> Array:
        """(...) the reward."""
        return np.asarray(sum(self.contributions(terms).values()))

    def metrics(self, terms: Array) -> dict[str, float]:
        """The means to log: of the reward, of each term, and of what each adds to the reward."""
        added = {f"weighted/{short_name(name)}": float(one.mean()) for name, one in self.contributions(terms).items()}
        means = zip(self.names, terms.reshape(-1, len(self.names)).mean(0).tolist())
        return {"reward/total": sum(added.values()), **{f"reward/{short_name(k)}": mean for k, mean in means}, **added}

    def importance(self, name: str) -> float:
        """A term's weight where terms are normalised apart. A gate counts as much as all the others."""
        return self.weights.get(name, sum(self.weights.values()))


def short_name(name: str) -> str:
    """For logs."""
    return Path(name.rpartition(":")[2]).name


def model_file(key: Any, base: PathLike = "") -> Path | None:
    """The reward model that a weight's key names, by its run's folder or its file. A term's name is no folder."""
    if callable(key) or str(key).strip().lower() in TERMS + LATE_TERMS:
        return None
    path = Path(os.path.abspath(Path(base, os.path.expanduser(key))))
    path = path if path.name == REWARD_MODEL else path / REWARD_MODEL
    return path if os.path.isfile(path) else None


def checked_weight(name: str, weight: Any) -> float:
    number = isinstance(weight, (int, float, np.number)) and not isinstance(weight, bool)
    if not (number and math.isfinite(weight) and 0 <= weight <= MAX_WEIGHT):
        raise InputError(
            f"the weight of {name} must be a finite number from 0 to {MAX_WEIGHT:g}, not {weight!r}. "
            "A weight is an importance: penalties have their sign already."
        )
    return float(weight)


def named_weights(owner: str, usual: Mapping[str, float], given: Mapping[Any, float]) -> dict[str, float]:
    """For an algorithm that has terms of its own."""
    weights = dict(usual)
    for key, weight in given.items():
        if (name := str(key).strip().lower().replace("-", "_")) not in weights:
            raise unknown_name(f"{owner} has no reward term", key, weights)
        weights[name] = checked_weight(name, weight)
    if not any(weights.values()):
        raise InputError("these weights make every reward 0, so nothing could be learned. Raise one.")
    return weights


def _guarded(name: str, function: Callable[[Telemetry], Any]) -> Callable[[Telemetry], Array]:
    def term(step: Telemetry) -> Array:
        try:
            with _USERS_CODE:
                values = np.asarray(to_numpy(function(Telemetry._make(map(np.array, step)))), float)
        except Exception as error:
            raise InputError(f"the reward term {name} raised {describe(error)}. Fix it.") from error
        if values.shape != step.speed.shape or not np.isfinite(values).all():
            found = f"shape {values.shape}" if values.shape != step.speed.shape else "NaN or infinity"
            raise InputError(f"the reward term {name} gave {found}. It must give a finite number for each row.")
        return values

    return term
