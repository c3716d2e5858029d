"""What an element is, where it lies, and which one the user means."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from spatialdata import SpatialData, get_pyramid_levels
from spatialdata.models import get_axes_names
from spatialdata.transformations import get_transformation

from stwarp._adapters.carrying import short_key
from stwarp._adapters.sides import Element
from stwarp._adapters.stored import keys_of_fits
from stwarp._registration.points import FEWEST_POINTS
from stwarp._values.image import Image
from stwarp._values.steps import Linear

Kind = Literal["images", "labels", "points", "shapes"]

_KINDS: tuple[Kind, ...] = ("images", "labels", "points", "shapes")


def kind_of(sdata: SpatialData, name: str) -> Kind:
    return next(kind for kind in _KINDS if name in getattr(sdata, kind))


def element_of(sdata: SpatialData, name: str) -> Any:
    """An image, a frame or a tree, by its kind."""
    return getattr(sdata, kind_of(sdata, name))[name]


def systems_of(element: Any) -> dict[str, Any]:
    systems = get_transformation(element, get_all=True)
    assert isinstance(systems, dict)
    return dict(systems)


def matrix_into(element: Any, system: str) -> np.ndarray:
    """From the element's own (x, y, z) into a coordinate system."""
    return systems_of(element)[system].to_affine_matrix(("x", "y", "z"), ("x", "y", "z"))


def map_into(element: Any, system: str) -> Linear:
    matrix = matrix_into(element, system)
    if "z" in get_axes_names(element) and matrix[:2, 2].any():
        raise ValueError(f"In the coordinate system {system!r}, an element is tilted out of the x-y plane.")
    return Linear(matrix[np.ix_([0, 1, 3], [0, 1, 3])])


def levels_of(element: Any) -> list[Image]:
    """An image or labels element, finest level first, in its own frame. Nothing is loaded."""
    arrays = get_pyramid_levels(element) if hasattr(element, "children") else [element]
    levels = []
    for array in arrays:
        spacing = np.array([arrays[0].sizes[axis] / array.sizes[axis] for axis in "xy"])
        pixels = array.transpose("y", "x", ...).data
        levels.append(Image(pixels, tuple(spacing), tuple(spacing / 2)))
    return levels


def link_of(table: Any) -> tuple[list[str], str, str]:
    """The elements that a table annotates, and its columns that name the element and the instance."""
    link = table.uns.get("spatialdata_attrs") or {}
    return np.ravel(link.get("region", [])).tolist(), link.get("region_key", ""), link.get("instance_key", "")


def tables_of(sdata: SpatialData, name: str) -> list[str]:
    return [key for key, table in sdata.tables.items() if name in link_of(table)[0]]


def original_names(sdata: SpatialData, system: str | None = None) -> list[str]:
    """The flat elements that are not results of a fit."""
    keys = keys_of_fits(sdata)
    suffixes = {*sdata.coordinate_systems, *keys, *(f"{key}_regions" for key in keys)}
    elements = {name: element for _, name, element in sdata.gen_spatial_elements()}
    results = {f"{name}_{suffix}" for name in elements for suffix in suffixes}
    return [
        name
        for name, element in elements.items()
        if name not in results and _is_flat(sdata, name) and system in (None, *systems_of(element))
    ]


def _is_flat(sdata: SpatialData, name: str) -> bool:
    return kind_of(sdata, name) in ("points", "shapes") or "z" not in get_axes_names(sdata[name])


def _default_names(sdata: SpatialData, whose: str, system: str | None, table: str | None, key: str | None) -> list[str]:
    names = original_names(sdata, system)
    tables = [sdata.tables[table]] if table else [t for t in sdata.tables.values() if key and key in t.obs]
    if tables:
        names = [name for name in names if any(name in link_of(one)[0] for one in tables)]
    if tables and all(link_of(one)[1] == key for one in tables) and names:
        return list(dict.fromkeys(name for one in tables for name in link_of(one)[0] if name in names))
    names = [name for name in names if name not in sdata.shapes or len(sdata[name]) >= FEWEST_POINTS]
    if len(names) != 1:
        listed = ", ".join(f"{name!r} ({kind_of(sdata, name)})" for name in names)
        raise KeyError(
            f"Name the element of {whose} with `element`: one of {listed}."
            if names
            else f"There is no element to fit in {whose}{f' in the coordinate system {system!r}' if system else ''}."
        )
    return names


def chosen_system(sdata: SpatialData, name: str, system: str | None) -> str:
    systems = list(systems_of(sdata[name]))
    # A linear fit leaves the element in a second system, from which no one means to start again.
    added = {"aligned", *map(short_key, keys_of_fits(sdata))}
    own = [other for other in systems if other not in added] or systems
    system = system or (own[0] if len(own) == 1 else "global")
    if system not in systems:
        raise KeyError(f"Name a `coordinate_system` of {name!r}: one of {systems}, not {system!r}.")
    return system


def chosen_elements(
    sdata: SpatialData,
    whose: str,
    names: str | Sequence[str] | None,
    system: str | None,
    table_key: str | None,
    library_key: str | None,
) -> list[Element]:
    if table_key is not None and table_key not in sdata.tables:
        raise KeyError(f"There is no table {table_key!r} in {whose}, which has {list(sdata.tables)}.")
    if system not in (None, *sdata.coordinate_systems):
        raise KeyError(f"Name a `coordinate_system` of {whose}: one of {sdata.coordinate_systems}, not {system!r}.")
    names = [names] if isinstance(names, str) else names or _default_names(sdata, whose, system, table_key, library_key)
    elements = []
    for name in dict.fromkeys(names):
        if name in sdata.tables or name not in sdata or not _is_flat(sdata, name):
            raise KeyError(f"There is no 2D element {name!r} in {whose}, which has {original_names(sdata)}.")
        tables = [table for table in tables_of(sdata, name) if table_key in (None, table)]
        if len(tables) > 1:
            raise KeyError(f"Several tables annotate {name!r}. Name one with `table_key`: {tables}.")
        elements.append(Element(name, chosen_system(sdata, name, system), next(iter(tables), None)))
    if table_key is not None and not any(element.table for element in elements):
        raise KeyError(f"The table {table_key!r} does not annotate {' or '.join(map(repr, names))}.")
    return elements
