from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.spatial import cKDTree

from stwarp._adapters.features import chosen_genes
from stwarp._adapters.sides import Side
from stwarp._adapters.stored import Stored, find_cells
from stwarp._adapters.subjects import Choice, Source, Subject, reference_of, sides_of
from stwarp._registration.channels import shared_columns
from stwarp.get import pseudospots, shared_pixels

_WITHOUT_GENES = {"density", "image", "landmarks", "total counts"}
_NEIGHBOURS = 6
_LEAST_MORAN = 0.1
_GENES_AT_ONCE = 500


def _shared_genes(one: Side, other: Side) -> list[str]:
    names = shared_columns([one.genes, other.genes])[0].names.tolist() if one.genes and other.genes else []
    if not names:
        raise ValueError(f"There is no gene in both {one.name} and {other.name}.")
    return names


def hold_out(
    adata: Source, reference: Source, *, share: float = 0.25, rng: int | np.random.Generator = 0
) -> tuple[list[str], list[str]]:
    """Split the shared genes at random: pass the first list to a fit as `features`, and let the second judge it."""
    sides = (sides_of(data, name, Choice())[0] for data, name in ((adata, "the section"), (reference, "the reference")))
    names = np.array(_shared_genes(*sides), object)
    count = round(share * len(names))
    if not 0 < count < len(names):
        raise ValueError(f"A `share` of {share} of {len(names)} shared genes leaves one of the two lists empty.")
    is_held = np.random.default_rng(rng).permutation(len(names)) < count
    return names[~is_held].tolist(), names[is_held].tolist()


def _drove_fit(stored: Stored, names: Sequence[str]) -> np.ndarray:
    described = {stored.transform(name, check=False).quality.features or "landmarks" for name in stored.library_ids}
    if {part for text in described for part in text.split(" and ")} <= _WITHOUT_GENES:
        return np.zeros(len(names), bool)
    used = {str(name).upper() for name in stored.note("features", ["expression"])} - {"DENSITY"}
    # Clusters and embeddings were made from genes too, and nothing says which.
    is_unknown = not used <= set(stored.table.var_names.str.upper())
    return np.array([is_unknown or name.upper() in used for name in names])


def _products(one: sparse.csc_matrix, other: sparse.csc_matrix) -> np.ndarray:
    """Of each column with its counterpart."""
    return np.asarray(one.multiply(other).sum(axis=0)).ravel()


def _shares(counts: sparse.csc_matrix, totals: np.ndarray) -> sparse.csc_matrix:
    return sparse.csc_matrix((counts.data / totals[counts.indices], counts.indices, counts.indptr), counts.shape)


