"""`hard:RUN` as SCENES: fresh draws of a run's worst scenes, among ordinary ones."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from driving.support.errors import InputError

SIZE = 400  # unless --limit says otherwise
_NAME = re.compile(r"hard(\d{1,9})?:(.+)", re.IGNORECASE | re.DOTALL)
# The first that a scene has counts.
_FULL = {"driving_score": 100.0, "pseudo_epdms": 1.0, "chained_cls": 1.0, "pdms": 1.0, "epdms": 1.0}
_GOOD_ENOUGH, _WORST_SHARE = 0.9, 0.25


class HardCases(NamedTuple):
    percent: int  # of the scenes that are hard
    run: Path

    def __str__(self) -> str:
        return f"hard{self.percent}:{self.run}"

    def is_hard(self, number: int) -> bool:
        """Evenly, from the first on."""
        return number * self.percent % 100 < self.percent


def hard_cases(name: str) -> HardCases | None:
    if not (found := _NAME.fullmatch(name)):
        return None
    if not 1 <= (percent := int(found[1] or 50)) <= 100:
        raise InputError(f"{name} asks for {percent}% of hard cases. Give 1 to 100, as in hard80:runs/mine.")
    return HardCases(percent, Path(found[2]).expanduser().absolute())


def worst_of(entries: Sequence[Mapping[str, Any]], run: Path) -> list[Mapping[str, Any]]:
    """Those under 90% of the full score, worst first, and at most a quarter of all."""
    shares = [
        next((entry["scores"][key] / full for key, full in _FULL.items() if key in entry["scores"]), 1.0)
        for entry in entries
    ]
    order = sorted((n for n, share in enumerate(shares) if share < _GOOD_ENOUGH), key=shares.__getitem__)
    if not order:
        raise InputError(
            f"{run} has no hard cases: every scene has 90% of its score. Run more scenes, or other traffic."
        )
    return [entries[n] for n in order[: max(round(_WORST_SHARE * len(entries)), 1)]]
