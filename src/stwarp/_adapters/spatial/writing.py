"""Writing fits into a SpatialData object. All is worked out before anything is changed."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData
from spatialdata.transformations import Affine, Identity
from spatialdata.transformations import Sequence as Chain

from stwarp._adapters.carrying import Carrier, short_key
from stwarp._adapters.results import Fitted, Outcome, Result, require_writable
from stwarp._adapters.sides import Element
from stwarp._adapters.spatial.elements import kind_of, link_of, systems_of
from stwarp._adapters.spatial.warping import from_own_frame, only_in, regions_element, warped_element
from stwarp._values.transform import Transform


def twin(sdata: SpatialData) -> SpatialData:
    """A copy whose tables and transformations are its own. Pixels and points are shared, and none is loaded."""
    elements: dict[str, Any] = {name: table.copy() for name, table in sdata.tables.items()}
    for kind, name, element in sdata.gen_spatial_elements():
        copy = element.copy(deep=False) if kind in ("images", "labels") else element.copy()
        elements[name] = only_in(copy, deepcopy(systems_of(element)))
    return SpatialData.init_from_elements(elements, attrs=deepcopy(sdata.attrs))


def _is_result(sdata: SpatialData, name: str, key: str) -> bool:
    if name in sdata.tables:
        return not sdata.tables[name].n_obs
    return list(systems_of(sdata[name])) == [short_key(key)] or f"{key}_region" in getattr(sdata[name], "columns", ())


def require_free_names(sdata: SpatialData, elements: Sequence[Element], key: str) -> None:
    if not all(letter.isalnum() or letter in "_.-" for letter in key) or not short_key(key):
        raise ValueError(f"In SpatialData, `key_added` may hold only letters, digits, _ . and -; not {key!r}.")
    taken = {name.lower(): name for _, name, _ in sdata.gen_elements()}
    for element in elements:
        if element.system == short_key(key):
            raise ValueError(f"The fit would start and end in {element.system!r}. Choose another `key_added`.")
        for wanted in (f"{element.name}_{suffix}" for suffix in (short_key(key), f"{key}_regions", "fits")):
            name = taken.get(wanted.lower())
            if name is not None and (name != wanted or not _is_result(sdata, name, key)):
                raise ValueError(f"The element {name!r} is in the way of the results. Rename it.")
        if element.table:
            require_writable(sdata.tables[element.table], key, False)


def require_distinct_columns(table: AnnData, result: Result) -> None:
    """SpatialData cannot save names that differ only in case, or a table that has lost its link."""
    for old, new in ((table.obs, result.obs), (table.obsm, result.obsm), (table.uns, result.uns)):
        present = {str(name).lower(): name for name in old}
        if clash := [present[name.lower()] for name in new if present.get(name.lower(), name) != name]:
            raise ValueError(f"The table's {clash[0]!r} is in the way of the results. Choose another `key_added`.")
    if linking := set(link_of(table)[1:]) & set(result.obs):
        raise ValueError(f"obs[{linking.pop()!r}] links the table to its elements. Choose another `key_added`.")


@dataclass
class _Changes:
    """Elements to add (or, for `None`, to drop), the coordinate systems that old ones are to have, and columns."""

    elements: dict[str, Any] = field(default_factory=dict)
    systems: dict[str, dict[str, Any]] = field(default_factory=dict)
    tables: dict[str, Result] = field(default_factory=dict)

    def make(self, sdata: SpatialData) -> None:
        for name, element in self.elements.items():
            if name in sdata:
                del sdata[name]
            if element is not None:
                sdata[name] = element
        for name, systems in self.systems.items():
            only_in(sdata[name], systems)
        for name, result in self.tables.items():
            result.write(sdata.tables[name])


def _shapes_by_section(sdata: SpatialData, element: Element, fits: Sequence[Fitted], system: str) -> Any:
    shapes, parts = sdata.shapes[element.name], []
    for fit in fits:
        rows = fit.side.columns.iloc[fit.side.rows]
        ids = rows[link_of(sdata.tables[element.table])[2]] if element.table else rows.index
        own = shapes[shapes.index.astype(str).isin(ids.astype(str))]
        parts.append(warped_element(own, "shapes", element.system, fit.transform, system))
        parts[-1].attrs = {}
    return only_in(pd.concat(parts), {system: Identity()})


def _move(
    changes: _Changes, sdata: SpatialData, element: Element, fits: list[Fitted], key: str, **drawing: Any
) -> None:
    """`fits` are those of the element's sections that were not refused."""
    system, data, kind = short_key(key), sdata[element.name], kind_of(sdata, element.name)
    systems, warped = {name: step for name, step in systems_of(data).items() if name != system}, None
    if fits and fits[0].side.library_id != element.name:
        warped = _shapes_by_section(sdata, element, fits, system) if kind == "shapes" else None
    elif fits and fits[0].transform.is_linear:
        systems[system] = Chain([systems[element.system], Affine(fits[0].transform.matrix, ("x", "y"), ("x", "y"))])
    elif fits:
        warped = warped_element(data, kind, element.system, fits[0].transform, system, **drawing)
    changes.systems[element.name], changes.elements[f"{element.name}_{system}"] = systems, warped


