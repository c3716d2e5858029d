"""Writing fits into AnnData, and reading them back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from stwarp._adapters.sides import Side
from stwarp._values import record
from stwarp._values.transform import Transform


@dataclass(frozen=True)
class Result:
    """Everything that one call writes, worked out in full before the user's object is touched."""

    obsm: Mapping[str, np.ndarray]
    obs: Mapping[str, Any]
    uns: Mapping[str, Any]

    def write(self, adata: AnnData, copy: bool) -> AnnData | None:
        if copy:
            adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
        for key, values in self.obsm.items():
            adata.obsm[key] = values
        for key, values in self.obs.items():
            adata.obs[key] = values
        for key, values in self.uns.items():
            adata.uns[key] = values
        return adata if copy else None


def require_writable(adata: AnnData, key_added: str, spatial_key: str, copy: bool) -> None:
    if not isinstance(adata, AnnData):
        raise TypeError(f"`adata` must be an AnnData, not {type(adata).__name__}. st.register takes points and images.")
    if not isinstance(key_added, str) or not key_added or "/" in key_added:
        raise ValueError(f"`key_added` must be a name without '/', not {key_added!r}.")
    if key_added in (spatial_key, "spatial"):
        raise ValueError(f"`key_added={key_added!r}` would overwrite the original positions. Choose another key.")
    if key_added in adata.uns and "format" not in _entry(adata, key_added):
        raise ValueError(f"uns[{key_added!r}] holds something that stwarp did not write. Choose another `key_added`.")
    if adata.isbacked and adata.is_view and not copy:
        raise ValueError("A view of a backed AnnData cannot be written to. Pass `copy=True`.")


def _entry(adata: AnnData, key: str) -> Mapping[str, Any]:
    entry = adata.uns.get(key)
    return entry if isinstance(entry, Mapping) else {}


def by_row(adata: AnnData, sides: Sequence[Side], values: Sequence[np.ndarray], *shape: int) -> np.ndarray:
    """One array over all rows from one for each section. Rows that are in no section get NaN."""
    whole = np.full((adata.n_obs, *shape), np.nan)
    for side, part in zip(sides, values, strict=True):
        whole[slice(None) if side.rows is None else side.rows] = part
    return whole


def to_record(
    sides: Sequence[Side], transforms: Sequence[Transform], library_key: str | None = None, **notes: Any
) -> dict[str, Any]:
    entry = record.encode([transform._parts for transform in transforms])
    entry |= {"spatial_key": sides[0].spatial_key, **notes}
    if library_key is not None:
        # Names are values and not keys, because a key cannot hold "/".
        entry |= {"library_key": library_key, "library_ids": np.array([side.library_id for side in sides], object)}
    return entry


def find_record(adata: AnnData, key: str | None) -> tuple[str, Mapping[str, Any]]:
    """The record under `key`; by default the one under "spatial_aligned", or else the only one."""
    present = [name for name in adata.uns if "format" in _entry(adata, name) and "spatial_key" in _entry(adata, name)]
    key = key or (present[0] if len(present) == 1 else "spatial_aligned")
    if not _entry(adata, key):
        hint = f"Fits are stored under {present}." if present else "Run st.tl.align first; anndata.concat drops `uns`."
        raise KeyError(f"There is no fit in uns[{key!r}]. {hint}")
    return key, _entry(adata, key)


def library_of(adata: AnnData, entry: Mapping[str, Any], library_id: object) -> int:
    """The number of a section in a record. It may go unnamed if `adata` holds no other."""
    if "library_ids" not in entry:
        if library_id is not None:
            raise KeyError(f"This fit is of one section, so it has no `library_id` {library_id!r}.")
        return 0
    names, column = [str(name) for name in entry["library_ids"]], adata.obs.get(entry["library_key"])
    if library_id is None and column is not None and column.nunique() == 1:
        library_id = column.dropna().iloc[0]
    if library_id is None or str(library_id) not in names:
        raise KeyError(f"Name a section with `library_id`: one of {names}, not {library_id!r}.")
    return names.index(str(library_id))


def rows_of(adata: AnnData, entry: Mapping[str, Any], library_id: object) -> np.ndarray | None:
    """The rows of one section of a record, or `None` for all."""
    if "library_ids" not in entry:
        return None
    name = str(entry["library_ids"][library_of(adata, entry, library_id)])
    return np.flatnonzero(adata.obs[entry["library_key"]].astype(str).to_numpy() == name)


def from_record(adata: AnnData, key: str | None, library_id: object) -> Transform:
    key, entry = find_record(adata, key)
    return Transform(*record.decode(entry, library_of(adata, entry, library_id), f"uns[{key!r}]"))
