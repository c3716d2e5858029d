"""Time-varying velocity fields, their flow, and the LDDMM penalty.

A velocity is a sum of cosines over a box. These are the Laplacian's eigenfunctions there, so the penalty
∫∫|(id − a²Δ)^p v|² / 2σ² is a weighted sum of squared coefficients, and the field does not vanish at the edge.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, prod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stwarp._core.grid import Grid, sample

_SAMPLES_PER_HALF_WAVE = 4
_PADDING = 0.2  # of the tissue's length; cosines are flat at the box's edge, so that edge is kept away
_THINNEST = 1e-3
_MOST_SUBSTEPS = 64


@dataclass(frozen=True)
class Modes:
    """The `count` smoothest cosines over a box, orthonormal under the mean over that box.

    A larger count on the same box extends the list, so coefficients carry over by padding with zeros.
    """

    low: tuple[float, ...]
    width: tuple[float, ...]
    count: int
    device: torch.device

    @classmethod
    def around(cls, grid: Grid, ndim: int, count: int, device: torch.device) -> Self:
        """Modes for the tissue on `grid`. Along an axis that the grid lacks, the velocity is constant."""
        spans = np.subtract(grid.end, grid.origin)
        padding, missing = _PADDING * spans.max(), ndim - grid.ndim
        low = (*(np.array(grid.origin) - padding).tolist(), *[-_THINNEST / 2] * missing)
        return cls(low, (*(spans + 2 * padding).tolist(), *[_THINNEST] * missing), count, device)

    @cached_property
    def orders(self) -> np.ndarray:
        """Half waves along each axis, (count, ndim)."""
        width = np.array(self.width)
        most = 4
        while True:
            orders = np.indices(np.floor(most * width / width.max()).astype(int) + 1).reshape(len(width), -1).T
            frequency = np.linalg.norm(orders / width, axis=1)
            if (frequency <= most / width.max()).sum() >= self.count:
                return orders[np.argsort(frequency, kind="stable")[: self.count]]
            most *= 2

    @cached_property
    def wavenumbers(self) -> Tensor:
        return torch.tensor(np.pi * self.orders / self.width, dtype=torch.float32, device=self.device)

    @cached_property
    def _factors(self) -> list[tuple[int, Tensor, Tensor]]:
        """For each axis that the modes vary along: its few wavenumbers, and a matrix that picks each mode's."""
        factors = []
        for axis in np.flatnonzero(self.orders.any(axis=0)).tolist():
            orders = np.arange(self.orders[:, axis].max() + 1)
            picks = (orders[:, None] == self.orders[:, axis]) * np.where(orders, 2**0.5, 1)[:, None]
            on_device = self.wavenumbers.new_tensor
            factors.append((axis, on_device(np.pi * orders / self.width[axis]), on_device(picks)))
        return factors

    @cached_property
    def grid(self) -> Grid:
        """Where the velocity is tabulated."""
        size = [int(order * _SAMPLES_PER_HALF_WAVE + 1) for order in self.orders.max(axis=0)]
        return Grid(self.low, self.width, (2,) * len(size)).resized(size)

    @cached_property
    def _table(self) -> Tensor:
        return self.at(self.grid.points(self.device)).T

    def at(self, points: Tensor) -> Tensor:
        """Every mode at (..., n, ndim), as (..., n, count). Beyond the box a mode keeps its value at the edge."""
        values = points.new_ones(()).expand(*points.shape[:-1], self.count)
        for axis, wavenumbers, picks in self._factors:
            within = (points[..., axis, None] - self.low[axis]).clamp(0, self.width[axis])
            values = ((within * wavenumbers).cos() @ picks).mul_(values)
        return values

    def velocity(self, coefficients: Tensor) -> Tensor:
        """Tabulate (..., ndim, count) on `grid`."""
        return (coefficients @ self._table).unflatten(-1, self.grid.shape)

    def spread(self, a: Tensor | float, p: float) -> Tensor:
        """Prior standard deviation of each coefficient when σ is 1. A tensor of lengths `a` is (..., 1)."""
        volume = prod(width for width in self.width if width > _THINNEST)
        return (1 + a**2 * self.wavenumbers.square().sum(dim=1)) ** -p / volume**0.5


def integrate(velocity: Tensor, grid: Grid, points: Tensor, substeps: int = 1) -> list[Tensor]:
    """Carry (batch, n, ndim) along (batch, time, ndim, *shape) by the midpoint rule. Returns the whole path."""
    step = 1 / (velocity.shape[1] * substeps)
    path = [points]
    for field in velocity.unbind(dim=1):
        for _ in range(substeps):
            halfway = path[-1].add(sample(field, grid, path[-1], "border").mT, alpha=step / 2)
            path.append(path[-1].add(sample(field, grid, halfway, "border").mT, alpha=step))
    return path


def safe_substeps(velocity: Tensor, grid: Grid) -> int:
    """Substeps for which no step strains the tissue by more than a fifth, so that none can fold it."""
    rate = sum(
        float(velocity.diff(dim=-1 - axis).abs().max()) / grid.spacing[axis]
        for axis in range(grid.ndim)
        if grid.size[axis] > 1
    )
    return min(max(1, ceil(rate / (0.2 * velocity.shape[1]))), _MOST_SUBSTEPS)
