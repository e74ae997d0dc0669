"""What a training run depends on beside its settings: its scenes' files, and the user's code with what that reads."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from driving.models.scorer_names import scorer_file
from driving.planners.tracked import named_files
from driving.planners.wrappers.records import BaseSpec
from driving.scenarios.loading import files_behind
from driving.scenarios.refs import SceneRef
from driving.support.cluster.sources import imported_files
from driving.support.code_hash import code_hash
from driving.support.errors import InputError
from driving.support.file_reads import State, weights_in
from driving.support.files import text_hash
from driving.support.plugins import source_of
from driving.training.config import TrainConfig


class RunInputs:
    """`hashes` stand for the list of scenes, and for code that was given as an object.

    `files` are a dataset's shards, and `models` the names of pretrained models.
    """

    def __init__(
        self, config: TrainConfig, network: str, sources: Sequence[Any], files: Sequence[Path], models: Sequence[str]
    ) -> None:
        self._config, self.reads, self._pretrained, model = config, config.reads, models, config.model
        self._refs = [source for source in sources if isinstance(source, SceneRef)]
        self._shards = [path.absolute() for path in files]
        maker = type(model.network) if isinstance(model.network, nn.Module) else model.network
        self._planner = model.base or BaseSpec(model.teacher, model.teacher_args)
        given = [*filter(callable, config.weights), self._planner.planner, maker]
        # A class's own file may be the script that sets `steps`, so only its code counts.
        named = [one for one in (*config.reward.weights, self._planner.planner) if isinstance(one, str)]
        self._named = [one for one in named + [network] * (maker is None or isinstance(maker, str)) if ":" in one]
        listed = [(ref.id, ref.settings) for ref in self._refs] + [path.name for path in self._shards]
        self.hashes = {"its list of scenes": text_hash(json.dumps(listed))}
        for one in (one for one in given if one is not None and not isinstance(one, str)):
            self.hashes[f"the code of {getattr(one, '__name__', type(one).__name__)}"] = code_hash(one)

    def files(self, known: Container[str]) -> dict[str, State]:
        """As they are now, less those that are `known` to be unchanged."""
        planner, arguments, _ = self._planner
        for path in (*files_behind(self._refs), *self._shards, *self._models(), *self._code()):
            if str(path) not in known:
                self.reads.note(path)
        return {**(named_files(planner, arguments) if planner else {}), **self.reads.take()}

    def _code(self) -> Iterator[Path]:
        """Modules that this process had imported before are not read again."""
        for source in filter(None, map(source_of, self._named)):
            yield from imported_files(source)

    def _models(self) -> Iterator[Path]:
        semantics, late = self._config.reward.semantics, self._config.reward.late
        yield from self._config.reward.models.values()
        for name in [semantics.scorer, semantics.vlm] * bool(late) + [*self._pretrained]:
            yield from map(Path, weights_in(name))
        with contextlib.suppress(InputError):
            yield from filter(None, [scorer_file(semantics.scorer)] if late else [])
