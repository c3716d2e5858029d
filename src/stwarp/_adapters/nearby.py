"""Which of a reference's cells, spots, polygons or pixels lies under each aligned cell. -1 stands for none."""

import numpy as np
import shapely
from scipy.spatial import cKDTree

from stwarp._adapters.sides import Side
from stwarp._values.image import Image

_CELL_REACH = 3.5  # spacings
_SPOT_REACH = 0.72  # of the pitch; the corner of a square bin
_POINTS_AT_ONCE = 1 << 20
_TILES = 256  # a side; 16-bit numbers are sorted in linear time


def rows_by_place(xy: np.ndarray) -> np.ndarray:
    """The rows that have a position, tile by tile. A tree answers scattered points several times more slowly."""
    rows = np.flatnonzero(np.isfinite(xy).all(axis=1))
    if len(rows) < _TILES**2:
        return rows
    tiles = np.zeros(len(rows), np.uint16)
    for values in (xy[rows, 0], xy[rows, 1]):
        low, high = np.quantile(values[:: len(rows) // 1000], [0.005, 0.995])
        tiles = tiles * _TILES + np.interp(values, [low, high], [0, _TILES - 1]).astype(np.uint16)
    return rows[np.argsort(tiles, kind="stable")]


def nearest_points(xy: np.ndarray, reference: Side, reach: float | None = None) -> np.ndarray:
    usable, rows, found = rows_by_place(reference.xy), rows_by_place(xy), np.full(len(xy), -1)
    reach = reach or reference.spacing * (_SPOT_REACH if reference.is_lattice else _CELL_REACH)
    tree = cKDTree(reference.xy[usable], balanced_tree=False)
    found[rows] = np.append(usable, -1)[tree.query(xy[rows], distance_upper_bound=reach, workers=-1)[1]]
    return found


def smallest_polygons(xy: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    """Of nested polygons, the innermost."""
    areas, rows, found = shapely.area(geometry), rows_by_place(xy), np.full(len(xy), -1)
    order = np.flatnonzero(areas > 0)
    order = order[np.argsort(-areas[order], kind="stable")]
    polygons = geometry[order]
    shapely.prepare(polygons)
    tree, rank = shapely.STRtree(polygons), np.full(len(xy), -1)
    for start in range(0, len(rows), _POINTS_AT_ONCE):
        part = rows[start : start + _POINTS_AT_ONCE]
        point, polygon = tree.query(shapely.points(xy[part]))
        inside = shapely.intersects_xy(polygons[polygon], *xy[part[point]].T)
        np.maximum.at(rank, part[point[inside]], polygon[inside])
    found[rank >= 0] = order[rank[rank >= 0]]
    return found


def pixels_under(xy: np.ndarray, image: Image) -> tuple[np.ndarray, np.ndarray]:
    """The values under the positions that are on the image, and each position's row among those."""
    index = np.rint(image._from_pixels.inverse(xy))
    inside = ((index >= 0) & (index < image.array.shape[1::-1])).all(axis=1)
    columns, rows = index[inside].astype(int).T
    if not inside.any():
        values = np.zeros((0, *image.array.shape[2:]), image.array.dtype)
    else:
        values = image.array.vindex[rows, columns].compute() if image._is_lazy else image.array[rows, columns]
    return values, np.where(inside, np.cumsum(inside) - 1, -1)
