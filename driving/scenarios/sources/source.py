"""What all sources of scenes share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, TypeVar

from driving.logs.navsim.splits import Split
from driving.scenarios.refs import SceneRef, Tagged
from driving.scene.scene import Scene
from driving.scene.versions import SUITE_VERSION

T = TypeVar("T")


@dataclass(frozen=True)
class ListOptions:
    other_egos: bool = False
    limit: int | None = None
    seed: int = 0
    maps: Path | None = None
    split: Split = field(default_factory=Split)
    suite_version: int = SUITE_VERSION


class SceneSource(ABC):
    """One kind of SceneRef. An instance serves one listing or one Loader, and may remember what it has read."""

    HAS_TYPES = False  # whether --only may ask for its scenes by their hazards' types

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.logs_found: set[str] = set()  # of NAVSIM's tokens, while they are listed
        self._last: dict[str, tuple[Any, Any]] = {}

    @abstractmethod
    def list(self, path: Path, options: ListOptions) -> Iterator[Tagged]:
        """Its closed-loop scenes, without building them. Raises InputError if the path cannot be read."""

    @abstractmethod
    def load(self, ref: SceneRef) -> Scene: ...

    def label(self, path: Path) -> str:
        """The id under which a path that cannot be read is reported."""
        return path.name

    def log_of(self, ref: SceneRef) -> str:
        """The scene's `log`, without building it where that is possible."""
        return self.remembered("log id", (ref.path, ref.key), lambda: self.load(ref).log)

    def files(self, ref: SceneRef) -> Iterable[Path]:
        """Those that the scene is read from."""
        return [Path(ref.path)]

    def remembered(self, slot: str, key: Any, make: Callable[[], T]) -> T:
        """The last thing made for a slot is kept, since neighbours in a listing mostly share it."""
        last = self._last.get(slot)
        if last is None or last[0] != key:
            last = self._last[slot] = key, make()
        return last[1]
