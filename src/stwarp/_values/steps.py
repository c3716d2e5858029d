"""The pieces that a transform is chained from. Each maps float64 points (..., ndim) and has an inverse.

Results are laid out one coordinate after the other, in which NumPy works on them several times as fast.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stwarp._core.flow import integrate, safe_substeps
from stwarp._core.grid import Grid, sample

ROWS_AT_ONCE = 1 << 16

_ROWS_ON_ONE_THREAD = 1 << 14  # for more, NumPy starts threads that then keep the cores from torch
_PLANE_SAMPLES, _VOLUME_SAMPLES = 200, 72  # along the longest axis of a table of displacements
_FAR = 1e6  # frames are about 1 across


def _lookup(values: Tensor, grid: Grid, points: np.ndarray) -> np.ndarray:
    """Values (channel, *shape) at (n, ndim), keeping their edge values beyond the grid."""
    at = torch.from_numpy(points.T).clamp(-_FAR, _FAR).float().nan_to_num_(-_FAR)
    return sample(values[None], grid, at.T[None], "border")[0].numpy().T


@dataclass(frozen=True, eq=False)
class Linear:
    """A homogeneous matrix, (dimensions out + 1, dimensions in + 1)."""

    matrix: np.ndarray

    @classmethod
    def onto_plane(cls) -> Linear:
        """(x, y) to (x, y, 0)."""
        return cls(np.eye(4)[:, [0, 1, 3]])

    @classmethod
    def scaling(cls, scale: Any, shift: Any = (0, 0)) -> Linear:
        """(x, y) * scale + shift."""
        return cls(np.vstack([np.c_[np.eye(2) * scale, shift], [0, 0, 1]]))

    @classmethod
    def through(cls, points: np.ndarray, targets: np.ndarray) -> Linear:
        """The least-squares affine map."""
        middle, target = points.mean(axis=0), targets.mean(axis=0)
        linear = np.linalg.lstsq(points - middle, targets - target, rcond=None)[0].T
        return cls(np.vstack([np.c_[linear, target - linear @ middle], np.eye(len(middle) + 1)[-1]]))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        rows, linear = points.reshape(-1, points.shape[-1]), self.matrix[:-1, :-1]
        mapped = np.empty((len(linear), len(rows)))
        for start in range(0, len(rows), _ROWS_ON_ONE_THREAD):
            part = slice(start, start + _ROWS_ON_ONE_THREAD)
            with np.errstate(invalid="ignore"):
                np.matmul(linear, rows[part].astype(float, copy=False).T, out=mapped[:, part])
            mapped[:, part] += self.matrix[:-1, -1:]
        return mapped.T.reshape(*points.shape[:-1], len(mapped))

    def then(self, other: Linear) -> Linear:
        return Linear(other.matrix @ self.matrix)

    @cached_property
    def inverse(self) -> Linear:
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
        samples = _VOLUME_SAMPLES if varies.sum() == 3 else max(_PLANE_SAMPLES, 3 * max(grid.size))
        size = np.where(varies, np.ceil(samples * span / max(span.max(), 1e-9)) + 1, 1).astype(int)
        spacing = np.where(varies, span / np.maximum(size - 1, 1), grid.spacing)
        table = Grid(tuple(low.tolist()), tuple(spacing.tolist()), tuple(size.tolist()))
        start = table.points(velocity.device)[None]
        end = integrate(velocity, grid, start, safe_substeps(velocity, grid))[-1]
        return (end - start)[0].T.reshape(grid.ndim, *table.shape).contiguous(), table

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points + _lookup(*self._displacement, points)

    def __getstate__(self) -> dict[str, Any]:
        return {"velocity": self.velocity, "grid": self.grid}

    @cached_property
    def inverse(self) -> Flow:
        return Flow(-self.velocity[::-1], self.grid)


@dataclass(frozen=True, eq=False)
class Footprint:
    """Where a section has tissue: `cover` (y, x), from 0 to 255, and the matrix from positions to (column, row).

    Of an image, `from_annotations` is the matrix to positions from its full-resolution pixels, counted from its corner.
    """

    cover: np.ndarray
    to_pixels: np.ndarray
    from_annotations: np.ndarray = field(default_factory=lambda: np.eye(3))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        cover = torch.from_numpy(np.pad(self.cover, 1).astype(np.float32) / 255)
        grid = Grid((0.0, 0.0), (1.0, 1.0), self.cover.shape[::-1]).padded(1)
        rows = points.reshape(-1, 2)
        found = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            at = Linear(self.to_pixels)(rows[start : start + ROWS_AT_ONCE])
            found[start : start + ROWS_AT_ONCE] = _lookup(cover[None], grid, at)[:, 0]
        return found.reshape(points.shape[:-1])

    def probes(self, count: int) -> np.ndarray:
        """About `count` positions spread evenly over the tissue, or one for each pixel if those are fewer."""
        tissue = self.cover > 127
        stride = max(1, int((tissue.sum() / count) ** 0.5))
        return Linear(self.to_pixels).inverse(stride * np.argwhere(tissue[::stride, ::stride])[:, ::-1])

    def after(self, linear: Linear) -> Footprint:
        """The same tissue, for positions that first go through `linear`."""
        return Footprint(self.cover, self.to_pixels @ linear.matrix)


Step = Linear | Flow
