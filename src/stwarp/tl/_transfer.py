from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stwarp._adapters.beneath import beneath
from stwarp._adapters.results import Result
from stwarp._adapters.stored import find_cells
from stwarp._adapters.subjects import Subject, write_to_table


def transfer[S: Subject](
    adata: S,
    reference: Any,
    keys: str | Sequence[str] | None = None,
    *,
    key: str = "spatial_aligned",
    element: str | None = None,
    layer: str | None = None,
    table_key: str | None = None,
    key_added: str = "reference",
    copy: bool = False,
) -> S | None:
    """Give aligned cells the labels and values of whatever they lie on.

    A cell takes them from the nearest cell or spot, the smallest polygon around it, or the pixel under it. One that
    is off the reference's tissue, or has none of these near, gets none.

    Parameters
    ----------
    adata
        After :func:`stwarp.tl.align`.
    reference
        In the positions that `adata` was aligned to: cells or spots (an AnnData or a table), polygons (a GeoDataFrame
        or the path of a GeoJSON file), a label image (:class:`stwarp.Image`), or a SpatialData object. QuPath's
        annotations are taken to be in the full-resolution pixels of the image that was aligned to.
    keys
        Columns or genes of the reference. For polygons the default is "classification" or else "name", and an image
        gives "label".
    key
        The `key_added` of that call.
    element
        In a SpatialData reference, the element to read, if it is not the one that was aligned to.
    layer
        Where to read genes from.
    table_key
        In SpatialData, the table of aligned cells, if there are several.
    key_added
        What the new columns' names start with.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    Writes `obs[key_added + "_" + name]` for each of `keys`, with the reference's colours in `uns` if it has any.
    """
    stored = find_cells(adata, key, table_key)
    names = [keys] if isinstance(keys, str) else list(keys or ())
    found = beneath(stored, reference, names, element, layer)
    columns, colors = {}, {}
    for name, values in found.columns.items():
        added = f"{key_added}_{name}".replace("/", "_")  # which files cannot hold in a name
        if values.dtype.kind in "fiu":
            columns[added] = np.append(values.to_numpy(float, na_value=np.nan), np.nan)[found.rows]
            continue
        labels = values.astype("category")
        columns[added] = pd.Categorical.from_codes(np.r_[labels.cat.codes, -1][found.rows], dtype=labels.dtype)
        if f"{name}_colors" in found.uns:
            colors[f"{added}_colors"] = np.array(found.uns[f"{name}_colors"], object)
    return write_to_table(adata, stored.table, Result({}, columns, colors), copy)
