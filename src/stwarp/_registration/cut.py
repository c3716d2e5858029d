"""A section against the planes of an atlas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from stwarp._core.features import Level, Look, level
from stwarp._core.grid import move, sample
from stwarp._core.match import Agreement
from stwarp._core.warp import Warp
from stwarp._registration.search import Sweep, search
from stwarp._registration.section import Section
from stwarp._registration.volume import Pile
from stwarp._values.steps import Linear

Tilt = tuple[float, float]  # slopes along x and y

# Fine and even, or a small field is drawn to the atlas's boldest parts, whatever it shows.
_SEARCH_LOOK = Look(evenness=0.985, surround=1.3)
_GLANCE_PIXELS = 20
_SEARCH_PIXELS = 40
_FINEST_SEARCH = 1 / 66  # of the atlas's size
_WIDE = 1.6  # voxels of blur
_REACH = 8  # pixels that a fit may move across the planes at one level
_CORNERS = np.array([[-0.35, -0.35, 0], [-0.35, 0.35, 0], [0.35, -0.35, 0], [0.35, 0.35, 0]])


@dataclass(frozen=True, eq=False)
class Cut:
    """`size` is the section's unit in µm of the atlas, and `surprise` the nats against such a cut beforehand."""

    observed: Section
    pile: Pile
    size: float
    surprise: float = 0.0

    def evidence(self, agreement: Agreement, pixels: float) -> Tensor:
        # An atlas is whole, so a section should lie within it.
        return agreement.strength - pixels * (1 - agreement.overlap) - self.surprise

    def levels(self, pixels: float, look: Look, near: Warp | None = None) -> tuple[Level, Level]:
        sigma, pile = max(self.size / pixels, min(self.pile.raster.grid.spacing)), self.pile
        # Halving shifts painted regions by half a voxel, which only a wider blur hides.
        if sigma > _WIDE * (1 if pile.table is None else 2) * max(pile.raster.grid.spacing):
            pile = pile.halved
        if near is not None:
            depths = near(self.observed.raster.probes(100))[..., 2]
            pile = pile.between(float(depths.min()) - _REACH * sigma, float(depths.max()) + _REACH * sigma)
        return level(self.observed.raster, sigma / self.size, look), level(pile.painted(), sigma, look)

    def marks(self, matrix: np.ndarray) -> np.ndarray:
        marks, midline = self.pile.to_atlas(Linear(matrix)(_CORNERS)), self.pile.volume.midline
        if midline is not None and self.pile.plane == "sagittal":
            marks[:, 2] = abs(marks[:, 2] - midline)  # both sides give the same cut
        return marks

    def glance(self, sweep: Sweep) -> float:
        """The best score of a coarse search without tilts."""
        return float(search(*self.levels(_GLANCE_PIXELS, _SEARCH_LOOK), sweep)[0].max())

    def scan(
        self, sweep: Sweep, span: tuple[float, float] | None, tilts: Sequence[Tilt]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """`search` over the planes within `span`, for each tilt."""
        observed, source = self.levels(min(_SEARCH_PIXELS, self.size / self.pile.size / _FINEST_SEARCH), _SEARCH_LOOK)
        grid = source.grid
        middle = np.add(grid.origin, grid.end) / 2
        if span is not None:
            first, last = np.clip((np.array(span) - grid.origin[2]) / grid.spacing[2], 0, grid.size[2] - 1)
            grid = grid.cropped(slice(None), slice(None), slice(round(first), round(last) + 1))
        for tilt in tilts:
            shear = np.eye(4)
            shear[2, :2], shear[2, 3] = tilt, -np.dot(tilt, middle[:2])
            matrix = source.channels.new_tensor(shear)
            tilted = sample(source.channels[None], source.grid, move(matrix, grid.points(matrix.device))[None])
            scores, matrices = search(observed, Level(grid, tilted[0].unflatten(1, grid.shape)), sweep)
            yield scores, matrix @ matrices

    def learnt(self, warp: Warp) -> Cut:
        """The cut with each region also painted as the section shows it under `warp`."""
        raster = self.observed.raster
        inside = raster.tissue.flatten() > 0.5
        positions = warp(raster.grid.points(warp.matrix.device)[inside])[0]
        return replace(self, pile=self.pile.taught(positions, raster.values.flatten(1)[:, inside], raster.amounts))
