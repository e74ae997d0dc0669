"""Which polygons hold a point: exact, in a few nanoseconds, on maps of any size.

Each 2 m cell lists the polygons that hold its middle, and the edges that pass through it. A point is in a polygon
if the middle is and an even number of edges lie between the two, or if it is not and an odd number do.
Cells come in tiles of 8 x 8, and empty tiles are not stored.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.pack import Pack, array, number
from driving.geometry.polylines import Polylines
from driving.support.arrays import Array, expand
from driving.support.errors import InputError

CELL = 2.0  # m
MAX_EXTENT = 50_000.0  # m
MAX_CELLS = 50_000_000

# What a polygon counts as. A caller may keep its own roles, and add bits.
DRIVABLE, LANE, JUNCTION, ON_ROUTE = 1, 2, 4, 8


class PolygonGrid(Pack):
    left = number(float)
    bottom = number(float)
    tiles = array(np.int32, 2)  # (rows, columns) the tile's number; tile 0 is empty
    starts = array(np.int32, 1)  # (64 * tiles + 1,) each cell's range of entries
    paved = array(np.uint8, 1)  # (64 * tiles,) the cell lies wholly in one drivable polygon
    entries = array(np.int32, 1)  # by polygon: an edge's first vertex, or ~polygon if it holds the cell's middle
    vertices = array(float, 2)  # (V, 2) closed rings, world frame
    owner = array(np.int32, 1)  # (V,) each vertex's polygon
    offsets = array(np.int32, 1)  # (M + 1,) each polygon's range of vertices
    roles = array(np.uint8, 1)  # (M,)


grid_at = PolygonGrid.opener()


def make_grid(polygons: Polylines, roles: Array) -> PolygonGrid:
    """From open rings of either winding, which may be concave."""
    sizes = np.diff(polygons.offsets)
    closed_sizes = np.where(sizes > 0, sizes + 1, 0)
    owner, rank = expand(closed_sizes)
    vertices = polygons.points[polygons.offsets[owner] + rank % sizes[owner], :2]
    low, high = (vertices.min(0), vertices.max(0)) if len(vertices) else (np.zeros(2), np.zeros(2))
    if (high - low).max() > MAX_EXTENT:
        raise InputError(f"the map spans {(high - low).max():.0f} m, and the limit is {MAX_EXTENT:.0f} m. Crop it.")
    # An odd origin keeps the cells' middles off the edges of maps that are drawn with round numbers.
    origin = low - CELL * np.array([0.5**0.5, np.pi / 5])
    edges = np.flatnonzero(owner[:-1] == owner[1:])
    a, b = (vertices[edges] - origin) / CELL, (vertices[edges + 1] - origin) / CELL
    crossing, edge_row, edge_column = _cells_on_edges(a, b)
    holder, inner_row, inner_column = _cells_inside(a, b, owner[edges])

    row, column = np.concatenate([inner_row, edge_row]), np.concatenate([inner_column, edge_column])
    polygon = np.concatenate([holder, owner[edges[crossing]]])
    entries = np.concatenate([~holder, edges[crossing]])
    columns, rows = ((high - origin) / CELL + 1).astype(int) // 8 + 1
    tiles = np.zeros((rows, columns), np.int32)
    tiles[row >> 3, column >> 3] = 1
    count = int(tiles.sum())
    tiles[tiles > 0] = np.arange(1, count + 1)
    cell = tiles[row >> 3, column >> 3].astype(np.int64) * 64 + (row & 7) * 8 + (column & 7)
    key = cell * len(polygons) + polygon
    order = np.argsort(key, kind="stable")
    key, cell, polygon, entries = key[order], cell[order], polygon[order], entries[order]
    alone = (entries < 0) & (np.diff(key, append=-1) != 0)
    paved = np.zeros(64 * (count + 1), np.uint8)
    paved[cell[alone & (roles[polygon] & DRIVABLE != 0)]] = 1
    return PolygonGrid.build(
        left=origin[0],
        bottom=origin[1],
        tiles=tiles,
        starts=np.concatenate([[0], np.cumsum(np.bincount(cell, minlength=len(paved)))]),
        paved=paved,
        entries=entries,
        vertices=vertices,
        owner=owner,
        offsets=np.concatenate([[0], np.cumsum(closed_sizes)]),
        roles=roles,
    )


def _spans(first: Array, last: Array) -> tuple[Array, Array]:
    """Every integer in each range first..last, with the range that it is in."""
    counts = np.maximum(last - first + 1, 0).astype(np.int64)
    if counts.sum() > MAX_CELLS:
        raise InputError(f"the map's polygons cover more than {MAX_CELLS * CELL**2 / 1e6:.0f} km². Crop it.")
    source, rank = expand(counts)
    return source, first[source].astype(np.int64) + rank


def _cells_on_edges(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """(edge, row, column) of every cell that an edge may touch. Coordinates are in cells."""
    margin = 1e-7
    low, high = np.minimum(a[:, 1], b[:, 1]), np.maximum(a[:, 1], b[:, 1])
    edge, row = _spans(np.floor(low - margin), np.floor(high + margin))
    start, step = a[edge], (b - a)[edge]
    level = step[:, 1] == 0
    rise = np.where(level, 1.0, step[:, 1])
    enter = start[:, 0] + step[:, 0] * np.where(level, 0.0, np.clip((row - margin - start[:, 1]) / rise, 0, 1))
    leave = start[:, 0] + step[:, 0] * np.where(level, 1.0, np.clip((row + 1 + margin - start[:, 1]) / rise, 0, 1))
    piece, column = _spans(np.floor(np.minimum(enter, leave) - margin), np.floor(np.maximum(enter, leave) + margin))
    return edge[piece], row[piece], column


def _cells_inside(a: Array, b: Array, polygon: Array) -> tuple[Array, Array, Array]:
    """(polygon, row, column) of every cell whose middle is inside, by scan lines."""
    low, high = np.minimum(a[:, 1], b[:, 1]), np.maximum(a[:, 1], b[:, 1])
    edge, row = _spans(np.ceil(low - 0.5), np.ceil(high - 0.5) - 1)
    start, step = a[edge], (b - a)[edge]
    x = start[:, 0] + step[:, 0] * (row + 0.5 - start[:, 1]) / step[:, 1]
    order = np.lexsort((x, row, polygon[edge]))
    enter, leave = order[0::2], order[1::2]
    piece, column = _spans(np.ceil(x[enter] - 0.5), np.ceil(x[leave] - 0.5) - 1)
    return polygon[edge[enter[piece]]], row[enter[piece]], column


@inline
def locate(grid: PolygonGrid, x: float, y: float) -> tuple[int, float, float]:
    """The point's cell and that cell's middle. Off the map it is an empty cell."""
    u, v = (x - grid.left) * (1 / CELL), (y - grid.bottom) * (1 / CELL)
    if not (0.0 <= u < 8.0 * grid.tiles.shape[1] and 0.0 <= v < 8.0 * grid.tiles.shape[0]):
        return 0, x, y
    column, row = int(u), int(v)
    cell = grid.tiles[np.uint64(row >> 3), np.uint64(column >> 3)] * 64 + (row & 7) * 8 + (column & 7)
    return cell, grid.left + (column + 0.5) * CELL, grid.bottom + (row + 0.5) * CELL


@inline
def _entries_of(grid: PolygonGrid, cell: int) -> tuple[Any, Any]:
    # Unsigned indices, here and below, spare numba's test for negative ones.
    return np.int64(grid.starts[np.uint64(cell)]), np.int64(grid.starts[np.uint64(cell + 1)])


@inline
def _next_holder(
    grid: PolygonGrid, roles: Array, wanted: int, cursor: int, end: int, x: float, y: float, mx: float, my: float
) -> tuple[int, int]:
    """The next polygon among a cell's entries that has a wanted role and strictly holds the point, or -1."""
    current, crossings = -1, 0
    while cursor < end:
        entry = grid.entries[np.uint64(cursor)]
        polygon = ~entry if entry < 0 else grid.owner[np.uint64(entry)]
        if polygon != current:
            if crossings > 0 and crossings & 1:
                break
            current, crossings = polygon, 0
        cursor += 1
        if not roles[np.uint64(polygon)] & wanted:
            continue
        if entry < 0:
            crossings += 1
            continue
        ax, ay = grid.vertices[np.uint64(entry), 0] - x, grid.vertices[np.uint64(entry), 1] - y
        bx, by = grid.vertices[np.uint64(entry + 1), 0] - x, grid.vertices[np.uint64(entry + 1), 1] - y
        rx, ry = mx - x, my - y
        side = ax * by - ay * bx
        middle_side = (ax - rx) * (by - ry) - (ay - ry) * (bx - rx)
        crossings += ((side > 0.0) != (middle_side > 0.0)) & ((rx * ay > ry * ax) != (rx * by > ry * bx))
        if side == 0.0 and ax * bx + ay * by <= 0.0:
            crossings = -(1 << 40)  # on the outline, which is outside
    return (current if crossings > 0 and crossings & 1 else -1), cursor


