"""How semantic terms are computed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from driving.models.scorer_names import DISTILLED, VIEWS
from driving.models.vlms import SMOL_VLM, require_url
from driving.rewards.semantic.sentences import DANGER, SAFE
from driving.support.errors import InputError, unknown_name

TERMS = ("semantic", "vlm_rl", "drivevlm_rl", "found_rl")
_MOST_SENTENCES, _LONGEST_SENTENCE = 100, 1000


@dataclass(frozen=True)
class Semantics:
    scorer: str = DISTILLED
    view: str | None = None  # the scorer's own
    positive: tuple[str, ...] = SAFE[:1]
    negative: tuple[str, ...] = DANGER[:1]
    range: tuple[float, float] | None = None  # of the contrast; calibrated by default
    top_speed: float = 25 / 3.6  # m/s
    vlm: str = SMOL_VLM
    url: str | None = None
    describe_every: int = 1  # of the frames that pass the gate
    timeout: float = 30.0  # s
    device: str = "cpu"
    synchronous: bool = False
    batch_size: int = 256
    lag: float = 0.5  # s
    shuffled: bool = False


def make_semantics(values: Mapping[str, Any]) -> Semantics:
    defaults, checked = {one.name: one.default for one in fields(Semantics)}, {}
    for given, value in values.items():
        key = str(given).lower().replace("-", "_")
        if key not in defaults:
            raise unknown_name("semantic has no setting", given, defaults)
        checked[key] = None if value is None and defaults[key] is None else _checked(key, value, defaults[key])
    return Semantics(**checked)  # type: ignore[arg-type]


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value)


def _checked(key: str, value: Any, default: Any) -> Any:
    if key == "url":
        require_url(value)
        return value
    if key in ("positive", "negative"):
        value = (value,) if isinstance(value, str) else tuple(value) if isinstance(value, (list, tuple)) else ()
        fits = all(isinstance(one, str) and one.strip() and len(one) <= _LONGEST_SENTENCE for one in value)
        fits = fits and 0 < len(value) <= _MOST_SENTENCES
        wanted = f"a sentence of at most {_LONGEST_SENTENCE} characters, or a list of up to {_MOST_SENTENCES}"
    elif key == "range":
        value, wanted = tuple(value) if isinstance(value, list) else value, "[low, high]"
        fits = isinstance(value, tuple) and len(value) == 2 and all(map(_is_number, value)) and value[0] < value[1]
    elif key == "view":
        value, wanted = str(value).lower(), " or ".join(VIEWS)
        fits = value in VIEWS
    elif isinstance(default, bool):
        fits, wanted = isinstance(value, bool), "true or false"
    elif isinstance(default, str):
        fits, wanted = isinstance(value, (str, Path)) and bool(str(value)), "a name"
        value = str(value) if fits else value
    else:
        wanted = f"a positive {'whole ' * isinstance(default, int)}number"
        fits = _is_number(value) and value > 0 and type(default)(value) == value
        value = type(default)(value) if fits else value
    if not fits:
        raise InputError(f"the semantic setting {key} must be {wanted}, not {str(value)[:200]!r}")
    return value