def _moran(values: sparse.csc_matrix, graph: sparse.csc_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Moran's I of each column over a symmetric graph, and its one-sided p-value under normality."""
    count, total, links = graph.shape[0], graph.sum(), np.asarray(graph.sum(axis=1)).ravel()
    # The means are taken out of the sums, so that the values stay sparse.
    mean, squares = np.ones(count) @ values / count, _products(values, values)
    agreement = _products(values, graph @ values) - 2 * mean * (links @ values) + mean**2 * total
    spread = squares - count * mean**2
    index = count / total * agreement / np.where(spread > 1e-9 * squares, spread, np.inf)
    pairs, degrees = 2 * graph.power(2).sum(), 4 * np.square(links).sum()
    variance = (count**2 * pairs - count * degrees + 3 * total**2) / ((count**2 - 1) * total**2) - (count - 1) ** -2
    return index, stats.norm.sf((index + 1 / (count - 1)) / np.sqrt(variance))


def _matched(
    adata: Subject, reference: Source, fixed: Side, names: list[str], size: float | None, **where: str | None
) -> tuple[list[sparse.csc_matrix], np.ndarray]:
    """Both sides' counts where they overlap, and the positions of those pixels or spots."""
    if fixed.is_lattice and size is None:
        bins = pseudospots(adata, reference, **where)  # type: ignore[arg-type]
        rows = (bins.obs["overlap"] & (bins.obs["n_cells"] > 0)).to_numpy()
        sides = [Side(bins, "the section"), fixed]
    else:
        bins = shared_pixels(adata, reference, size=size, **where)  # type: ignore[arg-type]
        rows, sides = (
            bins.obs["overlap"].to_numpy(),
            [Side(bins, name, layer=name) for name in ("section", "reference")],
        )
    if rows.sum() <= 2 * _NEIGHBOURS:
        raise ValueError(f"The sections overlap in only {rows.sum()} pixels or spots.")
    counts = [
        sparse.vstack([sparse.csr_matrix(genes.read(part))[rows[part]] for part in genes.parts(len(rows))]).tocsc()
        for genes in (chosen_genes(side, names) for side in sides)
    ]
    return counts, np.asarray(bins.obsm["spatial"])[rows]


def gene_similarity(
    adata: Subject,
    reference: Source,
    *,
    genes: Sequence[str] | None = None,
    size: float | None = None,
    key: str = "spatial_aligned",
    layer: str | None = None,
    table_key: str | None = None,
) -> pd.DataFrame:
    """The cosine similarity of each gene between the two sides, where they overlap.

    Cells are compared by their counts in :func:`stwarp.get.shared_pixels`. Spots are compared with
    :func:`stwarp.get.pseudospots`, each divided by its total over the shared genes.

    Parameters
    ----------
    adata, reference
        As given to :func:`stwarp.tl.align`.
    genes
        By default, the shared genes that did not drive the fit. See :func:`hold_out`.
    size, key, layer, table_key
        As for :func:`stwarp.get.shared_pixels`.

    Returns
    -------
    A row for each gene: `cosine`; `moran`, Moran's I of its share of the reference's counts over 6 neighbours;
    `patterned`, whether that is above 0.1 at a false discovery rate of 5%; and `drove_fit`.
    """
    stored = find_cells(adata, key, table_key)
    fixed = reference_of(stored, reference, layer)
    shared = _shared_genes(Side(stored.table, "the section", layer=layer), fixed)
    is_used, places = _drove_fit(stored, shared), {name.upper(): index for index, name in enumerate(shared)}
    if genes is not None and (lacking := [name for name in genes if name.upper() not in places]):
        raise KeyError(f"The gene {lacking[0]!r} is not in both sections.")
    chosen = np.flatnonzero(~is_used) if genes is None else np.array([places[name.upper()] for name in genes], int)
    if not len(chosen):
        raise ValueError(
            "Every shared gene drove the fit, so none can judge it. Fit with the first list of st.metrics.hold_out as "
            "`features`, or name `genes` all the same."
        )
    counts, xy = _matched(adata, reference, fixed, shared, size, key=key, layer=layer, table_key=table_key)
    totals = [np.maximum(np.asarray(matrix.sum(axis=1), float).ravel(), 1e-12) for matrix in counts]
    neighbours = cKDTree(xy).query(xy, k=_NEIGHBOURS + 1)[1][:, 1:]
    graph = sparse.csr_matrix(
        (np.ones(neighbours.size), neighbours.ravel(), _NEIGHBOURS * np.arange(len(xy) + 1)), (len(xy),) * 2
    )
    graph, parts = (graph + graph.T).tocsc(), []
    for start in range(0, len(chosen), _GENES_AT_ONCE):
        mine, theirs = (matrix[:, chosen[start : start + _GENES_AT_ONCE]].astype(float) for matrix in counts)
        their_shares = _shares(theirs, totals[1])
        if fixed.is_lattice and size is None:
            mine, theirs = _shares(mine, totals[0]), their_shares
        lengths = np.sqrt(_products(mine, mine) * _products(theirs, theirs))
        parts.append([_products(mine, theirs) / np.where(lengths > 0, lengths, np.nan), *_moran(their_shares, graph)])
    cosine, moran, p = np.concatenate(parts, axis=1)
    is_patterned = (stats.false_discovery_control(p) < 0.05) & (moran > _LEAST_MORAN)
    columns = {"cosine": cosine, "moran": moran, "patterned": is_patterned, "drove_fit": is_used[chosen]}
    return pd.DataFrame(columns, index=pd.Index(np.array(shared, object)[chosen], name="gene"))
