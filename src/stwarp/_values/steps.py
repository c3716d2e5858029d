"""The pieces that a transform is chained from. Each maps float64 points and has an inverse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stwarp._core.flow import integrate, safe_substeps
from stwarp._core.grid import Grid, sample

_TABLE_SAMPLES = {2: 200, 3: 72}  # along the longest axis, by the number of axes that the velocity varies along


def _lookup(field: Tensor, grid: Grid, points: np.ndarray) -> np.ndarray:
    """A field (channel, *shape) at (n, ndim), keeping its edge values beyond the grid."""
    at = torch.from_numpy(np.nan_to_num(points).astype(np.float32))
    return sample(field[None], grid, at[None], "border")[0].T.numpy()


@dataclass(frozen=True, eq=False)
class Linear:
    """A homogeneous matrix, (dimensions out + 1, dimensions in + 1)."""

    matrix: np.ndarray

    @classmethod
    def onto_plane(cls) -> "Linear":
        """(x, y) to (x, y, 0)."""
        return cls(np.eye(4)[:, [0, 1, 3]])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix[:-1, :-1].T + self.matrix[:-1, -1]

    def then(self, other: "Linear") -> "Linear":
        return Linear(other.matrix @ self.matrix)

    @cached_property
    def inverse(self) -> "Linear":
        """For a plane set in a volume, the projection back onto that plane."""
        if np.isnan(self.matrix).any():
            return Linear(self.matrix.T)
        linear = np.linalg.pinv(self.matrix[:-1, :-1])
        last_row = np.eye(self.matrix.shape[0])[-1]
        return Linear(np.vstack([np.c_[linear, -linear @ self.matrix[:-1, -1]], last_row]))


@dataclass(frozen=True, eq=False)
class Flow:
    """The flow over unit time of `velocity` (time, ndim, *shape), which is linear between the samples of `grid`."""

    velocity: np.ndarray
    grid: Grid

    @cached_property
    def _displacement(self) -> tuple[Tensor, Grid]:
        """Integrated once on a fine grid, so that each point then costs one lookup."""
        velocity, grid = torch.tensor(self.velocity)[None], self.grid
        varies = np.array(grid.size) > 1
        # A path that starts further out than this never enters the grid, so the edge value holds for it.
        reach = float(velocity.abs().max()) * varies
        low, span = np.array(grid.origin) - reach, np.subtract(grid.end, grid.origin) + 2 * reach
        samples = _TABLE_SAMPLES[max(2, int(varies.sum()))]
        size = np.where(varies, np.ceil(samples * span / max(span.max(), 1e-9)) + 1, 1).astype(int)
        spacing = np.where(varies, span / np.maximum(size - 1, 1), grid.spacing)
        table = Grid(tuple(low.tolist()), tuple(spacing.tolist()), tuple(size.tolist()))
        start = table.points(velocity.device)[None]
        end = integrate(velocity, grid, start, safe_substeps(velocity, grid))[-1]
        return (end - start)[0].T.reshape(grid.ndim, *table.shape).contiguous(), table

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points + _lookup(*self._displacement, points)

    @cached_property
    def inverse(self) -> "Flow":
        return Flow(-self.velocity[::-1], self.grid)


@dataclass(frozen=True, eq=False)
class Footprint:
    """Where a section has tissue: `cover` (y, x), from 0 to 255, and the matrix from positions to (column, row)."""

    cover: np.ndarray
    to_pixels: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        cover = torch.from_numpy(np.pad(self.cover, 1).astype(np.float32) / 255)
        grid = Grid((-1.0, -1.0), (1.0, 1.0), tuple(cover.shape[::-1]))
        return _lookup(cover[None], grid, Linear(self.to_pixels)(points))[:, 0] * np.isfinite(points).all(axis=1)


Step = Linear | Flow
