"""Reduce what is measured at each point (genes, labels, numbers) to a few channels that sections share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from stwarp._core.grid import Grid, smooth
from stwarp._registration.points import rasterize
from stwarp._registration.section import Section

type Matrix = Any  # a NumPy array or a SciPy CSR matrix

_CHANNELS = 12
_MOST_COLUMNS = 1000  # the most patterned ones go into the components
_POINTS_PER_BIN = 4
_MOST_BINS = 2000
_VALUES_AT_ONCE = 1 << 24
_POOLING = 0.4  # point spacings


def _each_stored(function: Callable[[np.ndarray], np.ndarray], matrix: Matrix) -> Matrix:
    """SciPy's own methods would first sort each row, which takes longer than all the rest."""
    if not sparse.issparse(matrix):
        return function(matrix)
    return sparse.csr_matrix((function(matrix.data), matrix.indices, matrix.indptr), matrix.shape)


@dataclass(frozen=True)
class Table:
    """Named columns with a row for each point, read a slice at a time.

    `row_size` is the values stored for a row. Columns of `genes` are normalised unless they already are.
    """

    names: np.ndarray
    read: Callable[[slice], Matrix]
    row_size: float
    genes: bool = False

    def parts(self, rows: int) -> Iterator[slice]:
        """Slices of so many rows that are small enough to read at once."""
        step = max(1, int(_VALUES_AT_ONCE / max(self.row_size, 32)))
        return (slice(start, start + step) for start in range(0, max(rows, 1), step))

    def only(self, columns: np.ndarray) -> Table:
        if np.array_equal(columns, np.arange(len(self.names))):
            return self
        return replace(self, names=self.names[columns], read=lambda rows: self.read(rows)[:, columns])


@dataclass(frozen=True)
class Measured:
    """A table at the positions `xy` of a section. Rows with a NaN position are left out."""

    section: Section
    xy: np.ndarray
    table: Table

    @cached_property
    def _is_raw(self) -> bool:
        """Whether the values are counts, or counts scaled but not logged."""
        first = self.table.read(slice(0, 2000))
        values = first.data if sparse.issparse(first) else first.ravel()
        return bool(values.size and values.min() >= 0 and (values.max() > 30 or (values % 1 == 0).all()))

    def values(self, rows: slice) -> Matrix:
        matrix = _each_stored(lambda stored: stored.astype(np.float32), self.table.read(rows))
        if sparse.issparse(matrix) and not matrix.has_canonical_format:
            matrix = matrix + sparse.csr_matrix(matrix.shape, dtype=np.float32)  # sums repeated entries with no sort
        stored = matrix.data if sparse.issparse(matrix) else matrix
        stored[~np.isfinite(stored)] = 0
        if self.table.genes and self._is_raw:
            # The total of a handful of genes is no measure of a cell's depth.
            if matrix.shape[1] >= 20:
                gain = np.clip(matrix.shape[1], 100, 10_000) / np.maximum(np.asarray(matrix.sum(axis=1)).ravel(), 1e-6)
                stored *= np.repeat(gain, np.diff(matrix.indptr)) if sparse.issparse(matrix) else gain[:, None]
            np.log1p(stored, out=stored)
        return matrix


def shared_columns(tables: Sequence[Table]) -> list[Table]:
    """Each table cut down to the names that all have, in any letter case, in one order."""
    keys = [np.char.upper(table.names.astype(str)) for table in tables]
    exact = [set(table.names.tolist()) for table in tables]
    if len(set.intersection(*exact)) >= len(set.intersection(*(set(key.tolist()) for key in keys))):
        keys = [table.names for table in tables]
    places = [{name: index for index, name in reversed(list(enumerate(key.tolist())))} for key in keys]
    common = [name for name in dict.fromkeys(keys[0].tolist()) if all(name in place for place in places)]
    return [t.only(np.array([place[name] for name in common], int)) for t, place in zip(tables, places, strict=True)]


def binning(bins: np.ndarray, count: int) -> sparse.csr_matrix:
    """The matrix that sums rows by their bin. Those whose bin is -1 are left out."""
    kept = np.flatnonzero(bins >= 0)
    return sparse.csr_matrix((np.ones(len(kept), np.float32), (bins[kept], kept)), (count, len(bins)))


