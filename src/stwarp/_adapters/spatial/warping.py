"""New elements from old ones and a fit. Points and images stay lazy."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame
from spatialdata import get_pyramid_levels
from spatialdata.models import Image2DModel, Labels2DModel, ShapesModel, get_channel_names
from spatialdata.transformations import Identity, Scale, Sequence, Translation, set_transformation

from stwarp._adapters.carrying import carried_shapes, region_outlines
from stwarp._adapters.spatial.elements import Kind, levels_of, map_into, matrix_into
from stwarp._atlas.atlas import Atlas
from stwarp._values.image import Image
from stwarp._values.resampling import Extent, Fill, blank
from stwarp._values.transform import Transform


def from_own_frame(element: Any, system: str, transform: Transform) -> Transform:
    return Transform((map_into(element, system),)).then(transform)


def only_in(element: Any, systems: dict[str, Any]) -> Any:
    set_transformation(element, systems, set_all=True)
    return element


def _moved_points(transform: Transform, to_depth: np.ndarray, part: pd.DataFrame) -> pd.DataFrame:
    """`to_depth` is the row of the element's matrix that gives z."""
    before = part[["x", "y"]].to_numpy(float)
    x, y = transform.apply(before).T
    depth = {"z": before @ to_depth[:2] + part["z"].to_numpy(float) * to_depth[2] + to_depth[3]} if "z" in part else {}
    return part.assign(x=x, y=y, **depth)


def _warped_raster(element: Any, kind: Kind, transform: Transform, system: str, fill: Fill, **drawing: Any) -> Any:
    levels, is_labels = levels_of(element), kind == "labels"
    fill = 0 if is_labels else fill
    finest = transform.warp_image(levels[0], labels=is_labels, fill=fill, **drawing)
    corner, shape = finest._corners[0], np.array(finest.array.shape[:2])
    placing = Sequence([Scale(list(finest.spacing), ("x", "y")), Translation(corner, ("x", "y"))])
    steps = np.diff(np.log([level.spacing[0] for level in levels]))
    factors = [max(2, round(float(np.exp(step)))) for step in steps]
    factors = [factor for factor, total in zip(factors, np.cumprod(factors), strict=True) if total <= shape.min() // 2]

    def in_order(image: Image) -> Any:
        return image.array if is_labels else image.array.transpose(2, 0, 1)

    model: Any = Labels2DModel if is_labels else Image2DModel
    names = {} if is_labels else {"c_coords": get_channel_names(element)}
    warped = model.parse(in_order(finest), transformations={system: placing}, scale_factors=factors or None, **names)
    # Each coarse level is drawn from the source's own, so that an overview does not read the full image.
    for number, array in enumerate(get_pyramid_levels(warped) if factors else []):
        spacing = np.multiply(finest.spacing, (shape / array.shape[-2:])[::-1])
        canvas = blank(array.shape[-2:], tuple(spacing), tuple(corner + spacing / 2))
        array.data = in_order(transform.warp_image(levels[number], like=canvas, labels=is_labels, fill=fill))
    return warped


def warped_element(
    element: Any,
    kind: Kind,
    system: str,
    transform: Transform,
    new_system: str,
    *,
    like: Image | None = None,
    extent: Extent | None = None,
    fill: Fill = 0,
) -> Any:
    """`transform` starts in `system`. The result lies in `new_system` alone."""
    whole = from_own_frame(element, system, transform)
    if kind == "shapes":
        return only_in(carried_shapes(element, whole), {new_system: Identity()})
    if kind == "points":
        move = partial(_moved_points, whole, matrix_into(element, system)[2])
        return only_in(element.map_partitions(move, meta=move(element._meta)), {new_system: Identity()})
    return _warped_raster(element, kind, whole, new_system, like=like, extent=extent, fill=fill)


def regions_element(fits: dict[str, Transform], atlas: Atlas, key: str, system: str) -> GeoDataFrame | None:
    """The atlas's regions on some sections, which are named in a column "section"."""
    tables = [region_outlines(fit, atlas, key).assign(section=name) for name, fit in fits.items()]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    if table.empty:
        return None
    table = table.astype(dict.fromkeys((f"{key}_region", f"{key}_region_name", "section"), "category"))
    return ShapesModel.parse(GeoDataFrame(table), transformations={system: Identity()})
