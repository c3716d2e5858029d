from dataclasses import replace
from itertools import pairwise

import numpy as np
from anndata import AnnData

from stwarp._adapters.arguments import Device, Mirror, checked_options, chosen_device, fitting
from stwarp._adapters.features import Features, prepare, why_unusable
from stwarp._adapters.series import depths_of, report
from stwarp._adapters.sides import Mask, Side
from stwarp._adapters.stored import Result, by_row, require_writable, to_record
from stwarp._core.prior import Model
from stwarp._errors import UnusableSection
from stwarp._registration.stack import rebuild_stack
from stwarp._registration.verdict import refusal
from stwarp._values.settings import Settings
from stwarp._values.transform import Transform


def align_stack(
    adata: AnnData,
    *,
    library_key: str,
    z_key: str | None = None,
    features: Features = "auto",
    model: Model = "diffeomorphic",
    stiffness: float = 1.0,
    mirror: Mirror = "auto",
    mask: Mask = None,
    spatial_key: str = "spatial",
    layer: str | None = None,
    key_added: str = "spatial_aligned",
    settings: Settings | None = None,
    device: Device = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Rebuild 3D tissue from serial sections, with no atlas.

    The sections must be in the same units. The options not listed here are those of :func:`stwarp.register`.

    Parameters
    ----------
    adata
        All the sections.
    library_key
        The `obs` column that tells sections apart.
    z_key
        The `obs` column with each section's depth. Without it, sections follow the order of their categories.
    mirror
        "auto" turns over a section that clearly lies face down against its neighbour; `False` never does.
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
    require_writable(adata, key_added, spatial_key, copy)
    if mirror is True:
        raise ValueError('In a stack, `mirror` is "auto" or False.')
    options = checked_options(
        ndim=2, features=features, model=model, stiffness=stiffness, mirror=mirror, settings=settings
    )
    sides = Side(adata, "the stack", spatial_key, layer, mask=mask).split(library_key)
    depths = depths_of(sides, z_key)
    unusable = {index: reason for index, side in enumerate(sides) if (reason := why_unusable(side))}
    usable = [index for index in range(len(sides)) if index not in unusable]
    if not usable:
        raise UnusableSection(unusable[0])
    with fitting("Rebuilding the stack") as progress:
        prepared = prepare([sides[index] for index in usable], features, chosen_device(device))
        options = replace(options, shared=prepared.shared, features=prepared.description, progress=progress)
        rebuilt = dict(zip(usable, rebuild_stack(prepared.sections, depths[usable], options), strict=True))
    transforms = [rebuilt.get(index) or refusal(unusable[index], 2) for index in range(len(sides))]
    report(sides, transforms, is_stack=True)

    aligned = [transform.apply(side.xy) for transform, side in zip(transforms, sides, strict=True)]
    with_z = by_row(adata, sides, [np.c_[xy, np.full(len(xy), z)] for xy, z in zip(aligned, depths, strict=True)], 3)
    return Result(
        obsm={key_added: with_z[:, :2].copy(), f"{key_added}_3d": with_z},
        obs={f"{key_added}_overlap": np.nan_to_num(by_row(adata, sides, _overlaps(transforms, aligned, depths)))},
        uns={key_added: to_record(sides, transforms, library_key)},
    ).write(adata, copy)


def _overlaps(transforms: list[Transform], aligned: list[np.ndarray], depths: np.ndarray) -> list[np.ndarray]:
    order = [index for index in np.argsort(depths, kind="stable") if not transforms[index].quality.refused]
    overlaps = [np.zeros(len(xy)) for xy in aligned]
    for one, other in (*pairwise(order), *pairwise(order[::-1])):
        overlaps[one] = np.maximum(overlaps[one], transforms[other].inverse.overlap(aligned[one]))
    return overlaps
