"""The contact sheet: a few rows of each kind, drawn from what their shards hold."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from PIL import Image, ImageDraw

from driving.augment.folder import PATH_KEY
from driving.augment.pictures import IMAGE
from driving.augment.reading import read_shard
from driving.augment.settings import CROSS_AGENT, KINDS
from driving.geometry.boxes import corners
from driving.geometry.poses import to_local
from driving.geometry.vehicle import Vehicle
from driving.scene.tracks import AgentKind, SignalState
from driving.simulators.vector.segments import CROSSWALK_EDGE, ROAD_EDGE, STOP_LINE
from driving.support.arrays import Array
from driving.support.png import encode_png

_ACROSS = 4  # rows of each kind
_WIDTH, _HEIGHT, _CAPTION, _GAP = 280, 150, 16, 4  # pixels
_SCALE, _BEHIND = 4.5, 14.0  # pixels a metre, and metres shown behind the ego
_DOT_SPACING = 1.5  # m along the logged path
_SMOOTHING = 3  # drawn this many times larger, and shrunk
_PAPER, _INK = (255, 255, 255), (30, 30, 30)
_GROUND, _LANE, _EDGE, _RED = (243, 243, 240), (200, 200, 200), (90, 90, 90), (214, 39, 40)
_AGENT, _WALKER, _EGO, _PAST, _TARGET = (150, 160, 175), (230, 140, 30), (31, 90, 180), (130, 170, 225), (20, 150, 70)


def contact_sheet(folder: Path, entries: Sequence[Mapping[str, Any]]) -> bytes:
    """A PNG with a line for each kind."""
    lines = [tiles for kind in KINDS if (tiles := [_tile(*found) for found in _some_rows(folder, entries, kind)])]
    height = max(tile.height for line in lines for tile in line) + _GAP
    sheet = Image.new("RGB", (_ACROSS * (_WIDTH + _GAP) - _GAP, len(lines) * height - _GAP), _PAPER)
    for y, line in enumerate(lines):
        for x, tile in enumerate(line):
            sheet.paste(tile, (x * (_WIDTH + _GAP), y * height))
    return encode_png(np.asarray(sheet))


def _some_rows(folder: Path, entries: Sequence[Mapping[str, Any]], kind: str) -> list[tuple[dict[str, Any], Array]]:
    """Rows and their logged paths, from scenes spread over the dataset, at moments spread over their drives."""
    having, rows = [entry for entry in entries if entry["rows"].get(kind)], []
    for n in range(_ACROSS if having else 0):
        for name in having[n * len(having) // _ACROSS]["shards"]:
            found = np.flatnonzero(pc.equal(read_shard(folder / name, ["kind"])["kind"], kind).to_numpy())
            if len(found):
                shard = read_shard(folder / name)
                (row,) = shard.slice(found[len(found) * (n + 1) // (_ACROSS + 2)], 1).to_pylist()
                rows.append((row, _logged_path(row, shard.schema.metadata)))
                break
    return rows


def _logged_path(row: Mapping[str, Any], metadata: Mapping[bytes, bytes]) -> Array:
    """(n, 2) evenly spaced points in the row's ego frame. A shard of an earlier version has none."""
    if row["kind"] == CROSS_AGENT:  # the shard's path is the ego's, and this vehicle's is in the row
        points = np.array([pose[:2] for pose in (*row["ego_history"], *row["target"])])
    elif PATH_KEY.encode() in metadata:
        points = to_local(json.loads(metadata[PATH_KEY.encode()]), np.array(row["state"]))
    else:
        return np.zeros((0, 2))
    arcs = np.append(0.0, np.cumsum(np.hypot(*np.diff(points, axis=0).T)))
    return np.column_stack([np.interp(np.arange(0.0, arcs[-1], _DOT_SPACING), arcs, column) for column in points.T])


def _tile(row: Mapping[str, Any], path: Array) -> Image.Image:
    parts = [plan_view(row, (_WIDTH, _HEIGHT), _SCALE, path)]
    if first := next((name for name in row if name.startswith(IMAGE)), None):
        image = Image.open(io.BytesIO(row[first][-1]["bytes"])).convert("RGB")
        image.thumbnail((_WIDTH, _WIDTH))
        parts.insert(0, image)
    tile, y = Image.new("RGB", (_WIDTH, _CAPTION + sum(part.height for part in parts)), _PAPER), _CAPTION
    for part in parts:
        tile.paste(part, ((_WIDTH - part.width) // 2, y))
        y += part.height
    left, yaw = row["perturbation"]["left"], np.degrees(row["perturbation"]["yaw"])
    detail = f"{left:+.1f} m, {yaw:+.0f} deg" if left or yaw else row["failure"] or f"at {row['time']:g} s"
    ImageDraw.Draw(tile).text((2, 2), f"{row['kind']}: {detail}", _INK)
    return tile


def plan_view(row: Mapping[str, Any], size: tuple[int, int], scale: float, dots: Array | None = None) -> Image.Image:
    """A row from above, with the ego heading right: its past in blue, its target in green, a rejected one in red.

    `scale` is in pixels a metre, and `dots` (n, 2+) are points to mark, in the ego frame.
    """
    image = Image.new("RGB", (size[0] * _SMOOTHING, size[1] * _SMOOTHING), _GROUND)
    pen = ImageDraw.Draw(image)

    def pixels(points: Array) -> list[float]:
        return (_SMOOTHING * ((points[:, :2] * (1, -1) + (_BEHIND, 0.0)) * scale + (0, size[1] / 2))).ravel().tolist()

    def line(points: Array, colour: tuple[int, int, int], width: int = 1) -> None:
        pen.line(pixels(points), colour, width * _SMOOTHING, joint="curve")

    for x, y, dx, dy, kind, _, _, signal in sorted(row["segments"], key=lambda segment: segment[4]):
        colour = _RED if signal == SignalState.RED else _EDGE if kind == ROAD_EDGE or kind >= STOP_LINE else _LANE
        if kind:
            line(np.array([[x, y], [x + dx, y + dy]]), _WALKER if kind == CROSSWALK_EDGE else colour)
    for x, y, cos, sin, _, _, length, width, kind, present in row["agents"]:
        if present:
            outline = corners(np.array([x, y, np.arctan2(sin, cos)]), length, width)
            pen.polygon(pixels(outline), _AGENT if kind == AgentKind.VEHICLE else _WALKER)
    vehicle = Vehicle(**row["vehicle"])
    line(np.array(row["ego_history"]), _PAST, 2)
    pen.polygon(pixels(corners(vehicle.centres(np.zeros(3)), vehicle.length, vehicle.width)), _EGO)
    for poses, colour in ((row["rejected_target"], _RED), (row["target"], _TARGET)):
        if poses is not None:
            line(np.array([[0.0, 0.0, 0.0], *poses]), colour, 2)
    for x, y in np.reshape([] if dots is None else pixels(dots), (-1, 2)).tolist():
        pen.ellipse((x - _SMOOTHING, y - _SMOOTHING, x + _SMOOTHING, y + _SMOOTHING), _INK)
    return image.reduce(_SMOOTHING)
