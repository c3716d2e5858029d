"""Labels and matrices of any kind as tables that are read some rows at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata.abc import CSCDataset, CSRDataset
from numpy.typing import ArrayLike
from scipy import sparse

from stwarp._registration.channels import Matrix, Table


def one_hot(labels: pd.Series) -> Table:
    labels = labels.astype("category")
    codes, names = labels.cat.codes.to_numpy(), labels.cat.categories.to_numpy(str)

    def read(rows: slice) -> Matrix:
        known = codes[rows] >= 0
        starts = np.r_[0, np.cumsum(known)]
        return sparse.csr_matrix(
            (np.ones(starts[-1], np.float32), codes[rows][known], starts), (len(known), len(names))
        )

    return Table(names, read, 1)


def _run_of_rows(matrix: Matrix, part: slice) -> Matrix:
    """A copy of adjacent rows of a CSR matrix. Slicing would go through them value by value."""
    start, stop, _ = part.indices(matrix.shape[0])
    ends = matrix.indptr[start : stop + 1]
    stored, shape = slice(ends[0], ends[-1]), (stop - start, matrix.shape[1])
    return sparse.csr_matrix((matrix.data[stored], matrix.indices[stored], ends - ends[0]), shape, copy=True)


@dataclass(frozen=True, eq=False)
class Values:
    """`matrix` may be dense, sparse, on disk or lazy."""

    matrix: Any

    @cached_property
    def _by_rows(self) -> Any:
        """A sparse matrix of another layout is copied once, since any row of it takes a pass through the whole."""
        matrix = self.matrix.to_memory() if isinstance(self.matrix, CSCDataset) else self.matrix
        return matrix.tocsr() if sparse.issparse(matrix) else matrix

    def _read(self, rows: slice | np.ndarray) -> Matrix:
        if isinstance(rows, np.ndarray) and len(rows) and (np.diff(rows) == 1).all():
            rows = slice(int(rows[0]), int(rows[-1]) + 1)  # on disk, a list is read row by row
        if isinstance(rows, slice) and sparse.issparse(self._by_rows):
            return _run_of_rows(self._by_rows, rows)
        block = self._by_rows[rows]
        block = block.compute() if hasattr(block, "compute") else block
        return sparse.csr_matrix(block) if sparse.issparse(block) else np.asarray(block)

    @property
    def _row_size(self) -> float:
        matrix, (height, width) = self.matrix, self.matrix.shape
        if isinstance(matrix, CSRDataset | CSCDataset):
            stored: Any = matrix.group["data"]
            return stored.shape[0] / max(height, 1)
        return matrix.nnz / max(height, 1) if sparse.issparse(matrix) else width

    def table(self, names: ArrayLike, rows: np.ndarray | None = None, genes: bool = False) -> Table:
        read = self._read if rows is None else lambda part: self._read(rows[part])
        return Table(np.asarray(names, str), read, self._row_size, genes)
