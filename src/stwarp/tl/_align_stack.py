from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from stwarp._adapters.arguments import Device, Mirror, checked_options
from stwarp._adapters.features import Features
from stwarp._adapters.results import Fitted, Outcome
from stwarp._adapters.series import ZKey, depths_of
from stwarp._adapters.sides import Mask
from stwarp._adapters.stacking import fit_stack
from stwarp._adapters.subjects import (
    Choice,
    Subject,
    require_room,
    require_subject,
    sides_of,
    write,
)
from stwarp._core.prior import Model
from stwarp._values.settings import Settings
from stwarp._values.transform import Transform


def align_stack[S: Subject](
    adata: S,
    *,
    library_key: str | None = None,
    z_key: ZKey = None,
    features: Features = "auto",
    model: Model = "diffeomorphic",
    stiffness: float = 1.0,
    mirror: Mirror = "auto",
    mask: Mask = None,
    spatial_key: str = "spatial",
    layer: str | None = None,
    element: str | Sequence[str] | None = None,
    coordinate_system: str | None = None,
    table_key: str | None = None,
    key_added: str = "spatial_aligned",
    settings: Settings | None = None,
    device: Device = "auto",
    copy: bool = False,
) -> S | None:
    """Rebuild 3D tissue from serial sections, with no atlas.

    The sections must be in the same units. The options not listed here are those of :func:`stwarp.register`.

    Parameters
    ----------
    adata
        All the sections.
    library_key
        The `obs` column that tells sections apart.
    z_key
        The `obs` column with each section's depth, or a dict of them by section. Without it, sections follow the
        order of their categories.
    mirror
        "auto" turns over a section that clearly lies face down against its neighbour; `False` never does.
    element
        In SpatialData, the element that holds the sections, or a list with one element for each.
    key_added
        The name under which results are written.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    Writes `obsm[key_added]`, positions in the frame of the middle section; `obsm[key_added + "_3d"]`, the same with
    z; `obs[key_added + "_overlap"]`, from 0 to 1, whether a cell lies on the tissue of a neighbouring section; and
    `uns[key_added]`, the fits. The cells of a section that matches no neighbour get NaN.

    Raises
    ------
    AlignmentError
        If fewer than half of the sections match their neighbours. Nothing is written.
    """
    require_subject(adata, key_added)
    if library_key is None and element is None:
        raise TypeError("Name the column that tells sections apart with `library_key`, or list them in `element`.")
    options = checked_options(2, features, model, stiffness, mirror, settings)
    choice = Choice(spatial_key, layer, None, mask, element, coordinate_system, table_key)
    sides = sides_of(adata, "the stack", choice, library_key)
    require_room(adata, sides, key_added, copy)
    depths = depths_of(sides, z_key)
    transforms = fit_stack(sides, depths, features, options, device)

    order = [index for index in np.argsort(depths, kind="stable") if not transforms[index].quality.refused]
    neighbours: list[list[Transform]] = [[] for _ in sides]
    for one, other in (*pairwise(order), *pairwise(order[::-1])):
        neighbours[one].append(transforms[other])
    each = zip(sides, transforms, depths, neighbours, strict=True)
    fits = [Fitted(side, transform, partial(_columns, z, beside)) for side, transform, z, beside in each]
    return write(adata, Outcome(key_added, fits), copy)


def _columns(z: float, neighbours: list[Transform], before: np.ndarray, after: np.ndarray) -> dict[str, np.ndarray]:
    overlaps = [np.zeros(len(after), np.float32), *(other.inverse.overlap(after) for other in neighbours)]
    return {"_3d": np.c_[after, np.full(len(after), z)], "_overlap": np.max(overlaps, axis=0)}
