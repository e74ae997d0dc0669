"""The PLY file of 3D Gaussian Splatting, which viewers and other tools share."""

from __future__ import annotations

from pathlib import Path
from typing import IO

import numpy as np

from driving.rasterizer.splats.compressed_ply import decompress
from driving.rasterizer.splats.gaussians import Gaussians
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line
from driving.support.files import write_atomically

MAX_GAUSSIANS = 50_000_000

_LONGEST_HEADER = 1000  # lines
_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_TYPES = {"float": "f4", "double": "f8", "uchar": "u1", "char": "i1", "ushort": "u2", "short": "i2", "uint": "u4"}
_TYPES |= {"int": "i4", **{np.dtype(code).name: code for code in (*_TYPES.values(), "i4", "f2")}}


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{number}" for number in range(count)]


def write_ply(path: Path, gaussians: Gaussians) -> None:
    means, log_scales, quaternions, logits, harmonics = gaussians
    # Viewers expect degree 3, channel by channel.
    rest = np.pad(harmonics, [(0, 0), (0, 16 - harmonics.shape[1]), (0, 0)])[:, 1:].transpose(0, 2, 1).reshape(-1, 45)
    names = ["x", "y", "z", "nx", "ny", "nz", *_numbered("f_dc", 3), *_numbered("f_rest", 45), "opacity"]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(means)}"]
    header += [f"property float {name}" for name in (*names, *_numbered("scale", 3), *_numbered("rot", 4))]
    table = np.column_stack([means, 0 * means, harmonics[:, 0], rest, logits, log_scales, quaternions])
    write_atomically(path, "\n".join([*header, "end_header", ""]).encode() + table.astype("<f4").tobytes())


def read_ply(path: Path) -> Gaussians:
    """float32, with the lowest degree that loses nothing. Gaussians that are not finite are left out."""
    try:
        with path.open("rb") as file:
            columns = _read_vertices(file, path.stat().st_size)
    except (OSError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a readable PLY file ({one_line(error)}). Export it again.") from error
    rest = sum(name.startswith("f_rest_") for name in columns)
    groups = [["x", "y", "z"], _numbered("scale", 3), _numbered("rot", 4), ["opacity"], _numbered("f_dc", 3)]
    groups.append(_numbered("f_rest", next((count for count in (0, 9, 24, 45) if count >= rest), 0)))
    if rest > 45:
        raise InputError(f"{path} has spherical harmonics beyond degree 3. Export it with fewer.")
    if missing := [name for group in groups for name in group if name not in columns]:
        raise InputError(
            f"{path} lacks the fields {', '.join(missing[:8])}, so it holds no whole Gaussians. Export it as a "
            "3DGS PLY."
        )
    with np.errstate(all="ignore"):
        table = np.column_stack([columns[name].astype(np.float32) for group in groups for name in group])
    table[:, 10] = table[:, 10].clip(-30, 30)  # some tools write an opacity of 1 as infinity
    table = table[np.isfinite(table).all(1)]
    means, log_scales, quaternions, logits, constant, others = np.split(table, [3, 6, 10, 11, 14], axis=1)
    harmonics = np.hstack([constant[:, None], others.reshape(len(table), 3, others.shape[1] // 3).transpose(0, 2, 1)])
    count = next(count for count in (1, 4, 9, 16) if not harmonics[:, count:].any())
    return Gaussians(*map(np.ascontiguousarray, (means, log_scales, quaternions, logits[:, 0], harmonics[:, :count])))


def _read_vertices(file: IO[bytes], size: int) -> dict[str, Array]:
    if file.readline(16).removeprefix(b"\xef\xbb\xbf").strip().lower() != b"ply":
        raise ValueError("it does not begin with `ply`")
    form = ""
    elements: list[tuple[str, int, list[list[str]]]] = []
    for _ in range(_LONGEST_HEADER):
        keyword, *words = file.readline(4096).decode("latin-1").lower().split() or [""]
        if keyword == "end_header":
            break
        if keyword == "format":
            form = words[0]
        elif keyword == "element":
            elements.append((words[0], int(words[1]), []))
        elif keyword == "property":
            elements[-1][2].append(words)
    else:
        raise ValueError("its header does not end")
    tables: dict[str, dict[str, Array]] = {}
    for name, count, fields in elements:
        if count > MAX_GAUSSIANS:
            raise ValueError(f"it has {count:,} rows, and the limit is {MAX_GAUSSIANS:,}")
        record = np.dtype([(words[1], _ORDERS[form] + _TYPES[words[0]]) for words in fields])
        if not 0 <= count * max(2 * len(fields) - 1 if form == "ascii" else record.itemsize, 1) <= size - file.tell():
            raise ValueError(f"it is too short for its {count} rows")
        if form == "ascii":
            rows = np.array([file.readline().split() for _ in range(count)], float).reshape(count, len(fields))
            columns = dict(zip(record.names or (), rows.T))
        else:
            records = np.frombuffer(file.read(count * record.itemsize), record)
            columns = {field: records[field] for field in record.names or ()}
        if name == "vertex" and "packed_position" not in columns:
            return columns
        tables[name] = columns
    if "vertex" not in tables:
        raise ValueError("it has no vertices")
    return decompress(tables["vertex"], tables["chunk"], tables.get("sh", {}))