def _survey(data: Measured, most_bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, and its z-score in each of some bins over the tissue."""
    box = data.section.raster.grid
    bins = np.clip(len(data.xy) / _POINTS_PER_BIN, 16, most_bins)
    grid = Grid.covering(box.origin, box.end, bins**-0.5)
    sums = np.zeros((grid.count, len(data.table.names)), np.float32)
    squares, counts = np.zeros(sums.shape[1]), np.zeros(grid.count)
    for rows in data.table.parts(len(data.xy)):
        index = np.rint((data.section.to_frame(data.xy[rows]) - grid.origin) / grid.spacing)
        (column, row), (width, height) = index.T, grid.size
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        flat = np.where(inside, column + width * row, -1).astype(int)
        values = data.values(rows)
        binned = binning(flat, grid.count) @ values
        sums += binned.toarray() if sparse.issparse(binned) else binned
        squares += inside.astype(np.float32) @ _each_stored(np.square, values)
        counts += np.bincount(flat[inside], minlength=grid.count)
    mean = sums.sum(axis=0, dtype=float) / counts.sum()
    variance = squares / counts.sum() - mean**2
    deviation = np.where(variance > 1e-5 * mean**2, np.sqrt(variance.clip(0)), np.inf).clip(1e-30)
    used = counts > 0
    sums, counts = sums[used], counts[used, None].astype(np.float32)
    sums -= counts * mean.astype(np.float32)
    sums /= np.sqrt(counts) * deviation.astype(np.float32)
    return mean, deviation, sums


def _components(scores: list[np.ndarray], count: int) -> np.ndarray:
    """Loadings (column, component) of the strongest spatial patterns, from each section's z-scores."""
    power = np.array([np.einsum("bc,bc->c", z, z) / len(z) for z in scores])
    # A column must be patterned in every section to be of use.
    columns = np.argsort(-power.min(axis=0), kind="stable")[:_MOST_COLUMNS]
    columns = columns[power.min(axis=0)[columns] > 0]
    picked = [torch.from_numpy(z[:, columns]) for z in scores]
    variances, directions = torch.linalg.eigh(torch.stack([z.T @ z / z.square().sum() for z in picked]).sum(dim=0))
    directions = directions[:, variances > 1e-5 * variances.sum()].flip(1)[:, :count].numpy()
    loadings = np.zeros((power.shape[1], directions.shape[1]))
    loadings[columns] = directions
    return loadings


def local_means(data: Measured, weights: Callable[[slice], np.ndarray]) -> Tensor:
    """The mean of `weights(rows)` (row, channel) near each pixel, times the tissue mask."""
    section, grid = data.section, data.section.raster.grid

    def with_count(rows: slice) -> np.ndarray:
        values = weights(rows)
        return np.vstack([np.ones(len(values), np.float32), values.T]).T

    sums = rasterize(data.xy, section.to_frame, grid, section.device, with_count, data.table.parts(len(data.xy)))
    # The wide blur fills gaps between the points, and is too faint to matter elsewhere.
    near = smooth(sums, grid, _POOLING * section.spacing) + 0.02 * smooth(sums, grid, 3 * section.spacing)
    return near[1:] / (near[:1] + 1e-12) * section.raster.tissue


def joint_channels(sections: Sequence[Measured], count: int = _CHANNELS) -> list[Tensor]:
    """Up to `count` channels for each section, from tables with the same columns.

    Each column is standardised within its section, which takes out differences between batches.
    """
    surveys = [_survey(data, min(_MOST_BINS, 8 * _MOST_BINS // len(sections))) for data in sections]
    loadings = _components([scores for _, _, scores in surveys], count)

    def channels(data: Measured, mean: np.ndarray, deviation: np.ndarray) -> Tensor:
        projection = (loadings / deviation[:, None]).astype(np.float32)
        offset = (mean @ projection).astype(np.float32)
        return local_means(data, lambda rows: data.values(rows) @ projection - offset)

    return [channels(data, mean, deviation) for data, (mean, deviation, _) in zip(sections, surveys, strict=True)]


def total_counts(data: Measured) -> Tensor:
    """One channel with a mean of 1. On a lattice, this is what stands for the density of cells."""
    totals = local_means(data, lambda rows: np.asarray(data.table.read(rows).sum(axis=1)).reshape(-1, 1)).clamp(min=0)
    return totals * data.section.raster.tissue.sum() / (totals.sum() + 1e-12)
