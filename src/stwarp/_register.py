from dataclasses import replace

from stwarp._adapters.arguments import Device, Init, Mirror, PerSide, checked_options, chosen_device, fitting, two_sides
from stwarp._adapters.features import Features, prepare
from stwarp._adapters.landmarks import Landmarks
from stwarp._adapters.sides import Data, Mask
from stwarp._core.prior import Model
from stwarp._registration.pair import align_pair
from stwarp._values.settings import Settings
from stwarp._values.transform import Transform


def register(
    source: Data,
    target: Data,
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
    settings: Settings | None = None,
    device: Device = "auto",
) -> Transform:
    """Find the map from one section onto another, and write nothing.

    Parameters
    ----------
    source, target
        Each an AnnData, an :class:`Image`, an (n, 2) array of positions, or a table of cells or transcripts.
    features
        What to compare. "auto" takes shared genes if there are any, the stored image of a spot lattice without them,
        and otherwise density. Also "density", "expression", "image", "landmarks" (those alone), an `obs` column, an
        `obsm` key, a gene, or a list of columns, keys and genes.
    model
        "rigid", "similarity", "affine" or "diffeomorphic".
    stiffness
        Relative to the stiffness that the data suggest. 2 allows about half as much bending.
    landmarks
        (source landmarks, target landmarks), which start the fit and pull on it. Each is an array of positions, a
        table with x, y and name, or a dict by name. Several points under one name are a curve.
    init
        Where to start: an angle in degrees from the x axis towards the y axis, a 3 × 3 matrix, a pair of landmarks
        or an earlier :class:`Transform`.
    mirror
        Whether the source lies face down. "auto" takes a mirror image only if it is clearly better.
    um_per_unit
        One number for both sides, or (source, target). When it is unknown, the scale is searched for.
    mask
        True for the points or pixels to use: an array or a column's name for the source, or (source, target).
        Points left out of the fit are still mapped.
    spatial_key, layer
        Where an AnnData holds its positions and its genes. One name for both sides, or (source, target).
    settings
        The papers' own parameters.
    device
        "auto", "cpu" or "cuda".

    Raises
    ------
    AlignmentError
        If no pose is convincing. With `init` or `landmarks`, the pose is taken on trust.
    """
    options = checked_options(
        ndim=2,
        features=features,
        model=model,
        stiffness=stiffness,
        mirror=mirror,
        settings=settings,
        landmarks=landmarks,
        init=init,
    )
    sides = two_sides(source, target, ("the source", "the target"), spatial_key, layer, um_per_unit, mask)
    with fitting("Aligning") as progress:
        prepared = prepare(sides, features, chosen_device(device))
        moving, fixed = prepared.sections
        options = replace(options, shared=prepared.shared, features=prepared.description, progress=progress)
        return align_pair(moving, fixed, options)
