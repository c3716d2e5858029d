from collections.abc import Iterable

from stwarp._adapters.regions import region_columns
from stwarp._adapters.results import Result
from stwarp._adapters.stored import table_of_cells
from stwarp._adapters.subjects import Subject, write_to_table
from stwarp._atlas.atlas import Atlas


def roll_up[S: Subject](
    adata: S,
    atlas: Atlas,
    *,
    depth: int | None = None,
    regions: Iterable[str | int] | None = None,
    key: str = "atlas",
    table_key: str | None = None,
    key_added: str = "atlas_group",
    copy: bool = False,
) -> S | None:
    """Label cells with larger regions, without fitting again.

    Parameters
    ----------
    adata
        After :func:`stwarp.tl.align_atlas`.
    atlas
        The atlas of that call.
    depth
        Take the ancestor this many steps below the root.
    regions
        Or take the smallest of these regions that contains the cell. Cells in none get no label.
    key
        The `key_added` of that call.
    table_key
        In SpatialData, the table of that call, if there are several.
    key_added
        The name under which results are written.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    Writes `obs[key_added]`, the acronym; `obs[key_added + "_id"]`; `obs[key_added + "_name"]`; and
    `uns[key_added + "_colors"]`.
    """
    table = table_of_cells(adata, key, table_key)
    if f"{key}_region_id" not in table.obs:
        raise KeyError(f"There is no obs['{key}_region_id']. Run st.tl.align_atlas first.")
    ids = atlas.roll_up(table.obs[f"{key}_region_id"].to_numpy(), depth=depth, regions=regions)
    return write_to_table(adata, table, Result({}, *region_columns(ids, atlas, key_added)), copy)