@helper
def roles_at(grid: PolygonGrid, roles: Array, wanted: int, x: float, y: float) -> int:
    """Those of the wanted roles that some polygon at the point has."""
    cell, mx, my = locate(grid, x, y)
    cursor, end = _entries_of(grid, cell)
    found = 0
    while cursor < end and found != wanted:
        polygon, cursor = _next_holder(grid, roles, wanted & ~found, cursor, end, x, y, mx, my)
        if polygon >= 0:
            found |= roles[np.uint64(polygon)] & wanted
    return found


@inline
def is_paved(grid: PolygonGrid, x: float, y: float) -> bool:
    """A quick yes for most drivable points. A no says nothing."""
    return grid.paved[np.uint64(locate(grid, x, y)[0])] != 0


@helper
def polygons_at(grid: PolygonGrid, roles: Array, wanted: int, x: float, y: float, out: Array) -> int:
    """Count the polygons of a wanted role at the point, and list as many as fit, in rising order."""
    cell, mx, my = locate(grid, x, y)
    cursor, end = _entries_of(grid, cell)
    count = 0
    while cursor < end:
        polygon, cursor = _next_holder(grid, roles, wanted, cursor, end, x, y, mx, my)
        if polygon >= 0:
            if count < len(out):
                out[count] = polygon
            count += 1
    return count


@kernel
def _list_holders(grid: PolygonGrid, points: Array, counts: Array, out: Array) -> None:
    for i in range(len(points)):
        counts[i] = polygons_at(grid, grid.roles, 255, points[i, 0], points[i, 1], out[i])


def holders(grid: PolygonGrid, points: Array) -> list[list[int]]:
    """For each point (n, 2+), the polygons with any role that hold it."""
    xy, counts, room = np.array(points[:, :2], dtype=np.float64, order="C"), np.zeros(len(points), np.int64), 16
    while True:
        out = np.empty((len(points), room), np.int64)
        _list_holders(grid, xy, counts, out)
        if counts.max(initial=0) <= room:
            return [row[:count] for row, count in zip(out.tolist(), counts.tolist())]
        room = int(counts.max())
