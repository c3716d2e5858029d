from anndata import AnnData

from stwarp._adapters.arguments import Device, Init, Mirror, checked_options
from stwarp._adapters.features import Features
from stwarp._adapters.landmarks import Landmarks
from stwarp._adapters.placing import Hemisphere, KnownRegions, PlaneChoice, checked_where, place
from stwarp._adapters.regions import confidence, region_columns
from stwarp._adapters.series import depths_of
from stwarp._adapters.sides import Mask, Side
from stwarp._adapters.stored import Result, by_row, require_writable, to_record
from stwarp._atlas.atlas import Atlas
from stwarp._core.prior import Model
from stwarp._values.settings import Settings


def align_atlas(
    adata: AnnData,
    atlas: Atlas,
    *,
    library_key: str | None = None,
    z_key: str | None = None,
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
    key_added: str = "atlas",
    settings: Settings | None = None,
    device: Device = "auto",
    copy: bool = False,
) -> AnnData | None:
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
        The `obs` column with each section's depth or rank in one brain. With it the sections are fitted together;
        without it, each on its own.
    mask
        True for the cells to fit by: an array or an `obs` column. The others are still labelled.
    key_added
        The name under which results are written.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    With the default `key_added`, writes `obsm["atlas"]`, (AP, DV, ML) in µm; `obs["atlas_region"]`, the acronym;
    `obs["atlas_region_id"]`, which is 0 outside; `obs["atlas_region_name"]`; `obs["atlas_confidence"]`, from 0 to 1;
    `uns["atlas_region_colors"]`; and `uns["atlas"]`, the fit. Where one of several sections cannot be placed, its
    cells get NaN and no label.

    Raises
    ------
    AlignmentError
        If no section can be placed. Nothing is written.
    """
    require_writable(adata, key_added, spatial_key, copy)
    if z_key is not None and library_key is None:
        raise ValueError("`z_key` needs `library_key`, the column that tells sections apart. They may be the same.")
    options = checked_options(
        ndim=3,
        features=features,
        model=model,
        stiffness=stiffness,
        mirror=mirror,
        settings=settings,
        landmarks=landmarks,
        init=init,
    )
    whole = Side(adata, "the section", spatial_key, layer, um_per_unit, mask)
    sides = [whole] if library_key is None else whole.split(library_key)
    depths = None if z_key is None else depths_of(sides, z_key)
    where = checked_where(atlas, plane, levels, hemisphere)
    placed = place(sides, depths, atlas, where, options, features, known_regions, device)

    positions = by_row(adata, sides, [p.transform.apply(side.xy) for p, side in zip(placed, sides, strict=True)], 3)
    doubt = by_row(adata, sides, [p.doubt_at(side.xy) for p, side in zip(placed, sides, strict=True)], 3)
    ids = atlas.ids_at(positions)
    columns, colors = region_columns(ids, atlas, f"{key_added}_region")
    return Result(
        obsm={key_added: positions},
        obs={**columns, f"{key_added}_confidence": confidence(positions, doubt, ids, atlas)},
        uns={key_added: to_record(sides, [p.transform for p in placed], library_key, atlas=atlas.name), **colors},
    ).write(adata, copy)
