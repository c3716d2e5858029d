import numpy as np

from stwarp._adapters.features import values_of
from stwarp._adapters.sides import Side
from stwarp._adapters.stored import table_of_cells
from stwarp._adapters.subjects import Subject
from stwarp._atlas.atlas import Atlas
from stwarp._values.settings import require_positive

_MOST_VOXELS = 200_000_000


def volume(
    adata: Subject,
    atlas: Atlas,
    value: str | None = None,
    *,
    spacing: float | None = None,
    key: str = "atlas",
    layer: str | None = None,
) -> np.ndarray:
    """Carry the cells' values into the atlas's volume.

    Parameters
    ----------
    adata, atlas
        After :func:`stwarp.tl.align_atlas`.
    value
        A gene, or an `obs` column of numbers. By default, cells are counted.
    spacing
        The voxel size in µm. The default is that of the atlas's reference.
    key
        The `key_added` of that call.
    layer
        Where to read a gene from.

    Returns
    -------
    Along (AP, DV, ML), the mean in each voxel, with NaN where there is no cell; or the count.
    """
    adata = table_of_cells(adata, key)
    if key not in adata.obsm:
        raise KeyError(f"There is no obsm[{key!r}]. Run st.tl.align_atlas first.")
    require_positive("spacing", spacing)
    step = np.broadcast_to(spacing or atlas.spacing, 3)
    shape = tuple(np.ceil(np.multiply(atlas.reference.shape, atlas.spacing) / step).astype(int).tolist())
    if np.prod(shape, dtype=float) > _MOST_VOXELS:
        raise ValueError(f"A volume of shape {shape} is over the limit of {_MOST_VOXELS:,} voxels. Raise `spacing`.")
    side = Side(adata, "the section", layer=layer)
    values = np.ones(adata.n_obs) if value is None else values_of(side, value).to_numpy(float, na_value=np.nan)
    index = np.rint(np.asarray(adata.obsm[key]) / step)
    inside = ((index >= 0) & (index < shape)).all(axis=1) & np.isfinite(values)
    voxels, which = np.unique(np.ravel_multi_index(tuple(index[inside].astype(int).T), shape), return_inverse=True)
    result = np.full(shape, 0 if value is None else np.nan, np.float32)
    result.flat[voxels] = np.bincount(which, values[inside]) / (1 if value is None else np.bincount(which))
    return result
