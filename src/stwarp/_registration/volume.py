"""An atlas made ready for fitting: a pile of planes that can be cut near any level."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from stwarp._core.grid import Grid
from stwarp._core.raster import Raster
from stwarp._values.steps import Linear

Plane = Literal["coronal", "sagittal", "horizontal"]

# Which of (AP, DV, ML) a plane's x, y and z are.
AXES: dict[Plane, tuple[int, int, int]] = {"coronal": (2, 1, 0), "sagittal": (0, 1, 2), "horizontal": (2, 0, 1)}


@dataclass(frozen=True, eq=False)
class Pile:
    """The atlas as planes of one direction, in µm. `codes` numbers each voxel's region, from 0 for outside."""

    plane: Plane
    raster: Raster
    codes: Tensor

    @cached_property
    def size(self) -> float:
        """The square root of the largest plane's area."""
        spacing = self.raster.grid.spacing
        return (float(self.raster.tissue.sum(dim=(1, 2)).max()) * spacing[0] * spacing[1]) ** 0.5

    @cached_property
    def to_atlas(self) -> Linear:
        return Linear(np.eye(4)[:, [*AXES[self.plane], 3]])

    def between(self, low: float, high: float) -> "Pile":
        """The planes from `low` to `high`, and never fewer than two."""
        grid = self.raster.grid
        first, last = ((np.array([low, high]) - grid.origin[2]) / grid.spacing[2]).clip(0, grid.size[2] - 2)
        planes = slice(int(first), int(last) + 2)
        return Pile(self.plane, self.raster.cropped(slice(None), slice(None), planes), self.codes[planes])

    def painted(self, table: Tensor, amounts: int) -> Raster:
        """The reference, and after it channels that take the value `table[channel, region]`."""
        raster = self.raster
        paint = table.index_select(1, self.codes.flatten()).unflatten(1, self.codes.shape) * raster.tissue
        return Raster(raster.grid, raster.tissue, torch.cat([raster.values, paint]), raster.amounts + amounts)

    def codes_at(self, points: Tensor) -> Tensor:
        """The region of the nearest voxel, for (..., 3)."""
        grid = self.raster.grid
        index = ((points - points.new_tensor(grid.origin)) / points.new_tensor(grid.spacing)).round().long()
        inside = ((index >= 0) & (index < index.new_tensor(grid.size))).all(dim=-1)
        x, y, z = (index * inside[..., None]).unbind(dim=-1)
        return self.codes[z, y, x] * inside


@dataclass(frozen=True, eq=False)
class Volume:
    """Arrays along (AP, DV, ML), whose first voxel lies at `origin`. `solid[code]` is false where a region has no cells."""

    reference: np.ndarray
    codes: np.ndarray
    solid: np.ndarray
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    _piles: dict[tuple[Plane, torch.device], Pile] = field(default_factory=dict)

    def pile(self, plane: Plane, device: torch.device) -> Pile:
        if (plane, device) not in self._piles:
            axes = AXES[plane]
            codes, reference = (
                torch.from_numpy(array).to(device).permute(axes[::-1]).contiguous()
                for array in (self.codes, self.reference)
            )
            tissue = torch.from_numpy(self.solid).to(reference).index_select(0, codes.flatten()).reshape(codes.shape)
            values = reference * tissue
            origin, spacing = (tuple(triple[axis] for axis in axes) for triple in (self.origin, self.spacing))
            grid = Grid(origin, spacing, tuple(codes.shape[::-1]))
            raster = Raster(grid, tissue, values[None] * (tissue.sum() / values.sum()))
            self._piles[plane, device] = Pile(plane, raster, codes)
        return self._piles[plane, device]

    @cached_property
    def midline(self) -> float | None:
        """The ML position of the plane of symmetry, or `None` if left and right differ."""
        inside = self.codes > 0
        across = inside.sum(axis=(0, 1))
        middle = float(np.average(np.arange(len(across)), weights=across))
        opposite = np.clip(round(2 * middle) - np.arange(len(across)), 0, len(across) - 1)
        one, other = self.codes[::4, ::4], self.codes[::4, ::4, opposite]
        is_symmetric = np.mean((one == other)[one > 0]) > 0.85
        return self.origin[2] + middle * self.spacing[2] if is_symmetric else None

    @cached_property
    def region_means(self) -> np.ndarray:
        """The reference's mean in each region."""
        codes, regions = self.codes[::2, ::2, ::2].ravel(), len(self.solid)
        sums = np.bincount(codes, self.reference[::2, ::2, ::2].ravel(), regions)
        return (sums + sums.sum() / len(codes)) / (np.bincount(codes, minlength=regions) + 1)
