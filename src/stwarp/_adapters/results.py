"""Turning fits into the columns and the record that a table gets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from anndata import AnnData

from stwarp._adapters.regions import region_columns
from stwarp._adapters.sides import Side
from stwarp._atlas.atlas import Atlas
from stwarp._values import record
from stwarp._values.transform import Transform

Columns = Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]

_DERIVED = ("_3d", "_overlap", "_confidence", "_region", "_region_id", "_region_name", "_region_colors")


@dataclass(frozen=True)
class Result:
    """Everything that one call writes to a table, worked out in full before the user's object is touched.

    `outdated` names what an earlier call wrote under the same key, and this one does not.
    """

    obsm: Mapping[str, np.ndarray]
    obs: Mapping[str, Any]
    uns: Mapping[str, Any]
    outdated: Sequence[str] = ()

    def write(self, adata: AnnData, copy: bool = False) -> AnnData | None:
        if copy:
            adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
        for key, values in self.obsm.items():
            adata.obsm[key] = values
        for key, values in self.obs.items():
            adata.obs[key] = values
        for key, values in self.uns.items():
            adata.uns[key] = values
        for part, key in product((adata.obsm, adata.obs, adata.uns), self.outdated):
            if key in part:
                del part[key]
        return adata if copy else None


@dataclass(frozen=True)
class Fitted:
    """`columns(before, after)` gives further values for cells at these positions, by the suffix of their key."""

    side: Side
    transform: Transform
    columns: Columns | None = None

    def values(self) -> dict[str, np.ndarray]:
        after, tissue = self.transform.apply(self.side.xy), self.transform._target_tissue
        if self.columns is not None:
            return {"": after, **self.columns(self.side.xy, after)}
        return {"": after} if tissue is None else {"": after, "_overlap": tissue(after)}


@dataclass(frozen=True)
class Outcome:
    """The fits of one call. With an `atlas`, cells also get its regions. `notes` go into the record."""

    key: str
    fits: Sequence[Fitted]
    atlas: Atlas | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)

    def record(self, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """With the sections of an `earlier` record that were not fitted again."""
        first = self.fits[0].side
        parts = {fit.side.library_id: fit.transform._parts for fit in self.fits}
        if earlier is not None and earlier.get("library_key") == first.library_key:
            names, fit_at = enumerate(record.library_ids(earlier) or ()), record.Reader(earlier, "The earlier fit")
            parts = {name: fit_at(index) for index, name in names if name not in parts} | parts
        entry = record.encode(list(parts.values()), None if first.library_id is None else list(map(str, parts)))
        notes: dict[str, Any] = {
            "spatial_key": "" if first.element else first.spatial_key,
            "library_key": first.library_key,
        }
        notes |= {"atlas": self.atlas and self.atlas.name, **self.notes}
        return entry | {name: note for name, note in notes.items() if note is not None}

    def result(self, table: AnnData, keep_others: bool = False) -> Result:
        """Rows that are in no section get NaN or, with `keep_others`, stay as an earlier call left them."""
        earlier = table.uns.get(self.key) if keep_others and self.key in table.obsm else None
        whole: dict[str, np.ndarray] = {}
        for fit in self.fits:
            for suffix, values in fit.values().items():
                name = self.key + suffix
                if fit.side.rows is None:
                    whole[name] = values
                    continue
                if name not in whole:
                    is_position, shape = values.ndim == 2, (table.n_obs, *values.shape[1:])
                    old = None if earlier is None else (table.obsm if is_position else table.obs).get(name)
                    start = old if old is not None and old.shape == shape else np.nan if is_position else 0
                    whole[name] = np.full(shape, start, values.dtype)
                whole[name][fit.side.rows] = values
        atlas, name = self.atlas, f"{self.key}_region"
        columns, colors = region_columns(atlas.ids_at(whole[self.key]), atlas, name) if atlas else ({}, {})
        derived = [self.key + suffix for suffix in _DERIVED] if self.key in table.uns and earlier is None else []
        return Result(
            outdated=[name for name in derived if name not in (*whole, *columns, *colors)],
            obsm={name: values for name, values in whole.items() if values.ndim == 2},
            obs=columns | {name: values for name, values in whole.items() if values.ndim == 1},
            uns={self.key: self.record(earlier), **colors},
        )


def require_writable(table: AnnData, key_added: str, copy: bool) -> None:
    if key_added in table.uns and not record.is_record(table.uns[key_added]):
        raise ValueError(f"uns[{key_added!r}] holds something that stwarp did not write. Choose another `key_added`.")
    if table.isbacked and table.is_view and not copy:
        raise ValueError("A view of a backed AnnData cannot be written to. Pass `copy=True`.")