def _label(
    changes: _Changes, sdata: SpatialData, element: Element, fits: list[Fitted], outcome: Outcome, is_new: bool
) -> None:
    data, key = sdata[element.name], outcome.key
    is_whole = bool(fits) and fits[0].side.library_id == element.name
    if is_whole and not element.table and kind_of(sdata, element.name) in ("points", "shapes"):
        carrier = Carrier(from_own_frame(data, element.system, fits[0].transform), key, outcome.atlas, ("x", "y"))
        changes.elements[f"{element.name}_{short_key(key)}"] = only_in(carrier.over(data), systems_of(data))
    if outcome.atlas is not None and is_new:
        named: dict[str, Transform] = {str(fit.side.library_id): fit.transform for fit in fits}
        changes.elements[f"{element.name}_{key}_regions"] = regions_element(named, outcome.atlas, key, element.system)


def write_outcome(
    sdata: SpatialData,
    outcome: Outcome,
    copy: bool,
    *,
    beside: Element | None = None,
    is_new: bool = True,
    **drawing: Any,
) -> SpatialData | None:
    """`beside` is a reference in the same object, which is also shown in the new coordinate system.

    A fit that `is_new` is kept even for an element with no table.
    """
    changes, key = _Changes(), outcome.key
    by_element: dict[Element, list[Fitted]] = {}
    by_table: dict[str, list[Fitted]] = {}
    homes: dict[str, Element] = {}
    for fit in outcome.fits:
        assert fit.side.element is not None
        by_element.setdefault(fit.side.element, []).extend([] if fit.transform.quality.refused else [fit])
        name = fit.side.element.table or f"{fit.side.element.name}_fits"
        by_table.setdefault(name, []).append(fit)
        homes[name] = fit.side.element

    for element, fits in by_element.items():
        if outcome.fits[0].transform.dimensions[1] == 3:
            _label(changes, sdata, element, fits, outcome, is_new)
        else:
            _move(changes, sdata, element, fits, key, **drawing)
    if beside is not None and beside not in by_element:
        systems = systems_of(sdata[beside.name])
        changes.systems[beside.name] = systems | {short_key(key): systems[beside.system]}
    for name, fits in by_table.items():
        own, element = replace(outcome, fits=fits), homes[name]
        if element.table:
            changes.tables[name] = own.result(sdata.tables[name], keep_others=True)
            require_distinct_columns(sdata.tables[name], changes.tables[name])
        elif is_new:
            # Only a table can hold arrays, so an element that has none gets an empty one for its fits.
            earlier = dict(sdata.tables[name].uns) if name in sdata else {}
            entry = own.record() | {"element": element.name, "system": element.system}
            changes.elements[name] = AnnData(shape=(0, 0), uns=earlier | {key: entry})

    sdata = twin(sdata) if copy else sdata
    changes.make(sdata)
    return sdata if copy else None
