"""Whether two results are of the same scene, also if they come from different processors.

numpy's last bits depend on the processor's vector instructions, and so does a scene's exact hash. A `record` is what a
run or a board keeps of a scene: its `source`, its `hash` and, since release 0.2, its `rounded_hash`.
"""

from __future__ import annotations

import hashlib
import json
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from driving.scene.files import flatten, hash_of_parts, scene_hash
from driving.scene.scene import Scene
from driving.support.arrays import Array

Record = Mapping[str, Any]
_OFFSET = 0.3183  # keeps round numbers away from the edges between two thousandths
_hashes: weakref.WeakKeyDictionary[Scene, dict[str, str]] = weakref.WeakKeyDictionary()


def rounded_hash(scene: Scene) -> str:
    """Of all that `scene_hash` reads, in thousandths of each unit."""
    return _rounded_hash(*flatten(scene))


def _rounded_hash(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    plain = json.loads(json.dumps(header), parse_float=lambda text: _thousandths(float(text)))
    digest = hashlib.sha256(json.dumps(plain, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        if array.dtype.kind == "f":
            array = _thousandths(array.astype(float, copy=False))
            array[np.isnan(array)] = np.nan  # a NaN's sign varies too
        digest.update(f"{name}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _thousandths(values: Any) -> Any:
    return np.floor(1000.0 * values + _OFFSET)


def hashes_of(scene: Scene) -> dict[str, str]:
    if scene not in _hashes:
        parts = flatten(scene)
        _hashes[scene] = {"hash": hash_of_parts(*parts), "rounded_hash": _rounded_hash(*parts)}
    return dict(_hashes[scene])


def remember_hashes(scene: Scene, hashes: Mapping[str, str]) -> None:
    """Those that `hashes_of` gave when the scene was stored."""
    _hashes[scene] = {key: hashes[key] for key in ("hash", "rounded_hash")}


def same_scene(first: Record, second: Record) -> bool:
    if first["hash"] == second["hash"]:
        return True
    if "rounded_hash" in first and "rounded_hash" in second:
        return bool(first["rounded_hash"] == second["rounded_hash"])
    return _is_of_a_suite(first) and first["source"] == second.get("source")


def expected_hash(record: Record) -> str | None:
    """One of the hashes that the scene must have when it is loaded from its source again."""
    return record.get("rounded_hash") or (None if _is_of_a_suite(record) else record.get("hash"))


def has_hash(scene: Scene, expected: str) -> bool:
    return expected == rounded_hash(scene) or expected == scene_hash(scene)


def _is_of_a_suite(record: Record) -> bool:
    """Such a scene is read from no file, and a suite's version never changes, so its source says all."""
    return bool(record.get("source", {}).get("stamp") == "")
