"""Tissue as pixels, and rasterization of weighted points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from types import EllipsisType
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from stwarp._core.grid import Grid

# A channel of counts, of cells or of genes, measures the same thing in any section. One of labels or scores need not.
Kind = Literal["counts", "labels"] | None


@dataclass(frozen=True)
class Raster:
    """A section, or a volume as a pile of sections.

    `tissue` (*shape) runs from 0 to 1. `values` (channel, *shape) is already multiplied by it, so that a ratio of
    the two after blurring is a mean over tissue alone. The first `amounts` channels cannot be negative, and are
    noisier where they are higher. `cuts` (*shape) marks edges made by the instrument and not by the tissue.
    `trust` is below 1 where errors are not sampling noise but patches, as in a stain. A warp between two such
    rasters would chase those. A batch of sections has one more axis, just before those of its grid.
    """

    grid: Grid
    tissue: Tensor
    values: Tensor
    amounts: int = 1
    cuts: Tensor | None = None
    trust: float = 1.0
    kind: Kind = None

    @property
    def is_stain(self) -> bool:
        return self.trust < 1

    @property
    def is_density(self) -> bool:
        return not self.is_stain and len(self.values) == self.amounts == 1

    def cropped(self, *ranges: slice) -> Raster:
        """The samples in one index range for each axis, x first."""
        box: tuple[EllipsisType | slice, ...] = (..., *ranges[::-1])
        cuts = None if self.cuts is None else self.cuts[box]
        return replace(
            self, grid=self.grid.cropped(*ranges), tissue=self.tissue[box], values=self.values[box], cuts=cuts
        )

    def halved(self) -> Raster:
        """A volume with voxels twice as large."""
        grid = self.grid
        origin = tuple(a + h / 2 for a, h in zip(grid.origin, grid.spacing, strict=True))
        coarse = Grid(origin, tuple(2 * h for h in grid.spacing), tuple(-(-n // 2) for n in grid.size))
        tissue, values = (functional.avg_pool3d(f, 2, ceil_mode=True) for f in (self.tissue[None], self.values))
        return replace(self, grid=coarse, tissue=tissue[0], values=values)

    def trimmed(self) -> Raster:
        """A section without its empty margin."""
        used = (self.tissue.any(dim=axis).nonzero()[:, 0].tolist() for axis in (0, 1))
        return self.cropped(*(slice(indices[0], indices[-1] + 1) for indices in used))

    def probes(self, count: int) -> Tensor:
        """About `count` points spread evenly over a section's tissue, (n, 2)."""
        stride = max(1, int((float(self.tissue.sum()) / count) ** 0.5))
        rows, columns = (self.tissue[::stride, ::stride] > 0.5).nonzero().T * stride
        device = self.tissue.device
        return torch.stack([self.grid.axis(0, device)[columns], self.grid.axis(1, device)[rows]], dim=1)


def batched(rasters: Sequence[Raster]) -> Raster:
    """Sections on one grid as a batch. A channel that one of them lacks is flat there."""
    channels = max(len(raster.values) for raster in rasters)
    values = [functional.pad(raster.values, (0, 0, 0, 0, 0, channels - len(raster.values))) for raster in rasters]
    tissue, amounts = torch.stack([raster.tissue for raster in rasters]), min(raster.amounts for raster in rasters)
    return Raster(rasters[0].grid, tissue, torch.stack(values, dim=1), amounts)


def splat(points: Tensor, grid: Grid, weights: Tensor | None = None) -> Tensor:
    """Share each point's weights (n, channel) linearly among its nearest samples, giving (channel, *shape).

    Followed by `smooth`, this is Gaussian rasterization in time linear in the points. Points off the grid are dropped.
    """
    channels = 1 if weights is None else weights.shape[1]
    total = points.new_zeros(channels, grid.count)
    origin, spacing, size = (points.new_tensor(values) for values in (grid.origin, grid.spacing, grid.size))
    strides = [prod(grid.size[:axis]) for axis in range(grid.ndim)]
    index = ((points - origin) / spacing).T.contiguous()
    inside = ((index >= 0) & (index < size[:, None] - 1)).all(dim=0)
    index = torch.where(inside, index, 0)
    low = index.long()
    shares = (1 - (index - low), index - low)
    first = torch.stack([low[axis] * stride for axis, stride in enumerate(strides)]).sum(dim=0)
    mass = inside[None].to(points.dtype) if weights is None else weights.T * inside
    for corner in product((0, 1), repeat=grid.ndim):
        share = mass
        for axis, side in enumerate(corner):
            share = share * shares[side][axis]
        flat = first + sum(side * stride for side, stride in zip(corner, strides, strict=True))
        total.scatter_add_(1, flat.expand(channels, -1), share)
    return total.unflatten(1, grid.shape)


def tally(pixels: Tensor, grid: Grid, weights: Tensor | None = None) -> Tensor:
    """As `splat`, but each of the (column, row) in `pixels` goes to its nearest sample alone. Overwrites `pixels`."""
    width, height = grid.size
    # Whatever is off the grid lands on a border, which is then cut away.
    column, row = pixels.T.nan_to_num_(-1.0).round_()
    flat = column.clamp_(-1, width).add_(row.clamp_(-1, height), alpha=width + 2).long().add_(width + 3)
    count = (width + 2) * (height + 2)
    if weights is None:
        total = flat.bincount(minlength=count)[None].to(pixels.dtype)
    else:
        total = weights.new_zeros(weights.shape[1], count).scatter_add_(1, flat.expand(weights.shape[1], -1), weights.T)
    return total.unflatten(1, (height + 2, width + 2))[:, 1:-1, 1:-1]
