"""A section made ready for fitting: a raster in a frame of its own, free of the user's units and pose."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from stwarp._core.features import PLAIN, Look
from stwarp._core.grid import Grid, smooth
from stwarp._core.morphology import shrink
from stwarp._core.raster import Kind, Raster
from stwarp._values.steps import Footprint, Linear

_STRAIGHT_LENGTH = 0.45  # of an edge, beyond which it is taken for the side of a field of view
_CUT_WIDTH = 0.06
_LEAST_ROUGHNESS = 0.009
_LEAST_BLUR = 0.7  # point spacings
_FOOTPRINT_PIXEL = 1 / 96


@dataclass(frozen=True)
class Section:
    """In the frame, the tissue is centred and has an area of about 1.

    `grain` is the finest blur, in the frame, at which the data still show more than sampling noise, and
    `spacing` is the distance there between its points or pixels. `from_annotations` is that of `Footprint`.
    `look` suits a fit to another section of its kind.
    """

    raster: Raster
    to_frame: Linear
    grain: float
    spacing: float
    um_per_unit: float | None = None
    from_annotations: np.ndarray = field(default_factory=lambda: np.eye(3))
    look: Look = PLAIN

    @property
    def unit(self) -> float:
        """The frame's unit of length, in the user's units."""
        return float(abs(np.linalg.det(self.to_frame.matrix)) ** -0.5)

    @property
    def unit_um(self) -> float:
        """The same in µm, which unknown units are taken to be."""
        return self.unit * (self.um_per_unit or 1.0)

    @property
    def least_blur(self) -> float:
        """Like `grain`, but beside a section that has no noise of its own."""
        return self.grain if self.raster.is_stain else _LEAST_BLUR * self.spacing

    @property
    def device(self) -> torch.device:
        return self.raster.tissue.device

    def spread_points(self, count: int = 200) -> np.ndarray:
        """About `count` positions spread evenly over the tissue, in the user's units."""
        return self.to_frame.inverse(self.raster.probes(count).cpu().numpy())

    def with_values(self, values: Tensor, amounts: int, kind: Kind = None) -> Section:
        return replace(self, raster=replace(self.raster, values=values, amounts=amounts, kind=kind))

    def footprint(self) -> Footprint:
        raster, margin = self.raster, 3 * _FOOTPRINT_PIXEL
        grid = Grid.covering(np.subtract(raster.grid.origin, margin), np.add(raster.grid.end, margin), _FOOTPRINT_PIXEL)
        # The outermost cells lie on the outline, and they too must count as inside.
        cover = (2 * smooth(raster.tissue, raster.grid, _FOOTPRINT_PIXEL / 2, grid)).clamp(0, 1)
        to_pixels = similarity(np.eye(2) / _FOOTPRINT_PIXEL, np.array(grid.origin))
        cover = (255 * cover).round().byte().cpu()
        return Footprint(cover.numpy(), to_pixels @ self.to_frame.matrix, self.from_annotations)


def similarity(linear: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The matrix of x -> linear (x − centre)."""
    return np.vstack([np.c_[linear, -linear @ centre], np.eye(len(centre) + 1)[-1]])


def rigid_motion(angle: float, centre: np.ndarray, shift: np.ndarray) -> Linear:
    """A turn about `centre`, and then a shift."""
    matrix = similarity(np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]), centre)
    matrix[:2, 2] += centre + shift
    return Linear(matrix)


def straight_edges(raster: Raster, roughness: float) -> Tensor | None:
    """The tissue along any long straight side of its hull, or `None` if there is no such side."""
    tissue, pixel = raster.tissue > 0.5, raster.grid.spacing[0]
    padded = torch.nn.functional.pad(tissue, (1, 1, 1, 1))
    points = raster.grid.points(tissue.device)
    outline = points[(tissue & ~shrink(padded, 1)[1:-1, 1:-1]).flatten()]
    angles = torch.arange(360, device=tissue.device, dtype=torch.float32).deg2rad()
    normals = torch.stack([angles.cos(), angles.sin()])
    heights = outline @ normals
    tops = heights.amax(dim=0)
    # A bump may stand proud of a straight side, so bands a little way in are tried too. Each is two bins wide.
    width = max(roughness + pixel, _LEAST_ROUGHNESS) / 2
    last = int(_CUT_WIDTH / 2 / width) + 2
    bins = ((tops - heights) / width).clamp_(max=last).long()
    counts = heights.new_zeros(last + 1, len(angles)).scatter_add_(0, bins, torch.ones_like(heights))[:-1]
    straight = (counts[1:] + counts[:-1]).amax(dim=0) * pixel > _STRAIGHT_LENGTH
    if not straight.any():
        return None
    near = (points @ normals[:, straight] > tops[straight] - _CUT_WIDTH).any(dim=1)
    return raster.tissue * near.reshape(tissue.shape)
