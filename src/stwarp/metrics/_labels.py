from typing import Any

import numpy as np
import pandas as pd

from stwarp._adapters.beneath import beneath
from stwarp._adapters.features import values_of
from stwarp._adapters.sides import Side
from stwarp._adapters.stored import find_cells, table_of_cells
from stwarp._adapters.subjects import Subject


def label_agreement(
    adata: Subject,
    reference: Any,
    labels: str | tuple[str, str],
    *,
    key: str | None = None,
    table_key: str | None = None,
) -> pd.DataFrame:
    """How often a cell's own label is the one that it lies on. Cells that lack either are left out.

    Parameters
    ----------
    adata, reference
        As for :func:`stwarp.tl.transfer`. With no `reference`, both labels are columns of `adata`, such as your own
        regions and "atlas_region".
    labels
        The column's name, or (the section's, the reference's).
    key, table_key
        Which fit, if there are several.

    Returns
    -------
    A row for each label: the `cells` that have it, the share of them that lie on it (`agreement`), and `dice`, twice
    those over the cells that have it plus the cells that lie on it. A last row, "all", has totals and the mean Dice.
    """
    own, other = (labels, labels) if isinstance(labels, str) else labels
    if reference is None:
        side = Side(table_of_cells(adata, key, table_key), "the section")
        theirs = values_of(side, other).to_numpy(object)
    else:
        stored = find_cells(adata, key, table_key)
        side, found = Side(stored.table, "the section"), beneath(stored, reference, [other], None, None)
        theirs = np.append(next(iter(found.columns.values())).to_numpy(object), np.nan)[found.rows]
    both = pd.DataFrame({"mine": values_of(side, own).to_numpy(object), "theirs": theirs}).dropna().astype(str)
    if both.empty:
        raise ValueError("No cell has a label on both sides.")
    right = both["mine"][both["mine"] == both["theirs"]]
    counts = pd.DataFrame({name: column.value_counts() for name, column in (*both.items(), ("right", right))}).fillna(0)
    dice = 2 * counts["right"] / (counts["mine"] + counts["theirs"])
    rows = pd.DataFrame(
        {"cells": counts["mine"].astype(int), "agreement": counts["right"] / counts["mine"], "dice": dice}
    )
    total = pd.DataFrame({"cells": len(both), "agreement": len(right) / len(both), "dice": dice.mean()}, index=["all"])
    return pd.concat([rows.sort_index(), total]).rename_axis("label")
