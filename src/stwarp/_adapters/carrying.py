"""Taking a fit to tables of points and to shapes."""

from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import contourpy
import numpy as np
import pandas as pd
import shapely
from scipy import ndimage

from stwarp._adapters.regions import region_columns
from stwarp._adapters.sides import positions_in
from stwarp._atlas.atlas import Atlas
from stwarp._files.polygons import is_from_qupath
from stwarp._values.resampling import canvas_over
from stwarp._values.steps import Linear
from stwarp._values.transform import Transform

_OUTLINE_PIXELS = 700


def short_key(key: str) -> str:
    """What follows a name in the results of `key_added`: "aligned" for "spatial_aligned"."""
    return key.removeprefix("spatial_")


def position_names(key: str, ndim: int, is_atlas: bool) -> list[str]:
    """The columns that hold `obsm[key]` in a flat table."""
    return (
        [f"{key}_{axis}" for axis in ("ap", "dv", "ml")]
        if is_atlas
        else [f"{a}_{short_key(key)}" for a in "xyz"[:ndim]]
    )


class Carrier:
    """Adds the mapped positions to a table, and the overlap or the atlas's regions."""

    def __init__(
        self, transform: Transform, key: str, atlas: Atlas | None = None, columns: Sequence[str] | None = None
    ) -> None:
        self.transform, self.key, self.atlas, self.columns, self._name = transform, key, atlas, columns, uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._name  # or dask would hash the whole atlas

    def __call__(self, part: pd.DataFrame) -> pd.DataFrame:
        if "geometry" in part:
            before = shapely.get_coordinates(shapely.point_on_surface(part["geometry"].to_numpy()))
        else:
            before = positions_in(part if self.columns is None else part[list(self.columns)], "the table")
        after, ndim = self.transform.apply(before), self.transform.dimensions[1]
        added: dict[str, Any] = dict(zip(position_names(self.key, ndim, ndim == 3), after.T, strict=True))
        if self.transform._target_tissue is not None:
            added[f"{self.key}_overlap"] = self.transform._target_tissue(after)
        if self.atlas is not None:
            name = f"{self.key}_region"
            regions = region_columns(self.atlas.ids_at(after), self.atlas, name)[0]
            # Partitions must agree on their categories.
            added[name] = regions[name].set_categories(self.atlas.structures["acronym"].unique())
            added[f"{name}_id"] = regions[f"{name}_id"]
        return part.assign(**added)

    def over(self, table: Any) -> Any:
        """A pandas table at once, and a dask one lazily."""
        return self(table) if isinstance(table, pd.DataFrame) else table.map_partitions(self, meta=self(table._meta))


def carried_geometry(geometry: np.ndarray, transform: Transform) -> np.ndarray:
    """Long edges are divided, so that they can bend. Polygons come out valid."""
    if not transform.is_linear:
        geometry, longest = geometry.copy(), transform._size / 200
        left, top, right, bottom = shapely.bounds(geometry).T
        is_wide = np.hypot(right - left, bottom - top) > longest
        geometry[is_wide] = shapely.segmentize(geometry[is_wide], longest)
    moved = shapely.transform(geometry, transform.apply)
    broken = ~shapely.is_valid(moved) & ~shapely.is_missing(moved)
    moved[broken] = shapely.make_valid(moved[broken], method="structure", keep_collapsed=False)
    return moved


def carried_shapes(shapes: Any, transform: Transform) -> Any:
    """A copy of a table with a column "geometry". A circle's radius follows the local change of area."""
    geometry, moved = shapes["geometry"].to_numpy(), shapes.copy()
    moved["geometry"] = carried_geometry(geometry, transform)
    if "radius" in shapes:
        is_circle, gain = shapely.get_type_id(geometry) == shapely.GeometryType.POINT, np.ones(len(shapes))
        gain[is_circle] = np.sqrt(transform.weights(shapely.get_coordinates(geometry[is_circle])))
        moved["radius"] = shapes["radius"] * gain
    return moved


def carried_features(features: list[dict[str, Any]], transform: Transform) -> list[dict[str, Any]]:
    """GeoJSON features. QuPath's are in an image's pixels, and come out in the target's if that is an image too."""
    if is_from_qupath(features):
        ends = (transform._source_tissue, transform._target_tissue)
        source, target = (Linear(tissue.from_annotations if tissue else np.eye(3)) for tissue in ends)
        transform = Transform((source, *transform._steps, target.inverse))
    moved = [{name: value for name, value in feature.items() if name != "bbox"} for feature in features]
    for name in ("geometry", "nucleusGeometry"):
        having = [feature for feature in moved if feature.get(name)]
        geometry = np.array([shapely.geometry.shape(feature[name]) for feature in having], object)
        for feature, shape in zip(having, carried_geometry(geometry, transform), strict=True):
            feature[name] = shape.__geo_interface__
    return moved


def region_outlines(transform: Transform, atlas: Atlas, key: str) -> pd.DataFrame:
    """A row for each region that a section passes through, with its `geometry` in the section's positions."""
    assert transform._source_tissue is not None
    xy = transform._probes(10**6)
    span = np.ptp(xy, axis=0).max()
    canvas = canvas_over(np.r_[xy - 0.02 * span, xy + 0.02 * span], span / _OUTLINE_PIXELS)
    ids = atlas.annotate(transform, canvas).array * (transform._source_tissue(canvas._centres()) > 0.1)
    present, codes = np.unique(np.pad(ids, 1), return_inverse=True)
    codes, outlines = codes.reshape(np.add(ids.shape, 2)), []
    for code, (rows, columns) in enumerate(ndimage.find_objects(codes), start=1):
        window = codes[rows.start - 1 : rows.stop + 1, columns.start - 1 : columns.stop + 1] == code
        parts = zip(
            *contourpy.contour_generator(z=window.astype(float), fill_type="OuterOffset").filled(0.5, 2), strict=True
        )
        corner = np.array([columns.start, rows.start]) - 2
        rings = [np.split(canvas._from_pixels(points + corner), ends[1:-1]) for points, ends in parts]
        outlines.append(shapely.MultiPolygon([(outer, holes) for outer, *holes in rings]))
    labels = region_columns(present[1:].astype(np.int64), atlas, f"{key}_region")[0]
    colors = atlas.structures["color"].reindex(present[1:], fill_value="#808080").to_numpy(object)
    table = pd.DataFrame({"geometry": outlines, **labels, f"{key}_region_color": colors})
    return table.astype({f"{key}_region": object, f"{key}_region_name": object})
