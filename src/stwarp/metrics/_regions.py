from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, stats
from scipy.spatial import cKDTree

from stwarp._adapters.features import values_of
from stwarp._adapters.nearby import rows_by_place
from stwarp._adapters.sides import Side
from stwarp._adapters.stored import table_of_cells
from stwarp._adapters.subjects import Subject

_CELLS_AT_ONCE = 1 << 15


def _labels(table: AnnData, name: str) -> pd.Series:
    return values_of(Side(table, "the section"), name).astype("category")


class _Cells:
    """The cells of one section that have a type and a position."""

    def __init__(self, table: AnnData, cell_type: str, region: str, spatial_key: str, types: pd.Index) -> None:
        xy = Side(table, "the section", spatial_key).xy
        codes, placed = _labels(table, cell_type).cat.set_categories(types).cat.codes.to_numpy(), rows_by_place(xy)
        kept = placed[codes[placed] >= 0]
        self.xy, self.codes, self.types = xy[kept], codes[kept], len(types)
        regions = _labels(table, region).iloc[kept]
        self.tree = cKDTree(self.xy, balanced_tree=False)
        self.regions: dict[str, np.ndarray] = regions.groupby(regions.to_numpy(object)).indices

    def shares(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes[rows], minlength=self.types) / len(rows)

    def outwards(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The `count` cells nearest to a random one, in order. The first n are a random region of that size."""
        return np.atleast_1d(self.tree.query(self.xy[rng.integers(len(self.xy))], k=count)[1])

    def grown(self, groups: Sequence[np.ndarray], neighbours: int) -> list[np.ndarray]:
        """Each group with the nearest neighbours of each of its cells."""
        if not neighbours:
            return list(groups)
        owners = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        members = sparse.csc_matrix(
            (np.ones(len(owners), bool), (owners, np.concatenate(groups))), (len(groups), len(self.xy))
        )
        count, reached = min(neighbours + 1, len(self.xy)), members.tocsr()
        for start in range(0, len(self.xy), _CELLS_AT_ONCE):
            near = self.tree.query(self.xy[start : start + _CELLS_AT_ONCE], k=count, workers=-1)[1]
            ends = count * np.arange(len(near) + 1)
            graph = sparse.csr_matrix((np.ones(near.size, bool), near.ravel(), ends), (len(near), len(self.xy)))
            reached += members[:, start : start + _CELLS_AT_ONCE].tocsr() @ graph
        return np.split(reached.indices, reached.indptr[1:-1])


def composition(adata: Subject, cell_type: str, *, region: str = "atlas_region") -> pd.DataFrame:
    """The share of each `cell_type` (columns) in each `region` (rows). Both are `obs` columns."""
    table = table_of_cells(adata, None)
    return pd.crosstab(_labels(table, region).array, _labels(table, cell_type).array, normalize="index").rename_axis(
        index=region, columns=cell_type
    )


def replicate_distance(
    adata: Subject,
    replicate: Subject,
    cell_type: str,
    *,
    region: str = "atlas_region",
    spatial_key: str = "spatial",
    draws: int = 20,
    rng: int | np.random.Generator = 0,
) -> pd.DataFrame:
    """Whether a region is made up alike in two sections, more so than random regions of its size are.

    A random region is the cells nearest to a random cell, drawn apart in each section, `draws` times.

    Returns
    -------
    A row for each region that both have: its `cells` and `replicate_cells`, the Euclidean `distance` between its two
    compositions, and the mean `random_distance`.
    """
    tables, rng = [table_of_cells(adata, None), table_of_cells(replicate, None)], np.random.default_rng(rng)
    types = pd.Index(pd.unique(np.concatenate([_labels(t, cell_type).cat.categories.to_numpy(object) for t in tables])))
    one, other = (_Cells(table, cell_type, region, spatial_key, types) for table in tables)
    names = [name for name in one.regions if name in other.regions]
    pairs = [(one.regions[name], other.regions[name]) for name in names]

    def distances(groups: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[float]:
        return [float(np.linalg.norm(one.shares(mine) - other.shares(theirs))) for mine, theirs in groups]

    sizes = {"cells": [len(mine) for mine, _ in pairs], "replicate_cells": [len(theirs) for _, theirs in pairs]}
    largest, random = [max(counts, default=1) for counts in sizes.values()], []
    for _ in range(draws):
        here, there = one.outwards(largest[0], rng), other.outwards(largest[1], rng)
        random.append(distances([(here[: len(mine)], there[: len(theirs)]) for mine, theirs in pairs]))
    found = {"distance": distances(pairs), "random_distance": np.mean(random, axis=0)}
    return pd.DataFrame(sizes | found, index=pd.Index(names, name=region))


def region_entropy(
    adata: Subject,
    cell_type: str,
    *,
    neighbours: Sequence[int] = (0, 100),
    region: str = "atlas_region",
    spatial_key: str = "spatial",
    rng: int | np.random.Generator = 0,
) -> pd.DataFrame:
    """How mixed each region of one section is, as it is grown by the nearest `neighbours` of each of its cells.

    A region with the right border grows more mixed, where a random one of its size does not.

    Returns
    -------
    A row for each region and number of neighbours: `cells`, the `entropy` of their types in nats, and
    `random_entropy`, that of one random region grown alike.
    """
    table, rng = table_of_cells(adata, None), np.random.default_rng(rng)
    cells = _Cells(table, cell_type, region, spatial_key, _labels(table, cell_type).cat.categories.astype(object))
    groups = [*cells.regions.values(), *(cells.outwards(len(rows), rng) for rows in cells.regions.values())]
    rows = {}
    for count in neighbours:
        grown = cells.grown(groups, count)
        for name, real, random in zip(cells.regions, grown, grown[len(cells.regions) :], strict=False):
            rows[name, count] = len(real), stats.entropy(cells.shares(real)), stats.entropy(cells.shares(random))
    index = pd.MultiIndex.from_tuples(list(rows), names=[region, "neighbours"])
    return pd.DataFrame(list(rows.values()), index, ["cells", "entropy", "random_entropy"]).sort_index()
