"""A brain as it was cut, and a section's place in it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from stwarp._core.grid import Grid, lift, move, sample, smooth
from stwarp._core.raster import Raster
from stwarp._registration.section import Section
from stwarp._registration.volume import Pile
from stwarp._values.steps import Linear

_OVERHANG = 0.06  # of the atlas's size


@dataclass(frozen=True)
class Block:
    """The brain as it was cut: a frame whose planes of equal z are the cutting planes, in units of the atlas's size."""

    pile: Pile
    to_pile: Linear
    um_per_unit: float  # of the atlas, for each unit of the sections

    @cached_property
    def grid(self) -> Grid:
        """A plane of the frame, as fine as the atlas and with room for sections that overhang it."""
        grid, size = self.pile.raster.grid, self.pile.size
        half = np.subtract(grid.end, grid.origin)[:2] / size / 2 + 0.04
        return Grid.covering(-half, half, max(min(grid.spacing[:2]) / size, 1 / 150))

    @property
    def midline(self) -> float | None:
        """The x about which every plane is symmetric, if there is one."""
        midline = self.pile.volume.midline
        if midline is None or self.pile.plane == "sagittal":
            return None
        return (midline - self.to_pile.matrix[0, 3]) / self.pile.size

    @cached_property
    def _painted(self) -> Raster:
        return self.pile.painted()

    def cut_at(self, z: float) -> Raster:
        whole, device = self._painted, self.pile.codes.device
        points = lift(self.grid.points(device), 3)
        points[:, 2] = z
        points = move(points.new_tensor(self.to_pile.matrix), points)[None]
        tissue, values = (
            sample(field[None], whole.grid, points)[0].unflatten(1, self.grid.shape)
            for field in (whole.tissue[None], whole.values)
        )
        return Raster(self.grid, tissue[0], values)

    def drawn_in(self, levels: np.ndarray) -> np.ndarray:
        """An atlas may stop short of the organ's end, so levels near or just past its ends are squeezed inside."""
        raster = self.pile.raster
        filled = raster.tissue.flatten(1).any(dim=1).nonzero()[:, 0].tolist()
        for plane, outwards in ((filled[0], -1), (filled[-1], 1)):
            face = raster.cropped(slice(None), slice(None), slice(plane, plane + 1))
            points = face.grid.points(face.tissue.device)[face.tissue.flatten() > 0].cpu().numpy()
            beyond = outwards * levels - (outwards * self.to_pile.inverse(points)[:, 2]).min()
            squeezed = _OVERHANG * (np.tanh(beyond / _OVERHANG + 1) - 1)
            levels = levels + outwards * (squeezed - beyond) * (abs(beyond) < _OVERHANG)
        return levels

    def scale_of(self, section: Section) -> float:
        """The section's unit in the frame."""
        return section.unit_um * self.um_per_unit / self.pile.size


@dataclass(frozen=True)
class Seat:
    """Where a section lies in the block: its z, and the similarity from its own frame.

    `other_pose` is an unrelated one that fits about as well, if there is one.
    """

    z: float
    pose: Linear
    strength: float
    other_pose: Linear | None = None
    out_of_order: bool = False

    def upright(self, section: Section, grid: Grid) -> Raster:
        """The section redrawn in the block's frame."""
        raster, scale = section.raster, abs(np.linalg.det(self.pose.matrix)) ** 0.5
        fields = torch.cat([raster.tissue[None], raster.values])
        fields = smooth(fields, raster.grid, 0.5 * grid.spacing[0] / scale)
        points = move(fields.new_tensor(self.pose.inverse.matrix), grid.points(section.device))
        drawn = sample(fields[None], raster.grid, points[None])[0].unflatten(1, grid.shape)
        return replace(raster, grid=grid, tissue=drawn[0], values=drawn[1:], cuts=None)
