"""Tables of cells as AnnData, and several sections as one."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, count
from typing import Any

import anndata
import pandas as pd
from anndata import AnnData

from stwarp._adapters.sides import positions_in
from stwarp._files.numbers import is_beyond_floats


def _as_text(column: pd.Series) -> pd.Series:
    column = column.astype(str).astype(object).where(column.notna(), None)
    return column.astype("category") if column.isna().any() or not column.is_unique else column


def as_cells(data: Any, spatial_key: str = "spatial", first: int = 0) -> Any:
    """A table as an AnnData with its columns in `obs` and its rows numbered from `first`. All else stays as it is."""
    if not isinstance(data, pd.DataFrame):
        return data
    obs = {}
    for name, column in data.items():
        if column.dtype.kind not in "biuf" or (column.dtype.kind != "f" and column.isna().any()):
            column = _as_text(column)
        obs[str(name).replace("/", "_") or "row"] = column.array if column.dtype == "category" else column.to_numpy()
    if len(obs) < data.shape[1]:
        raise ValueError(f"Some of the columns {list(data.columns)} have the same name. Rename them.")
    index = pd.Index(list(map(str, range(first, first + len(data)))), dtype=object)
    return AnnData(obs=pd.DataFrame(obs, index), obsm={spatial_key: positions_in(data, "the table")})


def _reconcile(tables: Sequence[pd.DataFrame]) -> None:
    """Change columns that could not be joined as they are: numbers beside text, and long ids beside gaps."""
    for name in dict.fromkeys(name for table in tables for name in table):
        filled = [table for table in tables if name in table and table[name].notna().any()]
        for table in tables:
            if filled and name in table and table[name].isna().all():
                del table[name]
        numeric = [table for table in filled if table[name].dtype.kind in "biuf"]
        is_exact = len(filled) == len(tables) and len({table[name].dtype for table in filled}) == 1
        is_long = any(table[name].dtype.kind in "iu" and is_beyond_floats(table[name]) for table in numeric)
        if len(numeric) < len(filled) or (is_long and not is_exact):
            for table in numeric:
                table[name] = _as_text(table[name])


def joined_cells(sections: Mapping[str, Any], spatial_key: str) -> tuple[AnnData, str]:
    """Tables or AnnData objects, which may be changed, as one; and the new `obs` column that has their names."""
    firsts = accumulate(map(len, sections.values()), initial=0)
    parts = {name: as_cells(data, spatial_key, next(firsts)) for name, data in sections.items()}
    _reconcile([part.obs for part in parts.values()])
    label = next(name for n in count() if all((name := "section" + "_" * n) not in p.obs for p in parts.values()))
    # Numbered rows are distinct already, and renaming millions of them takes longer than the fit.
    separator = "-" if any(isinstance(data, AnnData) for data in sections.values()) else None
    return anndata.concat(parts, label=label, index_unique=separator, join="outer", merge="same"), label
