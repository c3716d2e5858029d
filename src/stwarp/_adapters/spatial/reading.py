"""Elements as sides, with positions in a coordinate system."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import dask
import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from spatialdata import SpatialData

from stwarp._adapters.features import values_of
from stwarp._adapters.sides import Element, Side, sampled
from stwarp._adapters.spatial.elements import (
    chosen_elements,
    element_of,
    kind_of,
    levels_of,
    link_of,
    map_into,
    original_names,
    tables_of,
)
from stwarp._adapters.stored import Stored
from stwarp._files.cell_tables import POSITION_COLUMNS
from stwarp._files.tables import plain_name
from stwarp._registration.points import FEWEST_POINTS
from stwarp._values.image import Image
from stwarp._values.reducing import reduced
from stwarp._values.resampling import canvas_around, resample
from stwarp._values.steps import Linear

_IMAGE_SIDE = 1440
_LABEL_CHUNK = 2048


def _label_sums(block: np.ndarray, top: int, left: int) -> pd.DataFrame:
    rows, columns = np.nonzero(block)
    codes, ids = pd.factorize(block[rows, columns])
    sums = {"x": np.bincount(codes, columns + left + 0.5), "y": np.bincount(codes, rows + top + 0.5)}
    return pd.DataFrame({**sums, "pixels": np.bincount(codes)}, index=ids)


def _label_centres(labels: Any) -> pd.DataFrame:
    """A chunk at a time, where spatialdata's own function would load the whole image."""
    pixels = levels_of(labels)[0].array
    pixels = pixels.rechunk(_LABEL_CHUNK) if np.prod(pixels.chunksize) > 4 * _LABEL_CHUNK**2 else pixels
    tops, lefts = (np.cumsum((0, *sizes)) for sizes in pixels.chunks)
    parts = [
        dask.delayed(_label_sums)(block, tops[i], lefts[j]) for (i, j), block in np.ndenumerate(pixels.to_delayed())
    ]
    sums = pd.concat(dask.compute(*parts)).groupby(level=0).sum()
    return sums[["x", "y"]].div(sums["pixels"], axis=0)


def _instances(sdata: SpatialData, element: Element) -> pd.DataFrame:
    """A row for each instance, or for a sample of many unannotated points. `x` and `y` are in the coordinate system."""
    kind, data = kind_of(sdata, element.name), element_of(sdata, element.name)
    if kind == "labels":
        table = _label_centres(data)
    elif kind == "shapes":
        centres = shapely.centroid(data.geometry.to_numpy())
        centres[shapely.is_empty(centres)] = None
        table = pd.DataFrame(data.drop(columns="geometry")).assign(x=shapely.get_x(centres), y=shapely.get_y(centres))
    elif element.table:
        table = data[["x", "y"]].compute()
    else:
        table, genes = sampled(data), data.attrs.get("spatialdata_attrs", {}).get("feature_key")
        table = table.assign(feature_name=table[genes]) if genes in table else table
    others = {plain_name(name) for names in POSITION_COLUMNS for name in names}
    x, y = map_into(data, element.system)(table[["x", "y"]].to_numpy(float)).T
    table = table.drop(columns=[name for name in table if plain_name(name) in others]).assign(x=x, y=y)
    table.attrs = {}
    return table


def _upright(image: Any, to_system: Linear) -> tuple[Image, np.ndarray | None]:
    """A small copy of an image element along the coordinate system's axes, and which of its pixels hold any of it."""
    levels = levels_of(image)
    level = next((level for level in levels[::-1] if max(level.array.shape[:2]) >= _IMAGE_SIDE / 2), levels[0])
    small, linear = reduced(level, _IMAGE_SIDE), to_system.matrix[:2, :2]
    if not (linear[0, 1] or linear[1, 0]) and (linear.diagonal() > 0).all():
        return Image(small.array, tuple(linear @ small.spacing), tuple(to_system(np.array(small.origin)))), None
    turned = resample(small, to_system.inverse, canvas_around(small, to_system), False, np.nan)
    return turned, np.isfinite(turned.array[..., 0])


