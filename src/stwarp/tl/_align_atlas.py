from collections.abc import Sequence

from stwarp._adapters.arguments import Device, Init, Mirror, checked_options
from stwarp._adapters.features import Features
from stwarp._adapters.landmarks import Landmarks
from stwarp._adapters.placing import Hemisphere, KnownRegions, PlaneChoice, checked_where, place
from stwarp._adapters.regions import confidence
from stwarp._adapters.results import Columns, Fitted, Outcome
from stwarp._adapters.series import ZKey, depths_of
from stwarp._adapters.sides import Mask
from stwarp._adapters.subjects import (
    Choice,
    Subject,
    require_room,
    require_subject,
    sides_of,
    write,
)
from stwarp._atlas.atlas import Atlas
from stwarp._core.prior import Model
from stwarp._registration.placement import Placed
from stwarp._values.settings import Settings


def align_atlas[S: Subject](
    adata: S,
    atlas: Atlas,
    *,
    library_key: str | None = None,
    z_key: ZKey = None,
    plane: PlaneChoice = "auto",
    levels: tuple[float, float] | None = None,
    hemisphere: Hemisphere = None,
    features: Features = "auto",
    known_regions: KnownRegions | None = None,
    model: Model = "diffeomorphic",
    stiffness: float = 1.0,
    landmarks: Landmarks | None = None,
    init: Init = None,
    mirror: Mirror = "auto",
    um_per_unit: float | None = None,
    mask: Mask = None,
    spatial_key: str = "spatial",
    layer: str | None = None,
    element: str | Sequence[str] | None = None,
    coordinate_system: str | None = None,
    table_key: str | None = None,
    key_added: str = "atlas",
    settings: Settings | None = None,
    device: Device = "auto",
    copy: bool = False,
) -> S | None:
    """Place sections in a 3D atlas, and give each cell its position and region there.

    The options not listed here are those of :func:`stwarp.register_atlas`.

    Parameters
    ----------
    adata
        One section, or several.
    atlas
        The atlas.
    library_key
        The `obs` column that tells sections apart.
    z_key
        The `obs` column with each section's depth or rank in one brain, or a dict of them by section. With it the
        sections are fitted together; without it, each on its own.
    mask
        True for the cells to fit by: an array or an `obs` column. The others are still labelled.
    element
        In SpatialData, the element that holds the sections, or a list with one element for each.
    key_added
        The name under which results are written.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    With the default `key_added`, writes `obsm["atlas"]`, (AP, DV, ML) in µm; `obs["atlas_region"]`, the acronym;
    `obs["atlas_region_id"]`, which is 0 outside; `obs["atlas_region_name"]`; `obs["atlas_confidence"]`, from 0 to 1;
    `uns["atlas_region_colors"]`; and `uns["atlas"]`, the fit. Where one of several sections cannot be placed, its
    cells get NaN and no label. In SpatialData these go into the element's table, and the regions are added as the
    shapes `<element>_atlas_regions`. Points or shapes that have no table get a labelled copy, `<element>_atlas`.

    Raises
    ------
    AlignmentError
        If no section can be placed. Nothing is written.
    """
    require_subject(adata, key_added)
    options = checked_options(3, features, model, stiffness, mirror, settings, landmarks, init)
    where = checked_where(atlas, plane, levels, hemisphere)
    choice = Choice(spatial_key, layer, um_per_unit, mask, element, coordinate_system, table_key)
    sides = sides_of(adata, "the section", choice, library_key)
    if z_key is not None and library_key is None and len(sides) == 1:
        raise ValueError("`z_key` needs `library_key`, the column that tells sections apart. They may be the same.")
    require_room(adata, sides, key_added, copy)
    depths = None if z_key is None else depths_of(sides, z_key)
    placed = place(sides, depths, atlas, where, options, features, known_regions, device)

    def sureness(one: Placed) -> Columns:
        return lambda before, after: {"_confidence": confidence(after, lambda rows: one.doubt_at(before[rows]), atlas)}

    fits = [Fitted(side, one.transform, sureness(one)) for side, one in zip(sides, placed, strict=True)]
    return write(adata, Outcome(key_added, fits, atlas), copy)
