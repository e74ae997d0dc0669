"""Reading the columns of Parquet and Feather files, with errors that name the file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from driving.support.arrays import Array
from driving.support.errors import InputError, one_line

MAX_ROWS = 20_000_000
_LARGEST_VALUE = 1e6  # m; no city frame reaches it


def read_columns(path: Path, numbers: Sequence[str], texts: Sequence[str] = ()) -> dict[str, Array]:
    """Named columns as arrays. Numbers must be finite."""
    import pyarrow as pa  # a tenth of a second, which generated scenes and stores do without

    try:
        with pa.OSFile(str(path)) as file:
            if path.suffix.lower() == ".parquet":
                import pyarrow.parquet

                table = pyarrow.parquet.ParquetFile(file).read([*numbers, *texts], use_threads=False)
            else:
                import pyarrow.ipc

                table = pyarrow.ipc.open_file(file).read_all()
        table.validate(full=True)
        missing = [name for name in (*numbers, *texts) if name not in table.column_names]
        if missing or table.num_rows > MAX_ROWS:
            raise ValueError(f"it lacks the columns {', '.join(missing)}" if missing else f"over {MAX_ROWS} rows")
        columns = {name: table[name].to_numpy() for name in numbers}
        for name, values in columns.items():
            largest = 2.0**63 if name.endswith("_ns") else _LARGEST_VALUE
            if values.dtype.kind not in "iuf" or not (np.abs(values) < np.array([largest])).all():
                raise ValueError(f"column {name} has a value that is missing, not a number, or absurdly large")
        return {**columns, **{name: np.array(table[name].to_pylist(), str) for name in texts}}
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise InputError(f"{path} is truncated or damaged ({one_line(error, 160)}). Download it again.") from error
