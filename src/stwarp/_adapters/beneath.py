"""The columns of any kind of reference, and the row of it that each aligned cell lies on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import shapely

from stwarp._adapters.features import values_of
from stwarp._adapters.nearby import nearest_points, pixels_under, smallest_polygons
from stwarp._adapters.sides import Side, is_spatialdata
from stwarp._adapters.stored import Stored, aligned_side
from stwarp._adapters.subjects import reference_of
from stwarp._files.polygons import feature_table, is_from_qupath, read_features
from stwarp._values.image import Image
from stwarp._values.steps import Linear


@dataclass(frozen=True)
class Beneath:
    """`rows` is -1 for a cell that lies on nothing."""

    columns: Mapping[str, pd.Series]
    rows: np.ndarray
    uns: Mapping[str, Any] = field(default_factory=dict)


def on_polygons(xy: np.ndarray, polygons: pd.DataFrame, names: list[str]) -> Beneath:
    present = [name for name in polygons if name != "geometry"]
    names = names or [name for name in ("classification", "name") if name in present][:1]
    if lacking := [name for name in names if name not in present]:
        raise KeyError(f"The polygons have no {lacking[0]!r}; they have {present}.")
    columns = {name: polygons[name] for name in names} or {"label": polygons.index.to_series().astype("category")}
    geometry = polygons["geometry"].to_numpy()
    if "radius" in polygons:
        geometry = np.where(
            shapely.area(geometry) > 0, geometry, shapely.buffer(geometry, polygons["radius"].to_numpy())
        )
    # An unlabelled outline within a labelled one hides nothing.
    is_labelled = pd.concat(columns, axis=1).notna().any(axis=1).to_numpy()
    return Beneath(columns, smallest_polygons(xy, np.where(is_labelled, geometry, np.array(None))))


def on_pixels(xy: np.ndarray, image: Image) -> Beneath:
    if image.array.shape[2:] not in ((), (1,)):
        raise ValueError(f"A label image has one channel, and this has {image.array.shape[2]}.")
    values, rows = pixels_under(xy, image)
    values = pd.Series(values.ravel())
    if values.dtype.kind == "f":
        return Beneath({"value": values}, rows)
    return Beneath({"label": values.astype("category").cat.set_categories(np.setdiff1d(values, [0]))}, rows)


def beneath(stored: Stored, reference: Any, names: list[str], element: str | None, layer: str | None) -> Beneath:
    on_tissue = np.asarray(stored.table.obs.get(f"{stored.key}_overlap", 1.0)) >= 0.5
    xy = np.where(on_tissue[..., None], aligned_side(stored).xy, np.nan)
    if isinstance(reference, str | PathLike):
        features, tissue = read_features(reference), stored.transform(stored.library_ids[0], False)._target_tissue
        if tissue is not None and is_from_qupath(features):
            xy = Linear(tissue.from_annotations).inverse(xy)
        reference = feature_table(features)
    if is_spatialdata(reference):
        from stwarp._adapters.spatial.reading import as_reference

        xy, reference = as_reference(xy, reference, stored, element, names, layer)
    if isinstance(reference, Image):
        return on_pixels(xy, reference)
    if isinstance(reference, pd.DataFrame) and "geometry" in reference:
        return on_polygons(xy, reference, names)
    side = reference if isinstance(reference, Side) else reference_of(stored, reference, layer)
    if not names:
        raise TypeError(f"Name what to transfer with `keys`: a gene, or one of {list(side.columns)}.")
    columns = {name: values_of(side, name) for name in names}
    return Beneath(columns, nearest_points(xy, side), getattr(side.data, "uns", {}))
