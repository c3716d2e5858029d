"""An atlas made ready for fitting: a pile of planes that can be cut near any level."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stwarp._core.grid import Grid
from stwarp._core.raster import Raster
from stwarp._values.quality import Plane
from stwarp._values.steps import Linear

# Which of (AP, DV, ML) a plane's x, y and z are.
AXES: dict[Plane, tuple[int, int, int]] = {"coronal": (2, 1, 0), "sagittal": (0, 1, 2), "horizontal": (2, 0, 1)}

_PRIOR_AREA = 0.001  # of a section; a region seen over less keeps mostly what the reference predicts for it
_MOST_LEARNT = 4  # channels
_BRIGHT = 2.0  # times the reference's mean; with seven shades, more junk was learnt well enough to pass


@dataclass(frozen=True, eq=False)
class Pile:
    """The atlas as planes of one direction, in µm. `codes` numbers each voxel's region, from 0 for outside.

    `size` is the square root of the largest plane's area. `table` (channel, code) holds further channels, of
    which the first `amounts` are amounts. Each region has `shades` consecutive codes.
    """

    volume: Volume
    plane: Plane
    raster: Raster
    codes: Tensor
    size: float
    table: Tensor | None = None
    amounts: int = 0
    shades: int = 1

    @cached_property
    def to_atlas(self) -> Linear:
        return Linear(np.eye(4)[:, [*AXES[self.plane], 3]])

    @cached_property
    def halved(self) -> Pile:
        """Enough for a wide blur, at an eighth of the work."""
        return replace(self, raster=self.raster.halved(), codes=self.codes[::2, ::2, ::2])

    @property
    def shaded(self) -> Pile:
        """With each region's bright part set apart. Cells too crowded to tell apart leave such a layer hollow."""
        table = None if self.table is None else self.table.repeat_interleave(2, dim=1)
        return replace(self, codes=2 * self.codes + (self.raster.values[0] > _BRIGHT), table=table, shades=2)

    def between(self, low: float, high: float) -> Pile:
        """The planes from `low` to `high`, and never fewer than two."""
        grid = self.raster.grid
        first, last = ((np.array([low, high]) - grid.origin[2]) / grid.spacing[2]).clip(0, grid.size[2] - 2)
        planes = slice(int(first), int(last) + 2)
        return replace(self, raster=self.raster.cropped(slice(None), slice(None), planes), codes=self.codes[planes])

    def painted(self) -> Raster:
        """The reference, followed by the channels of `table`."""
        raster = self.raster
        if self.table is None:
            return raster
        # In place, since fresh memory for a volume costs more than the work on it.
        values = raster.values.new_empty(1 + len(self.table), *self.codes.shape)
        for colours, channel in zip(self.table, values[1:], strict=True):
            torch.index_select(colours, 0, self.codes.flatten(), out=channel.flatten())
        values[:1] = raster.values
        values[1:] *= raster.tissue
        return replace(raster, values=values, amounts=raster.amounts + self.amounts)

    def codes_at(self, points: Tensor) -> Tensor:
        """The region of the nearest voxel, for (..., 3)."""
        grid = self.raster.grid
        index = ((points - points.new_tensor(grid.origin)) / points.new_tensor(grid.spacing)).round().long()
        inside = ((index >= 0) & (index < index.new_tensor(grid.size))).all(dim=-1)
        x, y, z = (index * inside[..., None]).unbind(dim=-1)
        return self.codes[z, y, x] * inside

    def taught(self, positions: Tensor, values: Tensor, amounts: int, sections: int = 1) -> Pile:
        """With each region also painted as some sections show it, by `values` (channel, n) at `positions` (n, 3)."""
        codes, values, means = self.codes_at(positions).long(), values[:_MOST_LEARNT], self.volume.region_means
        stain = values.new_tensor(np.sqrt(means / means.mean()).repeat(self.shades))
        stain = stain - stain[codes].mean()
        slope = values @ stain[codes] / (stain[codes].square().sum() + 1e-6)
        expected = values.mean(dim=1, keepdim=True) + slope[:, None] * stain
        weight = _PRIOR_AREA * len(codes) / sections
        table = (weight * expected).index_add(1, codes, values) / (weight + codes.bincount(minlength=len(stain)))
        table = table if self.table is None else torch.cat([table, self.table])
        return replace(self, table=table, amounts=min(amounts, _MOST_LEARNT))


@dataclass(frozen=True, eq=False)
class Volume:
    """Arrays along (AP, DV, ML), whose first voxel lies at `origin`. A region not `solid` has no cells."""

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
            size = (float(tissue.sum(dim=(1, 2)).max()) * spacing[0] * spacing[1]) ** 0.5
            self._piles[plane, device] = Pile(self, plane, raster, codes, size)
        return self._piles[plane, device]

    @cached_property
    def middle(self) -> float:
        """The tissue's mean ML position, to the nearest eighth of a voxel."""
        across = np.count_nonzero(self.codes[::2, ::2], axis=(0, 1))
        return self.origin[2] + round(8 * np.average(np.arange(len(across)), weights=across)) / 8 * self.spacing[2]

    @cached_property
    def midline(self) -> float | None:
        """The ML position of the plane of symmetry, or `None` if left and right differ."""
        codes, columns = self.codes[::4, ::4], np.arange(self.codes.shape[2])
        opposite = np.clip(round(2 * (self.middle - self.origin[2]) / self.spacing[2]) - columns, 0, columns[-1])
        return self.middle if np.mean((codes == codes[..., opposite])[codes > 0]) > 0.8 else None

    @cached_property
    def region_means(self) -> np.ndarray:
        """The reference's mean in each region."""
        codes, regions = self.codes[::2, ::2, ::2].ravel(), len(self.solid)
        sums = np.bincount(codes, self.reference[::2, ::2, ::2].ravel(), regions)
        return (sums + sums.sum() / len(codes)) / (np.bincount(codes, minlength=regions) + 1)