def _annotated(sdata: SpatialData, elements: Sequence[Element], table: AnnData) -> list[Side]:
    """Sides over one stand-in for the table, which shares its matrices and has the elements' positions."""
    _, region_key, instance_key = link_of(table)
    xy, regions, sides = np.full((table.n_obs, 2), np.nan), table.obs[region_key], []
    stand_in = AnnData(table.X, obs=table.obs, var=table.var, layers=table.layers, obsm={**table.obsm})
    stand_in.uns = {name: colors for name, colors in table.uns.items() if name.endswith("_colors")}
    whole = Side(stand_in, "", library_key=region_key)
    for element in elements:
        rows, centres = np.flatnonzero(regions == element.name), _instances(sdata, element)
        ids, known = table.obs[instance_key].iloc[rows], centres.index
        if not known.is_unique:
            raise ValueError(f"The index of {element.name!r} repeats, so its table's rows cannot be matched to it.")
        found = known.get_indexer(ids)
        found = found if (found >= 0).any() else known.astype(str).get_indexer(ids.astype(str))
        if not (found >= 0).any():
            raise ValueError(f"No id in obs[{instance_key!r}] of the table {element.table!r} is in {element.name!r}.")
        xy[rows[found >= 0]] = centres[["x", "y"]].to_numpy()[found[found >= 0]]
        own_rows = None if len(rows) == table.n_obs else rows
        sides.append(replace(whole, rows=own_rows, element=element))
    stand_in.obsm["spatial"] = xy
    return sides


def _side_without_table(sdata: SpatialData, element: Element) -> Side:
    if kind_of(sdata, element.name) != "images":
        return Side(_instances(sdata, element), "", element=element)
    to_system = map_into(sdata[element.name], element.system)
    image, covered = _upright(sdata[element.name], to_system)
    vars(image).update(_annotation_frame=to_system)
    return Side(image, "", element=element, covered=covered)


def sides_over(sdata: SpatialData, elements: Sequence[Element]) -> list[Side]:
    sides: dict[Element | None, Side] = {}
    for table, run in groupby(sorted(elements, key=lambda e: e.table or ""), lambda e: e.table):
        members = list(run)
        found = (
            _annotated(sdata, members, sdata.tables[table])
            if table
            else [_side_without_table(sdata, e) for e in members]
        )
        sides |= {side.element: side for side in found}
    return [replace(sides[e], name=f"the element {e.name!r}", library_id=e.name) for e in elements]


def carried_sides(sdata: SpatialData, names: str | Sequence[str], system: str | None) -> list[Side]:
    """A side for each table of each element, or of all in the coordinate system. Other elements are not read."""
    names = [names] if isinstance(names, str) else list(names) or original_names(sdata, system)
    elements = [
        element
        for name in names
        for table in (tables_of(sdata, name) or (None,))
        for element in chosen_elements(sdata, "the data", name, system, table, None)
    ]
    if len(systems := {element.system for element in elements}) != 1:
        raise KeyError(f"Name the `coordinate_system` that the fit starts from: one of {sorted(systems)}.")
    unread = [Side(np.zeros((0, 2)), e.name, library_id=e.name, element=e) for e in elements if not e.table]
    return [*sides_over(sdata, [element for element in elements if element.table]), *unread]


def as_reference(
    xy: np.ndarray, sdata: SpatialData, stored: Stored, name: str | None, wanted: list[str], layer: str | None
) -> tuple[np.ndarray, Any]:
    """An element as polygons, a label image or a side; and the positions `xy` in the frame of that."""
    is_same = name in (None, stored.note("reference_element"))
    name, table = name or stored.note("reference_element"), stored.note("reference_table") if is_same else None
    (element,) = chosen_elements(sdata, "the reference", name, stored.note("reference_system"), table, None)
    data, kind = element_of(sdata, element.name), kind_of(sdata, element.name)
    in_own_frame = map_into(data, element.system).inverse(xy)
    if kind == "images" or (kind == "labels" and not wanted):
        return in_own_frame, levels_of(data)[0]
    if kind == "shapes" and not element.table:
        return in_own_frame, data
    (side,) = sides_over(sdata, [element])
    side = replace(side, layer=layer)
    if kind == "shapes" and element.table and len(data) < FEWEST_POINTS:
        # A few annotated shapes are regions, in which a cell may lie far from the centre.
        ids = values_of(side, link_of(sdata.tables[element.table])[2]).astype(str)
        columns = {key: values_of(side, key).set_axis(ids).reindex(data.index.astype(str)).array for key in wanted}
        return in_own_frame, data.assign(**columns)
    return xy, side
