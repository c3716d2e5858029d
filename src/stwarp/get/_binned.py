import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from stwarp._adapters.nearby import nearest_points
from stwarp._adapters.sides import Side
from stwarp._adapters.stored import Stored, aligned_side, find_cells
from stwarp._adapters.subjects import Source, Subject, reference_of
from stwarp._registration.channels import Table, binning, shared_columns
from stwarp._values.settings import require_positive

_VISIUM_SPOT_UM = 55.0
_CELLS_PER_PIXEL = 30


def _genes(side: Side) -> Table:
    return side.genes or Table(np.zeros(0, str), lambda rows: np.zeros((len(side.xy[rows]), 0)), 0)


def _summed(genes: Table, bins: np.ndarray, count: int) -> sparse.csr_matrix:
    reached, sums = [], []
    for rows in genes.parts(len(bins)):
        codes, present = pd.factorize(bins[rows])
        reached.append(present)
        sums.append(binning(codes, len(present)) @ sparse.csr_matrix(genes.read(rows)))
    return binning(np.concatenate(reached), count) @ sparse.vstack(sums, format="csr")


def _in_both(stored: Stored, xy: np.ndarray) -> np.ndarray:
    """Whether positions in the reference's frame lie on the tissue of both sides."""
    covers = []
    for fit in (stored.transform(name) for name in stored.library_ids):
        if fit._source_tissue is not None:
            covers.append(
                np.minimum(fit.inverse.overlap(xy), 1 if fit._target_tissue is None else fit._target_tissue(xy))
            )
    return np.max(covers, axis=0) > 0.5 if covers else np.ones(len(xy), bool)


def pseudospots(
    adata: Subject,
    reference: Source,
    *,
    diameter: float | None = None,
    key: str = "spatial_aligned",
    layer: str | None = None,
    table_key: str | None = None,
) -> AnnData:
    """Sum the aligned cells into the reference's spots.

    Parameters
    ----------
    adata, reference
        As given to :func:`stwarp.tl.align`.
    diameter
        Of a spot, in the reference's units. By default, 55 µm for Visium; and otherwise each cell goes to the spot
        or bin that is nearest.
    key
        The `key_added` of that call.
    layer
        What to sum, if not `X`.
    table_key
        In SpatialData, the table of aligned cells, if there are several.

    Returns
    -------
    A row for each of the reference's, with its `obs`, positions and image, and the section's genes. `obs["n_cells"]`
    counts the cells, and `obs["overlap"]` says whether both sides have tissue there.
    """
    require_positive("diameter", diameter)
    stored = find_cells(adata, key, table_key)
    cells, spots = aligned_side(stored, layer), reference_of(stored, reference)
    if diameter is None and spots.is_visium and spots.um_per_unit:
        diameter = _VISIUM_SPOT_UM / spots.um_per_unit
    bins, count = nearest_points(cells.xy, spots, diameter and diameter / 2), len(spots.xy)
    obs = spots.of_section(spots.columns)
    obs = obs if len(obs) == count else pd.DataFrame(index=range(count))
    obs = obs.assign(n_cells=np.bincount(bins[bins >= 0], minlength=count), overlap=_in_both(stored, spots.xy))
    genes, uns = _genes(cells), getattr(spots.data, "uns", {})
    return AnnData(
        _summed(genes, bins, count),
        obs=obs.set_axis(obs.index.astype(str)),
        var=stored.table.var.iloc[: len(genes.names)].copy(),
        obsm={"spatial": spots.xy.copy()},
        uns={"spatial": uns["spatial"]} if "spatial" in uns else None,
    )


def shared_pixels(
    adata: Subject,
    reference: Source,
    *,
    size: float | None = None,
    key: str = "spatial_aligned",
    layer: str | None = None,
    table_key: str | None = None,
) -> AnnData:
    """Sum both sections into one grid of square pixels.

    The options not listed here are those of :func:`pseudospots`.

    Parameters
    ----------
    size
        Of a pixel, in the reference's units. By default a pixel holds about 30 cells of the sparser side.
    layer
        What to sum on both sides, if not `X`.

    Returns
    -------
    A row for each pixel that has any cell, and the genes that both have. `layers["section"]` and
    `layers["reference"]` hold the sums, `obs["n_section"]` and `obs["n_reference"]` the cells, `obs["overlap"]`
    whether both have tissue there, and `obsm["spatial"]` the centres. `X` is the section's.
    """
    require_positive("size", size)
    stored = find_cells(adata, key, table_key)
    sides = {"section": aligned_side(stored, layer), "reference": reference_of(stored, reference, layer)}
    size = size or _CELLS_PER_PIXEL**0.5 * max(side.spacing for side in sides.values())
    cells = np.floor(np.concatenate([side.xy for side in sides.values()]) / size)
    bins, pixels = pd.factorize(
        np.where(np.isfinite(cells).all(axis=1), cells[:, 1] + 1j * cells[:, 0], np.nan), sort=True
    )
    centres = (np.c_[pixels.imag, pixels.real] + 0.5) * size
    own_bins = dict(zip(sides, np.split(bins, [len(sides["section"].xy)]), strict=True))
    genes = dict(zip(sides, shared_columns([_genes(side) for side in sides.values()]), strict=True))
    layers = {name: _summed(genes[name], own, len(pixels)) for name, own in own_bins.items()}
    counts = {f"n_{name}": np.bincount(own[own >= 0], minlength=len(pixels)) for name, own in own_bins.items()}
    return AnnData(
        layers["section"].copy(),
        obs=pd.DataFrame({**counts, "overlap": _in_both(stored, centres)}, index=np.arange(len(pixels)).astype(str)),
        var=pd.DataFrame(index=genes["section"].names.astype(object)),
        layers=layers,
        obsm={"spatial": centres},
        uns={"pixel_size": size},
    )
