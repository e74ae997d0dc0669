"""Opening one of py123d's Arrow files, with errors that name it.

py123d's `SceneAPI` passes over a damaged file as if the log lacked that modality, builds an object for each box, and
keeps files open and unchanged for the life of the process. So we call the readers beneath it, one file at a time.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from driving.logs.py123d.layout import SYNC, file_of
from driving.scene.camera import rotations
from driving.support.arrays import Array, checked
from driving.support.errors import InputError, UnscorableError, one_line
from driving.support.plugins import require_extra

_LATEST_STAMP = 4e15  # microseconds; sums of two still fit as nanoseconds


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """py123d reports bad content by assertions, and by the errors of the many libraries that it calls."""
    require_extra("py123d", "A py123d log", "py123d")
    try:
        importlib.import_module("py123d.api")
    except ImportError as error:
        raise InputError(f"py123d cannot be imported ({one_line(error, 160)}). See docs/datasets.md.") from error
    if not path.is_file():
        raise InputError(f"{path} is missing, as after a conversion that was cut short. Convert the log again.")
    try:
        yield
    except UnscorableError:
        raise
    except Exception as error:
        if isinstance(error, InputError) and str(path) in str(error):
            raise
        raise InputError(f"{path} is truncated or damaged ({one_line(error, 160)}). Convert it again.") from error


def read_log_metadata(log: Path) -> tuple[Any, list[str]]:
    """py123d's `LogMetadata`, and the modalities that the log was written with."""
    with reading(file_of(log, SYNC)):
        from py123d.api.utils.arrow_helper import open_arrow_schema
        from py123d.api.utils.arrow_metadata_utils import get_metadata_from_arrow_schema
        from py123d.datatypes import LogMetadata

        schema = open_arrow_schema(file_of(log, SYNC))
        about = get_metadata_from_arrow_schema(schema, LogMetadata)
        if not isinstance(about.dataset, str):
            raise ValueError("it names no dataset")
        return about, schema.names


@contextlib.contextmanager
def open_modality(log: Path, key: str) -> Iterator[Modality]:
    with reading(file_of(log, key)):
        yield Modality(file_of(log, key))


class Modality:
    """One file, mapped into memory: a row for each record."""

    def __init__(self, path: Path) -> None:
        from py123d.api.utils.arrow_helper import open_arrow_table

        self.path, self.table = path, open_arrow_table(path)
        self.table.validate()

    def metadata(self) -> Any:
        import msgpack
        from py123d.api.utils.arrow_metadata_utils import get_metadata_from_arrow_schema, resolve_metadata_class

        schema = self.table.schema
        for name in _label_classes(msgpack.unpackb(schema.metadata[b"metadata"], strict_map_key=False)):
            if "." in name and not name.startswith("py123d."):  # py123d would import it
                raise InputError(
                    f"{self.path} takes its labels from {name[:200]!r}, and no module but py123d's is imported for a "
                    "file. Write the log with py123d's default labels."
                )
        return get_metadata_from_arrow_schema(schema, resolve_metadata_class(self.path.stem))

    def column(self, name: str, rows: slice = slice(None)) -> Any:
        """As one Arrow array."""
        chunks = self.table[f"{self.path.stem}.{name}"][rows]
        chunks.validate(full=True)
        return chunks.combine_chunks()

    def stamps(self) -> Array:
        """(n,) nanoseconds."""
        stamps = self.column("timestamp_us").to_numpy().astype(np.int64)
        if not (np.abs(stamps.astype(float)) < _LATEST_STAMP).all() or (np.diff(stamps) < 0).any():
            raise ValueError("its timestamps fall, or are absurdly large")
        return 1000 * stamps

    def entries(self, name: str, rows: slice) -> tuple[Array, Any]:
        """Of a column of lists: (m,) the row of each entry, counted from the first of `rows`, and the m entries."""
        lists = self.column(name, rows)
        lengths = lists.value_lengths().fill_null(0).to_numpy()
        return np.repeat(np.arange(len(lists)), lengths), lists.flatten()


def vectors(entries: Any, width: int) -> Array:
    """(m, width) from Arrow's lists of that fixed size; NaN for one that is null."""
    values = np.full((len(entries), width), np.nan)
    present = entries.is_valid().to_numpy(zero_copy_only=False)
    values[present] = entries.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    return values


def matrices(poses: Any) -> Array:
    """(n, 4, 4) from py123d's poses (n, 7): x, y, z, qw, qx, qy, qz."""
    poses = checked("a pose", poses, float, (None, 7))
    norms = np.linalg.norm(poses[:, 3:], axis=1, keepdims=True)
    if (np.abs(norms - 1) > 0.01).any():
        raise ValueError("a rotation is not a unit quaternion")
    result = np.tile(np.eye(4), (len(poses), 1, 1))
    result[:, :3, :3], result[:, :3, 3] = rotations(poses[:, 3:] / norms), poses[:, :3]
    return result


def _label_classes(metadata: Any) -> Iterator[str]:
    for key, value in metadata.items():
        if isinstance(value, dict):
            yield from _label_classes(value)
        elif str(key).endswith("label_class") and value is not None:
            yield str(value)
