import numpy as np

from stwarp._adapters.arguments import Device, Init, Mirror, PerSide, checked_options
from stwarp._adapters.features import Features
from stwarp._adapters.landmarks import Landmarks
from stwarp._adapters.pairing import fit_pair
from stwarp._adapters.results import Fitted, Outcome
from stwarp._adapters.sides import Mask
from stwarp._adapters.subjects import (
    Source,
    Subject,
    reference_notes,
    require_room,
    require_subject,
    two_sides,
    write,
)
from stwarp._core.prior import Model
from stwarp._values.settings import Settings


def align[S: Subject](
    adata: S,
    reference: Source | str,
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
    element: PerSide[str | None] = None,
    coordinate_system: PerSide[str | None] = None,
    table_key: PerSide[str | None] = None,
    key_added: str = "spatial_aligned",
    settings: Settings | None = None,
    device: Device = "auto",
    copy: bool = False,
) -> S | None:
    """Align a section to another section or to an image.

    The options not listed here are those of :func:`stwarp.register`, with `adata` as the source.

    Parameters
    ----------
    adata
        The section to move: an AnnData, or a SpatialData object.
    reference
        What it is aligned to. Another object is not changed.
    key_added
        The name under which results are written.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    Writes `obsm[key_added]`, each cell's position in the reference's frame; `obs[key_added + "_overlap"]`, from 0
    to 1, whether it lands on the reference's tissue; and `uns[key_added]`, the fit, which
    :func:`stwarp.get.transform` reads. In SpatialData these go into the element's table, and `<element>_aligned` is
    added in the coordinate system "aligned". After a linear fit, the element itself is shown in that system.

    Raises
    ------
    AlignmentError
        If no pose is convincing. Nothing is written.
    """
    require_subject(adata, key_added)
    options = checked_options(2, features, model, stiffness, mirror, settings, landmarks, init)
    sides = two_sides(
        adata,
        reference,
        spatial_key=spatial_key,
        layer=layer,
        um_per_unit=um_per_unit,
        mask=mask,
        element=element,
        coordinate_system=coordinate_system,
        table_key=table_key,
    )
    require_room(adata, sides[:1], key_added, copy)
    fit = Fitted(sides[0], fit_pair(sides, features, options, device))
    beside = sides[1].element if reference is adata or isinstance(reference, str) else None
    notes = reference_notes(sides[1]) | {"features": np.array(features, object, ndmin=1)}
    return write(adata, Outcome(key_added, [fit], notes=notes), copy, beside=beside)
