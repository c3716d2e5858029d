"""Finding the fits that an AnnData or a SpatialData object holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData

from stwarp._adapters.sides import Side, is_spatialdata
from stwarp._values import record
from stwarp._values.transform import Transform

_ROWS_CHECKED = 300


@dataclass(frozen=True)
class Stored:
    """The record under `key`, and the table that holds it."""

    table: AnnData
    key: str

    @property
    def entry(self) -> Mapping[str, Any]:
        return self.table.uns[self.key]

    def note(self, name: str, default: Any = None) -> Any:
        return self.entry.get(name, default)

    @cached_property
    def _read(self) -> record.Reader:
        return record.Reader(self.entry, f"uns[{self.key!r}]")

    @cached_property
    def cells(self) -> Side:
        """All of the table, as it was given to the fit."""
        return Side(self.table, "the section", self.note("spatial_key"))

    @cached_property
    def _rows(self) -> dict[str, np.ndarray] | None:
        column = self.cells.columns.get(self.note("library_key", ""))
        return None if column is None else {str(k): v for k, v in column.groupby(column, observed=True).indices.items()}

    @cached_property
    def library_ids(self) -> list[str | None]:
        """The sections that the table still has cells of. A lone fit has no name."""
        names = record.library_ids(self.entry)
        return [None] if names is None else [name for name in names if not self._rows or name in self._rows]

    def named(self, library_id: object) -> str | None:
        """A section's name. It may be left out if the table holds no other."""
        if library_id is None and len(self.library_ids) == 1:
            return self.library_ids[0]
        record.index_of(self.entry, library_id)
        return None if library_id is None else str(library_id)

    def rows(self, library_id: object = None) -> np.ndarray:
        name = self.named(library_id)
        if name is None or self._rows is None:
            return np.arange(self.table.n_obs)
        return self._rows.get(name, np.zeros(0, int))

    def positions(self, library_id: object = None) -> np.ndarray:
        """Where one section's cells were put."""
        if self.key not in self.table.obsm:
            raise KeyError(f"The fit is in uns[{self.key!r}], but there are no positions in obsm[{self.key!r}].")
        return np.asarray(self.cells.obsm(self.key))[self.rows(library_id)]

    def transform(self, library_id: object = None, check: bool = True) -> Transform:
        name = self.named(library_id)
        transform = Transform(*self._read(record.index_of(self.entry, name)))
        if check and self.key in self.table.obsm and self.note("spatial_key") in self.table.obsm:
            self._require_own_cells(transform, self.rows(name))
        return transform

    def _require_own_cells(self, transform: Transform, rows: np.ndarray) -> None:
        """After `concat(uns_merge="first")`, a whole record may sit beside cells that it did not place."""
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_CHECKED)).astype(int)]
        before, after = replace(self.cells, rows=rows).xy, np.asarray(self.cells.obsm(self.key))[rows]
        if np.array_equal(before, after, equal_nan=True) or not np.isfinite(after).any():
            return  # the aligned positions have taken the place of the original ones
        tolerance = 1e-3 * np.nanmax(np.nanstd(after, axis=0)) + 1e-6 * np.nanmax(abs(after))
        if after.shape[1] != transform.dimensions[1] or (abs(transform.apply(before) - after) > tolerance).any():
            raise ValueError(
                f"The fit in uns[{self.key!r}] is not the one that placed these cells. {record.CONCAT_ADVICE} If you "
                "changed the positions yourself, read it with st.get.transform(..., check=False)."
            )


def _tables_in(data: Any) -> list[AnnData]:
    return list(data.tables.values()) if is_spatialdata(data) else [data]


def keys_of_fits(data: Any) -> list[str]:
    keys = (key for table in _tables_in(data) for key, entry in table.uns.items() if record.is_record(entry))
    return list(dict.fromkeys(keys))


def find_fits(data: Any, key: str | None) -> list[Stored]:
    """The records under `key`; by default those under "spatial_aligned", or else under the only key that has any."""
    if not isinstance(data, AnnData) and not is_spatialdata(data):
        raise TypeError(f"Fits are stored in AnnData or SpatialData objects, and this is a {type(data).__name__}.")
    tables, present = _tables_in(data), keys_of_fits(data)
    key = key or (present[0] if len(present) == 1 else "spatial_aligned")
    found = [Stored(table, key) for table in tables if isinstance(table.uns.get(key), Mapping)]
    if not found:
        hint = f"Fits are stored under {present}." if present else "Run st.tl.align first; anndata.concat drops `uns`."
        raise KeyError(f"There is no fit in uns[{key!r}]. {hint}")
    return found


def find_fit(data: Any, key: str | None, library_id: object = None) -> Stored:
    """The record that holds one section's fit."""
    found = find_fits(data, key)
    holding = [stored for stored in found if len(found) == 1 or str(library_id) in stored.library_ids]
    if len(holding) != 1:
        names = [name for stored in found for name in stored.library_ids]
        raise KeyError(f"Name a section with `library_id`: one of {names}, not {library_id!r}.")
    return holding[0]


def find_cells(data: Any, key: str | None, table_key: str | None = None) -> Stored:
    """The record beside the cells that were placed."""
    found = [stored for stored in find_fits(data, key) if stored.key in stored.table.obsm]
    if is_spatialdata(data):
        names = {name: stored for name, table in data.tables.items() for stored in found if stored.table is table}
        if (len(names) > 1 and table_key is None) or (table_key is not None and table_key not in names):
            raise KeyError(f"Name a table of aligned cells with `table_key`: one of {list(names)}, not {table_key!r}.")
        found = found if table_key is None else [names[table_key]]
    if not found:
        raise KeyError("There is a fit, but no table holds the positions that it gave.")
    return found[0]


def table_of_cells(data: Any, key: str | None, table_key: str | None = None) -> AnnData:
    """An AnnData itself, which need not hold a fit, or the table of a SpatialData object whose cells were placed."""
    return data if isinstance(data, AnnData) else find_cells(data, key, table_key).table


def aligned_side(stored: Stored, layer: str | None = None) -> Side:
    if stored.table.obsm[stored.key].shape[1] != 2:
        raise ValueError(f"obsm[{stored.key!r}] holds positions in an atlas, and not on another section.")
    return Side(stored.table, "the section", stored.key, layer)
