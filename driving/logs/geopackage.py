"""The vector layers of a GeoPackage, which is SQLite with a table for each."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from driving.logs.utm import to_utm
from driving.support.arrays import checked
from driving.support.errors import InputError

MAX_FEATURES = 2_000_000

_LONGITUDE_LATITUDE = 4326
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)

# By id: each feature's columns, and its "shape" for shapely.
Layer = dict[Any, dict[str, Any]]


def read_layer(database: sqlite3.Connection, name: str, columns: Sequence[str], epsg: int) -> Layer:
    """The features that have a shape, in the UTM zone `epsg`. A column that the layer lacks is None."""
    found = database.execute(
        "SELECT column_name, organization_coordsys_id, definition FROM gpkg_geometry_columns "
        "JOIN gpkg_spatial_ref_sys USING (srs_id) WHERE table_name = ?",
        (name,),
    ).fetchone()
    if found is None:
        return {}
    shape_column, system, definition = found
    if re.match(r'GEOG(CS|CRS)\["[^"]*WGS.?(19)?84', str(definition)):  # under whatever code
        system = _LONGITUDE_LATITUDE
    if system not in (epsg, _LONGITUDE_LATITUDE):
        raise InputError(f"its layer {name} is in EPSG:{system}, not in EPSG:{_LONGITUDE_LATITUDE} or EPSG:{epsg}")
    present = {row[0] for row in database.execute("SELECT name FROM pragma_table_info(?)", (name,))}
    wanted = ", ".join(f"[{column}]" if column in present else "NULL" for column in (shape_column, *columns))
    rows = database.execute(f"SELECT rowid, {wanted} FROM [{name}] ORDER BY 1 LIMIT {MAX_FEATURES + 1}").fetchall()
    if len(rows) > MAX_FEATURES:
        raise InputError(f"its layer {name} has over {MAX_FEATURES} features")
    with np.errstate(invalid="ignore"):
        shapes = shapely.force_2d(shapely.from_wkb(np.array([_well_known_binary(row[1]) for row in rows], object)))
    checked(f"the layer {name}", shapely.get_coordinates(shapes), float, (None, 2))
    if system != epsg:
        shapes = shapely.transform(shapes, lambda degrees: to_utm(degrees, epsg))
    return {
        row[0]: {"shape": shape, **dict(zip(columns, row[2:]))}
        for row, shape in zip(rows, shapes)
        if shape is not None and not shape.is_empty
    }


def _well_known_binary(blob: bytes | None) -> bytes | None:
    """It follows a header of eight bytes and an envelope."""
    if blob is None:
        return None
    if blob[:2] != b"GP":
        raise InputError("a shape is not in GeoPackage's format")
    return blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :]
