"""The one split into training and validation logs, by a hash of the log's id."""

from __future__ import annotations

import hashlib

from driving.support.errors import InputError

VALIDATION_SHARE = 0.1
_NAMES = {"train": "train", "val": "val", "validation": "val"}


def subset_of(log: str, share: float = VALIDATION_SHARE) -> str:
    """By the log's id alone, so that a log keeps its subset whatever other logs come with it."""
    draw = int.from_bytes(hashlib.sha256(log.encode()).digest()[:4], "little") / 2**32
    return "val" if draw < share else "train"


def checked_subset(subset: str | None) -> str | None:
    if subset is not None and str(subset).lower() not in _NAMES:
        raise InputError(f"--subset must be train or val, not {subset!r}")
    return None if subset is None else _NAMES[subset.lower()]


class EmptySubsetError(InputError):
    @classmethod
    def of(cls, subset: str) -> EmptySubsetError:
        return cls(
            f"none of these logs is in the subset {subset}. One log in ten is in val, by a hash of its id. "
            "Give more logs, or drop --subset."
        )
