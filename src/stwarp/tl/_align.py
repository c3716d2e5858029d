from anndata import AnnData

from stwarp._adapters.arguments import Device, Init, Mirror, PerSide
from stwarp._adapters.features import Features
from stwarp._adapters.landmarks import Landmarks
from stwarp._adapters.sides import Data, Mask, Side
from stwarp._adapters.stored import Result, require_writable, to_record
from stwarp._core.prior import Model
from stwarp._register import register
from stwarp._values.settings import Settings


def align(
    adata: AnnData,
    reference: Data,
    *,
    features: Features = "auto",
    model: Model = "diffeomorphic",
    stiffness: float = 1.0,
    landmarks: Landmarks | None = None,
    init: Init = None,
    mirror: Mirror = "auto",
    um_per_unit: PerSide[float | None] = None,
    mask: PerSide[Mask] = None,
    spatial_key: PerSide[str] = "spatial",
    layer: PerSide[str | None] = None,
    key_added: str = "spatial_aligned",
    settings: Settings | None = None,
    device: Device = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Align a section to another section or to an image.

    The options not listed here are those of :func:`stwarp.register`, with `adata` as the source.

    Parameters
    ----------
    adata
        The section to move.
    reference
        What it is aligned to. It is not changed.
    key_added
        The name under which results are written.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    Writes `obsm[key_added]`, each cell's position in the reference's frame; `obs[key_added + "_overlap"]`, from 0
    to 1, whether it lands on the reference's tissue; and `uns[key_added]`, the fit, which
    :func:`stwarp.get.transform` reads.

    Raises
    ------
    AlignmentError
        If no pose is convincing. Nothing is written.
    """
    own_key, reference_key = (spatial_key, spatial_key) if isinstance(spatial_key, str) else spatial_key
    require_writable(adata, key_added, own_key, copy)
    transform = register(
        adata,
        reference,
        features=features,
        model=model,
        stiffness=stiffness,
        landmarks=landmarks,
        init=init,
        mirror=mirror,
        um_per_unit=um_per_unit,
        mask=mask,
        spatial_key=spatial_key,
        layer=layer,
        settings=settings,
        device=device,
    )
    side = Side(adata, "the source", own_key)
    aligned = transform.apply(side.xy)
    assert transform._target_tissue is not None
    return Result(
        obsm={key_added: aligned},
        obs={f"{key_added}_overlap": transform._target_tissue(aligned)},
        uns={key_added: to_record([side], [transform], reference_key=reference_key)},
    ).write(adata, copy)
