from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from scipy import ndimage

from stwarp._adapters.sides import Side
from stwarp._adapters.stored import find_record, from_record, rows_of
from stwarp._atlas.atlas import Atlas
from stwarp._registration.guidance import procrustes
from stwarp._registration.volume import AXES
from stwarp._values.steps import Linear
from stwarp.pl._canvas import canvas_for, finish, ink, new_axes

_LEGEND_ENTRIES = 20


def atlas(
    adata: AnnData,
    atlas: Atlas,
    *,
    key: str = "atlas",
    library_id: str | None = None,
    depth: int | None = None,
    regions: Iterable[str | int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The section's cells, turned upright but not bent, under the outlines and colours of the atlas's regions.

    Parameters
    ----------
    adata, atlas
        As given to :func:`stwarp.tl.align_atlas`.
    key
        The `key_added` of that call.
    library_id
        Which section, if there are several.
    depth, regions
        Draw larger or chosen regions, as in :meth:`stwarp.Atlas.roll_up`.
    ax
        Where to draw.
    """
    entry, transform = find_record(adata, key)[1], from_record(adata, key, library_id)
    quality = transform.quality
    if quality.refused or quality.plane is None or quality.level is None or quality.tilt is None:
        raise ValueError(f"This section has no place in an atlas. {quality.refused or 'Run st.tl.align_atlas first.'}")
    xy = Side(adata, "the section", entry["spatial_key"], rows=rows_of(adata, entry, library_id)).usable_xy
    some = xy[:: len(xy) // 2000 + 1]
    upright = Linear(procrustes(some, transform.apply(some)[:, list(AXES[quality.plane][:2])], quality.mirrored))
    canvas = canvas_for(upright(xy))
    ids = atlas.ids_at(transform.apply(upright.inverse(canvas._centres())))
    if depth is not None or regions is not None:
        ids = atlas.roll_up(ids, depth=depth, regions=regions)

    codes, present = pd.factorize(ids.ravel())
    table, codes = atlas.structures.reindex(present), codes.reshape(ids.shape)
    cells = ink(upright(xy), canvas)
    color = to_rgba_array(table["color"].fillna("#ffffff").tolist())[codes, :3]
    picture = (1 - 0.6 * (1 - color)) * (1 - 0.7 * cells[..., None])
    picture[ndimage.maximum_filter(codes, 2) != ndimage.minimum_filter(codes, 2)] *= 0.45

    ax = new_axes(ax)
    ax.imshow(picture, extent=canvas.extent)
    largest = table.assign(cells=np.bincount(codes.ravel(), cells.ravel())).dropna().nlargest(_LEGEND_ENTRIES, "cells")
    handles = [Patch(color=row.color, label=row.acronym.replace("$", r"\$")) for row in largest.itertuples()]
    ax.legend(handles=handles, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    title = "{} at {:.0f} µm, tilted {:.0f}° and {:.0f}°".format(
        quality.plane.capitalize(), quality.level, *quality.tilt
    )
    return finish(ax, canvas, title, 1.0)
